"""`uq score`."""

from typing import Annotated

import typer

from uq_cli.cli import options, rows
from uq_cli.cli.options import Files
from uq_cli.cli.session import session
from uq_cli.options import SCORING, WRITING, Options
from uq_cli.spec import Header
from uq_cli.text import count


@options.taking(SCORING | WRITING)
def score(
    context: typer.Context,
    files: Files,
    out: rows.Out = None,
    format: rows.Format = None,
    top: Annotated[
        int | None,
        typer.Option(
            "--top",
            metavar="N",
            help="Only the N most uncertain, by the first --measure or else by entropy (vacuity "
            "for a Dirichlet).",
        ),
    ] = None,
    random: Annotated[
        int | None,
        typer.Option("--random", metavar="N", help="Only N samples drawn at random, to label."),
    ] = None,
    names: rows.WriteNames = False,
    raw_text: rows.RawText = False,
    quiet: options.Quiet = False,
) -> None:
    """Score how uncertain the model is of each sample.

    Higher is more uncertain. A terminal shows a summary; a pipe gets every row.

    Example:
      uq score logits.h5 --rule log --approx 1,2
      uq score 'member*.npz' --measure entropy,epkl -o scores.csv
      uq score test --posterior laplace --reference train
      uq score cifar10 --top 20
      uq score cifar10 --measure label_doubt --top 20
    """
    from uq_cli.api.score import open_scores
    from uq_cli.cli.overview import print_overview, print_samples
    from uq_cli.store.write.scores import write_scores

    with session(quiet) as monitor:
        path, form = rows.destination(out, format)
        shared = Options.of(options.keywords(context, monitor))
        is_summary = form == "table" and not (path or top)
        with open_scores(files, path, shared, top, random, names, None, is_summary) as table:
            header, source = table.header, table.scoring.source
            measures = list(table.scoring.columns)
            if path:
                write_scores(path, table.chunks(), table, raw_text=raw_text)
                written = count(header.groups * header.rows, "row")
                monitor.note(f"wrote {path}: {written} x {count(len(measures), 'measure')}")
            elif form == "table" and top:
                print_samples(next(table.chunks()), measures, source.class_names)
            elif form == "table":
                print_overview(table.chunks(), header, measures, source.class_names)
                if source.header.is_one_network:
                    monitor.note(_how_to_get_excess(source.header))
                monitor.note("For every row, pipe this or add -o scores.csv.")
            else:
                rows.stream(
                    form, table.chunks(), header, None if top else source, monitor, raw_text
                )


def _how_to_get_excess(header: Header) -> str:
    how = "give several networks' files"
    if not header.inner:
        how += ", or save logits and features and add --posterior laplace --reference TRAIN"
    return f"One network has no Excess (epistemic) risk. For that, {how}."
