"""What a report calls its measures. Equal ones share a row, and constant ones get none."""

import re
from collections.abc import Collection, Iterable, Sequence

from uq_cli.measures.registry import ALIASES, MEASURES
from uq_cli.report.grids import rule_of
from uq_cli.report.results import Result
from uq_cli.spec import Header

_FAMILIAR = ("entropy", "expected_entropy", "mutual_information", "epkl", "msp")
# For a single network, all the measures that match a pattern are one well-known score.
_COMMON_NAMES = {
    "entropy": r"log_(bayes|total)_\d+",
    "msp": r"zero_one_(bayes|total)_\d+",
    "energy": "energy_of_mean|mean_energy",
}


class MeasureNames:
    """`equal`, `constant` and `named` are those of a `Report`."""

    def __init__(
        self, equal: Iterable[Sequence[str]], constant: Sequence[str], named: Sequence[str]
    ) -> None:
        self.rows = {names[0]: names for names in equal if names[0] not in constant}
        self.constant, self._named = constant, named
        self._need_members: list[str] = []

    def use_common_names(self, results: Iterable[Result], header: Header) -> None:
        """A single network has few distinct risks, so each is shown once, by its common name."""
        measures = {r.measure: MEASURES[r.definition] for r in results if r.definition in MEASURES}
        risks = {name for name, measure in measures.items() if measure.rule and name in MEASURES}

        def common(names: Sequence[str]) -> list[str]:
            found = [_common_name(name) if name in measures else name for name in names]
            return list(dict.fromkeys(found[:1] + [n for n in found[1:] if n not in risks]))

        # Two forms of one score can differ by rounding. Only the first of them is shown.
        firsts: dict[str, str] = {}
        for first, names in self.rows.items():
            firsts.setdefault(common(names)[0], first)
        self.rows = {first: common(self.rows[first]) for first in firsts.values()}
        zero = [n for n in self.constant if n in measures and measures[n].is_constant(header)]
        self.constant = common([name for name in self.constant if name not in zero])
        self._need_members = [name for name in zero if name not in risks or not self.rows]

    def two_names(self, row: str) -> tuple[str, str]:
        """What to call a row, and another name. A familiar one leads, unless one was typed."""
        first, *others = names = self.rows[row]
        familiar = [alias for alias, name in ALIASES.items() if name in names]
        if familiar and first in MEASURES and first not in self._named:
            return familiar[0], first
        familiar += [name for name in others if name not in MEASURES]
        return first, familiar[0] if familiar else ""

    def is_minor(self, row: str, rules: Collection[str]) -> bool:
        """Whether the grids of `rules` can replace it, since it is neither familiar nor named."""
        wanted = {*self._named, *(ALIASES[alias] for alias in _FAMILIAR)}
        return all(
            name not in wanted and (rule_of(name) in rules or name == "mean_energy")
            for name in self.rows[row]
        )

    def notes(self, rows: Iterable[str], rules: Collection[str]) -> list[str]:
        """On equal and constant measures. The grids of `rules` show their constants as a dash."""
        notes = [" = ".join(self.rows[row]) for row in rows if self._needs_note(self.rows[row])]
        if self._need_members:
            needs = "it needs two or more members, or --posterior laplace"
            notes.append(f"Left out, since {needs}: {', '.join(self._need_members)}")
        if constant := [n for n in self.constant if rule_of(n) not in rules or n in self._named]:
            notes.append(f"Constant, so left out: {', '.join(constant)}")
        return notes

    def _needs_note(self, equal: Sequence[str]) -> bool:
        """The manual lists the equal risks of each rule."""
        rules = {rule_of(ALIASES.get(name, name)) for name in equal}
        is_listed = len(rules) == 1 and None not in rules and not set(equal[1:]) & set(self._named)
        return len(equal) > 1 and not is_listed


def _common_name(name: str) -> str:
    return next((c for c, pattern in _COMMON_NAMES.items() if re.fullmatch(pattern, name)), name)
