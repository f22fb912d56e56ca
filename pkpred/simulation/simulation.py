"""Simulate a population."""

import dataclasses
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.arguments import Names, TableLike, Time, Times
from pkpred.display import Display, Displayed, counted, safe_to_print
from pkpred.dosing.target import TargetLike
from pkpred.dosing.thresholds import ThresholdLike
from pkpred.dosing.window_measures import WindowMeasures
from pkpred.engine.compiler import compile_model
from pkpred.errors import Finding, PkpredError, hint
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.event_tables import Doses
from pkpred.inference.posterior import QUANTILES
from pkpred.library import ModelLike, as_model
from pkpred.model.effects import UNCERTAINTY
from pkpred.reading import RecordsLike
from pkpred.running.execution import Execution, ExecutorLike
from pkpred.running.results import Results
from pkpred.running.store import Folder, folder_seed
from pkpred.simulation.attainment import Attainment, attainment
from pkpred.simulation.design import Design
from pkpred.simulation.exposures import exposures
from pkpred.simulation.groups import ByLike, Groups
from pkpred.simulation.patients import Patients
from pkpred.simulation.plans import check_not_by_id
from pkpred.simulation.run_profiles import run_profiles
from pkpred.simulation.storage import with_needed_columns, without_birth_dates
from pkpred.simulation.summaries import attainment_by_group, summarise
from pkpred.simulation.value_binding import bind_values
from pkpred.simulation.value_table import ValueTable
from pkpred.simulation.values import GivenValues
from pkpred.tables.results import File, need
from pkpred.version import VERSION

