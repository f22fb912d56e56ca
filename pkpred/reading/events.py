"""What each row of a table is: a dose, a level, a reset, or none of them."""

import numpy as np

from pkpred.errors import hint
from pkpred.reading import infusions
from pkpred.reading.columns import Columns
from pkpred.reading.doses import DoseColumns, check_common_names, check_doses, event_codes, read_taken
from pkpred.reading.levels import read_levels, read_outputs
from pkpred.reading.routes import read_compartments
from pkpred.reading.status import read_status
from pkpred.reading.timeline import Timeline, read_times
from pkpred.records import dialects
from pkpred.records.hints import set_aside
from pkpred.tables.cells import ParsedNumbers, distinct, per_cell, word

DOSE_COLUMNS = ("RATE", "DUR", "CMT", "ROUTE", "II", "ADDL", "SS", "STATUS", "PTAKEN")
_EVID = (
    "it must be 0 (observation), 1 (dose), 2 (other), 3 (reset), 4 (reset and dose) or one of rxode2's classic "
    "codes for a dose; events that replace or multiply an amount, and phantom doses, are not supported"
)


def read_events(columns: Columns) -> tuple[dict[str, np.ndarray], Timeline]:
    """Return the per-row fields of `Records`, checked and in input order, and the rows' times."""
    _fill(columns)
    _split_shared_rows(columns)
    evid = columns.codes("EVID", None, _EVID)
    classic = infusions.ClassicCodes.take_from(evid)
    columns.refuse((evid < 0) | (evid > 4), "EVID", _EVID)
    reset = evid >= 3
    if "RESET" in columns:
        reset |= columns.codes("RESET", None, "it must be 0, or another whole number for a reset") > 0
    timeline = read_times(columns, reset)

    doses = DoseColumns.read(columns)
    levels = columns.parse("DV") if "DV" in columns else ParsedNumbers(np.full(len(columns), np.nan))
    ignored = columns.codes("MDV", (0, 1, 100, 101), "it must be 0 or 1") > 0
    written, missing = _written_and_missing(levels)
    measured = written & ~ignored
    if "RESET" in columns:
        cause = "the row is also a reset. Give the level a row of its own, before or after, or set MDV to 1"
        columns.refuse(measured & reset & ~(evid >= 3) & (doses.amount == 0), "DV", cause)
    status = read_status(columns, doses, evid, measured)
    held = status.held
    doses.clear(held)
    columns.leave_out(held & ~status.stops, "with a dose not given")

    idle = held & ~measured  # rows that were to be doses, and are not
    if classic:
        idle |= classic.apply(columns, doses, timeline)
    elif "RATE" in columns and "EVID" not in columns:
        idle |= infusions.read_pump(columns, doses, timeline, measured, status)
    columns.refuse(doses.amount < 0, "AMT", "a dose must be positive")
    check_common_names(columns, doses, written)
    dose = _find_doses(columns, evid, doses, measured) & ~held & ~idle
    zero_dose = doses.settle(columns, dose, reset)
    columns.leave_out(zero_dose, "with a dose of 0")
    if "END" in columns:
        infusions.read_ends(columns, doses, timeline, dose)
    compartment = read_compartments(columns, doses, dose)
    if classic:
        compartment = classic.compartments(columns, compartment)
    check_doses(columns, doses, dose, compartment)

    other_event = idle | zero_dose | (evid == 2) | (np.isnan(evid) & ignored)
    evid = event_codes(dose, reset, other_event)
    observed = (evid == 0) & ~ignored
    if "DV" in columns:
        columns.leave_out((written | (evid == 0)) & ~observed & ~dose, "with a level marked not to count")
        columns.leave_out(missing & observed, "with a level marked as missing")
    level_fields = read_levels(columns, levels, observed & ~missing, dose, timeline.time)
    fields = {
        "time": timeline.time,
        "evid": evid,
        **doses.fields(),
        **level_fields,
        "taken": read_taken(columns, doses, dose),
        "held": (status.omitted | zero_dose) & ~dose,
        "compartment": compartment,
        "output": read_outputs(columns, ~np.isnan(level_fields["level"])),
    }
    return fields, timeline


def _written_and_missing(levels: ParsedNumbers) -> tuple[np.ndarray, np.ndarray]:
    """Mark the cells of DV that hold text or a number other than 0, and those with a code for no level, as -99."""
    missing = levels.values < 0
    if np.count_nonzero(missing):
        missing = np.isin(levels.values, dialects.dialects()["missing_levels"])
    written = (levels.values != 0) & ~np.isnan(levels.values) & ~missing
    if levels.problems is not None:
        written |= levels.problems != ""
    return written, missing


