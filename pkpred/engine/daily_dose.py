"""The mean amount a day of the schedule that each dose belongs to. docs/methods.md gives the rules.

Rows are first written out dose by dose, so a course has one daily dose however it was charted.
"""

import numpy as np

from pkpred import limits

_LONGEST_CYCLE = 42  # doses: three a day for a fortnight
# Doses are given early or late, so the intervals of one schedule may differ by the lesser of these.
_SLACK = 1 / 12  # of a day
_SHARE = 0.15  # of an interval
_ROUNDING = 1e-3  # of an amount: how far equal ones may differ, as when they come from a pump's rate


def daily_doses(rows: np.ndarray, day: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the times of the doses of the kernels' ``rows``, which are on one clock, and the daily dose from each."""
    resets = np.sort(np.append(rows["time"][(rows["evid"] >= 3) | (rows["steady"] == 1)], np.inf))
    cancelled = resets[np.searchsorted(resets, rows["time"], "right")]
    is_constant = (rows["amount"] == 0) & (rows["rate"] > 0) & (rows["steady"] > 0)
    lengths = np.divide(rows["amount"], rows["rate"], out=rows["duration"].copy(), where=rows["rate"] > 0)
    is_long = is_constant | ((rows["amount"] > 0) & (lengths >= day) & (rows["interval"] == 0))
    is_short = (rows["amount"] > 0) & ~is_long
    times, daily = _daily_from_rows(rows[is_short], cancelled[is_short], day)
    if not is_long.any():
        return times, daily
    infusions = rows[is_long]
    rates = np.divide(
        infusions["amount"], lengths[is_long], out=infusions["rate"].copy(), where=infusions["rate"] <= 0
    )
    ends = np.minimum(infusions["time"] + lengths[is_long], cancelled[is_long])
    all_times = np.union1d(times, infusions["time"])
    all_daily = np.zeros(len(all_times))
    all_daily[np.searchsorted(all_times, times)] = daily
    for start, end, rate in zip(infusions["time"], ends, rates, strict=True):
        all_daily[(all_times == start) | ((start < all_times) & (all_times < end))] = rate * day
    return all_times, all_daily


def _daily_from_rows(rows: np.ndarray, cancelled: np.ndarray, day: float) -> tuple[np.ndarray, np.ndarray]:
    """Write rows out dose by dose, and return the rising times with the daily dose from each.

    An interval states a schedule, so doses at steady state go back, and the last ones go on, far enough to show it.
    """
    if not len(rows):
        return np.empty(0), np.empty(0)
    start = rows["time"]
    interval = rows["interval"]
    step = np.where(interval > 0, interval, 1.0)
    counts = np.minimum(rows["count"], np.maximum(np.ceil((cancelled - start) / step - 1e-9), 1))
    lasts = start + (counts - 1) * step
    goes_on = (interval > 0) & (interval == interval[lasts.argmax()]) & (lasts + interval > lasts.max())
    horizon = np.where(lasts < np.inf, lasts, start).max() + 3 * interval.max()
    counts = np.where(goes_on | (counts == np.inf), np.floor((horizon - start) / step) + 1, counts)
    is_cut_short = (rows["steady"] > 0) & ~goes_on & (counts < 3) & (start - start.min() < interval)
    counts = counts + 2 * is_cut_short
    limits.check(counts.sum(), 4 * limits.DOSES, "doses of one subject from which a daily dose is worked out")
    origin = np.arange(len(rows)).repeat(counts.astype(int))
    numbers = np.arange(len(origin)) - np.searchsorted(origin, origin) - 2 * is_cut_short[origin]
    times, time_index = np.unique((start[origin] + numbers * interval[origin]).round(9), return_inverse=True)
    amounts = np.bincount(time_index, rows["amount"][origin])
    daily = _daily_from_doses(times / day, amounts)
    # Doses that were never given say nothing of the schedules before their own.
    earlier = np.searchsorted(times, start[goes_on].min() - 1e-9) if goes_on.any() else 0
    if earlier:
        is_real = times <= lasts.max() + 1e-9
        daily[:earlier] = _daily_from_doses(times[is_real] / day, amounts[is_real])[:earlier]
    return times, daily


def _daily_from_doses(days: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return the daily dose from each dose on. ``days`` are their times."""
    daily = np.empty(len(days))
    reaches = _reaches(days, amounts)
    first = 0
    cycle = amounts[:0]
    while first < len(days):
        length = int(reaches[:, first].argmax()) + 1
        count = int(reaches[length - 1, first])
        if count:
            cycle = amounts[first : first + length]
            times = days[first : first + count]
            daily[first : first + count] = cycle.sum() / _nominal_period(times[length:] - times[:-length])
        elif (np.abs(cycle - amounts[first]) <= _ROUNDING * cycle).any():
            daily[first] = daily[first - 1]
        else:
            cycle = amounts[:0]
            daily[first] = _mean_over_a_day(days, amounts, first)
        first += count or 1
    return daily


def _reaches(days: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return (lengths, doses) how many doses from each on keep to a cycle of each length; 0 if it is not seen twice."""
    gaps = np.append(np.diff(days), np.nan)
    slack = np.minimum(_SLACK, _SHARE * gaps)
    reaches = np.zeros((max(min(_LONGEST_CYCLE, len(days) // 2), 1), len(days)), np.int32)
    for length in range(1, min(len(reaches), len(days) - 1) + 1):
        differs = np.abs(gaps[length:] - gaps[:-length]) > slack[:-length]
        differs |= np.abs(amounts[length:] - amounts[:-length]) > _ROUNDING * amounts[length:]
        numbers = np.arange(len(differs))
        alike = np.minimum.accumulate(np.where(differs, numbers, len(differs))[::-1])[::-1] - numbers
        reaches[length - 1, :-length] = np.where(alike >= length, alike + length, 0)
        # The interval after the last dose is not seen. Only an even rhythm vouches for it, or else one missed dose
        # would make a cycle of the doses around it.
        if len(days) >= 2 * length and abs(gaps[-1 - length] - gaps[-2]) > slack[-2]:
            reaches[length - 1, -2 * length] = 0
    return reaches


def _nominal_period(periods: np.ndarray) -> float:
    """Return the mean of some periods, in days. If they differ, it was meant to be a whole number of hours."""
    mean = float(periods.mean())
    return round(24 * mean) / 24 if np.ptp(periods) > 1e-6 and mean > 2 * _SLACK else mean


def _mean_over_a_day(days: np.ndarray, amounts: np.ndarray, dose: int) -> float:
    """Return the mean from one dose until the first that is a day later; or, near the end, over the last day."""
    later = int(np.searchsorted(days, days[dose] + 1 - _SLACK))
    earlier = int(np.searchsorted(days, days[-1] - 1 + _SLACK, "right")) - 1
    if later < len(days):
        total = amounts[dose:later].sum()
        span = days[later] - days[dose]
    elif earlier >= 0:
        total = amounts[earlier + 1 :].sum()
        span = days[-1] - days[earlier]
    else:
        total = amounts.sum()
        span = 1.0
    return float(total / (round(span) if abs(span - round(span)) <= _SLACK else span))
