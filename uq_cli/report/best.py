"""The test of which measures cannot be told from the best one at a task."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.stats.inference import GroupEstimate, Groups, difference
from uq_cli.stats.significance import Difference, holm_verdicts
from uq_cli.store.files.scratch import Scratch, Spool

_IN_MEMORY = 1 << 24  # Bytes. Beyond this, influences are kept on disk.
_BLOCK = 1 << 14


class BestMeasureTest:
    """Collects each measure's AUROC, from any thread, and then tests them against the best."""

    def __init__(self) -> None:
        self._aurocs: dict[str, list[GroupEstimate]] = {}
        self._influences = Spool(Scratch(_IN_MEMORY))

    def add(self, measure: str, aurocs: Groups) -> None:
        defined = [auroc for auroc in aurocs if not isinstance(auroc, str)]
        if len(defined) < len(aurocs):
            return
        if (influence := defined[0].influence) is not None:
            self._influences.add({measure: influence})
        if influence is not None or len(defined) > 1:
            self._aurocs[measure] = [GroupEstimate(auroc.value) for auroc in defined]

    def verdicts(self, measures: Sequence[str]) -> dict[str, tuple[float | None, bool]]:
        """Each measure's `holm_verdicts` against the best.

        The data chose the best, so the correction counts every pair of measures.
        """
        names = [name for name in measures if name in self._aurocs]
        if len(names) < 2:
            return {}
        means = {name: statistics.mean(a.value for a in self._aurocs[name]) for name in names}
        names.sort(key=lambda name: -means[name])
        has_errors = all(name in self._influences for name in names)
        errors = self._errors(names) if has_errors else np.zeros((len(names), len(names)))
        tests = []
        for (a, ours), (b, theirs) in itertools.combinations(enumerate(names), 2):
            test = Difference(means[ours] - means[theirs], float(errors[a, b]))
            if self._aurocs[ours][1:]:
                over_groups = difference(self._aurocs[ours], self._aurocs[theirs])
                test = replace(over_groups or test, error=test.error)
            tests.append(test)
        # The best's pairs come first.
        return dict(zip(names, [(1.0, False), *holm_verdicts(tests)], strict=False))

    def _errors(self, names: list[str]) -> HostArray:
        """The standard error of every difference."""
        products = np.zeros((len(names), len(names)))
        columns = [self._influences.columns[name] for name in names]
        for start in range(0, len(columns[0]), _BLOCK):
            block = np.stack([column[start : start + _BLOCK] for column in columns])
            # Subtract the best's influence, so that no digits cancel in the reported pairs.
            block -= block[0].copy()
            products += block @ block.T
        squares = np.diag(products)
        return np.asarray(np.sqrt(np.clip(squares + squares[:, None] - 2 * products, 0, math.inf)))
