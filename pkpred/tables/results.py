"""What the readers of other programs' results share: lines of numbers, chains, and the choice of columns."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.errors import PkpredError, suggest
from pkpred.tables.cells import id_text
from pkpred.text import read_text

File: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = File | Sequence[File]
Line: TypeAlias = tuple[int, str]  # its number from 1, and its text

_TO_BLANKS = str.maketrans(',;|"\t\xa0', " " * 6)
_BARE_EXPONENT = re.compile(r"(?<=\d)(?=[+-]\d{3}\b)")  # Fortran drops the E of 1.0E-100


def as_path(file: Any) -> Path:
    """Return one path with its ~ expanded, and refuse anything that is no path."""
    if not isinstance(file, str | os.PathLike):
        raise PkpredError(f"a file must be given as one path, not as {type(file).__name__}")
    return Path(file).expanduser()


def as_paths(files: Any) -> list[Path]:
    """Return one path, or a path for each chain, as a list. An empty list and a repeated path are refused."""
    several = isinstance(files, Iterable) and not isinstance(files, str)
    paths = [as_path(file) for file in (files if several else [files])]
    if not paths:
        raise PkpredError("the list of files is empty")
    for i, path in enumerate(paths):
        if path in paths[:i]:
            raise PkpredError(f"{path} is listed twice; give each chain once")
    return paths


def read_lines(path: Path) -> list[Line]:
    """Return the numbered lines of a file that hold anything, with blanks for separators and quotes."""
    try:
        text = read_text(path)
    except (OSError, ValueError) as error:
        raise PkpredError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    lines = enumerate(map(str.strip, text.translate(_TO_BLANKS).split("\n")), 1)
    return [line for line in lines if line[1]]


def number_grid(path: Path, names: Sequence[str], lines: Sequence[Line]) -> np.ndarray:
    """Return the numbers in the lines as an array (lines, names). A line with other cells is refused."""
    if not lines:
        raise PkpredError(f"{path} has no rows of numbers")
    try:
        grid = np.loadtxt((text for _, text in lines), comments=None, ndmin=2)
        if grid.shape[1] == len(names):
            return grid
    except ValueError:
        pass
    return np.array([_numbers(f"{path}, line {number}", names, text) for number, text in lines])


def _numbers(place: str, names: Sequence[str], text: str) -> list[float]:
    """Read one line of numbers, which may have Fortran's exponents, or say what is wrong with it."""
    cells = _BARE_EXPONENT.sub("E", text).split()
    if len(cells) != len(names):
        cause = (
            "is it cut short"
            if len(cells) < len(names)
            else "is the header wrong, or are there decimal commas"
        )
        raise PkpredError(f"{place} has {len(cells)} values for {len(names)} columns; {cause}?")
    values = []
    for name, cell in zip(names, cells, strict=True):
        try:
            values.append(float(cell))
        except ValueError:
            raise PkpredError(f"{place}: {name} is {cell[:60]!r}; it must be a number") from None
    return values


def labelled_matrix(path: Path, lines: Sequence[Line]) -> pd.DataFrame:
    """Return a square matrix from lines that each begin with their row's name."""
    parts = [(number, *text.partition(" ")) for number, text in lines]
    names = [name for _, name, _, _ in parts]
    if len(set(names)) < len(names):
        raise PkpredError(f"{path}: two rows of the matrix have the same name")
    grid = number_grid(path, names, [(number, rest or ".") for number, _, _, rest in parts])
    return pd.DataFrame(grid, pd.Index(names, name="name"), names)


def need(table: pd.DataFrame, names: Iterable[str], path: object) -> pd.DataFrame:
    """Return the columns ``names`` of a table that was read from ``path``, and refuse it if it lacks one."""
    names = list(names)
    for name in names:
        if name not in table:
            raise PkpredError(f"{path} has no column {name}; {suggest(name, table.columns)}")
    return table[names]


def stack_chains(paths: Sequence[Path], read: Callable[[Path], pd.DataFrame]) -> pd.DataFrame:
    """Return the table of each file, one under another, with a first column ``chain`` counted from 1."""
    chains = [read(path) for path in paths]
    for path, chain in zip(paths, chains, strict=True):
        if odd := set(chain.columns) ^ set(chains[0].columns):
            raise PkpredError(f"{paths[0]} and {path} are not chains of one model: only one has {min(odd)}")
    table = pd.concat(chains, ignore_index=True)
    labels = np.repeat(np.arange(1, len(chains) + 1), list(map(len, chains)))
    return pd.concat([pd.DataFrame({"chain": labels}), table], axis=1)


def chosen_names(available: Collection[str], columns: Any, source: object) -> dict[str, str]:
    """Return a map from the model's names to ``available`` columns.

    ``columns`` is such a map, or a list of names that are both.
    """
    if not isinstance(columns, Mapping):
        columns = {str(name): name for name in arguments.listed(columns)}
    names = {
        key: str(name) if str(name) in available else str(name).replace(", ", ",")
        for key, name in columns.items()
    }
    for name in names.values():
        if name not in available:
            raise PkpredError(f"{source} has no column {name}; {suggest(name, available)}")
    return names


def chosen(table: pd.DataFrame, columns: Any, source: object) -> pd.DataFrame:
    """Return the columns that a list names; or, under the model's names, those that a dict maps these to."""
    names = chosen_names(table.columns, columns, source)
    return table[list(names.values())].set_axis(list(names), axis=1)


def subject_rows(table: pd.DataFrame, ids: Sequence[Any], path: object) -> pd.DataFrame:
    """Return a table's rows for the one subject of some records, whose IDs are ``ids``. Several IDs are refused."""
    if len(ids) > 1:
        raise PkpredError(
            f"a posterior is of one subject, but the records have {len(ids)}; "
            f"choose one with records.subject({ids[0]!r})"
        )
    column = need(table, ["ID"], path)["ID"]
    owners = {id_text(id): id for id in column.unique().tolist()}
    if str(ids[0]) not in owners:
        raise PkpredError(f"{path} has no subject {ids[0]}; its IDs begin {', '.join(list(owners)[:10])}")
    return table[column == owners[str(ids[0])]]
