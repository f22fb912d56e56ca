"""Fit every subject of a data set, and recommend a regimen for each."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pkpred.arguments import TableLike, Time, Window
from pkpred.dosing.candidates import loading_dose
from pkpred.dosing.expected import EXPOSURE_COLUMNS, expected_exposures
from pkpred.dosing.last_level import current_levels
from pkpred.dosing.recommendation import Recommendation, check_search, recommend_each
from pkpred.dosing.scoring import WITHIN
from pkpred.dosing.search import NumbersOrCycles, Search
from pkpred.dosing.target import Target, TargetLike, as_target
from pkpred.engine import random
from pkpred.forecasting.adherence import Adherence
from pkpred.inference.batch import Batch
from pkpred.library import ModelLike, as_models
from pkpred.many.subjects import BatchResults, Subjects
from pkpred.quantities import Quantities, QuantityLike
from pkpred.reading import RecordsLike
from pkpred.records import Regimen
from pkpred.records.cycles import mean_of
from pkpred.running.execution import Execution, ExecutorLike, Job

_WORDS = ("present", "regimen", "statement")
_LAST_LEVEL = ("last_level", "last_level_censored", "last_level_time")


def recommend_many(
    model: ModelLike | Sequence[ModelLike],
    records: RecordsLike,
    target: TargetLike,
    *,
    start: Time | Mapping[Any, Time] | None = None,
    amounts: NumbersOrCycles | None = None,
    intervals: NumbersOrCycles | None = None,
    durations: Quantities | None = None,
    continuous: Quantities | None = None,
    loading: Quantities | None = None,
    hold: int | None = None,
    max_dose: QuantityLike | None = None,
    max_daily: QuantityLike | None = None,
    max_rate: QuantityLike | None = None,
    max_exposure: str | None = None,
    count: int | None = None,
    compartment: str | int | None = None,
    window: Window | None = None,
    from_start: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: TableLike | None = None,
    draws: int | None = None,
    drift: float | str | None = None,
    check: bool = False,
    executor: ExecutorLike | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Return for every subject the advice that `fit` and `recommend` give it with this seed.

    ``start`` is by default each subject's own next dose; or one time for all, or a dict by ID. The other
    arguments are those of `recommend` and `forecast_many`.

    Returns
    -------
    A row for each subject; docs/reference/many-subjects.md lists the columns.
    ``attrs`` holds the ``seed`` and the ``conditions``.
    """
    execution = Execution.of(threads, executor, batch_size, progress)
    seed = random.resolve_seed(seed)
    subjects = Subjects.of(
        as_models(model), records, seed, draws, drift, output, adherence, covariates, check
    )
    aim = as_target(target, subjects.model, window, from_start, output)
    search = Search.read(
        subjects.model, target, aim,
        amounts=amounts, intervals=intervals, durations=durations, continuous=continuous,
        loading=loading, hold=hold, max_dose=max_dose, max_daily=max_daily, max_rate=max_rate, count=count,
        compartment=compartment,
        max_exposure=max_exposure,
    )  # fmt: skip
    return subjects.collect(AdviceRequest.of(subjects, aim, search, start).job(), execution)


