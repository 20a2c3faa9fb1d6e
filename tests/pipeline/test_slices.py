from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from uq_cli import UqError
from uq_cli.options import Options
from uq_cli.pipeline.inputs import Inputs
from uq_cli.pipeline.slices import slices_of


def sliced(by, **columns):
    """Each row's slice, by name."""
    rows = len(next(iter(columns.values())))
    logits = np.random.default_rng(0).normal(size=(rows, 3))
    pq.write_table(pa.table({"logits": logits.tolist(), **columns}), "a.parquet")
    with ExitStack() as resources:
        source = Inputs(["a.parquet"], Options.of({}), resources).open("a.parquet")
        slices = slices_of(source, by)
        return slices, [slices.values[code] if code >= 0 else None for code in slices.codes[:]]


@pytest.mark.parametrize(
    ("values", "order"),
    [
        (["site10", "site2", None, "site2"], ["site2", "site10"]),
        ([10, 2, None, 2], ["2", "10"]),
        ([True, False, True], ["False", "True"]),
    ],
)
def test_a_column_gives_slices_in_natural_order(values, order):
    slices, found = sliced("site", site=values)
    assert slices.names == [f"site={value}" for value in order]
    assert found == [None if value is None else str(value) for value in values]


@pytest.mark.parametrize(
    ("unit", "start_of"),
    [
        ("hour", lambda time: f"{time:%Y-%m-%dT%H}"),
        ("day", lambda time: f"{time:%Y-%m-%d}"),
        ("week", lambda time: f"{time - timedelta(time.weekday()):%Y-%m-%d}"),
        ("month", lambda time: f"{time:%Y-%m}"),
    ],
)
@pytest.mark.parametrize(
    "saved",
    [
        lambda time: time,
        datetime.isoformat,
        lambda time: (time + timedelta(hours=9)).strftime("%Y-%m-%d %H:%M:%S+09:00"),
        datetime.timestamp,
        lambda time: int(1000 * time.timestamp()),
    ],
    ids=["timestamp", "ISO", "offset", "seconds", "milliseconds"],
)
def test_times_fall_into_their_periods_however_they_are_saved(rng, unit, start_of, saved):
    seconds = rng.integers(10**7, size=40).tolist()
    times = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=s) for s in seconds]
    slices, found = sliced(f"time:{unit}", time=list(map(saved, times)))
    assert found == list(map(start_of, times))
    assert (slices.values, slices.recurs) == (sorted(set(found)), False)


def test_runs_of_rows_and_classes():
    assert sliced("rows:2", label=[2, 0, 1])[1] == ["0-1", "0-1", "2-2"]
    assert sliced("class", label=[2, -1, 1])[1] == ["2", None, "1"]


@pytest.mark.parametrize(
    ("by", "values", "message"),
    [
        ("region", ["a", "b"], "region.*site"),
        ("site", list(map(str, range(30))), "30 values in 30 rows"),
        ("site", [f"s{n // 2}" for n in range(20_002)], "over 10,000 slices"),
        ("site:day", ["2026-03-01", "01/02/2026"], "'01/02/2026', which is not a time"),
        ("site:day", [20260301, 20260302], "20260301, which is not a time"),
        ("rows:0", ["a", "b"], "above 0"),
    ],
)
def test_what_cannot_be_sliced_is_refused(by, values, message):
    with pytest.raises(UqError, match=message):
        sliced(by, site=values)
