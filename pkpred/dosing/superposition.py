"""A whole family of candidates from one simulation, where the model is linear in the doses.

The curve of a candidate is H + size * U: H under the recorded doses and the family's lead, and U under its
unit regimen alone. At steady state H is zero, so areas, levels, peaks and troughs all scale. Over a window,
areas and levels add. The trough does not, but it is the least of a few levels wherever the curve can be
shown not to turn upwards between doses. Whatever does not add is left to be simulated.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pkpred.dosing.candidates import Family, maintained
from pkpred.dosing.measures import Run
from pkpred.dosing.target import Target
from pkpred.forecasting.future import Branch, Future

Values = Callable[[np.ndarray], np.ndarray]  # from sizes (members,) to the measure (members, draws)


@dataclass(frozen=True, eq=False)
class Superposition:
    """For one model and output, over the window ``span`` or, if that is None, at steady state."""

    future: Future
    branch: Branch
    span: tuple[float, float] | None
    _runs: dict[Any, Run] = field(default_factory=dict)
    _latest: dict[Family, Run] = field(default_factory=dict)

    def prepare(self, family: Family, target: Target) -> Values | None:
        """The measure as a function of the size, or None if it has to be simulated for each."""
        compiled, unit = self.branch.cohort.compiled, family.unit
        if (
            not (compiled.linear and compiled.outputs[self.branch.output].proportional)
            or target.measure in ("time_above", "measured")
            or len(family.sizes) < 2
            or not unit.amount
            or (unit.rate is not None and unit.amount < np.inf)  # a larger dose would run for longer
        ):
            return None
        if self.span is None:
            if family.lead and maintained((*family.lead, unit), self.branch.cohort.records) != (unit,):
                return None
            each = self._unit(family).values(target)
            return lambda sizes: sizes[:, None] * each
        if compiled.occasion_effects or any(r.steady_state for r in (*family.lead, unit)):
            return None
        if target.measure in ("peak", "trough"):
            return None
        parts = np.array([self._history(family).values(target), self._unit(family).values(target)])
        return lambda sizes: np.column_stack([np.ones(len(sizes)), sizes]) @ parts

    def _history(self, family: Family) -> Run:
        key = (family.lead, family.unit.start)
        if key not in self._runs:
            self._runs[key] = Run.of(self.future, self.branch, family.plan(0.0), self.span)
        return self._runs[key]

    def _unit(self, family: Family) -> Run:
        if family not in self._latest:
            self._latest.clear()
            self._latest[family] = Run.of(self.future, self._undosed, (family.unit,), self.span)
        return self._latest[family]

    @cached_property
    def _undosed(self) -> Branch:
        """The branch without its recorded doses, nor the changes of covariates before the regimens start."""
        cohort = self.branch.cohort
        if cohort.compiled.occasion_effects:
            return self.branch
        rows = cohort.rows.copy()
        rows["evid"] = 2
        final = rows["period"] == rows["period"][-1]
        past = np.flatnonzero(~final | (rows["time"] < self.branch.planned["time"][0]))
        if len(past) and final[past[-1]]:
            rows["context"][past] = rows["context"][past[-1]]
        return dataclasses.replace(self.branch, cohort=dataclasses.replace(cohort, rows=rows))
