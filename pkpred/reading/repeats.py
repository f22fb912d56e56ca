"""Doses that fall among the repeats of an earlier row, which they may end or add to."""

import dataclasses

import numpy as np

from pkpred import limits
from pkpred.errors import RecordsError, hint
from pkpred.records.account import tally
from pkpred.records.doubts_of_doses import size_on_clock
from pkpred.records.records import Records
from pkpred.tables.cells import distinct

# Within such a share of the interval a dose may be the repeat itself: of any amount, and of the same amount.
_NEAR = 0.1
_NEAR_IF_EQUAL = 0.24


def with_repeats_settled(records: Records, overlap: str | None) -> Records:
    """Refuse a dose that meets an earlier row's repeats, unless ``overlap`` says that it adds to them or ends them."""
    if overlap == "add" or not np.count_nonzero(records.addl) or np.count_nonzero(records.is_dose) < 2:
        return records
    orders, later, repeats_before = _meetings(records)
    if not len(orders):
        return records
    if overlap is None:
        cause = (
            f"this dose falls among the repeats (ADDL) of {records.row_name(orders[0])}. Mend ADDL, or pass "
        )
        cause += hint("overlap", "replace") + " if such a dose ends the earlier repeats, and "
        raise RecordsError(records.at(later[0], cause + hint("overlap", "add") + " if all were given"))
    addl = records.addl.copy()
    np.minimum.at(addl, orders, repeats_before)
    ended = [
        ("repeats after a new dose", str(records.ids[records.subject_index[i]]), records.addl[i] - addl[i])
        for i in np.unique(orders)
    ]
    account = dataclasses.replace(records.account, left_out=tally([*records.account.counts(), *ended]))
    return dataclasses.replace(records, addl=addl, account=account)


def _meetings(records: Records) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return pairs of a row with repeats and a later one that meets them, and how many repeats come before that.

    Rows with one interval that take turns, as morning and evening doses do, do not meet. Nor does one extra dose
    that lies well between two repeats.
    """
    rows = np.flatnonzero(records.is_dose)
    stretch = (records.subject_index + np.cumsum(records.evid >= 3))[rows]
    places, compartments = distinct(records.compartment[rows])
    # The doses of a line go into one compartment of one subject, with no reset between them.
    line = stretch * len(compartments) + places
    rows = rows[np.argsort(line, kind="stable")]
    line = np.sort(line)
    count = records.addl[rows]
    amount = records.amount[rows]
    every = np.nan_to_num(records.interval[rows] * size_on_clock(records, "II"))
    # One axis for all, on which each line of doses lies far from the next.
    start = records.time[rows] - records.time.min()
    start = start + line * (2 * np.max(start + (count + 1) * every) + 1)
    end = start + count * every

    # Pair each row that has repeats (an order) with every later dose up to its last repeat.
    next_dose = np.arange(1, len(rows) + 1)
    reach = np.where(
        end > start, np.searchsorted(start, end + _NEAR_IF_EQUAL * every, "right") - next_dose, 0
    )
    limits.check(reach.sum(), limits.SPREAD_CELLS, "pairs of a dose and the repeats that it falls among")
    order = np.arange(len(rows)).repeat(reach)
    later = np.arange(len(order)) + (next_dose - (reach.cumsum() - reach)).repeat(reach)

    # Keep the pairs whose later dose falls on a repeat, or begins a new order among the repeats.
    interval = every[order]
    offset = ((start[later] - start[order]) / interval).round(6)
    nearest = offset.round()
    tolerance = np.where(amount[later] == amount[order], _NEAR_IF_EQUAL, _NEAR)
    repeated = (count[later] > 0) | (records.steady[rows][later] == 1)
    on_a_repeat = (nearest >= 1) & (np.abs(offset - nearest) <= np.where(repeated, _NEAR, tolerance))
    goes_on = _has_near(start, start[later] + interval, _NEAR * interval)  # as rows, with the same interval
    same_rhythm = np.where(repeated, np.isclose(every[later], interval), goes_on)
    has_its_turn = (offset < 1) | _has_near(np.sort(end), start[later] - interval, _NEAR * interval)
    has_its_turn |= np.isin(later, later[on_a_repeat & same_rhythm])
    new_order = (repeated | goes_on) & (offset > 0) & (offset < count[order]) & ~(same_rhythm & has_its_turn)
    meets = new_order | (on_a_repeat & ~(repeated & same_rhythm & (offset < 1)))
    meets &= records.steady[rows][later] != 2
    repeats_before = np.where(on_a_repeat, nearest - 1, np.floor(offset)).astype(np.int32)
    return rows[order[meets]], rows[later[meets]], repeats_before[meets]


def _has_near(ascending: np.ndarray, times: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Say for each of the times whether some value lies within its margin."""
    return np.searchsorted(ascending, times + margins, "right") > np.searchsorted(ascending, times - margins)
