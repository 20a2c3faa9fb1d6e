"""`uq apply`."""

from typing import Annotated

import typer

from uq_cli.cli import options, rows
from uq_cli.cli.options import Files
from uq_cli.cli.session import session
from uq_cli.options import DECIDING, Options
from uq_cli.spec import collecting
from uq_cli.text import count


@options.taking(DECIDING)
def apply(
    context: typer.Context,
    policy: Annotated[
        str,
        typer.Argument(metavar="POLICY", help="A file from `uq calibrate`.", show_default=False),
    ],
    files: Files,
    out: rows.Out = None,
    format: rows.Format = None,
    group: Annotated[
        int | None,
        options.option("Input", "--group", "I", "The group to use. Default: the policy's."),
    ] = None,
    measure: Annotated[
        list[str] | None,
        typer.Option(
            "--measure",
            metavar="PLUGIN",
            help=options.PLUGIN_HELP,
        ),
    ] = None,
    names: rows.WriteNames = False,
    raw_text: rows.RawText = False,
    quiet: options.Quiet = False,
) -> None:
    """Accept or abstain on each sample, by a policy from `uq calibrate`.

    With labels, it also reports the risk reached, and exits with 1 if they disprove a promise.
    It warns if the data seems to have shifted.

    Example:
      uq apply policy.json svhn.h5
      uq apply policy.json cifar10_noise.h5 -o decisions.csv
    """
    from uq_cli.cli.overview import print_first_rows
    from uq_cli.pipeline.policies.decisions import SET_FORMS, open_decisions, set_form
    from uq_cli.store.write.scores import write_scores

    with session(quiet) as monitor:
        path, form = rows.destination(out, format)
        shared = Options.of(options.keywords(context, monitor))
        strictly = collecting(shared.read.doubts())
        opening = open_decisions(
            policy, files, shared, group=group, measure=measure, names=names, out=path
        )
        with strictly, opening as table:
            header, source = table.header, table.source
            if shared.read.strict and not path:
                for _ in table.chunks("mask"):  # A warning must come before the first row.
                    pass
            chunks = table.chunks(set_form(path) if path else SET_FORMS[form])
            if path:
                write_scores(path, chunks, table, raw_text=raw_text)
                print(*table.tally.lines(), sep="\n", flush=True)
                monitor.note(f"wrote {path}: {count(table.tally.reached.rows, 'row')}")
            elif form == "table":
                print_first_rows(chunks, header, source.class_names)
                print(*table.tally.lines(), sep="\n", flush=True)
                monitor.note("For every row, pipe this or add -o decisions.csv.")
            else:
                rows.stream(form, chunks, header, source, monitor, raw_text)
                for line in table.tally.lines():
                    monitor.note(line)
        if disproved := table.tally.disproved():
            found = f"{source.name}: {'; '.join(disproved)}. Calibrate again on data like this."
            monitor.say("promise broken", "bold red", found)
            raise typer.Exit(1)
