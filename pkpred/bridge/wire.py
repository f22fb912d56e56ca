"""Vectors and tables in the forms that reticulate carries without loss; r-bridge/R/wire.R is the other end.

reticulate turns a logical NA into TRUE or FALSE and a character NA into "NA", and drops the unit of a
difftime and the zone of a POSIXct. So only float, int and bool arrays, plain text, lists and dicts cross.
Anything else is a dict whose key ".r" says what it is.
"""

import datetime as dt
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pkpred.arguments import listed
from pkpred.errors import plain_text
from pkpred.records.clock import zone_info, zone_name
from pkpred.units import convert, is_like, unstated_unit

TAG = ".r"
WireValue = Mapping[str, Any]

R_INTEGER = 2**31 - 1
_EXACT = 2**53  # the largest whole number that a double is sure to hold


def read_vector(node: Any, unit: str | None) -> Any:
    """Return an R vector as an array. Lengths of time become numbers in ``unit``, if one is given.

    Lengths that are marked ``of_day`` never do: beside a date, a number would be read as the hour.
    """
    if not isinstance(node, Mapping):
        # A copy, since R owns that memory. R's NA is a signalling NaN, on which NumPy's arithmetic would warn.
        return np.where(np.isnan(node), np.nan, node) if node.dtype.kind == "f" else node.copy()
    if node[TAG] == "text":
        levels = np.array([np.nan, *listed(node["levels"])], object)
        return levels[node["codes"]]
    seconds = read_vector(node["seconds"], None)
    if node[TAG] == "span" and unit is not None and not node.get("of_day"):
        if not is_like(unit, "h"):
            raise unstated_unit("a difftime has a unit")
        return seconds / convert(1.0, unit, "s")
    is_finite = np.isfinite(seconds)
    microseconds = np.round(np.where(is_finite, seconds, 0) * 1e6).astype(np.int64)
    ticks = np.where(is_finite, microseconds, np.iinfo(np.int64).min)  # the least integer is NaT
    if node[TAG] == "span":
        return pd.TimedeltaIndex(ticks.view("timedelta64[us]"))
    times = pd.DatetimeIndex(ticks.view("datetime64[us]"))
    return times if node["zone"] is None else times.tz_localize("UTC").tz_convert(read_zone(node["zone"]))


def read_zone(name: str) -> dt.tzinfo:
    """Return the time zone that a name, or a fixed offset in POSIX's spelling, stands for."""
    fixed = re.match(r"<([+-]\d\d)(\d\d)>", name)
    return zone_info(f"{fixed[1]}:{fixed[2]}" if fixed else name)


def read_frame(node: WireValue, unit: str | None) -> pd.DataFrame:
    """Return an R data frame as a DataFrame, with lengths of time in ``unit`` if one is given."""
    frame = pd.DataFrame(dict(enumerate(read_vector(column, unit) for column in node["columns"])))
    frame.columns = listed(node["names"])
    if "rows" in node:
        frame.index = listed(node["rows"])
    return frame


def read_columns(node: WireValue) -> dict[str, Any] | pd.DataFrame:
    """Return a frame of records as the dict that the reader takes, or as a DataFrame if two columns have one name."""
    names = listed(node["names"])
    if len(set(names)) < len(names):
        return read_frame(node, None)
    return {name: _read_column(column) for name, column in zip(names, node["columns"], strict=True)}


def _read_column(node: Any) -> Any:
    """Return a column of records as an array, or as a Categorical if it is a factor."""
    cells = read_vector(node, None)
    if isinstance(node, Mapping) and "factor" in node:
        return pd.Categorical(cells, listed(node["levels"]))
    return cells


def write_vector(values: Any) -> Any:
    """Return an array, Series or Index as an R vector."""
    if isinstance(values.dtype, pd.DatetimeTZDtype) or values.dtype.kind == "M":
        return _write_times(pd.DatetimeIndex(values))
    if isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.categories.dtype.kind == "O":
        labels = pd.Categorical(values)
        return {
            TAG: "text",
            "levels": list(map(str, labels.categories)),
            "codes": labels.codes.astype(np.int32) + 1,
            "factor": True,
        }
    array = np.asarray(values)
    if array.dtype.kind in "fb":
        return array
    if array.dtype.kind in "iu":
        largest = max(-int(array.min(initial=0)), int(array.max(initial=0)))
        if largest <= _EXACT:
            return array.astype(np.int32 if largest <= R_INTEGER else np.float64)
    elif array.dtype == object and len(array):
        kind = pd.api.types.infer_dtype(array)
        if kind == "datetime":
            zones = {getattr(cell, "tzinfo", None) for cell in array} - {None}
            return _write_times(pd.DatetimeIndex(pd.to_datetime(array, utc=len(zones) > 1)))
        if kind in ("integer", "boolean") and (plain := np.array(array.tolist())).dtype != object:
            return write_vector(plain)
        if kind in ("floating", "mixed-integer-float") or (
            kind in ("integer", "boolean") and pd.isna(array).any()
        ):
            return pd.Series(array).astype("Float64").to_numpy(np.float64, na_value=np.nan)
    codes, levels = pd.factorize(array)
    return {TAG: "text", "levels": [str(level) for level in levels], "codes": (codes + 1).astype(np.int32)}


def _write_times(times: pd.DatetimeIndex) -> WireValue:
    """Return date-times as an R vector.

    Times without a zone go as UTC, which shows the same wall clock and never changes.
    """
    zone = "UTC" if times.tz is None else zone_name(times.tz)
    if zone is None:  # a fixed offset, in POSIX's spelling, where the sign is turned round
        offset = f"{dt.datetime(2000, 1, 1, tzinfo=times.tz):%z}"
        zone = f"<{offset}>{'+' if offset[0] == '-' else '-'}{offset[1:3]}:{offset[3:5]}"
    seconds = np.where(times.isna(), np.nan, times.as_unit("us").asi8 / 1e6)
    return {TAG: "time", "seconds": seconds, "zone": zone}


def write_lists(columns: Mapping[str, list[Any]]) -> WireValue:
    """Return a small table of plain lists as a frame. reticulate makes a vector of each list of one type."""
    vectors = [
        cells if len(set(map(type, cells))) == 1 else write_vector(np.array(cells, object))
        for cells in columns.values()
    ]
    return {TAG: "frame", "names": list(columns), "columns": vectors}


def write_frame(frame: pd.DataFrame) -> WireValue:
    """Return a DataFrame as an R data frame, with its seed, findings and conditions.

    An index that is more than row numbers becomes the first column.
    """
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    elif frame.index.dtype.kind not in "iu" and len(frame):
        frame = frame.reset_index(names="name", allow_duplicates=True)
    node: dict[str, Any] = {
        TAG: "frame",
        "names": [str(name) for name in frame.columns],
        "columns": [write_vector(column) for _, column in frame.items()],
        "seed": str(frame.attrs["seed"]) if "seed" in frame.attrs else None,
    }
    if frame.attrs.get("findings"):
        node["findings"] = [
            {"code": finding.code, "message": plain_text(finding.message)}
            for finding in frame.attrs["findings"]
        ]
    if frame.attrs.get("conditions"):
        node["conditions"] = dict(frame.attrs["conditions"])
    return node
