"""How `--memory` is shared out. Each function takes the whole budget, in bytes."""


def for_temperature(memory: int) -> int:
    """Bytes of logits that are kept between the passes of a temperature fit."""
    return memory // 2


def for_posterior(memory: int) -> int:
    """Bytes of a posterior's draws, and of the matrices that they are drawn from."""
    return memory // 2


def for_chunks(memory: int) -> int:
    """Bytes for all the chunks that are being scored, or are waiting to be."""
    return memory // 4


def for_scores(memory: int) -> int:
    """Bytes of one set's score columns that stay in memory until the report is built."""
    return memory // 8


def for_read_ahead(memory: int) -> int:
    """Bytes of samples that were decompressed before they were needed."""
    return memory // 10


def for_scratch(memory: int) -> int:
    """Bytes of unpacked files, labels and ids that stay in memory."""
    return memory // 16


def values_per_check(memory: int) -> int:
    """How many values are checked at a time, outside scoring."""
    return memory // 64


def largest_file_chunk(memory: int) -> int:
    """Bytes in one compressed chunk of a file, above which the budget cannot be kept."""
    return max(memory // 2, 1 << 26)
