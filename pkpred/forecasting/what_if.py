"""Future covariates that the user supposes."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.engine.binding import as_columns
from pkpred.engine.bodies import column_units
from pkpred.engine.changing import DAILY_DOSE, DOSE, Changing, CovariateRule
from pkpred.engine.cohort import Cohort, join
from pkpred.engine.covariate_expressions import covariate_expression
from pkpred.engine.covariates import Carrier
from pkpred.engine.sessions import Sessions
from pkpred.engine.usual_covariates import with_usual_range
from pkpred.errors import PkpredError, RecordsError, suggest
from pkpred.model import Model
from pkpred.quantities import Units
from pkpred.tables.cells import id_text, objects, per_cell
from pkpred.units import is_same

Changes = list[tuple[float, str, float]]  # from this time on, this covariate has this value


class Statement(NamedTuple):
    """One supposition: from ``time`` on, a covariate has a value, follows an expression or comes in sessions."""

    time: float
    name: str
    value: float | str | Sessions


@dataclass(frozen=True, eq=False)
class Supposed:
    """Rows of future values. Without ``times`` they hold from a subject's start, or else from its last row.

    A value is a number, an expression, a dict that describes sessions, or None for an empty cell.
    ``rows`` has each subject's rows, by ID as text; None if all rows are everybody's.
    """

    values: dict[str, np.ndarray]
    times: np.ndarray | None
    rows: dict[str, np.ndarray] | None

    @classmethod
    def read(cls, covariates: Any, models: Sequence[Model]) -> "Supposed":
        """Check a table of covariates, which may also have the columns TIME and ID, and return its rows."""
        if isinstance(covariates, Supposed):
            return covariates
        columns = as_columns(covariates, "covariates")
        ids_and_times = {
            name.upper(): objects(arguments.listed(columns.pop(name)))
            for name in list(columns)
            if name.upper() in ("ID", "TIME")
        }
        count = max(map(len, ids_and_times.values()), default=1)
        spellings = {name.upper(): name for model in models for name in model.covariates}
        values = {}
        for name, column in columns.items():
            if name.upper() not in spellings:
                raise PkpredError(
                    f"covariates: the model has no covariate {name!r}; {suggest(name, spellings.values())}"
                )
            _check_one_unit(name, models)
            cells = [column] if isinstance(column, Mapping) else arguments.listed(column)
            checked = objects(
                _read_cell(cell, f"covariates: {name}", bool(ids_and_times), models[0].units)
                for cell in cells
            )
            values[spellings[name.upper()]] = checked
            if checked.shape != (count,):
                raise PkpredError(
                    f"covariates: {name} has {checked.size} values for {count} times; give TIME for each"
                )
        ids_and_times = {name: np.resize(column, count) for name, column in ids_and_times.items()}
        rows = None
        if "ID" in ids_and_times:
            rows = pd.Series(ids_and_times["ID"]).groupby(per_cell(ids_and_times["ID"], id_text)).indices
        return cls(values, ids_and_times.get("TIME"), rows)

    def of_subjects(self, ids: Sequence[Any]) -> "Supposed":
        """Return the suppositions with only the rows of these subjects."""
        if self.rows is None:
            return self
        rows_by_id = {id: self.rows[id] for id in map(str, ids) if id in self.rows}
        chosen = np.sort(np.concatenate([np.empty(0, int), *rows_by_id.values()]))
        values = {name: column[chosen] for name, column in self.values.items()}
        times = None if self.times is None else self.times[chosen]
        return Supposed(values, times, {id: np.searchsorted(chosen, rows) for id, rows in rows_by_id.items()})

    def pieces(self) -> Iterator[str]:
        """Yield everything that is supposed as pieces of text, for a fingerprint."""
        for name, values in (*self.values.items(), ("TIME", self.times), *(self.rows or {}).items()):
            yield repr((name, None if values is None else values.tolist()))

    def changes(self, cohort: Cohort, starts: np.ndarray) -> list[Changes]:
        """Return for each subject the `statements` that give a number."""
        return list(map(changes_among, self.statements(cohort, starts)))

    def statements(self, cohort: Cohort, starts: np.ndarray) -> list[list[Statement]]:
        """Return what is supposed of each subject, in time order."""
        records = cohort.records
        statements = []
        all_rows = np.arange(1 if self.times is None else len(self.times))
        defaults = np.where(starts < np.inf, starts, records.time[records.offsets[1:] - 1])
        for subject, id in enumerate(records.ids):
            rows = all_rows if self.rows is None else self.rows.get(str(id), all_rows[:0])
            times = np.full(len(rows), defaults[subject])
            if self.times is not None and len(rows):
                times = records.elapsed(list(self.times[rows]), subject)
            if (times < cohort.fixed_times[subject]).any():
                first = records.time_text(times.min(), subject=subject)
                last = records.time_text(cohort.fixed_times[subject], subject=subject)
                raise PkpredError(
                    f"covariates: a change at {first} comes before the last level, at {last}; "
                    "put past values in the records and fit again"
                )
            listed = []
            for name, column in self.values.items():
                for row, time in zip(rows, times.tolist(), strict=True):
                    if column[row] is not None:
                        statement = Statement(time, name, column[row])
                        listed.append(_placed(statement, cohort, subject, is_timed=self.times is not None))
            statements.append(sorted(listed, key=lambda statement: statement.time))
        return statements


def supposed_sessions(covariates: Any, models: Sequence[Model], cohort: Cohort) -> list[list[Sessions]]:
    """Return the sessions that ``covariates`` states for each subject, on its own clock."""
    count = len(cohort.records.ids)
    if covariates is None:
        return [[]] * count
    statements = Supposed.read(covariates, models).statements(cohort, np.full(count, np.inf))
    return [[value for _, _, value in stated if isinstance(value, Sessions)] for stated in statements]


def changes_among(statements: Sequence[Statement]) -> Changes:
    """Return the statements that give a number."""
    return [(time, name, value) for time, name, value in statements if isinstance(value, float)]


def _placed(statement: Statement, cohort: Cohort, subject: int, *, is_timed: bool) -> Statement:
    """Return a statement with any sessions on the subject's clock. Those before the last level are as recorded."""
    time, name, value = statement
    if not isinstance(value, Mapping):
        return statement
    start = arguments.number(cohort.records.elapsed(value["start"], subject), f"covariates: {name} start")
    since = time if is_timed else max(min(start, time), float(cohort.fixed_times[subject]))
    return Statement(since, name, Sessions(start, value["every"], value["duration"]))


