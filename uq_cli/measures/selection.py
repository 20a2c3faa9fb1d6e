"""From `--rule`, `--approx` and `--measure` to the columns that a run computes."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from uq_cli.measures.registry import ALIASES, MEASURES, Measure
from uq_cli.measures.rules import DEFAULT_RULE, RULES
from uq_cli.options import Pairs
from uq_cli.spec import MIXTURE, OWN, Header, UqError, unknown
from uq_cli.text import Names, canonical, split


class Defaults(NamedTuple):
    approx: str
    extras: tuple[str, ...]  # Measures besides the risks, added if the input has them.


SCORE_DEFAULTS = Defaults("1,2", ("vacuity",))
EVAL_DEFAULTS = Defaults("all", ("vacuity", "msp", "energy_of_mean", "mean_energy"))

# A file's own score with one of these names is written as `scores/NAME`. They are the names in
# uq 0.1.0, and must not grow: a score keeps its bare name against any measure or alias added later.
_RESERVED = re.compile(
    "(log|brier|neg_log|spherical)_(bayes_[123]|(excess|total)_[123][123])"
    "|zero_one_(bayes_[12]|(excess|total)_[12][12])"
    "|energy_of_mean|mean_energy|max_logit|margin|gen|variation_ratio"
    "|vacuity|dissonance|differential_entropy"
    "|entropy|expected_entropy|mutual_information|bald|epkl|rmi|variance|msp|energy"
    "|all|index|group|prediction|label|id|count|axes|signature|uq_format"
)


class Selection:
    """The user's choice of measures. Bad rules and pairs fail here, before a file is opened."""

    def __init__(self, rule: Names, approx: Pairs, measure: Names, defaults: Defaults) -> None:
        rules, pairs = split(rule), _pairs_as_text(approx)
        self._named = split(measure)
        self._with_defaults = bool(rules or pairs or not self._named)
        risks = _grid(rules or [DEFAULT_RULE], pairs or [defaults.approx])
        self._defaults = [*risks, *defaults.extras]

    def columns(
        self, source: str, header: Header, own: Collection[str]
    ) -> dict[str, Measure | str]:
        """Column name -> its measure, or the name of the user's own score that fills it."""
        own_columns = {_own_column(name, header): name for name in own}

        def available(names: Iterable[str]) -> dict[str, Measure | str]:
            measures = {name: MEASURES[ALIASES.get(name, name)] for name in names}
            return {n: m for n, m in measures.items() if not m.obstacle(header)} | own_columns

        defaults = [*self._defaults, "variance"] if header.kind == MIXTURE else self._defaults
        columns = available(defaults) if self._with_defaults else {}
        for name in self._named:
            if canonical(name) == "all":
                columns |= available(MEASURES)
            elif name in own_columns:
                columns[name] = own_columns[name]
            elif name.startswith(OWN) and name.removeprefix(OWN) in own:
                columns[name] = name.removeprefix(OWN)
            else:
                columns[name] = measure = _find(name, own_columns)
                if obstacle := measure.obstacle(header):
                    raise UqError(f"{source}: '{name}' {obstacle}. See `uq measures`.")
        return columns


def default_score(header: Header, *, ood: bool) -> str:
    """The measure to use where only one is needed: to detect OOD data, or else mistakes."""
    return header.traits.ood_score if ood else header.traits.mistake_score


def _own_column(name: str, header: Header) -> str:
    taken = _RESERVED.fullmatch(canonical(name)) or canonical(name) in dict(header.inner)
    return OWN + name if taken else name


def _find(name: str, own: Iterable[str]) -> Measure:
    key = canonical(name)
    if measure := MEASURES.get(ALIASES.get(key, key)):
        return measure
    risk = re.fullmatch(r"(\w+)_(bayes_3|(excess|total)_([123]3|3[12]))", key)
    if risk and risk[1] in RULES:
        raise _no_centre(risk[1])
    raise unknown("measure", name, [*ALIASES, *MEASURES, *own], "`uq measures` lists them.")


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


def _grid(rules: list[str], pairs: list[str]) -> list[str]:
    names: list[str] = []
    for typed in rules:
        if canonical(typed) != "all" and canonical(typed) not in RULES:
            raise unknown("rule", typed, [*RULES, "all"])
        for rule in RULES if canonical(typed) == "all" else [canonical(typed)]:
            for pair in pairs:
                risks = _risks(rule, pair)
                names += [name for name in risks if name in MEASURES]
                if canonical(typed) != "all" and any(name not in MEASURES for name in risks):
                    raise _no_centre(rule)
    return names


def _risks(rule: str, pair: str) -> list[str]:
    if canonical(pair) == "all":
        return [name for name, measure in MEASURES.items() if measure.rule is RULES[rule]]
    if not (match := re.fullmatch(r"\s*([123])\s*,\s*([123])\s*", pair)):
        raise UqError(
            f"--approx {pair} is not a pair I,J with each of I and J 1, 2 or 3. "
            "Write --approx 1,2, repeat the option for more pairs, or give --approx all."
        )
    i, j = match.groups()
    return [f"{rule}_bayes_{i}", f"{rule}_excess_{i}{j}", f"{rule}_total_{i}{j}"]
