from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import log_softmax

import uq_cli
from uq_cli import UqError


def check_slices(by, expected, **columns):
    """The slices' names in the report's order. `expected` is each row's slice, or None."""
    labels = np.array(columns.pop("label", [0] * len(expected)))
    logits = np.random.default_rng(0).normal(size=(len(expected), 3)) + 3 * np.eye(3)[labels]
    pq.write_table(pa.table({"logits": logits.tolist(), "label": labels, **columns}), "a.parquet")
    losses = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    report = uq_cli.evaluate("a.parquet", by=by, measure="entropy")
    found = {r.slice.partition("=")[2]: r for r in report.slices if r.metric == "nll" and r.rows}
    assert set(found) == set(expected) - {None}
    for value, result in found.items():  # Every row has another loss, so this identifies the rows.
        rows = np.array(expected) == value
        assert (result.rows, result.value) == (rows.sum(), pytest.approx(losses[rows].mean()))
    return [result.slice for result in found.values()]


@pytest.mark.parametrize(
    ("values", "order"),
    [
        (["site10", "site2", None, "site2"], ["(empty)", "site2", "site10"]),
        ([10, 2, None, 2], ["(empty)", "2", "10"]),
        ([True, False, True], ["False", "True"]),
    ],
)
def test_a_column_gives_slices_in_natural_order(values, order):
    expected = ["(empty)" if value is None else str(value) for value in values]
    assert check_slices("site", expected, site=values) == [f"site={value}" for value in order]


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
    names = check_slices(f"time:{unit}", list(map(start_of, times)), time=list(map(saved, times)))
    assert names == sorted(names)
    with pytest.raises(UqError, match="new rows will never fall into"):
        uq_cli.calibrate("a.parquet", accept_id=0.9, by=f"time:{unit}")


@pytest.mark.parametrize(
    "form",
    [
        "%Y/%m/%d",
        "%d %b %Y",
        "%d.%m.%Y",
        "%d. %m. %Y %H:%M",
        "%Y. %m. %d.",
        "%m/%d/%y",
        "%B %d, %Y %I:%M %p",
        "%d/%m/%Y %H:%M:%S.%f %z",
        "%a %b %d %Y %H:%M:%S GMT%z",
        "%Y%m%dT%H%M%S%z",
    ],
)
def test_dates_are_read_as_people_write_them(rng, form):
    zone = timezone(timedelta(hours=5, minutes=45)) if "%z" in form else UTC
    seconds = rng.integers(10**7, size=30).tolist()
    times = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=s) for s in seconds]
    unit, start = ("hour", "%Y-%m-%dT%H") if "%M" in form else ("day", "%Y-%m-%d")
    saved = [time.astimezone(zone).strftime(form) for time in times]
    check_slices(f"time:{unit}", [time.strftime(start) for time in times], time=saved)


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_a_number_that_spells_a_date_is_no_unix_time(form):
    times = [datetime(2026, 3, 1, 9, 30) + timedelta(hours=11 * n) for n in range(5)]
    saved = [*(int(time.strftime(form)) for time in times), None]
    check_slices("time:day", [*(f"{time:%Y-%m-%d}" for time in times), "(empty)"], time=saved)


def test_a_year_may_come_before_a_months_name():
    check_slices("time:day:ymd", ["2026-03-11"], time=["26-Mar-11"])


@pytest.mark.parametrize(
    ("dates", "order", "expected"),
    [
        (["3/4/2026", "5/4/2026"], "dmy", ["2026-04-03", "2026-04-05"]),
        (["3/4/2026", "5/4/2026"], "mdy", ["2026-03-04", "2026-05-04"]),
        (["26.03.24", "26.03.25"], "ymd", ["2026-03-24", "2026-03-25"]),
    ],
)
def test_dates_that_read_two_ways_need_their_order(dates, order, expected):
    with pytest.raises(UqError, match=f"two ways.* :{order}"):
        check_slices("time:day", expected, time=dates)
    check_slices(f"time:day:{order}", expected, time=dates)


@pytest.mark.parametrize(
    "monday", [datetime(2026, 3, 2), "2 Mar 2026", 1_772_409_600, "1772409600.50"]
)
def test_empty_times_are_a_slice(monday):
    check_slices("time:week", ["2026-03-02", "(empty)"], time=[monday, None])


def test_a_policy_has_a_threshold_for_empty_cells_only_if_it_was_fitted_on_some(rng):
    logits, region = 3 * rng.normal(size=(400, 3)), np.array(["north", ""] * 200)
    outputs = {"logits": logits, "region": region}
    policy = uq_cli.calibrate(outputs, accept_id=0.9, by="region")
    accepted = uq_cli.apply(policy, outputs)["decision"] == "accept"
    assert accepted[1::2].mean() == pytest.approx(0.9, abs=0.05)
    assert policy.decide(logits, slice=region).accept.tolist() == accepted.tolist()
    north = {"logits": logits[::2], "region": region[::2]}
    policy = uq_cli.calibrate(north, accept_id=0.9, by="region")
    assert set(policy.decide(logits[1::2], slice=region[1::2]).reason) == {"slice"}


def test_runs_of_rows_and_classes():
    check_slices("rows:2", ["0-1", "0-1", "2-2"], label=[2, 0, 1])
    check_slices("class", ["2", None, "1"], label=[2, -1, 1])


@pytest.mark.parametrize(
    ("by", "values", "message"),
    [
        ("region", ["a", "b"], "region.*site"),
        ("site", list(map(str, range(30))), "30 values in 30 rows"),
        ("site", [f"s{n // 2}" for n in range(20_002)], "over 10,000 slices"),
        ("site:day", ["2026-03-01", "March 2026"], "'March 2026', which is not a time"),
        ("site:day", ["2026-03-01", "14:30"], "'14:30', which is not a time"),
        ("site:day", ["2026-03-01", "31.02.2026"], "'31.02.2026', which is not a time"),
        ("site:day", ["2026-03-01", "4 Mar 2026 23:00 CST"], "CST', which is not a time"),
        ("site:day:mdy", ["01/02/2026", "24/03/2026"], "'24/03/2026', which is not a time"),
        ("site:day", ["03/24/2026", "24/03/2026"], "'03/24/2026' and '24/03/2026'"),
        ("site:day", [46082, 46083], "46082, which is not a time"),
        ("site:day", ["2026-03-01", "11 03 2026"], "'11 03 2026', which is not a time"),
        ("site:day", ["2026-03-01", "260311"], "'260311', which is not a time"),
        ("site:day", ["2026-03-01", "2026-03-01 14-17"], "14-17', which is not a time"),
        ("rows:0", ["a", "b"], "above 0"),
    ],
)
def test_what_cannot_be_sliced_is_refused(by, values, message):
    with pytest.raises(UqError, match=message):
        check_slices(by, values, site=values)
