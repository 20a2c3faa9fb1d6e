"""Which measures cannot be told from the best at one task."""

import itertools
import math
import statistics
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.stats.inference import Difference, GroupEstimate, Groups, difference, holm
from uq_cli.store.write.atomic import writing

_IN_MEMORY = 1 << 24  # Bytes. Past this, influences wait on disk for the last measure.
_BLOCK = 1 << 14


class Contest:
    """Any thread may enter a measure."""

    def __init__(self, resources: ExitStack) -> None:
        self._file = resources.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))  # noqa: SIM115
        self._lock = threading.Lock()
        self._aurocs: dict[str, list[GroupEstimate]] = {}
        self._starts: dict[str, int] = {}
        self._rows = 0

    def enter(self, measure: str, aurocs: Groups) -> None:
        defined = [auroc for auroc in aurocs if not isinstance(auroc, str)]
        if len(defined) < len(aurocs):
            return
        influence = defined[0].influence
        with self._lock, writing(tempfile.gettempdir()):
            if influence is not None:
                self._starts[measure], self._rows = self._file.tell(), len(influence)
                self._file.write(influence.data)
            if influence is not None or len(defined) > 1:
                self._aurocs[measure] = [GroupEstimate(auroc.value) for auroc in defined]

    def p_values(self, measures: Sequence[str]) -> dict[str, float]:
        """Of each against the best. The data chose the best, so Holm corrects for every pair."""
        names = [name for name in measures if name in self._aurocs]
        if len(names) < 2:
            return {}
        means = {name: statistics.mean(a.value for a in self._aurocs[name]) for name in names}
        names.sort(key=lambda name: -means[name])
        pairs = list(itertools.combinations(range(len(names)), 2))
        if self._starts:
            errors = self._errors(names)
            tests: list[Difference | None] = [
                Difference(means[names[a]] - means[names[b]], float(errors[a, b])) for a, b in pairs
            ]
        else:
            tests = [difference(self._aurocs[names[a]], self._aurocs[names[b]]) for a, b in pairs]
        p_values = [test.p_value() if test else None for test in tests]
        adjusted = holm([1 if p is None else p for p in p_values])
        against_best = zip(names[1:], p_values, adjusted, strict=False)
        return {names[0]: 1.0} | {name: p for name, raw, p in against_best if raw is not None}

    def _errors(self, names: list[str]) -> HostArray:
        """The standard error of every difference."""
        products = np.zeros((len(names), len(names)))
        for start in range(0, self._rows, _BLOCK):
            block = np.empty((len(names), min(_BLOCK, self._rows - start)))
            for name, row in zip(names, block, strict=True):
                self._file.seek(self._starts[name] + start * block.itemsize)
                self._file.readinto(row.data)
            # Taken from the best, so that no digits cancel in the pairs that are reported.
            block -= block[0].copy()
            products += block @ block.T
        squares = np.diag(products)
        return np.asarray(np.sqrt(np.clip(squares + squares[:, None] - 2 * products, 0, math.inf)))
