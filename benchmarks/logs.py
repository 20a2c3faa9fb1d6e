"""Time and peak memory of `uq eval` on a large raw log, against `orjson.loads` of each line.

Run from the checkout: python benchmarks/logs.py [SIZE] [--log NAME]... [--folder DIR]
The logs repeat the real ones in sample_data/ and tests/, with new ids and slightly moved values.
Times are CPU seconds of a fresh process, start-up included; the best of --rounds counts.
"""

import argparse
import csv
import gzip
import itertools
import os
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import orjson
from timing import command, processor, show

from uq_cli.options import parse_memory

ROOT = Path(__file__).parents[1]
BARE = "import sys, orjson\nfor line in open(sys.argv[1], 'rb'): orjson.loads(line)"


def lm_eval_lines(folder: Path) -> Iterator[bytes]:
    packed = (ROOT / "tests/store/logs/data/samples_domain.jsonl.gz").read_bytes()
    samples = list(map(orjson.loads, gzip.decompress(packed).splitlines()))
    for number, sample in enumerate(itertools.cycle(samples)):
        scale = random.uniform(0.9, 1.1)  # It changes no prediction.
        results = [[str(float(value) * scale), flag] for value, flag in sample["filtered_resps"]]
        yield orjson.dumps(sample | {"doc_id": number, "filtered_resps": results})


def chat_lines(folder: Path) -> Iterator[bytes]:
    """Writes the labels too, which uq joins on the ids."""
    lines = (ROOT / "sample_data/llm/chat.jsonl").read_bytes().splitlines()
    with (ROOT / "sample_data/llm/labels.csv").open() as file:
        labels = dict(csv.reader(file))
    with (folder / "labels.csv").open("w") as file:
        print("id,label", file=file)
        for number, line in enumerate(itertools.cycle(lines)):
            record = orjson.loads(line)
            for token in record["choices"][0]["logprobs"]["content"][0]["top_logprobs"]:
                token["logprob"] -= random.uniform(0, 0.1)
            print(f"request-{number},{labels[record['id']]}", file=file)
            yield orjson.dumps(record | {"id": f"request-{number}"})


LOGS = {
    "lm-eval": (lm_eval_lines, []),
    "chat": (chat_lines, ["--class-names", "banking,travel,cooking", "--labels", "labels.csv"]),
}


def cpu_and_peak(arguments: list[str], folder: str) -> tuple[float, float]:
    before = os.times()
    _, megabytes = command(arguments, folder)
    after = os.times()
    spent = after.children_user + after.children_system
    return spent - before.children_user - before.children_system, megabytes


def measure(name: str, size: int, rounds: int, folder: str) -> dict[str, float]:
    make, flags = LOGS[name]
    lines, rows = make(Path(folder)), 0
    with Path(folder, "log.jsonl").open("wb") as file:
        while file.tell() < size:
            rows += bool(file.write(next(lines) + b"\n"))
    lines.close()
    bare, ours = [], []
    for _ in range(rounds):
        bare.append(cpu_and_peak(["-c", BARE, "log.jsonl"], folder))
        ours.append(cpu_and_peak(["-m", "uq_cli", "eval", "--id", "log.jsonl", *flags], folder))
    return {
        "lines": rows,
        "orjson, s": min(bare)[0],
        "uq eval, s": min(ours)[0],
        "ratio": min(ours)[0] / min(bare)[0],
        "peak, MB": round(max(peak for _, peak in ours)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", default="1GB")
    parser.add_argument("--log", action="append", choices=LOGS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="Where to write the log. Default: TMPDIR.")
    options = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        size = parse_memory(options.size)
        results = {
            name: measure(name, size, options.rounds, folder) for name in options.log or LOGS
        }
    show(f"A log of {options.size} on {processor()}", results)


if __name__ == "__main__":
    main()
