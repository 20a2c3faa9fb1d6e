"""Which of several scores best ranks mistakes, for `--measure auto` and the hint to use it."""

from collections.abc import Mapping

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.stats.ranking import Ranking, Sorted

# The measures that are tried if the outputs have them. A tie goes to the earlier.
CANDIDATES = (
    "expected_cost",
    "msp",
    "margin",
    "entropy",
    "pnorm_logit",
    "max_logit",
    "energy",
    "gen",
    "expected_entropy",
    "mutual_information",
    "vacuity",
)
# A score is clearly better if its AUROC is higher by this much, and by this many standard errors.
_LEAST_GAIN = 0.01
_LEAST_ERRORS = 3


class MistakeRanking:
    """A NaN score ranks highest, since no threshold accepts it."""

    def __init__(self, scores: HostArray, wrong: HostArray) -> None:
        ordered = Sorted.of(np.where(np.isnan(scores), np.inf, scores).astype(np.float64))
        self._right, self._wrong = ordered.where(~wrong), ordered.where(wrong)
        self._ranking = Ranking.of(self._right, self._wrong)
        self.auroc = self._ranking.auroc()

    def clearly_beats(self, other: "MistakeRanking") -> bool:
        """By DeLong's paired test."""
        ours, theirs = (r._ranking.influence(r._right.rows, r._wrong.rows) for r in (self, other))
        error = float(np.linalg.norm(ours - theirs))
        return self.auroc - other.auroc > max(_LEAST_GAIN, _LEAST_ERRORS * error)


def rank(scores: Mapping[str, HostArray], wrong: HostArray) -> dict[str, MistakeRanking]:
    """The scores, best first. It is empty without two right rows and two wrong ones."""
    if not 2 <= np.count_nonzero(wrong) <= len(wrong) - 2:
        return {}
    rankings = {name: MistakeRanking(values, wrong) for name, values in scores.items()}
    return dict(sorted(rankings.items(), key=lambda item: -item[1].auroc))
