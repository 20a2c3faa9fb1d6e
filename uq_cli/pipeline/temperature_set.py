"""Opens the set that `--temperature-from` names, and fits a temperature on it for each group."""

from contextlib import ExitStack

import numpy as np

from uq_cli.backend import lazy
from uq_cli.options import Options
from uq_cli.pipeline.inputs import Inputs
from uq_cli.pipeline.likeness import shares_copied
from uq_cli.pipeline.temperature import check_held_out, fit_temperature, lowest_temperature
from uq_cli.spec import Temperature, UqError, refuse, warn
from uq_cli.stats.temperature import HIGHEST
from uq_cli.store.source.agreement import check_agree, differences
from uq_cli.store.source.source import Source
from uq_cli.text import count, listed

_SAME_MODEL = "Export both sets from the same model, in the same way."


def open_temperature_set(
    scored: Source, options: Options, resources: ExitStack
) -> "TemperatureSet | None":
    """The set for the model whose outputs are `scored`, or None without --temperature-from."""
    given = options.measure.temperature_from
    return None if given is None else TemperatureSet(scored, options, resources)


class TemperatureSet:
    """`paths` are the files that it reads, and `rows` counts its labelled rows."""

    def __init__(self, scored: Source, options: Options, resources: ExitStack) -> None:
        if scored.header.is_answers:
            raise UqError(
                f"{scored.name}: --temperature-from scales logits, but this holds answers. "
                "Leave it out."
            )
        given, self._monitor = options.measure.temperature_from, options.monitor
        inputs = Inputs([given], options, resources)
        self.source = source = inputs.open(given, inputs.reading_like(scored), "temperature_from")
        self.paths = inputs.paths
        check_agree(source, scored, ["kind", "classes", "groups", "members"], _SAME_MODEL)
        for found in differences(source, scored, ["prior", "class_names"]):
            refuse("different-sets", f"{found}. {_SAME_MODEL}")
        check_held_out(source)
        self.rows = 0 if source.labels is None else int(np.count_nonzero(source.labels[:] >= 0))
        if not self.rows:
            raise UqError(
                f"{source.name}: it has no labels, which --temperature-from needs. Save them in "
                "that file, as 'labels'."
            )

    def check_apart(self, judged: Source) -> None:
        """Refuse to judge a temperature on the rows that it was fitted on."""
        if share := shares_copied([judged], self.source, labelled=True)[0]:
            refuse(
                "reference-overlap",
                f"{judged.name}: about {share:.0%} of its rows are also in {self.source.name}, so "
                "its NLL and ECE would seem too good. Give --temperature-from rows that are not "
                "judged, such as the validation set.",
            )

    @lazy
    def temperature(self) -> Temperature:
        each = tuple(map(self._fit, range(self.source.header.groups)))
        shown = listed([f"{t:g}" for t in each], quote="")
        self._monitor.note(f"{self.source.name}: T = {shown}, from {count(self.rows, 'row')}")
        return each if len(each) > 1 else each[0]

    def _fit(self, group: int) -> float:
        source, header = self.source, self.source.header
        # Without smoothing, a set with no mistake would ask for a temperature of 0.
        smoothing, samples = 1 / (self.rows + 2), np.arange(header.samples)
        temperature, fit = fit_temperature(source, group, samples, self._monitor, smoothing)
        if fit is None:
            warn(
                f"{source.name}: no temperature between {lowest_temperature(header):g} and "
                f"{HIGHEST:g} fits better than those bounds, as when the model is at chance. "
                f"T stays 1{f' in group {group}' if header.grouped else ''}."
            )
        return float(f"{temperature:.6g}")  # So that the signature's T repeats the result.
