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
        return (self._records.time[other] == self._records.time) & self._same_period(other)

    def _same_period(self, other: np.ndarray) -> np.ndarray:
        return self._records.period[other] == self._records.period

    def neighbours(self, known: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the nearest ``known`` rows at or before and at or after it; or else the other."""
        before = np.maximum.accumulate(np.where(known, self._index, -1))
        after = np.minimum.accumulate(np.where(known, self._index, len(known))[::-1])[::-1]
        has_before, has_after = before >= self._first, after <= self._last
        if np.count_nonzero(~(has_before | has_after)):
            subject = self._records.ids[self._records.subject_index[np.argmin(has_before | has_after)]]
            raise RecordsError(at(Place(subject), f"the model needs {name}, but every cell of it is empty"))
        return np.where(has_before, before, after), np.where(has_after, after, before)

    def carry(self, values: np.ndarray, name: str, rule: str) -> np.ndarray:
        """A row's own value wins, then one recorded at the same time, then what ``rule`` gives."""
        known = ~np.isnan(values)
        if np.count_nonzero(known) == len(known):
            return values
        before, after = self.neighbours(known, name)
        if rule == "backward":
            return values[np.where(self._tied(before) & ~self._tied(after), before, after)]
        filled = values[np.where(self._tied(after), after, before)]
        if rule == "linear":
            time = self._records.time
            inside = (
                (time[before] < time)
                & (time < time[after])
                & self._same_period(before)
                & self._same_period(after)
            )
            share = (time - time[before])[inside] / (time[after] - time[before])[inside]
            filled[inside] += share * (values[after] - values[before])[inside]
        return filled

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """The rate of change from each row to the next."""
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
    """The columns (rows,) that ``compiled.context`` reads. The daily dose is 0 until a rule gives it."""
    columns = {"daily_dose": np.zeros(len(records))} if compiled.reads_daily_dose else {}
    if not compiled.covariates:
        return columns
    carrier, ages = Carrier(records), {}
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
            columns[f"slope {name}"], columns["row time"] = slopes, records.time
    if ages:
        columns |= anchored(records, ages, model.advancing)
    _check_possible(model, records, columns)
    for (name, covariate), values in zip(
        compiled.ranges, compiled.range_values(columns, len(records)), strict=True
    ):
        own = model.covariates.get(name)
        if not (
            own and with_usual_range(name, own).is_within(covariate)
        ):  # or else it was checked before it was carried
            _refuse(records, name, covariate.refusal(name, values))
    return columns


def formula_of(model: Model, nodes: tuple[Node, ...]) -> Formula:
    """That of some of a model's nodes; the model keeps it."""
    if nodes not in model.compiled:
        model.compiled[nodes] = Formula.of(nodes)
    return model.compiled[nodes]


def _check_possible(model: Model, records: Records, columns: dict[str, np.ndarray]) -> None:
    """A condition on a covariate that is not read, because draws stand in for it, is passed over."""
    for says, condition in model.possible.items():
        formula = formula_of(model, (condition,))
        if columns.keys() >= set(formula.names) and not (met := formula(columns, len(records))[0]).all():
            i = int((met == 0).argmax())
            found = " and ".join(
                f"{name} is {columns[name][i]:g} {model.covariates[name].unit}".rstrip()
                for name in formula.names
            )
            cause = f"{found}, but {says}; check the units, and that the model suits the patient"
            raise RecordsError(records.at(i, cause))


def _check_lasting(model: Model, records: Records, name: str, values: np.ndarray) -> None:
    """It may begin and it may end, but not within a day, and not over and over."""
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
    changed = (np.diff(values) != 0) & (np.diff(records.subject_index) == 0)
    if changed.any():
        row = int(changed.argmax()) + 1
        change = f"{name} changes from {values[row - 1]:g} to {values[row]:g}"
        causes = (change, "the model needs one value for each subject", model.covariates[name].description)
        raise RecordsError(records.at(row, "; ".join(filter(None, causes))))


def _refuse(records: Records, name: str, refusal: tuple[int, str] | None) -> None:
    if refusal:
        raise RecordsError(records.at_cell(refusal[0], next(iter(records.sources([name])), None), refusal[1]))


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
