"""The figures that a report or a comparison gets, section by section."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from uq_cli.backend import HostArray
from uq_cli.measures.rules import RULES
from uq_cli.report.figures import ALEATORIC, EPISTEMIC, dirichlets, has_epistemic, has_simplex
from uq_cli.report.figures.canvas import COLOURS
from uq_cli.report.figures.curves import Line, mean_curve, plot_reliability, plot_risk, plot_roc
from uq_cli.report.figures.decisions import decision_plots
from uq_cli.report.figures.differences import Change, plot_differences, plot_savings, plot_slices
from uq_cli.report.figures.grid import plot_grids
from uq_cli.report.figures.plot_data import Plot, PlotData
from uq_cli.report.figures.spread import Scores, plot_histograms, plot_scatter
from uq_cli.report.figures.strength import against_strength, plot_strength
from uq_cli.report.figures.truth import plot_truth
from uq_cli.report.results import MISTAKES, TRUTH, find, ood_title
from uq_cli.report.summary import Summary
from uq_cli.stats.calibration import reliability
from uq_cli.stats.metrics import METRICS, TRUTH_METRICS
from uq_cli.stats.ranking import Ranking

_DETAILED = 4  # How many runs get figures of their own. Few keep a page small.
_DRAWN = len(COLOURS)  # How many runs get a curve.
_CHANGES = 40  # The most differences in one figure.
_SLICES = 20  # The most slices in one figure.
_CURVES = 4  # The most curves in one figure of a report.
_DOTS = 1500  # The most dots per set in a scatter plot.
_FAMILIAR = {"entropy", "log_bayes_2", "vacuity", "msp", "zero_one_bayes_2", "log_excess_12"}


class Section(NamedTuple):
    title: str
    caption: str
    plots: list[Plot]


@dataclass(frozen=True)
class _Curve:
    """One measure of one run."""

    name: str
    colour: str
    run: PlotData
    measure: str


class Gallery:
    def __init__(self, summary: Summary, runs: Sequence[PlotData]) -> None:
        self._summary, self._runs = summary, runs
        id, *ood = summary.sets
        self._names = [id, *map(ood_title, ood)]
        self._tasks = dict(enumerate(self._names[1:], 1))  # Each task's title, by its set's index.
        if runs[0].aurocs(0):
            self._tasks[0] = MISTAKES
        self._drawn, self._detailed = runs[:_DRAWN], runs[:_DETAILED]
        self._colours: dict[str, str] = {}
        self._curves = {index: self._choose(index) for index in self._tasks}

    def notes(self) -> list[str]:
        """What the figures leave out."""
        notes = []
        if any(run.estimator.groups > 1 for run in self._runs):
            notes.append("Below, curves are over all groups; scores and samples are group 0's.")
        if len(self._runs) > _DETAILED:
            curves = f", and the first {_DRAWN} a curve" if len(self._runs) > _DRAWN else ""
            notes.append(f"Only the first {_DETAILED} runs get figures of their own{curves}.")
        return notes

    def sections(self, samples: Sequence[tuple[int, int]]) -> list[Section]:
        """The sections that have figures. `samples` is passed to `dirichlets.choose`."""
        margin = "" if self._summary.margin is None else " The dashed line is the margin."
        sections = [
            Section(
                "Differences from the baseline",
                "Right of the line is better. Bars are 95% intervals, coloured where the "
                f"difference holds after Holm's correction.{margin}",
                list(self._differences()),
            ),
            Section(
                "Thresholds",
                "What each threshold on the probability of class 1 would give. The dot marks the "
                "decisions that this report judges.",
                decision_plots(self._drawn),
            ),
            Section(
                "Slices",
                "The worst come first. Bars are 95% intervals, so a long one means few rows. "
                "The solid line is the whole set's value, or no difference.",
                list(self._slices()),
            ),
            Section(
                "Against strength",
                "Strength 0 is the ID set. As a shift grows, a good model loses accuracy slowly, "
                "stays calibrated and notices the shift. Bands are 95% intervals.",
                list(self._strengths()),
            ),
            Section(
                "The grid of risks",
                "AUROC in percent; darker is better. A row is the stand-in for the truth and a "
                "column that for the forecast: 1 a draw from the belief, 2 its mean, 3 its "
                "centre. A dash marks a risk that is constant or undefined.",
                list(self._grids()),
            ),
            Section(
                "Against the truth",
                "How well each measure ranks the rows as the true risks do, which come from the "
                "votes. An aleatoric measure should follow Bayes risk more than Excess risk, and "
                "an epistemic one the reverse. Few votes make the true Bayes risk too low.",
                list(self._truths()),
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

    def _choose(self, index: int) -> list[_Curve]:
        """A report's best measure and some familiar ones, or one curve per run."""

        def curve(name: str, run: PlotData, measure: str) -> _Curve:
            colour = self._colours.setdefault(name, COLOURS[len(self._colours) % len(COLOURS)])
            return _Curve(name, colour, run, measure)

        aurocs = [run.aurocs(index) for run in self._drawn]
        order = sorted(aurocs[0], key=lambda measure: -(aurocs[0][measure] or 0))
        if len(self._runs) == 1 or not order:
            run, shown = self._runs[0], self._summary.measures
            order = [m for m in order if m in shown and aurocs[0][m] is not None]
            familiar = {m for m in order if _FAMILIAR & {shown[m], run.estimator.definition(m)}}
            chosen = sorted(order, key=lambda m: (m != order[0], m not in familiar))[:_CURVES]
            return [curve(shown[m], run, m) for m in order if m in chosen]
        # The runs have the same measures, or else one each.
        measures = [order[0] if order[0] in each else next(iter(each)) for each in aurocs]
        curves = [curve(s.name, s, m) for s, m in zip(self._drawn, measures, strict=True)]
        return [e for e, each in zip(curves, aurocs, strict=True) if each[e.measure] is not None]

    def _differences(self) -> Iterator[Plot]:
        base, *others = self._runs
        many_measures = any(len(base.aurocs(index)) > 1 for index in self._tasks)
        alone = len(others) == 1 and not many_measures  # Then one figure holds every test.
        figures: dict[tuple[str, str, bool], list[Change]] = {}
        for r in (result for other in others for result in other.results):
            if r.is_tested and (found := r.difference) and found.value is not None:
                test = f"{METRICS[r.metric].title} on {r.title()}"
                run = f"{r.run}, {r.measure}" if r.measure and many_measures else r.run
                key = ("", f"{run} against {base.name}") if alone else (r.set, test)
                low, high = (found.value if e is None else e for e in (found.low, found.high))
                change = Change(test if alone else run, found.value, low, high, r.tone())
                figures.setdefault((*key, r.metric == "cost"), []).append(change)
        for (name, title, is_cost), changes in figures.items():
            if len(changes) > _CHANGES:
                title = f"{title}: the {'highest' if is_cost else 'lowest'} {_CHANGES}"
                changes = sorted(changes, key=lambda c: c.value, reverse=is_cost)[:_CHANGES]
            draw = partial(plot_differences, changes=changes, margin=self._summary.margin)
            draw = partial(plot_savings, changes=changes) if is_cost else draw
            yield Plot(("difference", name, "cost" * is_cost), title, draw)

    def _slices(self) -> Iterator[Plot]:
        for table in (table for table in self._summary.tables if table.is_long):
            is_change = len(self._runs) > 1
            column, rows = table.columns[0], []
            for name, result in zip(table.names[:_SLICES], column.results, strict=False):
                found = result.difference if is_change else result
                if found and found.value is not None:
                    low, high = (found.value if e is None else e for e in (found.low, found.high))
                    rows.append(Change(name, found.value, low, high, result.tone()))
            first = column.results[0]
            title = f"{column.metric.title} by {table.heading}"
            if len(table.names) > _SLICES:
                title += f", the worst {_SLICES}"
            if is_change and first.metric == "cost":
                draw = partial(plot_savings, changes=rows)
            elif is_change:
                draw = partial(plot_differences, changes=rows, margin=self._summary.margin)
            else:
                metric = "accuracy" if first.metric == "recall" else first.metric
                whole = find(self._runs[0].results, first.set, first.measure, metric)
                overall = whole.value if whole else None
                draw = partial(plot_slices, rows=rows, metric=column.metric, overall=overall)
            title = f"{first.run}: {title}" if is_change else title[0].upper() + title[1:]
            yield Plot(("slices", first.run, table.heading), title, draw)

    def _strengths(self) -> Iterator[Plot]:
        runs = zip(self._drawn, COLOURS, strict=False)
        models = [_Curve(run.name, colour, run, "") for run, colour in runs]
        shifts: dict[str, list[int]] = {}
        for index, scored in enumerate(self._runs[0].sets):
            if scored.data.shift:
                shifts.setdefault(scored.data.shift[0], []).append(index)
        for shift, indices in shifts.items():
            by_metric = {"accuracy": models, "ece": models, "auroc": self._curves[indices[-1]]}
            for metric, curves in by_metric.items() if indices[1:] else ():
                found = (
                    against_strength(e.name, e.colour, e.run, e.measure, metric, indices)
                    for e in curves
                )
                if lines := [line for line in found if len(line.strengths) > 1]:
                    name = METRICS[metric].title
                    draw = partial(plot_strength, shift=shift, metric=name, lines=lines)
                    title = f"{name[0].upper()}{name[1:]} under {shift}"
                    yield Plot(("strength", shift, metric), title, draw)

    def _grids(self) -> Iterator[Plot]:
        for (index, task), run in itertools.product(self._tasks.items(), self._detailed):
            risks = run.risks(index)
            known = [name for name, value in risks.items() if value is not None]
            if rules := [r for r in RULES if sum(name.startswith(f"{r}_") for name in known) >= 3]:
                risks = {name: v for name, v in risks.items() if name.startswith(tuple(rules))}
                draw = partial(plot_grids, rules=rules, aurocs=risks)
                title = run.titled(f"AUROC on {task}")
                yield Plot(("grid", run.name, task), title, draw)

    def _truths(self) -> Iterator[Plot]:
        run, shown = self._runs[0], list(self._summary.measures.items())[:_CHANGES]
        found = {(r.measure, r.metric): r.value for r in run.results if r.task == TRUTH}
        if found and shown:
            values = {METRICS[k].title: [found[m, k] for m, _ in shown] for k in TRUTH_METRICS}
            draw = partial(plot_truth, measures=[name for _, name in shown], correlations=values)
            yield Plot(("truth",), f"Following the true risks on {self._names[0]}", draw)

    def _rocs(self) -> Iterator[Plot]:
        def draw(title: str, index: int) -> Figure:
            return plot_roc(
                title, *self._sides(index), self._lines(index, "auroc", Ranking.roc_curve)
            )

        for index, task in self._tasks.items():
            if curves := self._curves[index]:
                title = f"Detecting {task}"
                if len(self._runs) > 1 and len({e.measure for e in curves}) == 1:
                    title += f" by {curves[0].measure}"
                yield Plot(("roc", task), title, partial(draw, index=index))

    def _risks(self) -> Iterator[Plot]:
        def draw(title: str) -> Figure:
            return plot_risk(title, self._lines(0, "aurc", _risk_curve))

        if self._curves.get(0):
            title = f"Risk against coverage on {self._names[0]}"
            yield Plot(("risk-coverage",), title, draw)

    def _lines(
        self, index: int, metric: str, trace: Callable[[Ranking], tuple[HostArray, HostArray]]
    ) -> list[Line]:
        def line(e: _Curve) -> Line:
            groups = [trace(Ranking.of(*sides)) for sides in e.run.sides(e.measure, index)]
            caption = e.run.caption(metric, e.measure, index)
            return Line(e.name, caption, e.colour, *mean_curve(groups))

        return list(map(line, self._curves[index]))

    def _sides(self, index: int) -> tuple[str, str]:
        return (self._names[0], self._names[index]) if index else ("correct rows", MISTAKES)

    def _reliabilities(self) -> Iterator[Plot]:
        def draw(title: str) -> Figure:
            lines, sizes = [], []
            for run, colour in runs:
                id = run.estimator.id
                right = np.concatenate([id.top_is_right(g) for g in range(run.estimator.groups)])
                confidence = id.outcome["confidence"][:, id.labelled(0)[0]].ravel()
                confidence, right = (each[~np.isnan(confidence)] for each in (confidence, right))
                rows, x, y = reliability(confidence, right)
                error = run.caption("ece")
                lines.append(Line(run.name or "mean prediction", error, colour, x, y))
                sizes.append(rows)
            return plot_reliability(title, lines, sizes)

        runs = [
            (run, colour)
            for run, colour in zip(self._drawn, COLOURS, strict=False)
            if (found := find(run.results, self._summary.sets[0], None, "ece", run.name))
            and found.value is not None
        ]
        if runs:
            yield Plot(("reliability",), f"Reliability on {self._names[0]}", draw)

    def _histograms(self) -> Iterator[Plot]:
        def draw(title: str, curve: _Curve, index: int) -> Figure:
            sides = [side.scores for side in curve.run.sides(curve.measure, index)[0]]
            sets = list(map(Scores, self._sides(index), COLOURS, sides))
            threshold = sides[0][math.ceil(19 * len(sides[0]) / 20) - 1]
            measure = self._summary.measures.get(curve.measure, curve.measure)
            return plot_histograms(title, measure, sets, threshold)

        for index, task in self._tasks.items():
            for curve in self._curves[index][: len(self._detailed)]:
                title = curve.run.titled(" and ".join(self._sides(index)))
                name = ("scores", curve.run.name, task)
                yield Plot(name, title, partial(draw, curve=curve, index=index), [curve.run])

    def _scatters(self) -> Iterator[Plot]:
        def draw(title: str, run: PlotData, index: int) -> Figure:
            sets = []
            for number, colour in zip(dict.fromkeys((0, index)), COLOURS, strict=False):
                x, y = (run.sets[number].scores[name][0] for name in (ALEATORIC, EPISTEMIC))
                rows = np.random.default_rng(0).choice(len(x), min(len(x), _DOTS), replace=False)
                sets.append(Scores(self._names[number], colour, x[rows], y[rows]))
            return plot_scatter(title, f"aleatoric ({ALEATORIC})", f"epistemic ({EPISTEMIC})", sets)

        for index in range(1, len(self._names)) or [0]:
            for run in self._detailed:
                if has_epistemic(run.estimator.id.data.header):
                    names = dict.fromkeys((self._names[0], self._names[index]))
                    name = ("aleatoric-epistemic", run.name, self._names[index])
                    title = run.titled(" and ".join(names))
                    yield Plot(name, title, partial(draw, run=run, index=index), [run])

    def _simplices(self, samples: Sequence[tuple[int, int]]) -> Iterator[Plot]:
        having = [s for s in self._runs if has_simplex(s.estimator.id.data.header)][:_DETAILED]
        for pick in dirichlets.choose(having[0], samples) if having else ():
            for run in having:
                sample = dirichlets.describe(run, pick)
                draw = partial(dirichlets.plot_pick, run=run, pick=pick)
                yield Plot(("simplex", run.name, sample), run.titled(sample), draw, [run])


def _risk_curve(ranking: Ranking) -> tuple[HostArray, HostArray]:
    coverage, risk = ranking.risk_curve()
    # Any share of the first group of tied rows has that group's risk.
    return np.append(0, coverage), np.append(risk[0], risk)
