"""Splits the patients of a simulation by covariates and labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.arguments import Numbers
from pkpred.engine.covariates import recorded_values
from pkpred.engine.tape import Formula
from pkpred.errors import PkpredError, hint, suggest
from pkpred.model.equations import unbound_equations
from pkpred.model.graph import Source
from pkpred.population.table import first_cells
from pkpred.records import Records
from pkpred.simulation.design import Design
from pkpred.simulation.patients import Patients

Bands: TypeAlias = Mapping[str, Numbers | str | None]
ByLike: TypeAlias = str | Bands | Sequence[str | Bands]
"""Names of covariates or labels. In a dict, each has the values at which its bands meet, or a word for them."""

_EQUAL_SHARES = {"median": 2, "tertiles": 3, "quartiles": 4, "quintiles": 5}
_MOST_VALUES = 200  # of a covariate that is not banded
_OF_THE_TABLES = ("regimen", "time", "kind")


@dataclass(frozen=True, eq=False)
class Groups:
    """A ``table`` with a row for each group of patients, and the row (patients,) that each patient has.

    ``names`` are the table's columns, and "replicate" among them if each replicate is to be taken apart.
    """

    names: tuple[str, ...]
    table: pd.DataFrame
    codes: np.ndarray

    @classmethod
    def of(cls, by: Any, design: Design, described: Patients) -> "Groups":
        """Split a design's patients. They are also the ``described`` ones, who may have more columns."""
        bands = _read_bands(by)
        columns = {
            name: _banded(name, _column(name, design, described, may_change=cuts is not None), cuts)
            for name, cuts in bands.items()
            if name != "replicate"
        }
        codes = combinations(list(columns.values()))
        firsts = np.unique(codes, return_index=True)[1]
        table = pd.DataFrame({name: column[firsts] for name, column in columns.items()}, range(len(firsts)))
        return cls(tuple(bands), table, np.broadcast_to(codes, len(described)))

    def keys(self, codes: np.ndarray, replicates: np.ndarray) -> pd.DataFrame:
        """Return the columns ``names`` for rows that are of these groups and replicates."""
        return self.table.take(codes).reset_index(drop=True).assign(replicate=replicates)[list(self.names)]


def _read_bands(by: Any) -> dict[str, Any]:
    """Return each name to split by, with what sets its bands; None if it has none."""
    bands: dict[str, Any] = {}
    if by is None:
        return bands
    for entry in [by] if isinstance(by, Mapping) else arguments.listed(by):
        if not isinstance(entry, str | Mapping):
            raise PkpredError(f"by is {entry!r}; give names, or bands as in " + hint("by", {"WT": [50, 80]}))
        named = {entry: None} if isinstance(entry, str) else arguments.table(entry, "by")
        for name in named.keys() & {*bands, *_OF_THE_TABLES}:
            raise PkpredError(f"by: the results are split by {name} already")
        bands |= named
    if bands.get("replicate") is not None:
        raise PkpredError("by: replicates have no bands")
    return bands


