"""The options that the workflows share: how to read, what to measure, and where to compute.

Each field here is both a command-line flag and a Python keyword, with its one default, its help
and its check. A field's type is what it holds after that check.
"""

import dataclasses
import functools
import inspect
import math
import os
import re
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

from uq_cli.costs import GivenCosts, read_costs
from uq_cli.spec import CHECKS, KINDS, Doubts, Monitor, UqError, collecting, unknown
from uq_cli.text import Names, canonical, spelt, split

PathLike: TypeAlias = str | os.PathLike[str]
Pairs: TypeAlias = str | Sequence[int] | Sequence[str | Sequence[int]] | None
Returned = TypeVar("Returned")

DEFAULT_MEMORY = 500_000_000
_LEAST_MEMORY = 1_000_000
JOINS = ("members", "samples", "groups")
POSTERIORS = ("laplace",)
REDUCTIONS = ("mean", "max", "sum")
COLUMNS = "Columns (of a table, or keys of a file)"
DECISIONS = "Decisions"
LOGS = "Language-model logs"


def flag(
    metavar: str, help: str, default: Any = None, parsed_as: Any = str, *, panel: str = ""
) -> Any:
    """A field that is also a flag. `parsed_as` is the type that the command line gives it.

    `panel` is its heading in `--help`, if not that of its class.
    """
    about = {"metavar": metavar, "help": help, "parsed_as": parsed_as, "panel": panel}
    return dataclasses.field(default=default, metadata=about)


def _column(help: str, parsed_as: Any = str) -> Any:
    return flag("COLUMN", help, None, parsed_as, panel=COLUMNS)


@dataclass(frozen=True)
class ReadOptions:
    """Options that override how a file is read."""

    dir: PathLike | None = flag(
        "DIR", "Where the files are. Default: $UQ_DIR, or here, then ./sample_data."
    )
    labels: Any = flag(
        "FILE[:KEY]", "The ID set's labels: another file, a key or column of its own, or none."
    )
    key: str | None = flag(
        "KEY", "The array that holds the outputs, or several arrays or columns: a,b, 'p_*' or a..z."
    )
    kind: str | None = flag("KIND", f"What the outputs are: {', '.join(KINDS)}.")
    axes: str | None = flag(
        "AXES", "One letter per axis: g groups, m members, n samples, k classes."
    )
    join: str = flag(
        "HOW",
        "Several files or keys are members (default), samples of one set, or groups (seeds).",
        JOINS[0],
    )
    class_names: tuple[str, ...] | None = flag(
        "NAMES", "The classes in the model's order: cat,dog, or a file with one per line."
    )
    prior: float | str | Sequence[float] | None = flag(
        "P", "A Dirichlet's prior: one number, or one per class, as in 1,2,1."
    )
    first_label: int | None = flag("N", "1 if the labels count from 1. Default: 0.", None, int)
    ignore_label: int | str | None = flag(
        "LABEL", "A label that marks unlabelled rows, such as 255. -1 and -100 always do."
    )
    members: int | None = flag("N", "Use only the first N members of an ensemble.", None, int)
    multilabel: bool = flag("", "Each output is a yes-or-no label of its own.", False, bool)
    costs: GivenCosts | None = flag(
        "COSTS",
        "Decide by the lowest expected cost: miss=15,false_alarm=1, or a CSV file with a row per "
        "true class and a column per decision.",
        panel=DECISIONS,
    )
    threshold: float | None = flag(
        "T",
        "With two classes, decide 1 where its probability is above T. Default: as the file's own "
        "predictions, or 0.5.",
        None,
        float,
        panel=DECISIONS,
    )
    ids: str | None = _column("The samples' ids. A file of labels is joined on them.")
    prediction: str | None = _column("The model's answers.")
    confidence: str | None = _column("A score that is higher where the model is surer.")
    uncertainty: tuple[str, ...] = _column(
        "A score that is higher where the model is less sure. Repeatable.", list[str]
    )
    correct: str | None = _column("Whether each answer was right, where there are no labels.")
    keep: tuple[str, ...] = _column("Copy these into the rows that uq writes: a,b.", list[str])
    ood_where: tuple[str, str] | None = flag(
        "COLUMN=VALUE", "Rows that match are OOD, as in label=oos.", panel=COLUMNS
    )
    answer_field: str | None = flag("NAME", "The answer is this field of a JSON reply.", panel=LOGS)
    answer_after: str | None = flag("TEXT", "The answer follows this text.", panel=LOGS)
    length_norm: bool = flag(
        "",
        "Divide each choice's log-likelihood by its length, as acc_norm does.",
        False,
        bool,
        panel=LOGS,
    )
    allow: tuple[str, ...] = flag(
        "CHECK",
        "Vouch that the input really is as this check found it. A refusal names the check.",
        (),
        list[str],
        panel="Options",
    )
    strict: bool = flag(
        "", "Make any warning an error, before anything is written.", False, bool, panel="Options"
    )
    memory: int = flag(
        "SIZE", "The memory to stay within. Default: 500MB.", DEFAULT_MEMORY, panel="Engine"
    )
    class_names_file: Path | None = None  # An input too, which no output may replace.

    @property
    def wants_no_labels(self) -> bool:
        """Whether the user gave --labels none."""
        return isinstance(self.labels, str) and canonical(self.labels) == "none"

    def doubts(self) -> Doubts:
        return Doubts(self.strict, self.allow)

    def __post_init__(self) -> None:
        if isinstance(self.class_names, str | os.PathLike) and os.path.isfile(self.class_names):
            _store(self, class_names_file=Path(self.class_names))
        if self.first_label not in (None, 0, 1):
            raise UqError(f"--first-label is {self.first_label}. Give 0 or 1.")
        if self.members is not None and self.members < 1:
            raise UqError(f"--members is {self.members}. Give 1 or more.")
        if self.threshold is not None and not 0 < float(self.threshold) < 1:
            raise UqError(
                f"--threshold is {float(self.threshold):g}. Give a probability between 0 and 1, "
                "such as 0.1, even if the file holds logits."
            )
        _store(
            self,
            costs=read_costs(self.costs),
            ignore_label=_label(self.ignore_label),
            threshold=self.threshold and float(self.threshold),
            uncertainty=tuple(split(self.uncertainty)),
            keep=tuple(split(self.keep)),
            allow=_checks(self.allow),
            ood_where=_condition(self.ood_where),
            kind=self.kind and choose("kind", self.kind, KINDS),
            join=choose("--join", self.join, JOINS),
            class_names=_read_class_names(self.class_names),
            memory=parse_memory(self.memory),
        )


