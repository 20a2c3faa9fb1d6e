"""What the scripts share: their command line, training that skips what is done, and tables."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import uq_cli

# Both train on six classes, which leaves four as near OOD data.
SMALL_FASHION = {"classes": "0-5", "model": "mlp", "image_size": 14, "epochs": 6, "batch_size": 256}
TINY_DIGITS = {"classes": "0-5", "model": "mlp", "epochs": 1, "batch_size": 256}


@dataclass(frozen=True)
class Study:
    size: str
    folder: Path
    machine: dict[str, Any]  # Keywords for `fit` and `predict`.

    @staticmethod
    def parse(description: str | None, arguments: Sequence[str] | None = None) -> "Study":
        parser = argparse.ArgumentParser(description=description, epilog="Example: %(prog)s small")
        parser.add_argument(
            "size",
            choices=("full", "small", "tiny"),
            help="the paper's data, for a GPU; digits and Fashion-MNIST; a smoke test",
        )
        parser.add_argument("--out", type=Path, default="runs/papers", help="default: %(default)s")
        parser.add_argument("--data-dir", help="as for `uq train`, like the next two")
        parser.add_argument("--device", default="auto")
        parser.add_argument("--threads", type=int)
        machine = vars(parser.parse_args(arguments))
        size = machine.pop("size")
        folder = machine.pop("out") / size
        folder.mkdir(parents=True, exist_ok=True)
        return Study(size, folder, machine)

    def train(self, name: str, kind: str, **options: Any) -> uq_cli.Run:
        """If the options have changed since the run was made, `fit` refuses to resume it."""
        options = {"runs": 2 if self.size == "tiny" else 5} | options
        out, asked = (
            self.folder / name.replace(":", "-"),
            json.dumps(options, sort_keys=True, default=str),
        )
        receipt = out / "done.json"
        if receipt.exists() and (done := json.loads(receipt.read_text()))["options"] == asked:
            sets = done["id"], done["val"], tuple(done["ood"]), done.get("reference")
            return uq_cli.Run(out, *sets, is_evidential=kind == "edl")
        print(f"training {out}", file=sys.stderr)
        run = uq_cli.fit(kind, out=out, resume=True, **options, **self.machine)
        draft = receipt.with_suffix(".tmp")
        draft.write_text(json.dumps(vars(run) | {"options": asked}, default=str))
        draft.replace(receipt)
        return run

    def predict(self, run: uq_cli.Run, data: str, split: str = "test", **options: Any) -> Path:
        out = run.path / options.get("keep", "more") / f"{data.replace(':', '')}_{split}.h5"
        if not out.exists():
            uq_cli.predict(run.path, data, split=split, out=out, **options, **self.machine)
        return out

    def table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Print it, and save it as Markdown."""
        lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
        lines.insert(1, "|" + "---|" * len(header))
        text = "\n".join(lines) + "\n"
        (self.folder / f"{name}.md").write_text(text, "utf-8")
        print(f"## {name}\n\n{text}", flush=True)

    def figure(self, name: str, figure: Figure) -> None:
        figure.savefig(self.folder / f"{name}.png", dpi=80)
        print(f"wrote {self.folder / name}.png", file=sys.stderr)


def percent(figure: Any) -> str:
    """A report's result, with its deviation over the runs."""
    if figure.value is None:
        return "n/a"
    deviation = "" if figure.std is None else f" ± {100 * figure.std:.1f}"
    return f"{100 * figure.value:.1f}{deviation}"


def spread(values: np.ndarray, format: str = ".3g") -> str:
    """The mean and deviation of one value per run."""
    return f"{values.mean():{format}} ± {values.std(ddof=1):{format}}"
