"""Virtual patients. Each is fixed by the seed and its number, whoever else is drawn."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.engine import random
from pkpred.engine.covariate_expressions import covariate_expression
from pkpred.errors import PkpredError, suggest
from pkpred.forecasting.amounts import names_read
from pkpred.inference.likelihood import prior_names
from pkpred.library import ModelLike, as_model
from pkpred.model import Model
from pkpred.model.effects import covariance_factor, covariance_matrix
from pkpred.population.distributions import correlate, covariate_values, read_covariate
from pkpred.population.effects import check_unbound, true_effects
from pkpred.population.table import read_population_table, text_columns
from pkpred.population.visits import Visits
from pkpred.records.cycles import turns
from pkpred.units import day_length

MOST_PATIENTS = 1_000_000_000
TIME = "T"  # in an expression, unless a covariate has this name


def evaluate_expression(text: str, columns: Mapping[str, Any], count: int, place: str) -> np.ndarray:
    """Return the values (count,) of an expression, in a model's syntax, of covariates named in upper case."""
    formula = covariate_expression(text, place)
    for name in formula.names:
        if name not in columns:
            raise PkpredError(
                f"{place}: {name!r} is not a covariate defined so far; {suggest(name, columns)}"
            )
    return formula(columns, count)[0]


def names_read_by(entries: Iterable[Any]) -> set[str]:
    """Return the covariates, in upper case, that some amounts or covariates may read."""
    return names_read((value for entry in entries for value in turns(entry)), "[population]")


def covariate_units(models: Iterable[Model]) -> dict[str, str]:
    """Return each covariate that some model names, in upper case, with the first unit stated for it."""
    units: dict[str, str] = {}
    for model in models:
        for name, covariate in model.covariates.items():
            units[name.upper()] = units.get(name.upper()) or covariate.wanted_unit
    return units


