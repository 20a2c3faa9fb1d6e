"""Reads a column of times: timestamps, Unix times, or dates as people write them."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.files.file import PIECE, Stored, pieces
from uq_cli.store.files.scratch import Appended, Scratch

ORDERS = ("dmy", "mdy", "ymd")  # Of the day, month and year in a date such as 03/04/26.
_SECONDS = range(10**8, 10**10)  # Unix times from 1973 to 2286.
_UNIX_TEXT = re.compile(r"\d{9,}(\.\d+)?")
_NUMERIC_DATE = re.compile(r"\b(\d\d?)(?:\. ?|[/-])(\d\d?)(?:\. ?|[/-])(\d{4}|\d\d?)(?![\d:])")
# Without a month's name or a leading year, dateutil would guess the order of each date anew.
_SETTLED_DATE = re.compile(r"\d{4}([./ -]+\d\d?[./ -]+\d|\d{4})|[A-Za-z]{3,}\W*\d")
_DASHED_CLOCK = re.compile(r"[T ]\d\d-\d\d$")  # In ISO 8601, 14-05 is an hour and its offset.
_CLOCK = r"(?P<hour>T\d\d:?|\s\d\d?:)(?P<minute>[0-5]\d)(?::?\d\d(?:[.,]\d+)?)?"


def read_times(
    column: Stored, name: str, order: str | None, scratch: Scratch
) -> Iterator[HostArray]:
    """Pieces of times in UTC, with NaT for an empty cell. Messages call the column `name`."""
    if column.dtype.kind == "M":
        return pieces(column)
    if column.dtype.kind in "UT" and any(map(_UNIX_TEXT.fullmatch, column[:100].tolist())):
        with suppress(ValueError):
            numbers = (np.where(p == "", "nan", p).astype(float) for p in pieces(column))
            column = Appended(scratch, numbers)
    if column.dtype.kind not in "iuf":
        return _from_text(column, name, order, scratch)
    if all(np.array_equal(np.isnat(_from_digits(p)), np.isnan(p)) for p in pieces(column)):
        return map(_from_digits, pieces(column))
    return (_from_unix(piece, name) for piece in pieces(column))


def _no_time(name: str, value: object) -> UqError:
    return UqError(
        f"{name} holds {value}, which is not a time. Save times as timestamps, as text such as "
        "2026-03-01T14:30:00+01:00, or as Unix seconds."
    )


@np.errstate(all="ignore")
def _from_digits(values: HostArray) -> HostArray:
    """Numbers such as 20260304 or 2026030414, which may pass for Unix times. Others are NaT."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values = values.astype(np.float64)
    digits = values * 10 ** (13 - np.floor(np.log10(values)))  # Filled up to the second.
    is_date = (digits > 1990e10) & (digits < 2100e10) & (values % 1 == 0)
    texts = pa.array(digits.astype(np.int64), mask=~is_date).cast(pa.string())
    times = pc.strptime(texts, "%Y%m%d%H%M%S", "s", error_is_null=True)
    return np.asarray(times.to_numpy(zero_copy_only=False))


def _from_unix(values: HostArray, name: str) -> HostArray:
    # Milliseconds, microseconds and nanoseconds lie in ranges that do not overlap seconds'.
    seconds = values.astype(np.float64)
    for _ in range(3):
        seconds[seconds >= _SECONDS.stop] /= 1000
    if (invalid := (seconds < _SECONDS.start) | (seconds >= _SECONDS.stop)).any():
        raise _no_time(name, values[invalid.argmax()])
    return seconds.astype("datetime64[s]")


