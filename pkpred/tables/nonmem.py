"""Reads NONMEM's output tables: .ext, .cov, .phi, .iph and $TABLE files."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.errors import PkpredError
from pkpred.tables.cells import is_remark
from pkpred.tables.results import (
    File,
    Files,
    Line,
    as_path,
    as_paths,
    labelled_matrix,
    need,
    number_grid,
    read_lines,
    stack_chains,
)

_TITLE = re.compile(r"TABLE +NO\. *(\d{1,9})", re.IGNORECASE)
_INDEXED = re.compile(r"\b(THETA|ETA|ETC|PHI|PHC|OMEGA|SIGMA)\( *(\d+)(?:[ ,]+(\d+))? *\)", re.IGNORECASE)
_COUNTS = ("ITERATION", "SUBJECT_NO", "ID", "SUBPOP")
FINAL = -1_000_000_000  # the ITERATION of the final estimates
POPULATION = r"^(?:THETA\d+|(?:OMEGA|SIGMA)\d+_\d+)$"


def plain_names(text: str) -> str:
    """Rewrite THETA(1) as THETA1 and SIGMA(1,1) as SIGMA1_1, which can be names in a model."""
    return _INDEXED.sub(lambda match: match[1].upper() + "_".join(filter(None, match.groups()[1:])), text)


def read_nonmem(path: File, *, table: int | None = None) -> pd.DataFrame:
    """Read one table of a .ext, .cov, .phi, .iph or $TABLE file, with all its rows.

    ETA(1) is named ETA1, and OMEGA(2,1) is OMEGA2_1. A matrix such as .cov is indexed by name.

    Parameters
    ----------
    table
        The number after "TABLE NO.", one for each estimation step. By default the last.
    """
    return numbered_table(as_path(path), table)[1]


def _lines_by_table(path: Path) -> dict[int, list[Line]]:
    """Return the lines of each table in a file, by the number in its title, without titles and comments."""
    tables: dict[int, list[Line]] = {}
    untitled: list[Line] = []
    lines = untitled
    for line in read_lines(path):
        if title := _TITLE.match(line[1]):
            lines = tables.setdefault(int(title[1]), [])
        elif not is_remark(line[1]):
            lines.append(line)
    return tables or {1: untitled}  # NOTITLE


def numbered_table(path: Path, table: int | None) -> tuple[int, pd.DataFrame]:
    """Return the number of a table in one of NONMEM's files, and the table as `read_nonmem` gives it."""
    tables = _lines_by_table(path)
    number = list(tables)[-1] if table is None else arguments.whole(table, "table")
    if number not in tables:
        raise PkpredError(f"{path} has no table {number}; it has {', '.join(map(str, tables))}")
    if not tables[number]:
        raise PkpredError(f"{path} has no header line of column names")
    (start, header), *rows = tables[number]
    names = plain_names(header).upper().split()
    if not all(name[0].isalpha() for name in names):
        raise PkpredError(f"{path}, line {start} is not a header of column names; write it without NOLABEL")
    rows = [row for row in rows if row[1] != header]  # a $TABLE repeats it every 900 rows
    if names[0] == "NAME":
        matrix = labelled_matrix(path, [(i, plain_names(text).upper()) for i, text in rows])
        if list(matrix) != names[1:]:
            raise PkpredError(f"{path}: the rows of the matrix are not named as its columns are")
        return number, matrix
    grid = number_grid(path, names, rows)
    columns: dict[str, np.ndarray] = {}
    for name, values in zip(names, grid.T, strict=True):
        if name in columns and not np.array_equal(columns[name], values, equal_nan=True):
            name = f"{name}.{len(columns) + 1}"  # the DV that NONMEM appends is 0 where MDV is 1
        whole = name in _COUNTS and np.all((np.abs(values) < 1e15) & (values == np.floor(values)))
        columns[name] = values.astype(np.int64) if whole else values
    return number, pd.DataFrame(columns)


def final_row(path: Path, number: int, rows: pd.DataFrame) -> pd.Series:
    """Return the final estimates among the rows of a .ext file's table."""
    return summary_row(path, number, rows, FINAL, "the final estimates; did the run finish?")


def summary_row(path: Path, number: int, rows: pd.DataFrame, code: int, what: str) -> pd.Series:
    """Return the population values on the row whose ITERATION is ``code``. ``what`` names that row in an error."""
    matches = rows[need(rows, ["ITERATION"], path)["ITERATION"] == code].filter(regex=POPULATION)
    if len(matches) != 1:
        raise PkpredError(f"{path}: table {number} has {len(matches)} rows of ITERATION {code}, {what}")
    return matches.iloc[0]


def read_nonmem_draws(paths: Files, *, table: int | None = None) -> pd.DataFrame:
    """Read the draws of a BAYES or NUTS run, without warm-up, from a file for each chain.

    From .ext files the columns are ``chain``, ``iteration`` and the population values. From .iph files
    there is a row for each subject too, with ``ID``, its ETAs and PHIs, and the population values of the
    same iteration, from the .ext file of the same name.
    """
    return stack_chains(as_paths(paths), lambda path: _chain(path, table))


def _chain(path: Path, table: int | None) -> pd.DataFrame:
    """Return the draws in one file. Those of an .iph file get the population values of its .ext file."""
    number, rows = numbered_table(path, table)
    draws = _after_warm_up(path, rows)
    if "ID" not in draws:
        return draws
    ext = path.with_suffix(".ext")
    population = _after_warm_up(ext, numbered_table(ext, number)[1])
    if "ID" in population:
        raise PkpredError(f"{ext} has rows for subjects, so it is not a .ext file")
    unmatched = draws["iteration"][~draws["iteration"].isin(population["iteration"])].tolist()
    if unmatched:
        raise PkpredError(f"{path} has iteration {unmatched[0]}, but {ext} does not; are they of one run?")
    return draws.merge(population, on="iteration", how="left")


def _after_warm_up(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the draws among a table's rows: ``iteration``, and either ID, ETAs and PHIs or the population values."""
    iteration = need(rows, ["ITERATION"], path)["ITERATION"]
    if "MCMCOBJ" not in rows:
        raise PkpredError(
            f"{path}: this table is not from BAYES or NUTS, so its rows are not draws; "
            "table= chooses another estimation step"
        )
    rows = rows[iteration > 0]  # warm-up and summaries are negative; 0 ends the warm-up
    if rows.empty:
        raise PkpredError(f"{path} has no draws after the warm-up")
    keys = [name for name in ("ITERATION", "ID") if name in rows]
    repeated = rows["ITERATION"][rows.duplicated(keys)].tolist()
    if repeated:
        raise PkpredError(
            f"{path} has iteration {repeated[0]} more than once; mixture models, subproblems and IDs that "
            "are used twice are not supported"
        )
    values = rows.filter(regex=r"^(?:ETA|PHI)\d+$" if "ID" in rows else POPULATION)
    return pd.concat([rows[keys].rename(columns={"ITERATION": "iteration"}), values], axis=1)