def _check_one_unit(name: str, models: Sequence[Model]) -> None:
    """Refuse a supposed value that the models of an average would each take in another unit."""
    units = []
    for model in models:
        units += [entry.unit for key, entry in model.covariates.items() if key.upper() == name.upper()]
    for first, second in pairwise(filter(None, units)):
        if not is_same(first, second):
            raise PkpredError(
                f"covariates: {name} is in {first} in one model and in {second} in another, so one number cannot "
                "serve both; put it in the records, with its unit, and fit again"
            )


def _read_cell(
    cell: Any, place: str, may_be_empty: bool, units: Units
) -> float | str | dict[str, Any] | None:
    """Return a number, an expression or checked sessions; or None for an empty cell, which changes nothing."""
    if isinstance(cell, Mapping):
        return _read_sessions(cell, place, units)
    if may_be_empty and np.ndim(cell) == 0 and pd.isna(cell):
        return None
    if isinstance(cell, str) and covariate_expression(cell, place).names:
        return cell
    value = covariate_expression(cell, place)({}, 1) if isinstance(cell, str) else cell
    return arguments.number(arguments.floats(value, place), place)


def _read_sessions(cell: Mapping[str, Any], place: str, units: Units) -> dict[str, Any]:
    """Check a dict that describes sessions, and return it with its lengths in the model's unit of time."""
    keys = ("start", "every", "duration")
    arguments.table(cell, place, keys)
    if missing := [key for key in keys if cell.get(key) is None]:
        raise PkpredError(f"{place}: sessions need start, every and duration, but there is no {missing[0]}")
    lengths = {key: units.lengths(cell[key], f"{place} {key}") for key in ("every", "duration")}
    every = tuple(
        arguments.between(interval, f"{place} every", 1e-6) for interval in arguments.listed(lengths["every"])
    )
    duration = arguments.between(lengths["duration"], f"{place} duration", 1e-6)
    if not every or duration >= min(every):
        raise PkpredError(
            f"{place}: sessions of {duration:g} need intervals that are longer, but every is {list(every)}"
        )
    return {"start": cell["start"], "every": every, "duration": duration}


