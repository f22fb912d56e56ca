"""Amounts that follow from covariates, such as "15 * WT"."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkpred.engine.cohort import Cohort
from pkpred.engine.covariate_expressions import covariate_expression
from pkpred.engine.planner import Plan, Planner
from pkpred.engine.plans import Plans, once_each
from pkpred.errors import Place, RecordsError, at
from pkpred.forecasting.what_if import Changes, Supposed, latest_values
from pkpred.inference.batch import Batch
from pkpred.records import Regimen
from pkpred.records.cycles import turns
from pkpred.records.regimen import rounded


def follows_covariates(plan: Plan) -> bool:
    return any(isinstance(amount, str) for regimen in plan for amount in turns(regimen.amount))


def of_unit_size(plan: Plan) -> Plan:
    """With 1 for each amount that follows from covariates."""
    return tuple(
        _with_amounts(
            regimen, [1.0 if isinstance(amount, str) else amount for amount in turns(regimen.amount)]
        )
        for regimen in plan
    )


def _with_amounts(regimen: Regimen, amounts: Sequence[float]) -> Regimen:
    if not follows_covariates((regimen,)):
        return regimen
    return dataclasses.replace(regimen, amount=amounts, round_to=None)


def _starts(cohort: Cohort, regimen: Regimen) -> np.ndarray:
    count = len(cohort.records.ids)
    if isinstance(regimen.start, float):
        return np.full(count, regimen.start)
    return np.array([Planner(cohort, subject).start(regimen) for subject in range(count)])


def amounts_of(cohort: Cohort, regimen: Regimen, changes: Sequence[Changes] = ()) -> np.ndarray:
    """Return each subject's amounts (subjects, turns), from the covariates, recorded or supposed, at the start."""
    return np.column_stack([_amount_of(cohort, regimen, amount, changes) for amount in turns(regimen.amount)])


def _amount_of(
    cohort: Cohort, regimen: Regimen, amount: float | str, changes: Sequence[Changes]
) -> np.ndarray:
    records = cohort.records
    if not isinstance(amount, str):
        return np.full(len(records.ids), amount)
    formula, starts = covariate_expression(amount, "regimen: amount"), _starts(cohort, regimen)
    columns = latest_values(cohort, formula.names, starts, changes, f"regimen: the amount {amount}")
    exact = formula(columns, len(starts))[0]
    return rounded_doses(exact, regimen.round_to, records.ids, f"the amount {amount}")


def rounded_doses(exact: np.ndarray, round_to: float | None, ids: Sequence[Any], what: str) -> np.ndarray:
    """Round each subject's amount as a `Regimen` does, and refuse one that is then no dose."""
    amounts = exact if round_to is None else rounded(exact, round_to)
    wrong = ~((amounts > 0) & (amounts < np.inf))
    if wrong.any():
        subject = int(wrong.argmax())
        step = f", or {amounts[subject]:g} to the nearest {round_to:g}" if round_to else ""
        cause = f"{what} is {exact[subject]:g}{step}; a dose must be positive and finite"
        raise RecordsError(at(Place(ids[subject]), cause))
    return amounts


def sized_plans(batch: Batch, plans: Plans, covariates: Any = None) -> Plans:
    """Each subject's plan with numbers for amounts. Subjects who shared a plan still do if their amounts agree."""
    owners: dict[int, list[int]] = {}
    for subject, plan in enumerate(plans):
        if follows_covariates(plan):
            owners.setdefault(id(plan), []).append(subject)
    sized = list(plans)
    for subjects in owners.values():
        plan, cohort, changes = plans[subjects[0]], batch.members[0].cohort.pick(subjects), list[Changes]()
        if covariates is not None:
            starts = np.min([_starts(cohort, regimen) for regimen in plan], axis=0)
            changes = Supposed.read(covariates, batch.models).changes(cohort, starts)
        for subject, own in zip(subjects, _sized(cohort, plan, changes), strict=True):
            sized[subject] = own
    return sized


def _sized(cohort: Cohort, plan: Plan, changes: Sequence[Changes]) -> list[Plan]:
    by_regimen = [map(tuple, amounts_of(cohort, regimen, changes).tolist()) for regimen in plan]
    amounts = list(zip(*by_regimen, strict=True))
    return once_each(amounts, lambda subject: tuple(map(_with_amounts, plan, amounts[subject])))