def _fill(columns: Columns) -> None:
    """Put the option ``fill`` into the empty cells of the rows that each column is about."""
    for name, value in columns.options.fill.items():
        if name in DOSE_COLUMNS and "AMT" in columns:
            rows = columns.parse("II" if name == "SS" and "II" in columns else "AMT").values > 0
        elif name in ("LLOQ", "LIMIT", "DVID") and "DV" in columns:
            rows = np.ones(len(columns), bool)
        else:
            continue
        columns.put(name, rows & columns.empty(name), value)


def _split_shared_rows(columns: Columns) -> None:
    """Give a dose that shares its row with a level a row of its own, as ``shared_rows`` says."""
    how = columns.options.shared_rows
    if how is None or "AMT" not in columns or "DV" not in columns:
        return
    amounts = columns.parse("AMT").values
    shared = (amounts > 0) & ~columns.empty("DV")
    split = shared.copy()
    if how == "once":
        first = np.unique(_first_of_course(columns))
        cause = (
            hint("shared_rows", "once") + " needs the same dose on all the rows of a subject, or of its OCC"
        )
        columns.refuse(amounts != amounts[_first_of_course(columns)], "AMT", cause)
        shared[:] = True
        split[:] = False
        split[first] = True
        columns.leave_out(~split, "repeats of the one dose")
    counts = 1 + split
    columns.repeat(counts)
    dose_rows = np.zeros(len(columns), bool)
    # Of a row's two copies, the one dose at time 0 is the first; any other dose follows its level.
    dose_rows[np.cumsum(counts)[split] - (2 if how == "once" else 1)] = True
    level_rows = shared.repeat(counts) & ~dose_rows
    for name in ("AMT", "EVID", *DOSE_COLUMNS):
        if name in columns:
            columns.put(name, level_rows | (dose_rows & (name == "EVID")), None)
    columns.put("DV", dose_rows, None)
    if how == "once":
        columns.put("TIME", dose_rows, 0)


def _first_of_course(columns: Columns) -> np.ndarray:
    """Return for each row the first of its subject, or of its occasion if the clock starts again with that."""
    order = np.argsort(columns.subject, kind="stable")
    begins = np.append(True, np.diff(columns.subject[order]) != 0)
    if "OCC" in columns and "TIME" in columns:
        occasion = per_cell(columns.cells["OCC"], word)[order]
        begins[1:] |= (occasion[1:] != occasion[:-1]) & (np.diff(columns.parse("TIME").values[order]) < 0)
    first = np.empty_like(order)
    first[order] = order[np.flatnonzero(begins)[np.cumsum(begins) - 1]]
    return first


def _find_doses(columns: Columns, evid: np.ndarray, doses: DoseColumns, measured: np.ndarray) -> np.ndarray:
    """Mark the doses, by EVID or else by their columns.

    An amount on a row that is no dose is refused, and so is a dose that is also a level.
    """
    unstated = np.isnan(evid)
    # A row that only says how to give a dose is taken as one, so that its missing amount is reported.
    manner = (doses.rate != 0) | (doses.duration != 0) | (doses.addl != 0) | (doses.steady > 0)
    dose = np.where(unstated, (doses.amount > 0) | (manner & ~measured), (evid == 1) | (evid == 4))
    wrong = (doses.amount > 0) & ~dose
    if np.count_nonzero(wrong):
        columns.refuse(
            wrong, "AMT", "only a row with EVID 1 or 4 can give a dose" + _way_to_leave_out(columns, wrong)
        )
    both = dose & measured
    if both.any() and not (_is_simulated(columns, dose, both) and not unstated[both].any()):
        cause = (
            "the row is also a dose. Give the level a row of its own, or set MDV to 1 to ignore it; or pass "
        )
        cause += hint("shared_rows", "both") + " for a level and then a dose"
        if (doses.amount == doses.amount[_first_of_course(columns)]).all():
            cause += (
                ", or " + hint("shared_rows", "once") + " if the amount only repeats the one dose at time 0"
            )
        columns.refuse(both, "DV", cause)
    return dose


def _way_to_leave_out(columns: Columns, wrong: np.ndarray) -> str:
    """Return a remedy: to leave these rows out if some column of flags marks just them, or else to count them."""
    for name in columns.cells:
        words = per_cell(columns.cells[name], word)
        other_words = distinct(words[~wrong])[1]
        if (
            not dialects.is_known(name)
            and 0 < len(other_words) <= 4
            and all(other_words)
            and set(other_words).isdisjoint(words[wrong])
        ):
            return "; mend EVID, or leave such rows out with " + hint("keep", {name: other_words})
    return "; mend EVID, or pass " + set_aside("EVID") + " if every amount was given"


def _is_simulated(columns: Columns, dose: np.ndarray, both: np.ndarray) -> bool:
    """Say whether DV looks like a program's output, which has a value on every row."""
    if columns.empty("DV").any():
        return False
    return "DV" in columns.options.columns or (both.sum() > 1 and np.array_equal(dose, both))
