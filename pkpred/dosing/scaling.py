"""Where a steady state is in proportion to the size of its doses, so that one walk serves all sizes.

A model that reads ``dose`` often pads it with a small number, as in ``log(F * dose + 1e-5)``. That spoils the
proportion, unless the dose is large beside the padding.
"""

from functools import lru_cache

import numpy as np

from pkpred.dosing.lone_amount import still_covariate
from pkpred.engine.schedule import Schedule
from pkpred.engine.tape import Formula
from pkpred.forecasting.scenario import Branch, Scenario
from pkpred.model import Model
from pkpred.model.dose_scaling import padded_doses
from pkpred.model.equations import build_equations

_NEGLIGIBLE = 0.2  # of rtol, for all the padding of a dose


def scales_with_doses(branch: Branch) -> bool:
    """Say whether a branch's output is in proportion to the size of all doses, but for any padding of ``dose``."""
    cohort = branch.cohort
    compiled = branch.cohort.compiled
    if compiled.linear:
        return compiled.outputs[branch.output].proportional
    return compiled.reads_dose and _padding_formula(cohort.model, compiled.inputs, branch.output) is not None


def dose_sizes(branch: Branch) -> tuple[np.ndarray, np.ndarray]:
    """Return each subject's least and greatest planned dose, or endless rate. The greatest is 0 if there is none."""
    planned = branch.planned
    sizes = np.where((planned["interval"] > 0) & (planned["amount"] > 0), planned["amount"], planned["rate"])
    count = len(branch.shares)
    if planned["subject"][0] < 0:  # all subjects share one plan
        least = np.full(count, sizes.min(where=sizes > 0, initial=np.inf))
        return least, np.full(count, sizes.max(initial=0))
    least = np.full(count, np.inf)
    greatest = np.zeros(count)
    np.minimum.at(least, planned["subject"][sizes > 0], sizes[sizes > 0])
    np.maximum.at(greatest, planned["subject"], sizes)
    return least, greatest


def has_negligible_padding(
    scenario: Scenario, branch: Branch, schedule: Schedule, doses: np.ndarray
) -> np.ndarray:
    """Say for each subject whether the padding of such ``doses`` (subjects,) cannot matter, on any draw or occasion.

    It then changes what each dose delivers by a small share of rtol, and so no level by more.
    """
    cohort = branch.cohort
    compiled = branch.cohort.compiled
    layout = schedule.layout
    formula = _padding_formula(cohort.model, compiled.inputs, branch.output)
    assert formula is not None
    columns = {"dose": doses[:, None, None]}
    for name in set(formula.names) - {"dose", *compiled.inputs, *compiled.occasion_effects}:
        covariate = (
            None if cohort.changes_between_rows(name) else still_covariate(cohort, name, scenario.starts)
        )
        if covariate is None:
            return np.zeros(len(doses), bool)
        columns[name] = covariate[:, None, None]
    if set(formula.names) & set(cohort.model.drift.names) or cohort.drawn_ages:
        return np.zeros(len(doses), bool)
    is_negligible = np.ones(len(doses), bool)
    for draws in branch.draws.slices(layout) if formula.size else ():
        columns |= {name: draws.values[:, None, row] for row, name in enumerate(draws.names)}
        if set(formula.names) & set(compiled.occasion_effects):
            effects = layout.occasion_part(draws.inputs(schedule, scenario.seed))
            columns |= zip(compiled.occasion_effects, np.moveaxis(effects, 2, 0), strict=True)
        values = np.broadcast_arrays(*(columns[name] for name in formula.names))
        flat = {name: column.ravel() for name, column in zip(formula.names, values, strict=True)}
        with np.errstate(all="ignore"):
            shares = np.abs(formula(flat | {"dose": 0}, values[0].size) / formula(flat, values[0].size))
        worst = shares.sum(axis=0).reshape(len(doses), -1).max(axis=1)
        is_negligible &= worst <= _NEGLIGIBLE * cohort.model.solver.rtol
    return is_negligible


@lru_cache(maxsize=32)
def _padding_formula(model: Model, inputs: tuple[str, ...], output: int) -> Formula | None:
    """Return a formula for the padded doses that an output reads; None if it would not scale even unpadded."""
    equations = build_equations(model, inputs, interpolated=model.covariate_carry == "linear")
    padded = padded_doses(equations, output)
    return None if padded is None else Formula.of(padded)