@dataclass(frozen=True, eq=False)
class Population:
    """A source of virtual patients: rows of ``table`` resampled whole, and ``covariates`` drawn or computed in
    order.

    ``correlated`` covariates are joined by a normal copula with the matrix ``correlation``. ``keep`` names
    columns of the table that a study holds on to although no model or expression reads them.

    Covariates may change. ``table`` then has each subject's values at time 0, and ``visits`` its later ones.
    ``step`` is how often expressions that read the time are worked out anew; None if none does.
    ``unread`` names the table's columns and the covariates that no model reads. ``labels`` are the table's columns
    of text, which `to_dict` leaves out.
    """

    table: Mapping[str, np.ndarray]
    covariates: Mapping[str, Any]
    correlated: tuple[str, ...]
    correlation: np.ndarray
    keep: tuple[str, ...]
    visits: Visits | None
    step: float | None
    unread: tuple[str, ...]
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_dict(
        cls, spec: Any, units: Mapping[str, str], base: Path = Path(), *, time_unit: str | None = None
    ) -> "Population":
        """Check a [population] table, and return the population that it describes.

        ``units`` has the covariates that the models read, and ``base`` is where a table's path starts.
        Covariates may change only for a caller that follows them, and so gives a ``time_unit``.
        """
        keys = ("table", "keep", "covariates", "correlation", "longitudinal", "step")
        spec = arguments.table(spec, "[population]", keys)
        covariates = _read_covariates(spec.get("covariates", {}))
        clock_unit = "h" if time_unit is None else time_unit
        longitudinal = spec.get("longitudinal", False)
        if longitudinal not in (True, False) or (longitudinal and spec.get("table") is None):
            raise PkpredError("[population] longitudinal must be true or false, and needs a table")
        table: dict[str, np.ndarray] = {}
        visits = None
        unread: tuple[str, ...] = ()
        labels = {}
        if spec.get("table") is not None:
            visit_unit = clock_unit if longitudinal else None
            table, visits, records = read_population_table(spec["table"], units, covariates, base, visit_unit)
            labels = text_columns(records)
            read = records.sources(units)
            unread = tuple(name for name in records.others if name not in read)
        step = _read_step(spec, clock_unit) if _reads_time(covariates, table) else None
        if (visits or step) and time_unit is None:
            raise PkpredError(
                "[population]: only a trial follows covariates that change; give records instead"
            )
        keep = _read_keep(spec.get("keep", []), table)
        correlated, correlation = _read_correlation(spec.get("correlation", {}), covariates)
        unread += tuple(name for name in covariates if name not in units)
        population = cls(table, covariates, correlated, correlation, keep, visits, step, unread, labels)
        population.draw(np.ones(1, np.int64), 0)  # checks the expressions and the matrix
        return population

    def to_dict(self) -> dict[str, Any]:
        """Return plain data that `from_dict` takes, with the table's values in place of its path."""
        table = self.table
        if self.visits:
            subjects = self.visits.subjects
            steady = {name: column[subjects] for name, column in table.items()}
            table = {"ID": subjects + 1, "TIME": self.visits.time, **steady, **self.visits.columns}
        spec: dict[str, Any] = {}
        if table:
            spec["table"] = {name: column.tolist() for name, column in table.items()}
        if self.visits:
            spec["longitudinal"] = True
        if self.step:
            spec["step"] = self.step
        if self.keep:
            spec["keep"] = list(self.keep)
        spec["covariates"] = dict(self.covariates)
        if self.correlated:
            spec["correlation"] = {"names": list(self.correlated), "matrix": self.correlation.tolist()}
        return spec

    def only(self, names: Iterable[str], expressions: Iterable[Any]) -> "Population":
        """Return the population with only those columns of its table that are named, kept or read by an expression."""
        used = {*names, *self.keep, *names_read_by([*expressions, *self.covariates.values()])}
        return dataclasses.replace(
            self,
            table={name: column for name, column in self.table.items() if name in used},
            visits=self.visits and self.visits.changing(used),
            unread=tuple(name for name in self.unread if name in self.covariates),
            labels={name: column for name, column in self.labels.items() if name.upper() in used},
        )

    @property
    def names(self) -> list[str]:
        """The names of all the covariates: the table's columns, and then those that are drawn or computed."""
        return [*self.table, *self.covariates]

    @cached_property
    def changing(self) -> list[str]:
        """The covariates that change with time, by themselves or with those that they are computed from."""
        names = list(self.visits.columns if self.visits else ())
        clock = [TIME] if self.step else []
        for name, entry in self.covariates.items():
            if isinstance(entry, str) and names_read_by([entry]) & {*names, *clock}:
                names.append(name)
        return names

    def rows(self, ids: np.ndarray, seed: int) -> np.ndarray:
        """Return the row of the table that each patient has."""
        count = max(map(len, (*self.table.values(), *self.labels.values())), default=1)
        if count == 1:
            return np.zeros(len(ids), int)
        shares = random.uniforms(random.key(seed, "table row"), ids, 1)[:, 0]
        return (shares * count).astype(int).clip(max=count - 1)

    def draw(self, ids: np.ndarray, seed: int) -> dict[str, np.ndarray]:
        """Return the covariates at time 0, each (patients,), of the patients with these numbers."""

        def uniform(purpose: str) -> np.ndarray:
            return random.uniforms(random.key(seed, purpose), ids, 1)[:, 0]

        rows = self.rows(ids, seed)
        clock = {TIME: np.zeros(len(ids))} if self.step else {}
        columns = {name: column[rows] for name, column in self.table.items()}
        shares = {
            name: uniform(f"covariate {name}")
            for name, entry in self.covariates.items()
            if isinstance(entry, dict)
        }
        if self.correlated:
            from scipy import special

            factor = covariance_factor(self.correlation, "[population.correlation] matrix", error=PkpredError)
            normals = special.ndtri(np.column_stack([shares[name] for name in self.correlated]))
            joint = special.ndtr(correlate(factor, normals[:, : factor.shape[1]]))
            shares |= dict(zip(self.correlated, joint.T, strict=True))
        for name, entry in self.covariates.items():
            if isinstance(entry, str):
                place = f"[population.covariates] {name}"
                columns[name] = evaluate_expression(entry, columns | clock, len(ids), place)
            elif isinstance(entry, dict):
                columns[name] = covariate_values(entry, shares[name])
            else:
                columns[name] = np.full(len(ids), entry)
        return columns


