"""A subject's candidate regimens, in families whose members differ only in the size of their last regimen."""

import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pkpred import limits
from pkpred.dosing.criteria import Criterion
from pkpred.engine.planner import Plan, Planner
from pkpred.errors import PkpredError
from pkpred.quantities import Units
from pkpred.records import Regimen, regimen_list
from pkpred.records.cycles import mean_of

MOST_CANDIDATES = 100_000


@dataclass(frozen=True, eq=False)
class Family:
    """Candidates that differ only in the size of their last regimen.

    Attributes
    ----------
    lead : the regimens that come before it, such as a loading dose or a hold.
    unit : the last regimen, at a size of 1.
    sizes : what each member scales it by: a mean amount, or the rate of an endless infusion.
    positions : the members' places among all candidates.
    """

    lead: Plan
    unit: Regimen
    sizes: np.ndarray
    positions: np.ndarray
    _plans: dict[float, Plan] = dataclasses.field(default_factory=dict)

    def plan(self, size: float) -> Plan:
        """Return the plan of one size.

        It is the same object each time, so that subjects who choose it share the work.
        """
        if size not in self._plans:
            self._plans[size] = (*self.lead, resized(self.unit, size))
        return self._plans[size]

    @property
    def schedule(self) -> Hashable:
        """A key that is equal for families whose doses are given at the same times and into the same compartment."""
        unit = self.unit
        return self.lead, unit.start, unit.every, unit.count, unit.compartment, unit.amount == math.inf

    def adds_up(self, planner: Planner, *, steady: bool) -> bool:
        """Say whether, in a linear model, the members' curves differ only by multiples of the unit's curve.

        With ``steady`` they are judged at steady state, and otherwise over a window.
        """
        unit = self.unit
        plan = (*self.lead, self.unit)
        if len(self.sizes) < 2 or not unit.amount or (unit.amount != math.inf and planner.has_set_rate(unit)):
            return False  # at a fixed rate, a larger dose would run for longer
        if steady:
            return not self.lead or planner.maintained(plan) == (unit,)
        return not any(regimen.steady_state for regimen in plan)

    def dose_rates(self, planner: Planner) -> np.ndarray:
        """Return each member's amount per time in the long run; or its whole amount, if nothing repeats."""
        plan = (*self.lead, self.unit)
        rates = np.zeros(len(self.sizes))
        for regimen in planner.maintained(plan) or plan:
            sizes = self.sizes if regimen is self.unit else size_of(regimen)
            rates += sizes / (mean_of(regimen.every) or 1)
        return rates


@dataclass(frozen=True, eq=False)
class Candidates:
    """The families to try for one subject, and the criteria to judge them by.

    ``loaded`` has, by position, the plans that were given a loading dose after they were judged at steady state.
    """

    families: Sequence[Family]
    criteria: Sequence[Criterion]
    planner: Planner
    loaded: Mapping[int, Plan] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _count(self) -> int:
        return sum(len(family.sizes) for family in self.families)

    @cached_property
    def shape(self) -> Hashable:
        """A key that is equal for subjects whose candidates can be scored together."""
        kinds = sorted({criterion.span is None for criterion in self.criteria})
        families = []
        for family in self.families:
            adds_up = [family.adds_up(self.planner, steady=steady) for steady in kinds]
            families.append((family.positions.tobytes(), *adds_up, any(adds_up) and family.sizes.tobytes()))
        spans = [criterion.span for criterion in self.criteria]
        return (*families, *((span is None, spans.index(span)) for span in spans))

    @cached_property
    def _members(self) -> np.ndarray:
        """The number of each candidate's family, and the candidate's size, as (2, candidates)."""
        members = np.empty((2, len(self)))
        for number, family in enumerate(self.families):
            members[0, family.positions] = number
            members[1, family.positions] = family.sizes
        return members

    def member(self, position: int) -> tuple[Family, float]:
        """Return the family and the size of the candidate at a position."""
        number, size = self._members[:, position].tolist()
        return self.families[int(number)], size

    def sizes_like(self, family: Family) -> np.ndarray:
        """Return all the sizes that are tried on a family's schedule, however long each dose takes to give."""
        return np.concatenate([other.sizes for other in self.families if other.schedule == family.schedule])

    def plan(self, position: int) -> Plan:
        family, size = self.member(position)
        return self.loaded.get(position) or family.plan(size)

    @cached_property
    def dose_rates(self) -> np.ndarray:
        """Each candidate's amount per time in the long run."""
        rates = np.empty(len(self))
        for family in self.families:
            rates[family.positions] = family.dose_rates(self.planner)
        return rates

    @cached_property
    def intervals(self) -> np.ndarray:
        """The mean interval of each candidate's last regimen; 0 if it has none."""
        by_family = np.array([mean_of(family.unit.every) for family in self.families])
        return by_family[self._members[0].astype(int)]

    def instead(self, plans: Sequence[Plan], criteria: Sequence[Criterion] | None = None) -> "Candidates":
        """Return other plans as the same subject's candidates, with the same criteria unless others are given."""
        return Candidates(group(plans), criteria or self.criteria, self.planner)


