"""The scoring rules: every module here defines one, as `RULE`."""

import importlib
import pkgutil

from uq_cli.measures.beliefs import Rule

_found: list[Rule] = [
    importlib.import_module(f"{__name__}.{module.name}").RULE
    for module in pkgutil.iter_modules(__path__)
]

# The default comes first wherever rules are listed.
DEFAULT_RULE = "log"
RULES = {rule.name: rule for rule in sorted(_found, key=lambda rule: rule.name != DEFAULT_RULE)}
