"""The reader of CmdStan's CSV files.

Stan's light reader, stanio, skips the comments that tell warm-up from draws, so they are read here.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pkpred.errors import PkpredError
from pkpred.tables.cells import is_remark
from pkpred.tables.results import Files, Line, as_paths, chosen, number_grid, read_lines, stack_chains

_SETTING = re.compile(r"# *(\w+) *= *(\w+)")


def read_cmdstan(paths: Files, *, columns: Mapping[str, str] | Sequence[str] | None = None) -> pd.DataFrame:
    """Read CmdStan's output, a file for each chain, as a table of draws for `Posterior.from_draws`.

    Parameters
    ----------
    columns
        The variables to keep: a list, or the model's names mapped to Stan's, as in ``{"CL": "cl[3]"}``.
        By default all but the sampler's own, whose names end in two underscores.

    Returns
    -------
    ``chain`` and ``draw``, both counted from 1, and a column for each variable. Warm-up is dropped.
    """
    return stack_chains(as_paths(paths), lambda path: _chain(path, columns))


def _chain(path: Path, columns: Mapping[str, str] | Sequence[str] | None) -> pd.DataFrame:
    """Read one chain's file: the number of each draw after the warm-up, and the chosen variables."""
    lines = read_lines(path)
    comments = [line for line in lines if is_remark(line[1])]
    rows = [line for line in lines if not is_remark(line[1])]
    names = [_bracketed(name) for name in rows[0][1].split()] if rows else []
    if not names or not all(name[0].isalpha() for name in names) or len(set(names)) < len(names):
        raise PkpredError(f"{path} has no header line of distinct variable names")
    draws = _after_warm_up(path, rows[1:], comments)
    table = pd.DataFrame(number_grid(path, names, draws), columns=names)
    if columns is None:
        columns = [name for name in names if not name.endswith("__") and name not in ("chain", "draw")]
    numbers = pd.DataFrame({"draw": np.arange(1, len(table) + 1)})
    return pd.concat([numbers, chosen(table, columns, path)], axis=1)


def _bracketed(name: str) -> str:
    """Return a name such as eta.3.1 as eta[3,1], which is how Stan's own summaries write it."""
    stem, *indices = name.split(".")
    return f"{stem}[{','.join(indices)}]" if indices else stem


def _after_warm_up(path: Path, rows: list[Line], comments: list[Line]) -> list[Line]:
    """Return the rows that are draws. The file's comments say how many rows come before those."""
    settings = {match[1]: match[2] for _, text in comments if (match := _SETTING.match(text.lower()))}
    method = settings.get("method", "sample")
    if method in ("optimize", "diagnose", "log_prob"):
        raise PkpredError(f"{path} is from the method {method}, which gives no draws")
    adaptation_ends = [number for number, text in comments if "adaptation terminated" in text.lower()]
    if method == "variational":
        draws = rows[1:]  # the first row is the approximation's mean
    elif adaptation_ends:
        draws = [row for row in rows if row[0] > adaptation_ends[0]]
    elif settings.get("save_warmup") in ("1", "true") and settings.get("algorithm") != "fixed_param":
        try:
            warm_up_rows = -(-int(settings["num_warmup"]) // int(settings.get("thin", 1)))  # rounded up
            draws = rows[warm_up_rows:]
        except (KeyError, ValueError, ZeroDivisionError):
            raise PkpredError(f"{path} holds warm-up, but num_warmup and thin do not say how much") from None
    else:
        draws = rows
    if not draws:
        raise PkpredError(f"{path} has no draws after the warm-up")
    return draws