def size_of(regimen: Regimen) -> float:
    """Return a regimen's mean amount, or its rate if it runs without end."""
    return float(regimen.rate or 0) if regimen.amount == math.inf else mean_of(regimen.amount)


def _proportions(regimen: Regimen) -> Hashable:
    """Return what regimens of different sizes share: the ratios of a cycle's amounts, or that they have no end."""
    if not isinstance(regimen.amount, tuple):
        return regimen.amount == math.inf
    return tuple(round(amount / max(regimen.amount), 10) for amount in regimen.amount)


def resized(regimen: Regimen, size: float) -> Regimen:
    """Return a regimen with another size. A cycle keeps its proportions."""
    if size == size_of(regimen):
        return regimen
    if regimen.amount == math.inf and size:
        return dataclasses.replace(regimen, rate=size)
    if not isinstance(regimen.amount, tuple):
        return dataclasses.replace(regimen, amount=size)
    amounts = [amount * size / size_of(regimen) for amount in regimen.amount]
    if size != 1:  # a unit keeps every digit, so that it scales back to the amounts as they were written
        amounts = [float(f"{amount:.13g}") for amount in amounts]
    return dataclasses.replace(regimen, amount=amounts)


def earliest(families: Sequence[Family], planner: Planner) -> Regimen:
    """Return the regimen that starts first in any of the families."""
    return min((regimen for family in families for regimen in (*family.lead, family.unit)), key=planner.start)


def read_plans(regimens: Any, units: Units | None = None) -> list[Plan]:
    """Check the candidates that a user gave, each a `Regimen` or a list of them, and return them as plans."""
    candidates = regimens if isinstance(regimens, list | tuple) else [regimens]
    limits.check(len(candidates), MOST_CANDIDATES, "candidate regimens")
    plans = [regimen_list(candidate, units) for candidate in candidates]
    if not plans or not all(plans):
        raise PkpredError("give at least one regimen, and no empty one; Regimen(0, start=...) gives no doses")
    return plans


def group(plans: Sequence[Plan]) -> list[Family]:
    """Sort plans into families."""
    members: dict[Any, list[int]] = {}
    for position, plan in enumerate(plans):
        last = plan[-1]
        kind = "endless" if last.amount == math.inf else (last.rate, last.amount != 0, last.pumped)
        shape = (last.start, last.every, last.count, last.duration, last.compartment, last.steady_state)
        members.setdefault((plan[:-1], kind, shape, _proportions(last)), []).append(position)
    families = []
    for positions in members.values():
        *lead, last = plans[positions[0]]
        sizes = np.array([size_of(plans[position][-1]) for position in positions])
        families.append(
            Family(tuple(lead), resized(last, float(last.amount != 0)), sizes, np.array(positions))
        )
    return families


def loading_dose(plan: Plan) -> float:
    """Return the amount of the single doses that come before a plan's last regimen."""
    return sum(regimen.amount for regimen in plan[:-1] if regimen.every is None)
