"""Candidate regimens, in families whose members differ only in the size of their last regimen."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred import limits
from pkpred.errors import PkpredError
from pkpred.records import Records, Regimen, regimen_list

Plan = tuple[Regimen, ...]
MOST_CANDIDATES = 100_000


@dataclass(frozen=True, eq=False)
class Family:
    """The plans ``lead`` then ``unit`` scaled by each of ``sizes``: amounts, or rates of an endless infusion.

    ``positions`` are their places among all candidates.
    """

    lead: Plan
    unit: Regimen
    sizes: np.ndarray
    positions: np.ndarray

    def plan(self, size: float) -> Plan:
        return (*self.lead, resized(self.unit, size))


def size_of(regimen: Regimen) -> float:
    return float(regimen.rate or 0) if regimen.amount == math.inf else regimen.amount


def resized(regimen: Regimen, size: float) -> Regimen:
    if size == size_of(regimen):
        return regimen
    if regimen.amount == math.inf and size:
        return dataclasses.replace(regimen, rate=size)
    return dataclasses.replace(regimen, amount=size)


def start_of(regimen: Regimen, records: Records) -> float:
    return regimen.start if isinstance(regimen.start, float) else float(records.elapsed(regimen.start)[0])


def read_plans(regimens: Any) -> list[Plan]:
    """Candidates, each a `Regimen` or a list of them."""
    given = regimens if isinstance(regimens, list | tuple) else [regimens]
    limits.check(len(given), MOST_CANDIDATES, "candidate regimens")
    plans = [regimen_list(candidate) for candidate in given]
    if not plans or not all(plans):
        raise PkpredError("give at least one regimen, and no empty one; Regimen(0, start=...) gives no doses")
    return plans


def group(plans: Sequence[Plan]) -> list[Family]:
    """Sort plans into families."""
    members: dict[Any, list[int]] = {}
    for position, plan in enumerate(plans):
        last = plan[-1]
        kind = "endless" if last.amount == math.inf else (last.rate, last.amount > 0)
        shape = (last.start, last.every, last.count, last.duration, last.compartment, last.steady_state)
        members.setdefault((plan[:-1], kind, shape), []).append(position)
    families = []
    for positions in members.values():
        *lead, last = plans[positions[0]]
        sizes = np.array([size_of(plans[position][-1]) for position in positions])
        families.append(
            Family(tuple(lead), resized(last, float(last.amount > 0)), sizes, np.array(positions))
        )
    return families


def maintained(plan: Plan, records: Records) -> Plan:
    """The regimens of a plan that repeat, and still run when the last of those starts."""
    repeating = [r for r in plan if r.amount and (r.every or r.amount == math.inf)]
    if len(repeating) < 2:
        return tuple(repeating)
    latest = max(start_of(regimen, records) for regimen in repeating)
    return tuple(
        r for r in repeating if start_of(r, records) + (r.count or math.inf) * (r.every or 1) > latest + 1e-9
    )


def dose_rates(family: Family, records: Records) -> np.ndarray:
    """Each member's amount per time in the long run; or its whole amount, if nothing repeats."""
    kept = maintained((*family.lead, family.unit), records) or (*family.lead, family.unit)
    rates = np.zeros(len(family.sizes))
    for regimen in kept:
        rates += (family.sizes if regimen is family.unit else size_of(regimen)) / (regimen.every or 1)
    return rates