@dataclass(frozen=True)
class MeasureOptions:
    """Which scores to compute."""

    measure: Names = flag(
        "NAME",
        "A name from `uq measures`, all, or your own package.module:name. Repeatable. Without "
        "--rule or --approx, it replaces the defaults.",
        parsed_as=list[str],
    )
    rule: Names = flag(
        "RULE",
        "The scoring rule: log (default), brier, spherical, zero-one, neg-log, cost, all, or "
        "your own package.module:name. Repeatable.",
        parsed_as=list[str],
    )
    approx: Pairs = flag(
        "I,J",
        "What stands for the truth (I) and the forecast (J): 1 each member, 2 their mean, 3 their "
        "central prediction. Repeatable, or all. Default: 1,2 for score, all for eval.",
        parsed_as=list[str],
    )
    temperature: float = flag(
        "T", "Divide the logits, or a Dirichlet's log(alpha), by T. Default: 1.", 1.0, float
    )
    temperature_from: Any = flag(
        "SET", "Fit T on this labelled set, usually the validation set. Each group gets its own."
    )
    reduce: str | None = flag(
        "HOW", "mean, max or sum: one score per sequence or image, from its tokens or pixels."
    )
    reference: Any = flag(
        "SET", "Usually the training set: rows to fit --posterior on, or detectors such as knn."
    )
    neighbours: int | None = flag(
        "K",
        "knn uses the K-th nearest reference row. Default: 1 to 50, by their number.",
        None,
        int,
    )

    def __post_init__(self) -> None:
        if not 0 < (temperature := float(self.temperature)) < math.inf:
            raise UqError(
                f"--temperature is {temperature:g}. Give a finite number above 0, such as 1.5."
            )
        if temperature != 1 and self.temperature_from is not None:
            raise UqError("--temperature gives T and --temperature-from finds it. Leave one out.")
        if self.neighbours is not None and self.neighbours < 1:
            raise UqError(f"--neighbours is {self.neighbours}. Give 1 or more.")
        reduce = choose("reduction", self.reduce, REDUCTIONS) if self.reduce else None
        _store(self, temperature=temperature, reduce=reduce)


