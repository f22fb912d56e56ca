"""Refuses records whose subjects or doses contradict their other columns, or whose levels may have gone unread."""

import numpy as np

from pkpred.errors import RecordsError
from pkpred.reading.options import Options
from pkpred.reading.unread import as_numbers, steps
from pkpred.records import covariates, dialects
from pkpred.records.hints import OTHER_SUBJECT, set_aside
from pkpred.records.records import Records, unread_levels
from pkpred.tables.cells import distinct, empty_cells, per_cell, shown, word

_ANOTHER_SUBJECT = "if these rows are of different subjects, " + OTHER_SUBJECT


def check_subjects(records: Records, options: Options) -> None:
    """A subject has one sex, one date of birth and one of each identifier, and grows no younger."""
    for name, values in records.others.items():
        usual = dialects.covariate(name)
        is_age = usual is not None and usual.name == "AGE" and values.dtype != object
        is_sex = (usual is not None and usual.name == "SEX") or name in covariates.SEXES.values()
        is_id = dialects.has_role(name, "ID") and "ID" not in options.unused and "ID" not in options.columns
        if not (is_age or is_sex or is_id or name == "DOB") or not np.count_nonzero(values != values[0]):
            continue
        before, after = steps(
            records, values > 0 if is_age else ~empty_cells(values)
        )  # 0 and -99 are fillers
        if is_age:
            wrong = (values[after] < 0.98 * values[before]) & (
                records.period[after] == records.period[before]
            )
        else:
            words = per_cell(values, lambda cell: covariates.SEXES.get(word(cell), word(cell)))
            wrong = words[after] != words[before]
        if wrong.any():
            i, j = after[wrong.argmax()], before[wrong.argmax()]
            raise RecordsError(
                records.at(
                    i,
                    f"{name} is {shown(values[i])}, but {shown(values[j])} in "
                    f"{records.row_name(j)}; " + _ANOTHER_SUBJECT,
                )
            )
        if is_id and len(records.ids) == len(records) > len(distinct(values)[1]):
            raise RecordsError(f"every row has an ID of its own, but {name} repeats; " + _ANOTHER_SUBJECT)


def suspected_levels(records: Records, options: Options) -> tuple[str, ...]:
    """If no column was read as the levels: refuses one that looks like them, and returns those that only may be."""
    if "DV" in options.unused or records.account.headers("DV"):
        return ()
    samples, suspected = records.evid == 0, []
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
        if options.levels_matter and (likely or (filled.all() and _repeats_the_dose(records, values))):
            raise unread_levels(records, header, name, int(written.argmax()))
        if on_samples or (dialects.is_suspect(name, "DV") and (written & samples).any()):
            suspected.append(name)
    return tuple(suspected)


def _repeats_the_dose(records: Records, values: np.ndarray) -> bool:
    """Whether a column called Dose only repeats the subject's dose beside each of these values."""
    headers = [dialects.split_name(header)[0] for header in records.account.headers("AMT")]
    before, after = steps(records, records.is_dose)
    if "DOSE" not in headers or not records.is_dose.all() or not len(after):
        return False
    return (records.amount[before] == records.amount[after]).all() and (
        values[before] != values[after]
    ).mean() > 0.8


def check_frequency(records: Records) -> None:
    """An order has one row for a course of doses, and a record of administrations has one for each dose."""
    reach = 2 * per_cell(records.others["FREQUENCY"], dialects.hours_between_doses, float)
    alone = records.is_dose & (records.addl == 0) & (records.steady == 0)
    before, after = steps(records, records.is_dose)
    gaps = records.time[after] - records.time[before]
    alone[before] &= gaps > reach[before]
    alone[after] &= gaps > reach[after]
    alone &= records.time[records.offsets[1:] - 1][records.subject_index] - records.time > reach / 2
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
