"""A target's aim and constraints placed on a subject's clock, and those times in words."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from pkpred.dosing.target import Target
from pkpred.dosing.target_text import STEADY
from pkpred.errors import PkpredError
from pkpred.records import Records
from pkpred.units import factor, is_like


@dataclass(frozen=True, eq=False)
class Criterion:
    """An aim or a constraint, placed in time.

    Attributes
    ----------
    span : the window on the records' clock, or None at steady state. A level at a stated time has that
        time for both ends.
    """

    target: Target
    span: tuple[float, float] | None
    output: str | None

    def event(self, records: Records) -> str:
        """As `Target.event`, but in clock times if the records have dates."""
        target = self.target
        if self.span and records.clock:
            first, last = (time_text(records, time) for time in self.span)
            if target.at not in (None, "end"):
                target = dataclasses.replace(target, at=last)
            elif target.window:
                target = dataclasses.replace(target, window=(first, last), from_start=False)
        return target.event


def place(target: Target, records: Records, start: float, output: str | None) -> list[Criterion]:
    """The aim and then each constraint, for regimens that begin at ``start``."""
    criteria = []
    for each in (target, *target.constraints):
        owner, span = target if each.window is None else each, None
        if each.at not in (None, "end"):
            span = (float(records.elapsed(each.at)[0]),) * 2
        elif owner.window not in (None, STEADY):
            first, last = (
                (time if type(time) is float else float(records.elapsed(time)[0])) + start * owner.from_start
                for time in owner.window
            )
            check_window(records, first, last)
            span = (first, last)
        elif each.measure == "auc" and each.per is None:
            # Taking one interval would double the dose of someone who meant AUC24 and doses every 12 h.
            raise PkpredError(
                f"target: {each.event!r} does not say over how long; write AUC24 or AUC12, or give a window"
            )
        criteria.append(Criterion(each, span, each.output or target.output or output))
    return criteria


def check_ahead(criteria: Sequence[Criterion], records: Records, start: float) -> None:
    """Regimens that begin at ``start`` can be told apart only by what comes later."""
    for criterion in criteria:
        if criterion.span and criterion.span[1] <= start:
            raise PkpredError(
                f"target: {criterion.target.event!r} ends at {time_text(records, criterion.span[1])}, but the "
                f"regimens start at {time_text(records, start)}, so none can change it. For times since then, "
                "use 'from start'"
            )


def check_window(records: Records, first: float, last: float) -> None:
    if not last - first > 1e-9 * max(1.0, abs(first)):
        raise PkpredError(
            f"the window is from {time_text(records, first)} to {time_text(records, last)}; "
            "it must end after it starts"
        )


def day_length(unit: str) -> float:
    """A day in a model's time unit; 24 if that unit is unknown."""
    return factor("d", unit) if is_like("d", unit) else 24.0


def time_text(records: Records, time: float, unit: str = "") -> str:
    """One time in words: "71.5 h", or "2026-03-05 07:30" if the records have dates."""
    clock = records.clock_times([time])
    text = f"{time:g} {unit}" if clock is None else f"{clock[0]:%Y-%m-%d %H:%M %Z}"
    return text.rstrip()


def span_text(records: Records, first: float, last: float, unit: str) -> str:
    """Such as "72 to 96 h"; or one time, if the two are the same."""
    if first == last:
        return time_text(records, last, unit)
    return (
        f"{time_text(records, first) if records.clock else f'{first:g}'} to {time_text(records, last, unit)}"
    )
