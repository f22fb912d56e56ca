"""What is simulated, and the tables of a batch of its patients."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred._kernels import kernels
from pkpred.arguments import Arrays
from pkpred.engine.cohort import join
from pkpred.engine.memory import contiguous
from pkpred.engine.planner import Plan
from pkpred.errors import PkpredError, RecordsError, hint
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.amounts import amounts_of
from pkpred.forecasting.scenario import check_adherence
from pkpred.model import Model
from pkpred.records import Records
from pkpred.running.batches import check_plans
from pkpred.running.execution import Job
from pkpred.running.store import digest
from pkpred.simulation.patients import Patients
from pkpred.simulation.plans import read_plans
from pkpred.simulation.profiles import latent_values, profiles
from pkpred.simulation.values import GivenValues
from pkpred.simulation.virtual import PatientGroup, Virtual

_BATCH_VALUES = 2**20  # enough to spread Python's cost, and for a batch's arrays to lie on huge pages
_MOST_TOGETHER = 16_384
_LAPSES = 512  # the values that a patient with uncertain doses is taken to have, which are two for each dose
_COLUMNS = ("ID", "replicate", "regimen", "time", "clock", "latent", "measured", "censored")


@dataclass(frozen=True, eq=False)
class Design:
    """Patients under each of some named plans. Its tables go by patient, replicate, plan and time.

    Attributes
    ----------
    times : as they were given; None for each patient's own samples, or for no profiles if there are no records.
    included : the names of the further columns.
    given_values : the values that take the place of the model's.
    kept_columns : the patients' columns that were included and are no part of the profiles, such as labels.
    """

    patients: Patients
    plans: Mapping[str, Plan]
    times: Any
    replicates: int
    output: str | None
    included: tuple[str, ...]
    given_values: GivenValues = GivenValues()  # noqa: RUF009 (it is frozen)
    adherence: Adherence | None = None
    kept_columns: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        patients: Patients,
        doses: Any,
        times: Any,
        replicates: Any,
        output: str | None,
        include: Any,
        values: GivenValues = given_values,
        adherence: Any = None,
    ) -> "Design":
        """Check the arguments of `simulate` against the patients and their model, and return the design."""
        model = patients.model
        plans = read_plans(doses, patients)
        model.output_named(output)
        if doses is not None or times is not None:
            _check_one_clock(patients)
        first = patients.first.records
        check_plans(model, first, list(plans.values()))
        if times is not None and not len(first.elapsed(times)):
            raise PkpredError("times is empty; give at least one")
        kept_columns = _kept_columns(patients, include, has_profiles=times is not None or patients.recorded)
        further_columns = [name for name in arguments.listed(include) if name not in kept_columns]
        included = _read_included(further_columns, model, first)
        check_adherence(adherence, list(plans.values()))
        if adherence and patients.recorded and (steady := patients.records.steady).any():
            cause = "with uncertain adherence there is no steady state; give the doses that lead up to it"
            raise RecordsError(patients.records.at(int(steady.argmax()), cause))
        count = 1 if values.replicates is None else len(values.replicates)
        replicates = count if replicates is None else arguments.whole(replicates, "replicates")
        if values.replicates is not None and replicates != count:
            raise PkpredError(
                f"values has {count} replicates, not {replicates}; leave out " + hint("replicates")
            )
        adherence = adherence and adherence.in_units(model.units)
        design = cls(patients, plans, times, replicates, output, included, values, adherence, kept_columns)
        limits.check_values(design.replicates * len(plans) * design.width, "replicates × regimens × times")
        return design

    @property
    def model(self) -> Model:
        return self.patients.model

    @property
    def replicate_numbers(self) -> np.ndarray:
        """The numbers (replicates,) of the replicates, which count from 1 unless the values give them."""
        numbers = self.given_values.replicates
        return (np.arange(1, self.replicates + 1) if numbers is None else numbers).astype(np.int32)

    @cached_property
    def samples(self) -> np.ndarray | None:
        """The rows of the records that are samples of the output, measured or not; None if times are given."""
        if self.times is not None or not self.patients.recorded:
            return None
        model = self.model
        records = self.patients.records
        samples = records.is_level | (records.evid == 0)
        if model.output_named(self.output).is_asked:  # it has no samples of its own
            return samples
        marked = dataclasses.replace(records, level=np.where(samples, 1.0, np.nan))
        return samples & (
            join(model, marked, self.given_values.inputs(model)).rows["output"]
            == model.output_index(self.output)
        )

    @cached_property
    def counts(self) -> np.ndarray:
        """The number (patients,) of times at which each patient is simulated."""
        if self.samples is not None:
            return np.add.reduceat(self.samples, self.patients.records.offsets[:-1], dtype=int)
        return np.broadcast_to(0 if self.times is None else np.size(self.times), len(self.patients))

    @cached_property
    def width(self) -> int:
        """The most times at which any patient is simulated."""
        return int(self.counts[0] if self.samples is None else self.counts.max())

    @property
    def rows(self) -> int:
        """How many rows the table of profiles has."""
        times = len(self.patients) * self.width if self.samples is None else int(self.samples.sum())
        return times * self.replicates * len(self.plans)

    def select(self, first: int, last: int) -> "Design":
        """Return the design of the patients from position ``first`` up to, but not including, ``last``."""
        return dataclasses.replace(
            self,
            patients=self.patients.select(first, last),
            given_values=self.given_values.pick(slice(first, last)),
        )

    def pick(self, patients: np.ndarray, replicate: int | None = None) -> "Design":
        """Return the design of the patients at these positions; with ``replicate``, of only the replicate at that
        position.
        """
        design = dataclasses.replace(
            self, patients=self.patients.pick(patients), given_values=self.given_values.pick(patients)
        )
        if replicate is None:
            return design
        values = design.given_values.pick(slice(replicate, replicate + 1), axis=1)
        numbers = self.replicate_numbers[[replicate]]
        return dataclasses.replace(
            design, replicates=1, given_values=dataclasses.replace(values, replicates=numbers)
        )

    def job(self, table: Callable[["Design"], pd.DataFrame], width: int) -> Job:
        """Return the job of making a ``table`` of each batch of patients, who have about ``width`` values for each
        replicate.
        """
        width = max(width, _LAPSES) if self.adherence else width
        size = min(max(_BATCH_VALUES // (self.replicates * width), 1), _MOST_TOGETHER)
        # Rounding depends on a draw's neighbours in its block, so patients who share a schedule fill whole blocks.
        unit = (
            1 if self.patients.recorded else math.lcm(kernels.BLOCK_DRAWS, self.replicates) // self.replicates
        )
        return Job(
            len(self.patients), size, lambda first, last: partial(table, self.select(first, last)), unit
        )

    def definition(self) -> dict[str, Any]:
        """Return everything that the profiles depend on, as plain data."""
        return {
            "model": self.model.to_dict(),
            "seed": str(self.patients.seed),
            "patients": self.patients.fingerprint(),
            "doses": {name: [regimen.to_plain() for regimen in plan] for name, plan in self.plans.items()},
            "times": digest(map(str, arguments.listed(self.times))),
            "replicates": self.replicates,
            "output": self.output,
            "include": list(self.included),
            **({"values": self.given_values.fingerprint()} if self.given_values.described else {}),
            **({"adherence": repr(self.adherence)} if self.adherence else {}),
        }

    def virtual(self, model: Model | None = None) -> Virtual:
        """Return the patients under the design's model, or under one that has further outputs."""
        model = (model or self.model).reporting([self.output])
        numbers = self.replicate_numbers
        return Virtual(
            model, self.patients, numbers, self.output, self.samples, self.given_values, self.adherence
        )

    def _under_each_plan(
        self, virtual: Virtual, question: Callable[[PatientGroup], Arrays], times: Any
    ) -> Arrays:
        """Return the answers (patients, replicates, plans, columns) to a question about some times."""
        until = np.inf if self.patients.recorded else float(self.patients.records.elapsed(times).max())
        answers = [virtual.ask(plan, question, until) for plan in self.plans.values()]
        if len(answers) == 1:
            return {name: values[:, :, None] for name, values in answers[0].items()}
        return {name: np.stack([answer[name] for answer in answers], axis=2) for name in answers[0]}

    def _rows(self, values: np.ndarray) -> np.ndarray:
        """Return a table's column, from values that broadcast to (patients, replicates, plans, times), without
        their padding.
        """
        shape = (len(self.patients), self.replicates, len(self.plans), self.width)
        if self.samples is None:
            return contiguous(np.broadcast_to(values, shape) if values.shape != shape else values).reshape(-1)
        present = np.arange(self.width) < self.counts[:, None, None, None]
        return np.broadcast_to(values, shape)[np.broadcast_to(present, shape)]

    def values(self) -> pd.DataFrame:
        """Return the columns of the profiles that are simulated: latent, measured and those that are included."""
        question = partial(profiles, times=self.times, width=self.width)
        columns = self._under_each_plan(self.virtual(), question, self.times)
        if self.included:
            model = _with_columns(self.model, self.included, self.patients.first.records)
            virtual = self.virtual(model.reporting([*self.included, self.output], must_be_finite=False))
            question = partial(latent_values, names=self.included, times=self.times, width=self.width)
            columns |= self._under_each_plan(virtual, question, self.times)
        return pd.DataFrame({name: self._rows(values) for name, values in columns.items()}, copy=False)

    def labels(self, counts: np.ndarray) -> dict[str, Any]:
        """Return the columns ID, replicate and regimen, where each patient has ``counts`` rows for each replicate
        and plan.
        """
        patients = len(self.patients)
        plans = len(self.plans)
        lengths = counts.repeat(self.replicates * plans)
        replicate = np.tile(self.replicate_numbers.repeat(plans), patients)
        codes = np.tile(np.arange(plans, dtype=np.min_scalar_type(-plans)), patients * self.replicates)
        return {
            "ID": self.patients.ids.repeat(counts * self.replicates * plans),
            "replicate": replicate.repeat(lengths),
            "regimen": pd.Categorical.from_codes(codes.repeat(lengths), list(self.plans), validate=False),
        }

    def labelled(self, values: Any) -> pd.DataFrame:
        """Return the table of profiles, from the `values` of all these patients."""
        records = (self.patients if self.patients.recorded else self.patients.first).records
        if self.samples is None:
            subjects = range(len(self.patients) if records.clock else 1)
            times = np.array([records.elapsed(self.times, subject) for subject in subjects])
        else:
            times = np.zeros((len(self.patients), self.width))
            times[np.arange(self.width) < self.counts[:, None]] = records.time[self.samples]
        columns = self.labels(self.counts) | {"time": self._rows(times[:, None, None])}
        if records.clock:
            origins = self._rows(records.clock.origins[:, None, None, None])
            columns["clock"] = records.clock.times(columns["time"], origins)
        columns |= values.items()
        limit = self.model.output_named(self.output).error.limit
        if limit is not None:
            columns["censored"] = columns["measured"] < limit
        return pd.DataFrame(columns, copy=False)

    @property
    def has_periods(self) -> bool:
        """Whether the profiles are of records whose clock starts again."""
        return self.samples is not None and bool(self.patients.records.period.any())

    def with_periods(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return all the profiles with each row's period, from 1, if they have periods and no such column."""
        if self.has_periods and "period" not in table:
            periods = np.zeros((len(self.patients), self.width), int)
            periods[np.arange(self.width) < self.counts[:, None]] = (
                self.patients.records.period[self.samples] + 1
            )
            table.insert(list(table).index("time"), "period", self._rows(periods[:, None, None]))
        return table

    def table(self) -> pd.DataFrame:
        """Simulate all the patients, and return the table of their profiles."""
        return self.labelled(self.values())

    def exposures(
        self, question: Callable[[PatientGroup], Arrays], end: Any, output: str | None
    ) -> pd.DataFrame:
        """Return the answers to a question about an output, over a window with this ``end``."""
        _check_one_clock(self.patients)
        columns = self._under_each_plan(dataclasses.replace(self, output=output).virtual(), question, end)
        labels = self.labels(np.ones(len(self.patients), int))
        return pd.DataFrame(labels | {name: values.ravel() for name, values in columns.items()})

    def individuals(self) -> pd.DataFrame:
        """Return each patient's first covariates, random effects, given values and amounts. A cycle has its mean
        amount.
        """
        virtual = self.virtual()
        records = self.patients.records
        plans = list(self.plans.values())
        columns = self.labels(np.ones(len(self.patients), int))
        first = {name: values[records.offsets[:-1]] for name, values in records.others.items()}
        columns |= {name: values.repeat(self.replicates * len(plans)) for name, values in first.items()}
        for number, name in enumerate(self.given_values.inputs(self.model)):
            columns[name] = virtual.effects[..., number].repeat(len(plans))
        for number in range(max(map(len, plans))):
            amounts = np.full((len(self.patients), self.replicates, len(plans)), np.nan)
            for column, plan in enumerate(plans):
                if number < len(plan):
                    amounts[..., column] = amounts_of(virtual.cohort, plan[number]).mean(axis=1)[:, None]
            columns[f"amount{number + 1}" if number else "amount"] = amounts.ravel()
        return pd.DataFrame(columns)


def _kept_columns(patients: Patients, include: Any, *, has_profiles: bool) -> tuple[str, ...]:
    """Return the names among ``include`` of labels; and if there are no profiles, of any column of the patients."""
    names = [
        name
        for name in arguments.listed(include)
        if name not in patients.model.covariates or not has_profiles
    ]
    if not names:
        return ()
    first = patients.first
    columns = {*map(str.upper, patients.text_columns), *(() if has_profiles else first.records.others)}
    return tuple(
        name for name in names if str(name).upper() in columns and name not in patients.model.parameters
    )


def _check_one_clock(patients: Patients) -> None:
    """Refuse records whose time starts again, since planned doses and times could then be of either period."""
    if patients.recorded and (records := patients.records).period.any():
        raise RecordsError(
            records.at(
                int(records.period.argmax()),
                "the time starts again, so doses and times could be of "
                "either period; give each period an ID of its own, or simulate the recorded doses and samples",
            )
        )


def _read_included(include: Any, model: Model, records: Records) -> tuple[str, ...]:
    """Return the names of the further columns: whatever the model can report, and any column of the patients."""
    names = tuple(dict.fromkeys(map(str, arguments.listed(include))))
    for name in names:
        if name in _COLUMNS:
            raise PkpredError(f"include: the table has a column {name} of its own; rename the model's")
    try:
        _with_columns(model, names, records).reporting(names, must_be_finite=False)
    except PkpredError as error:
        raise error.within("include") from None
    return names


def _with_columns(model: Model, names: Iterable[str], records: Records) -> Model:
    """Return the model with a covariate for each of these names that only the patients' records know."""
    model_names = {*(output.name for output in model.outputs), *model.variables, *model.value_names}
    columns = [
        name for name in names if name not in model_names and name.isidentifier() and records.sources([name])
    ]
    if not columns:
        return model
    spec = model.to_dict()
    variables = {name: {"value": name, "covariates": {name: {}}} for name in columns}
    return Model.from_dict(spec | {"variables": variables | spec.get("variables", {})})