@dataclass(frozen=True)
class PosteriorOptions:
    """How to draw an ensemble from one network."""

    posterior: str | None = flag(
        "NAME",
        "laplace: turn one network into an ensemble, which has Excess risks. It needs features, "
        "and the training set as --reference.",
    )
    draws: int | None = flag("N", "The members that --posterior draws. Default: 32.", None, int)
    prior_precision: float | None = flag(
        "TAU",
        "Higher makes --posterior narrower. Default: 1 / the mean squared weight.",
        None,
        float,
    )
    seed: int = flag("N", "Seed for whatever is drawn at random. Default: 0.", 0, int)

    def __post_init__(self) -> None:
        if self.draws is not None and (self.draws < 2 or self.draws % 2):
            raise UqError(f"--draws is {self.draws}. They come in pairs, so give 2, 4, 6 or so on.")
        if (precision := self.prior_precision) is not None and not 0 < precision < math.inf:
            raise UqError(f"--prior-precision is {precision:g}. Give a finite number above 0.")
        if self.seed < 0:
            raise UqError(f"--seed is {self.seed}. Give 0 or more.")
        posterior = self.posterior and choose("posterior", self.posterior, POSTERIORS)
        _store(self, posterior=posterior, prior_precision=precision and float(precision))


@dataclass(frozen=True)
class EngineOptions:
    """Where and how to compute the scores."""

    device: str = flag(
        "DEVICE",
        "auto (default), cpu, cuda or cuda:N. auto uses a GPU only when the input is large enough "
        "to repay its start-up.",
        "auto",
    )
    threads: int | None = flag("N", "The most CPU threads to use. Default: every core.", None, int)
    fuse: bool | None = flag(
        "", "Use compiled code. Default: when the input is large enough to repay it.", None, bool
    )
    scheduler: str | None = flag(
        "ADDRESS", "Score on this Dask cluster, whose workers see the same files."
    )

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device := canonical(str(self.device))):
            raise UqError(f"unknown device '{device}'. Choose from auto, cpu, cuda and cuda:N.")
        if self.threads is not None and self.threads < 1:
            raise UqError(
                f"--threads is {self.threads}. Give 1 or more, or leave it out to use every core."
            )
        _store(self, device=device)


@dataclass(frozen=True)
class Options:
    read: ReadOptions
    measure: MeasureOptions
    posterior: PosteriorOptions
    engine: EngineOptions
    monitor: Monitor
    overwrite: bool = flag(
        "",
        "Let -o replace any file but an input. Without it, only an earlier result.",
        False,
        bool,
        panel="Options",
    )

    def at_temperature(self, temperature: float) -> "Options":
        """For a workflow that has its measures already, and finds the temperature itself."""
        return dataclasses.replace(self, measure=MeasureOptions(temperature=temperature))

    @staticmethod
    def of(keywords: Mapping[str, Any]) -> "Options":
        """From flags or keywords. None means the default, and other names are passed over."""
        given = {name: value for name, value in keywords.items() if value is not None}

        def build(group: type[Returned]) -> Returned:
            chosen = {name: given[name] for name in _NAMES[group].intersection(given)}
            return group(**chosen) if chosen else cast(Returned, _DEFAULTS[group])

        monitor = given.get("monitor") or Monitor()
        groups = (
            build(ReadOptions),
            build(MeasureOptions),
            build(PosteriorOptions),
            build(EngineOptions),
        )
        return Options(*groups, monitor, bool(given.get("overwrite")))


def fields_of(*groups: Any, without: Sequence[str] = ()) -> dict[str, dataclasses.Field[Any]]:
    fields = (field for group in groups for field in dataclasses.fields(group))
    return {field.name: field for field in fields if field.metadata and field.name not in without}


_NAMES: dict[type, set[str]] = {
    group: set(fields_of(group))
    for group in (ReadOptions, MeasureOptions, PosteriorOptions, EngineOptions)
}
READING = fields_of(ReadOptions)
WRITING = fields_of(Options)
SCORING = fields_of(MeasureOptions, PosteriorOptions, ReadOptions, EngineOptions)
CONVERTING = fields_of(ReadOptions, PosteriorOptions, without=["costs", "threshold"])
CONVERTING |= WRITING | {"reference": SCORING["reference"]}
DECIDING = fields_of(ReadOptions, EngineOptions, without=["scheduler"]) | WRITING
# --keep copies columns into rows, so the commands that write no rows lack it.
DECIDING_WITHOUT_ROWS = (
    fields_of(ReadOptions, EngineOptions, without=["scheduler", "keep"]) | WRITING
)
CALIBRATING = DECIDING_WITHOUT_ROWS | {
    name: SCORING[name] for name in ("temperature", "reference", "neighbours")
}
_NOT_FOR_POLICIES = {
    "scheduler": "policies need the outputs themselves, which stay with a cluster's workers",
    "reduce": "policies decide on each token or pixel, since a sample has no single prediction",
    "rule": "a threshold is for one score, which `calibrate` takes as `measure`",
    "approx": "a threshold is for one score, which `calibrate` takes as `measure`",
    "temperature": "the policy fixes it",
    "posterior": "a policy takes the ensemble that `convert` writes with that keyword",
    "temperature_from": "`calibrate` fits one on its own rows, with `fit_temperature`",
}


