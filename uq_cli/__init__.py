"""Uncertainty scores, and OOD and misclassification reports, from saved classifier outputs."""

import importlib
from typing import TYPE_CHECKING

from uq_cli.spec import VERSION, Monitor, UqError, UqWarning

if TYPE_CHECKING:
    from uq_cli.api.apply import apply as apply
    from uq_cli.api.calibrate import calibrate as calibrate
    from uq_cli.api.catalogue import list_measures as list_measures
    from uq_cli.api.compare import compare as compare
    from uq_cli.api.convert import convert as convert
    from uq_cli.api.diagnose import diagnose as diagnose
    from uq_cli.api.evaluate import evaluate as evaluate
    from uq_cli.api.fit import Run as Run
    from uq_cli.api.fit import fit as fit
    from uq_cli.api.inspect import inspect as inspect
    from uq_cli.api.monitor import monitor as monitor
    from uq_cli.api.predict import predict as predict
    from uq_cli.api.samples import samples as samples
    from uq_cli.api.score import iter_scores as iter_scores
    from uq_cli.api.score import score as score
    from uq_cli.measures.beliefs import DirichletForms as DirichletForms
    from uq_cli.measures.beliefs import Rule as Rule
    from uq_cli.measures.point import Point as Point
    from uq_cli.policy.certify import NotCertified as NotCertified
    from uq_cli.policy.decide import Decision as Decision
    from uq_cli.policy.record import Policy as Policy
    from uq_cli.report.comparison import Comparison as Comparison
    from uq_cli.report.evaluation import Report as Report
    from uq_cli.report.figures.simplex import plot_simplex as plot_simplex
    from uq_cli.report.monitoring import MonitorReport as MonitorReport

__version__ = VERSION

# Loaded on first use, so that `uq --help` and shell completion need not wait for NumPy.
_MODULES = {
    "Comparison": "report.comparison",
    "Decision": "policy.decide",
    "DirichletForms": "measures.beliefs",
    "MonitorReport": "report.monitoring",
    "NotCertified": "policy.certify",
    "Point": "measures.point",
    "Policy": "policy.record",
    "Report": "report.evaluation",
    "Rule": "measures.beliefs",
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
    "monitor": "api.monitor",
    "plot_simplex": "report.figures.simplex",
    "predict": "api.predict",
    "samples": "api.samples",
    "score": "api.score",
}
__all__ = ["Monitor", "UqError", "UqWarning"]
__all__ += _MODULES


def __getattr__(name: str) -> object:
    if name == "nn":
        return importlib.import_module("uq_cli.nn")
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
