"""Who is simulated: a population, a table of covariates, or the subjects of some records."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pkpred.engine import random
from pkpred.engine.model_units import in_model_units
from pkpred.errors import PkpredError, RecordsError, hint
from pkpred.model import Model
from pkpred.population.effects import check_unbound
from pkpred.population.population import Population, covariate_units, patient_count
from pkpred.population.table import first_cells, text_columns
from pkpred.reading import read_patients
from pkpred.records import Records
from pkpred.records.account import Reading
from pkpred.running.batches import id_column
from pkpred.running.store import digest, records_digest

_WHOLE = re.compile(r"0|-?[1-9][0-9]*")
_POPULATION_KEYS = {"table", "keep", "covariates", "correlation"}


@dataclass(frozen=True, eq=False)
class Patients:
    """Some patients of a model. A population's are drawn only when their records are asked for.

    Attributes
    ----------
    labels : their IDs; a range for a population, which may be too large to list.
    recorded : whether they have times and doses of their own. If not, each has one row, at time 0.
    """

    model: Model
    source: Records | Population
    labels: np.ndarray | range
    seed: int
    recorded: bool = False

    @classmethod
    def of(cls, model: Model, subjects: Any, patients: Any, seed: int) -> "Patients":
        """Return the patients that the arguments ``subjects`` and ``patients`` of `simulate` describe."""
        if isinstance(subjects, int | float | np.number):
            if patients is not None:
                raise PkpredError("the number of patients is given twice; leave out " + hint("patients"))
            patients = subjects
            subjects = None
        if patients is not None:
            population = Population.from_dict(_population(subjects), covariate_units([model]))
            return cls(model, population, range(1, patient_count(patients) + 1), seed)
        if subjects is None or (isinstance(subjects, Mapping) and _describes_population(subjects)):
            raise PkpredError("a population needs a size; give " + hint("patients", 1000))
        records, recorded = read_patients(subjects, model.needed_columns, doses_matter=True)
        if not len(records):
            raise RecordsError("the subjects have no rows")
        records = in_model_units(model, records, levels_matter=False)
        return cls(model, records, id_column(records.ids), seed, recorded)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def ids(self) -> np.ndarray:
        """The patients' IDs (patients,), as whole numbers or else as text."""
        labels = self.labels
        return np.arange(labels.start, labels.stop) if isinstance(labels, range) else labels

    @property
    def identified(self) -> bool:
        """Whether the IDs are the user's, as against the numbers of draws or of rows."""
        return isinstance(self.source, Records) and (self.recorded or bool(self.source.account.headers("ID")))

    def check_columns(self, bound: Collection[str] = ()) -> None:
        """Refuse a column that names an effect or a parameter of the model, unless that is ``bound`` to values."""
        source = self.source
        if isinstance(source, Population):
            check_unbound(self.model, source.unread, bound=bound)
        elif source.account.columns:  # without them, another program has settled what each column means
            read = source.sources(self.model.columns)
            unread = [name for name in source.others if name not in read]
            check_unbound(self.model, unread, dose_records=self.recorded, bound=bound)

    def check_covariates(self, names: Collection[str]) -> None:
        """Refuse a population that lacks some of these covariates of the model."""
        if isinstance(self.source, Population) and not set(map(str.upper, names)) <= set(self.source.names):
            records = self.first.records
            lacking = [
                name
                for name in names
                if self.model.covariates[name].default is None and not records.sources([name])
            ]
            if lacking:
                raise RecordsError(
                    f"the model needs {', '.join(lacking)}, which the patients lack; give a table or a population "
                    "that has them, or give everybody the same with "
                    + hint("values", dict.fromkeys(lacking, ...))
                )

    def select(self, first: int, last: int) -> "Patients":
        """Return the patients from position ``first`` up to, but not including, ``last``."""
        source = self.source.select(first, last) if isinstance(self.source, Records) else self.source
        return dataclasses.replace(self, source=source, labels=self.labels[first:last])

    @cached_property
    def first(self) -> "Patients":
        """The first patient alone, who shows which columns all have."""
        return self.select(0, 1)

    def pick(self, positions: np.ndarray) -> "Patients":
        """Return the patients at these ascending positions."""
        source = self.source.pick(positions) if isinstance(self.source, Records) else self.source
        return dataclasses.replace(self, source=source, labels=self.ids[positions])

    def changes(self, name: str) -> bool:
        """Say whether a covariate takes several values in some patient's records."""
        if not (self.recorded and self.records.sources([name])):
            return False
        values = self.records.numbers(name)
        starts = self.records.offsets[:-1]
        return bool((np.fmax.reduceat(values, starts) > np.fmin.reduceat(values, starts)).any())

    def with_column(self, name: str, cells: np.ndarray) -> "Patients":
        """Return the patients with a further column, from one cell for all or one each. One they have must agree."""
        source = self.source
        is_text = cells.dtype.kind in "OU"
        if column := next(iter(self.first._stated_records.sources([name])), None):
            records = self.records
            existing = first_cells(records, records.others[column] if is_text else records.numbers(name))
            differs = (existing != cells) & ~(pd.isna(existing) & pd.isna(cells))
            if differs.any():
                raise RecordsError(
                    f"values: {name} differs from that of subject {self.ids[differs.argmax()]}; the patients have "
                    f"their own {name}, so change it there, or leave it out of them"
                )
            return self
        if isinstance(source, Population):
            if len(cells) == 1 and not is_text:
                covariates = {name.upper(): float(cells[0]), **source.covariates}
                return dataclasses.replace(self, source=dataclasses.replace(source, covariates=covariates))
            drawn = dataclasses.replace(self, source=self._stated_records, labels=self.ids)
            for header, labels in self.text_columns.items():
                drawn = drawn.with_column(header, np.asarray(labels, object))
            return drawn.with_column(name, cells)
        added = np.broadcast_to(cells, len(self))[source.subject_index].astype(object if is_text else float)
        account = source.account
        account = dataclasses.replace(account, columns=(*account.columns, Reading(name, "", name.upper())))
        records = dataclasses.replace(source, others={**source.others, name.upper(): added}, account=account)
        return dataclasses.replace(self, source=records)

    @cached_property
    def _stated_records(self) -> Records:
        """The records as they were given; or for a population, a row of drawn covariates for each patient."""
        records = self.source
        count = len(self)
        if isinstance(records, Population):
            others = records.draw(self.ids, self.seed)
            units = {
                name: unit for name, unit in covariate_units([self.model]).items() if unit and name in others
            }
            records = Records.of(
                tuple(self.ids.tolist()),
                np.arange(count + 1),
                row=1,
                others=others,
                units=units,
                model_time=self.model.units.time,
            )
        return records

    @cached_property
    def records(self) -> Records:
        """The patients' records, with a column of occasions if the model needs one and they have no times of their
        own.
        """
        records = self._stated_records
        every = self.model.occasion_every
        if not self.recorded and isinstance(every, str) and every != "dose":  # each regimen is an occasion
            records = dataclasses.replace(
                records, others={every.upper(): np.zeros(len(self)), **records.others}
            )
        return records

    @cached_property
    def text_columns(self) -> dict[str, pd.Categorical]:
        """The labels of each patient, by their headers."""
        if isinstance(self.source, Records):
            columns = text_columns(self.source)
        elif columns := dict(self.source.labels):
            rows = self.source.rows(self.ids, self.seed)
            return {name: _in_order(cells)[rows] for name, cells in columns.items()}
        return {name: _in_order(cells) for name, cells in columns.items()}

    @cached_property
    def numbers(self) -> np.ndarray:
        """The number (patients,) that each patient's random numbers hang on: its ID, or a fingerprint of an ID that
        is text.
        """
        if self.ids.dtype != object:
            return self.ids.astype(np.uint64)
        texts = map(str, self.records.ids)  # 3 is read as "3" beside IDs that are not numbers
        numbers = [int(id) % 2**64 if _WHOLE.fullmatch(id) else random.key(0, "ID", id) for id in texts]
        return np.array(numbers, np.uint64)

    def fingerprint(self) -> str:
        """Return a digest of the patients.

        It covers every column, since an amount may follow from one that the model does not read.
        """
        if isinstance(self.source, Population):
            return digest([repr(self.source.to_dict())])
        columns = (repr((name, values.tolist())) for name, values in self.source.others.items())
        return digest([records_digest(self.source, [self.model]), *columns])


def _in_order(cells: np.ndarray) -> pd.Categorical:
    """Return text as categories, in the order that they first appear."""
    return pd.Categorical.from_codes(*pd.factorize(cells))


def _describes_population(subjects: Mapping[str, Any]) -> bool:
    """Say whether a dict describes a population to draw from, as against being a table of patients."""
    return subjects.keys() <= _POPULATION_KEYS or any(
        isinstance(entry, Mapping) for entry in subjects.values()
    )


def _population(subjects: Any) -> Any:
    """Return a [population] table from itself, from only its covariates, or from a table to resample."""
    # R sends a population with no covariates as an empty list.
    if subjects is None or (isinstance(subjects, list) and not subjects):
        return {}
    if not isinstance(subjects, Mapping):
        return {"table": subjects}
    if subjects.keys() & _POPULATION_KEYS:
        return subjects
    return {"table" if any(np.ndim(entry) for entry in subjects.values()) else "covariates": subjects}
