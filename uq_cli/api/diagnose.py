"""The diagnostics of VI-EDL's generalisation bound, which `fit` measured and saved."""

import statistics
from pathlib import Path

from uq_cli.options import PathLike


def diagnose(run: PathLike) -> dict[str, float | None]:
    """What VI-EDL's bound depends on, as `uq inspect RUN` prints it: {name: number}.

    With several runs each figure is their mean, and `NAME_std` their deviation. One that is not
    finite is None. The result is empty for an unfinished run, an ensemble, F-EDL and NatPN.

        >>> uq_cli.diagnose("runs/1")["loss_gap"]
    """
    from uq_cli.train.folder import Folder

    folder = Folder(Path(run))
    folder.read_record()  # Refuses a folder that is not a run.
    if not folder.diagnostics.exists():
        return {}
    record = folder.read_diagnostics()
    figures: dict[str, float | None] = {"train_samples": record.train_samples}
    for name in record.runs[0]:
        values = [value for each in record.runs if (value := each[name]) is not None]
        all_finite = len(values) == len(record.runs)
        figures[name] = statistics.fmean(values) if all_finite else None
        if len(record.runs) > 1:
            figures[f"{name}_std"] = statistics.stdev(values) if all_finite else None
    return figures
