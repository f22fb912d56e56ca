"""An output that is a formula of one amount, such as a level in whole blood or an effect.

In a linear model the amount adds up over doses, though the output does not. If the output only rises or only falls with
the amount, it has its peak and trough where the amount does, and that is far cheaper to search.
"""

import dataclasses
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.cohort import Cohort
from pkpred.engine.compiler import compile_amounts, lone_amount
from pkpred.engine.tape import Formula
from pkpred.forecasting.scenario import Branch
from pkpred.model import Model
from pkpred.model.calculus import gaps
from pkpred.model.equations import build_equations
from pkpred.model.graph import Node
from pkpred.model.trend import direction, fixed_parts


@dataclass(frozen=True, eq=False)
class LoneAmount:
    """A branch's output as a function of its amount.

    Attributes
    ----------
    branch : the same branch, with that amount as its output.
    direction : 1 if the output rises with the amount in every draw, -1 if it falls, and 0 if neither can be shown.
    is_smooth : whether it is free of conditions and corners.
    program, parts : the formula, which reads the amount and then these (parts, subjects × draws).
    """

    branch: Branch
    direction: int
    is_smooth: bool
    program: kernels.Program
    parts: np.ndarray

    @classmethod
    def of(cls, branch: Branch, since: Any) -> "LoneAmount | None":
        """Return a branch's output as a function of its amount, from the times ``since`` (subjects,) on.

        The result is None if the output is proportional to the amount, or reads anything else that moves.
        """
        cohort = branch.cohort
        draws = branch.draws
        compiled = cohort.compiled
        if compiled.outputs[branch.output].proportional or compiled.interpolates:
            return None
        if not (compiled.exact or compiled.linear):
            return None
        form = _output_formula(cohort.model, compiled.inputs, branch.output)
        if form is None or any(map(cohort.changes_between_rows, form.fixed.names)):
            return None
        columns = {name: draws.values[:, row].ravel() for row, name in enumerate(draws.names)}
        for name in set(form.fixed.names) - set(columns):
            if (covariate := still_covariate(cohort, name, since)) is None:
                return None
            columns[name] = covariate.repeat(draws.weighting.draws)
        nodes = fixed_parts(form.value)
        values = form.fixed(columns, draws.weighting.weights.size)
        amounts_cohort = cohort.run_by(compile_amounts(cohort.model, compiled.inputs))
        return cls(
            dataclasses.replace(branch, cohort=amounts_cohort),
            direction(form.value, dict(zip(nodes, values, strict=True))),
            form.is_smooth,
            form.program,
            values[[node.constant is None for node in nodes]],
        )

    def __call__(self, amounts: np.ndarray) -> np.ndarray:
        """Return the output (subjects, draws) at some amounts. It is infinite where there is no steady state."""
        values = np.empty((1, amounts.size))
        self.program.evaluate(np.vstack([amounts.ravel(), self.parts]), values)
        values[0, np.isinf(amounts).ravel()] = np.inf
        return values.reshape(amounts.shape)

    def at_times(self, amounts: np.ndarray) -> np.ndarray:
        """Return the output (rows, times, draws). The rows are the subjects, or else are all of a lone subject."""
        draws = self.parts.shape[1]
        by_time = np.ascontiguousarray(amounts.swapaxes(0, 1))
        outputs = np.array([self(row) for row in by_time.reshape(-1, draws)])
        return outputs.reshape(by_time.shape).swapaxes(0, 1)

    def amounts_at(self, levels: np.ndarray, most: np.ndarray) -> np.ndarray:
        """Return the amounts (levels, draws) at which a lone subject's monotone output crosses some ``levels``.

        They are found by bisection between 0 and the ``most`` (draws,). Where the output has crossed a level before
        there is any amount, the result is negative.
        """

        def has_crossed(amounts: np.ndarray) -> np.ndarray:
            return (self.at_times(amounts[None])[0] > levels) == (self.direction > 0)

        if not len(levels):
            return levels
        low = np.zeros(levels.shape)
        for halvings in range(1, 53):
            middle = low + most * 0.5**halvings
            low = np.where(has_crossed(middle), low, middle)
        return np.where(has_crossed(np.zeros(levels.shape)), -1.0, low)


class _OutputFormula(NamedTuple):
    """An output's ``value``, a formula for its ``fixed`` parts, and its ``program`` from the amount and those."""

    value: Node
    fixed: Formula
    program: kernels.Program
    is_smooth: bool


@lru_cache(maxsize=32)
def _output_formula(model: Model, inputs: tuple[str, ...], output: int) -> _OutputFormula | None:
    """Compile an output as a formula of the one amount that it reads; None if it is no such formula."""
    equations = build_equations(model, inputs, interpolated=False)
    value = equations.outputs[output].value
    amount = lone_amount(value)
    if amount is None:
        return None
    fixed = fixed_parts(value)
    formula = Formula.of([value], [amount, *(node for node in fixed if node.constant is None)])
    return _OutputFormula(value, Formula.of(fixed), formula.program, not gaps(equations.graph, [value]))


def still_covariate(cohort: Cohort, name: str, since: Any) -> np.ndarray | None:
    """Return a covariate's value (subjects,); None if it changes for somebody from ``since`` on."""
    records = cohort.records
    if cohort.restarts:
        return None
    values = cohort.covariates[name][cohort.rows["context"]]
    subjects = records.subject_index
    in_force = records.last_row(records.time < np.broadcast_to(since, len(records.ids))[subjects])
    last = values[records.offsets[1:] - 1]
    later = np.arange(len(records)) >= in_force[subjects]
    return last if (values == last[subjects])[later].all() else None
