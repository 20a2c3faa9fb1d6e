"""A hash of the values that were read, whatever their file format, axis order or chunks.

It tells whether two results came from the same data. It is no defence against forgery.
"""

import functools
import hashlib

import numpy as np

from uq_cli.backend import HostArray


def fingerprints(values: HostArray) -> HostArray:
    """64 bits per row of (rows, members, classes). A row needs no other, so threads can share.

    They are the row's 32-bit words times fixed random keys, summed. SHA-256 of the values
    themselves would take longer than scoring them.
    """
    if not values.shape[-1]:  # Answers have no outputs.
        return np.zeros(len(values), np.uint64)
    if values.strides[-1] != values.itemsize:
        values = np.ascontiguousarray(values)
    words = values.view(np.uint32)
    return np.asarray(np.einsum("nmk,mk->n", words, _keys(words.shape[1:])))


@functools.lru_cache(maxsize=1)
def _keys(shape: tuple[int, int]) -> HostArray:
    stream = hashlib.shake_128(b"uq").digest(8 * shape[0] * shape[1])
    return np.asarray(np.frombuffer(stream, "<u8").reshape(shape) | np.uint64(1))
