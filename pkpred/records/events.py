"""What each row means (a dose, a level, a reset) and the rules it must keep."""

import re

import numpy as np

from pkpred import limits
from pkpred.records.cells import NOT_A_NUMBER, Numbers
from pkpred.records.columns import Columns
from pkpred.records.timeline import read_span

_EVID = (
    "it must be 0 (observation), 1 (dose), 2 (other), 3 (reset) or 4 (reset and dose); "
    "events that replace or multiply an amount, phantom doses and rxode2's classic codes are not supported"
)
_BELOW_LIMIT = re.compile(r"<? ?(blq|bql|bloq|blloq|lloq|loq)", re.IGNORECASE)


def _or_zero(values: np.ndarray) -> np.ndarray:
    values[np.isnan(values)] = 0
    return values


def disagree(amount: np.ndarray, rate: np.ndarray, duration: np.ndarray) -> np.ndarray:
    """Rows whose RATE and DUR are both given and differ by more than a rounded rate would."""
    with np.errstate(over="ignore"):
        return (rate > 0) & (duration > 0) & (np.abs(rate * duration - amount) > 0.01 * amount)


def read_events(columns: Columns, subject: np.ndarray) -> dict[str, np.ndarray]:
    """The per-row event fields of `Records`, checked, in input order."""
    size = len(subject)

    def codes(name: str, allowed: tuple[int, ...] | None, cause: str) -> np.ndarray:
        return _or_zero(columns.codes(name, allowed, cause)) if name in columns else np.zeros(size)

    amount = _or_zero(columns.quantity("AMT")) if "AMT" in columns else np.zeros(size)
    rate = _or_zero(columns.quantity("RATE")) if "RATE" in columns else np.zeros(size)
    duration = _or_zero(read_span(columns, "DUR")) if "DUR" in columns else np.zeros(size)
    interval = _or_zero(read_span(columns, "II")) if "II" in columns else np.zeros(size)
    addl = codes("ADDL", None, "it must be a whole number of further doses, 0 or more")
    steady = codes("SS", (0, 1, 2, 3), "it must be 0, 1, 2 or 3")
    ignored = codes("MDV", (0, 1, 100, 101), "it must be 0 or 1") % 100 == 1
    levels = columns.parse("DV") if "DV" in columns else Numbers(np.full(size, np.nan))
    columns.refuse(amount < 0, "AMT", "a dose must be positive")

    evid = columns.codes("EVID", (0, 1, 2, 3, 4), _EVID) if "EVID" in columns else np.full(size, np.nan)
    unstated = np.isnan(evid)
    if np.count_nonzero(unstated):
        measured = ((levels.values != 0) & ~np.isnan(levels.values)) & ~ignored
        if levels.problems is not None:
            measured |= (levels.problems != "") & ~ignored
        # A row that only says how to give a dose is taken as one, so that its missing amount is reported.
        dosing = (amount > 0) | (((rate != 0) | (duration != 0) | (addl > 0) | (steady > 0)) & ~measured)
        cause = "the row is also a dose; give the level a row of its own, or set MDV to 1 to ignore it"
        columns.refuse(unstated & dosing & measured, "DV", cause)
        evid = np.where(unstated, np.where(dosing, 1, 2 * ignored), evid)
    dose = (evid == 1) | (evid == 4)
    columns.refuse((amount > 0) & ~dose, "AMT", "only a row with EVID 1 or 4 can give a dose")
    for values in (rate, duration, interval, addl, steady):
        values[~dose] = 0
    _check_doses(columns, dose, amount, rate, duration, interval, addl, steady)
    with np.errstate(over="ignore"):
        doses = np.bincount(subject, weights=addl + dose)
    busiest = int(doses.argmax())
    if doses[busiest] > limits.DOSES:
        row = columns.rows[np.argmax(np.where(subject == busiest, addl, -1))]
        limits.check(
            doses[busiest], limits.DOSES, f"subject {columns.ids[busiest]}, row {row}: doses with ADDL"
        )
    steady[steady == 3] = 1
    level, censor = _read_levels(columns, levels, (evid == 0) & ~ignored)
    return {
        "evid": evid.astype(np.int32),
        "amount": amount,
        "rate": rate,
        "duration": duration,
        "interval": interval,
        "addl": addl.astype(np.int32),
        "steady": steady.astype(np.int32),
        "level": level,
        "censor": censor,
        "taken": _read_taken(columns, dose, (addl > 0) | (steady > 0)),
        "compartment": columns.labels("CMT"),
        "output": columns.labels("DVID"),
    }


