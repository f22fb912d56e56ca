"""Future covariates that the user supposes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.engine.binding import as_columns
from pkpred.engine.cohort import Cohort, join
from pkpred.engine.covariates import Carrier
from pkpred.errors import PkpredError, suggest
from pkpred.model import Model
from pkpred.tables.cells import id_text, objects, per_cell
from pkpred.units import is_same

Changes = list[tuple[float, str, float]]  # from this time on, this covariate has this value


@dataclass(frozen=True, eq=False)
class Supposed:
    """Rows of future values. Without ``times`` they hold from a subject's start, or else from its last row.

    ``rows`` has each subject's rows, by ID as text; None if all rows are everybody's.
    """

    values: dict[str, np.ndarray]
    times: np.ndarray | None
    rows: dict[str, np.ndarray] | None

    @classmethod
    def read(cls, covariates: Any, models: Sequence[Model]) -> "Supposed":
        """From a table of covariates, which may also have the columns TIME and ID."""
        if isinstance(covariates, Supposed):
            return covariates
        columns = as_columns(covariates, "covariates")
        about = {
            name.upper(): objects(arguments.listed(columns.pop(name)))
            for name in list(columns)
            if name.upper() in ("ID", "TIME")
        }
        count = max(map(len, about.values()), default=1)
        known = {name.upper(): name for model in models for name in model.covariates}
        values = {}
        for name, column in columns.items():
            if name.upper() not in known:
                raise PkpredError(
                    f"covariates: the model has no covariate {name!r}; {suggest(name, known.values())}"
                )
            _check_one_unit(name, models)
            values[known[name.upper()]] = found = _with_gaps(
                column, f"covariates: {name}", "TIME" in about or "ID" in about
            )
            if found.shape != (count,):
                raise PkpredError(
                    f"covariates: {name} has {found.size} values for {count} times; give TIME for each"
                )
        about = {name: np.resize(column, count) for name, column in about.items()}
        rows = (
            pd.Series(about["ID"]).groupby(per_cell(about["ID"], id_text)).indices if "ID" in about else None
        )
        return cls(values, about.get("TIME"), rows)

    def of_subjects(self, ids: Sequence[Any]) -> "Supposed":
        """With the rows of nobody else."""
        if self.rows is None:
            return self
        own = {id: self.rows[id] for id in map(str, ids) if id in self.rows}
        kept = np.sort(np.concatenate([np.empty(0, int), *own.values()]))
        values, times = (
            {name: x[kept] for name, x in self.values.items()},
            None if self.times is None else self.times[kept],
        )
        return Supposed(values, times, {id: np.searchsorted(kept, rows) for id, rows in own.items()})

    def pieces(self) -> Iterator[str]:
        """All that it holds, for a fingerprint."""
        for name, values in (*self.values.items(), ("TIME", self.times), *(self.rows or {}).items()):
            yield repr((name, None if values is None else values.tolist()))

    def changes(self, cohort: Cohort, starts: np.ndarray) -> list[Changes]:
        """Each subject's, in time order."""
        records, changes = cohort.records, list[Changes]()
        everybodys = np.arange(1 if self.times is None else len(self.times))
        defaults = np.where(starts < np.inf, starts, records.time[records.offsets[1:] - 1])
        for subject, id in enumerate(records.ids):
            own = everybodys if self.rows is None else self.rows.get(str(id), everybodys[:0])
            times = np.full(len(own), defaults[subject])
            if self.times is not None and len(own):
                times = records.elapsed(list(self.times[own]), subject)
            if (times < cohort.fixed_times[subject]).any():
                first, last = (
                    records.time_text(x, subject=subject) for x in (times.min(), cohort.fixed_times[subject])
                )
                raise PkpredError(
                    f"covariates: a change at {first} comes before the last level, at {last}; "
                    "put past values in the records and fit again"
                )
            listed = [
                (time, name, float(x[i]))
                for name, x in self.values.items()
                for i, time in zip(own, times.tolist(), strict=True)
                if not np.isnan(x[i])
            ]
            changes.append(sorted(listed, key=lambda change: change[0]))
        return changes


def _check_one_unit(name: str, models: Sequence[Model]) -> None:
    """Refuse a supposed value that the models of an average would each take in another unit."""
    units = [x.unit for model in models for key, x in model.covariates.items() if key.upper() == name.upper()]
    for first, second in pairwise(filter(None, units)):
        if not is_same(first, second):
            raise PkpredError(
                f"covariates: {name} is in {first} in one model and in {second} in another, so one number cannot "
                "serve both; put it in the records, with its unit, and fit again"
            )


def _with_gaps(column: Any, name: str, allowed: bool) -> np.ndarray:
    """Numbers. Where that is allowed, an empty cell is NaN, and changes nothing."""
    cells = objects(arguments.listed(column))
    filled = ~pd.isna(cells) if allowed else np.ones(len(cells), bool)
    values = np.full(len(cells), np.nan)
    values[filled] = arguments.floats(cells[filled].tolist(), name).ravel()
    return values


def with_changes(cohort: Cohort, changes: list[Changes]) -> Cohort:
    """With each change as a step, whatever the model's rule for carrying, and the past as it was."""
    records, model = cohort.records, cohort.model
    # Each time gets two rows: one ends the old value, and one starts the new.
    times = [np.unique([time for time, _, _ in own]).repeat(2) for own in changes]
    subjects = np.arange(len(times)).repeat(list(map(len, times)))
    places = np.concatenate([_places(cohort, subject, own) for subject, own in enumerate(times)])
    last = records.offsets[subjects + 1] - 1
    longer = records.only(()).insert(
        places,
        subjects,
        time=np.concatenate(times),
        period=records.period[last],
        position=records.position.max() + 1,
    )
    if (
        isinstance(every := model.occasion_every, str)
        and every != "dose"
        and cohort.compiled.occasion_effects
    ):
        longer.others[every.upper()] = np.insert(records.numbers(every), places, np.nan)
    added = places + np.arange(len(places))
    for name in cohort.compiled.covariates:
        recorded = np.insert(cohort.covariates[name][cohort.rows["context"]], places, np.nan)
        values = longer.others[name.upper()] = Carrier(longer).carry(recorded, name, model.carry_of(name))
        for subject, own in enumerate(changes):
            for time, changed, value in own:
                if changed.upper() == name.upper():
                    starting = added[subjects == subject][np.searchsorted(times[subject], time) + 1]
                    values[starting : longer.offsets[subject + 1]] = value
    return join(model, longer, cohort.compiled.inputs)


def _places(cohort: Cohort, subject: int, times: np.ndarray) -> np.ndarray:
    """Before which rows a subject's new ones go. A reset that turned the clock back stays first."""
    records = cohort.records
    begin, end = records.offsets[subject : subject + 2]
    first = begin + int(records.is_current[begin:end].argmax())
    return np.maximum(first + np.searchsorted(records.time[first:end], times), first + (first > begin))
