"""Amounts that follow from covariates, such as "15 * WT" or "500 mg/m2"."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pkpred.engine.cohort import Cohort
from pkpred.engine.covariate_expressions import covariate_expression
from pkpred.engine.planner import Plan, Planner, ScaledRegimen
from pkpred.engine.plans import Plans, once_each
from pkpred.errors import Place, RecordsError, at
from pkpred.forecasting.body import body_size
from pkpred.forecasting.what_if import Changes, Supposed, latest_values
from pkpred.inference.batch import Batch
from pkpred.quantities import BODY_COLUMNS, quantity_of
from pkpred.records import Regimen
from pkpred.records.cycles import turns
from pkpred.records.regimen import rounded


def follows_covariates(plan: Plan) -> bool:
    """Say whether some amount or rate of a plan differs among patients."""
    return any(isinstance(size, str) for regimen in plan for size in _sizes(regimen) if size != "model")


def has_rate_by_covariates(regimen: Regimen) -> bool:
    """Say whether a regimen's rate of infusion differs among patients."""
    return isinstance(regimen.rate, str) and regimen.rate != "model"


def _sizes(regimen: Regimen) -> tuple[Any, ...]:
    """Return a regimen's amounts, and then its rate."""
    return (*turns(regimen.amount), regimen.rate)


def names_read(sizes: Iterable[Any], place: str) -> set[str]:
    """Return the covariates, in upper case, that the expressions and quantities among some values may read."""
    names: set[str] = set()
    for size in sizes:
        if not isinstance(size, str) or size == "model":
            continue
        if quantity := quantity_of(size):
            names.update(BODY_COLUMNS.get(quantity.per or "", ()))
        else:
            names.update(covariate_expression(size, place).names)
    return names


def names_read_by_plan(plan: Iterable[Regimen]) -> set[str]:
    """Return the covariates, in upper case, that the amounts and rates of some regimens may read."""
    return names_read((size for regimen in plan for size in _sizes(regimen)), "regimen: amount")


def of_unit_size(plan: Plan) -> Plan:
    """Return a plan with 1 for each amount or rate that follows from covariates."""
    return tuple(_with_sizes(regimen, [1.0] * len(_sizes(regimen))) for regimen in plan)


def scaled_plan(cohort: Cohort, plan: Plan) -> tuple[Plan, np.ndarray]:
    """Return one plan for all subjects, and their factors (scales, 2, subjects) on its amounts and rates."""
    regimens = list(plan)
    factors: list[tuple[np.ndarray, np.ndarray]] = []
    ones = np.ones(len(cohort.records.ids))
    for number, regimen in enumerate(plan):
        if not follows_covariates((regimen,)):
            continue
        first_scale = len(factors) + 1
        rates = rates_of(cohort, regimen) if has_rate_by_covariates(regimen) else ones
        for amount in turns(regimen.amount):
            if isinstance(amount, str):
                factors.append((_size_of(cohort, regimen, amount, ()), rates))
            else:  # a continuous infusion has the amount that its rate gives
                factors.append((rates if amount == np.inf else ones, rates))
        fields = dict(vars(of_unit_size((regimen,))[0]))
        fields["scales"] = tuple(range(first_scale, len(factors) + 1))
        if isinstance(regimen.amount, tuple):
            fields["amount"] = tuple(1.0 if isinstance(amount, str) else amount for amount in regimen.amount)
        regimens[number] = ScaledRegimen(**fields)
    return tuple(regimens), np.reshape(factors, (len(factors), 2, len(ones)))


def _with_sizes(regimen: Regimen, numbers: Sequence[float]) -> Regimen:
    """Return a regimen with these numbers in place of those of its `_sizes` that follow from covariates."""
    if not follows_covariates((regimen,)):
        return regimen
    *amounts, rate = (
        number if isinstance(size, str) and size != "model" else size
        for size, number in zip(_sizes(regimen), numbers, strict=True)
    )
    return dataclasses.replace(
        regimen, amount=amounts if len(amounts) > 1 else amounts[0], rate=rate, round_to=None
    )


def _starts(cohort: Cohort, regimen: Regimen) -> np.ndarray:
    """Return (subjects,) the time at which a regimen starts for each subject."""
    count = len(cohort.records.ids)
    if isinstance(regimen.start, float):
        return np.full(count, regimen.start)
    return np.array([Planner(cohort, subject).start(regimen) for subject in range(count)])


def amounts_of(cohort: Cohort, regimen: Regimen, changes: Sequence[Changes] = ()) -> np.ndarray:
    """Return each subject's amounts (subjects, turns), from the covariates, recorded or supposed, at the start."""
    return np.column_stack([_size_of(cohort, regimen, size, changes) for size in turns(regimen.amount)])


def rates_of(cohort: Cohort, regimen: Regimen, changes: Sequence[Changes] = ()) -> np.ndarray:
    """Return each subject's rate of infusion (subjects,), as `amounts_of` does; 0 if the regimen states none."""
    rate = 0.0 if regimen.rate in (None, "model") else regimen.rate
    return _size_of(cohort, regimen, rate, changes, "rate")


def _size_of(
    cohort: Cohort, regimen: Regimen, size: Any, changes: Sequence[Changes], name: str = "amount"
) -> np.ndarray:
    """Return (subjects,) one amount or rate of a regimen, which may be a number, an expression or a size per body."""
    records = cohort.records
    if not isinstance(size, str):
        return np.full(len(records.ids), size)
    starts = _starts(cohort, regimen)
    reader = f"regimen: the {name} {size}"
    if quantity := quantity_of(size):
        exact = quantity.value * body_size(cohort, str(quantity.per), starts, changes, reader)
    else:
        formula = covariate_expression(size, "regimen: amount")
        exact = formula(latest_values(cohort, formula.names, starts, changes, reader), len(starts))[0]
    step: Any = regimen.round_to if name == "amount" else None
    return rounded_doses(exact, step, records.ids, f"the {name} {size}")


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
    """Return each subject's plan with numbers for amounts.

    Subjects who shared a plan still do if their amounts agree.
    """
    owners: dict[int, list[int]] = {}
    for subject, plan in enumerate(plans):
        if follows_covariates(plan):
            owners.setdefault(id(plan), []).append(subject)
    sized = list(plans)
    for subjects in owners.values():
        plan = plans[subjects[0]]
        cohort = batch.members[0].cohort.pick(subjects)
        changes: list[Changes] = []
        if covariates is not None:
            starts = np.min([_starts(cohort, regimen) for regimen in plan], axis=0)
            changes = Supposed.read(covariates, batch.models).changes(cohort, starts)
        for subject, sized_plan in zip(subjects, _sized(cohort, plan, changes), strict=True):
            sized[subject] = sized_plan
    return sized


def _sized(cohort: Cohort, plan: Plan, changes: Sequence[Changes]) -> list[Plan]:
    """Return one plan for each subject of the cohort, with that subject's amounts and rates as numbers."""
    by_regimen = [
        np.column_stack([amounts_of(cohort, regimen, changes), rates_of(cohort, regimen, changes)])
        for regimen in plan
    ]
    sizes = list(zip(*(map(tuple, table.tolist()) for table in by_regimen), strict=True))
    return once_each(sizes, lambda subject: tuple(map(_with_sizes, plan, sizes[subject])))
