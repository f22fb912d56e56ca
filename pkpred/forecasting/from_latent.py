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
    """The latent and measured distributions behind a forecast that `Forecast.from_latent` made."""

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
        """Check the arguments of `Forecast.from_latent`, and build the two distributions from them."""
        limits.check_values(getattr(values, "size", 0), "draws × times")
        by_draw = arguments.floats(values, "values")
        if by_draw.ndim > 2 or not by_draw.size:
            raise PkpredError(f"values has shape {by_draw.shape}; it must be (draws,) or (draws, times)")
        draws = len(by_draw)
        order, starts = chain_order(chains, draws)
        latent = np.array(by_draw.reshape(draws, -1)[order].T, order="C")
        if weights is not None and np.shape(weights) == (draws,):
            weights = arguments.floats(weights, "weights")[order]
        weighting = weigh(latent, weights, starts)
        error_model, varying = _read_error(error, draws, order)
        if times is None and "correlation_time" in error_model.terms:
            raise PkpredError("error: correlation_time needs times=, the time of each column of values")
        times = (
            np.arange(1.0, len(latent) + 1) if times is None else np.array(arguments.floats(times, "times"))
        )
        if times.shape != (len(latent),):
            raise PkpredError(f"times has {times.size} values, but values has {len(latent)} columns")
        if "log" in error_model.terms and latent.min() < 0:
            raise PkpredError(
                f"values: draw {latent.min(axis=0).argmin() + 1} is {latent.min():g}; log error needs none negative"
            )

        constants = {term: value for term, value in error_model.terms.items() if isinstance(value, float)}
        formula = scale_formula(error_model, constants, tuple(varying))
        scale = np.array([formula({"latent": row, **varying}, draws)[0] for row in latent])
        is_valid = np.isfinite(scale) & (scale >= 0)
        if not is_valid.all():
            time, draw = np.argwhere(~is_valid)[0]
            raise ModelError(
                f"error: the residual SD is {scale[time, draw]:g} for draw {draw + 1} at time {times[time]:g}"
            )
        terms = {term: np.full(draws, value) for term, value in constants.items()} | varying
        shape = {term: terms[term][None] for term in terms.keys() & {"df", "correlation_time"}}
        centre, noise = make_noise(
            latent[None], scale, error_model, shape, logarithmic="log" in terms, times=times[None],
            keys=partial(random.keys, seed, "residuals", [""]),
        )  # fmt: skip
        return cls(
            times,
            error_model,
            seed,
            Distribution("latent", unit, latent, weighting, (seed, ""), None, threads),
            Distribution("measured", unit, centre[0], weighting, (seed, ""), noise, threads),
        )

    @property
    def limits(self) -> np.ndarray:
        """The error model's limit of quantification for each time, or NaN if it has none."""
        return np.full(len(self.times), self.error.limit, float)

    def describe(self) -> Mapping[str, str]:
        """Return the conditions that the forecast holds under, in words."""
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
    """Return the error model, and the values (draws,) in ``order`` of those of its terms that differ by draw."""
    spec = dict(arguments.table(error, "error", error=ModelError))
    varying = {}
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
        coefficients = arguments.floats(spec["polynomial"], "error polynomial", error=ModelError)
        spec["polynomial"] = coefficients.tolist()
    return ErrorModel.from_dict(spec, "error"), varying