def supposing(cohort: Cohort, statements: Sequence[Sequence[Statement]]) -> Cohort:
    """Return the cohort with the future that each subject's statements give, and the past as it was."""
    if not any(statements):
        return cohort
    rules = [tuple(_rules(cohort, subject, stated)) for subject, stated in enumerate(statements)]
    changes = list(map(changes_among, statements))
    if any(changes):
        cohort = _with_changes(cohort, changes)
    return dataclasses.replace(cohort, changing=Changing.of(rules, cohort.model, cohort.records, cohort.rows))


def _rules(cohort: Cohort, subject: int, statements: Sequence[Statement]) -> Iterator[CovariateRule]:
    """Yield all of a subject's rules. Each holds until the next statement about its covariate."""
    records = cohort.records
    period = int(records.period[records.offsets[subject + 1] - 1])
    rules = list(cohort.rules[subject])
    names = {name.upper(): name for name in cohort.compiled.covariates}
    for time, stated_name, value in statements:
        if (name := names.get(stated_name.upper())) is None:
            continue
        covariate = cohort.model.covariates[name]
        replaced = [
            rule for rule in rules if (rule.name, rule.period) == (name, period) and rule.until > time
        ]
        rules = [rule._replace(until=time) if rule in replaced else rule for rule in rules]
        if isinstance(value, float):
            if value and covariate.lasts:  # a flag that is still on does not begin again
                ends = min((rule.since for rule in replaced if rule.value == 0), default=time)
                rules.append(
                    CovariateRule(name, 0.0, period, ends if ends > time else time + covariate.lasts)
                )
            continue
        if covariate.advances or covariate.constant or (covariate.lasting and isinstance(value, Sessions)):
            raise PkpredError(
                f"covariates: {name} describes the patient, so its future must be given in numbers"
            )
        rule = CovariateRule(name, value, period, time)
        if isinstance(value, Sessions):
            if refusal := with_usual_range(name, covariate).refusal(name, np.array([0.0, 1.0])):
                raise PkpredError(
                    f"covariates: in sessions a covariate is 1 and 0 by turns, but {refusal[1]}"
                )
            rules += _around_sessions(cohort, subject, rule, value)
        else:
            rules.append(rule._replace(fixed=_fixed(cohort, subject, rule, changes_among(statements))))
    return (rule for rule in rules if rule.since < rule.until)


def _around_sessions(
    cohort: Cohort, subject: int, rule: CovariateRule, sessions: Sessions
) -> list[CovariateRule]:
    """Return the rules of sessions. The records hold until the first, and one that they end in runs its course."""
    records = cohort.records
    first = max(rule.since, sessions.start)
    rows = np.arange(*records.offsets[subject : subject + 2])
    rows = rows[records.is_current[rows] & (records.time[rows] <= first)]
    is_on = cohort.covariates_at(rows)[rule.name] != 0
    if not is_on[-1:].any():
        return [rule._replace(since=first)]
    began = len(rows) - int(np.append(is_on[::-1], False).argmin())
    began = max(began - (cohort.model.covariate_carry == "backward"), 0)
    ends = max(records.time[rows[began]] + sessions.duration, cohort.fixed_times[subject])
    first = max(first, ends) if sessions.start < first else first
    return [
        rule._replace(value=0.0, since=float(ends), until=float(first)),
        rule._replace(since=float(first)),
    ]


