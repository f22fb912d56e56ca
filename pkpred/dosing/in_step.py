"""Turning the cycles that a search tries, so that doses keep their days and their times of day."""

import dataclasses
from collections.abc import Sequence
from itertools import product

import numpy as np

from pkpred.dosing.present import Present
from pkpred.dosing.search import Search
from pkpred.engine.sessions import Sessions
from pkpred.records.cycles import doses_within, turned


def in_step(search: Search, present: Present, sessions: Sequence[Sessions]) -> Search:
    """Return the search with its cycles turned to go on from the doses so far, and to keep to any ``sessions``."""
    cycles = [cycle for cycle in search.intervals if isinstance(cycle, tuple)]
    due = present.next_dose(present.every or 0.0)
    turn = _turn_of_sessions(cycles, present, sessions)
    if turn is None and cycles:
        turn = _turn_of_intervals(cycles, present, due)
    return turned_search(search, _turn_of_amounts(search, present, due) if turn is None else turn)


def _turn_of_sessions(
    cycles: list[tuple[float, ...]], present: Present, sessions: Sequence[Sessions]
) -> int | None:
    """Return the turn at which one of the cycles matches some sessions from the next dose on; None if none does."""
    for cycle, series in product(cycles, sessions):
        passed = doses_within(series.every, present.time + min(series.every) / 2 - series.start)
        coming = turned(series.every, int(passed))
        for turn in range(len(cycle)):
            if turned(cycle, turn) == coming:
                return turn
    return None


def _turn_of_intervals(cycles: list[tuple[float, ...]], present: Present, due: float) -> int | None:
    """Return the turn at which one of the cycles is the present one, or follows on from the last doses.

    Where several turns would, the first dose is taken to have begun the cycle.
    """
    coming = present.intervals_from(due)
    doses = len(present.gaps) + 1
    for cycle, step in product(cycles, range(max(map(len, cycles)))):
        turn = (doses + step) % len(cycle)
        if turned(cycle, turn) == coming or present.leads_into(turned(cycle, turn)):
            return turn
    return None


def _turn_of_amounts(search: Search, present: Present, due: float) -> int:
    """Return the turn that puts the larger amounts where the present cycle has them."""
    coming = np.array(present.amounts_from(due))
    cycles = [cycle for cycle in search.amount_cycles if len(cycle) == len(coming)]
    if not cycles:
        return 0
    agreement = [sum(coming @ turned(cycle, turn) for cycle in cycles) for turn in range(len(coming))]
    return int(np.argmax(np.round(agreement / np.max(agreement), 9)))


def turned_search(search: Search, count: int) -> Search:
    """Return the search as it goes on after some doses. Amounts turn too, since one may suit the longer interval."""
    intervals = [turned(cycle, count) for cycle in search.intervals]
    amount_cycles = tuple(turned(cycle, count) for cycle in search.amount_cycles)
    if (intervals, amount_cycles) == (search.intervals, search.amount_cycles):
        return search  # subjects with the same search share their candidates
    return dataclasses.replace(search, intervals=intervals, amount_cycles=amount_cycles)
