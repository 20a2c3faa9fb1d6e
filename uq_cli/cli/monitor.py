"""`uq monitor`."""

from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.options import Files, switch
from uq_cli.cli.reporting import main_option, report, reporting
from uq_cli.report.options import MONITORING


@options.taking(reporting, MONITORING)
def monitor(
    context: typer.Context,
    files: Files,
    reference: Annotated[
        str, main_option("--reference", "SET", "Labelled outputs of the same model.")
    ],
    by: Annotated[
        str | None,
        main_option(
            "--by",
            "COLUMN",
            "The windows: time:day (or hour, week, month), rows:1000 or a column. Default: one.",
        ),
    ] = None,
    policy: Annotated[
        str | None,
        main_option(
            "--policy", "FILE", "Show what it accepts. With --labels, raise an alarm on its risk."
        ),
    ] = None,
    require: Annotated[
        list[str] | None,
        main_option(
            "--require",
            "GATE",
            "Exit with 1 unless this holds in the latest windows, as in 'estimated_accuracy>=0.9'. "
            "Also rows, positive_rate, accepted, labelled, cost, recall, accuracy and risk. "
            "Repeatable.",
        ),
    ] = None,
    fail_on_shift: Annotated[
        bool, switch("--fail-on-shift", help="Exit with 1 if a latest window is inputs or worse.")
    ] = False,
    group: Annotated[
        int | None, options.option("Input", "--group", "I", "The group to use, from 0.")
    ] = None,
    measure: Annotated[
        str | None,
        main_option("--measure", "PLUGIN", options.PLUGIN_HELP),
    ] = None,
    seed: Annotated[
        int, options.option("Report", "--seed", "N", "Seed for the tests and intervals.")
    ] = 0,
) -> None:
    """Watch production outputs for drift, and a policy for a broken promise.

    Each window gets a verdict: steady, class_mix, inputs or, if labels show it, worse.

    Example:
      uq monitor traffic --reference val --by time:day --dir sample_data/intents
      uq monitor log.parquet --reference val.parquet --policy p.json --labels l.csv
    """
    import uq_cli

    report(context, lambda files, **given: uq_cli.monitor(files, **given))
