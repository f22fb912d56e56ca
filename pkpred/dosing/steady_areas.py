"""The areas at steady state of many candidates, from one walk.

In a linear model that does not change with time, every dose adds the same area whenever it is given and however
slowly. So the average at steady state is in proportion to the dose rate, whatever the interval.
"""

import math
from collections.abc import Hashable, Iterator, Sequence

from pkpred.dosing.candidates import Candidates, Family
from pkpred.engine.planner import Planner
from pkpred.engine.plans import once_each
from pkpred.forecasting.scenario import Branch


def families_by_route(branch: Branch, candidates: Sequence[Candidates]) -> Iterator[list[int]]:
    """Yield the numbers of families whose areas at steady state differ only by their dose rates."""
    cohort = branch.cohort
    compiled = cohort.compiled
    has_occasions = compiled.occasion_effects and cohort.model.occasion_every is not None
    is_proportional = compiled.linear and compiled.outputs[branch.output].proportional
    if has_occasions or cohort.changing or not is_proportional:
        return
    routes = once_each(
        candidates, lambda i: [_route(family, candidates[i].planner) for family in candidates[i].families]
    )
    numbers: dict[Hashable, list[int]] = {}
    for number, of_subjects in enumerate(zip(*routes, strict=True)):
        if None not in of_subjects:
            numbers.setdefault(of_subjects, []).append(number)
    yield from (alike for alike in numbers.values() if len(alike) > 1)


def _route(family: Family, planner: Planner) -> Hashable:
    """Return when a family's last regimen starts and where its doses go; None unless it alone is kept up."""
    unit = family.unit
    if planner.maintained((*family.lead, unit)) != (unit,):
        return None
    if unit.amount == math.inf and planner.cohort.compiled.dosing:
        return None  # an infusion without end keeps its rate, whatever share of it is bioavailable
    is_infused = bool(unit.rate or unit.duration)
    return unit.start, unit.compartment, is_infused, unit.rate == "model", unit.duration == "model"
