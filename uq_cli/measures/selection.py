"""From `--rule`, `--approx` and `--measure` to the columns that a run computes."""

import copy
import re
from collections.abc import Collection, Iterable
from itertools import product
from typing import Any, NamedTuple, Protocol

from uq_cli.measures.custom import measure_from, risks_from
from uq_cli.measures.detectors.reference import Unfit
from uq_cli.measures.registry import ALIASES, MEASURES, Measure, find_measure, saved_score
from uq_cli.measures.rules import DEFAULT_RULE, RULES
from uq_cli.options import Pairs
from uq_cli.plugins import is_plugin
from uq_cli.spec import MIXTURE, SAVED, Header, UqError, unknown
from uq_cli.text import canonical, listed, split


class Defaults(NamedTuple):
    approx: str
    extras: tuple[str, ...]  # Measures besides the risks, added if the input has them.


SCORE_DEFAULTS = Defaults("1,2", ("vacuity",))
EVAL_DEFAULTS = Defaults("all", ("vacuity", "msp", "energy_of_mean", "mean_energy"))
TRUE_PARTS = ("bayes", "excess", "total")

# The other columns and keys of a file of scores, and the word `all`. No score may take these.
_RESERVED = re.compile("all|index|group|prediction|label|id|count|axes|signature|uq_format")


class Detectors(Protocol):
    """Fits detectors on a reference set."""

    adds_detectors: bool  # To the defaults. Not if the reference was given for a posterior.

    def measure(self, name: str) -> Measure: ...

    def applicable(self) -> dict[str, Measure]: ...


def items(given: Any) -> list[Any]:
    """The names in `--measure` or `--rule`, and any functions or rules that stand among them."""
    if given is None:
        return []
    if isinstance(given, str):
        return split(given)
    return (
        [item for part in given for item in items(part)] if isinstance(given, Iterable) else [given]
    )


