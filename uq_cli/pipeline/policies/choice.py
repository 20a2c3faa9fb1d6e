"""Which of several scores best ranks mistakes, for `--measure auto` and the hint to use it."""

from collections.abc import Mapping

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.registry import ALIASES, MEASURES, Measure, saved_score
from uq_cli.pipeline.drawing import score_some
from uq_cli.pipeline.ood_rows import labels_of
from uq_cli.pipeline.raw_logits import usable_on
from uq_cli.spec import SAVED, Monitor
from uq_cli.stats.ranking import Ranking, Sorted
from uq_cli.store.source.source import Source
from uq_cli.text import count

# The measures that are tried if the outputs have them. A tie goes to the earlier.
_CANDIDATES = (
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
_MOST_ROWS = 50_000  # More would not change the choice.
# The hint at --measure auto looks at no more rows or values than these.
_HINT_ROWS, _HINT_VALUES = 5_000, 2_000_000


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


def choose_score(
    source: Source, group: int, rows: HostArray, temperature: float, monitor: Monitor
) -> tuple[str, Measure]:
    """The best score's name and measure. `rows` are in random order, and used for nothing else."""
    columns, rows = _candidates(source), np.sort(rows[:_MOST_ROWS])
    ranked = _rank(source, group, rows, temperature, columns)
    best, aside = next(iter(ranked or columns)), f"the {count(len(rows), 'row')} set aside"
    if ranked:
        why = f"which best finds the mistakes in {aside} (AUROC {ranked[best].auroc:.1%})"
    else:
        why = f"since {aside} hold too few mistakes or right answers to compare scores"
    monitor.note(f"--measure auto chose {best}, {why}")
    return best, columns[best]


def hint_at_auto(
    source: Source, group: int, rows: HostArray, temperature: float, used: str, monitor: Monitor
) -> None:
    width = max(1, source.header.members * source.header.classes * source.header.rows_per_sample)
    first = rows[: max(1, min(_HINT_ROWS, _HINT_VALUES // width))]
    ranked = _rank(source, group, first, temperature, _candidates(source))
    if used in ranked and ranked[best := next(iter(ranked))].clearly_beats(ranked[used]):
        monitor.note(
            f"{best} finds mistakes better than {used} here (AUROC {ranked[best].auroc:.1%} "
            f"against {ranked[used].auroc:.1%}), so --measure auto may accept more rows."
        )


def _candidates(source: Source) -> dict[str, Measure]:
    header = source.header
    measures = {name: MEASURES[ALIASES.get(name, name)] for name in _CANDIDATES}
    usable = {
        name: measure
        for name, measure in measures.items()
        if not (header.is_answers or measure.obstacle(header) or measure.is_constant(header))
    }
    usable = usable_on([source], usable, [], Monitor())
    return usable | {SAVED + name: saved_score(name) for name in source.saved_scores}


def _rank(
    source: Source, group: int, rows: HostArray, temperature: float, columns: dict[str, Measure]
) -> dict[str, MistakeRanking]:
    rows = rows if source.failed is None else rows[~source.failed[rows]]
    if not len(rows):
        return {}
    prediction, scores = score_some(source, group, rows, temperature, columns)
    return rank(scores, prediction != labels_of(source, rows)[0])
