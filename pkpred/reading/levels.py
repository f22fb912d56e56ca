"""The measured levels of a table: their values, censoring and outputs."""

import re

import numpy as np

from pkpred.errors import PkpredError, hint
from pkpred.reading.columns import Columns
from pkpred.reading.quantities import in_one_unit
from pkpred.records.codes import WRITTEN_DVID
from pkpred.records.hints import read_as, set_aside
from pkpred.tables.cells import NOT_A_NUMBER, ParsedNumbers, parse_cell, per_cell, word
from pkpred.units import convert

_BELOW_LIMIT = re.compile(r"<? ?(?:blq|bql|bloq|blloq|lloq|loq)(?: ?\(?<? ?\(?([\d.,]+)\)?)?", re.IGNORECASE)


def read_levels(
    columns: Columns, parsed: ParsedNumbers, observed: np.ndarray, dose: np.ndarray, time: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the fields ``level``, ``censor`` and ``bound`` of `Records`. Only ``observed`` rows can be levels."""
    level = parsed.values
    bound = np.full(len(columns), np.nan)
    censor = np.zeros(len(level), dtype=np.int32) if parsed.censor is None else parsed.censor
    if "DV" not in columns:
        return {"level": level, "censor": censor, "bound": bound}
    columns.used |= {"DV", "LLOQ"} & columns.cells.keys()
    zero_is_filler = (level[dose] == 0).any() and "EVID" not in columns and "MDV" not in columns
    below = _read_words(columns, parsed, censor, observed)
    level[~observed] = np.nan
    level = in_one_unit(columns, "DV", parsed, observed)

    if "CENS" in columns:
        censor = _with_stated_censoring(columns, level, censor, observed)
    if "BLQ" in columns:
        cause = "it must be 1 for a level below the limit, or else 0"
        flagged = columns.codes("BLQ", (0, 1), cause, observed) == 1
        columns.refuse(flagged & (censor < 0), "BLQ", "the level is also marked as above a limit")
        if "LLOQ" not in columns and _hold_the_limit(level[flagged], level[~flagged & (censor == 0)]):
            censor[flagged] = 1
        below |= flagged & (censor == 0)
    if below.any() or censor.any() or "LLOQ" in columns:
        censor[_put_limits(columns, level, censor, below, zero_is_filler)] = 1
    censor[~observed] = 0
    _check_code(columns, level, censor)
    if zero_is_filler:
        _check_filler(columns, (level == 0) & (censor == 0), dose, time)
    if "LIMIT" in columns and censor.any():
        bound = np.where(censor != 0, _read_limits(columns, "LIMIT", censor != 0), np.nan)
        cause = "it is the far end of a censored level's interval, so it must lie beyond DV; "
        cause += "if the column means something else, pass " + set_aside("LIMIT")
        columns.refuse((level - bound) * censor <= 0, "LIMIT", cause)
    return {"level": level, "censor": censor, "bound": bound}


def _with_stated_censoring(
    columns: Columns, level: np.ndarray, censor: np.ndarray, observed: np.ndarray
) -> np.ndarray:
    """Return ``censor`` with the codes of the column CENS, which must agree with the signs in DV and with LLOQ."""
    cause = "it must be 0, 1 (the level is below DV) or -1 (above)"
    stated = columns.codes("CENS", (-1, 0, 1), cause, observed)
    columns.refuse(stated * censor < 0, "CENS", "the sign in DV says the opposite")
    flagged = (stated == 1) & (censor == 0) & (level > 0)
    if "LLOQ" in columns and flagged.any():
        cause = "a censored level holds its limit, but LLOQ is higher. If DV is only a filler, pass "
        cause += read_as("BLQ", columns.written("CENS")) + ", and if it is the limit, " + set_aside("LLOQ")
        columns.refuse(flagged & (level < 0.99 * _read_limits(columns, "LLOQ", flagged)), "DV", cause)
    return np.where(np.abs(stated) == 1, stated, censor).astype(np.int32)


def _read_words(
    columns: Columns, parsed: ParsedNumbers, censor: np.ndarray, observed: np.ndarray
) -> np.ndarray:
    """Read such cells as "BQL<0.05" into ``parsed`` and ``censor``, and mark the rows that say BLQ with no limit."""
    below = np.zeros(len(columns), bool)
    if parsed.problems is None:
        return below
    for i in np.flatnonzero((parsed.problems != "") & observed):
        cell = str(columns.cells["DV"][i]).strip()
        match = _BELOW_LIMIT.fullmatch(cell)
        if not match:
            cause = parsed.problems[i]
            if cause == NOT_A_NUMBER:
                number = re.match(r"\d+(\.\d+)?(?![\d.,])", cell)  # as in "25.1 (H)"
                meant = float(number[0]) if number else None
                cause += (
                    f', or a limit such as "<2"; if it means {number[0] if number else "no level"}, pass '
                )
                cause += hint("codes", {"DV": {cell[:80]: meant}})
            columns.fail(i, "DV", cause)
        parsed.values[i] = parse_cell(match[1], columns.decimal)[0]
        below[i] = np.isnan(parsed.values[i])
        censor[i] = not below[i]
    return below


def _hold_the_limit(flagged: np.ndarray, measured: np.ndarray) -> bool:
    """Say whether the flagged levels all hold one value, from which the measured ones run on without a gap."""
    if len(flagged) < 2 or np.ptp(flagged) != 0:
        return False
    return bool(flagged[0] <= np.nanmin(measured, initial=np.inf) < 1.1 * flagged[0])


def _read_limits(columns: Columns, name: str, rows: np.ndarray) -> np.ndarray:
    """Return a column of limits, such as LLOQ, in the unit of the levels. It is all NaN if the table lacks it."""
    if name not in columns:
        return np.full(len(columns), np.nan)
    parsed = columns.parse(name)
    columns.check(name, parsed, rows)
    columns.used.add(name)
    values = in_one_unit(columns, name, parsed, rows)
    if name not in columns.units:
        return values
    try:
        return convert(values, columns.units[name], columns.units.setdefault("DV", columns.units[name]))
    except PkpredError as error:
        columns.fail(int(rows.argmax()), name, str(error))


def _put_limits(
    columns: Columns, level: np.ndarray, censor: np.ndarray, below: np.ndarray, zero_is_filler: bool
) -> np.ndarray:
    """Put LLOQ in place of levels that are known only to be below it, and return their rows.

    Those are the ``below`` rows, censored ones with no limit of their own, and a 0 where there is a limit.
    """
    on_log_scale = bool(np.count_nonzero(level < 0))
    zero = (level == 0) & (not on_log_scale)
    needed = below | ((censor == 1) & (np.isnan(level) | zero))
    columns.refuse((censor == -1) & np.isnan(level), "DV", "a censored level needs its limit here")
    if not (needed | zero).any():
        return needed
    limit = _read_limits(columns, "LLOQ", needed)
    unknown = needed & ~(np.isfinite(limit) & (on_log_scale | (limit > 0)))
    if unknown.any():
        cause = 'a censored level needs its limit: write the limit, as in "<2", or pass '
        cause += hint("fill", {"LLOQ": 2})
        if "BLQ" in columns and (level[unknown] > 0).all():
            cause += ", or " + read_as("CENS", columns.header("BLQ")) + " if DV holds the limit"
        if "BLQ" in columns:
            cause += ", or " + set_aside("BLQ") + " if that column is no flag"
        columns.refuse(unknown, "DV", cause)
    if not zero_is_filler:
        needed |= zero & (limit > 0)
    level[needed] = limit[needed]
    return needed


def _check_code(columns: Columns, level: np.ndarray, censor: np.ndarray) -> None:
    """Refuse a whole negative number that recurs among levels that are otherwise positive, since it is a code."""
    negative = (level < 0) & (censor == 0)
    if np.count_nonzero(negative) < 2:
        return
    code = level[negative][0]
    if np.ptp(level[negative]) == 0 and code % 1 == 0:
        cause = "it recurs, so it may be a code. Pass " + hint("codes", {"DV": {int(code): None}})
        cause += (
            " if it means no level, and "
            + hint("codes", {"DV": {int(code): "BLQ"}})
            + " if one below the limit"
        )
        columns.refuse(negative, "DV", cause)


def _check_filler(columns: Columns, zero: np.ndarray, dose: np.ndarray, time: np.ndarray) -> None:
    """Refuse a level of 0 after a subject's first dose, in a table whose dose rows use 0 for no level."""
    first_dose = np.full(len(columns.ids), np.inf)
    np.minimum.at(first_dose, columns.subject[dose], time[dose])
    cause = "on the dose rows 0 stands for no level, so it may here too. Add a column MDV, or pass "
    cause += hint("codes", {"DV": {0: None}}) + " if 0 is never a level"
    columns.refuse(zero & (time > first_dose[columns.subject]), "DV", cause)


def read_outputs(columns: Columns, measured: np.ndarray) -> np.ndarray:
    """Return each row's label of DVID. If the levels' outputs are counted from 0, every number gets 1 added."""
    outputs = columns.labels("DVID")
    if "DVID" in columns and (measured & (outputs != "")).any():
        zero = per_cell(columns.cells["DVID"], word) == "0"
        if (zero & measured).any():
            shifted = per_cell(outputs, lambda label: label + 1 if isinstance(label, int) else label)
            return np.where(zero, 1, shifted)
    return outputs


def written_outputs(columns: Columns, sampled: np.ndarray) -> dict[str, np.ndarray]:
    """Return the codes of DVID as one more column if a sample's code is 0, which `read_outputs` does not keep."""
    if "DVID" not in columns:
        return {}
    zero = per_cell(columns.cells["DVID"], word) == "0"
    if not (zero & sampled).any():
        return {}
    codes = per_cell(columns.labels("DVID"), lambda label: label if isinstance(label, int) else np.nan, float)
    return {WRITTEN_DVID: np.where(zero, 0.0, codes)}
