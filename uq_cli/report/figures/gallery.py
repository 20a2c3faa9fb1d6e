"""The figures that a report or a comparison gets, section by section."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from uq_cli.measures.rules import RULES
from uq_cli.report.comparison import Comparison
from uq_cli.report.comparison_summary import tone_of
from uq_cli.report.figures import dirichlets
from uq_cli.report.figures.canvas import COLOURS
from uq_cli.report.figures.curves import Line, plot_reliability, plot_risk, plot_roc, thinned
from uq_cli.report.figures.differences import Change, plot_differences
from uq_cli.report.figures.grid import plot_grids
from uq_cli.report.figures.needs import ALEATORIC, EPISTEMIC, has_parts, has_simplex
from uq_cli.report.figures.spread import Scores, plot_histograms, plot_scatter
from uq_cli.report.figures.subject import Subject
from uq_cli.report.gates import MISTAKES
from uq_cli.report.record import Record, Report
from uq_cli.report.summary import ranked
from uq_cli.stats.calibration import ece, reliability
from uq_cli.stats.metrics import METRICS
from uq_cli.stats.ranking import Ranking

DETAILED = 4  # The runs that get figures of their own, which keeps a page small.
DRAWN = len(COLOURS)  # The runs that get a curve.
_CHANGES = 40  # In one figure.
_CURVES = 4  # In one figure of a report.
_DOTS = 1500  # Of each set.
_FAMILIAR = ("entropy", "log_bayes_2", "vacuity", "msp", "mutual_information", "log_excess_12")


@dataclass(frozen=True)
class Plot:
    name: tuple[str, ...]  # The parts of its file's name.
    title: str
    draw: Callable[[str], Figure]  # From the title. It reads its columns only then.
    rows_of: Sequence[Subject] = ()  # Whose rows it shows, which are those of one group.


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    plots: list[Plot]


@dataclass(frozen=True)
class _Entry:
    """One curve: a model's measure."""

    name: str
    colour: str
    subject: Subject
    measure: str


