"""Fit every subject of a data set once, and ask the fits any number of questions."""

import dataclasses
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from pkpred import arguments
from pkpred.arguments import TableLike, Time, Times
from pkpred.display import Display, Displayed
from pkpred.dosing.target import TargetLike
from pkpred.dosing.window_measures import WindowMeasures
from pkpred.engine import random
from pkpred.engine.binding import parameter_checksums
from pkpred.engine.cohort import join
from pkpred.engine.compiler import compile_model
from pkpred.engine.privacy import needed_records, stored_names, with_rounded_ages
from pkpred.errors import Finding, PkpredError
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.event_tables import Doses, read_doses
from pkpred.inference.averaging import AnyPosterior, posterior_of
from pkpred.inference.likelihood import prior_names
from pkpred.library import ModelLike, as_models
from pkpred.many.advice import recommend_many
from pkpred.many.estimates import ESTIMATES, FitTables, joined, shrinkage_table, tabulate
from pkpred.many.exposures import ExposureRequest
from pkpred.many.forecasts import forecast_many
from pkpred.many.subjects import Subjects
from pkpred.model import Model
from pkpred.reading import RecordsLike
from pkpred.records import Records
from pkpred.running.execution import Execution, ExecutorLike, Job
from pkpred.running.kept import KeptDraws
from pkpred.running.results import tally_findings

