"""The list of measures."""

from typing import Any

from uq_cli.measures.registry import MEASURES


def list_measures() -> list[dict[str, Any]]:
    """What `uq measures --format json` prints: each measure's names, needs and meaning."""
    return [
        {
            "name": measure.name,
            "aliases": measure.aliases,
            "rule": measure.rule.name if measure.rule else None,
            "needs": measure.needs,
            "summary": measure.summary,
        }
        for measure in MEASURES.values()
    ]