_SCREENED = 10_000  # patients whose covariates are held against the model's ranges
_MOST_FINDINGS = 5
_REPLICATE_BATCH = 2048  # patients
_FEWER = "simulate fewer patients, replicates or times"
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Displayed):
    """Simulated patients. Made by `simulate`. Every question is answered for the same patients.

    Attributes
    ----------
    source : the profiles, or the folder that holds them; None if there are no times.
    unsaved : the design's patients with further columns, for labels and ``by``. They are never saved.
    """

    design: Design
    execution: Execution
    source: pd.DataFrame | Results | None
    unsaved: Patients | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulation, (
            without_birth_dates(with_needed_columns(self.design)),
            self.execution,
            self.source,
        )

    @property
    def seed(self) -> int:
        return self.design.patients.seed

    @limits.within_memory(_FEWER)
    def table(self) -> pd.DataFrame:
        """Return the profiles: ``ID``, ``replicate``, ``regimen``, ``time``, ``latent``, ``measured`` and what was
        included.

        ``censored`` marks measured values below the model's limit of quantification, if it has one. The patients'
        labels come last. If the clock of some records starts again, ``period`` counts its starts from 1.
        """
        return self._described(self._labelled(self._profiles()))

    def _profiles(self) -> pd.DataFrame:
        """Return a copy of the profiles, from memory or from the folder, without the patients' labels."""
        if self.source is None:
            raise PkpredError("the simulation has no profiles; give it " + hint("times"))
        if isinstance(self.source, Results):
            return self.design.with_periods(self._in_order(self.source.table()))
        return self.design.with_periods(self.source.copy(deep=not _COPIES_ON_WRITE))

    def _in_order(self, stored: pd.DataFrame) -> pd.DataFrame:
        """Return rows from a folder with their regimens in the order that they were given."""
        if "regimen" in stored:
            stored["regimen"] = (
                stored["regimen"].astype("category").cat.set_categories(list(self.design.plans))
            )
        return stored

    @limits.within_memory(_FEWER)
    def summary(
        self,
        quantiles: Sequence[float] = QUANTILES,
        *,
        by: ByLike | None = None,
        variables: Names = ("latent", "measured"),
    ) -> pd.DataFrame:
        """Return the mean, SD and quantiles over the patients and replicates, in a row for each regimen, time and
        kind.

        Parameters
        ----------
        by
            Covariates, labels or "replicate", whose values split the patients into groups. ``{"WT": [50, 80]}`` makes
            three bands of weight, and ``{"WT": "quartiles"}`` four. A column that changes within a patient
            needs bands, which go by its first value. Periods of the records are always kept apart.
        variables
            The kinds, of "latent", "measured" and what was included.
        """
        levels = [arguments.between(level, "a quantile", 0, 1) for level in arguments.listed(quantiles)]
        choices = ["latent", "measured", *self.design.included]
        names = [
            arguments.choice(name, "variables", choices) for name in arguments.listed(variables) or [None]
        ]
        table = self._profiles()
        groups = self._groups_of(table, by)
        periods = ["period"] if self.design.has_periods else []
        keys = pd.concat(
            [groups.drop(columns=periods, errors="ignore"), table[[*periods, "regimen", "time"]]], axis=1
        )
        return self._described(
            summarise(keys, table[list(dict.fromkeys(names))], list(dict.fromkeys(levels)))
        )

    def plot(self, **options: Any) -> Any:
        """Draw the profiles with matplotlib; see `pkpred.plot_simulation`."""
        return importlib.import_module("pkpred").plot_simulation(self, **options)

    def parts(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yield the profiles, or some columns of them, a batch of patients at a time: for a folder too large to
        hold.
        """
        names = None if columns is None else arguments.listed(columns)
        if not isinstance(self.source, Results):
            parts: Iterator[pd.DataFrame] = iter([self.table()])
        elif names is not None and self._all_columns.text_columns.keys().isdisjoint(names):
            return map(self._in_order, self.source.parts(names))
        else:
            parts = (self._labelled(self._in_order(part)) for part in self.source.parts())
        return parts if names is None else (need(part, names, "the simulation") for part in parts)

    def exposure(
        self,
        start: Time,
        end: Time,
        *,
        executor: ExecutorLike | None = None,
        output: str | None = None,
        above: float | str | None = None,
        below: float | str | None = None,
        peak_times: bool = False,
        by: ByLike | None = None,
    ) -> pd.DataFrame:
        """Return the latent ``auc``, ``peak`` and ``trough`` between two times, for each patient, replicate and
        regimen.

        They are those of the whole curve, whichever times were simulated.

        Parameters
        ----------
        output
            Any output or variable of the model, in place of the one that was simulated.
        above, below
            Levels, which add the columns ``time_above`` and ``time_below``.
        peak_times
            Add ``time_to_peak`` and ``time_to_trough``: how long after ``start`` those are first reached.
        by
            As in `summary`. It adds each patient's group.
        """
        output = self.design.output if output is None else output
        measures = WindowMeasures.of(self.design.model, output, peak_times, above, below)
        question = partial(exposures, start=start, end=end, measures=measures)
        table = partial(Design.exposures, question=question, end=end, output=output)
        return self._for_each_patient(table, self._execution_on(executor), by)

    def patients(self, *, by: ByLike | None = None) -> pd.DataFrame:
        """Return the first covariates, the effects, the given values and the amounts of each patient, replicate and
        regimen.

        ``by``, as in `summary`, adds each one's group; a covariate's band takes its place.
        """
        return self._for_each_patient(Design.individuals, self.execution, by)

    @property
    def _all_columns(self) -> Patients:
        """The patients with all their columns, including those that are never saved."""
        return self.design.patients if self.unsaved is None else self.unsaved

    def _positions(self, table: pd.DataFrame) -> np.ndarray:
        """Return the position among the patients of each row's patient."""
        return pd.Index(self.design.patients.ids).get_indexer(table["ID"])

    def _labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the patients' labels to a table as columns, and return it."""
        labels = self._all_columns.text_columns
        positions = self._positions(table) if labels else None
        for header, cells in labels.items():
            if header.upper() in table and table[header.upper()].dtype.kind == "O":
                del table[header.upper()]
            if header not in table:
                table[header] = cells[positions]
        return table

    def _groups_of(self, table: pd.DataFrame, by: Any) -> pd.DataFrame:
        """Return the columns that ``by`` names, for the rows of a table."""
        groups = Groups.of(by, self.design, self._all_columns)
        if not groups.names:
            return table[[]]
        return groups.keys(groups.codes[self._positions(table)], table["replicate"].to_numpy())

    @limits.within_memory(_FEWER)
    def _for_each_patient(
        self, table: Callable[[Design], pd.DataFrame], execution: Execution, by: Any
    ) -> pd.DataFrame:
        """Return a ``table`` of all the patients, which is made batch by batch, with their labels and groups."""
        design = self.design
        rows = len(design.patients) * design.replicates * len(design.plans)
        limits.check_values(rows * 6, "rows × columns", 2, _FEWER)
        collected = self._labelled(execution.collect(design.job(table, 8)))
        for name, column in self._groups_of(collected, by).items():
            collected[name] = column
        return self._described(collected)

    @limits.within_memory(_FEWER)
    def attainment(
        self,
        target: TargetLike,
        mic: ThresholdLike | None = None,
        *,
        executor: ExecutorLike | None = None,
        by: ByLike | None = None,
    ) -> Attainment:
        """Return the share of the patients who attain a target, under each regimen.

        Parameters
        ----------
        target
            As in `compare`. Without a window it is judged at each regimen's steady state.
        mic
            MICs, each of which takes the place of the target's MIC, or of the level of its time above.
            As ``{value: weight}``, they also give the cumulative fraction of response.
        by
            As in `summary`. Each group has its own rows.
        """
        execution = self._execution_on(executor)
        groups = Groups.of(by, self.design, self._all_columns)
        if "replicate" in groups.names:  # there are many parts, each too small to share out
            execution = dataclasses.replace(execution, batch_size=execution.batch_size or _REPLICATE_BATCH)
        attain = partial(
            attainment,
            target=target,
            mic=mic,
            execution=execution,
            conditions=self.conditions,
            findings=self.findings,
        )
        return attainment_by_group(self.design, groups, attain) if groups.names else attain(self.design)

    def _execution_on(self, executor: Any) -> Execution:
        """Return the simulation's way of running batches, on another executor if one is given."""
        if executor is None:
            return self.execution
        return Execution.of(None, executor, self.execution.batch_size, self.execution.progress)

    def _described(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a table of results that is safe to print, with the seed and the conditions in its ``attrs``."""
        labels = chain(*(column.categories for column in self._all_columns.text_columns.values()))
        table = safe_to_print(
            table, labels
        )  # before it has attrs, which pandas copies for each column that is read
        table.attrs.update(seed=self.seed, conditions=self.conditions)
        return table

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The first few covariates outside the model's ranges, and whether its uncertainty is left unexplored."""
        design = self.design
        outside = design.select(0, _SCREENED).virtual().cohort.range_findings()
        findings = [
            *design.given_values.findings,
            *(finding for _, finding in islice(outside, _MOST_FINDINGS)),
        ]
        if design.replicates == 1 and any(name.endswith(UNCERTAINTY) for name in design.model.random.names):
            message = (
                "all patients share one draw of the model's uncertain estimates; to average over them, give "
            )
            findings.append(Finding("one_replicate", message + hint("replicates", 100)))
        return tuple(findings)

    @property
    def conditions(self) -> Mapping[str, str]:
        design = self.design
        units = self.design.model.units
        unit = design.model.output_named(design.output).unit
        return {
            "model": design.model.name,
            "patients": f"{len(design.patients):,}, in {counted(design.replicates, 'replicate')}",
            **({"values": design.given_values.described} if design.given_values.described else {}),
            **({"adherence": design.adherence.describe(units.time)} if design.adherence else {}),
            "units": units.describe(unit),
            "seed": str(self.seed),
            "version": f"pkpred {VERSION}",
        }

    def display(self) -> Display:
        units = self.design.model.units
        doses = [
            "; ".join(regimen.describe(units.amount, units.time) for regimen in plan) or "as recorded"
            for plan in self.design.plans.values()
        ]
        table = pd.DataFrame({"regimen": list(self.design.plans), "doses": doses})
        if doses == list(self.design.plans):
            del table["doses"]
        return Display("Simulation", table, self.conditions, self.findings)


def simulate(
    model: ModelLike,
    subjects: RecordsLike | int | None = None,
    doses: Doses | Sequence[Doses] | Mapping[str, Doses] | None = None,
    times: Times | None = None,
    *,
    patients: int | None = None,
    replicates: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    output: str | None = None,
    include: Sequence[str] = (),
    folder: Folder | None = None,
    executor: ExecutorLike | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
    values: TableLike | File | None = None,
    adherence: Adherence | None = None,
) -> Simulation:
    """Simulate patients from a model's population. A patient's values hang only on the seed and its ID.

    Parameters
    ----------
    subjects
        Records, whose doses, samples and covariates are simulated as they are; a table of covariates with a row
        for each patient; a number of patients, who have no covariates; or with ``patients``, a population as in a
        study, or a table to resample. With None they are the IDs of ``values``.
    doses
        A `Regimen`, or a list of them that is one course of treatment; or a dict of those by name, which all
        patients get in turn with the same random numbers. They replace recorded doses from their start on.
    times
        By default the records' own samples. Without either there are no profiles, only exposures.
    patients
        How many to draw from the population.
    replicates
        How often each patient's random effects are drawn. Uncertain estimates are drawn once for each replicate.
        By default once, or as often as ``values`` has replicates.
    output
        Which output, for a model that has several.
    include
        States, parameters, covariates or other outputs to add as columns. A label or other column of the patients
        that is named here is kept when the simulation is saved.
    folder
        Where to stream the profiles, as Parquet. The same call again resumes.
    threads, executor, batch_size, progress
        As in `forecast_many`.
    values
        Parameters, effects, error terms and elements of omega, in place of the model's: a dict for all patients, or
        a table or file with a column ``ID``, ``replicate`` or both. A bootstrap's rows are replicates as they are.
        ``{"omega": 0, "sigma": 0}`` leaves nothing random.
    adherence
        How all doses, recorded or planned, depart from the plan.
    """
    execution = Execution.of(threads, executor, batch_size, progress)
    model = as_model(model)
    seed = folder_seed(folder, seed)
    simulated = (
        None if subjects is None and patients is None else Patients.of(model, subjects, patients, seed)
    )
    table = (
        None
        if values is None
        else ValueTable.read(model, values, None if simulated is None else simulated.labels)
    )
    if simulated is None:
        if table is not None and table.ids is not None:
            subjects = pd.DataFrame({"ID": pd.unique(table.ids)})
        simulated = Patients.of(model, subjects, None, seed)
    bound_values = GivenValues()
    check_not_by_id(doses, simulated)
    before_binding = simulated
    if table is not None:
        simulated, bound_values = bind_values(table, simulated)
    before_binding.check_columns(bound_values.columns)
    simulated.check_covariates(compile_model(model, bound_values.inputs(model)).covariates)
    design = Design.of(simulated, doses, times, replicates, output, include, bound_values, adherence)
    source = run_profiles(design, execution, folder)
    if executor is not None:  # it may be gone by the time that a question is asked
        execution = dataclasses.replace(
            Execution.of(threads, None, None, progress), batch_size=execution.batch_size
        )
    return Simulation(design, execution, source)
