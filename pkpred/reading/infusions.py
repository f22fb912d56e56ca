"""Infusions that are recorded by when they start and stop, not by an amount and a duration."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pkpred.errors import PkpredError, hint
from pkpred.reading.columns import Columns
from pkpred.reading.doses import DoseColumns
from pkpred.reading.status import Status
from pkpred.reading.timeline import Timeline, time_to_end
from pkpred.records.codes import ENDLESS
from pkpred.records.hints import set_aside
from pkpred.tables.cells import distinct, per_cell
from pkpred.units import factor, is_like


def _time_unit(columns: Columns, timeline: Timeline) -> str | None:
    """Return the unit of the rows' elapsed times, or None if the table states none."""
    return "h" if timeline.clock else columns.units.get("TIME")


def _set_durations(
    columns: Columns, doses: DoseColumns, timeline: Timeline, rows: np.ndarray, lengths: np.ndarray
) -> None:
    """Set the durations of these rows to ``lengths``, which are in the unit of TIME."""
    unit = _time_unit(columns, timeline)
    if unit and doses.duration.any():
        lengths = lengths * factor(unit, columns.units.setdefault("DUR", unit))
    elif unit:
        columns.units["DUR"] = unit
    doses.duration[rows] = lengths


def read_ends(columns: Columns, doses: DoseColumns, timeline: Timeline, dose: np.ndarray) -> None:
    """Let each dose with no duration or rate last until its END, and refuse a duration that disagrees with END."""
    if not columns.is_pump_log:
        _check_ends(columns, doses, timeline, dose & ~columns.empty("END") & (doses.duration > 0))
    ended = dose & ~columns.empty("END") & (doses.duration == 0) & (doses.rate == 0)
    if not ended.any():
        return
    lengths = time_to_end(columns, timeline, ended)
    start = timeline.time[ended]
    runs = pd.DataFrame(
        {"subject": columns.subject[ended], "end": (start + lengths).round(9), "start": start}
    )
    shared = ended.copy()
    shared[ended] = runs.duplicated(["subject", "end"]) & ~runs.duplicated() & (lengths > 0)
    cause = "another dose has the same end, so it may be that of their order; if so, pass " + set_aside("END")
    columns.refuse(shared, "END", cause)
    _set_durations(columns, doses, timeline, ended, lengths)


def _check_ends(columns: Columns, doses: DoseColumns, timeline: Timeline, rows: np.ndarray) -> None:
    """Refuse those of these rows whose END is not that of their duration, to within a minute or 2%."""
    unit = _time_unit(columns, timeline) or ""
    duration_unit = columns.units.get("DUR", unit)
    if not rows.any() or not (duration_unit == unit or is_like(duration_unit, unit)):
        return
    margin = factor("min", unit) if is_like("min", unit) else 0
    durations = doses.duration[rows] * factor(duration_unit, unit)
    wrong = rows.copy()
    wrong[rows] = ~np.isclose(time_to_end(columns, timeline, rows), durations, 0.02, margin)
    cause = f"that is not when {columns.written('DUR')} ends the dose; mend one, or pass "
    columns.refuse(wrong, "END", cause + set_aside("END") + " or " + set_aside("DUR"))


def read_pump(
    columns: Columns, doses: DoseColumns, timeline: Timeline, measured: np.ndarray, status: Status
) -> np.ndarray:
    """Turn the rows of a pump's log into doses, and return the marks of the rows that give none.

    In such a log rows have a rate and no amount, and each rate holds until the next.
    Where any row has both a rate and an amount the table is no such log, and a rate alone is a dose that has
    lost its amount.
    """
    setting = (~columns.empty("RATE") & ~status.held) | status.stops
    setting &= (doses.amount == 0) & (doses.steady == 0) & (doses.duration == 0)
    starts = setting & (doses.rate > 0) & (~measured if "AMT" in columns else True)
    if not starts.any() or ((doses.rate > 0) & (doses.amount > 0)).any():
        return np.zeros(len(columns), bool)
    columns.is_pump_log = True
    columns.refuse(setting & (doses.rate < 0), "RATE", "a pump's rate cannot be negative")
    cause = "in a pump's log a row with this status needs its rate, or 0 if the pump stopped"
    columns.refuse(status.goes_on & columns.empty("RATE") & ~measured, "STATUS", cause)
    pump = _pumps(columns, setting) if "CMT" in columns else 0
    pump = pump * len(columns.ids) + columns.subject
    index = np.flatnonzero(setting)
    index = index[np.lexsort((timeline.time[index], pump[index]))]
    _check_rates_on_levels(columns, doses, index, pump, measured)

    index = index[~measured[index]]
    last = np.append(np.diff(pump[index]) != 0, True)
    lengths = np.where(last, ENDLESS, np.diff(timeline.time[index], append=0))
    rate = doses.rate[index]
    next_rate = np.roll(rate, -1)
    tied = np.zeros(len(columns), bool)
    tied[index] = (lengths == 0) & (rate > 0) & (next_rate > 0) & (rate != next_rate)
    columns.refuse(tied, "RATE", "the pump has another rate at the same time; keep one")
    if "END" in columns:
        ended = np.zeros(len(columns), bool)
        ended[index] = ~columns.empty("END")[index]
        until = np.full(len(columns), np.inf)
        until[ended] = time_to_end(columns, timeline, ended) if ended.any() else []
        lengths = np.minimum(lengths, until[index])
    doses.amount[index] = rate * lengths * _amount_per_rate(columns, doses, timeline, index[0])
    _set_durations(columns, doses, timeline, index, lengths)
    doses.rate[setting] = 0
    return setting & ~measured & (doses.amount == 0)


