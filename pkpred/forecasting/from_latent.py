"""Latent draws that were made elsewhere, with an error model to measure them by."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pkpred import arguments, limits
from pkpred.engine import random
from pkpred.engine.compiler import scale_formula
from pkpred.errors import ModelError, PkpredError
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.noise import make_noise
from pkpred.inference.weighting import chain_order, weigh
from pkpred.model.residual import BOUNDS, TERMS, ErrorModel
from pkpred.version import VERSION


@dataclass(frozen=True, eq=False)
class GivenLatent:
    """The source of `Forecast.from_latent`."""

    times: np.ndarray
    error: ErrorModel
    seed: int
    latent: Distribution
    measured: Distribution
    measurable = True

    @classmethod
    def read(
        cls,
        values: Any,
        error: Any,
        weights: Any,
        chains: Any,
        times: Any,
        unit: str,
        seed: int,
        threads: int | None,
    ) -> "GivenLatent":
        limits.check_values(getattr(values, "size", 0), "draws × times")
        given = arguments.floats(values, "values")
        if given.ndim > 2 or not given.size:
            raise PkpredError(f"values has shape {given.shape}; it must be (draws,) or (draws, times)")
        draws = len(given)
        order, starts = chain_order(chains, draws)
        latent = np.array(given.reshape(draws, -1)[order].T, order="C")
        if weights is not None and np.shape(weights) == (draws,):
            weights = arguments.floats(weights, "weights")[order]
        weighting = weigh(latent, weights, starts)
        model, varying = _read_error(error, draws, order)
        if times is None and "correlation_time" in model.terms:
            raise PkpredError("error: correlation_time needs times=, the time of each column of values")
        times = (
            np.arange(1.0, len(latent) + 1) if times is None else np.array(arguments.floats(times, "times"))
        )
        if times.shape != (len(latent),):
            raise PkpredError(f"times has {times.size} values, but values has {len(latent)} columns")
        if "log" in model.terms and latent.min() < 0:
            raise PkpredError(
                f"values: draw {latent.min(axis=0).argmin() + 1} is {latent.min():g}; log error needs none negative"
            )

        constants = {term: value for term, value in model.terms.items() if isinstance(value, float)}
        formula = scale_formula(model, constants, tuple(varying))
        scale = np.array([formula({"latent": row, **varying}, draws)[0] for row in latent])
        if not (np.isfinite(scale) & (scale >= 0)).all():
            time, draw = np.argwhere(~(np.isfinite(scale) & (scale >= 0)))[0]
            raise ModelError(
                f"error: the residual SD is {scale[time, draw]:g} for draw {draw + 1} at time {times[time]:g}"
            )
        terms = {term: np.full(draws, value) for term, value in constants.items()} | varying
        shape = {term: terms[term][None] for term in terms.keys() & {"df", "correlation_time"}}
        centre, noise = make_noise(
            latent[None], scale, model, shape, logarithmic="log" in terms, times=times[None],
            keys=partial(random.keys, seed, "residuals", [""]),
        )  # fmt: skip
        return cls(
            times,
            model,
            seed,
            Distribution("latent", unit, latent, weighting, (seed, ""), None, threads),
            Distribution("measured", unit, centre[0], weighting, (seed, ""), noise, threads),
        )

    @property
    def limits(self) -> np.ndarray:
        return np.full(len(self.times), self.error.limit, float)

    def describe(self) -> Mapping[str, str]:
        weighting = self.latent.weighting
        return {
            "posterior": f"given latent values, {weighting.draws:,} draws, ESS {weighting.ess[0]:,.0f}",
            "error": self.error.describe(),
            "units": f"concentration {self.latent.unit}",
            "seed": str(self.seed),
            "version": f"pkpred {VERSION}",
        }


def _read_error(
    error: Any, draws: int, order: np.ndarray | slice
) -> tuple[ErrorModel, dict[str, np.ndarray]]:
    """The error model, and those of its terms that differ by draw."""
    spec, varying = dict(arguments.table(error, "error", error=ModelError)), {}
    for term in spec.keys() & TERMS.keys():
        values = arguments.floats(spec[term], f"error {term}", error=ModelError)
        least, rule = BOUNDS[TERMS[term]]
        if values.shape not in ((1,), (draws,)):
            raise ModelError(
                f"error {term} has {values.size} values; give one, or one for each of {draws} draws"
            )
        if len(values) > 1 and values.min() <= least:
            raise ModelError(f"error {term} is {values.min():g} for draw {values.argmin() + 1}; {rule}")
        spec[term] = float(values[0]) if len(values) == 1 else "by draw"
        if len(values) > 1:
            varying[term] = np.array(values[order])
    if "polynomial" in spec:
        spec["polynomial"] = arguments.floats(
            spec["polynomial"], "error polynomial", error=ModelError
        ).tolist()
    return ErrorModel.from_dict(spec, "error"), varying
