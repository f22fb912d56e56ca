"""Records joined to a compiled model: the rows and covariate contexts that the kernels read."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.ageing import Ageing, DrawnAges
from pkpred.engine.binding import echoed_names
from pkpred.engine.changing import DAILY_DOSE, DOSE, Changing, CovariateRule, planned_daily_doses
from pkpred.engine.compiler import Compiled, compile_model
from pkpred.engine.covariates import Carrier, read_covariates
from pkpred.engine.dosed_states import address_doses
from pkpred.engine.model_rules import model_rules
from pkpred.engine.model_units import check_level_units, in_model_units
from pkpred.engine.mrgsolve_rows import check_mrgsolve_rows
from pkpred.engine.outputs import read_outputs
from pkpred.engine.privacy import needed_records, stored_names, with_rounded_ages
from pkpred.engine.routes import Routes, pumped_states, read_routes
from pkpred.engine.sessions import CovariateRhythm
from pkpred.errors import Finding, RecordsError, hint
from pkpred.model import Model
from pkpred.model.variables import constant_names
from pkpred.records import Records
from pkpred.units import usual_span

_COPIED = ("time", "amount", "rate", "duration", "interval", "level", "period", "evid", "steady", "censor")


@dataclass(frozen=True, eq=False)
class Cohort:
    """One subject or many, ready to be scheduled.

    Attributes
    ----------
    records : in the model's units.
    rows : the kernels' form of the records.
    covariates : each column that the model reads, with one value for each context. Ages are as entered.
    contexts : (contexts, values): what the program reads. Neighbouring rows with equal covariates share one.
    ageing : how ages move on from there, if the model has any.
    ages_held : whether they stop where the planned doses are put at steady state.
    drift_held : whether drift stops at the end of each subject's records.
    changing : the rules by which covariates change between rows, if there are any.
    drawn_ages : how ages move on that are inputs, and so differ by draw.
    """

    model: Model
    compiled: Compiled
    records: Records
    rows: np.ndarray
    covariates: Mapping[str, np.ndarray]
    contexts: np.ndarray
    ageing: Ageing | None = None
    ages_held: bool = False
    drift_held: bool = False
    changing: Changing | None = None
    drawn_ages: DrawnAges | None = None

    def describe(self) -> dict[str, str]:
        """Say what the model made of each column of the records, and which rows were left out."""
        lines = self.records.describe(self.model.columns)
        if lines and (echoed := ", ".join(self.echoed())):
            lines["unused columns"] += (
                f"; the model has its own {echoed}, which only draws or values= replace"
            )
        return lines

    def echoed(self) -> list[str]:
        """Return the model's parameters and effects that are also the names of columns. Such columns have no
        effect.
        """
        used = self.records.sources(self.model.columns)
        unread = [column for column in self.records.others if column not in used]
        return list(dict.fromkeys(echoed_names(self.model, unread).values())) if unread else []

    def with_rounded_ages(self) -> "Cohort":
        """Return the cohort of a lone subject with its ages as they are stored. A batch is never stored."""
        model = self.model
        compiled = self.compiled
        records = self.records
        rounded = with_rounded_ages(model, compiled, records) if len(records.ids) == 1 else records
        if rounded is records:
            return self
        before = read_covariates(model, compiled, records)
        after = read_covariates(model, compiled, rounded)
        covariates = {
            name: values + (after[name][0] - before[name][0]) for name, values in self.covariates.items()
        }
        ageing = Ageing.of(model, covariates)
        cohort = dataclasses.replace(self, records=rounded, covariates=covariates, ageing=ageing)
        return cohort.run_by(compiled)

    def __getstate__(self) -> dict[str, Any]:
        """Return what is pickled. Results hold their records here, so a pickle holds no more than a saved file."""
        cohort = self.with_rounded_ages()
        state = {field.name: getattr(cohort, field.name) for field in dataclasses.fields(cohort)}
        return state | {
            "records": needed_records(cohort.records, stored_names(self.model, cohort.records.others))
        }

    def pick(self, subjects: Any) -> "Cohort":
        """Return the cohort of the subjects at these ascending positions."""
        chosen = self.records.rows_of(subjects)
        changing = self.changing and self.changing.pick(subjects)
        return dataclasses.replace(
            self, records=self.records.take(*chosen), rows=self.rows[chosen[0]], changing=changing
        )

    def covariates_at(self, rows: Any) -> dict[str, Any]:
        """Return each column that the model reads, on these rows."""
        contexts = self.rows["context"][rows]
        times = self.records.time[rows]
        if self.ageing and np.count_nonzero(times > self.ageing.still_until):
            columns = self.ageing.advanced(self.covariates, contexts, self.ageing.steps(contexts, times))
        else:
            columns = {name: values[contexts] for name, values in self.covariates.items()}
        return self.changing.on_rows(self.records, rows, columns) if self.changing else columns

    @property
    def rules(self) -> Sequence[tuple[CovariateRule, ...]]:
        """Each subject's rules for its covariates."""
        return self.changing.rules if self.changing else [()] * len(self.records.ids)

    def with_rules(self, rules: Sequence[tuple[CovariateRule, ...]]) -> "Cohort":
        """Return the cohort with these rules for each subject, beside those that it has."""
        if not any(rules):
            return self
        joined = [earlier + later for earlier, later in zip(self.rules, rules, strict=True)]
        return dataclasses.replace(self, changing=Changing.of(joined, self.model, self.records, self.rows))

    def under(self, planned: Sequence[np.ndarray]) -> "Cohort":
        """Return the cohort whose covariates follow each subject's ``planned`` rows, where a rule reads the doses."""
        if self.changing is None:
            return self
        if DOSE in self.changing.reads:
            for rules, rows in zip(self.rules, planned, strict=True):
                _check_doses_have_sizes(self.model, rules, rows)
        if DAILY_DOSE not in self.changing.reads:
            return self
        tables = planned_daily_doses(self.model, self.records, self.rows, planned)
        return dataclasses.replace(self, changing=self.changing.with_planned(tables))

    @property
    def follows_doses(self) -> bool:
        """Whether some covariate follows the doses, so that their effects do not add up."""
        return bool(self.changing and self.changing.reads & {DOSE, DAILY_DOSE})

    def changes_between_rows(self, name: str) -> bool:
        """Return whether a covariate advances with the clock, or has a rule for some subject."""
        if self.drawn_ages and name in self.compiled.inputs:
            return bool(self.drawn_ages.rates[self.compiled.inputs.index(name)])
        return bool(
            (self.ageing and name in self.ageing.rates) or (self.changing and name in self.changing.names)
        )

    def rhythm(self, subject: int) -> CovariateRhythm:
        """Return what the rules for a subject's covariates ask of a steady state."""
        if self.changing is None:
            return CovariateRhythm()
        return self.changing.rhythm(subject, int(self.records.period[self.records.offsets[subject + 1] - 1]))

    def _ages_by(self, times: np.ndarray) -> bool:
        """Say whether a step of age may bear on these times. An adaptive solver looks ahead to the next step."""
        if self.ageing is None:
            return False
        return not self.compiled.closed or bool(np.count_nonzero(times > self.ageing.still_until))

    def held_still(self, times: np.ndarray) -> "Cohort":
        """Return the cohort with its ages and its drift held, for a steady state that is asked about up to these
        times.
        """
        if self._ages_by(times) or self.model.drift.names:
            return dataclasses.replace(self, ages_held=True, drift_held=True)
        return self

    def aged(self, events: np.ndarray, extents: np.ndarray) -> tuple["Cohort", np.ndarray, np.ndarray]:
        """Return a schedule's events and extents with each change between rows, and the cohort of their contexts."""
        if not (self.changing and len(events)):
            return self._with_steps_of_age(events, extents)
        events, counts, columns = self.changing.stepped(
            events, extents["events"], self.records, self.covariates
        )
        extents["events"] = counts
        extents["first_event"] = counts.cumsum() - counts
        numbers, added = _distinct_in_turn(columns, len(events))
        events["context"] = len(self.contexts) + numbers
        cohort = self._with_contexts(added, int(numbers[-1]) + 1)
        cohort = dataclasses.replace(cohort, ageing=Ageing.of(self.model, cohort.covariates))
        return cohort._with_steps_of_age(events, extents)

    def _with_contexts(self, added: Mapping[str, np.ndarray], count: int) -> "Cohort":
        """Return the cohort with so many further contexts, which have these covariates."""
        covariates = {name: np.append(values, added[name]) for name, values in self.covariates.items()}
        contexts = np.vstack([self.contexts, self.compiled.context(added, count).T])
        return dataclasses.replace(self, covariates=covariates, contexts=np.ascontiguousarray(contexts))

    def _with_steps_of_age(
        self, events: np.ndarray, extents: np.ndarray
    ) -> tuple["Cohort", np.ndarray, np.ndarray]:
        """Return the cohort with a context for each step of age, and a schedule's events and extents with those
        steps.
        """
        ageing = self.ageing
        if not (ageing and len(events) and self._ages_by(events["time"])):
            return self, events, extents
        stops = np.full(len(extents), np.inf)
        if self.ages_held:
            subjects = np.arange(len(extents)).repeat(extents["events"])
            planned = events["row"] >= np.diff(self.records.offsets)[subjects]
            steady = planned & (events["kind"] == kernels.Kind.STEADY)
            np.minimum.at(stops, subjects[steady], events["time"][steady])
        events, counts, steps = ageing.stepped(events, extents["events"], stops)
        extents["events"] = counts
        extents["first_event"] = counts.cumsum() - counts
        moved = steps != 0
        context_count = len(self.contexts)
        keys, numbers = np.unique(
            steps[moved] * context_count + events["context"][moved], return_inverse=True
        )
        events["context"][moved] = context_count + numbers
        later = ageing.advanced(self.covariates, keys % context_count, keys // context_count)
        return self._with_contexts(later, len(keys)), events, extents

    def reporting(self, names: Iterable[str | None]) -> "Cohort":
        """Return the cohort with each of these as an output of its model, and with any covariates that they read."""
        model = self.model.reporting(names)
        if model is self.model:
            return self
        joined = join(model, self.records, self.compiled.inputs)
        rows = self.rows.copy()
        rows["context"] = joined.rows["context"]
        return dataclasses.replace(joined, rows=rows)

    def run_by(self, compiled: Compiled) -> "Cohort":
        """Return the cohort with another program of the same model and inputs."""
        contexts = np.ascontiguousarray(compiled.context(self.covariates, len(self.contexts)).T)
        return dataclasses.replace(self, compiled=compiled, contexts=contexts)

    def with_uncertain(self, rows: Any) -> "Cohort":
        """Return the cohort in which the doses of these rows, and no others, take their size and delay from the
        draws.
        """
        marked = self.rows.copy()
        marked["uncertain"] = rows
        return dataclasses.replace(self, rows=marked)

    @cached_property
    def fixed_rows(self) -> np.ndarray:
        """Each subject's row of the last level, or of a later reset that turned the clock back; -1 if there is
        neither.
        """
        records = self.records
        return records.last_row(records.is_level | (np.diff(records.period, prepend=0) > 0))

    @cached_property
    def fixed_times(self) -> np.ndarray:
        """Each subject's time before which the past cannot be changed: that of `fixed_rows`, or else -inf."""
        return np.where(self.fixed_rows < 0, -np.inf, self.records.time[self.fixed_rows])

    @cached_property
    def routes(self) -> list[Routes] | None:
        """How each subject's last doses went in; None if all take the defaults."""
        return read_routes(self.model, frozenset(self.compiled.dosing), self.records, self.rows)

    @cached_property
    def sized_by_row(self) -> np.ndarray:
        """For each state, whether the repeats of a dose into it have the covariates of the dose's own row."""
        by_row = self.model.conventions.sizes_lagged_repeats_by_row
        dosing = self.compiled.dosing
        return np.array([by_row and f"LAG_{state}" in dosing for state in self.model.state_names], np.uint8)

    @cached_property
    def restarts(self) -> bool:
        """Whether any subject's clock is turned back."""
        return bool(self.records.period.any())

    def range_findings(self) -> Iterator[tuple[int, Finding]]:
        """Yield a subject and a finding for each covariate that leaves the range in which the model was studied."""
        records = self.records
        range_values = self.compiled.range_values(self.covariates_at(slice(None)), len(records))
        for (name, covariate), values in zip(self.compiled.ranges, range_values, strict=True):
            low, high = covariate.studied or (-np.inf, np.inf)
            rows = np.flatnonzero((values < low) | (values > high))
            if not len(rows):
                continue
            subjects, first = np.unique(records.subject_index[rows], return_index=True)
            for subject, row in zip(subjects.tolist(), rows[first], strict=True):
                # An exact age would give away the date of birth.
                shown = values[row].round(1) if name.upper() == "AGE" else values[row]
                value = f"{shown:g} {covariate.unit}".rstrip()
                message = f"{name} is {value}; the model was studied from {low:g} to {high:g}"
                yield subject, Finding("covariate_range", records.at(row, message), cause=message)


def join(model: Model, records: Any, inputs: tuple[str, ...], *, is_stored: bool = False) -> Cohort:
    """Check records against the model compiled for ``inputs``, and lay them out.

    Those of a stored posterior have been fitted as they are, whatever another program would make of them.
    """
    records = in_model_units(model, records, levels_matter=False)
    if not len(records):
        raise RecordsError("the records have no rows")
    compiled = compile_model(model, inputs)
    rows = np.zeros(len(records), kernels.ROW_TYPE)
    for name in _COPIED:
        rows[name] = getattr(records, name)
    rows["count"] = records.addl + 1.0
    rows["uncertain"] = records.taken < 1
    address_doses(model, compiled, records, rows)
    rows["stop"] = np.where(pumped_states(model)[rows["state"]] & (records.rate >= 0), -np.inf, np.inf)
    rows["output"] = read_outputs(model, compiled, records)
    check_level_units(model, records, rows["output"])
    _check_constants(model, records, inputs)
    if isinstance(model.occasion_every, str) and model.occasion_every != "dose" and compiled.occasion_effects:
        rows["occasion"] = _occasions(model, records, model.occasion_every)

    columns = read_covariates(model, compiled, records)
    if not is_stored:
        check_mrgsolve_rows(model, compiled, records, rows["state"], columns)
    rows["context"], covariates = _distinct_in_turn(columns, len(records))
    contexts = np.ascontiguousarray(compiled.context(covariates, int(rows["context"][-1]) + 1).T)
    cohort = Cohort(model, compiled, records, rows, covariates, contexts, Ageing.of(model, covariates))
    return cohort.with_rules(model_rules(model, compiled, records, columns))


def _check_doses_have_sizes(model: Model, rules: Sequence[CovariateRule], planned: np.ndarray) -> None:
    """Refuse a planned continuous infusion for a subject with a covariate that follows the size of a dose."""
    is_continuous = planned["amount"] >= usual_span(model.units.time) * planned["rate"]
    if not is_continuous[planned["rate"] > 0].any():
        return
    for rule in rules:
        if DOSE in rule.reads:
            raise RecordsError(
                f"the covariate {rule.name} follows the size of a dose, which a continuous infusion does not "
                "have; state it with " + hint("supposed", {rule.name: ...})
            )


def _distinct_in_turn(
    columns: Mapping[str, np.ndarray], count: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Number ``count`` rows of covariates so that equal neighbours share a number, and give the values of each."""
    changed = np.zeros(count, bool)
    for values in columns.values():
        changed[1:] |= values[1:] != values[:-1]
    numbers = changed.cumsum()
    changed[0] = True
    return numbers, {name: values[changed] for name, values in columns.items()}


def _check_constants(model: Model, records: Records, inputs: tuple[str, ...]) -> None:
    """Refuse a column that differs from a variable's constant, or from one that it would replace in its program."""
    is_replaced = model.conventions.columns_replace_constants
    names: Iterable[str] = model.parameters
    if not is_replaced:
        names = [name for name in constant_names(model.variables) if name in model.parameters]
    used = records.sources(model.columns) if names else {}
    for name in names:
        value = model.parameters[name]
        if (
            isinstance(value, str)
            or name in inputs
            or name.upper() not in records.others.keys() - used.keys()
        ):
            continue
        column = records.numbers(name)
        if (differs := ~np.isnan(column) & ~np.isclose(column, value, 1e-4, 0)).any():
            if model.conventions.program == "mrgsolve":
                remedy = f"declare {name} under $PARAM @covariates"
            elif is_replaced:
                remedy = f"remove the line that gives {name} its value from the model"
            else:
                remedy = f"make {name} a covariate of the model, or give the numbers by ID as values"
            clash = f"which {model.conventions.program} would use in place of" if is_replaced else "and not"
            raise RecordsError(
                records.at(
                    differs.argmax(),
                    f"{name} is {column[differs][0]:g}, {clash} the model's constant {value:g}. To use the column, "
                    f"{remedy}; to keep the constant, remove the column",
                )
            )


def _occasions(model: Model, records: Records, column: str) -> np.ndarray:
    """Return each row's occasion. A subject's occasions are numbered in order of first appearance."""
    rule = "backward" if model.carry_of(column) == "backward" else "forward"
    labels = Carrier(records).carry(records.numbers(column), column, rule)
    subjects = np.repeat(np.arange(len(records.ids)), np.diff(records.offsets))
    _, first, inverse = np.unique(
        np.column_stack([subjects, labels]), axis=0, return_index=True, return_inverse=True
    )
    ranks = first.argsort().argsort()[inverse.ravel()]
    return ranks - ranks[records.offsets[:-1]][subjects]