def _fixed(cohort: Cohort, subject: int, rule: CovariateRule, changes: Changes) -> dict[str, float]:
    """Return the last values of the columns that a rule's expression reads and the model does not."""
    names = sorted(set(rule.reads) - {DOSE, DAILY_DOSE, *map(str.upper, cohort.compiled.covariates)})
    if not names:
        return {}
    reader = f"covariates: {rule.name} is {rule.value}, which"
    columns = latest_values(cohort.pick([subject]), names, np.array([np.inf]), [changes], reader)
    return {name: float(column[0]) for name, column in columns.items()}


def without_columns(expression: str, name: str, cohort: Cohort) -> str:
    """Return a lone subject's expression for a covariate, with numbers for the columns that its model does not have."""
    fixed = _fixed(cohort, 0, CovariateRule(name, expression, 0), [])
    numbers = {key: f"({fixed[key]!r})" for key in fixed.keys() - set(map(str.upper, cohort.model.columns))}
    # A variable is a name that is neither a function nor a keyword argument.
    variable = r"\b[A-Za-z_]\w*\b(?!\s*(\(|=[^=]))"
    return re.sub(variable, lambda word: numbers.get(word[0].upper(), word[0]), expression)


def latest_values(
    cohort: Cohort, names: Sequence[str], times: np.ndarray, changes: Sequence[Changes], reader: str
) -> dict[str, np.ndarray]:
    """Return columns (subjects,), named in upper case, as recorded or supposed by ``times``. ``reader`` needs them."""
    records = cohort.records
    passed = (records.time <= times[records.subject_index]) | ~records.is_current
    rows = np.maximum(records.last_row(passed), records.offsets[:-1])
    units = column_units(cohort.model)
    columns = {}
    for name in names:
        if not records.sources([name]):
            raise RecordsError(f"{reader} needs {name}, but there is no such column")
        recorded = records.numbers(name, unit=units.get(name))
        columns[name] = Carrier(records).carry(recorded, name, "forward")[rows]
    for subject, supposed in enumerate(changes):
        for time, name, value in supposed:
            if name.upper() in columns and time <= times[subject]:
                columns[name.upper()][subject] = value
    return columns


def _with_changes(cohort: Cohort, changes: list[Changes]) -> Cohort:
    """Return the cohort with each change as a step, whatever the model's rule for carrying, and the past as it was."""
    records = cohort.records
    model = cohort.model
    # Each time gets two rows: one ends the old value, and one starts the new.
    times = [np.unique([time for time, _, _ in of_subject]).repeat(2) for of_subject in changes]
    subjects = np.arange(len(times)).repeat(list(map(len, times)))
    places = np.concatenate([_places(cohort, subject, times[subject]) for subject in range(len(times))])
    last = records.offsets[subjects + 1] - 1
    longer = records.only(()).insert(
        places,
        subjects,
        time=np.concatenate(times),
        period=records.period[last],
        position=records.position.max() + 1,
    )
    every = model.occasion_every
    if isinstance(every, str) and every != "dose" and cohort.compiled.occasion_effects:
        longer.others[every.upper()] = np.insert(records.numbers(every), places, np.nan)
    added = places + np.arange(len(places))
    for name in cohort.compiled.covariates:
        recorded = np.insert(cohort.covariates[name][cohort.rows["context"]], places, np.nan)
        values = Carrier(longer).carry(recorded, name, model.carry_of(name))
        longer.others[name.upper()] = values
        for subject, of_subject in enumerate(changes):
            for time, changed, value in of_subject:
                if changed.upper() == name.upper():
                    starting = added[subjects == subject][np.searchsorted(times[subject], time) + 1]
                    values[starting : longer.offsets[subject + 1]] = value
    return join(model, longer, cohort.compiled.inputs)


def _places(cohort: Cohort, subject: int, times: np.ndarray) -> np.ndarray:
    """Return the rows before which a subject's new rows at ``times`` go.

    A reset that turned the clock back stays first.
    """
    records = cohort.records
    begin, end = records.offsets[subject : subject + 2]
    first = begin + int(records.is_current[begin:end].argmax())
    return np.maximum(first + np.searchsorted(records.time[first:end], times), first + (first > begin))
