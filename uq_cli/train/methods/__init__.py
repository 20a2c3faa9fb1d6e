"""The training methods: every module here that defines `METHODS` adds those."""

import importlib
import pkgutil

from uq_cli.train.methods.evidence import Evidential
from uq_cli.train.methods.method import Method

__all__ = ["METHODS", "Evidential", "Method"]

_modules = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
METHODS: dict[str, type[Method]] = {
    method.name: method for module in _modules for method in getattr(module, "METHODS", ())
}
