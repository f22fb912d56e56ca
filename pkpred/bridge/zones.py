"""The check that R's date-times and the records' clock can be set against each other.

readr and readxl label clock times UTC, so that label does not say whether a time is an instant or what a
clock on the wall showed. R sends such a time with no zone. Where the two readings differ, it is refused.
"""

import datetime as dt
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pkpred.arguments import listed
from pkpred.bridge import wire
from pkpred.bridge.wire import TAG
from pkpred.errors import RecordsError
from pkpred.records import Clock

_TABLES_OF_VALUES = ("values", "draws")  # arguments whose dates are never counted from the records


def times_in(name: str, node: Any) -> Iterator[dict[str, Any]]:
    """Yield the vectors of date-times in the argument ``name``, with those of its regimens, targets and tables."""
    if name in _TABLES_OF_VALUES:
        return
    parts: list[Any] = []
    if isinstance(node, list):
        parts = node
    elif isinstance(node, dict):
        match node.get(TAG):
            case "time":
                yield node
            case "frame":
                parts = _time_columns(node)
            case "object" if "key" not in node:  # one with a key is already counted from its own records
                parts = [node.get("arguments")]
            case None:
                parts = list(node.values())
    for part in parts:
        yield from times_in(name, part)


def _time_columns(frame: Mapping[str, Any]) -> list[Any]:
    """Return a frame's column TIME, or else all its columns, since the time may go by another name."""
    named = zip(listed(frame["names"]), frame["columns"], strict=True)
    return [column for name, column in named if name.upper() == "TIME"] or list(frame["columns"])


def match_clock(name: str, times: dict[str, Any], clock: Clock) -> None:
    """Refuse ``times`` if they have two readings on ``clock``. Drop their zone if it is needless."""
    zone = times["zone"]
    if zone is None and clock.zone is not None and not _is_utc(clock.zone):
        raise RecordsError(
            f"{name}: {_first_time(times)} is labelled UTC, but the records are in {clock.zone}. readr and readxl "
            "label any clock time UTC, so it may be a time on either clock. For the records' clock, give it "
            'as text, as in format(x, "%F %T"); if it is truly UTC, add that, as in format(x, "%F %TZ")'
        )
    if zone is not None and clock.zone is None:
        if not _is_utc(zone):
            raise RecordsError(
                f"{name}: {_first_time(times)} is in {zone}, but the records' clock times have no zone (the label "
                "UTC, which readr and readxl give to any clock time, counts as none). Say where they were "
                f'read, as in pk_read_records(data, timezone = "{zone}"), or give this time as text, '
                'as in format(x, "%F %T")'
            )
        times["zone"] = None  # a saved regimen or target may hold a clock time as an instant in UTC


def _is_utc(zone: str) -> bool:
    """Return whether a zone's clocks show UTC all year."""
    info = wire.read_zone(zone)
    return not any(dt.datetime(2025, month, 1, tzinfo=info).utcoffset() for month in range(1, 13))


def _first_time(times: Mapping[str, Any]) -> str:
    """Return words for a message that name the first time which is not missing."""
    stated = pd.DatetimeIndex(wire.read_vector(times, None)).dropna()
    return f"the time {stated[0]:%Y-%m-%d %H:%M}" if len(stated) else "an empty time"
