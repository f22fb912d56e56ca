"""A table of cells under a header, and how one is made from a DataFrame or a dict of columns."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pkpred.errors import Place, RecordsError, at, suggest
from pkpred.tables.cells import decimal_mark, empty_cells, is_empty, parse_numbers, shown
from pkpred.units import is_same, is_unit


@dataclass(frozen=True, eq=False)
class Table:
    """Cells under a header.

    Attributes
    ----------
    names : the header's cells, as written.
    columns : an array of cells for each name: text from a text file, typed values otherwise.
    rows : for each row, its line in the file, its row in the sheet, or its 1-based position.
    decimal : the decimal mark of the text cells, or None if they leave it open.
    skipped : how many lines below the header are not among the rows, by reason.
    examples : for some of those reasons, what the rows held.
    """

    names: tuple[str, ...]
    columns: tuple[Any, ...]
    rows: np.ndarray
    decimal: str | None
    skipped: Mapping[str, int] = field(default_factory=dict)
    examples: Mapping[str, str] = field(default_factory=dict)

    def keep(self, mask: np.ndarray, reason: str = "") -> "Table":
        """Return the table of the rows where ``mask`` is true. A ``reason`` counts the others as skipped."""
        if mask.all():
            return self
        table = self.counting(~mask, reason) if reason else self
        columns = tuple(cells[mask] for cells in self.columns)
        return dataclasses.replace(table, columns=columns, rows=self.rows[mask])

    def counting(self, mask: np.ndarray, reason: str) -> "Table":
        """Return the table with the marked rows counted as skipped for this reason, though not removed."""
        count = self.skipped.get(reason, 0) + int(np.count_nonzero(mask))
        return dataclasses.replace(self, skipped={**self.skipped, reason: count}) if count else self

    def with_column(self, i: int, cells: np.ndarray) -> "Table":
        """Return the table with these cells in place of its column ``i``."""
        return dataclasses.replace(self, columns=(*self.columns[:i], cells, *self.columns[i + 1 :]))

    def without_empty_rows(self) -> "Table":
        """Return the table without the rows in which every cell is empty."""
        if any(cells.dtype.kind in "iub" for cells in self.columns):
            return self
        empty = np.arange(len(self.rows))
        for cells in self.columns:
            empty = empty[empty_cells(cells[empty])]
            if not len(empty):
                return self
        return self.keep(~np.isin(np.arange(len(self.rows)), empty))

    def with_units_in_header(self) -> "Table":
        """Return the table with its first row moved into brackets in the header, if that row holds units."""
        if len(self.rows) < 2 or not all(cells.dtype.kind in "Of" for cells in self.columns):
            return self
        top = ["" if is_empty(cells[0]) else str(cells[0]).strip(" ()[]") for cells in self.columns]
        if any(text[:1].isdigit() for text in top) or not any(map(is_unit, top)):
            return self
        names = []
        for name, unit in zip(self.names, top, strict=True):
            stated = re.search(r"[(\[]([^()\[\]]*)[)\]]$", name)
            if unit and stated and is_unit(stated[1]):
                if not is_same(stated[1], unit):
                    raise RecordsError(
                        at(Place(row=int(self.rows[0])), f"{name} has the unit {unit} here; state one")
                    )
                unit = ""
            names.append(f"{name} ({unit})" if unit else name)
        return dataclasses.replace(self.keep(np.arange(len(self.rows)) > 0), names=tuple(names))

    def numbers(self, name: str) -> np.ndarray:
        """Return the column ``name`` as floats, NaN where empty. Any other text is an error that names its row."""
        if name not in self.names:
            raise RecordsError(f"there is no column {name!r}; {suggest(name, self.names)}")
        cells = self.columns[self.names.index(name)]
        parsed = parse_numbers(np.asarray(cells), self.decimal)
        for marks in (parsed.problems, parsed.units, parsed.censor):
            if marks is not None:
                i = int(np.flatnonzero(marks)[0])
                cause = marks[i] if marks is parsed.problems else "it must be a plain number"
                raise RecordsError(at(Place(row=int(self.rows[i])), f"{name} is {shown(cells[i])}; " + cause))
        return parsed.values


def frame_table(source: pd.DataFrame | Mapping[Any, Any], *, decimal: str | None = None) -> Table:
    """Return the table of a DataFrame or a dict of columns. In a dict, a single value stands for a whole column."""
    if isinstance(source, pd.DataFrame) and any(
        name is not None and name not in source.columns for name in source.index.names
    ):
        source = source.reset_index(allow_duplicates=True)
    if not isinstance(source, pd.DataFrame):
        source = _aligned(source)
    names = []
    columns = []
    for name, values in source.items():
        names.append(str(name))
        columns.append(_cells(str(name), values))
    length = max((len(cells) for cells in columns if cells.ndim), default=1)
    for i, cells in enumerate(columns):
        if not cells.ndim:
            columns[i] = np.repeat(cells, length)
        elif len(cells) != length:
            raise RecordsError(f"column {names[i]} has {len(cells)} values, but another has {length}")
    return Table(tuple(names), tuple(columns), np.arange(1, length + 1), decimal or decimal_mark(columns))


def _aligned(columns: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Return a dict's columns with those that have an index, as a Series has, in the order of the longest."""
    labelled = {
        name: pd.Series(values) for name, values in columns.items() if isinstance(values, pd.Series | Mapping)
    }
    if not labelled:
        return columns
    longest = max(labelled, key=lambda name: len(labelled[name]))
    index = labelled[longest].index
    has_lists = any(pd.api.types.is_list_like(columns[name]) for name in columns.keys() - labelled.keys())
    for name, values in labelled.items():
        if values.index.equals(index):
            continue
        if has_lists or not (index.is_unique and values.index.is_unique and values.index.isin(index).all()):
            raise RecordsError(
                f"the columns {longest} and {name} have different indexes, so their rows cannot be matched; "
                "give all the columns one index, or give them as lists"
            )
        labelled[name] = values.reindex(index)
    return {**columns, **labelled}


def _cells(name: str, values: Any) -> Any:
    """Return a column as a NumPy array of numbers, times or objects; or as a DatetimeIndex if it has a time zone."""
    if isinstance(values, np.ma.MaskedArray):
        cells = _cells(name, values.data)
        empty = np.array(None, cells.dtype if cells.dtype.kind in "fmM" else object)  # NaN, NaT or None
        return np.where(values.mask, empty, cells)
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.DatetimeIndex(values)
    if isinstance(dtype, pd.api.extensions.ExtensionDtype):
        return values.to_numpy(dtype=object)
    try:
        cells = values.values if isinstance(values, pd.Series) else np.asarray(values)
    except ValueError:
        cells = None
    if cells is None or cells.ndim > 1:
        raise RecordsError(f"column {name} must hold one value for each row")
    return cells if cells.dtype.kind in "iufbmMO" else np.array(values, dtype=object)