class Gallery:
    def __init__(self, record: Record, subjects: Sequence[Subject]) -> None:
        self._record, self._subjects = record, subjects
        self._names = [scored.data.name for scored in subjects[0].sets]
        # Each task by its set's place, in the table's order.
        places = [*range(1, len(self._names)), 0]
        self._tasks = {p: self._names[p] if p else MISTAKES for p in places}
        self._tasks = {p: t for p, t in self._tasks.items() if self._names[p] in subjects[0].aurocs}
        self._drawn, self._detailed = subjects[:DRAWN], subjects[:DETAILED]
        self._colours: dict[str, str] = {}
        self._entries = {place: self._choose(place) for place in self._tasks}

    def sections(self, samples: Sequence[tuple[int, int]]) -> list[Section]:
        """Those that have anything to show. `samples` are for `dirichlets.choose`."""
        sections = [
            Section(
                "Differences from the baseline",
                "Right of the line is better. Bars are 95% intervals, coloured where the "
                "difference holds after Holm's correction."
                + " The dashed line is the margin."
                * bool(self._record.gates),
                list(self._differences()),
            ),
            Section(
                "The grid of risks",
                "AUROC in percent; darker is better. A row is the stand-in for the truth and a "
                "column that for the forecast: 1 a draw from the belief, 2 its mean, 3 its "
                "centre. A dash marks a risk that is constant or undefined.",
                list(self._grids()),
            ),
            Section(
                "ROC curves",
                "What each threshold catches, against what it costs. The upper left is best.",
                list(self._rocs()),
            ),
            Section(
                "Risk and calibration",
                "Risk is the error rate left when only the most certain rows are accepted. In the "
                "reliability diagram, points below the diagonal are overconfident, and larger "
                "ones hold more rows.",
                [*self._risks(), *self._reliabilities()],
            ),
            Section(
                "Scores",
                "The less the two overlap, the better. Scores beyond an axis are counted at its "
                "end.",
                list(self._histograms()),
            ),
            Section(
                "Aleatoric against epistemic",
                "The log rule's two parts: doubt that is in the data, and doubt about the model. "
                f"Up to {_DOTS:,} rows of each set, drawn at random.",
                list(self._scatters()),
            ),
            Section(
                "Single samples",
                "Each Dirichlet over its three leading classes, with a dot at its mean. Mass in a "
                "corner is a sure prediction; an even shade is a lack of evidence. --sample "
                "chooses the samples.",
                list(self._simplices(samples)),
            ),
        ]
        return [section for section in sections if section.plots]

    def _choose(self, place: int) -> list[_Entry]:
        """A report's best measure and some familiar ones, or one curve a run."""

        def entry(name: str, subject: Subject, measure: str) -> _Entry:
            colour = self._colours.setdefault(name, COLOURS[len(self._colours) % len(COLOURS)])
            return _Entry(name, colour, subject, measure)

        aurocs = [subject.aurocs[self._names[place]] for subject in self._drawn]
        order = sorted(aurocs[0], key=lambda measure: -(aurocs[0][measure] or 0))
        if isinstance(self._record, Report):
            distinct = ranked(self._record)
            order = [m for m in order if m in distinct and aurocs[0][m] is not None]
            familiar = {names[0] for names in self._record.equal if set(names) & set(_FAMILIAR)}
            chosen = sorted(order, key=lambda m: (m != order[0], m not in familiar))[:_CURVES]
            return [entry(m, self._subjects[0], m) for m in order if m in chosen]
        # The runs have the same measures, or else one each.
        measures = [order[0] if order[0] in each else next(iter(each)) for each in aurocs]
        entries = [entry(s.name, s, m) for s, m in zip(self._drawn, measures, strict=True)]
        return [e for e, each in zip(entries, aurocs, strict=True) if each[e.measure] is not None]

    def _differences(self) -> Iterator[Plot]:
        if not isinstance(record := self._record, Comparison):
            return
        several = bool(record.runs[0].measures[1:])
        alone = len(record.runs) == 2 and not several  # Then one figure holds every test.
        figures: dict[tuple[str, str], list[Change]] = {}
        for r in record.results:
            if r.is_tested and (found := r.difference) and found.value is not None:
                test = f"{METRICS[r.metric].title} on {r.set}"
                run = r.run + f", {r.measure}" * bool(r.measure and several)
                key = ("", f"{run} against {record.runs[0].name}") if alone else (r.set, test)
                low, high = (found.value if e is None else e for e in (found.low, found.high))
                change = Change(test if alone else run, found.value, low, high, tone_of(r))
                figures.setdefault(key, []).append(change)
        for (name, title), changes in figures.items():
            margin = record.margin if record.gates else None
            if len(changes) > _CHANGES:
                title = f"{title}: the lowest {_CHANGES}"
                changes = sorted(changes, key=lambda change: change.value)[:_CHANGES]
            draw = partial(plot_differences, changes=changes, margin=margin)
            yield Plot(("difference", name), title, draw)

    def _grids(self) -> Iterator[Plot]:
        for (place, task), subject in itertools.product(self._tasks.items(), self._detailed):
            risks = subject.risks(place)
            known = [name for name, value in risks.items() if value is not None]
            if rules := [r for r in RULES if sum(name.startswith(f"{r}_") for name in known) >= 3]:
                risks = {name: v for name, v in risks.items() if name.startswith(tuple(rules))}
                draw = partial(plot_grids, rules=rules, aurocs=risks)
                title = subject.titled(f"AUROC on {task}")
                yield Plot(("grid", subject.name, task), title, draw)

    def _rocs(self) -> Iterator[Plot]:
        def draw(title: str, place: int) -> Figure:
            return plot_roc(title, *self._sides(place), self._lines(place, _roc))

        for place, task in self._tasks.items():
            if entries := self._entries[place]:
                shared = len(self._subjects) > 1 and len({e.measure for e in entries}) == 1
                title = f"Detecting {task}" + f" by {entries[0].measure}" * shared
                yield Plot(("roc", task), title, partial(draw, place=place), self._drawn)

    def _risks(self) -> Iterator[Plot]:
        def draw(title: str) -> Figure:
            return plot_risk(title, self._lines(0, _risk))

        if self._entries.get(0):
            title = f"Risk against coverage on {self._names[0]}"
            yield Plot(("risk-coverage",), title, draw, self._drawn)

    def _lines(self, place: int, trace: Callable[[_Entry, Ranking], Line]) -> list[Line]:
        entries = self._entries[place]
        return [trace(e, Ranking.of(*e.subject.sides(e.measure, place))) for e in entries]

    def _sides(self, place: int) -> tuple[str, str]:
        return (self._names[0], self._names[place]) if place else ("correct rows", MISTAKES)

    def _reliabilities(self) -> Iterator[Plot]:
        def draw(title: str) -> Figure:
            lines, sizes = [], []
            for subject, colour in zip(self._drawn, COLOURS, strict=False):
                known, right = (id := subject.evaluation.id).labelled(0)
                confidence = id.outcome["confidence"][0][known]
                rows, x, y = reliability(confidence, right)
                error = _stated("ece", ece(confidence, right))
                lines.append(Line(subject.name or "mean prediction", error, colour, x, y))
                sizes.append(rows)
            return plot_reliability(title, lines, sizes)

        labels = self._subjects[0].evaluation.id.labels
        if labels is not None and np.any(labels >= 0):
            yield Plot(("reliability",), f"Reliability on {self._names[0]}", draw, self._drawn)

    def _histograms(self) -> Iterator[Plot]:
        def draw(title: str, entry: _Entry, place: int) -> Figure:
            sides = [side.scores for side in entry.subject.sides(entry.measure, place)]
            sets = list(map(Scores, self._sides(place), COLOURS, sides))
            threshold = sides[0][math.ceil(19 * len(sides[0]) / 20) - 1]
            return plot_histograms(title, entry.measure, sets, threshold)

        for place, task in self._tasks.items():
            for entry in self._entries[place][: len(self._detailed)]:
                title = entry.subject.titled(" and ".join(self._sides(place)))
                name = ("scores", entry.subject.name, task)
                yield Plot(name, title, partial(draw, entry=entry, place=place), [entry.subject])

    def _scatters(self) -> Iterator[Plot]:
        def draw(title: str, subject: Subject, place: int) -> Figure:
            sets = []
            for number, colour in zip(dict.fromkeys((0, place)), COLOURS, strict=False):
                x, y = (subject.sets[number].scores[name][0] for name in (ALEATORIC, EPISTEMIC))
                rows = np.random.default_rng(0).choice(len(x), min(len(x), _DOTS), replace=False)
                sets.append(Scores(self._names[number], colour, x[rows], y[rows]))
            return plot_scatter(title, f"aleatoric ({ALEATORIC})", f"epistemic ({EPISTEMIC})", sets)

        for place in range(1, len(self._names)) or [0]:
            for subject in self._detailed:
                if has_parts(subject.evaluation.id.data.header):
                    names = dict.fromkeys((self._names[0], self._names[place]))
                    name = ("aleatoric-epistemic", subject.name, self._names[place])
                    title = subject.titled(" and ".join(names))
                    yield Plot(name, title, partial(draw, subject=subject, place=place), [subject])

    def _simplices(self, samples: Sequence[tuple[int, int]]) -> Iterator[Plot]:
        having = [s for s in self._subjects if has_simplex(s.evaluation.id.data.header)][:DETAILED]
        for pick in dirichlets.choose(having[0], samples) if having else ():
            for subject in having:
                sample = dirichlets.describe(subject, pick)
                draw = partial(dirichlets.plot_pick, subject=subject, pick=pick)
                yield Plot(
                    ("simplex", subject.name, sample), subject.titled(sample), draw, [subject]
                )


def _stated(metric: str, value: float) -> str:
    return f"{METRICS[metric].title} {METRICS[metric].text(value)}"


def _roc(entry: _Entry, ranking: Ranking) -> Line:
    area = _stated("auroc", ranking.auroc())
    return Line(entry.name, area, entry.colour, *thinned(*ranking.roc_curve()))


def _risk(entry: _Entry, ranking: Ranking) -> Line:
    area = _stated("aurc", ranking.selective_metrics()["aurc"])
    coverage, risk = ranking.risk_curve()
    # Any share of the first group of tied rows has that group's risk.
    curve = thinned(np.append(0, coverage), np.append(risk[0], risk))
    return Line(entry.name, area, entry.colour, *curve)