def _column(name: str, design: Design, described: Patients, *, may_change: bool) -> Any:
    """Return each patient's first value of a label, a covariate, a parameter of covariates alone, or a given value."""
    model = design.model

    def first_values(records: Records, cells: np.ndarray) -> np.ndarray:
        first = first_cells(records, cells)
        if may_change:
            return first
        changed = (cells != first[records.subject_index]) & ~pd.isna(cells)
        if changed.any():
            subject = records.ids[records.subject_index[changed.argmax()]]
            cause = f"by: {name} changes within subject {subject}, so it cannot split the patients. "
            numbers = (
                "Give bands, which go by the first value; or" if cells.dtype != object else "As numbers,"
            )
            raise PkpredError(
                cause
                + f"{numbers} add it to the table with "
                + hint("include", name)
                + ", and group the rows"
            )
        return first

    if name.upper() == "ID":
        return described.ids
    for header, labels in described.text_columns.items():
        if header.upper() == name.upper():
            return labels
    values = design.given_values.columns.get(name)
    if values is not None and values.shape[1] == 1:
        return np.broadcast_to(values[:, 0], len(described))
    covariate = next((spelling for spelling in model.covariates if spelling.upper() == name.upper()), None)
    if covariate and (model.covariates[covariate].default is not None or described.records.sources([name])):
        records = design.patients.records
        return first_values(records, recorded_values(model, records, covariate))
    node = unbound_equations(model).named.get(name)
    if node is not None and node.sources == Source.COVARIATE:
        formula = Formula.of([node])
        cohort = design.virtual().cohort
        if cohort.covariates.keys() >= set(formula.names):
            return formula(cohort.covariates_at(cohort.records.offsets[:-1]), len(described))[0]
    records = described.records
    name = {column.header: column.covariate or name for column in records.account.columns}.get(name, name)
    if not records.sources([name]):
        choices = ["ID", "replicate", *described.text_columns, *records.others]
        raise PkpredError(
            f"by: the patients have no covariate or label {name}; {suggest(name, choices)} (a saved simulation keeps "
            "only the columns that its model reads, and those that it was made with in "
            + hint("include")
            + ")"
        )
    cells = records.others.get(name.upper())
    return first_values(records, records.numbers(name) if cells is None else cells)


def _banded(name: str, values: Any, cuts: Any) -> Any:
    """Return the band of each value. One that lies where two bands meet is in the upper."""
    is_number = values.dtype.kind in "iuf"
    if cuts is None:
        if is_number and name.upper() != "ID" and len(pd.unique(values)) > _MOST_VALUES:
            raise PkpredError(
                f"by: {name} has over {_MOST_VALUES} values; give the values at which its bands meet, or "
                + hint("by", {name: "quartiles"})
            )
        return values if is_number else pd.Categorical(values, pd.unique(values[~pd.isna(values)]))
    if not is_number:
        raise PkpredError(f"by: {name} holds text, which has no bands")
    if isinstance(cuts, str):
        count = _EQUAL_SHARES[arguments.choice(cuts, f"by: {name}", _EQUAL_SHARES)]
        edges = np.unique([float(f"{x:.4g}") for x in np.nanquantile(values, np.arange(1, count) / count)])
    else:
        edges = arguments.floats(cuts, f"by: {name}", infinite=True)
        edges = edges[np.isfinite(edges)]
    if not len(edges) or (np.diff(edges) <= 0).any():
        raise PkpredError(
            f"by: the values at which the bands of {name} meet must rise, and there must be one"
        )
    texts = [f"{edge:.12g}" for edge in edges]
    names = [f"< {texts[0]}", *(f"{low} to < {high}" for low, high in pairwise(texts)), f">= {texts[-1]}"]
    return pd.Categorical.from_codes(
        np.where(np.isnan(values), -1, np.searchsorted(edges, values, "right")), names
    )


def combinations(columns: Sequence[Any]) -> np.ndarray:
    """Number the combinations of some columns' values that occur, in rising order and with missing values last."""
    codes: Any = 0
    for column in columns:
        column_codes, values = pd.factorize(column, sort=True, use_na_sentinel=False)
        codes = (
            pd.factorize(codes * len(values) + column_codes, sort=True)[0] if np.ndim(codes) else column_codes
        )
    return codes


def group_names(table: pd.DataFrame) -> pd.Series:
    """Return each row's group in words, from the columns that come before ``regimen``; "" if there are none."""

    def described(name: str, value: Any) -> str:
        if pd.isna(value):
            return f"no {name}"
        if isinstance(value, str):
            return f"{name} {value}" if re.match(r"[<>\d-]", value) else value
        return f"{name} {value:.12g}"

    names = list(table)[: list(table).index("regimen")]
    rows = zip(*(table[name] for name in names), table.index, strict=True)
    return pd.Series([", ".join(map(described, names, row)) for row in rows], table.index, object)
