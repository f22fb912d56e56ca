"""Checked dose records of one subject or many."""

import copy
import dataclasses
import html
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pkpred.arguments import Times
from pkpred.display import plain_table
from pkpred.errors import Finding, PkpredError, RecordsError, hint, plain_text
from pkpred.records import covariates, dialects
from pkpred.records.account import Account
from pkpred.records.clock import Clock, elapsed_times
from pkpred.records.clock_changes import clock_change_findings
from pkpred.records.codes import LONGEST_REAL, WRITTEN_DVID
from pkpred.records.doubts_of_doses import disagree, dose_findings
from pkpred.records.hints import read_as, set_aside
from pkpred.records.rows import ROW_FIELDS, Rows
from pkpred.tables.cells import objects
from pkpred.units import convert, factor, is_like, is_unit, length_text, quantity_text

_VERSION = 1
MEASURED = {
    "TIME": "time",
    "AMT": "amount",
    "RATE": "rate",
    "DUR": "duration",
    "II": "interval",
    "DV": "level",
}


class Records(Rows):
    """The doses, levels and covariates of one subject or many. Made by `read_records`."""

    def numbers(self, name: str, *, unit: str | None = None) -> np.ndarray:
        """Return a covariate, in any letter case or under another usual name, as floats (rows,); NaN if empty.

        True and yes are 1, false and no are 0. MALE and FEMALE can come from a SEX column of words.
        If ``unit`` is given and the records state another for this column, the values are converted.
        """
        return covariates.numbers(self, name, unit)

    def sources(self, names: Iterable[str]) -> dict[str, str]:
        """Return a map from the columns of ``others`` that these covariates are read from to the covariates' names."""
        return {column: name for name in names if (column := covariates.source(self, name))}

    def only(self, names: Iterable[str]) -> "Records":
        """Return the records without the columns that none of the covariates ``names`` is read from."""
        names = list(names)
        wanted = self.sources([*names, WRITTEN_DVID] if "DVID" in names else names)
        others = {name: values for name, values in self.others.items() if name in wanted}
        units = {name: unit for name, unit in self.units.items() if name in others or name in MEASURED}
        return dataclasses.replace(self, others=others, units=units, account=self.account.only(wanted))

    def describe(self, names: Iterable[str] | None = None) -> dict[str, str]:
        """Say what each column was read as, and which rows were left out. ``names`` are a model's covariates."""
        return self.account.describe(self.ids, None if names is None else self.sources(names))

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What is doubtful about the records, whatever the model."""
        return tuple(finding for _, finding in (*dose_findings(self), *clock_change_findings(self)))

    def in_units(
        self, *, time: str, amount: str, concentration: str, molar_mass: float | None = None
    ) -> "Records":
        """Return the records in a model's units. A column with no stated unit is taken to be in them already."""
        records = self
        if self.model_time != time:
            records = copy.copy(self)  # which keeps what has been worked out from the rows
            vars(records)["model_time"] = time
        if not self.units and (self.clock is None or self.clock.unit == time):
            return records
        wanted = {"AMT": amount, "RATE": f"{amount}/{time}", "DV": concentration}
        records = records.converted({name: wanted.get(name, time) for name in MEASURED}, molar_mass)
        if self.clock is not None and self.clock.unit != time:
            clock = dataclasses.replace(self.clock, unit=time)
            elapsed = np.round(self.time * self.clock.tick) / clock.tick
            records = dataclasses.replace(records, clock=clock, time=elapsed)
        if not np.any((records.rate > 0) & (records.duration > 0)):
            return records
        wrong = disagree(records.amount, records.rate, records.duration)
        if wrong.any():
            raise RecordsError(
                self.at(
                    wrong.argmax(),
                    f"DUR is {self.duration[wrong.argmax()]:g}; "
                    "it does not agree with AMT / RATE; give only one of them",
                )
            )
        return dataclasses.replace(records, duration=np.where(records.rate > 0, 0.0, records.duration))

    def converted(self, wanted: Mapping[str, str], molar_mass: float | None = None) -> "Records":
        """Return the records with some of TIME, AMT, RATE, DUR, II and DV in the ``wanted`` units.

        A column that states no unit is left as it is.
        """
        changes: dict[str, Any] = {}
        units = dict(self.units)
        for name, unit in wanted.items():
            if units.get(name, unit) == unit:
                continue
            stated_unit = units[name]
            units[name] = unit
            values = getattr(self, MEASURED[name])
            used = values > 0 if name == "RATE" else np.nan_to_num(values) != 0
            in_new_unit = partial(self._converted, name, stated_unit, unit, molar_mass)
            if used.any() and in_new_unit(1.0) != 1:
                self._check_conversion(name, stated_unit, unit)
                changes[MEASURED[name]] = np.where(used, in_new_unit(values), values)
                if name == "DV":
                    changes["bound"] = in_new_unit(self.bound)
        return dataclasses.replace(self, units=units, **changes) if units != self.units else self

    def _converted(
        self, name: str, stated_unit: str, wanted: str, molar_mass: float | None, values: Any
    ) -> Any:
        """Convert values of the column ``name``, or raise an error that says what to pass instead."""
        try:
            return convert(values, stated_unit, wanted, molar_mass)
        except PkpredError as error:
            cause = f"{name} is in {stated_unit}, and is needed in {wanted}; {error}"
        headers = self.account.headers(name)
        unit_headers = self.account.headers(f"the unit of {name}")
        if name == "AMT" and headers and is_like(stated_unit, "mg/h"):
            cause += ". If it is a pump's rate, pass " + read_as("RATE", headers[0])
        elif name == "RATE":
            cause += (
                ". Pass " + set_aside("RATE")
                if self.duration.any()
                else ". Give each dose its duration, as in " + hint("fill", {"DUR": 1})
            )
        elif unit_headers and not is_unit(stated_unit):
            cause += f". If {unit_headers[0]} holds no units, pass " + set_aside(unit_headers[0])
        raise RecordsError(cause)

    def _check_conversion(self, name: str, stated_unit: str, unit: str) -> None:
        """Refuse to convert levels unasked, or to convert a column while another that depends on it states no unit."""
        if name == "DV" and not self.convert_levels:
            raise RecordsError(
                f"the levels are in {stated_unit} but the model's are in {unit}; "
                "to convert them, read the records with "
                + hint("units", {"DV": stated_unit})
                + f". Targets and results stay in {unit}"
            )
        for other in {"TIME": ("II", "DUR", "RATE"), "AMT": ("RATE",)}.get(name, ()):
            if other not in self.units and np.any(getattr(self, MEASURED[other]) > 0):
                example = (
                    f"{self.units.get('AMT', 'mg')}/{self.units.get('TIME', 'h')}"
                    if other == "RATE"
                    else stated_unit
                )
                raise RecordsError(
                    f"{name} is in {stated_unit} but the model uses {unit}, so {other} could be in either; "
                    "state its unit in its header, or as in " + hint("units", {other: example})
                )

    def elapsed(self, times: Times, subject: int = 0) -> np.ndarray:
        """Return numbers or clock times as elapsed times, float64 (times,), for the subject at this position."""
        return elapsed_times(times, self.clock, subject, self.units.get("TIME", self.model_time))

    def clock_times(self, times: Times, subject: int = 0) -> pd.DatetimeIndex | None:
        """Return the clock times of elapsed ``times``, or None if the records have no dates."""
        if self.clock is None:
            return None
        return self.clock.times(self.elapsed(times, subject), self.clock.origins[subject])

    def time_text(self, time: float, unit: str = "", subject: int = 0) -> str:
        """Return one time in words: "71.5 h", or "2026-03-05 07:30" if the records have dates."""
        clock = self.clock_times([time], subject)
        if clock is not None:
            return f"{clock[0]:%Y-%m-%d %H:%M %Z}".rstrip()
        day = factor("d", unit) if is_like("d", unit) else np.inf
        is_hours = day <= 1 and time % 1 and 0 < time < 2 * day  # nobody says 0.25 days
        return length_text(time, unit) if is_hours else quantity_text(time, unit)

    def row_time(self, i: int) -> str:
        """Return the time of row ``i`` in words, as `time_text` writes it."""
        return self.time_text(self.time[i], subject=self.subject_index[i])

    def to_frame(self) -> pd.DataFrame:
        """Return the rows in input order, in NONMEM-style columns that `read_records` reads back.

        Optional columns that no row uses are left out.
        """
        return pd.DataFrame(self.to_columns())

    def to_columns(self) -> dict[str, Any]:
        """Return the columns of `to_frame` by name. A unit is one text for all the rows."""
        counts = np.diff(self.offsets)
        time = self.clock.times(self.time, np.repeat(self.clock.origins, counts)) if self.clock else self.time
        columns = {
            "ID": pd.Index(self.ids).repeat(counts),
            "TIME": time,
            "EVID": self.evid,
            "AMT": self.amount,
        }
        optional = {
            "RATE": (self.rate, 0),
            "DUR": (self.duration, 0),
            "CMT": (self.compartment, ""),
            "II": (self.interval, 0),
            "ADDL": (self.addl, None if self.interval.any() and not self.steady.any() else 0),
            "SS": (self.steady, 0),
            "PTAKEN": (self.taken, 1),
            "DV": (self.level, None),
            "CENS": (self.censor, 0),
            "DVID": (self.output, ""),
        }
        for name, (values, default) in optional.items():
            if default is None or np.any(values != default):
                columns[name] = values
        if any(dialects.has_role(name, "BLQ") for name in self.others):  # a flag alone would make a level
            columns["MDV"] = (~self.is_level).astype(np.int32)
        if self.held.any():
            columns["STATUS"] = np.select([self.held, self.is_dose], ["held", "given"], "")
        columns.update(self.others)
        if not np.isnan(self.bound).all():
            columns["LIMIT"] = self.bound
        columns.update({f"{name}_UNIT": unit for name, unit in self.units.items() if name in columns})
        order = self.input_order
        return {
            name: values if isinstance(values, str) else values[order] for name, values in columns.items()
        }

    def to_plain(self) -> dict[str, Any]:
        """Return a dict of lists, numbers, text and None, fit for JSON, that `from_plain` restores exactly."""
        clock = self.clock and {**dataclasses.asdict(self.clock), "origins": self.clock.origins.tolist()}
        return {
            "version": _VERSION,
            "ids": list(self.ids),
            "offsets": self.offsets.tolist(),
            **{name: _plain(getattr(self, name)) for name in ROW_FIELDS},
            "others": {name: _plain(values) for name, values in self.others.items()},
            "text": [name for name, values in self.others.items() if values.dtype == object],
            "units": dict(self.units),
            "clock": clock,
            "convert_levels": self.convert_levels,
            "account": self.account.to_plain(self.ids),
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Records":
        """Return the records that `to_plain` stored."""
        try:
            if plain["version"] != _VERSION:
                raise ValueError(f"they have version {plain['version']}, and this pkpred reads {_VERSION}")
            text_columns = set(_array(plain["text"], object))
            clock = plain["clock"]
            optional = {name: [ROW_FIELDS[name][1]] * np.size(plain["time"]) for name in ("bound", "held")}
            plain = {**optional, **plain}
            records = cls(
                ids=tuple(_array(plain["ids"], object)),
                offsets=_array(plain["offsets"], np.int64),
                others={
                    name: _array(values, object if name in text_columns else np.float64)
                    for name, values in dict(plain["others"]).items()
                },
                units=dict(plain["units"]),
                clock=Clock(**{**clock, "origins": _array(clock["origins"], np.int64)}) if clock else None,
                convert_levels=bool(plain["convert_levels"]),
                model_time=None,
                account=Account.from_plain(plain["account"]) if "account" in plain else Account(),
                **{name: _array(plain[name], dtype) for name, (dtype, _) in ROW_FIELDS.items()},
            )
            _check_lengths(records)
        except KeyError as error:
            raise RecordsError(f"the stored records cannot be read: {error} is missing") from error
        except (TypeError, ValueError, OverflowError) as error:
            raise RecordsError(f"the stored records cannot be read: {error}") from error
        return records

    def _title(self) -> str:
        """Return the line that counts the subjects, rows, doses and levels."""
        counts = {
            "subject": len(self.ids),
            "row": len(self),
            "dose": int(np.sum(self.is_dose + self.addl)),
            "level": int(np.sum(self.is_level)),
        }
        return "Records: " + ", ".join(
            f"1 {noun}" if count == 1 else f"{count:,} {noun}s" for noun, count in counts.items()
        )

    def _preview(self) -> tuple[pd.DataFrame, list[str]]:
        """Return the first rows as a table to print, and the lines that go below it."""
        first = self.select(0, 20)
        frame = first.keep(np.arange(len(first)) < 20).to_frame().iloc[:, :24]
        frame = frame.where(frame.notna(), np.nan)
        if "DUR" in frame and (running := frame.DUR > LONGEST_REAL).any():
            per = self.units.get("DUR", "unit of time")
            rates = [f"{rate:g}/{per}" for rate in frame.AMT / frame.DUR]
            frame["AMT"] = frame.AMT.astype(object).mask(running, rates)
            frame["DUR"] = frame.DUR.astype(object).mask(running, "no end")
        lines = [f"... and {len(self) - len(frame):,} more rows"] if len(frame) < len(self) else []
        lines += [f"{name}: {text}" for name, text in self.describe().items()]
        return plain_table(frame), list(map(plain_text, [*lines, *self.findings[:5]]))

    def __repr__(self) -> str:
        frame, lines = self._preview()
        return "\n".join([self._title(), frame.to_string(index=False, na_rep="."), *lines])

    def _repr_html_(self) -> str:
        frame, lines = self._preview()
        table = frame.to_html(index=False, na_rep=".", border=0, escape=True)
        below = "".join(f"<p>{html.escape(line)}</p>" for line in lines)
        return f"<div><p>{html.escape(self._title())}</p>{table}{below}</div>"


def level_text(records: Records, row: int) -> str:
    """Return a row's level in words, such as "12.5" or "below 4"."""
    side = ("", "below ", "above ")[records.censor[row]]
    return f"{side}{records.level[row]:g}"


def _check_lengths(records: Records) -> None:
    """Raise ValueError unless the arrays of stored records agree on the numbers of subjects and rows."""
    offsets = records.offsets
    subjects = len(records.ids)
    arrays = [*(getattr(records, name) for name in ROW_FIELDS), *records.others.values()]
    if (
        offsets.shape != (subjects + 1,)
        or offsets[0] != 0
        or np.any(np.diff(offsets) < 0)
        or any(values.shape != (offsets[-1],) for values in arrays)
        or (records.clock and records.clock.origins.shape != (subjects,))
    ):
        raise ValueError("the lengths of their columns disagree")


def _plain(values: np.ndarray) -> list[Any]:
    """Return an array as a list, with None for NaN."""
    return np.where(np.isnan(values), None, values).tolist() if values.dtype.kind == "f" else values.tolist()  # type: ignore[call-overload]


def _array(values: Any, dtype: Any) -> np.ndarray:
    """Return stored values as an array. They may be one bare value, which is how R hands back a list of one."""
    items = values if isinstance(values, list | tuple | np.ndarray) else [values]
    return objects(items) if dtype is object else np.array(items, dtype=dtype)
