"""A target's aim and constraints placed on a subject's clock, and those times in words."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.dosing.target import LEVELS, Target
from pkpred.dosing.target_text import COURSE, STEADY
from pkpred.errors import Message, PkpredError, Place
from pkpred.records import Records
from pkpred.records.clock import is_elapsed


@dataclass(frozen=True, eq=False)
class Criterion:
    """An aim or a constraint, placed in time.

    Attributes
    ----------
    span : the window on the records' clock, or None at steady state. A level at a stated time has that
        time for both ends. A whole course ends at infinity.
    """

    target: Target
    span: tuple[float, float] | None
    output: str | None
    from_start: bool = False

    def event(self, records: Records, subject: int = 0) -> str:
        """Return the measure and its range in words, with clock times if the records have dates."""
        target = self.target
        if self.span and records.clock and self.span[1] < math.inf:
            first, last = (records.time_text(time, subject=subject) for time in self.span)
            if target.at not in (None, "end"):
                target = dataclasses.replace(target, at=last, from_first_dose=False)
            elif isinstance(target.window, tuple):
                target = dataclasses.replace(
                    target, window=(first, last), from_start=False, from_first_dose=False
                )
        return target.event

    def after(self, wait: float) -> "Criterion":
        """Return the criterion for doses that are put off by a ``wait``.

        Only a window from the start moves with them.
        """
        if not (wait and self.span and self.from_start):
            return self
        return dataclasses.replace(self, span=(self.span[0] + wait, self.span[1] + wait))

    @property
    def movable(self) -> bool:
        """Whether the target's range would mean the same over any other window."""
        target = self.target
        return target.measure not in ("auc", *LEVELS) or target.per is not None or target.at == "end"


def place(
    target: Target, records: Records, start: float, output: str | None, subject: int = 0
) -> list[Criterion]:
    """Return a target's aim and then its constraints, placed in time for regimens that begin at ``start``."""
    criteria = []
    for part in (target, *target.constraints):
        owner = target if part.window is None else part
        span = None
        from_start = False
        if part.at not in (None, "end"):
            span = (_elapsed_time(part.at, part, records, start, subject),) * 2
        elif owner.window == COURSE:
            span = (first_dose(records, start, subject), math.inf)
        elif owner.window not in (None, STEADY):
            from_start = owner.from_start
            first, last = (
                start + time if from_start else _elapsed_time(time, owner, records, start, subject)
                for time in owner.window
            )
            _check_window(records, first, last, subject)
            span = (first, last)
        elif part.measure == "auc" and part.per is None:
            # Taking one interval would double the dose of someone who meant AUC24 and doses every 12 h.
            raise PkpredError(
                f"target: {part.event!r} does not say over how long; write AUC24 or AUC12, "
                "add 'over the course', or give a window"
            )
        criteria.append(Criterion(part, span, part.output or target.output or output, from_start))
    return criteria


def outputs_of(*targets: Target) -> list[str | None]:
    """Return the outputs that some targets and their constraints name."""
    return [part.output for target in targets for part in (target, *target.constraints)]


def _elapsed_time(time: Any, owner: Target, records: Records, start: float, subject: int) -> float:
    """Return a time that the target ``owner`` states as the time elapsed in a subject's records."""
    if owner.from_first_dose:
        return first_dose(records, start, subject) + time
    remedy = "add 'from first dose' or 'from start', or give clock times"
    _check_origin(records, time, start, subject, f"target: in {owner.event!r}", remedy)
    return time if type(time) is float else float(records.elapsed(time, subject)[0])


def place_window(records: Records, start: Any, end: Any, regimen_starts: np.ndarray) -> np.ndarray:
    """Return the ends (subjects, 2) of a window on each subject's clock. ``regimen_starts`` is (subjects,)."""
    ends = np.column_stack([_on_each_clock(records, start, "start"), _on_each_clock(records, end, "end")])
    elapsed = next(filter(is_elapsed, (start, end)), None) if records.clock else None
    for subject, (first, last) in enumerate(ends.tolist()):
        if elapsed is not None:
            _check_origin(
                records, elapsed, regimen_starts[subject], subject, "in the window", "give clock times"
            )
        _check_window(records, first, last, subject)
    return ends


def _on_each_clock(records: Records, time: Any, name: str) -> np.ndarray:
    """Return one time (subjects,) as the time elapsed for each subject. Only a clock time differs among them."""
    times = np.full(len(records.ids), arguments.number(records.elapsed(time), name))
    if records.clock and not is_elapsed(time):
        times[1:] = [records.elapsed(time, subject).item() for subject in range(1, len(times))]
    return times


def first_dose(records: Records, start: float, subject: int) -> float:
    """Return the time of a subject's first dose since the clock last started, or else the regimens' ``start``."""
    rows = slice(*records.offsets[subject : subject + 2])
    return float(records.time[rows][records.is_dose[rows] & records.is_current[rows]].min(initial=start))


def _check_origin(records: Records, time: Any, start: float, subject: int, where: str, remedy: str) -> None:
    """Refuse an elapsed time in dated records whose first row is no dose, since it could count from either."""
    if not records.clock:
        return
    first = first_dose(records, start, subject)
    if 0 < first < math.inf and is_elapsed(time):
        begins, dosed = (records.time_text(time, subject=subject) for time in (0, first))
        raise PkpredError(
            f"{where} the numbers could count from the first row of "
            + Message(Place(records.ids[subject]))
            + f", at {begins}, or from the first dose, at {dosed}; {remedy}"
        )


def check_ahead(criteria: Sequence[Criterion], records: Records, start: float, subject: int = 0) -> None:
    """Refuse a criterion that ends before the regimens ``start``, since none of them could change it."""
    for criterion in criteria:
        if criterion.span and criterion.span[1] <= start:
            ends, begins = (records.time_text(time, subject=subject) for time in (criterion.span[1], start))
            raise PkpredError(
                f"target: {criterion.target.event!r} ends at {ends}, but the regimens start at {begins}, so none "
                "can change it. For times since then, use 'from start'"
            )


def _check_window(records: Records, first: float, last: float, subject: int) -> None:
    if not last - first > 1e-9 * max(1.0, abs(first)):
        begins, ends = (records.time_text(time, subject=subject) for time in (first, last))
        raise PkpredError(f"the window is from {begins} to {ends}; it must end after it starts")


def span_text(records: Records, first: float, last: float, unit: str) -> str:
    """Return a window in words, such as "72 to 96 h"; or one time, if its ends are the same."""
    if first == last:
        return records.time_text(last, unit)
    if last == math.inf:
        return f"{records.time_text(first, unit)} until the last dose is eliminated"
    begins, ends = (records.time_text(time, unit) for time in (first, last))
    number, _, its_unit = begins.partition(" ")
    shares_unit = not records.clock and ends.endswith(" " + its_unit)
    return f"{number if shares_unit else begins} to {ends}"
