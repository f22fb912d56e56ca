"""The time axis of a forecast: its doses, the times at which its curve is worked out, and its ticks."""

from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.engine.schedule import Kind, Question, dose_lengths
from pkpred.errors import PkpredError
from pkpred.forecasting.scenario import Scenario
from pkpred.records import Records
from pkpred.report.wording import rough_time_unit, with_unit

_EVEN_POINTS = 240
_TRACED_DOSES = 400  # more than this are under two pixels apart, so a spread of them gives the same picture
_DOSE_POINTS = 600  # for all doses together, but from 5 to 40 for one
_TICK_MINUTES = (1, 5, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 5760, 10080)
_MOST_TICKS = 7
# The steps between the ticks of elapsed time, in each unit.
_STEPS = {
    "min": (1, 2, 5, 10, 15, 30),
    "h": (0.5, 1, 2, 4, 6, 12, 24, 48),
    "days": (1, 2, 7, 14),
    "weeks": (2, 4, 8, 12, 26, 52),
}
_MOST_STEPS = 8


def doses_until(scenario: Scenario, end: float) -> pd.DataFrame:
    """Return the doses that the forecast used since its clock last restarted: time, end, amount, rate, state,
    planned.
    """
    branch = scenario.branches[0]
    records = branch.cohort.records
    events = scenario.schedule(branch, Question.TIMES, np.array([[end]])).of_kind(Kind.DOSE)
    events = events[(events["period"] == records.period[-1]) & (events["time"] <= end)]
    lengths = dose_lengths(events)
    return pd.DataFrame(
        {
            "time": events["time"],
            "end": np.minimum(events["time"] + lengths, events["stop"]),
            "amount": events["amount"],
            "rate": np.divide(events["amount"], lengths, out=np.zeros(len(events)), where=lengths > 0),
            "state": events["state"],
            "planned": events["row"] >= len(records),
        }
    )


def span(scenario: Scenario, times: np.ndarray, start: Any, end: Any) -> tuple[float, float]:
    """Return the elapsed times at which a plot starts and ends.

    Unless they are stated, it runs from the first dose, level or forecast time to the last level or forecast
    time.
    """
    records = scenario.posterior.records
    current = records.period == records.period[-1]
    levels = records.time[current & ~np.isnan(records.level)]
    last = max(times.max(), levels.max(initial=-np.inf)) if end is None else _time(records, end, "end")
    if start is None:
        first = np.concatenate([times, levels, doses_until(scenario, last)["time"]]).min()
        if end is None and first == last:
            last += 1.0
    else:
        first = _time(records, start, "start")
    if not first < last:
        raise PkpredError(f"the plot starts at {first:g} and ends at {last:g}; it must end after it starts")
    return float(first), float(last)


def _time(records: Records, time: Any, name: str) -> float:
    """Return a number or a clock time as one elapsed time. ``name`` is the argument's, for an error."""
    return arguments.number(records.elapsed(time), name)


