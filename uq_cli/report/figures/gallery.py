"""What the figures of a report or a comparison are drawn from: its runs, tasks and curves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes

from uq_cli.backend import HostArray
from uq_cli.report.estimator import Estimator
from uq_cli.report.figures.canvas import COLOURS, literal
from uq_cli.report.results import MISTAKES, Result, find, ood_title
from uq_cli.report.scored_set import ScoredSet
from uq_cli.report.summary import Summary
from uq_cli.stats.ranking import Sorted
from uq_cli.store.source.source import Source

DETAILED = 4  # How many runs get figures of their own. Few keep a page small.
_DRAWN = len(COLOURS)  # How many runs get a curve.
_CURVES = 4  # The most curves in one figure of a report.
_FAMILIAR = {"entropy", "log_bayes_2", "vacuity", "msp", "zero_one_bayes_2", "log_excess_12"}


@dataclass(frozen=True)
class PlotData:
    """One run. Methods take a set as its `index` in `sets`. As a task, index 0 means mistakes."""

    name: str  # Empty if it is the only run.
    estimator: Estimator
    sources: Sequence[Source]
    file_indexes: Callable[[int], HostArray]  # Where each sample of a set is in its file.
    results: Sequence[Result]  # On whole sets.

    @property
    def sets(self) -> list[ScoredSet]:
        return [self.estimator.id, *self.estimator.ood]

    def titled(self, title: str) -> str:
        return f"{self.name}: {title}" if self.name else title

    def result(self, metric: str, measure: str = "", index: int = 0) -> Result | None:
        """None unless it has a value."""
        found = find(self.results, self.sets[index].data.name, measure, metric, self.name)
        return found if found and found.value is not None else None

    def aurocs(self, index: int) -> dict[str, float | None]:
        """The AUROC of each measure on one task."""
        name = self.sets[index].data.name
        return {r.measure: r.value for r in self.results if (r.set, r.metric) == (name, "auroc")}


@dataclass(frozen=True)
class Curve:
    """One measure of one run, or with no measure its predictions."""

    name: str
    colour: str
    run: PlotData
    measure: str = ""

    def sides(self, index: int) -> list[tuple[Sorted, Sorted]]:
        """For each group, the scores of a task's negatives and of its positives."""
        id = self.run.estimator.id
        inside = id.sorted(self.measure)
        if index == 0:
            return [id.right_and_wrong(scores, group) for group, scores in enumerate(inside)]
        return list(zip(inside, self.run.sets[index].sorted(self.measure), strict=True))

    def draw(self, axes: Axes, x: HostArray, y: HostArray, metric: str, index: int = 0) -> None:
        """Under the earlier lines. Its legend has the metric as the table gives it."""
        found = self.run.result(metric, self.measure, index)
        assert found
        title = "area" if metric == "average_precision" else found.about.title
        label = f"{literal(self.name, 22)} ({title} {found.about.text(found.value or 0)})"
        axes.plot(x, y, color=self.colour, zorder=2.5 - len(axes.lines) / 1000, label=label)


class Gallery:
    def __init__(
        self, summary: Summary, runs: Sequence[PlotData], samples: Sequence[tuple[int, int]]
    ) -> None:
        self.summary, self.runs = summary, runs
        self.samples = samples  # Those of --sample: each one's set, and its index there.
        self.is_comparison = len(runs) > 1
        id, *ood = summary.sets
        self.names = [id, *map(ood_title, ood)]
        self.tasks = dict(enumerate(self.names[1:], 1))  # Each task's title, by its set's index.
        if runs[0].aurocs(0):
            self.tasks[0] = MISTAKES
        self._colours: dict[str, str] = {}
        self.curves = {index: self._choose(index) for index in self.tasks}

    def notes(self) -> list[str]:
        """What the figures leave out."""
        notes = []
        if any(run.estimator.groups > 1 for run in self.runs):
            notes.append("Below, curves are over all groups; scores and samples are group 0's.")
        if len(self.runs) > DETAILED:
            curves = f", and the first {_DRAWN} a curve" if len(self.runs) > _DRAWN else ""
            notes.append(f"Only the first {DETAILED} runs get figures of their own{curves}.")
        return notes

    def sides(self, index: int) -> tuple[str, str]:
        """The names of a task's negatives and of its positives."""
        return (self.names[0], self.names[index]) if index else ("correct rows", MISTAKES)

    def models(self, unnamed: str = "") -> list[Curve]:
        """A curve for each run's predictions. An only run is called `unnamed`."""
        drawn = zip(self.runs, COLOURS, strict=False)
        return [Curve(run.name or unnamed, colour, run) for run, colour in drawn]

    def _choose(self, index: int) -> list[Curve]:
        """A report's best measure and some familiar ones, or one curve per run."""

        def curve(name: str, run: PlotData, measure: str) -> Curve:
            colour = self._colours.setdefault(name, COLOURS[len(self._colours) % len(COLOURS)])
            return Curve(name, colour, run, measure)

        first, shown, aurocs = self.runs[0], self.summary.measures, self.runs[0].aurocs(index)
        order = sorted(aurocs, key=lambda measure: -(aurocs[measure] or 0))
        if not self.is_comparison or not order:
            order = [m for m in order if m in shown and aurocs[m] is not None]
            familiar = {m for m in order if _FAMILIAR & {shown[m], first.estimator.definition(m)}}
            chosen = sorted(order, key=lambda m: (m != order[0], m not in familiar))[:_CURVES]
            return [curve(shown[m], first, m) for m in order if m in chosen]
        curves = []
        for run in self.runs[:_DRAWN]:
            own = run.aurocs(index)  # The runs have the same measures, or else one each.
            curves.append(curve(run.name, run, order[0] if order[0] in own else next(iter(own))))
        return [each for each in curves if each.run.result("auroc", each.measure, index)]