def _from_text(
    column: Stored, name: str, order: str | None, scratch: Scratch
) -> Iterator[HostArray]:
    """Parsing is slow, so each distinct hour is parsed once, and the minutes are added to it."""
    import pyarrow as pa
    import pyarrow.compute as pc

    orders, places = [order] if order else ORDERS, {"": 0}
    readings = [[math.nan] * len(orders)]  # Each distinct hour in Unix seconds, in each order.

    def place_of(hour: str) -> int:
        if hour not in places:
            places[hour] = len(readings)
            dates = [_year_first(hour, each) for each in orders]
            parsed = {date: _parsed(date, order == "ymd") for date in set(dates)}
            readings.append([parsed[date] for date in dates])
            if all(map(math.isnan, readings[-1])):
                raise _no_time(name, f"'{hour[:40]}'")
        return places[hour]

    def coded(piece: HostArray) -> HostArray:
        texts = pc.utf8_trim_whitespace(pa.array(map(str, piece.tolist()), pa.large_string()))
        hours = pc.replace_substring_regex(texts, _CLOCK, r"\100", max_replacements=1)
        hours = hours.dictionary_encode()
        minutes = pc.struct_field(pc.extract_regex(texts, _CLOCK), "minute").cast(pa.int32())
        found = np.array(list(map(place_of, hours.dictionary.to_pylist())), np.int32)
        return np.asarray(60 * found[hours.indices.to_numpy()] + minutes.fill_null(0).to_numpy())

    codes = scratch.column(map(coded, pieces(column, PIECE // 4)))
    seconds = _one_reading(np.array(readings), list(places), name)
    for piece in pieces(codes):
        yield (seconds[piece // 60] + 60 * (piece % 60)).astype("datetime64[s]")


def _one_reading(readings: HostArray, texts: list[str], name: str) -> HostArray:
    """The times in the order that suits every text. The first text is the empty one."""
    is_unread = np.isnan(readings[1:])
    suits = ~is_unread.any(axis=0)
    if not suits.any():
        first, second = (texts[1 + n][:40] for n in is_unread.argmax(axis=0)[:2])
        raise UqError(
            f"{name} holds both '{first}' and '{second}', so its days and months are in no one "
            "order. Save dates as in 2026-03-01."
        )
    readings = readings[:, suits]
    if (differs := np.ptp(readings, axis=1) > 0).any():
        choices = " or ".join(f":{order}" for order in np.array(ORDERS)[suits])
        raise UqError(
            f"{name} holds dates such as '{texts[differs.argmax()][:40]}', which read in two ways. "
            f"Add the order of day, month and year to --by, as in time:day:dmy. It is {choices}."
        )
    return readings[:, 0]


def _year_first(text: str, order: str) -> str:
    """The text with a date such as 24.03.26 written as 2026-03-24, if it has one."""

    def rewritten(date: re.Match[str]) -> str:
        year, month, day = (date[1 + order.index(letter)] for letter in "ymd")
        if len(year) == 1 or len(day) > 2 or not 0 < int(month) <= 12:
            return "no date"  # dateutil would try another order.
        return f"{'20' if len(year) == 2 else ''}{year}-{month:0>2}-{day:0>2}"

    return _NUMERIC_DATE.sub(rewritten, text, count=1)


def _parsed(text: str, is_year_first: bool) -> float:
    """Unix seconds, or NaN unless the text gives a day, a month and a year."""
    from dateutil import parser

    if _DASHED_CLOCK.search(text):
        return math.nan
    with suppress(ValueError):
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if not _SETTLED_DATE.search(text):
        return math.nan
    text = re.sub(r"(GMT|UTC)(?=[+-])", "", text)  # dateutil would take GMT+1 for -01:00.
    with suppress(ValueError, OverflowError):
        # dateutil fills what is missing from its default, which two defaults show.
        defaults = datetime(2000, 1, 1), datetime(2004, 3, 3)
        parse = partial(parser.parse, text, yearfirst=is_year_first, tzinfos=_offset)
        first, second = (parse(default=each) for each in defaults)
        return float(first.timestamp()) if first == second else math.nan
    return math.nan


def _offset(zone: str | None, seconds: int | None) -> int:
    if zone and seconds is None:
        raise ValueError(f"a name such as {zone} can stand for several zones")
    return seconds or 0