def grid(doses: pd.DataFrame, start: float, end: float, marked: np.ndarray) -> np.ndarray:
    """Return sorted times that catch the trough before each dose, the jump or rise after it, and its peak.

    They include the ``marked`` times, or a spread of those if there are many.
    """
    starts = np.unique(doses["time"])
    gaps = np.diff(starts, append=end)
    shown = np.flatnonzero(starts + gaps >= start)
    traced = shown[:: max(1, -(-len(shown) // _TRACED_DOSES))]
    # Shares of the gap to the next dose, closer together at first: a peak may come early in a long gap.
    count = int(np.clip(_DOSE_POINTS // max(len(traced), 1), 5, 40))
    shares = np.append([0, 1e-7], np.geomspace(1e-4 if count == 40 else 0.4 / count, 1, count - 1))
    times = np.concatenate(
        [
            np.linspace(start, end, _EVEN_POINTS),
            (starts[traced, None] + gaps[traced, None] * shares).ravel(),
            doses["end"][doses["time"].isin(starts[traced])],
            marked[:: max(1, len(marked) // _EVEN_POINTS)],
        ]
    )
    return np.unique(times[(times >= start) & (times <= end)])


def _axis_unit(scenario: Scenario, start: float, end: float) -> tuple[str, float]:
    """Return the unit that an axis of elapsed time is labelled in, and its size in the model's."""
    return rough_time_unit((end - start) / 2, scenario.posterior.model.units.time)


def ticks(scenario: Scenario, start: float, end: float) -> pd.DataFrame:
    """Return round times from ``start`` to ``end``, as elapsed ``time`` and ``label``; none with no unit."""
    records = scenario.posterior.records
    ends = records.clock_times([start, end])
    if ends is None or records.clock is None:
        return _elapsed_ticks(start, end, *_axis_unit(scenario, start, end))
    wall = ends.tz_localize(None)
    least = (ends[1] - ends[0]).total_seconds() / 60 / _MOST_TICKS
    minutes = next((step for step in _TICK_MINUTES if step >= least), 10080 * int(np.ceil(least / 10080)))
    first = wall[0].ceil(f"{min(minutes, 1440)}min")
    stamps = pd.date_range(first, wall[1], freq=f"{minutes}min")
    stamps = stamps.tz_localize(ends.tz, ambiguous="NaT", nonexistent="NaT").dropna()
    stamps = stamps if len(stamps) else ends[:1]
    days = [f"{tick.day} {tick:%b}" for tick in stamps]
    labels = days
    if minutes < 1440:  # the time of day, with the date under the first tick of each day
        labels = [
            f"{tick:%H:%M}" + (f"\n{day}" if day != before else "")
            for tick, day, before in zip(stamps, days, ["", *days], strict=False)
        ]
    elapsed = start + (stamps - ends[0]).total_seconds().to_numpy() * 1e6 / records.clock.tick
    return pd.DataFrame({"time": elapsed, "label": labels})


def elapsed_axis(start: float, end: float, time_unit: str) -> tuple[pd.DataFrame, str]:
    """Return the ticks and the title of an axis of elapsed times, which are in a model's unit."""
    unit, size = rough_time_unit((end - start) / 2 or end, time_unit)
    lone = pd.DataFrame({"time": [end], "label": [f"{end / size:g}"]})
    return _elapsed_ticks(start, end, unit, size) if start < end else lone, with_unit("Time", unit)


def _elapsed_ticks(start: float, end: float, unit: str, size: float) -> pd.DataFrame:
    """Return round ticks in a ``unit`` whose ``size`` is in the model's; none for a unit that has no usual steps."""
    counts = np.empty(0)
    if steps := _STEPS.get(unit):
        least = (end - start) / size / _MOST_STEPS
        step = next((step for step in steps if step >= least), steps[-1] * np.ceil(least / steps[-1]))
        reach = end + 0.01 * (end - start)  # into the margin, where the dose that follows a trough would be
        counts = step * np.arange(np.ceil(start / size / step - 1e-9), reach / size / step) + 0.0
    return pd.DataFrame({"time": counts * size, "label": np.array([f"{x:g}" for x in counts], object)})


def time_label(scenario: Scenario | None, start: float, end: float) -> str:
    """Return the title of an axis of time, which has the unit of time, or the years and zone of the clock."""
    if scenario is None:
        return "Time"
    records = scenario.posterior.records
    ends = records.clock_times([start, end])
    if ends is None or records.clock is None:
        return with_unit("Time", _axis_unit(scenario, start, end)[0])
    years = "–".join(map(str, dict.fromkeys(ends.year)))
    return f"Clock time ({', '.join(filter(None, [years, records.clock.zone]))})"


def time_text(scenario: Scenario | None, time: float) -> str:
    """Return one time in words. A forecast that has no model has no unit either."""
    if scenario is None:
        return f"time {time:g}"
    return scenario.posterior.records.time_text(time, scenario.posterior.model.units.time)
