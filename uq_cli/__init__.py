"""Uncertainty scores, and OOD and misclassification reports, from saved classifier outputs."""

import importlib
from typing import TYPE_CHECKING

from uq_cli.spec import VERSION, Monitor, UqError, UqWarning

if TYPE_CHECKING:
    from uq_cli.api.apply import apply
    from uq_cli.api.calibrate import calibrate
    from uq_cli.api.catalogue import list_measures
    from uq_cli.api.compare import compare
    from uq_cli.api.convert import convert
    from uq_cli.api.diagnose import diagnose
    from uq_cli.api.evaluate import evaluate
    from uq_cli.api.fit import Run, fit
    from uq_cli.api.inspect import inspect
    from uq_cli.api.predict import predict
    from uq_cli.api.samples import samples
    from uq_cli.api.score import iter_scores, score
    from uq_cli.policy.fit import NotCertified
    from uq_cli.policy.record import Policy
    from uq_cli.report.comparison import Comparison
    from uq_cli.report.evaluation import Report
    from uq_cli.report.figures.simplex import plot_simplex

__version__ = VERSION
__all__ = [
    "Comparison",
    "Monitor",
    "NotCertified",
    "Policy",
    "Report",
    "Run",
    "UqError",
    "UqWarning",
    "apply",
    "calibrate",
    "compare",
    "convert",
    "diagnose",
    "evaluate",
    "fit",
    "inspect",
    "iter_scores",
    "list_measures",
    "plot_simplex",
    "predict",
    "samples",
    "score",
]

# Loaded on first use, so that `uq --help` and shell completion need not wait for NumPy.
_MODULES = {
    "Comparison": "report.comparison",
    "NotCertified": "policy.fit",
    "Policy": "policy.record",
    "Report": "report.evaluation",
    "Run": "api.fit",
    "apply": "api.apply",
    "calibrate": "api.calibrate",
    "compare": "api.compare",
    "convert": "api.convert",
    "diagnose": "api.diagnose",
    "evaluate": "api.evaluate",
    "fit": "api.fit",
    "inspect": "api.inspect",
    "iter_scores": "api.score",
    "list_measures": "api.catalogue",
    "plot_simplex": "report.figures.simplex",
    "predict": "api.predict",
    "samples": "api.samples",
    "score": "api.score",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
