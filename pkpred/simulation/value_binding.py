"""Joins a table of values to the patients of a simulation, and checks what it does to their model."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pkpred.arguments import Arrays
from pkpred.engine.binding import echoed_names, occasion_of
from pkpred.errors import Finding, PkpredError
from pkpred.model import Model
from pkpred.model.effects import UNCERTAINTY, Effects, covariance_factor
from pkpred.model.equations import bindable_names, possible_roles, term_name, unbound_equations
from pkpred.model.graph import RANDOM, Source, leaves
from pkpred.model.residual import TERMS, Bound
from pkpred.records import Records
from pkpred.simulation.patients import Patients
from pkpred.simulation.value_names import Pair, ValueNames, own_effects
from pkpred.simulation.value_table import ValueTable
from pkpred.simulation.values import GivenValues

_NO_CHANCE = 20  # draws of an effect, which are all positive one time in a million


def bind_values(table: ValueTable, patients: Patients) -> tuple[Patients, GivenValues]:
    """Return the patients with any covariates and labels of the table, and the values that take the model's place."""
    model = patients.model
    rows, replicates = table.rows(patients)
    describing = _of_the_patients(table, patients)
    names = ValueNames.of(
        model, {name: values for name, values in table.columns.items() if name not in describing}
    )
    for name in names.bound.keys() & model.covariates.keys():
        raise PkpredError(f"values: spell {names.bound[name]} as {name}")
    for column in describing:
        patients = patients.with_column(column, _cells_by_patient(table, column, rows))
    bounds = _bounds(model)
    columns = {}
    occasions = {}
    for name, column in names.bound.items():
        occasion = occasion_of(model, name)
        if "[" in name and (not occasion or occasion[1] in names.bound):
            raise PkpredError(
                f"values: {column} is no effect on an occasion, which count from 1, or has a value for all"
            )
        numbers = table.numbers(column, bounds.get(name, Bound.FINITE), may_be_empty=bool(occasion))[rows]
        if occasion:
            occasions[occasion] = numbers
        else:
            columns[name] = numbers
    _check_not_variances(model, table, names)
    factors = {kind: values[rows] for kind, values in _factors(model, table, names.spreads, columns).items()}
    findings = (*_cut_off(patients, columns, by_id=table.ids is not None), *_left_over(table, rows))
    described = _in_words(table, names, describing)
    return patients, GivenValues(columns, occasions, factors, replicates, described, findings)


def _cells_by_patient(table: ValueTable, column: str, rows: np.ndarray) -> np.ndarray:
    """Return a covariate or a label, with a cell for each patient or one for all."""
    cells = table.columns[column]
    cells = cells if _is_text(cells) else table.numbers(column, may_be_empty=True)
    codes = pd.factorize(cells)[0][rows]
    if (codes != codes[:, :1]).any():
        raise PkpredError(f"values: {column} describes a patient, so it cannot differ between replicates")
    return cells[rows[:, 0]]


def _check_not_variances(model: Model, table: ValueTable, names: ValueNames) -> None:
    """Refuse an effect that is positive in every draw of the estimates, since rxode2 names its variance so."""
    if table.ids is None and table.count >= (2 if names.are_draws else _NO_CHANCE):
        for name in (name for name in own_effects(model) if name in names.bound):
            if (table.numbers(names.bound[name]) > 0).all():
                raise PkpredError(
                    f"values: {names.bound[name]} is positive in every replicate. If it is a variance, name it "
                    f"om.{name}; if it is the effect itself, add a column ID"
                )


def _in_words(table: ValueTable, names: ValueNames, describing: list[str]) -> str:
    """Return the line of a simulation's conditions that says which values were given, and for whom."""
    is_spread = any(effect not in names.bound for pair in names.spreads for effect in pair)
    listed = ", ".join([*describing, *names.bound, *(["omega"] if is_spread else [])]) or "none"
    keys = [name for name, cells in (("ID", table.ids), ("replicate", table.replicates)) if cells is not None]
    described = f"{listed}, by {' and '.join(keys)}" if keys else f"{listed}, for all"
    idle = [*names.idle, *(["omega's elements"] if names.spreads and not is_spread else [])]
    return f"{described}; there is no use for {', '.join(idle)}" if idle else described


def _bounds(model: Model) -> dict[str, Bound]:
    """Return the bound of each name that has one."""
    terms = {term_name(model, output, term): TERMS[term] for output in model.outputs for term in TERMS}
    variances = [name for name in model.parameters if re.fullmatch(r"SIGMA(\d+)_\1", name)]
    return possible_roles(model) | terms | dict.fromkeys(variances, Bound.NOT_NEGATIVE)


def _is_text(cells: np.ndarray) -> bool:
    """Say whether a column has words, and no cell that is a number or was surely meant for one."""
    if cells.dtype.kind not in "OU":
        return False
    texts = [cell for cell in pd.unique(cells) if not pd.isna(cell)]
    return bool(texts) and all(
        isinstance(text, str) and not re.fullmatch(r"[-+.,\d eE]*\d", text) for text in texts
    )