_FAILURES_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Displayed):
    """The fits of every subject of a data set. Made by `fit_many`.

    `subjects`, `levels` and `shrinkage` are at each subject's posterior mode, as NONMEM's tables are. `exposure`,
    `forecast`, `recommend` and `posterior` use the whole posterior. Up to 256 MB of draws are kept for them; subjects
    past that are fitted again when they are asked about, which gives the same numbers.
    """

    source: Subjects
    execution: Execution
    _tables: dict[str, FitTables] = field(default_factory=dict)  # by estimate, once they are known

    def __reduce__(self) -> tuple[Any, ...]:
        stored = as_stored_fits(self)
        return Fits, (stored.source, stored.execution, stored._tables)

    @property
    def seed(self) -> int:
        return self.source.seed

    @property
    def model(self) -> Model:
        """The model; of several, the first."""
        return self.source.model

    @property
    def records(self) -> Records:
        return self.source.records

    def subjects(self, estimate: str = "mode") -> pd.DataFrame:
        """Return a row for each subject: its random effects, its parameters at its last level, and how its fit
        went.

        ``estimate`` is "mode" for the empirical Bayes estimates, or "mean" or "sd" for those of the posterior.
        A subject with no mode to climb to has its mean effects in place of one, and says so in the column ``estimate``.
        A subject that failed has NaN, and the reason in ``failure``. By ``checksum``, `simulate` and `predict`
        know that the parameters have not been edited.
        """
        tables = self._tabulated(arguments.choice(estimate, "estimate", ESTIMATES))
        checksums = parameter_checksums(tables.subjects, self.source.fitting.models)
        return self.source.described(tables.subjects.assign(checksum=checksums.round(4)))

    def levels(self) -> pd.DataFrame:
        """Return the goodness-of-fit table: a row for each level, with NONMEM's names and definitions.

        ``PRED`` and ``RES`` have every random effect at 0. ``IPRED``, ``IRES``, ``IWRES`` and ``CWRES`` are at
        the subject's mode. Under log error the weighted residuals are those of the logarithms. A censored level has
        its limit as ``DV``, and no residuals.
        """
        return self.source.described(self._tabulated("mode").levels.copy())

    def shrinkage(self) -> pd.DataFrame:
        """Return the shrinkage of each random effect and each output's IWRES: 1 less their SD over the SD that the
        model states.

        These are NONMEM's ETASHRINKSD and EPSSHRINKSD, as shares. Subjects with no levels are left out.
        """
        if len(self.source.fitting.models) > 1:
            raise PkpredError(
                "shrinkage is that of one model, and these fits average several; fit each alone"
            )
        return self.source.described(shrinkage_table(self.model, self._tabulated("mode")))

    def exposure(
        self,
        start: Time | Mapping[Any, Time],
        end: Time | Mapping[Any, Time],
        doses: Doses | Mapping[Any, Doses] | None = None,
        *,
        level: float = 0.9,
        above: float | str | None = None,
        below: float | str | None = None,
        peak_times: bool = False,
        seed: int | None = None,
        threads: int | None = None,
        output: str | None = None,
        adherence: Adherence | None = None,
        covariates: TableLike | None = None,
    ) -> pd.DataFrame:
        """Return a row for each subject: the posterior means of the latent ``auc``, ``average``, ``peak`` and
        ``trough``.

        Each has the ends of its central interval of probability ``level``, as in ``auc_lower`` and ``auc_upper``, and
        its Monte Carlo error. ``start`` and ``end`` are the same for all, or dicts by ID. ``above``, ``below`` and
        ``peak_times`` add times, as in `Simulation.exposure`. The other arguments are those of `forecast_many`, and the
        seed is by default that of the fits.
        """
        models = self.source.fitting.models
        doses, covariates = read_doses(doses, covariates, models, by_subject=True)
        seed = self.seed if seed is None else random.resolve_seed(seed)
        subjects = Subjects.of(
            models, self.source, seed, output=output, adherence=adherence, covariates=covariates
        )
        execution = self.execution if threads is None else Execution.of(threads, None, None, None)
        measures = WindowMeasures.of(self.model, output, peak_times, above, below)
        table = subjects.collect(
            ExposureRequest.of(subjects, start, end, doses, measures, level).job(), execution
        )
        unit = self.model.output_named(output).unit
        table.attrs["conditions"] |= {
            "figures": f"latent posterior means, and {100 * float(level):g}% intervals",
            "units": self.model.units.describe(unit),
        }
        return table

    def forecast(
        self,
        times: Times | pd.DataFrame | Mapping[Any, Times],
        doses: Doses | Mapping[Any, Doses] | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Return the table of `forecast_many`, whose other options it takes, without fitting again."""
        return forecast_many(*self._fitted(), times, doses, **self._options(options))

    def recommend(self, target: TargetLike, **options: Any) -> pd.DataFrame:
        """Return the table of `recommend_many`, whose other options it takes, without fitting again."""
        return recommend_many(*self._fitted(), target, **self._options(options))

    def posterior(self, id: Any) -> AnyPosterior:
        """Return the posterior that `fit` gives the subject with this ID, or raise the error that it met."""
        _, batch = next(self.source.fitting.each_batch(self.records.subject(id), lambda batch, _: batch))
        if isinstance(batch, PkpredError):
            raise batch
        # A cohort that was picked from a batch still holds the covariates of the others.
        members = tuple(
            dataclasses.replace(draws, cohort=join(draws.cohort.model, draws.cohort.records, draws.names))
            for draws in batch.members
        )
        return posterior_of(dataclasses.replace(batch, members=members))

    def plot(self, **options: Any) -> Any:
        """Draw the goodness of fit with matplotlib; see `pkpred.plot_goodness_of_fit`."""
        return importlib.import_module("pkpred").plot_goodness_of_fit(self, **options)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The reasons why the first few subjects failed, and a tally of the subjects with each kind of finding."""
        table = self._tabulated("mode").subjects
        return (*failure_findings(table), *tally_findings(table))

    @property
    def conditions(self) -> Mapping[str, str]:
        table = self.subjects()
        means = (table["estimate"] == "mean").sum()
        return {
            "subjects": f"{len(table):,}, of whom {(table['failure'] != '').sum():,} failed",
            "levels": f"{table['levels'].sum():,}",
            "estimates": "posterior modes" + (f"; means for {means:,} who have none" if means else ""),
            **table.attrs["conditions"],
        }

    def display(self) -> Display:
        table = self.shrinkage() if len(self.source.fitting.models) == 1 else pd.DataFrame()
        return Display("Fitted subjects", table, self.conditions, self.findings)

    def _fitted(self) -> tuple[list[Model], Any]:
        """Return the model and records with which `forecast_many` and `recommend_many` use these fits."""
        return list(self.source.fitting.models), self.source

    def _options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options, with the seed and threads of the fits where they give none."""
        usual = {"seed": self.seed, "progress": self.execution.progress}
        if options.get("executor") is None:
            usual["threads"] = self.execution.workers
        return usual | {name: value for name, value in options.items() if value is not None}

    def _tabulated(self, estimate: str, execution: Execution | None = None) -> FitTables:
        """Return the tables of one estimate, which are worked out only once."""
        if estimate not in self._tables:
            source = self.source
            job = Job(len(source.ids), 512, lambda a, b: partial(tabulate, source.select(a, b), estimate))
            parts = dict((execution or self.execution).run(job, [(0, job.subjects)]))
            subjects, levels = zip(*(parts[span] for span in sorted(parts)), strict=True)
            self._tables[estimate] = FitTables(
                joined(subjects, source.fitting.models), pd.concat(levels, ignore_index=True)
            )
        return self._tables[estimate]


def fit_many(
    model: ModelLike | Sequence[ModelLike],
    records: RecordsLike,
    seed: int | None = None,
    *,
    draws: int | None = None,
    drift: float | str | None = None,
    check: bool = False,
    threads: int | None = None,
    executor: ExecutorLike | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Fits:
    """Fit every subject. Each gets the posterior that `fit` gives it with this seed.

    A subject that fails does not stop the rest, and keeps its rows in every table, with the reason.
    The arguments are those of `forecast_many`. Of several models, each subject's effects and residuals are those
    of its likeliest one, and all else is averaged.
    """
    execution = Execution.of(threads, executor, batch_size, progress)
    subjects = Subjects.of(
        as_models(model), records, random.resolve_seed(seed), draws, drift, check=check, of_one_output=False
    )
    # An executor may be gone by the time that a question is asked.
    fits = unfitted(subjects, execution if executor is None else Execution.of(None, None, None, progress))
    fits._tabulated("mode", execution)
    return fits


def failure_findings(table: pd.DataFrame) -> list[Finding]:
    """Return why each of the first few failed, from a table with a row for each subject."""
    failed = table[table["failure"] != ""][:_FAILURES_SHOWN]
    return [
        Finding("failed", reason if f"subject {id}" in reason else f"subject {id}: {reason}")
        for id, reason in zip(failed["ID"], failed["failure"], strict=True)
    ]


def unfitted(subjects: Subjects, execution: Execution) -> Fits:
    """Return fits that are made, and kept, when they are first asked for."""
    fitting = dataclasses.replace(subjects.fitting, kept_draws=KeptDraws())
    return Fits(dataclasses.replace(subjects, fitting=fitting), execution)


def as_stored_fits(fits: Fits) -> Fits:
    """Return the fits with only the columns that their models read, and no age that gives a date of birth away."""
    models = fits.source.fitting.models
    needed = needed_records(
        fits.records, [name for model in models for name in stored_names(model, fits.records.others)]
    )
    rounded = needed
    for model in models:
        rounded = with_rounded_ages(model, compile_model(model, prior_names(model)), rounded)
    source = dataclasses.replace(fits.source, records=rounded)
    if rounded is needed:
        return dataclasses.replace(fits, source=source)
    return unfitted(source, fits.execution)  # a parameter beside its effect would give the exact age
