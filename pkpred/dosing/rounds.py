"""What is given at each turn of a rhythm: the cycle of amounts that a list of doses proves.

A cycle is proved when the doses end by going through it twice. Of several, the one that reaches furthest back
counts, and then the shortest. A dose that was left out, which is None, keeps to any cycle.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pkpred.dosing.given import GivenDose

Slots = Sequence[GivenDose | None]
_PUMPED = 0.1  # how far the amounts of one order differ when they come from a pump's rate and times
_LONGEST_NEW = 4  # the most doses in a round of new amounts that counts when it is seen once


class Repeat(NamedTuple):
    """The last ``reach`` doses repeat a cycle. ``doses`` has the latest of each turn, from the next one on."""

    doses: list[GivenDose]
    reach: int


def round_of(slots: Slots) -> list[GivenDose]:
    """Return the doses of one cycle of amounts, beginning with the next to be repeated; none if none is proved.

    New amounts need not be seen twice where they take the place of a proved cycle, for just one whole round.
    """
    slots = [dose if dose and dose.amount else None for dose in slots]
    latest = _repeat(slots)
    last_cut = len(slots) - max(latest.reach, 1)
    for cut in range(last_cut, max(1, last_cut - _LONGEST_NEW), -1):
        length = len(_repeat(slots[:cut]).doses)
        if length and not latest.doses:
            new = [dose for dose in slots[cut:] if dose]
            return new if len(new) == len(slots) - cut == length else []
        if length > latest.reach:  # what seems to repeat may be a part of that longer cycle
            return []
    return latest.doses


def _repeat(slots: Slots) -> Repeat:
    """Return the cycle that reaches furthest back, or an empty one."""
    best = Repeat([], 0)
    for length in range(1, len(slots) // 2 + 1):
        if best.reach == len(slots):
            break
        by_turn: list[list[GivenDose]] = [[] for _ in range(length)]
        reach = 0
        for dose in reversed(slots):
            of_turn = by_turn[-1 - reach % length]
            if dose and of_turn and not _is_same_order(dose, of_turn[0]):
                break
            of_turn += [dose] if dose else []
            reach += 1
        if reach > best.reach and min(map(len, by_turn)) > 1:
            best = Repeat([of_turn[0] for of_turn in by_turn], reach)
    return best


def _is_same_order(one: GivenDose, other: GivenDose) -> bool:
    """Say whether two doses have the same place and amount, allowing for the scatter of a pump's log."""
    is_pumped = one.length and math.isclose(one.rate, other.rate)
    tolerance = _PUMPED if is_pumped else 1e-6
    return one.state == other.state and math.isclose(one.amount, other.amount, rel_tol=tolerance)
