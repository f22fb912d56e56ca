"""Covariates for every row: read, checked, and carried across the rows that have none."""

import numpy as np

from pkpred import arguments
from pkpred.arguments import Numbers
from pkpred.engine.ageing import anchored, from_first_row
from pkpred.engine.compiler import Compiled
from pkpred.engine.tape import Formula
from pkpred.engine.usual_covariates import check_one_name, with_usual_range
from pkpred.errors import ModelError, Place, RecordsError, at, suggest
from pkpred.model import Model
from pkpred.model.expressions import Reader
from pkpred.model.formulas import FORMULAS, QUANTITIES
from pkpred.model.graph import Graph, Node, Source
from pkpred.records import Records
from pkpred.units import factor


class Carrier:
    """Fills the empty cells of columns of some records."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._index = np.arange(len(records))
        self._first = records.offsets[records.subject_index]
        self._last = records.offsets[1:][records.subject_index] - 1

    def _tied(self, other: np.ndarray) -> np.ndarray:
        """Say for each row whether the row that ``other`` gives for it is at the same time on the same clock."""
        return (self._records.time[other] == self._records.time) & self._same_period(other)

    def _same_period(self, other: np.ndarray) -> np.ndarray:
        return self._records.period[other] == self._records.period

    def neighbours(self, is_filled: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each row, its subject's nearest filled rows at or before it and at or after it.

        Where one side has none, the row on the other side stands for both.
        """
        before = np.maximum.accumulate(np.where(is_filled, self._index, -1))
        after = np.minimum.accumulate(np.where(is_filled, self._index, len(is_filled))[::-1])[::-1]
        has_before, has_after = before >= self._first, after <= self._last
        if np.count_nonzero(~(has_before | has_after)):
            subject = self._records.ids[self._records.subject_index[np.argmin(has_before | has_after)]]
            raise RecordsError(at(Place(subject), f"the model needs {name}, but every cell of it is empty"))
        return np.where(has_before, before, after), np.where(has_after, after, before)

    def carry(self, values: np.ndarray, name: str, rule: str) -> np.ndarray:
        """Return a column with its empty cells filled.

        A row's own value wins, then one recorded at the same time, then what ``rule`` gives.
        """
        is_filled = ~np.isnan(values)
        if np.count_nonzero(is_filled) == len(is_filled):
            return values
        before, after = self.neighbours(is_filled, name)
        if rule == "backward":
            return values[np.where(self._tied(before) & ~self._tied(after), before, after)]
        carried = values[np.where(self._tied(after), after, before)]
        if rule == "linear":
            time = self._records.time
            inside = (
                (time[before] < time)
                & (time < time[after])
                & self._same_period(before)
                & self._same_period(after)
            )
            share = (time - time[before])[inside] / (time[after] - time[before])[inside]
            carried[inside] += share * (values[after] - values[before])[inside]
        return carried

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """Return the rate of change from each row to the next."""
        following = np.minimum(self._index + 1, self._last)
        gap = (self._records.time[following] - self._records.time) * self._same_period(following)
        return np.divide(values[following] - values, gap, out=np.zeros(len(values)), where=gap > 0)


def recorded_values(model: Model, records: Records, name: str) -> np.ndarray:
    """Return a covariate's column in the model's unit; or its default, if the records have no such column."""
    covariate = model.covariates[name]
    if covariate.default is not None and not (
        records.sources([name]) or name.upper() in records.account.unusable
    ):
        return np.full(len(records), covariate.default)
    return records.numbers(name, unit=covariate.wanted_unit)


def read_covariates(model: Model, compiled: Compiled, records: Records) -> dict[str, np.ndarray]:
    """Return the columns (rows,) that ``compiled.context`` reads. The daily dose is 0 until a rule gives it."""
    columns = {"daily_dose": np.zeros(len(records))} if compiled.reads_daily_dose else {}
    if not compiled.covariates:
        return columns
    carrier = Carrier(records)
    ages = {}
    for name in compiled.covariates:
        values = recorded_values(model, records, name)
        check_one_name(model, records, name)
        _refuse(records, name, with_usual_range(name, model.covariates[name]).refusal(name, values))
        columns[name] = carrier.carry(values, name, model.carry_of(name))
        if name in model.advancing:
            ages[name] = from_first_row(records, values, columns[name], model.advancing[name])
        if model.covariates[name].lasting:
            _check_lasting(model, records, name, columns[name])
        if model.covariates[name].constant:
            _check_constant(model, records, name, columns[name])
        if model.covariate_carry == "linear":
            sloping = model.carry_of(name) == "linear"
            slopes = carrier.slopes(columns[name]) if sloping else np.zeros(len(records))
            columns[f"slope {name}"] = slopes
            columns["row time"] = records.time
    if ages:
        columns |= anchored(records, ages, model.advancing)
    _check_possible(model, records, columns)
    range_values = compiled.range_values(columns, len(records))
    for (name, covariate), values in zip(compiled.ranges, range_values, strict=True):
        declared = model.covariates.get(name)
        was_checked_above = declared and with_usual_range(name, declared).is_within(covariate)
        if not was_checked_above:
            _refuse(records, name, covariate.refusal(name, values))
    return columns