def takes(
    fields: Mapping[str, dataclasses.Field[Any]],
    build: Callable[[Mapping[str, Any]], object] = Options.of,
) -> Callable[[Callable[..., Returned]], Callable[..., Returned]]:
    """Turn a workflow's `options` parameter into one keyword per field, and `monitor`.

    `build` makes the workflow's `options` from those of them that were given.
    """

    def decorate(workflow: Callable[..., Returned]) -> Callable[..., Returned]:
        signature = inspect.signature(workflow)
        defaults = {name: field.default for name, field in fields.items()} | {"monitor": None}
        parameters = [p for p in signature.parameters.values() if p.name != "options"] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in defaults.items()
        ]
        public = signature.replace(parameters=parameters)
        accepted = set(public.parameters)
        is_policy_command = fields.keys() >= DECIDING_WITHOUT_ROWS.keys() and "rule" not in fields

        @functools.wraps(workflow)
        def call(*arguments: Any, **keywords: Any) -> Returned:
            for name in set(keywords) - accepted:
                why = f"the options are {', '.join(public.parameters)}"
                if is_policy_command:
                    why = _NOT_FOR_POLICIES.get(name, why)
                raise TypeError(f"unexpected keyword '{name}': {why}")
            shared = {name: keywords.pop(name) for name in list(keywords) if name in defaults}
            with collecting(Doubts(bool(shared.get("strict")), _checks(shared.get("allow")))):
                return workflow(*arguments, **keywords, options=build(shared))

        lines = [f"{name}: {field.metadata['help']}" for name, field in fields.items()]
        lines.append("monitor: A `Monitor`, which is told of notes and progress.")
        listing = (textwrap.fill(line, 92, subsequent_indent="    ") for line in lines)
        call.__doc__ = "\n".join([inspect.getdoc(workflow) or "", "", "Options:", *listing])
        call.__signature__ = public  # type: ignore[attr-defined]
        return call

    return decorate


def _checks(names: Any) -> tuple[str, ...]:
    checks = [canonical(name).replace("_", "-") for name in split(names)]
    for check in checks:
        if check not in CHECKS:
            raise unknown("check", check, CHECKS)
    return tuple(checks)


def choose(what: str, given: str, known: Collection[str]) -> str:
    """One of a few words, however it was spelt."""
    if canonical(given) not in known:
        raise unknown(what, given, known)
    return canonical(given)


def parse_memory(size: int | str) -> int:
    """Bytes, from a number of them or from text such as 500MB, 2G or 1.5GiB."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d*)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if match:
        unit = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
        if (found := int(float(match[1]) * unit)) >= _LEAST_MEMORY:
            return found
    raise UqError(f"--memory is '{size}'. Give a size of 1MB or more, such as 500MB or 2GB.")


def _read_class_names(given: PathLike | Sequence[str] | None) -> tuple[str, ...] | None:
    if isinstance(given, str | os.PathLike) and os.path.isfile(given):
        try:
            given = Path(given).read_text("utf-8-sig").strip().splitlines()
        except (OSError, UnicodeError) as error:
            raise UqError(f"{given}: cannot be read ({error}). Save one name per line.") from error
    elif isinstance(given, str | os.PathLike):
        if "," not in (text := os.fspath(given)):
            raise UqError(f"{text}: no such file. Give --class-names a file, or a list: cat,dog.")
        given = text.split(",")
    return None if given is None else tuple(str(name).strip() for name in given)


def _label(given: object) -> int | str | None:
    if given is None:
        return None
    return int(text) if re.fullmatch(r"[-+]?\d+", text := spelt(given).strip()) else text


def _condition(given: str | tuple[str, str] | None) -> tuple[str, str] | None:
    if not isinstance(given, str):
        return given
    column, equals, value = given.partition("=")
    if not (column.strip() and equals):
        raise UqError(f"--ood-where is '{given}'. Write COLUMN=VALUE, as in label=oos.")
    return column.strip(), value.strip()


def _store(options: object, **checked: object) -> None:
    """Replace what was given with its checked form, while a frozen record is being built."""
    vars(options).update(checked)


# Most calls leave whole groups at their defaults, and a small call would spend its time on them.
_DEFAULTS = {group: group() for group in _NAMES}
