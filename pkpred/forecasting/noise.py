"""Residual error around latent draws, as the kernels summarise and sample it (src/forecasting/mixture.pxi)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pkpred import limits
from pkpred._kernels import kernels
from pkpred.engine import random
from pkpred.engine.memory import allocate
from pkpred.engine.threads import run_chunks
from pkpred.errors import ModelError
from pkpred.forecasting.residuals import Conditional, Correlation, DecayCorrelation, MatrixCorrelation, Past
from pkpred.model.residual import ErrorModel


@dataclass(frozen=True, eq=False)
class Noise:
    """The residual error of some measured values.

    A measured value is centre + scale * e, or centre * exp(scale * e) where ``logarithmic`` is 1.

    Attributes
    ----------
    scale : (rows, draws), or the program that gives it from the centre. The rows are each subject's times in turn.
    df : (subjects, draws) of a Student t, infinite for a normal e; None if all are normal.
    logarithmic : (draws,) 1 or 0; None if all are 0.
    times : (subjects, times), which choose the random streams.
    keys : a call that gives the keys (subjects,) of those streams, made only when they are needed.
    correlations : how each subject's e is correlated over the times, if it is.
    """

    scale: np.ndarray | kernels.Program
    df: np.ndarray | None
    logarithmic: np.ndarray | None
    times: np.ndarray
    keys: Callable[[], np.ndarray]
    correlations: Sequence[Correlation] = ()

    def scales(self, centre: np.ndarray) -> np.ndarray:
        """Return the scale as an array, working it out from the centre if it is a program."""
        if isinstance(self.scale, np.ndarray):
            return self.scale
        out = np.empty_like(centre)
        self.scale.evaluate(centre.reshape(1, -1), out.reshape(1, -1))
        return out

    def sample(self, centre: np.ndarray, index: np.ndarray | None, threads: int | None) -> np.ndarray:
        """Simulate measured values (rows, draws) for all draws or those in ``index``, each with its own residual."""

        def chosen(values: np.ndarray | None) -> np.ndarray | None:
            return values if values is None or index is None else values.take(index, axis=-1)

        df = chosen(self.df)
        picked = centre if index is None else centre.take(index, axis=1)
        scale = chosen(self.scale) if isinstance(self.scale, np.ndarray) else self.scale
        mixture = kernels.Mixture(picked, np.empty((1, 0)), scale, df, chosen(self.logarithmic))
        out = allocate(*picked.shape)
        by_subject = out.reshape(*self.times.shape, -1)
        keys = self.keys()
        for subject, correlation in enumerate(self.correlations):
            key = int(keys[subject])
            by_subject[subject] = correlation.normals(
                key, np.arange(centre.shape[1]) if index is None else index
            )
            if df is not None:
                shared = np.empty(df.shape[1])
                kernels.student_scales(random.key(key, "shared scale"), df[subject], shared)
                by_subject[subject] *= shared
        streams, repeats = map(np.ravel, random.time_streams(self.times))
        keys = keys.repeat(self.times.shape[1])
        has_residuals = bool(self.correlations)
        run_chunks(
            lambda first, last: mixture.sample(keys, streams, repeats, has_residuals, out, first, last),
            len(out), 1.5 * out.shape[1], threads,
        )  # fmt: skip
        return out


def make_noise(
    latent: np.ndarray,
    scale: np.ndarray | kernels.Program,
    error: ErrorModel,
    shape: dict[str, np.ndarray],
    *,
    logarithmic: bool,
    times: np.ndarray,
    keys: Callable[[], np.ndarray],
    pasts: Sequence[Past | None] | None = None,
) -> tuple[np.ndarray, Noise]:
    """Return the centre and noise of measured values, from ``latent`` (subjects, times, draws).

    ``shape`` has df and correlation_time (subjects, draws), if the model does. Correlated residuals are
    conditioned on each subject's past, which shifts the centre and narrows the scale.
    """
    draws = latent.shape[2]
    df = shape.get("df")
    scale = scale.reshape(-1, draws) if isinstance(scale, np.ndarray) else scale
    noise = Noise(scale, df, np.ones(draws) if logarithmic else None, times, keys)
    if error.correlation is None and "correlation_time" not in shape:
        return latent, noise
    limits.check_values(latent.size, "draws × times with correlated residuals", copies=12)
    sd = noise.scales(latent).reshape(latent.shape).copy()
    shift = np.empty(latent.shape)
    df = None if df is None else df.copy()
    correlations = []
    for subject, past in enumerate(pasts or [None] * len(times)):
        decay_time = shape["correlation_time"][subject] if error.correlation is None else None
        past = past or Past(np.empty(0), np.empty((0, draws)))
        correlation, conditional, level_count = _conditioned(error, decay_time, times[subject], past)
        correlations.append(correlation)
        shift[subject] = sd[subject] * conditional.mean
        sd[subject] *= conditional.width
        if df is not None:
            sd[subject] *= np.sqrt((df[subject] + conditional.squares) / (df[subject] + level_count))
            df[subject] += level_count
    centre = latent * np.exp(shift) if logarithmic else latent + shift
    return centre, Noise(sd.reshape(-1, draws), df, noise.logarithmic, times, keys, correlations)


def _conditioned(
    error: ErrorModel, decay_time: np.ndarray | None, times: np.ndarray, past: Past
) -> tuple[Correlation, Conditional, int]:
    """Return one subject's residuals given its past: their correlation, their distribution, and how many of the
    past levels bear on them.
    """
    if decay_time is not None:
        return *DecayCorrelation.after(times, decay_time, past), int(np.isfinite(past.times).sum())
    level_count = len(past.times)
    assert error.correlation is not None
    if error.correlation.ndim and len(error.correlation) != level_count + len(times):
        levels = f"{level_count} levels and then each of the " if level_count else ""
        raise ModelError(
            f"[error] correlation has {len(error.correlation)} rows; it needs one for each of the "
            f"{levels}{len(times)} forecast times"
        )
    matrix = error.correlation_matrix(level_count + len(times))
    assert matrix is not None
    return *MatrixCorrelation.after(matrix, past), level_count
