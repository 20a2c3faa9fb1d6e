"""`uq measures`."""

import json

from rich.console import Console
from rich.table import Table

from uq_cli.cli import options
from uq_cli.cli.session import session
from uq_cli.options import choose

_NEEDS = {"any": "", "members": "2+ members", "dirichlet": "Dirichlet", "reference": "--reference"}


@options.taking()
def measures(format: options.TableOrJson = "table") -> None:
    """List the measures and their aliases.

    Any of these names can follow --measure.

    Example:
      uq measures | grep excess_12
    """
    from uq_cli.api.catalogue import list_measures
    from uq_cli.measures.rules import RULES

    with session(quiet=True):
        listed = list_measures()
        if choose("format", format, ("table", "json")) == "json":
            print(json.dumps(listed, indent=1))
            return
        console = Console()
        console.print(
            "Every measure is per sample, and higher means more uncertain. In a risk, the first "
            "index stands in for the truth and the second for the forecast: 1 is a draw from the "
            "model's belief, 2 its mean, 3 its central prediction.",
            highlight=False,
        )
        for rule in (*RULES, None):
            title = f"--rule {rule.replace('_', '-')}: {RULES[rule].summary}" if rule else "Others"
            console.print(f"\n{title}", style="bold", highlight=False)
            table = Table.grid(padding=(0, 2))
            table.add_column(style="cyan", min_width=20)
            table.add_column()
            for measure in (m for m in listed if m["rule"] == rule):
                text = measure["summary"]
                if needs := _NEEDS.get(measure["needs"], measure["needs"]):
                    text += f" [dim]({needs})[/]"
                if measure["aliases"]:
                    text += f" = [cyan]{', '.join(measure['aliases'])}[/]"
                table.add_row(measure["name"], text)
            console.print(table)