@dataclass(frozen=True, eq=False)
class AdviceRequest:
    """The checked arguments of `recommend_many`, with a start, or None, for each subject.

    For a table of covariates alone, ``bands`` are the columns that the model reads, which the nomogram repeats.
    """

    subjects: Subjects
    target: Target
    search: Search
    starts: list[Any]
    bands: Sequence[str] = ()

    @classmethod
    def of(cls, subjects: Subjects, target: Target, search: Search, start: Any) -> "AdviceRequest":
        check_search(search, target, subjects.adherence)
        stated = subjects.in_order(start, "start") if isinstance(start, Mapping) else [start]
        starts = [None if time is None else Regimen(0, start=time).start for time in stated]
        if not isinstance(start, Mapping):
            starts *= len(subjects.ids)
        records = subjects.records
        is_nomogram = len(records) == len(records.ids) and not (records.is_dose | records.is_level).any()
        bands = list(records.sources(subjects.model.covariates)) if is_nomogram else []
        return cls(subjects, target, search, starts, bands)

    def select(self, first: int, last: int) -> "AdviceRequest":
        return dataclasses.replace(
            self, subjects=self.subjects.select(first, last), starts=self.starts[first:last]
        )

    def job(self) -> Job:
        return Job(len(self.starts), 256, lambda first, last: self.select(first, last).table)

    def table(self) -> pd.DataFrame:
        """Advise every subject, and return a row for each."""
        records = self.subjects.records
        count = len(self.starts)
        constraints = [f"p_constraint{k + 1}" for k in range(len(self.target.constraints))]
        chances = [
            name + end for name in ("p_below", "p_within", "p_above", *constraints) for end in ("", "_mcse")
        ]
        about = [*_LAST_LEVEL, "present", "present_p_within", "start", "wait"]
        names = [
            *about,
            "regimen",
            "loading",
            "amount",
            "every",
            "duration",
            "rate",
            "mean",
            *chances,
            *EXPOSURE_COLUMNS,
            "statement",
        ]
        columns = {
            name: np.full(count, "", object) if name in _WORDS else np.full(count, np.nan) for name in names
        }
        status = self.subjects.ask(
            partial(self._batch_results, names), columns, 4 + self.search.size * len(chances) / 100
        )
        bands = {name: records.others[name] for name in self.bands}
        table = pd.DataFrame({"ID": self.subjects.ids, **bands, **columns, **status})
        if records.clock:
            for time, name in (("last_level_time", "last_level_clock"), ("start", "clock")):
                clock = records.clock.times(np.nan_to_num(columns[time]), records.clock.origins)
                table.insert(list(table).index(time) + 1, name, clock.where(~np.isnan(columns[time])))
        return table

    def _batch_results(self, names: list[str], batch: Batch, subjects: np.ndarray) -> BatchResults:
        starts = [self.starts[i] for i in subjects]
        screen = not self.subjects.check
        advice = recommend_each(
            batch, self.target, self.search, starts, screen=screen, **self.subjects.conditions
        )
        rows = list(map(_row, advice))
        records = batch.records
        columns = {
            name: np.array(
                [row.get(name, "" if name in _WORDS else None) for row in rows],
                object if name in _WORDS else float,
            )
            for name in names
        }
        output = advice[0].choice.scenario.branches[0].output
        last = records.last_row(current_levels(batch, output))
        for name, values in zip(_LAST_LEVEL, (records.level, records.censor, records.time), strict=True):
            columns[name] = np.where(last < 0, np.nan, values[last])
        for choice in dict.fromkeys(recommendation.choice for recommendation in advice):
            chosen = [
                i
                for i, recommendation in enumerate(advice)
                if recommendation.choice is choice and recommendation.best is not None
            ]
            expected = expected_exposures(
                choice.scenario,
                choice.first_plans,
                [candidates.criteria[0] for candidates in choice.candidates],
            )
            for name, values in zip(EXPOSURE_COLUMNS, expected.T, strict=True):
                columns[name][chosen] = values[[advice[i].subject for i in chosen]]
        return BatchResults(
            columns, [recommendation.findings for recommendation in advice], advice.__getitem__
        )


def _row(advice: Recommendation) -> dict[str, Any]:
    """Return the cells of one subject's row, without those that have no value."""
    choice = advice.choice
    subject = advice.subject
    best = advice.best
    present = choice.present[subject]
    units = choice.scenario.batch.model.units
    row = {"start": choice.scenario.starts[subject], "wait": advice.wait, "statement": advice.statement}
    if present:
        row["present"] = present.describe(units.amount, units.time)
    if subject in choice.present_chances:
        row["present_p_within"] = choice.present_chances[subject][0, WITHIN]
    if best is None:
        return row
    plan = advice.candidates.plan(best)
    last = plan[-1]
    numbers = {}
    for name in ("amount", "every", "duration", "rate"):
        value = getattr(last, name)
        if isinstance(value, float | tuple) and value != np.inf:
            numbers[name] = mean_of(value)
    return (
        row
        | {"regimen": advice.name(best), "loading": loading_dose(plan) or np.nan, **numbers}
        | {name: x[best] for name, x in advice.figures().items()}
    )
