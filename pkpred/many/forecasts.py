"""Fit and forecast every subject of a data set."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.arguments import Arrays, Numbers, TableLike, Times
from pkpred.engine import random
from pkpred.engine.compiler import compile_model
from pkpred.engine.plans import Plans
from pkpred.errors import PkpredError
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.event_tables import Doses, read_doses
from pkpred.forecasting.findings import forecast_findings
from pkpred.forecasting.forecast import Forecast
from pkpred.forecasting.predictions import Predictions, read_time_sd
from pkpred.forecasting.scenario import Scenario, check_adherence
from pkpred.forecasting.summary import summary_columns
from pkpred.inference.batch import Batch
from pkpred.inference.likelihood import prior_names
from pkpred.inference.posterior import QUANTILES
from pkpred.inference.weighting import Weighting
from pkpred.library import ModelLike, as_models
from pkpred.many.subjects import BatchResults, Subjects
from pkpred.reading import RecordsLike
from pkpred.records import regimen_list
from pkpred.running.batches import check_plans
from pkpred.running.execution import Execution, ExecutorLike, Job
from pkpred.running.results import Results
from pkpred.running.store import Folder, Store, digest, folder_seed, make_manifest, records_digest
from pkpred.tables.cells import id_text


def forecast_many(
    model: ModelLike | Sequence[ModelLike],
    records: RecordsLike,
    times: Times | pd.DataFrame | Mapping[Any, Times],
    doses: Doses | Mapping[Any, Doses] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    executor: ExecutorLike | None = None,
    *,
    quantiles: Sequence[float] = QUANTILES,
    above: Numbers | None = None,
    below: Numbers | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: TableLike | None = None,
    time_sd: float = 0.0,
    draws: int | None = None,
    drift: float | str | None = None,
    check: bool = False,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Fit and forecast every subject. Each gets the numbers that `fit` and `forecast` give it with this seed.

    Parameters
    ----------
    model
        One; or a list, to average each subject's posteriors by their evidence.
    times
        The same for all; or each subject's own, as a DataFrame with columns ID and TIME or a dict by ID.
    doses
        Regimens or an event table for all; or each subject's own, as a dict by ID or a table with IDs.
    threads
        By default one for each processor. With an executor, how many of its workers to keep busy.
    executor
        Any ``concurrent.futures`` executor, or a Dask ``Client``.
    quantiles, above, below
        As in `Forecast.summary`.
    output, adherence, covariates, time_sd, draws, drift
        As in `forecast` and `fit`. A column ID in ``covariates`` says whose each row is.
    check
        Run every check of `Posterior.findings` on every subject, at the cost of several more fits each.
        By default only those whose levels fail a quick screen get them.
    batch_size
        Subjects in one task. Like ``threads`` and ``executor``, it does not change the result.
    progress
        Whether to show a bar. By default there is one on long work, on a terminal or in a notebook.

    Returns
    -------
    A row for each subject, time and kind: ``ID``; the columns of `Forecast.summary`; the fit's ``method``,
    ``ess``, ``pareto_k`` and ``log_evidence``; the codes of its ``findings``; and ``failure``, which is
    empty or says why the subject's figures are NaN. ``attrs`` holds the ``seed`` and the ``conditions``.
    """
    execution = Execution.of(threads, executor, batch_size, progress)
    seed = random.resolve_seed(seed)
    models = as_models(model)
    doses, covariates = read_doses(doses, covariates, models, by_subject=True)
    subjects = Subjects.of(models, records, seed, draws, drift, output, adherence, covariates, check)
    return subjects.collect(
        ForecastRequest.of(subjects, times, doses, time_sd, quantiles, above, below).job(), execution
    )