def _of_the_patients(table: ValueTable, patients: Patients) -> list[str]:
    """Return the columns that are covariates or labels, or that the patients have too."""
    model = patients.model
    echoed = {*echoed_names(model, table.columns), *bindable_names(model)} - set(model.columns)
    names = [name for name in table.columns if name not in echoed]
    header = Records.of((1,), np.arange(2), row=1, others={name.upper(): np.zeros(1) for name in names})
    patient_columns = set(header.sources(model.columns))
    if table.ids is None:
        return [name for name in names if name.upper() in patient_columns]
    patient_columns |= {*patients.select(0, 1).records.others}
    return [name for name in names if name.upper() in patient_columns or _is_text(table.columns[name])]


def _factors(
    model: Model, table: ValueTable, spreads: Mapping[Pair, tuple[str, int]], bound: Mapping[str, Any]
) -> Arrays:
    """Return factors (rows, effects, effects) of each omega that has elements among the columns."""
    factors: Arrays = {}
    elements = {}
    for (one, other), (column, power) in spreads.items():
        if one.endswith("_unscaled"):
            raise PkpredError(
                f"values: the model draws its own {column}; make it without uncertain estimates"
            )
        elements[one, other] = (
            table.numbers(column, Bound.NOT_NEGATIVE if one == other else Bound.FINITE) ** power
        )
        if (one in model.random.names) != (other in model.random.names) and elements[one, other].any():
            raise PkpredError(
                f"values: {column} correlates a patient's effect with an occasion's, which a model cannot"
            )
    for kind, effects in (("random", model.random), ("occasion", model.occasion)):
        names = [name for name in effects.names if name not in model.drift.names]
        stated = {
            (names.index(first), names.index(second)): values
            for (first, second), values in elements.items()
            if {first, second} <= set(names)
        }
        if stated:
            omegas = _omegas(effects, len(names), stated, table.count).reshape(table.count, -1)
            distinct, firsts, positions = np.unique(omegas, axis=0, return_index=True, return_inverse=True)
            square = np.zeros((len(distinct), len(names), len(names)))
            for number in firsts.argsort():
                place = f"{table.place(firsts[number])}: omega"
                factor = covariance_factor(
                    distinct[number].reshape(square.shape[1:]), place, error=PkpredError
                )
                square[number, :, : factor.shape[1]] = factor
            drawn = [i for i, name in enumerate(names) if kind == "random" or name not in bound]
            factors[kind] = square[:, drawn][positions.ravel()]
    return factors


def _omegas(
    effects: Effects, size: int, stated: Mapping[tuple[int, int], np.ndarray], count: int
) -> np.ndarray:
    """Return each row's omega. Where a covariance is not given, the model's correlation holds."""
    model_omega = effects.omega[:size, :size]
    variances = np.column_stack([stated.get((i, i), np.full(count, model_omega[i, i])) for i in range(size)])
    ratios = np.sqrt(
        np.divide(
            variances, model_omega.diagonal(), out=np.zeros(variances.shape), where=model_omega.diagonal() > 0
        )
    )
    omegas = model_omega * ratios[:, :, None] * ratios[:, None]
    for (i, j), values in stated.items():
        omegas[:, i, j] = omegas[:, j, i] = values
    return omegas


def _cut_off(patients: Patients, columns: Mapping[str, np.ndarray], *, by_id: bool) -> Iterator[Finding]:
    """Yield a finding for each parameter that no longer follows something that makes it differ.

    A patient's own value takes the place of its effects, and of its covariates unless those change.
    """
    model = patients.model
    named = unbound_equations(model).named
    for name in (name for name in columns if name in model.parameters):
        reads = [
            str(leaf.label) for leaf in leaves([named[name]]) if leaf.sources & (RANDOM | Source.COVARIATE)
        ]
        reads = [label for label in reads if label not in columns and not label.endswith(UNCERTAINTY)]
        # A reader gives this name to a constant of the source that is named as one of pkpred's own parameters.
        source = f"{name}_2"
        if reads and model.conventions.imported and isinstance(model.parameters.get(source), float | int):
            raise PkpredError(
                f"values: the source's {name} is {source} here, and {name} is each patient's own; give {source}, "
                f"with {' and '.join(reads)} too if they are not to act on it"
            )
        if by_id:
            changing = (*model.occasion.names, *model.advancing)
            reads = [label for label in reads if label in changing or patients.changes(label)]
        if reads:
            message = f"values fix {name}, so it no longer follows {', '.join(reads)}"
            yield Finding("fixed_parameter", f"{message}; to keep that, give what {name} is worked out from")


def _left_over(table: ValueTable, rows: np.ndarray) -> Iterator[Finding]:
    """Yield a finding if some rows of the table have an ID that no patient has."""
    if table.ids is not None and rows.size < table.count:
        unused = np.setdiff1d(np.arange(table.count), rows)
        message = (
            f"{table.place(unused[0])}: no patient has this ID, so {len(unused):,} of the rows are not used"
        )
        yield Finding("unused_values", message)