def _read_covariates(stated: Any) -> dict[str, Any]:
    """Check [population.covariates], and return its entries by their names in upper case."""
    entries = arguments.table(stated, "[population.covariates]")
    covariates = {name.upper(): read_covariate(name, entry) for name, entry in entries.items()}
    if len(covariates) < len(entries):
        raise PkpredError("[population.covariates]: two names differ only in their letter case")
    return covariates


def _reads_time(covariates: Mapping[str, Any], table: Mapping[str, np.ndarray]) -> bool:
    """Say whether the expression of some covariate reads the time."""
    if TIME in table or TIME in covariates:
        return False
    return any(isinstance(entry, str) and TIME in names_read_by([entry]) for entry in covariates.values())


def _read_step(spec: Mapping[str, Any], time_unit: str) -> float:
    """Return how often expressions that read the time are worked out anew: every hour, unless ``spec`` says."""
    need = "[population] has no step, so covariates change every hour"
    step = spec["step"] if "step" in spec else day_length(time_unit, need) / 24
    return arguments.between(step, "[population] step", 1e-6)


def _read_keep(stated: Any, table: Mapping[str, np.ndarray]) -> tuple[str, ...]:
    """Check that [population] keep names columns of the table, and return those names in upper case."""
    names = tuple(str(name).upper() for name in arguments.listed(stated))
    for name in names:
        if name not in table:
            raise PkpredError(
                f"[population] keep: the table has no column {name} with a number for every patient; "
                + suggest(name, table)
            )
    return names


def _read_correlation(stated: Any, covariates: Mapping[str, Any]) -> tuple[tuple[str, ...], np.ndarray]:
    """Check [population.correlation], and return the names of the correlated covariates and their matrix."""
    joint = arguments.table(stated, "[population.correlation]", ("names", "matrix"))
    if not joint:
        return (), np.empty((0, 0))
    names = tuple(str(name).upper() for name in arguments.listed(joint.get("names", [])))
    drawn = [name for name, entry in covariates.items() if isinstance(entry, dict)]
    for name in names:
        if name not in drawn or names.count(name) > 1:
            raise PkpredError(
                f"[population.correlation] names: {name} must be listed once, and have a distribution"
            )
    place = "[population.correlation] matrix"
    matrix = covariance_matrix(joint.get("matrix"), len(names), place, error=PkpredError)
    if not np.allclose(np.diag(matrix), 1):
        raise PkpredError(f"{place} must have 1 on its diagonal")
    return names, matrix


def patient_count(patients: Any) -> int:
    """Check the argument ``patients``, and return it as a whole number."""
    count = arguments.whole(patients, "patients")
    limits.check(count, MOST_PATIENTS, "patients")
    return count


def virtual_patients(
    population: Mapping[str, Any], patients: int, seed: int | None = None, *, model: ModelLike | None = None
) -> pd.DataFrame:
    """Return a row for each virtual patient: ``ID``, covariates and, with a true ``model``, its random effects.

    ``population`` is shaped like a study's [population] table. A study with the same population, seed and
    true model has these same patients. Covariates that change have their values at time 0.
    """
    model = None if model is None else as_model(model)
    seed = random.resolve_seed(seed)
    count = patient_count(patients)
    units = covariate_units([model] if model else [])
    time_unit = model.units.time if model else "h"
    source = Population.from_dict(population, units, time_unit=time_unit)
    if model:
        check_unbound(model, source.unread)
    limits.check_values(count * (len(source.names) + 10), "patients × columns", copies=2)
    ids = np.arange(1, count + 1)
    effects = dict(zip(prior_names(model), true_effects(model, ids, seed).T, strict=True)) if model else {}
    table = pd.DataFrame({"ID": ids, **source.draw(ids, seed), **effects})
    table.attrs["seed"] = seed
    return table
