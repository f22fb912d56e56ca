"""The columns that describe a dose, and the rules that they must keep."""

from dataclasses import dataclass

import numpy as np

from pkpred import limits
from pkpred.errors import PkpredError, at, hint
from pkpred.reading.columns import Columns
from pkpred.reading.quantities import read_quantity
from pkpred.reading.timeline import read_span
from pkpred.records import dialects
from pkpred.records.doubts_of_doses import disagree
from pkpred.records.hints import read_as, set_aside
from pkpred.tables.cells import distinct
from pkpred.units import convert


def _or_zero(values: np.ndarray) -> np.ndarray:
    """Replace NaN by 0 in place, and return the array."""
    values[np.isnan(values)] = 0
    return values


@dataclass(frozen=True, eq=False)
class DoseColumns:
    """AMT, RATE, DUR, II, ADDL and SS of every row, 0 where empty. The arrays are edited in place."""

    amount: np.ndarray
    rate: np.ndarray
    duration: np.ndarray
    interval: np.ndarray
    addl: np.ndarray
    steady: np.ndarray

    @classmethod
    def read(cls, columns: Columns) -> "DoseColumns":
        """Read the dose columns that the table has, and turn other programs' codes for a steady state into SS 1."""
        amount, rate, duration, interval, addl, steady = np.zeros((6, len(columns)))
        for name, values in (("AMT", amount), ("RATE", rate)):
            if name in columns:
                values[:] = _or_zero(read_quantity(columns, name))
        for name, values in (("DUR", duration), ("II", interval)):
            if name in columns:
                values[:] = _or_zero(read_span(columns, name))
        if "SS" in columns:
            steady = _or_zero(columns.codes("SS", (0, 1, 2, 3, 99), "it must be 0, 1, 2 or 3"))
            columns.refuse(
                (steady == 99) & (interval > 0), "SS", "it must be 0, 1, 2 or 3 where there is an II"
            )
            steady[steady == 99] = 0  # nlmixr2's data fill the column with 99
            steady[steady == 3] = 1
        if "ADDL" in columns:
            cause = "it must be a whole number of further doses, or -1 for a steady state"
            addl = _or_zero(columns.codes("ADDL", None, cause))
            columns.refuse(addl < -1, "ADDL", cause)
            steady[addl == -1] = 1  # Pmetrics marks a steady state so
            addl[addl == -1] = 0
        return cls(amount, rate, duration, interval, addl, steady)

    def clear(self, rows: np.ndarray) -> None:
        """Set every dose column to 0 on these rows."""
        if np.count_nonzero(rows):
            for values in vars(self).values():
                values[rows] = 0

    def settle(self, columns: Columns, dose: np.ndarray, reset: np.ndarray) -> np.ndarray:
        """Take the doses that are written as 0 out of ``dose``, return those rows, and clear all but the doses.

        Such a dose at steady state leaves no drug, so it joins ``reset``. Both marks are edited in place.
        """
        zero = self._are_zero(columns, dose)
        reset |= zero & (self.steady == 1)
        dose &= ~zero
        self.clear(~dose)
        return zero

    def _are_zero(self, columns: Columns, dose: np.ndarray) -> np.ndarray:
        """Mark the doses whose amount is written as 0, as for a placebo."""
        zero = dose & (self.amount == 0)
        if not zero.any():
            return zero
        constant = (self.steady > 0) & ((self.rate != 0) | (self.interval == 0))
        return zero & ~columns.empty("AMT") & ~constant & (self.rate <= 0)

    def fields(self) -> dict[str, np.ndarray]:
        """Return the arrays under their names in `Records`, in the types that it holds."""
        return {**vars(self), "addl": self.addl.astype(np.int32), "steady": self.steady.astype(np.int32)}


