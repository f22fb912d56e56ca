"""Refuses records whose subjects or doses contradict their other columns, or whose levels may have gone unread."""

from itertools import islice

import numpy as np

from pkpred.errors import RecordsError
from pkpred.reading.options import Options
from pkpred.reading.unread import as_numbers
from pkpred.records import dialects
from pkpred.records.doubts_of_doses import time_unit
from pkpred.records.hints import OTHER_SUBJECT, read_as, set_aside
from pkpred.records.identity import contradictions, steps
from pkpred.records.records import Records
from pkpred.records.suspicions import unread_levels
from pkpred.tables.cells import distinct, empty_cells, per_cell, shown, word
from pkpred.units import factor, is_like


def check_subjects(records: Records, options: Options) -> None:
    """Refuse records in which it is not certain whose each row is.

    That is so if a second identifier disagrees with the ID; or if there is no ID, and a sex or an age changes.
    """
    if "ID" in options.unused or "ID" in options.columns:
        return
    headers = {reading.covariate: reading.header for reading in records.account.columns}
    id_headers = records.account.headers("ID")
    for name, values in records.others.items():
        is_id = dialects.has_role(name, "ID")
        if id_headers and not is_id:
            continue
        causes: list[str] = [message for _, message in islice(contradictions(records, name), 1)]
        if is_id and len(records.ids) == len(records) > len(distinct(values)[1]) > 1:
            causes.append(f"every row has an ID of its own, but {name} repeats")
        if causes:
            if_different = "pass " + read_as("ID", headers[name]) if is_id else OTHER_SUBJECT
            if_same = read_as("ID", id_headers[0]) if id_headers else set_aside("ID")
            raise RecordsError(
                causes[0]
                + "; if the rows are of different subjects, "
                + if_different
                + ", and if not, pass "
                + if_same
            )


def suspected_levels(records: Records, options: Options) -> tuple[str, ...]:
    """Return the columns that may hold the levels, if none was read as them. One that likely does is refused."""
    if "DV" in options.unused or records.account.headers("DV"):
        return ()
    samples = records.evid == 0
    suspected = []
    for header, role, name in records.account.columns:
        if role or name not in records.others or dialects.is_accounted_for(name):
            continue
        if name in options.columns or name in options.covariates:
            continue
        values = as_numbers(records.others[name])
        filled = ~np.isnan(values)
        written = filled & (values != 0)
        on_samples = (written & samples).any() and not (written & ~samples).any()
        # With EVID, a column that is 0 on dose rows is as likely a program's prediction.
        likely = on_samples and not (records.account.headers("EVID") and (filled & ~samples).any())
        if options.levels_matter and (likely or (filled.mean() > 0.8 and _repeats_the_dose(records, values))):
            raise unread_levels(records, header, name, int(written.argmax()))
        if on_samples or (dialects.is_suspect(name, "DV") and (written & samples).any()):
            suspected.append(name)
    return tuple(suspected)


def _repeats_the_dose(records: Records, values: np.ndarray) -> bool:
    """Say whether every row only repeats its subject's dose, beside ``values`` that vary like levels.

    A column with NONMEM's very name AMT is never taken so.
    """
    headers = [dialects.split_name(header)[0] for header in records.account.headers("AMT")]
    before, after = steps(records, records.is_dose)
    if "AMT" in headers or not records.is_dose.all() or not len(after):
        return False
    is_one_amount = (records.amount[before] == records.amount[after]).all()
    return is_one_amount and (values[before] != values[after]).mean() > 0.8


def check_frequency(records: Records) -> None:
    """Refuse a dose with a FREQUENCY and no other dose near it, since its row may be an order.

    An order has one row for a course of doses, and a record of administrations has one for each dose.
    """
    cells = records.others["FREQUENCY"]
    unit = time_unit(records)
    reach = 2 * per_cell(cells, dialects.hours_between_doses, float)
    reach *= factor("h", unit) if is_like("h", unit) else 1
    single = records.is_dose & (records.addl == 0) & (records.steady == 0)
    alone = single.copy()
    before, after = steps(records, records.is_dose)
    gaps = records.time[after] - records.time[before]
    alone[before] &= gaps > reach[before]
    alone[after] &= gaps > reach[after]
    last_time = records.time[records.offsets[1:] - 1][records.subject_index]
    alone &= last_time - records.time > reach / 2
    unknown = np.isnan(reach) & ~empty_cells(cells) & single
    if unknown.any():  # such a frequency cannot matter if there is a row for another dose of the same order
        words = per_cell(cells, word)
        alike = words[before] == words[after]
        unknown[before[alike]] = unknown[after[alike]] = False
        alone |= unknown
    if alone.any():
        i = int(alone.argmax())
        raise RecordsError(
            records.at(
                i,
                f"FREQUENCY is {shown(records.others['FREQUENCY'][i])}, but no other dose is near; "
                "the row may be an order. Give each dose its row, or use II and ADDL. Only if no other dose was given, "
                "pass " + set_aside("FREQUENCY"),
            )
        )
