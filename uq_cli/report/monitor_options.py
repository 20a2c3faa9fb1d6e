from uq_cli.options import DECIDING
from uq_cli.report.options import REPORTING

MONITORING = {name: REPORTING[name] for name in ("plots", "plot_format")} | DECIDING
