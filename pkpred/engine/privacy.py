"""What a stored result keeps of a patient's records: the columns that it reads, and no exact date of birth.

An exact age beside a clock time gives that date away. So each subject's ages are all moved by one small length of
time, which leaves the first of them a round number, and the model decides how round.
"""

import dataclasses
from collections.abc import Collection, Iterable

import numpy as np

from pkpred.engine.compiler import Compiled
from pkpred.engine.covariates import read_covariates
from pkpred.errors import PkpredError
from pkpred.model import Model
from pkpred.model.variables import constant_names
from pkpred.records import Records
from pkpred.records.account import Account
from pkpred.units import factor, is_like

_AGES = ("AGE", "PNA", "PMA")
_STEPS = (0.1, 0.05, 0.02, 0.01)  # years, the coarsest first; a finer one would hide nothing
_TOLERANCE = 0.002  # of each value that a model works out from covariates
_ADULT = 18  # years
_SLIGHT = 0.005  # of an adult's age, which is more than any step moves it


def stored_names(model: Model, columns: Collection[str]) -> list[str]:
    """Return the names whose ``columns`` a result keeps: those that its model reads, and its variables' constants.

    A column that contradicts such a constant is refused only when a variable is asked for, which may be later.
    """
    return [*model.columns, *(name for name in constant_names(model.variables) if name.upper() in columns)]


def needed_records(records: Records, names: Iterable[str]) -> Records:
    """Return the records with only the columns of these covariates, and with no word of other subjects."""
    needed = records.only(names)
    return dataclasses.replace(needed, account=Account.from_plain(needed.account.to_plain(needed.ids)))


def with_rounded_ages(
    model: Model, compiled: Compiled, records: Records, exact: Collection[str] = ()
) -> Records:
    """Return dated records with their ages rounded as far as the model allows; or the same object, if none moves.

    The covariates named in ``exact`` stay as they are.
    """
    if records.clock is None:
        return records
    ages = records.sources([*_AGES, *model.advancing]).keys() - records.sources(exact).keys()
    rounded = records
    for column, name in records.sources(stored_names(model, records.others)).items():
        if column in ages and records.others[column].dtype != object:
            shifts = _shifts(model, compiled, rounded, column, name)
            if shifts.any():
                moved = rounded.others[column] + shifts[records.subject_index]
                rounded = dataclasses.replace(rounded, others=rounded.others | {column: moved})
    try:
        read_covariates(model, compiled, rounded)
    except PkpredError:  # a patient at the edge of what is possible, whose stored result must still open
        return records
    return rounded


def _shifts(model: Model, compiled: Compiled, records: Records, column: str, name: str) -> np.ndarray:
    """Return (subjects,) how far to move a column of ages, in its own unit; 0 where the model needs it as it is."""
    is_covariate = name in model.covariates  # or else only variables read it, and it is judged by itself
    model_unit = model.covariates[name].unit if is_covariate else ""
    unit = next(unit for unit in (records.units.get(column, ""), model_unit, "y") if is_like(unit, "y"))
    year = factor("y", unit)
    first_ages = np.fmin.reduceat(records.others[column], records.offsets[:-1])
    from_birth = any(read.role == "DOB" and read.covariate == column for read in records.account.columns)
    settled = _is_multiple(first_ages, _STEPS[-1] * year) | np.isnan(first_ages)
    if not from_birth:  # an age that was typed is no more exact than its digits
        settled |= _is_multiple(first_ages, 0.01)
    shifts = np.zeros(len(first_ages))
    if settled.all():
        return shifts

    covariates = read_covariates(model, compiled, records)
    ages = covariates.get(name, np.zeros(len(records))) if is_covariate else records.others[column]
    to_model = factor(unit, model_unit) if is_like(model_unit, "y") else 1.0

    def context(values: np.ndarray) -> np.ndarray:
        return compiled.context(covariates | {name: values}, len(records)) if is_covariate else values[None]

    contexts = context(ages)

    def change(moved: np.ndarray) -> np.ndarray:
        return np.abs(context(moved) - contexts)

    # An adult's age moves so little that only a jump matters, and a jump lies on one side of it. Other changes may be
    # large beside a value that is near 0, such as log(AGE / 65).
    slight = np.minimum(change(ages * (1 + _SLIGHT)), change(ages * (1 - _SLIGHT)))
    allowed = np.fmax(
        _TOLERANCE * np.abs(contexts), slight * (first_ages >= _ADULT * year)[records.subject_index]
    )
    for step in year * np.array(_STEPS):
        shift = step * np.round(first_ages / step).clip(min=1) - first_ages
        matters = (change(ages + to_model * shift[records.subject_index]) > allowed).any(axis=0)
        harmless = ~settled & ~records.any_row(matters)
        shifts[harmless] = shift[harmless]
        settled |= harmless
    return shifts


def _is_multiple(values: np.ndarray, step: float) -> np.ndarray:
    return np.abs(values / step - np.round(values / step)) < 1e-9
