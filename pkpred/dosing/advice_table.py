"""The table of advice as people read it, with the same rows and columns in Python, R, the terminal and the report."""

import numpy as np
import pandas as pd

from pkpred.dosing.expected import EXPOSURES
from pkpred.dosing.target import Target

FOREMOST = 8  # candidates whose exposures are worked out, and that are shown


def advice_table(candidates: pd.DataFrame, present: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Return the best few rows of a comparison's table, the best first, and then that of the present regimen.

    Candidates keep their index, and the present regimen has -1.
    """
    rows = candidates.sort_values("rank")[:FOREMOST]
    marks = [rows["best"], rows["too_close"], ~rows["allowed"]]
    notes = np.select(marks, ["best", "too close to call", "not allowed"], "").tolist()
    if len(present):
        rows = pd.concat([rows, present.assign(regimen="now: " + present["regimen"]).set_axis([-1])])
        notes.append("")
    return advice_columns(rows, target).assign(note=notes)


def advice_columns(rows: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Return each row's regimen, its probabilities, the Monte Carlo error of ``p_within``, and its exposures as text.

    A side that the aim's range does not have is left out.
    """
    names = [
        "regimen",
        *(["p_below"] if target.above is not None else []),
        "p_within",
        "p_within_mcse",
        *(["p_above"] if target.below is not None else []),
        *(f"p_constraint{k}" for k in range(1, len(target.constraints) + 1)),
        *(["p_no_steady_state"] if "p_no_steady_state" in rows else []),
    ]
    exposures = {
        name: [_interval_text(*row) for row in rows[[name, f"{name}_lower", f"{name}_upper"]].to_numpy()]
        for name in EXPOSURES
    }
    return rows[names].rename(columns={"p_within_mcse": "mcse"}).assign(**exposures)


def _interval_text(median: float, lower: float, upper: float) -> str:
    """Return text such as "480 (390-610)", or none if the exposure was not worked out."""
    words = [f"{float(f'{value:.3g}'):g}" for value in (median, lower, upper)]
    return "" if np.isnan(median) else "{} ({}-{})".format(*words)
