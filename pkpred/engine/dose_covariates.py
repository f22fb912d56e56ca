"""Covariates that describe the dose, which must not keep their old value under a new regimen."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from pkpred.engine.changing import Changing, CovariateRule, planned_daily_doses
from pkpred.engine.cohort import Cohort
from pkpred.errors import Place, RecordsError, at, hint
from pkpred.library import original_of
from pkpred.model import Model
from pkpred.model.covariate import OF_A_DAY, OF_A_DOSE, is_amount_a_day
from pkpred.model.equations import unbound_equations
from pkpred.model.graph import Node, leaves
from pkpred.model.parts import DOSING
from pkpred.units import factor, is_like

Stated = Sequence[Collection[str]]  # for each subject, the covariates whose future is given, in upper case


def dose_covariates(cohort: Cohort) -> list[str]:
    """Return the covariates that a cohort's program reads and that may describe its doses."""
    return [name for name in _describing(cohort.model) if name in cohort.compiled.covariates]


@lru_cache(maxsize=32)
def _describing(model: Model) -> dict[str, str | None]:
    """Return a model's covariates that may describe its doses, each with the expression it stands for, or None.

    What a library model says of a covariate also holds for a copy of it that says nothing, such as a stored one.
    """
    published = original_of(model).covariates
    describing: dict[str, str | None] = {}
    for name, covariate in model.covariates.items():
        by_day = is_amount_a_day(covariate.unit, model.units.amount)
        is_usual = OF_A_DOSE.fullmatch(name) or OF_A_DAY.fullmatch(name)
        may_describe = covariate.describes_dose
        if may_describe is None:
            may_describe = published[name].describes_dose
        if may_describe is None:
            may_describe = bool(is_usual or by_day or "DOSE" in name.upper())
        if not may_describe:
            continue
        is_daily = by_day or OF_A_DAY.fullmatch(name)
        source = "daily_dose" if is_daily else "dose"
        unit = model.units.amount + ("/d" if is_daily else "")
        scale = factor(unit, covariate.unit) if is_like(unit, covariate.unit) else 1.0
        is_sure = is_usual or covariate.describes_dose
        if not is_sure or (is_daily and not is_like(model.units.time, "d")):
            describing[name] = None
        else:
            describing[name] = source if scale == 1 else f"{scale!r} * {source}"
    return describing


def following_rules(
    cohort: Cohort, planned: Sequence[np.ndarray], stated: Stated, more_doses: bool
) -> list[tuple[CovariateRule, ...]]:
    """Return each subject's rules by which covariates follow its ``planned`` rows; and refuse those that cannot.

    One follows if the records prove that it is the dose, or the daily dose. With ``more_doses``, other plans will
    be tried from the same starts.
    """
    records = cohort.records
    rules: list[tuple[CovariateRule, ...]] = [()] * len(planned)
    if cohort.model.conventions.imported and cohort.compiled.dosing:
        _check_fillers(cohort, planned, stated, more_doses)
    for name in dose_covariates(cohort):
        expression = _describing(cohort.model)[name]
        is_dosed = records.any_row(records.amount > 0)
        agrees = _agrees(cohort, name, expression, planned) if expression else np.zeros(len(planned), bool)
        for subject, rows in enumerate(planned):
            if name.upper() in stated[subject] or not (more_doses or rows["amount"].any()):
                continue
            if expression and agrees[subject] and (is_dosed[subject] or not more_doses):
                period = int(records.period[records.offsets[subject + 1] - 1])
                rules[subject] += (CovariateRule(name, expression, period, float(rows["time"][0])),)
            elif expression or is_dosed[subject] or more_doses:  # or else it was given with these very doses
                raise _unknown_value_error(cohort, name, subject)
    return rules