def formula_of(model: Model, nodes: tuple[Node, ...]) -> Formula:
    """Return the formula that evaluates some of a model's nodes. The model keeps it for the next call."""
    if nodes not in model.compiled:
        model.compiled[nodes] = Formula.of(nodes)
    return model.compiled[nodes]


def _check_possible(model: Model, records: Records, columns: dict[str, np.ndarray]) -> None:
    """Refuse covariates that fail one of the model's conditions on what is possible.

    A condition on a covariate that is not read, because draws stand in for it, is passed over.
    """
    for requirement, condition in model.possible.items():
        formula = formula_of(model, (condition,))
        if not columns.keys() >= set(formula.names):
            continue
        met = formula(columns, len(records))[0]
        if not met.all():
            row = int((met == 0).argmax())
            values_text = " and ".join(
                f"{name} is {columns[name][row]:g} {model.covariates[name].unit}".rstrip()
                for name in formula.names
            )
            cause = f"{values_text}, but {requirement}; check the units, and that the model suits the patient"
            raise RecordsError(records.at(row, cause))


def _check_lasting(model: Model, records: Records, name: str, values: np.ndarray) -> None:
    """Refuse a lasting covariate that switches twice within a day, or more than twice on one clock."""
    changed = values[1:] != values[:-1]
    if np.count_nonzero(changed) < 2:
        return
    subjects = records.subject_index
    rows = np.flatnonzero(changed & (np.diff(subjects) == 0) & (np.diff(records.period) == 0)) + 1
    again = (np.diff(subjects[rows]) == 0) & (np.diff(records.period[rows]) == 0)
    wrong = again & (np.diff(records.time[rows]) < factor("d", model.units.time))
    wrong[1:] |= again[1:] & again[:-1]
    if wrong.any():
        meaning = model.covariates[name].description
        raise RecordsError(
            records.at(
                rows[wrong.argmax() + 1],
                f"{name} switches on and off, but it describes the patient"
                + (f" ({meaning})" if meaning else "")
                + ", not a session or an event; keep its value for as long as that holds",
            )
        )


def _check_constant(model: Model, records: Records, name: str, values: np.ndarray) -> None:
    """Refuse a covariate that changes within a subject, where the model needs one value."""
    changed = (np.diff(values) != 0) & (np.diff(records.subject_index) == 0)
    if changed.any():
        row = int(changed.argmax()) + 1
        change = f"{name} changes from {values[row - 1]:g} to {values[row]:g}"
        causes = (change, "the model needs one value for each subject", model.covariates[name].description)
        raise RecordsError(records.at(row, "; ".join(filter(None, causes))))


def _refuse(records: Records, name: str, refusal: tuple[int, str] | None) -> None:
    """Raise the error for a covariate's ``refusal``, a row and a cause, if there is one."""
    if refusal:
        row, cause = refusal
        column = next(iter(records.sources([name])), None)
        raise RecordsError(records.at_cell(row, column, cause))


def covariate_formula(name: str, **values: Numbers) -> np.ndarray:
    """Evaluate a covariate formula outside a model, on numbers or arrays.

    ``covariate_formula("cockcroft_gault", age_y=60, weight_kg=80, creatinine_mg_dl=1.2, female=0)`` gives
    mL/min. docs/reference/models.md lists the formulas.
    """
    if name not in FORMULAS:
        raise ModelError(f"there is no covariate formula {name!r}; {suggest(name, FORMULAS)}")
    columns = {
        key: arguments.floats(value, key).ravel()
        for key, value in arguments.table(values, name, QUANTITIES).items()
    }
    count = max(map(len, columns.values()), default=0)
    for key, column in columns.items():
        if len(column) not in (1, count):
            raise ModelError(f"{name}: {key} has {len(column)} values, but another argument has {count}")
        if refusal := QUANTITIES[key].refusal(key, column):
            raise ModelError(f"{name}: {refusal[1]}")
    graph = Graph()
    reader = Reader(graph, lambda key: graph.leaf(key, Source.DRAW), name)
    node = reader.read(f"{name}({', '.join(f'{key}={key}' for key in columns)})")
    return Formula.of([node])(columns, count)[0]
