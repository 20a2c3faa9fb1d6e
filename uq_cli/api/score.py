"""Per-sample scores."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from uq_cli.backend import Array, is_tensor, namespace
from uq_cli.engine.plan import History
from uq_cli.measures.rules import RULES
from uq_cli.measures.selection import SCORE_DEFAULTS, Selection, items
from uq_cli.options import SCORING, WRITING, Options, PathLike, takes
from uq_cli.pipeline.inputs import Inputs, Outputs
from uq_cli.pipeline.posterior import with_reference
from uq_cli.pipeline.raw_logits import usable_on
from uq_cli.pipeline.score_rows import ScoreRows, check_earlier_rows
from uq_cli.pipeline.scoring import ScoringPass, check_varies, plan_for
from uq_cli.pipeline.temperature_set import open_temperature_set
from uq_cli.spec import UqError, collecting, warn
from uq_cli.store.write.rows import Chunk
from uq_cli.store.write.scores import check_score_file, is_too_uneven, write_scores
from uq_cli.text import canonical

# Only `score` and `iter_scores` use it. Reports and policies compare the scores of different sets,
# and ties between them must not depend on what was called before.
_HISTORY = History()


@takes(SCORING | WRITING)
def score(
    source: Outputs,
    *,
    out: PathLike | None = None,
    top: int | None = None,
    random: int | None = None,
    names: bool = False,
    raw_text: bool = False,
    options: Options,
) -> dict[str, Array]:
    """Uncertainty scores for each sample, as `uq score` gives them: {column: array}.

    `source` is a path, a glob, a list of member files, a NumPy array, a torch tensor, or a dict
    with the keys of a file. The columns of a tensor are tensors on its device (for MPS, on the
    CPU). `out` also writes them to a file, and `raw_text` leaves a CSV's text as it is, even where
    a spreadsheet would run it. `top` keeps only so many of the most uncertain, and `random` so
    many drawn with `seed`. `names` gives classes by name.

        >>> scores = uq_cli.score(logits, rule="log", approx="all")
        >>> scores["log_excess_12"]
    """
    with open_scores(source, out, options, top, random, names, _HISTORY) as table:
        header = table.header
        columns = gather(table.chunks(), header.groups * header.samples)
        if out is not None:
            write_scores(Path(out), [columns], table, raw_text=raw_text)
    return _as_source_type(source, columns)


def gather(chunks: Iterable[Chunk], length: int) -> Chunk:
    """Join chunks into whole columns, filled in place so that memory does not double."""
    columns: Chunk = {}
    start = 0
    for chunk in chunks:
        for name, values in chunk.items():
            if len(values) == length and isinstance(values, np.ndarray):
                columns[name] = values.copy()
                continue
            if name not in columns:
                xp, shape = namespace(values), (length, *values.shape[1:])
                columns[name] = xp.empty(shape, dtype=values.dtype, device=values.device)
            columns[name][start : start + len(values)] = values
        start += len(values)
    return {name: _with_fixed_width(values) for name, values in columns.items()}


def _with_fixed_width(column: Array) -> Array:
    """Text as NumPy's usual strings, which `np.save` need not pickle, unless they would be huge."""
    if is_tensor(column) or column.dtype.kind != "T" or is_too_uneven(column):
        return column
    return column.astype(f"U{np.strings.str_len(column).max(initial=1)}")


@takes(SCORING)
def iter_scores(
    source: Outputs, *, names: bool = False, options: Options
) -> Iterator[dict[str, Array]]:
    """As `score`, but a chunk of rows at a time, for data that does not fit in memory."""
    with open_scores(source, None, options, names=names, history=_HISTORY) as table:
        for chunk in table.chunks():
            # Copied, since equal columns may share their memory.
            yield _as_source_type(source, gather([chunk], len(chunk["index"])))


def _as_source_type(source: Outputs, columns: Chunk) -> dict[str, Array]:
    if not is_tensor(source):
        return columns
    xp, device = namespace(source), "cpu" if source.is_mps else source.device  # No float64 there.
    return {
        name: c if not is_tensor(c) and c.dtype.kind in "UT" else xp.asarray(c, device=device)
        for name, c in columns.items()
    }


def _has_gradient(source: Outputs) -> bool:
    if isinstance(source, Mapping):
        return any(map(_has_gradient, source.values()))
    if isinstance(source, list | tuple):
        return bool(source) and _has_gradient(source[0])
    return is_tensor(source) and source.requires_grad and sys.modules["torch"].is_grad_enabled()


@contextmanager
def open_scores(
    source: Outputs,
    out: PathLike | None,
    options: Options,
    top: int | None = None,
    random: int | None = None,
    names: bool = False,
    history: History | None = None,
    is_summary: bool = False,
) -> Iterator[ScoreRows]:
    """In a summary, one network's default risks give way to entropy and msp."""
    if random is not None and random < 1:
        raise UqError(f"--random is {random}. Give 1 or more samples.")
    if random and top:
        raise UqError("--top and --random each choose the rows. Leave one out.")
    if top is not None and top < 1:
        raise UqError(f"--top is {top}. Give the number of samples to list, such as 20.")
    rule, approx = items(options.measure.rule), options.measure.approx
    named = items(options.measure.measure)
    selection = Selection(rule, approx, named, SCORE_DEFAULTS)
    with collecting(options.read.doubts()), ExitStack() as resources:
        if _has_gradient(source):
            warn(
                "the scores have no gradient, though the tensor has. To train on a measure, use "
                "uq_cli.nn.measure; otherwise give tensor.detach()."
            )
        inputs = Inputs([source], options, resources)
        if out is not None:
            check_score_file(Path(out), inputs.paths)
        opened = inputs.open(source, inputs.reading(), votes=True)
        tuning = open_temperature_set(opened, options, resources)
        (opened,), reference = with_reference([opened], options, resources, tuning)
        for other in (reference, tuning):
            if out is not None and other:
                check_score_file(Path(out), other.paths)
        if top and (not named or canonical(selection.named[0]) == "all"):
            kind = opened.header.traits
            named = [kind.mistake_score if opened.header.costs else kind.ood_score, *named]
            selection = Selection(rule, approx, named, SCORE_DEFAULTS)
        columns = selection.columns(opened.name, opened.header, opened.saved_scores, reference)
        columns = usable_on([opened], columns, selection.named, options.monitor)
        if is_summary and opened.header.is_one_network and not (rule or approx or named):
            # Its Excess risk is 0, and the other two are both the entropy.
            familiar = selection.only(["entropy", "msp"]).columns(opened.name, opened.header, ())
            columns = familiar | {n: m for n, m in columns.items() if m.rule is not RULES["log"]}
        if opened.votes is not None and selection.has_defaults:
            columns |= selection.true_risks(opened.header)
        if out is not None:
            check_earlier_rows(Path(out), options, columns)
        if top:
            first = selection.named[0]
            columns = {first: columns[first]} | columns
            check_varies(opened, first, columns[first])
        scoring = ScoringPass(opened, columns, options, tuning.temperature if tuning else None)
        stays_on_gpu = is_tensor(source) and source.is_cuda and out is None and not top
        home = str(source.device) if stays_on_gpu else None
        plan = plan_for([scoring], options, home, history)
        table = ScoreRows(scoring, plan, signed=out is not None, names=names)
        if random:
            table.keep_random(random, options.posterior.seed)
        if top:
            table.keep_top(top, first)
        yield table
