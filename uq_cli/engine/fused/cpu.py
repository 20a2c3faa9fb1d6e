"""Scores an ensemble with the compiled kernel, and with the formulas where the kernel cannot."""

import dataclasses
import functools
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
import numpy as np

from uq_cli.backend import Array, Backend, HostArray
from uq_cli.engine.fused import kernel
from uq_cli.engine.fused.lanes import WIDTH
from uq_cli.engine.fused.terms import FIRST_ROW, MEAN, OUTCOME, PARTS, TERMS, part_for
from uq_cli.measures.beliefs import Rule, Terms
from uq_cli.measures.compute import ChunkScores, Job


def _digest(paths: Iterable[Path]) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).digest()


# Taken on import, since an upgrade may replace the files while this process runs.
_SOURCE_DIGEST = _digest(Path(__file__).parent.glob("*.py"))
_CACHE_FILES = "kernel.fill-*.nb[ic]"


class KernelRunner:
    """Scores chunks. `formula_rows` is how many rows the formulas take at a time."""

    def __init__(self, job: Job, formula_rows: int) -> None:
        self._job, self._formula_rows = job, formula_rows
        self._parts = {name: part_for(measure) for name, measure in job.measures.items()}
        self._scratch = threading.local()
        self._loading = threading.Lock()

    def __call__(self, values: HostArray, labels: HostArray | None) -> ChunkScores:
        parts = {"mean", *filter(None, self._parts.values())}
        parts |= set() if labels is None else {"outcome"}
        rows = self._fill(values, labels, parts)
        unsure = {part: np.isnan(rows[PARTS[part][0]]) for part in parts}
        terms = _KernelTerms(rows, self._job.header.members)
        scores = {
            name: measure.compute(terms) if measure.rule else rows[measure.name]
            for name, measure in self._job.measures.items()
            if self._parts[name]
        }
        outcome = {} if labels is None else {name: rows[name] for name in PARTS["outcome"]}
        fused = ChunkScores(rows["prediction"], scores, outcome)
        if unsure := {part: marks for part, marks in unsure.items() if marks.any()}:
            self._redo(fused, unsure, values, labels)
        if others := [name for name, part in self._parts.items() if not part]:
            scores |= self._by_formulas(others, values, None).scores
        return ChunkScores(fused.prediction.astype(np.int64), scores, outcome)

    def _fill(
        self, values: HostArray, labels: HostArray | None, parts: set[str]
    ) -> dict[str, HostArray]:
        rows, members, classes = values.shape
        if self._job.header.kind == "probs":
            with np.errstate(divide="ignore"):
                values = np.log(values, dtype=np.float64)
        if not hasattr(self._scratch, "tables"):
            self._scratch.tables = _table(4, classes * WIDTH), _table(3, members * WIDTH)
        out, wanted = _table(len(TERMS), rows), np.zeros(len(TERMS), bool)
        wanted[[MEAN, *(FIRST_ROW[part] for part in parts)]] = True
        if labels is not None:
            out[OUTCOME] = 0
            out[OUTCOME, :rows] = labels.clip(0)
        with self._loading:
            fill = _compiled(values.dtype)
        aligned = np.require(values, requirements="A")
        fill(aligned, self._job.temperature, wanted, *self._scratch.tables, out)
        return dict(zip(TERMS, out[:, :rows], strict=True))

    def _redo(
        self,
        fused: ChunkScores,
        unsure: dict[str, HostArray],
        values: HostArray,
        labels: HostArray | None,
    ) -> None:
        """Redo only each part's own NaN rows, so that no score depends on what else was asked."""
        rows = np.flatnonzero(np.any(list(unsure.values()), axis=0))
        names = [name for name, part in self._parts.items() if part in unsure]
        exact = self._by_formulas(names, values[rows], None if labels is None else labels[rows])
        columns = [("mean", fused.prediction, exact.prediction)]
        columns += [(str(self._parts[n]), fused.scores[n], exact.scores[n]) for n in names]
        columns += [("outcome", fused.outcome[n], exact.outcome[n]) for n in fused.outcome]
        for part, column, right in columns:
            if part in unsure:
                column[unsure[part]] = right[unsure[part][rows]]

    def _by_formulas(
        self, names: list[str], values: HostArray, labels: HostArray | None
    ) -> ChunkScores:
        job = dataclasses.replace(self._job, measures={n: self._job.measures[n] for n in names})
        step = self._formula_rows
        pieces = [slice(start, start + step) for start in range(0, len(values), step)]
        return ChunkScores.join(
            [job.run(Backend(), values[p], None if labels is None else labels[p]) for p in pieces]
        )


class _KernelTerms(Terms):
    xp = np

    def __init__(self, rows: dict[str, HostArray], members: int) -> None:
        self._rows, self._one_member = rows, members == 1

    def bayes_risk(self, rule: Rule, i: int) -> Array:
        return self._rows[f"{rule.name}_bayes_{2 if self._one_member else i}"]

    def excess_risk(self, rule: Rule, i: int, j: int) -> Array:
        if i == j or self._one_member:
            return np.zeros(len(self._rows["prediction"]))
        return self._rows[f"{rule.name}_excess_{i}{j}"]


def _table(rows: int, length: int) -> HostArray:
    """Uninitialised float64 rows, each starting and ending on a boundary of `WIDTH` values."""
    length += -length % WIDTH
    memory = np.empty(rows * length + WIDTH)
    start = -(memory.ctypes.data // 8) % WIDTH
    return memory[start : start + rows * length].reshape(rows, length)


@functools.cache
def _compiled(dtype: np.dtype[Any]) -> Callable[..., None]:
    logits = numba.types.Array(numba.from_dtype(dtype), 3, "A", readonly=True)
    signature = (logits, numba.float64, numba.boolean[::1], *[numba.float64[:, ::1]] * 3)
    jit: Any = functools.partial(numba.njit, nogil=True, error_model="numpy")
    try:
        with _checked_cache(Path(jit(cache=True)(kernel.fill).stats.cache_path)):
            fill: Callable[..., None] = jit(signature, cache=True)(kernel.fill)
    except (RuntimeError, OSError):  # Neither the install nor the user's cache can be written.
        fill = jit(signature)(kernel.fill)
    return fill


@contextmanager
def _checked_cache(folder: Path) -> Iterator[None]:
    """Delete the cached kernels unless they are intact and were compiled from this source.

    numba notices changes to `kernel.py` alone, and runs whatever its cache files hold.
    """
    record = folder / "kernel.checksum"
    recorded = record.read_bytes() if record.exists() else None
    if recorded != _SOURCE_DIGEST + _digest(folder.glob(_CACHE_FILES)):
        for path in folder.glob(_CACHE_FILES):
            path.unlink(missing_ok=True)
    yield
    if recorded != (current := _SOURCE_DIGEST + _digest(folder.glob(_CACHE_FILES))):
        record.write_bytes(current)
