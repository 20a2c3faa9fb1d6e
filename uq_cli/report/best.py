"""The test of which measures cannot be told from the best one at a task."""

import statistics
from collections.abc import Sequence

from uq_cli.stats.inference import Observed, difference
from uq_cli.stats.significance import holm_verdicts
from uq_cli.store.files.scratch import Scratch, Spool

_IN_MEMORY = 1 << 24  # Bytes. Beyond this, influences are kept on disk.


class BestMeasureTest:
    """Collects each measure's AUROC, from any thread, and then tests them against the best."""

    def __init__(self) -> None:
        self._aurocs: dict[str, Sequence[float]] = {}  # Each group's.
        self._influences = Spool(Scratch(_IN_MEMORY))

    def add(self, measure: str, auroc: Observed) -> None:
        if auroc.influence is not None:
            self._influences.add({measure: auroc.influence})
        if auroc.influence is not None or len(auroc.values) > 1:
            self._aurocs[measure] = auroc.values

    def verdicts(self, measures: Sequence[str]) -> dict[str, tuple[float | None, bool]]:
        """Each measure's `holm_verdicts` against the best.

        The data chose the best. Still, the true best is rejected only if it loses one of its own
        comparisons, and it has as many of those as are corrected for here.
        """
        names = [name for name in measures if name in self._aurocs]
        if len(names) < 2:
            return {}
        best = max(names, key=lambda name: statistics.mean(self._aurocs[name]))
        names.remove(best)
        tests = [difference(self._observed(best), self._observed(name)) for name in names]
        return {best: (1.0, False)} | dict(zip(names, holm_verdicts(tests), strict=True))

    def _observed(self, name: str) -> Observed:
        influence = self._influences[name][0] if name in self._influences else None
        return Observed(self._aurocs[name], influence)