def stream_forecasts(
    model: ModelLike | Sequence[ModelLike],
    records: RecordsLike,
    times: Times | pd.DataFrame | Mapping[Any, Times],
    doses: Doses | Mapping[Any, Doses] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    executor: ExecutorLike | None = None,
    *,
    folder: Folder,
    quantiles: Sequence[float] = QUANTILES,
    above: Numbers | None = None,
    below: Numbers | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: TableLike | None = None,
    time_sd: float = 0.0,
    draws: int | None = None,
    drift: float | str | None = None,
    check: bool = False,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Results:
    """Fit and forecast as `forecast_many` does, but move each batch out of memory to a Parquet file in ``folder``.

    The same call again resumes an interrupted run, with the folder's seed if ``seed`` is None.
    """
    execution = Execution.of(threads, executor, batch_size, progress)
    seed = folder_seed(folder, seed)
    models = as_models(model)
    doses, covariates = read_doses(doses, covariates, models, by_subject=True)
    subjects = Subjects.of(models, records, seed, draws, drift, output, adherence, covariates, check)
    request = ForecastRequest.of(subjects, times, doses, time_sd, quantiles, above, below)
    with Store.claim(folder, make_manifest("forecasts", len(subjects.ids), request.definition())) as store:
        store.fill(request.job(), execution)
    return Results(store.manifest, store)


@dataclass(frozen=True, eq=False)
class ForecastRequest:
    """The checked arguments of `forecast_many`, with times and plans for each subject.

    ``blank`` has each summary column of one time of a subject that failed.
    """

    subjects: Subjects
    times: Sequence[np.ndarray]
    plans: Plans
    time_sd: float
    quantiles: list[float]
    above: Any
    below: Any
    blank: Arrays

    @classmethod
    def of(
        cls,
        subjects: Subjects,
        times: Any,
        doses: Any,
        time_sd: float,
        quantiles: Any,
        above: Any,
        below: Any,
    ) -> "ForecastRequest":
        times_by_subject = _read_times(subjects, times)
        plans = read_subject_plans(subjects, doses)
        counts = {len(subject_times) for subject_times in times_by_subject}
        limits.check_values(max(counts) * max(subjects.fitting.draws), "draws × times", copies=3)
        if len(counts) > 1 and max(np.size(above), np.size(below)) > 1:
            raise PkpredError(
                "subjects have different numbers of times, so above and below must be one number"
            )
        levels = arguments.floats(quantiles, "quantiles").ravel().tolist()
        model = subjects.model
        unit = model.output_named(subjects.output).unit
        if above is not None:
            above = arguments.floats(model.units.levels(above, "above", unit), "above", infinite=True)
        if below is not None:
            below = arguments.floats(model.units.levels(below, "below", unit), "below", infinite=True)
        blank = _blank(subjects, min(counts), levels, above, below)
        return cls(
            subjects, times_by_subject, plans, read_time_sd(time_sd, model.units), levels, above, below, blank
        )

    def select(self, first: int, last: int) -> "ForecastRequest":
        subjects = self.subjects.select(first, last)
        return dataclasses.replace(
            self, subjects=subjects, times=self.times[first:last], plans=self.plans[first:last]
        )

    def job(self) -> Job:
        size = min(512, max(1, 100_000 // max(map(len, self.times))))
        return Job(len(self.times), size, lambda first, last: self.select(first, last).table)

    def definition(self) -> dict[str, Any]:
        """Return all that the forecasts depend on, as plain data by which a folder knows its run."""
        subjects = self.subjects
        fitting = self.subjects.fitting
        described = {id(plan): repr(plan) for plan in {id(plan): plan for plan in self.plans}.values()}
        return {
            "model": subjects.model.to_dict(),
            "averaged_with": [model.to_dict() for model in fitting.models[1:]],
            "seed": str(fitting.seed),
            "draws": fitting.draws,
            "output": subjects.output,
            "quantiles": self.quantiles,
            "above": None if self.above is None else str(self.above.tolist()),
            "below": None if self.below is None else str(self.below.tolist()),
            "check": subjects.check,
            "adherence": subjects.adherence and dataclasses.asdict(subjects.adherence),
            "covariates": subjects.supposed and digest(subjects.supposed.pieces()),
            "time_sd": self.time_sd,
            "records": records_digest(subjects.records, fitting.models),
            "times": digest(times.tobytes() for times in self.times),
            "doses": digest(described[id(plan)] for plan in self.plans),
        }

    def table(self) -> pd.DataFrame:
        """Forecast every subject, and return a row for each subject, time and kind."""
        counts = np.array([len(times) for times in self.times])
        records = self.subjects.records
        width = int(counts.max())
        kinds = len(self.blank["kind"])
        figures = {name: np.tile(blank, (len(counts), width, 1)) for name, blank in self.blank.items()}
        status = self.subjects.ask(self._batch_results, figures, width)
        is_wanted = np.arange(width) < counts[:, None]
        subject = np.arange(len(counts)).repeat(counts * kinds)
        time = np.concatenate(self.times).repeat(kinds)
        clock = {"clock": records.clock.times(time, records.clock.origins[subject])} if records.clock else {}
        return pd.DataFrame(
            {
                "ID": self.subjects.ids[subject],
                "time": time,
                **clock,
                **{name: values[is_wanted].ravel() for name, values in figures.items()},
                **{name: values[subject] for name, values in status.items()},
            }
        )

    def _batch_results(self, batch: Batch, subjects: np.ndarray) -> BatchResults:
        """Return columns (subjects, times, kinds). A subject with fewer times than others repeats its last one."""
        by_subject = [self.times[i] for i in subjects]
        plans = [self.plans[i] for i in subjects]
        width = max(map(len, by_subject))
        times = np.array(
            [x if len(x) == width else np.pad(x, (0, width - len(x)), "edge") for x in by_subject]
        )
        scenario = Scenario.of(batch, plans, random_draws=self.time_sd > 0, **self.subjects.conditions)
        source = Predictions.of(scenario, times, self.time_sd)
        parts = [source.latent, source.measured] if source.measurable else [source.latent]
        above, below = (x if x is None else np.resize(x, times.size) for x in (self.above, self.below))
        columns = summary_columns(parts, self.quantiles, above, below, source.limits)

        def whole(subject: int) -> Forecast:
            return Forecast(
                by_subject[subject],
                Predictions.of(scenario.pick([subject]), by_subject[subject][None], self.time_sd),
            )

        shaped = {name: values.reshape(*times.shape, len(parts)) for name, values in columns.items()}
        return BatchResults(shaped, forecast_findings(source, screen=not self.subjects.check), whole)


def _read_times(subjects: Subjects, times: Any) -> list[np.ndarray]:
    """Return each subject's times on its own clock, from times for all, a table or a dict by ID."""
    records = subjects.records
    if isinstance(times, pd.DataFrame | Mapping):
        columns = {str(name).upper(): column for name, column in times.items()}
        if {"ID", "TIME"} <= columns.keys():
            ids, cells = (pd.Series(arguments.listed(columns[name])) for name in ("ID", "TIME"))
            if len(ids) != len(cells) or ids.isna().any():
                raise PkpredError("times: every TIME needs its ID")
            values = cells.to_numpy()
            times = {id: values[rows] for id, rows in ids.groupby(ids.map(id_text)).indices.items()}
        elif isinstance(times, pd.DataFrame):
            raise PkpredError(
                f"times has the columns {', '.join(columns)}; a table of times needs ID and TIME"
            )
        entries = subjects.in_order(times, "times")
        by_subject = [records.elapsed(entry, subject) for subject, entry in enumerate(entries)]
    elif records.clock is None:
        by_subject = [records.elapsed(times)] * len(records.ids)
    else:
        by_subject = [records.elapsed(times, subject) for subject in range(len(records.ids))]
    for id, subject_times in zip(records.ids, by_subject, strict=True):
        if not len(subject_times):
            raise PkpredError(f"times is empty for subject {id}; give at least one")
    return by_subject


def read_subject_plans(subjects: Subjects, doses: Any) -> Plans:
    """Return each subject's regimens, from those for all or a dict by ID."""
    by_id = isinstance(doses, Mapping)
    entries = subjects.in_order(doses, "doses") if by_id else [doses]
    plans = [regimen_list(entry, subjects.model.units) for entry in entries]
    check_adherence(subjects.adherence, plans)
    for model in subjects.fitting.models:
        check_plans(model, subjects.records, plans)
    return plans if by_id else plans * len(subjects.ids)


def _blank(subjects: Subjects, times: int, levels: list[float], above: Any, below: Any) -> Arrays:
    """Return the summary columns of one time of a subject that failed.

    They come from summarising a stand-in, which also checks the options before any subject is fitted.
    """
    name = subjects.output
    models = [model.reporting([name]) for model in subjects.fitting.models]
    output = models[0].output_named(name)
    measurable = all(
        compile_model(m, prior_names(m)).outputs[m.output_index(name)].measurable for m in models
    )
    kinds = ("latent", "measured") if measurable else ("latent",)
    parts = [
        Distribution(kind, output.unit, np.ones((times, 1)), Weighting.independent(np.ones(1)))
        for kind in kinds
    ]
    limited = output.error.limit is not None or (subjects.records.censor == 1).any()
    columns = summary_columns(parts, levels, above, below, np.zeros(times) if limited else None)
    empty = {
        name: np.full(len(kinds), "" if x.dtype == object else np.nan, x.dtype) for name, x in columns.items()
    }
    return empty | {name: columns[name][: len(kinds)] for name in ("kind", "unit")}