class Selection:
    """The user's choice of measures. Bad rules and pairs fail here, before a file is opened.

    A name such as `package.module:name` is imported, so it must be one that the user typed.
    """

    def __init__(self, rule: Any, approx: Pairs, measure: Any, defaults: Defaults) -> None:
        rules, pairs = items(rule), _pairs_as_text(approx)
        self._known = dict(MEASURES)  # With the plug-ins' risks and functions.
        self._asks_risks = bool(rules or pairs)
        self._asks_costs = any(isinstance(r, str) and canonical(r) == "cost" for r in rules)
        self._grid_names = self._grid(rules or [DEFAULT_RULE], pairs or [defaults.approx])
        self._extras = defaults.extras
        self.named = [self._name(item) for item in items(measure)]
        self._with_defaults = self._asks_risks or not self.named

    def only(self, measures: Any) -> "Selection":
        """A selection of just these, which may be among this one's plug-ins."""
        other = copy.copy(self)
        other._known = dict(self._known)
        other.named = [other._name(item) for item in items(measures)]
        other._with_defaults = other._asks_risks = False
        return other

    def columns(
        self,
        source: str,
        header: Header,
        saved_names: Collection[str],
        reference: Detectors | None = None,
    ) -> dict[str, Measure]:
        """The measures by column name. `saved_names` are the source's saved scores.

        With a `reference`, the defaults and `all` include the detectors that it can fit.
        """
        saved = {self._saved_column(name, header): saved_score(name) for name in saved_names}
        if header.is_answers:
            return self._of_answers(source, saved)
        if self._asks_costs and not header.costs:
            raise UqError(
                f"{source}: --rule cost needs your costs. Add --costs miss=15,false_alarm=1, "
                "--costs FILE or --threshold T."
            )

        def available(names: Iterable[str]) -> dict[str, Measure]:
            measures = {name: self._known[ALIASES.get(name, name)] for name in names}
            return {n: m for n, m in measures.items() if not (m.obstacle(header) or m.uses_label)}

        defaults = [*self._grid_names, *self._extras]
        if header.kind == MIXTURE:
            defaults.append("variance")
        if header.costs and "cost_bayes_2" not in defaults:
            defaults.append("expected_cost")
        columns = available(defaults) | saved if self._with_defaults else {}
        for name in self.named:
            if canonical(name) == "all":
                detectors = reference.applicable() if reference else {}
                columns |= available(self._known) | detectors | saved
            else:
                columns[name] = _find_saved(name, saved) or self._measure(
                    name, source, header, saved, reference
                )
        if reference and reference.adds_detectors and self._with_defaults:
            columns |= reference.applicable()
        return columns

    def true_risks(self, header: Header) -> dict[str, Measure]:
        """Those of each selected rule, in the order of the rules, for a set with votes."""
        rules = (self._known[name].rule for name in self._grid_names)
        names = (f"{rule.name}_true_{part}" for rule in rules if rule for part in TRUE_PARTS)
        return {name: self._known[name] for name in names if not self._known[name].obstacle(header)}

    @property
    def has_defaults(self) -> bool:
        """Whether it goes beyond the measures that were named one by one."""
        return self._with_defaults or "all" in map(canonical, self.named)

    def _of_answers(self, source: str, saved: dict[str, Measure]) -> dict[str, Measure]:
        has = "It has no scores either: name one with --confidence or --uncertainty."
        if saved:
            has = f"Its scores are {listed(list(saved))}."
        lacks = "needs a model's outputs, but this holds only its answers"
        if self._asks_risks:
            raise UqError(f"{source}: --rule or --approx {lacks}. {has}")
        columns = dict(saved) if self._with_defaults else {}
        for name in self.named:
            if canonical(name) == "all":
                columns |= saved
            elif score := _find_saved(name, saved) or saved.get(canonical(name)):
                columns[name] = score
            elif is_plugin(name) or self._lookup(name):
                raise UqError(f"{source}: '{name}' {lacks}. {has}")
            else:
                raise unknown("score", name, saved, has)
        return columns

    def _saved_column(self, name: str, header: Header) -> str:
        """A saved score's column is NAME, or `scores/NAME` if that name means something else."""
        key = canonical(name)
        if header.is_answers:  # They have no measures, and may have a column `correct`.
            is_taken = key == "correct"
        else:
            is_taken = self._lookup(name) is not None or key in dict(header.inner)
        return SAVED + name if is_taken or _RESERVED.fullmatch(key) else name

    def _lookup(self, name: str) -> Measure | None:
        return self._known.get(name) or self._known.get(canonical(name)) or find_measure(name)

    def _measure(
        self,
        name: str,
        source: str,
        header: Header,
        saved: Collection[str],
        reference: Detectors | None,
    ) -> Measure:
        measure = self._lookup(name) or (measure_from(name) if is_plugin(name) else None)
        if measure is None:
            risk = re.fullmatch(r"(\w+)_(bayes_3|(excess|total)_([123]3|3[12]))", canonical(name))
            if risk and f"{risk[1]}_bayes_1" in self._known:
                raise _no_centre(risk[1])
            known = [*ALIASES, *self._known, *saved]
            raise unknown("measure", name, known, "`uq measures` lists them.")
        if measure.fitted and reference:
            try:
                return reference.measure(measure.name)
            except Unfit as why:
                raise UqError(f"--reference: '{name}' {why}.") from None
        if obstacle := measure.obstacle(header):
            advice = f"The saved score is '{SAVED}{name}'." if SAVED + name in saved else ""
            if measure.inputs:
                advice = f"Its parameters ask for {listed(measure.inputs)}; every set has 'probs'."
            raise UqError(f"{source}: '{name}' {obstacle}. {advice or 'See `uq measures`.'}")
        return measure

    def _name(self, item: object) -> str:
        """A function's column has the function's name, or `module:name` if that is taken."""
        if isinstance(item, str):
            return item
        measure = measure_from(item)
        for name in (measure.name.partition(":")[2], measure.name):
            if self._lookup(name) in (None, measure) and not _RESERVED.fullmatch(name):
                self._known[name] = measure
                return name
        raise UqError(f"several measures are named '{measure.name}'. Give each its own name.")

    def _grid(self, rules: list[Any], pairs: list[str]) -> list[str]:
        names: list[str] = []
        for given in rules:
            is_all = isinstance(given, str) and canonical(given) == "all"
            for rule, pair in product(RULES if is_all else [self._rule(given)], pairs):
                risks = self._risks(rule, pair)
                found = [name for name in risks if name in self._known]
                if found != risks and not is_all:
                    raise _no_centre(rule)
                names += found
        return names

    def _rule(self, given: object) -> str:
        if isinstance(given, str) and not is_plugin(given):
            if canonical(given) not in RULES:
                raise unknown("rule", given, [*RULES, "all"])
            return canonical(given)
        name, risks = risks_from(given)
        if any(self._known.setdefault(key, risk) != risk for key, risk in risks.items()):
            raise UqError(f"--rule: two plug-ins are named '{name}'. Give each its own name.")
        return name

    def _risks(self, rule: str, pair: str) -> list[str]:
        if canonical(pair) == "all":
            return [name for name, m in self._known.items() if m.rule and m.rule.name == rule]
        if not (match := re.fullmatch(r"\s*([123])\s*,\s*([123])\s*", pair)):
            raise UqError(
                f"--approx {pair} is not a pair I,J with each of I and J 1, 2 or 3. "
                "Write --approx 1,2, repeat the option for more pairs, or give --approx all."
            )
        i, j = match.groups()
        return [f"{rule}_bayes_{i}", f"{rule}_excess_{i}{j}", f"{rule}_total_{i}{j}"]


def _find_saved(name: str, saved: dict[str, Measure]) -> Measure | None:
    """The saved score that `name` means: by its column's name, or as `scores/NAME`."""
    return saved.get(name) or next((score for score in saved.values() if score.name == name), None)


def _no_centre(rule: str) -> UqError:
    return UqError(
        f"the {rule} rule has no index 3: it is not strictly proper, so it has no central "
        "prediction. Use indices 1 and 2, or --approx all."
    )


def _pairs_as_text(approx: Pairs) -> list[str]:
    if not approx:
        return []
    if isinstance(approx, str):
        return [approx]
    if all(isinstance(item, int) for item in approx):
        return [",".join(map(str, approx))]
    return [str(p) if isinstance(p, str | int) else ",".join(map(str, p)) for p in approx]
