"""The diagnostics of VI-EDL's generalisation bound, which `fit` measured and saved."""

import json
import statistics
from pathlib import Path

from uq_cli.options import PathLike
from uq_cli.spec import FILE_FORMAT, UqError


def diagnose(run: PathLike) -> dict[str, float | None]:
    """What VI-EDL's bound depends on, as `uq inspect RUN` prints it: {name: number}.

    With several runs each figure is their mean, and `NAME_std` their deviation. One that is not
    finite is None. The result is empty for an unfinished run, an ensemble, F-EDL and NatPN.

        >>> uq_cli.diagnose("runs/1")["loss_gap"]
    """
    if not (Path(run) / "run.json").is_file():
        raise UqError(f"{run}: there is no run.json. Name a folder that `uq train` made.")
    path = Path(run) / "diagnostics.json"
    if not path.exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        if record["uq_format"] > FILE_FORMAT:
            raise UqError(f"{path}: it has uq_format {record['uq_format']}. Upgrade uq.")
        figures: dict[str, float | None] = {"train_samples": int(record["train_samples"])}
        for name in record["runs"][0]:
            values = [each[name] for each in record["runs"]]
            figures[name] = None if None in values else statistics.fmean(values)
            if len(values) > 1:
                figures[f"{name}_std"] = None if None in values else statistics.stdev(values)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UqError(
            f"{path}: it is damaged ({error!r}). `uq train` with --resume writes it again."
        ) from error
    return figures
