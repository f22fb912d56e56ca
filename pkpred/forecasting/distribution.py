"""A predictive distribution at several times, and its summaries (src/forecasting/)."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pkpred import arguments, limits
from pkpred._kernels import kernels
from pkpred.arguments import Matrix, Numbers
from pkpred.engine import random
from pkpred.engine.threads import run_chunks
from pkpred.errors import PkpredError, plain_text
from pkpred.forecasting.estimate import Estimate, probability_estimate
from pkpred.forecasting.noise import Noise
from pkpred.inference.weighting import Weighting, pool
from pkpred.quantities import Units


class Distribution:
    """The latent or measured values of a forecast, or an exposure, over the posterior.

    Summaries of measured values use each draw's residual distribution itself, not simulated residuals.

    Attributes
    ----------
    kind : "latent", "measured", "auc" and so on.
    unit : of the values.
    weighting : the draws' weights, and their batches.
    """

    def __init__(
        self,
        kind: str,
        unit: str,
        centre: np.ndarray,
        weighting: Weighting,
        whose: tuple[int, Any] = (0, ""),
        noise: Noise | None = None,
        threads: int | None = 1,
        units: Units | None = None,
    ) -> None:
        """Hold draws ``centre`` (times, draws). ``whose`` is the seed and the subject that resampling hangs on.

        The model's ``units`` convert moles.
        """
        self.kind = kind
        self.unit = unit
        self.weighting = weighting
        self._units = units or Units()
        self._centre = centre
        self._noise = noise
        self._whose = whose
        self._threads = threads
        self._parts: list[tuple[Distribution, np.ndarray]] = []

    @classmethod
    def pooled(cls, parts: Sequence["Distribution"], shares: np.ndarray) -> "Distribution":
        """Return the mixture of several models' distributions, with ``shares`` (models, subjects)."""
        if len(parts) == 1:
            return parts[0]
        first = parts[0]
        weighting, taken = pool([part.weighting for part in parts], shares)

        def joined(field: Callable[[Distribution], Any], absent: float) -> Any:
            """Join the parts' draws of a field, with ``absent`` for a part that lacks it; None if all do."""
            fields = [field(part) for part in parts]
            rows = next((values.shape[:-1] for values in fields if values is not None), None)
            if rows is None:
                return None
            pieces = [
                np.full((*rows, len(index)), absent) if values is None else values.take(index, axis=-1)
                for values, index in zip(fields, taken, strict=True)
            ]
            return np.concatenate(pieces, axis=-1)

        noise = first._noise and dataclasses.replace(
            first._noise,
            scale=joined(lambda part: part._noise and part._noise.scales(part._centre), 0),
            df=joined(lambda part: part._noise and part._noise.df, np.inf),
            logarithmic=joined(lambda part: part._noise and part._noise.logarithmic, 0),
        )
        centre = joined(lambda part: part._centre, 0)
        mixed = cls(
            first.kind, first.unit, centre, weighting, first._whose, noise, first._threads, first._units
        )
        mixed._parts = list(zip(parts, taken, strict=True))
        return mixed

    def __len__(self) -> int:
        return len(self._centre)

    def __repr__(self) -> str:
        unit = plain_text(self.unit)
        return f"{self.mean()!r} {unit}\n{self.sd()!r} {unit}"

    def _mixture(self) -> kernels.Mixture:
        noise = self._noise
        weights = self.weighting.weights
        if noise is None:
            return kernels.Mixture(self._centre, weights, None, None, None)
        return kernels.Mixture(self._centre, weights, noise.scale, noise.df, noise.logarithmic)

    def _run(self, kernel: Callable[..., None], cost: float, *arrays: np.ndarray | None) -> None:
        """Run a summarising kernel over all the times. Its ``cost`` for each draw decides whether to use threads."""
        mixture = self._mixture()
        weighting = self.weighting
        cost *= weighting.draws * (8 if self._noise and self._noise.df is not None else 1)
        run_chunks(
            lambda first, last: kernel(mixture, weighting.bounds, weighting.labels, *arrays, first, last),
            len(self), cost, self._threads,
        )  # fmt: skip

    def _estimate(self, name: str, value: np.ndarray, mcse: np.ndarray) -> Estimate:
        return Estimate(
            value.copy(), np.zeros_like(mcse) if self.weighting.exact else mcse.copy(), f"{self.kind} {name}"
        )

    @cached_property
    def _moments(self) -> np.ndarray:
        """Six rows (times,): the mean and its error, the SD and its error, and the two parts of `variance_split`."""
        out = np.empty((len(self), 6))
        self._run(kernels.moments, 1, out)
        return out.T

    def mean(self) -> Estimate:
        """Return the mean at each time."""
        return self._estimate("mean", *self._moments[:2])

    def sd(self) -> Estimate:
        """Return the standard deviation at each time."""
        return self._estimate("SD", *self._moments[2:4])

    def variance_split(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the variance between draws of the conditional mean, and the mean residual variance; each (times,)."""
        return self._moments[4].copy(), self._moments[5].copy()

    def quantile(self, q: Numbers) -> Estimate:
        """Return one quantile at each time, or (levels, times) for a list of them."""
        levels = np.ascontiguousarray(arguments.floats(q, "q").ravel())
        if not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise PkpredError(f"q is {q}; a quantile must be above 0 and below 1")
        out = np.empty((len(self), len(levels), 2))
        self._run(kernels.quantiles, 3 + 4 * len(levels), levels, out)
        values, errors = out.T if np.ndim(q) else out.T[:, 0]
        return self._estimate(f"quantile {', '.join(f'{level:g}' for level in levels)}", values, errors)

    def interval(self, level: float = 0.9) -> tuple[Estimate, Estimate]:
        """Return the lower and upper ends of the central interval."""
        if not 0 < arguments.number(level, "level") < 1:
            raise PkpredError(f"level is {level}; it must be above 0 and below 1, such as 0.9")
        ends = self.quantile([(1 - level) / 2, (1 + level) / 2])
        lower, upper = (
            self._estimate(f"{side} end of the {100 * level:g}% interval", ends.value[i], ends.mcse[i])
            for i, side in enumerate(("lower", "upper"))
        )
        return lower, upper

    def prob(
        self,
        above: Numbers | None = None,
        below: Numbers | None = None,
        *,
        joint: str | None = None,
        simulated: bool = False,
    ) -> Estimate:
        """Return the probability of being above a value, below one, or with both from one to the other inclusive.

        Parameters
        ----------
        above, below
            One number, or one for each time.
        joint
            "all" or "any" makes it one event over all times.
        simulated
            Count simulated measured values, where the default is exact given each draw. A joint event with
            correlated residuals is always counted.
        """
        bounds, name = self._bounds(above, below)
        label = f"{self.kind} P({name})"
        if joint is None:
            return (self._simulated() if simulated else self)._probability(bounds, label)
        arguments.choice(joint, "joint", ("all", "any"))
        noises = [part._noise for part, _ in self._parts] or [self._noise]
        is_correlated = any(noise and noise.correlations for noise in noises)
        source = self._simulated() if simulated or is_correlated else self
        by_time = chances(source, above, below)
        terms = by_time.prod(axis=0) if joint == "all" else 1 - (1 - by_time).prod(axis=0)
        return probability_of(terms, source.weighting, f"{label} at {joint} of the times")

    def density(self, at: Numbers | Matrix) -> np.ndarray:
        """Return the density (times, points) of measured values at points (points,) or (times, points)."""
        if self._noise is None:
            raise PkpredError(f"{self.kind} values are draws and have no density; measured values do")
        points = arguments.floats(at, "at")
        if points.ndim > 2 or (points.ndim == 2 and len(points) != len(self)):
            raise PkpredError(
                f"at has shape {points.shape}; it needs one row, or one for each of {len(self)} times"
            )
        points = np.ascontiguousarray(np.broadcast_to(points, (len(self), points.shape[-1])))
        out = np.empty(points.shape)
        kernels.densities(self._mixture(), points, out)
        return out

    def _bounds(self, above: Any, below: Any) -> tuple[np.ndarray, str]:
        """Check the arguments of `prob`, and return the open range (times, 2) that they bound, with that in words."""
        if above is None and below is None:
            raise PkpredError("prob needs above=, below= or both")
        bounds = np.empty((len(self), 2))
        words = []
        for side, (word, limit, default) in enumerate((("above", above, -np.inf), ("below", below, np.inf))):
            if limit is None:
                bounds[:, side] = default
                continue
            if type(limit) in (int, float) and abs(limit) < 1e308:
                bounds[:, side] = limit
                words.append(f"{word} {limit:g}")
                continue
            values = arguments.floats(in_unit_of(self, limit, word), word, infinite=True)
            if values.shape not in ((1,), (len(self),)):
                raise PkpredError(
                    f"{word} has {values.size} values; give one, or one for each of {len(self)} times"
                )
            bounds[:, side] = values
            words.append(f"{word} {values[0]:g}" if len(values) == 1 else f"{word} each limit")
        if len(words) == 2:
            if (bounds[:, 0] > bounds[:, 1]).any():
                raise PkpredError(f"above is {above} and below is {below}: no value lies between them")
            bounds = np.nextafter(bounds, [-np.inf, np.inf])
        return bounds, " and ".join(words)

    def _probability(self, bounds: np.ndarray, label: str) -> Estimate:
        out = np.empty((len(self), 3))
        self._run(kernels.probabilities, 2, bounds, out, None)
        p, mcse, support = out.T.copy()
        return probability_estimate(p, mcse, support, self.weighting, label)

    def _simulated(self) -> "Distribution":
        """Return a distribution of simulated measured values, in which a probability is a count of draws."""
        if self._noise is None:
            return self
        units = self._units
        if self.weighting.exact:  # too few draws to count: give each many residuals
            values = self.draws(max(4096, self.weighting.draws)).T
            weighting = Weighting.independent(np.full(values.shape[1], 1 / values.shape[1]))
            return Distribution(self.kind, self.unit, values, weighting, threads=self._threads, units=units)
        return Distribution(
            self.kind, self.unit, self._values, self.weighting, threads=self._threads, units=units
        )

    def _sample(self, index: np.ndarray | None) -> np.ndarray:
        """Return values (times, draws) with simulated residuals, for the draws in ``index`` or for all."""
        if self._noise is None:
            return self._centre if index is None else self._centre.take(index, axis=1)
        if not self._parts:
            return self._noise.sample(self._centre, index, self._threads)
        index = np.arange(self.weighting.draws) if index is None else index
        out = np.empty((len(self), len(index)))
        first = 0
        for part, taken in self._parts:
            in_part = (index >= first) & (index < first + len(taken))
            out[:, in_part] = part._sample(taken[index[in_part] - first])
            first += len(taken)
        return out

    @cached_property
    def _values(self) -> np.ndarray:
        return self._sample(None)

    def weighted_draws(self) -> tuple[np.ndarray, np.ndarray]:
        """Return values (draws, times) and their weights (draws,), which sum to 1. Both are read-only."""
        return _read_only(self._values.T), _read_only(self.weighting.weights[0])

    def draws(self, count: int | None = None) -> np.ndarray:
        """Return equally weighted values (draws, times), read-only; resampled if there are weights or a ``count``.

        Row i of a forecast's latent and measured draws comes from the same parameters.
        """
        if count is None and self.weighting.as_they_are:
            return _read_only(self._values.T)
        count = self.weighting.resampled_draws if count is None else arguments.whole(count, "count")
        limits.check_values(count * len(self), "draws × times", copies=5)
        seed, subject = self._whose
        index = self.weighting.resample(count, random.key(seed, "resample", subject))
        return _read_only(self._sample(index).T)


def _read_only(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view


def probability_of(terms: np.ndarray, weighting: Weighting, label: str) -> Estimate:
    """Return the probability of one event, as plain numbers, from its probability given each draw (draws,)."""
    mean = Distribution("", "", np.ascontiguousarray(terms[None], np.float64), weighting).mean()
    p = min(max(float(mean.value[0]), 0.0), 1.0)
    shares = weighting.weights[0] * (terms if p <= 0.5 else 1 - terms)
    support = shares.sum() ** 2 / max((shares * shares).sum(), 1e-300)
    estimate = probability_estimate(np.array([p]), mean.mcse, np.array([support]), weighting, label)
    return Estimate(p, float(estimate.mcse[0]), label, bool(estimate.sparse[0]))


def rough_quantiles(latent: Distribution, levels: np.ndarray) -> np.ndarray:
    """Return quantiles (levels, times) of latent values, read off a fine histogram of the draws."""
    out = np.empty((len(latent), len(levels), 1))
    latent._run(kernels.quantiles, 4, levels, out)
    return out[..., 0].T


def ranked_probability_scores(measured: Distribution, seen: np.ndarray) -> np.ndarray:
    """Return (times,) the CRPS of measured values against the levels ``seen``."""
    out = np.empty(len(measured))
    measured._run(kernels.crps, 8, np.ascontiguousarray(seen, np.float64), out)
    return out


def far_log_chance(measured: Distribution, row: int, value: float, censor: int) -> float:
    """Return the log density of a level so far from every draw that the density is 0 in floating point.

    For a censored level it is the log of the probability beyond it. Only normal residuals fall off so fast.
    """
    from scipy import special

    assert measured._noise is not None
    centre = measured._centre[row]
    weights = measured.weighting.weights[row * len(measured.weighting.weights) // len(measured)]
    scale = measured._noise.scales(measured._centre)[row]
    logged = False if measured._noise.logarithmic is None else measured._noise.logarithmic > 0
    with np.errstate(all="ignore"):
        z = np.where(logged, np.log(value / centre), value - centre) / scale
        density = -0.5 * z * z - np.log(np.sqrt(2 * np.pi) * scale * np.where(logged, value, 1))
        logs = special.log_ndtr(censor * z) if censor else density
        return float(special.logsumexp(np.where(np.isnan(logs), -np.inf, logs), b=weights))


def in_unit_of(distribution: Distribution, argument: Any, name: str) -> Any:
    """Return an argument with each quantity in it, such as "0.1 umol/L", as a number in a distribution's unit."""
    return distribution._units.levels(argument, name, distribution.unit)


# What follows gives a figure for each draw. These are not methods, since they must not be averaged unweighted.


def chances(distribution: Distribution, above: Any = None, below: Any = None) -> np.ndarray:
    """Return (times, draws) the probability given each draw, whose weighted mean is `Distribution.prob`."""
    by_draw = np.empty(distribution._centre.shape)
    bounds, _ = distribution._bounds(above, below)
    distribution._run(kernels.probabilities, 2, bounds, np.empty((len(distribution), 3)), by_draw)
    return by_draw


def chances_below(distribution: Distribution, row: int, points: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` (points, draws) as `chances` would, for a value below each of many points at one time."""
    kernels.cumulative(distribution._mixture(), row, points, out)


def correlated_values(measured: Distribution, draws: np.ndarray) -> np.ndarray | None:
    """Simulate one model's measured values (times, draws) for these draws; or None if its residuals are independent."""
    return measured._sample(draws) if measured._noise and measured._noise.correlations else None


def conditional_means(distribution: Distribution) -> np.ndarray:
    """Return (times, draws) the mean given each draw, whose weighted mean is `Distribution.mean`."""
    centre = distribution._centre
    noise = distribution._noise
    if noise is None or noise.logarithmic is None:
        return _read_only(centre)
    return centre * np.exp(noise.logarithmic * noise.scales(centre) ** 2 / 2)


def normal_scores(measured: Distribution) -> np.ndarray:
    """Return (times, draws) each simulated residual as a standard normal, if it follows the stated error model.

    NaN where there is no residual to speak of.
    """
    from scipy import special

    assert measured._noise is not None
    noise = measured._noise
    scale = measured._noise.scales(measured._centre)
    with np.errstate(all="ignore"):
        shift = measured._values - measured._centre
        if noise.logarithmic is not None:
            shift = np.where(noise.logarithmic, np.log(measured._values / measured._centre), shift)
        resolved = (scale > 1e-12 * np.abs(measured._centre)) & (scale > 1e-150) & np.isfinite(shift)
        scores = np.where(resolved, shift / scale, np.nan)
    if noise.df is None:
        return scores
    return special.ndtri(special.stdtr(noise.df[0], scores).clip(1e-16, 1 - 1e-16))