def _check_rates_on_levels(
    columns: Columns, doses: DoseColumns, index: np.ndarray, pump: np.ndarray, measured: np.ndarray
) -> None:
    """Refuse a level whose row changes its pump's rate. ``index`` lists the settings by pump and then by time."""
    rate = doses.rate[index]
    is_same_pump = np.append(False, np.diff(pump[index]) == 0)
    changed = np.zeros(len(columns), bool)
    changed[index] = rate != np.where(is_same_pump, np.roll(rate, 1), 0)
    cause = "in a pump's log that changes the rate, but the row is a level; leave it empty, or give it its own row"
    cause += f". If {columns.written('DV')} is not a level, state the unit of RATE and pass "
    cause += hint("covariates", [columns.written("DV")])
    columns.refuse(changed & measured, "RATE", cause)


def _pumps(columns: Columns, setting: np.ndarray) -> np.ndarray:
    """Number the pumps by their CMT. A setting that has none is of the subject's one pump, and is given its CMT."""
    labels = columns.labels("CMT")
    named = pd.Series(labels).where(setting & (labels != "")).groupby(columns.subject)
    pump_count = named.transform("nunique").to_numpy()
    blank = setting & (labels == "")
    columns.refuse(
        blank & (pump_count > 1), "CMT", "the log has several pumps, so each row must name its own"
    )
    columns.put("CMT", blank & (pump_count == 1), named.transform("first").to_numpy(object))
    return distinct(columns.labels("CMT"))[0]


def _amount_per_rate(columns: Columns, doses: DoseColumns, timeline: Timeline, row: int) -> float:
    """Return the amount that one unit of RATE gives in one unit of TIME. A rate with no unit is per unit of TIME."""
    rate_unit = columns.units.get("RATE")
    time_unit = _time_unit(columns, timeline)
    if rate_unit is None:
        return 1.0
    amount_unit, _, per = rate_unit.replace(" per ", "/").rpartition("/")
    if time_unit is None:
        if per.strip().lower() not in ("h", "hr", "hour"):
            columns.fail(
                row,
                "RATE",
                f"it is in {rate_unit}, so TIME needs a unit too, as in " + hint("units", {"TIME": "h"}),
            )
        time_unit = columns.units["TIME"] = "h"
    if not doses.amount.any():
        columns.units["AMT"] = amount_unit
    elif "AMT" not in columns.units:
        columns.fail(
            row,
            "RATE",
            f"it is in {rate_unit}, so AMT needs a unit too, as in " + hint("units", {"AMT": "mg"}),
        )
    try:
        return factor(rate_unit, f"{columns.units['AMT']}/{time_unit}")
    except PkpredError as error:
        columns.fail(row, "RATE", str(error))


@dataclass(frozen=True, eq=False)
class ClassicCodes:
    """rxode2's classic EVID: 10000 × the kind of infusion + 100 × the compartment + a flag. 0 on other rows."""

    kind: np.ndarray
    compartment: np.ndarray
    flag: np.ndarray

    @classmethod
    def take_from(cls, evid: np.ndarray) -> "ClassicCodes | None":
        """Decode any classic codes in ``evid``, and replace those of plain doses by 1; else return None."""
        if not np.count_nonzero(evid > 100):
            return None
        code = np.where((evid > 100) & (evid < 100_000), evid, 0).astype(np.int64)
        kind = code // 10_000
        compartment = code // 100 % 100
        flag = code % 100
        plain = np.isin(kind, (0, 1, 2)) & (compartment > 0) & np.isin(flag, (1, 10, 20))
        evid[plain] = 1
        return cls(kind * plain, compartment * plain, flag * plain)

    def compartments(self, columns: Columns, written: np.ndarray) -> np.ndarray:
        """Return the ``written`` compartments with the empty ones taken from EVID. Refuse any that disagree."""
        numbers = per_cell(written, lambda label: label if isinstance(label, int) else 0, int)
        against = (self.compartment > 0) & (numbers > 0) & (numbers != self.compartment)
        columns.refuse(
            against, "CMT", "EVID names another compartment; mend one, or pass " + set_aside("CMT")
        )
        return np.where((self.compartment > 0) & (written == ""), self.compartment.astype(object), written)

    def apply(self, columns: Columns, doses: DoseColumns, timeline: Timeline) -> np.ndarray:
        """Set the steady states and infusions that the codes stand for, and return the rows that stop an infusion.

        Under such a code an infusion's AMT is its rate, until a row has minus that rate.
        """
        doses.steady[self.flag == 10] = 1
        doses.steady[self.flag == 20] = 2
        stops = (self.kind > 0) & (doses.amount < 0)
        # Some data sets keep the code, but give an amount and a RATE as NONMEM does.
        paired = (self.kind > 0) & (stops.any() | ((doses.rate == 0) & (doses.duration == 0)))
        index = np.flatnonzero(paired)
        running: dict[tuple[int, int, float], list[int]] = {}
        lengths = np.zeros(len(columns))
        for i in index[np.argsort(timeline.time[index], kind="stable")]:
            begun = running.setdefault((columns.subject[i], self.compartment[i], abs(doses.amount[i])), [])
            if not stops[i]:
                begun.append(i)
            elif begun:
                start = begun.pop(0)
                lengths[start] = timeline.time[i] - timeline.time[start]
            else:
                columns.fail(i, "AMT", "it stops an infusion at that rate, but none is running")
        starts = paired & (doses.amount > 0)
        cause = "under this EVID it is the rate of an infusion, which needs a later row with minus that rate"
        columns.refuse(starts & (lengths == 0), "AMT", cause)
        doses.rate[starts] = doses.amount[starts] * (self.kind[starts] == 1)
        doses.duration[starts] = lengths[starts] * (self.kind[starts] == 2)
        doses.amount[starts] *= lengths[starts]
        doses.clear(stops)
        return stops
