"""The test of which measures cannot be told from the best one at a task."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from uq_cli.stats.inference import GroupEstimate, Groups, difference
from uq_cli.stats.significance import holm_verdicts
from uq_cli.store.files.scratch import Scratch, Spool

_IN_MEMORY = 1 << 24  # Bytes. Beyond this, influences are kept on disk.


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

        The data chose the best. Still, the true best is rejected only if it loses one of its own
        comparisons, and it has as many of those as are corrected for here.
        """
        names = [name for name in measures if name in self._aurocs]
        if len(names) < 2:
            return {}
        best = max(names, key=lambda name: statistics.mean(a.value for a in self._aurocs[name]))
        names.remove(best)
        tests = [difference(self._groups(best), self._groups(name)) for name in names]
        return {best: (1.0, False)} | dict(zip(names, holm_verdicts(tests), strict=True))

    def _groups(self, name: str) -> Groups:
        influence = self._influences.columns[name][:] if name in self._influences else None
        return [replace(auroc, influence=influence) for auroc in self._aurocs[name]]