def event_codes(dose: np.ndarray, reset: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return each row's EVID. One that is neither a dose, a reset nor an ``other`` event is a sample."""
    with_reset = np.where(dose, 4, 3)
    without_reset = np.where(dose, 1, np.where(other, 2, 0))
    return np.where(reset, with_reset, without_reset).astype(np.int32)


def check_common_names(columns: Columns, doses: DoseColumns, level: np.ndarray) -> None:
    """Refuse a column such as Duration that stands on the levels too, since it may describe the patient."""
    for role, values in (("DUR", doses.duration), ("II", doses.interval)):
        header = columns.written(role)
        if role not in columns.options.columns and dialects.is_common(columns.header(role), role):
            cause = "it stands on a level too, so it may describe the patient. If so, pass "
            cause += hint("covariates", [header]) + "; if it is about the doses, " + read_as(role, header)
            columns.refuse(level & (values > 0) & (doses.amount == 0), role, cause)


def check_doses(columns: Columns, doses: DoseColumns, dose: np.ndarray, compartment: np.ndarray) -> None:
    """Check the dose rows, and leave at most one of the rate and the duration set on each."""
    refuse = columns.refuse
    amount = doses.amount
    rate = doses.rate
    duration = doses.duration
    if "RATE" in columns:
        cause = "it must be positive, 0 for a bolus, -1 for the model's rate or -2 for the model's duration"
        refuse((rate < 0) & (rate != -1) & (rate != -2), "RATE", cause)
    if "DUR" in columns:
        modelled = ((duration == -1) | (duration == -2)) & ((rate == 0) | (rate == duration))  # as in rxode2
        rate[modelled] = duration[modelled]
        duration[modelled] = 0
        refuse(duration < 0, "DUR", "a duration must be positive")
        if "DUR" in columns.options.covariates:  # from which the model takes the duration itself
            duration[rate < 0] = 0
        cause = (
            "RATE leaves the infusion to the model; give only one of them, or if the model reads DUR, pass "
        )
        refuse((rate < 0) & (duration > 0), "DUR", cause + hint("covariates", ["DUR"]))
    _check_repeats(columns, doses, dose)
    if "DUR" in columns or "END" in columns:
        _check_durations(columns, doses, dose, compartment)
    # With stated units the two can only be compared in `Records.in_units`.
    if "RATE" in columns and not columns.units.keys() & {"AMT", "RATE", "DUR"}:
        refuse(
            disagree(amount, rate, duration),
            "DUR",
            "it does not agree with AMT / RATE; give only one of them",
        )
        duration[rate > 0] = 0


def _check_repeats(columns: Columns, doses: DoseColumns, dose: np.ndarray) -> None:
    """Check II, ADDL and SS against one another and the amounts, and the number of doses against its limit."""
    refuse = columns.refuse
    interval = doses.interval
    addl = doses.addl
    steady = doses.steady
    refuse(interval < 0, "II", "an interval must be positive")
    constant = dose & (doses.amount == 0)
    if np.count_nonzero(constant):
        _check_constant_infusions(columns, doses, constant)
    if "II" in columns and "ADDL" not in columns and "SS" not in columns:
        cause = "nothing says how often the dose is repeated. Add ADDL, or pass " + hint("fill", {"SS": 1})
        cause += (
            " if the subject is at steady state, or " + set_aside("II") + " if every dose has its own row"
        )
        refuse(interval > 0, "II", cause)
    if not (np.count_nonzero(addl) or np.count_nonzero(steady) or len(columns) > limits.DOSES):
        return
    refuse(
        (addl > 0) & (interval == 0),
        "II",
        "a dose with ADDL needs a positive interval; add II, or pass " + hint("fill", {"II": ...}),
    )
    refuse((steady > 0) & ~constant & (interval == 0), "II", "a dose with SS needs a positive interval")
    with np.errstate(over="ignore"):
        counts = np.bincount(columns.subject, weights=addl + dose)
    busiest = int(counts.argmax())
    if counts[busiest] > limits.DOSES:
        row = np.argmax(np.where(columns.subject == busiest, addl, -1))
        limits.check(counts[busiest], limits.DOSES, at(columns.place(row), "doses with ADDL"))


def _check_constant_infusions(columns: Columns, doses: DoseColumns, rows: np.ndarray) -> None:
    """Refuse the doses without an amount in ``rows``, unless they are constant infusions at steady state."""
    refuse = columns.refuse
    cause = "a dose must have a positive amount; in a pump's log, give each bolus a DUR in place of its RATE"
    refuse(rows & (doses.steady == 0) & (doses.rate > 0), "AMT", cause)
    refuse(rows & (doses.steady == 0), "AMT", "a dose must have a positive amount")
    cause = "a constant infusion at steady state (AMT 0) needs a RATE, not a duration"
    refuse(rows & (doses.duration > 0), "DUR", cause)
    refuse(rows & (doses.rate == -2), "RATE", cause)
    cause = "a dose must have a positive amount, unless it is a constant infusion with a RATE and II 0"
    refuse(rows & ((doses.rate == 0) | (doses.interval > 0)), "AMT", cause)
    refuse(rows & (doses.addl > 0), "ADDL", "a constant infusion at steady state cannot be repeated")


def _check_durations(columns: Columns, doses: DoseColumns, dose: np.ndarray, compartment: np.ndarray) -> None:
    """Refuse an empty duration among a subject's infusions into one compartment.

    It is more likely a gap in the records than a bolus.
    """
    bolus = dose & (doses.duration == 0) & (doses.rate == 0)
    if not bolus.any() or not doses.duration.any():
        return
    place = distinct(compartment)[0] * len(columns.ids) + columns.subject
    unstated = bolus & columns.empty("DUR") & columns.empty("END") & np.isin(place, place[doses.duration > 0])
    cause = "other doses are infusions. Write its duration, or 0 for a bolus; for all, pass "
    cause += hint("fill", {"DUR": 0})
    columns.refuse(unstated, "DUR" if "DUR" in columns else "END", cause)


def read_taken(columns: Columns, doses: DoseColumns, dose: np.ndarray) -> np.ndarray:
    """Return each row's probability that its dose was taken: PTAKEN, or 1 where that is empty or there is no dose."""
    if "PTAKEN" not in columns:
        return np.ones(len(dose))
    taken = read_quantity(columns, "PTAKEN")
    try:
        taken = convert(taken, columns.units.get("PTAKEN", "fraction"), "fraction")
    except PkpredError:
        columns.fail(int(np.argmin(np.isnan(taken))), "PTAKEN", "a probability has no unit but %")
    taken[np.isnan(taken) | ~dose] = 1
    columns.refuse((taken < 0) | (taken > 1), "PTAKEN", "a probability lies between 0 and 1")
    repeated = (doses.addl > 0) | (doses.steady > 0)
    columns.refuse(
        (taken < 1) & repeated, "PTAKEN", "an uncertain dose needs its own row, without ADDL or SS"
    )
    return taken
