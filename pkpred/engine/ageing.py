"""Covariates that advance with the clock, such as an age.

They move in small steps, between which the closed forms hold. The steps lie evenly on the logarithm of the age,
counted from where it was entered, so they do not depend on what is asked, and an adult's are weeks apart.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pkpred._kernels import kernels
from pkpred.model import Model
from pkpred.records import Records
from pkpred.units import factor

SINCE = "ages since"  # the column of the times at which the ages had the values in their own columns
_STEP = 1e-3  # of the youngest age plus the head start
_HEAD_START = 2000.0  # hours; it makes the step at birth 2 h


def from_first_row(records: Records, entered: np.ndarray, carried: np.ndarray, rate: float) -> np.ndarray:
    """Return the ``carried`` ages, with each subject's rows before its first entry set to its age on its first row."""
    firsts = records.offsets[:-1]
    if not np.count_nonzero(np.isnan(entered[firsts])):
        return carried
    entered_rows = np.flatnonzero(~np.isnan(entered))
    subjects = records.subject_index
    entry = entered_rows[np.searchsorted(entered_rows, firsts)]
    earlier = (records.time[entry] - records.time[firsts]) * (records.period[entry] == records.period[firsts])
    before = np.arange(len(records)) < entry[subjects]
    return np.where(before, (entered[entry] - rate * earlier).clip(min=0)[subjects], carried)


def anchored(
    records: Records, ages: Mapping[str, np.ndarray], rates: Mapping[str, float]
) -> dict[str, np.ndarray]:
    """Return carried ages as they were when the latest of them was entered, and that time in the column `SINCE`.

    A repeated value does not count as an entry.
    """
    entries = {name: _latest_entry(records, values) for name, values in ages.items()}
    if len(ages) == 1:
        return {**ages, SINCE: records.time[entries.popitem()[1]]}
    since = records.time[np.max(list(entries.values()), axis=0)]
    moved = {name: ages[name] + rates[name] * (since - records.time[rows]) for name, rows in entries.items()}
    return {**moved, SINCE: since}


def _latest_entry(records: Records, values: np.ndarray) -> np.ndarray:
    """Return, for each row, the latest row on which the value changed or the subject's clock started."""
    fresh = np.empty(len(values), bool)
    fresh[1:] = (values[1:] != values[:-1]) | (records.period[1:] != records.period[:-1])
    fresh[records.offsets[:-1]] = True
    return np.maximum.accumulate(np.arange(len(values)) * fresh)


class DrawnAges(NamedTuple):
    """Ages among the inputs of draws, which the kernels step from time 0 on (src/simulation/ages.pxi).

    ``rates`` has each input's gain in one unit of time, which is 0 unless it is an age.
    """

    rates: tuple[float, ...]
    head_start: float
    step: float = _STEP


@dataclass(frozen=True, eq=False)
class Ageing:
    """How the ages of each context move on.

    Attributes
    ----------
    rates : each age's gain in one unit of time.
    since, youngest : (contexts,) when the ages were as entered, and the least of them as a length of time.
    backward : whether a context also serves the time before its row.
    still_until : no context takes its first step before this time.
    """

    rates: Mapping[str, float]
    since: np.ndarray
    youngest: np.ndarray
    head_start: float
    backward: bool
    still_until: float

    @classmethod
    def of(cls, model: Model, covariates: Mapping[str, np.ndarray]) -> "Ageing | None":
        """Return the ageing of the contexts that have these covariates; None if no covariate advances."""
        if SINCE not in covariates:
            return None
        rates = {name: rate for name, rate in model.advancing.items() if name in covariates}
        youngest = np.inf
        for name, rate in rates.items():
            youngest = np.minimum(youngest, np.abs(covariates[name]) / rate)
        since = covariates[SINCE]
        backward = model.covariate_carry == "backward"
        still_until = -np.inf if backward else (since + 0.499 * _STEP * youngest).min()
        head_start = _HEAD_START * factor("h", model.units.time)
        return cls(rates, since, np.asarray(youngest), head_start, backward, still_until)

    def among(self, inputs: tuple[str, ...]) -> DrawnAges:
        """Return how the ages move on if they are among the ``inputs`` of draws."""
        return DrawnAges(tuple(self.rates.get(name, 0.0) for name in inputs), self.head_start)

    def steps(self, contexts: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the number of the step that is nearest to each time."""
        youngest = self.youngest[contexts]
        elapsed = np.maximum(times - self.since[contexts], -youngest if self.backward else 0)
        return np.rint(np.log1p(elapsed / (youngest + self.head_start)) / _STEP).astype(np.int64)

    def elapsed(self, contexts: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the time from when each context's ages were entered until its step."""
        return (self.youngest[contexts] + self.head_start) * np.expm1(_STEP * steps)

    def advanced(
        self, covariates: Mapping[str, np.ndarray], contexts: np.ndarray, steps: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the covariates of some contexts after so many steps."""
        columns = {name: values[contexts] for name, values in covariates.items()}
        elapsed = self.elapsed(contexts, steps)
        return columns | {name: columns[name] + rate * elapsed for name, rate in self.rates.items()}

    def stepped(
        self, events: np.ndarray, counts: np.ndarray, stops: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the events with a change of context at each step, each subject's count, and each event's step.

        ``counts`` and ``stops`` (subjects,) are the numbers of events, and the times at which ages stand still.
        """
        subjects = np.arange(len(counts)).repeat(counts)
        is_context = events["kind"] == kernels.Kind.CONTEXT
        governing = np.maximum.accumulate(np.arange(len(events)) * is_context)
        contexts = events["context"][governing]
        times = events["time"]
        stop = stops[subjects]
        restarts = np.append(is_context[1:] & (events["slot"][1:] == 1), True)
        ends = np.where(restarts, times, np.roll(times, -1))
        first = self.steps(contexts, np.minimum(times, stop))
        added = self.steps(contexts, np.minimum(ends, stop)) - first
        # An adaptive solver stops at the next step, so it must see one past each subject's last event.
        last = counts.cumsum()[counts > 0] - 1
        added[last] = stop[last] == np.inf
        ends[last] = np.inf

        origin = np.arange(len(events)).repeat(added + 1)
        number = np.arange(len(origin)) - np.searchsorted(origin, origin)
        is_new = number > 0
        steps = first[origin] + number
        stepped_events = events.take(np.where(is_new, governing[origin], origin))
        preceding = origin[is_new]
        due = self.since[contexts[preceding]] + self.elapsed(contexts[preceding], steps[is_new] - 0.5)
        due = due.clip(times[preceding], ends[preceding])
        stepped_events["time"][is_new] = stepped_events["order"][is_new] = due
        stepped_events["slot"][is_new] = -1
        # A dose has the context of the row that gave it.
        is_dose = stepped_events["kind"] == kernels.Kind.DOSE
        dose_times = np.minimum(stepped_events["time"] - stepped_events["interval"], stop[origin])
        steps[is_dose] = self.steps(stepped_events["context"][is_dose], dose_times[is_dose])
        return stepped_events, np.bincount(subjects[origin], minlength=len(counts)), steps