def _agrees(cohort: Cohort, name: str, expression: str, planned: Sequence[np.ndarray]) -> np.ndarray:
    """Return (subjects,) whether a covariate equals an expression on every dose row; without any, at the first dose."""
    records = cohort.records
    rule = CovariateRule(name, expression, 0)
    scale = float(rule.formula(dict.fromkeys(rule.reads, 1.0), 1)[0, 0])
    is_dose = records.amount > 0
    expected = np.where(is_dose, records.amount, np.nan)
    first_planned = np.array([next(iter(rows["amount"][rows["amount"] > 0]), np.nan) for rows in planned])
    if rule.reads_daily_dose:
        changing = Changing.of([(rule,)] * len(planned), cohort.model, records, cohort.rows)
        assert changing
        expected = np.where(is_dose, changing.daily_on_rows(records), np.nan)
        tables = planned_daily_doses(cohort.model, records, cohort.rows, planned)
        first_planned = np.array([next(iter(daily), np.nan) for _, daily in tables])
    last_rows = records.offsets[1:] - 1
    expected[last_rows] = np.where(records.any_row(is_dose), expected[last_rows], first_planned)
    values = cohort.covariates_at(slice(None))[name]
    return ~records.any_row(np.abs(values - scale * expected) > 1e-3 * np.abs(values))


def _unknown_value_error(cohort: Cohort, name: str, subject: int) -> RecordsError:
    """Return the error for a covariate whose value under a subject's regimen cannot be told from the records."""
    expression = _describing(cohort.model)[name]
    cause = f"the covariate {name} describes the dose, but the records do not show it to be {expression}"
    if not expression:
        cause = f"the covariate {name} may describe the dose"
    remedy = "write the model in terms of those"
    if not cohort.model.conventions.imported:
        remedy += (
            ". If it has nothing to do with this drug's doses, give it describes_dose = false in the model"
        )
    return RecordsError(
        at(
            Place(cohort.records.ids[subject]),
            f"{cause}, so its value under the regimen is unknown. State it with "
            + hint("supposed", {name: ...})
            + f", as a number or an expression of dose or daily_dose; or {remedy}",
        )
    )


def _check_fillers(cohort: Cohort, rows: Sequence[np.ndarray], stated: Stated, more_doses: bool) -> None:
    """Refuse a column that only doses read, and that is 0 between them, since it says nothing of the doses to come."""
    records = cohort.records
    values = cohort.covariates_at(slice(None))
    last_dose = records.last_row(records.is_dose)
    last = records.offsets[1:] - 1
    for name, every_dose in read_only_by_doses(cohort.model).items():
        if name not in values or name in _describing(cohort.model):
            continue
        column = values[name]
        is_filler = ~records.any_row(~records.is_dose & (column != 0)) & (column[last_dose] != column[last])
        for subject in np.flatnonzero(is_filler & (last_dose >= 0)).tolist():
            is_read = more_doses or (every_dose | (rows[subject]["rate"] < 0)).any()
            if is_read and name.upper() not in stated[subject]:
                value = float(column[last_dose[subject]])
                raise RecordsError(
                    records.at(
                        last_dose[subject],
                        f"the covariate {name} describes the dose. It is {value:g} "
                        "here and 0 on rows without a dose, so its value under the regimen is unknown. State it with "
                        + hint("supposed", {name: value}),
                    )
                )


@lru_cache(maxsize=32)
def read_only_by_doses(model: Model) -> dict[str, bool]:
    """Return the covariates that only a model's dosing parameters read.

    With each comes whether it bears on every dose, or only on those with a modelled length.
    """
    equations = unbound_equations(model)

    def read_by(kinds: Collection[str]) -> set[Node]:
        return set(
            leaves(equations.named[role] for role in equations.roles if role.partition("_")[0] in kinds)
        )

    outputs = [node for output in equations.outputs for node in (output.value, *output.terms.values())]
    read = read_by(DOSING).difference(leaves([*equations.initial, *equations.derivatives, *outputs]))
    nodes = {name: equations.named[name] for name in model.covariates}
    return {name: node in read_by(("F", "LAG")) for name, node in nodes.items() if node in read}
