"""An output that only rises or only falls with one amount has its peak and trough where that amount does.

The amount is far cheaper to search for its extremes, and in a linear model it adds up over doses.
"""

import dataclasses
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from pkpred.engine.cohort import Cohort
from pkpred.engine.compiler import compile_amounts, lone_amount
from pkpred.engine.tape import Formula
from pkpred.forecasting.scenario import Branch
from pkpred.model import Model
from pkpred.model.equations import build_equations
from pkpred.model.graph import Node
from pkpred.model.trend import direction, fixed_parts


@dataclass(frozen=True, eq=False)
class Monotone:
    """A branch's output as a function of its amount. ``branch`` is the same with that amount as its output."""

    branch: Branch
    rises: bool
    _formula: Formula
    _amount: str
    _columns: dict[str, np.ndarray]

    @classmethod
    def of(cls, branch: Branch, since: Any) -> "Monotone | None":
        """From the times ``since`` (subjects,) on; None if the output is proportional, or not shown to be monotone."""
        cohort, draws = branch.cohort, branch.draws
        if (
            cohort.compiled.outputs[branch.output].proportional
            or not cohort.compiled.exact
            or cohort.compiled.interpolates
        ):
            return None
        parts = _parts(cohort.model, cohort.compiled.inputs, branch.output)
        if parts is None:
            return None
        value, amount, formula, fixed = parts
        columns = {name: draws.values[:, row].ravel() for row, name in enumerate(draws.names)}
        for name in set(formula.names) - {amount, *columns}:
            if (still := _still(cohort, name, since)) is None:
                return None
            columns[name] = still.repeat(draws.weighting.draws)
        values = fixed(columns, draws.weighting.weights.size)
        if not (sign := direction(value, dict(zip(fixed_parts(value), values, strict=True)))):
            return None
        bare = cohort.run_by(compile_amounts(cohort.model, cohort.compiled.inputs))
        return cls(dataclasses.replace(branch, cohort=bare), sign > 0, formula, amount, columns)

    def __call__(self, amounts: np.ndarray) -> np.ndarray:
        """The output (subjects, draws). Where there is no steady state it is infinite, like any other."""
        values = self._formula({**self._columns, self._amount: amounts.ravel()}, amounts.size)
        return np.where(np.isinf(amounts), np.inf, values.reshape(amounts.shape))


@lru_cache(maxsize=32)
def _parts(model: Model, inputs: tuple[str, ...], output: int) -> tuple[Node, str, Formula, Formula] | None:
    """The output's node, the name of its amount, and formulas for it and for its fixed parts."""
    value = build_equations(model, inputs, interpolated=False).outputs[output].value
    amount = lone_amount(value)
    if amount is None:
        return None
    return (value, str(amount.label), Formula.of([value]), Formula.of(fixed_parts(value)))


def _still(cohort: Cohort, name: str, since: Any) -> np.ndarray | None:
    """(subjects,) a covariate's value; None if it changes for somebody from ``since`` on."""
    records = cohort.records
    if cohort.restarts or cohort.changes_between_rows(name):
        return None
    values, subjects = cohort.covariates[name][cohort.rows["context"]], records.subject_index
    in_force = records.last_row(records.time < np.broadcast_to(since, len(records.ids))[subjects])
    last = values[records.offsets[1:] - 1]
    later = np.arange(len(records)) >= in_force[subjects]
    return last if (values == last[subjects])[later].all() else None
