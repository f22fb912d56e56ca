"""The numbers of the plots that show a distribution."""

from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.errors import PkpredError, suggest
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.forecast import Forecast
from pkpred.forecasting.predictions import Predictions
from pkpred.inference.averaging import AnyPosterior, check_posterior
from pkpred.report.data import axis
from pkpred.report.data.curves import check_forecast, concentration_label, kinds
from pkpred.report.data.frames import Frames, labels
from pkpred.report.data.parameter_units import parameter_units
from pkpred.report.data.prior import prior_of
from pkpred.report.wording import figure, percent, with_unit

_POINTS = 240  # of a density
_REACH = 9  # bandwidths, beyond which a draw adds less than rounding to a density
_FEW_VALUES = 30  # so few distinct draws are shown as they are, and not smoothed


def _quantiles(values: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    """Return the quantiles of weighted values."""
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def _smoothed(values: np.ndarray, weights: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Return the kernel density of weighted values at some points, with Silverman's bandwidth.

    Values that cannot be negative are reflected at zero.
    """
    sd = np.sqrt(weights @ (values - weights @ values) ** 2)
    quartiles = np.diff(_quantiles(values, weights, [0.25, 0.75]))[0] / 1.34
    width = max(0.9 * min(sd, quartiles or sd) * (weights @ weights) ** 0.2, np.ptp(at) / _POINTS)
    masses, edges = np.histogram(values, 2048, (at[0] - 4 * width, at[-1] + 4 * width), weights=weights)
    centres = (edges[1:] + edges[:-1]) / 2
    is_reflected = values.min() >= 0
    if is_reflected:
        centres = np.append(centres, -centres)
        masses = np.append(masses, masses)
    is_near = (masses > 0) & (centres > at[0] - _REACH * width)
    distances = (at[:, None] - centres[is_near]) / width
    bells = np.exp(-0.5 * distances**2, out=np.zeros(distances.shape), where=np.abs(distances) < _REACH)
    density = bells @ masses[is_near]
    if is_reflected:
        density *= at >= 0
    return density / (width * np.sqrt(2 * np.pi))


def _one_time(source: Any, time: Any) -> tuple[list[Distribution], int, str, str]:
    """Return the distributions to plot, the row of them that is at ``time``, a title, and the name of the values."""
    if isinstance(source, Distribution):
        if len(source) > 1 or time is not None:
            raise PkpredError("to choose among times, give the forecast itself, with time= and kind=")
        name = "AUC" if source.kind == "auc" else source.kind.replace("_", " ").capitalize()
        return [source], 0, "Predictive distribution", with_unit(name, source.unit)
    forecast = check_forecast(source)
    scenario = forecast.scenario
    if time is None:
        time = forecast.times.max()
    time = arguments.number(scenario.posterior.records.elapsed(time) if scenario else time, "time")
    rows = np.flatnonzero(np.isclose(forecast.times, time, rtol=1e-12, atol=0))
    if not len(rows):
        if not isinstance(forecast.source, Predictions):
            raise PkpredError(f"time is {time:g}, which is not among the times of the given latent values")
        one = np.array([time])
        forecast = Forecast(one, Predictions.of(forecast.source.scenario, one[None], forecast.source.time_sd))
    title = f"Predictive distribution at {axis.time_text(scenario, time)}"
    return kinds(forecast), int(rows[0]) if len(rows) else 0, title, concentration_label(forecast)


def distribution_data(
    source: Forecast | Distribution,
    time: Any = None,
    *,
    above: float | None = None,
    below: float | None = None,
    kind: str | None = None,
) -> Frames:
    """Return the numbers that `plot_distribution` draws.

    Returns
    -------
    density : kind, value, density. Exact for measured values, and smoothed from the draws for others.
    atoms : kind, value, probability; in place of a density where there are only a few distinct values.
    tails : kind, side ("above" or "below"), threshold, probability, mcse, label.
    """
    parts, row, title, name = _one_time(source, time)
    if kind is not None:
        arguments.choice(kind, "kind", [part.kind for part in parts])
        parts = [part for part in parts if part.kind == kind]
    thresholds = {"below": below, "above": above}
    cuts = {side: arguments.number(cut, side) for side, cut in thresholds.items() if cut is not None}
    densities = []
    atoms = []
    tails = []
    for part in parts:
        for side, cut in cuts.items():
            estimate = part.prob(cut, None) if side == "above" else part.prob(None, cut)
            chance = percent(estimate.value[row])
            chance = f"= {chance}" if chance[0].isdigit() else chance
            label = f"P({part.kind.replace('auc', 'AUC')} {side} {cut:g}) {chance}"
            tails.append((part.kind, side, cut, estimate.value[row], estimate.mcse[row], label))
        values, weights = part.weighted_draws()
        values = values[:, row]
        noisy = part.variance_split()[1][row] > 0
        distinct, index = np.unique(values, return_inverse=True)
        if not noisy and (len(distinct) <= _FEW_VALUES or part.weighting.exact):
            atoms += [(part.kind, *atom) for atom in zip(distinct, np.bincount(index, weights), strict=True)]
            continue
        low, high = part.quantile([0.002, 0.995]).value[:, row]
        margin = 0.08 * (high - low or abs(high) or 1)
        low = max(low - margin, 0) if low >= 0 and not noisy else low - margin
        at = np.linspace(low, high + margin, _POINTS)
        at = np.union1d(at, [cut for cut in cuts.values() if at[0] < cut < at[-1]])
        density = part.density(at)[row] if noisy else _smoothed(values, weights, at)
        densities += [(part.kind, *point) for point in zip(at, density, strict=True)]
    return {
        "density": pd.DataFrame(densities, columns=["kind", "value", "density"]),
        "atoms": pd.DataFrame(atoms, columns=["kind", "value", "probability"]),
        "tails": pd.DataFrame(tails, columns=["kind", "side", "threshold", "probability", "mcse", "label"]),
        "labels": labels(title=title, x=name, y="Probability density" if densities else "Probability"),
    }


def posterior_data(posterior: AnyPosterior, *, names: Any = None) -> Frames:
    """Return the numbers that `plot_posterior` draws. A model average is shown by the model with the most weight.

    ``position`` is on the common axis: the ratio to the prior median if ``labels.scale`` is "log", and
    otherwise the distance from the prior mean in prior SDs.

    Returns
    -------
    density : name, source ("prior" or "posterior"), position, height (at most 1 for each name).
    summary : name, source, then lower, median and upper (90%) on the parameter's own scale, and label.
    """
    member = max(check_posterior(posterior).members, key=lambda pair: pair[0])[1]
    draws = {
        source: distribution.weighted_draws(parameters=True)
        for source, distribution in (("prior", prior_of(member)), ("posterior", member))
    }
    prior_draws, weights = draws["prior"]
    varying = [
        name for name in prior_draws if name in draws["posterior"][0] and np.ptp(prior_draws[name]) > 0
    ]
    if names is None:
        names = [name for name in varying if name in member.model.parameters] or varying
    names = arguments.listed(names)
    if not names:
        raise PkpredError(
            f"nothing varies in the prior of {member.model.name}, so there is nothing to compare"
        )
    for name in names:
        if name not in varying:
            raise PkpredError(
                f"names: {name!r} is not among what varies in the prior; {suggest(name, varying)}"
            )
    ratios = all((frame[names].to_numpy() > 0).all() for frame, _ in draws.values())
    densities = []
    summary = []
    units = parameter_units(member.model)
    for name in names:
        prior = prior_draws[name].to_numpy()
        title = with_unit(name, units.get(name, ""))
        centre = _quantiles(prior, weights, [0.5])[0] if ratios else weights @ prior
        spread = np.sqrt(weights @ (prior - centre) ** 2)
        curves = []
        for source, (frame, shares) in draws.items():
            values = frame[name].to_numpy()
            lower, median, upper = _quantiles(values, shares, [0.05, 0.5, 0.95])
            text = f"{source} {figure(median)} ({figure(lower)} to {figure(upper)})"
            summary.append((title, source, lower, median, upper, text))
            scaled = np.log(values / centre) if ratios else (values - centre) / spread
            low, high = _quantiles(scaled, shares, [0.002, 0.998])
            # Positions may be negative, so they are shifted below zero, where `_smoothed` reflects nothing.
            shift = scaled.max() + 1
            margin = 0.1 * (high - low) + 0.01
            at = np.linspace(low - margin, high + margin, _POINTS)
            height = 1.0 * (abs(at - low) < 1e-4)  # a spike, if all draws agree
            if np.ptp(scaled):
                height = _smoothed(scaled - shift, shares, at - shift)
            position = np.exp(at) if ratios else at
            curves.append(
                pd.DataFrame({"name": title, "source": source, "position": position, "height": height})
            )
        both_curves = pd.concat(curves)
        densities.append(both_curves.assign(height=both_curves["height"] / both_curves["height"].max()))
    averaged = f" ({member.model.name})" if len(posterior.members) > 1 else ""
    return {
        "density": pd.concat(densities, ignore_index=True),
        "summary": pd.DataFrame(summary, columns=["name", "source", "lower", "median", "upper", "label"]),
        "labels": labels(
            title=f"Prior and posterior{averaged}",
            x="Ratio to the prior median" if ratios else "Distance from the prior mean (prior SDs)",
            y="",
            scale="log" if ratios else "linear",
        ),
    }