def _check_doses(
    columns: Columns,
    dose: np.ndarray,
    amount: np.ndarray,
    rate: np.ndarray,
    duration: np.ndarray,
    interval: np.ndarray,
    addl: np.ndarray,
    steady: np.ndarray,
) -> None:
    """Check the dose rows, and leave at most one of ``rate`` and ``duration`` set on each."""
    refuse = columns.refuse
    if "RATE" in columns:
        cause = "it must be positive, 0 for a bolus, -1 for the model's rate or -2 for the model's duration"
        refuse((rate < 0) & (rate != -1) & (rate != -2), "RATE", cause)
    if "DUR" in columns:
        modelled = ((duration == -1) | (duration == -2)) & ((rate == 0) | (rate == duration))  # as in rxode2
        rate[modelled], duration[modelled] = duration[modelled], 0
        refuse(duration < 0, "DUR", "a duration must be positive")
        refuse(
            (rate < 0) & (duration > 0), "DUR", "RATE leaves the infusion to the model; give only one of them"
        )
    refuse(interval < 0, "II", "an interval must be positive")
    constant = dose & (amount == 0)
    if np.count_nonzero(constant):
        refuse(constant & (steady == 0), "AMT", "a dose must have a positive amount")
        cause = "a constant infusion at steady state (AMT 0) needs a RATE, not a duration"
        refuse(constant & (duration > 0), "DUR", cause)
        refuse(constant & (rate == -2), "RATE", cause)
        cause = "a dose must have a positive amount, unless it is a constant infusion with a RATE and II 0"
        refuse(constant & ((rate == 0) | (interval > 0)), "AMT", cause)
        refuse(constant & (addl > 0), "ADDL", "a constant infusion at steady state cannot be repeated")
    if "ADDL" in columns:
        refuse((addl > 0) & (interval == 0), "II", "a dose with ADDL needs a positive interval")
    if "SS" in columns:
        refuse((steady > 0) & ~constant & (interval == 0), "II", "a dose with SS needs a positive interval")
    # With stated units the two can only be compared in `Records.in_units`.
    if "RATE" in columns and "DUR" in columns and not columns.units.keys() & {"AMT", "RATE", "DUR"}:
        refuse(
            disagree(amount, rate, duration),
            "DUR",
            "it does not agree with AMT / RATE; give only one of them",
        )
        duration[rate > 0] = 0


def _read_levels(columns: Columns, parsed: Numbers, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    level = parsed.values
    censor = np.zeros(len(level), dtype=np.int32) if parsed.censor is None else parsed.censor
    if parsed.problems is not None:
        limit = columns.parse("LLOQ").values if "LLOQ" in columns else np.full(len(level), np.nan)
        for i in np.flatnonzero((parsed.problems != "") & observed):
            if not _BELOW_LIMIT.fullmatch(str(columns.cells["DV"][i]).strip()):
                cause = parsed.problems[i]
                columns.fail(i, "DV", cause + ', or a limit such as "<2"' * (cause == NOT_A_NUMBER))
            if np.isnan(limit[i]):
                columns.fail(i, "DV", 'write the limit, as in "<2", or give it in a column LLOQ')
            level[i], censor[i] = limit[i], 1
    if "CENS" in columns:
        cause = "it must be 0, 1 (the level is below DV) or -1 (above)"
        stated = _or_zero(columns.codes("CENS", (-1, 0, 1), cause)).astype(np.int32)
        columns.refuse(observed & (stated * censor < 0), "CENS", "the sign in DV says the opposite")
        columns.refuse(
            observed & (stated != 0) & np.isnan(level), "DV", "a censored level needs its limit here"
        )
        censor = np.where(stated != 0, stated, censor)
    level[~observed], censor[~observed] = np.nan, 0
    return columns.in_one_unit("DV", parsed, observed), censor


def _read_taken(columns: Columns, dose: np.ndarray, repeated: np.ndarray) -> np.ndarray:
    if "PTAKEN" not in columns:
        return np.ones(len(dose))
    taken = columns.quantity("PTAKEN")
    taken[np.isnan(taken) | ~dose] = 1
    columns.refuse((taken < 0) | (taken > 1), "PTAKEN", "a probability lies between 0 and 1")
    columns.refuse(
        (taken < 1) & repeated, "PTAKEN", "an uncertain dose needs its own row, without ADDL or SS"
    )
    return taken
