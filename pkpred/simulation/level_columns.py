"""The columns of the records that a predictive check is split by, or drawn against."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.engine.cohort import join
from pkpred.engine.covariates import Carrier
from pkpred.engine.last_dose import times_after_dose
from pkpred.engine.schedule import Question, build_schedule
from pkpred.errors import PkpredError, RecordsError, suggest
from pkpred.inference.likelihood import prior_names
from pkpred.model import Model
from pkpred.records import Records, dialects
from pkpred.records.records import MEASURED
from pkpred.tables.cells import empty_cells, id_text

CategoryOrders: TypeAlias = Mapping[str, Sequence[str]]

_MOST_STRATA = 12
_MOST_CATEGORIES = 40


class CheckAxis(NamedTuple):
    """Each level's place on an axis, or NaN. A column of words has them as ``categories``, at 1, 2 and so on."""

    values: np.ndarray
    name: str
    unit: str = ""
    categories: tuple[str, ...] = ()


def category_orders(table: Any, records: Records) -> CategoryOrders:
    """Return the order of each categorical column, or factor, of the table that some records were read from."""
    columns = table.items() if isinstance(table, pd.DataFrame | Mapping) else ()
    types: dict[Any, Any] = {header: getattr(cells, "dtype", None) for header, cells in columns}
    return {
        column.covariate: [id_text(category).strip() for category in types[column.header].categories]
        for column in records.account.columns
        if isinstance(types.get(column.header), pd.CategoricalDtype)
    }


def _in_order(values: Any, order: Sequence[str]) -> list[Any]:
    """Return distinct values in this order. Any that it lacks come last, as they were."""
    places = {text: place for place, text in enumerate(order)}
    return sorted(values, key=lambda value: places.get(id_text(value), len(places)))


def read_strata(
    records: Records, rows: np.ndarray, stratify: Any, orders: CategoryOrders
) -> dict[str, np.ndarray]:
    """Return the positions among ``rows`` of each stratum, by its name."""
    columns: dict[str, Any] = {}
    for name in [] if stratify is None else map(str, arguments.listed(stratify)):
        column = _column(records, name, "stratify")
        codes, values = pd.factorize(pd.Series(records.others[column]).replace("", None))
        present = records.any_row(codes >= 0)
        if not present.all():
            raise RecordsError(f"stratify: subject {records.ids[present.argmin()]} has no value of {name}")
        carried = Carrier(records).carry(np.where(codes < 0, np.nan, codes), name, "forward")
        columns[column] = np.asarray(values)[carried[rows].astype(int)]
        if column in orders:
            columns[column] = pd.Categorical(columns[column], _in_order(values, orders[column]))
    if not columns:
        return {"all": np.arange(len(rows))}
    groups = pd.DataFrame(columns).groupby(list(columns), observed=True)
    if groups.ngroups > _MOST_STRATA:
        raise PkpredError(
            f"stratify: {', '.join(columns)} gives {groups.ngroups} strata, and the most is {_MOST_STRATA}; "
            "add a column that groups its values"
        )
    return {
        ", ".join(
            f"{name} {id_text(value)}" for name, value in zip(columns, key, strict=True)
        ): rows.index.to_numpy()
        for key, rows in groups
    }


def _column(records: Records, name: str, option: str, built_in: tuple[str, ...] = ()) -> str:
    """Return the records' column that an option names. ``built_in`` are the option's other choices, for an error."""
    column = next(iter(records.sources([name, dialects.split_name(name)[0]])), None)
    if column is None:
        choices = [*built_in, *records.others]
        raise RecordsError(f"{option}: the records have no column {name!r}; {suggest(name, choices)}")
    return column


def read_axis(
    model: Model, records: Records, rows: np.ndarray, against: Any, typical: CheckAxis, orders: CategoryOrders
) -> CheckAxis:
    """Return the axis that ``against`` names. ``typical`` is that of the levels' predictions.

    "time", "tad" and "pred" are worked out. In other letters, as in "TAD", a column of that name goes first.
    """
    if not isinstance(against, str):
        raise PkpredError(f'against is {against!r}; it must be "time", "tad", "pred" or the name of a column')
    built_in = ("time", "tad", "pred")
    is_column = against not in built_in and records.sources([against])
    units = model.units
    dose_units = {"AMT": units.amount, "RATE": "", "DUR": units.time, "II": units.time}
    roles = ("ID", "TIME", *dose_units)
    headers = {header.upper(): role for role in roles for header in records.account.headers(role)}
    match "" if is_column else headers.get(against.upper(), against.upper()):
        case "TIME":
            return CheckAxis(records.time[rows], "Time", units.time)
        case "TAD":
            cohort = join(model, records, prior_names(model)).with_uncertain(False)
            times = times_after_dose(build_schedule(cohort, Question.LEVELS).with_doses_taken(records.taken))
            return CheckAxis(times[records.is_level.cumsum()[rows] - 1], "Time after dose", units.time)
        case "PRED":
            return typical
        case name if name in dose_units:
            values = np.where(records.is_dose, getattr(records, MEASURED[name]), np.nan)
            return CheckAxis(
                _carried(records, values, "forward")[rows], f"{name} of the last dose", dose_units[name]
            )
        case "ID":
            ids = np.array(list(map(str, records.ids)), object)[records.subject_index]
            records = dataclasses.replace(records, others=records.others | {against.upper(): ids})
    column = _column(records, against, "against", built_in)
    values, categories = _positions(records, column, orders.get(column, ()))
    # An empty cell of a covariate means that it has not changed. One of a nominal time means that there is none.
    covariate = records.sources(model.covariates).get(column)
    lowest, highest = (extreme.reduceat(values, records.offsets[:-1]) for extreme in (np.fmin, np.fmax))
    if covariate or dialects.covariate(column) or not (lowest < highest).any():
        values = _carried(records, values, model.carry_of(covariate) if covariate else "forward")
    if np.isnan(values[rows]).all():
        raise RecordsError(f"against: {column} is empty on the row of every level")
    return CheckAxis(values[rows], column, records.units.get(column, ""), categories)


def _carried(records: Records, values: np.ndarray, rule: str) -> np.ndarray:
    """Return a column with its empty cells filled, but for subjects who have no value of it."""
    has_value = records.any_row(~np.isnan(values))[records.subject_index]
    return np.where(has_value, Carrier(records).carry(np.where(has_value, values, 0), "", rule), np.nan)


def _positions(records: Records, column: str, order: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return a column's numbers; or if it holds only words, each one's number in ``order``, and the words."""
    cells = records.others[column]
    if cells.dtype == object:
        codes, words = pd.factorize(np.where(empty_cells(cells), np.nan, cells))
        if all(isinstance(word, str) for word in words):
            if len(words) > _MOST_CATEGORIES:
                raise RecordsError(
                    f"against: {column} has {len(words):,} different words, and the most is {_MOST_CATEGORIES}"
                )
            ordered = _in_order(words, order)
            places = pd.Index(ordered).get_indexer(words) + 1
            return np.where(codes < 0, np.nan, places[codes]), tuple(ordered)
    return records.numbers(column), ()
