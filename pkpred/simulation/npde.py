"""Normalised prediction distribution errors (Brendel et al. 2006, Pharm Res 23:2036)."""

from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.display import safe_to_print
from pkpred.engine import random
from pkpred.errors import PkpredError, Place, at
from pkpred.library import ModelLike, as_model
from pkpred.reading import RecordsLike
from pkpred.simulation.levels import FEWER_REPLICATES, Levels

# In SDs. A real level beyond that would swamp the covariance, and already has the outermost rank.
_FARTHEST = 100
_MOST_LEVELS = 4_000  # of one subject; the cost grows as their cube


@limits.within_memory(FEWER_REPLICATES)
def npde(
    model: ModelLike,
    records: RecordsLike,
    seed: int | None = None,
    *,
    replicates: int = 1000,
    decorrelation: str = "cholesky",
    output: str | None = None,
    threads: int | None = None,
) -> pd.DataFrame:
    """Return where each level lies among its simulated replicates. Under the true model ``npde`` is standard
    normal.

    Parameters
    ----------
    decorrelation
        "cholesky" judges each level given the subject's earlier ones. "symmetric" treats a subject's levels
        alike, through the symmetric square root of their covariance, as NONMEM does by default.

    Returns
    -------
    A row for each level: ``ID``, ``row``, ``time``, ``observed``, ``censored``, the mean simulated level
    ``predicted``, ``npd``, which is not decorrelated, and ``npde``. The last two are NaN where the model allows
    only one value, such as 0 before any dose.
    """
    from scipy import special

    arguments.choice(decorrelation, "decorrelation", ("cholesky", "symmetric"))
    levels = Levels.of(as_model(model), records, replicates, output, seed=seed, threads=threads)
    records = levels.records
    rows = levels.rows
    patients = levels.simulation.design.patients
    subjects = records.subject_index[rows]
    seed = levels.simulation.seed
    plain, decorrelated = np.full((2, len(rows)), np.nan)
    varies = np.flatnonzero(np.ptp(levels.measured, axis=1) > 0)
    values = np.column_stack([levels.observed, levels.measured])
    noise = (levels.measured - levels.latent).var(axis=1)
    by_subject = np.split(varies, np.flatnonzero(np.diff(subjects[varies])) + 1) if len(varies) else []
    for positions in by_subject:
        id = records.ids[subjects[positions[0]]]
        limits.check(len(positions), _MOST_LEVELS, at(Place(id), "levels to decorrelate"))
        filled = _imputed(levels, positions, values[positions], random.key(seed, "censored levels", id))
        plain[positions] = _share_below(filled)
        decorrelated[positions] = _share_below(_whitened(filled, noise[positions], decorrelation, id))
    table = pd.DataFrame(
        {
            "ID": patients.ids[subjects],
            "row": records.row[rows],
            "time": records.time[rows],
            "observed": levels.observed,
            "censored": levels.censor != 0,
            "predicted": levels.measured.mean(axis=1),
            "npd": special.ndtri(plain),
            "npde": special.ndtri(decorrelated),
        }
    )
    table.attrs.update(seed=seed, conditions=dict(levels.conditions), findings=tuple(levels.findings))
    return safe_to_print(table)


def _imputed(levels: Levels, positions: np.ndarray, values: np.ndarray, key: int) -> np.ndarray:
    """Return ``values`` (levels, 1 + replicates) with each one past a limit drawn anew from the simulated ones past
    it.

    Treating real and simulated values alike keeps the real level's rank uniform.
    """
    for number, (level, row) in enumerate(zip(positions, values, strict=True)):
        for side, limit in ((1, levels.lower[level]), (-1, levels.upper[level])):
            if np.isinf(limit):
                continue
            past = side * row < side * limit
            pool = row[1:][past[1:]]
            past[0] |= levels.censor[level] == side
            if len(pool):
                picks = random.uniforms(key, 2 * number + (side > 0), len(row))[past] * len(pool)
                row[past] = pool[picks.astype(int).clip(max=len(pool) - 1)]
    return values


def _whitened(values: np.ndarray, noise: np.ndarray, decorrelation: str, id: Any) -> np.ndarray:
    """Decorrelate each column of ``values`` (levels, 1 + replicates) by the mean and covariance of all the others.

    The real levels are then treated exactly as each replicate is, so their ranks are uniform. A column that helped to
    fit its own covariance would lie too near the centre, and so hide a misfit. For each level the covariance also
    counts one replicate of residual error alone, with variances ``noise``, so levels may outnumber the replicates.
    """
    centred = values - values[:, 1:].mean(axis=1, keepdims=True)
    farthest = _FARTHEST * centred[:, 1:].std(axis=1)
    centred[:, 0] = centred[:, 0].clip(-farthest, farthest)
    centred -= centred.mean(axis=1, keepdims=True)
    squares = centred @ centred.T + np.diag(len(noise) * noise)
    sds = np.sqrt(np.diag(squares)).clip(min=1e-150)
    if np.linalg.eigvalsh(squares / np.outer(sds, sds))[0] < 1e-10:
        raise PkpredError(
            at(Place(id), "in this model one level follows from the others, so they cannot be decorrelated")
        )
    root = np.linalg.cholesky(squares)
    whitened = np.linalg.inv(root) @ centred
    # Leaving a column out changes the Cholesky factor in closed form, through its leverage up to each level.
    leverage = whitened**2 / (1 - 1 / values.shape[1])
    rest = (1 - leverage.cumsum(axis=0)).clip(min=1e-16)
    whitened /= np.sqrt(rest * (rest + leverage))
    if decorrelation == "cholesky":
        return whitened
    left, _, right = np.linalg.svd(root)  # the symmetric root is this one, turned
    return left @ right @ whitened


def _share_below(values: np.ndarray) -> np.ndarray:
    """Return the middle of the first column's rank among all the columns, as a share that is never 0 or 1."""
    observed = values[:, :1]
    return ((values < observed).sum(axis=1) + 0.5 * (values == observed).sum(axis=1)) / values.shape[1]
