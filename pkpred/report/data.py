"""The numbers behind each plot, as named DataFrames. Nothing here draws, so any plotting package can.

Each function also returns ``labels``: one row of text, with at least ``title``, ``x`` and ``y``.
"""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.errors import ModelError, PkpredError, suggest
from pkpred.forecasting.course import Course
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.forecast import Forecast, Modelled
from pkpred.forecasting.future import Future
from pkpred.forecasting.plug_in import plug_in
from pkpred.inference.averaging import AnyPosterior, check_posterior
from pkpred.inference.fit import fit
from pkpred.inference.given import one_subject
from pkpred.inference.posterior import Posterior
from pkpred.model import Model
from pkpred.report import axis
from pkpred.report.wording import figure, percent, range_text, with_unit

Frames = dict[str, pd.DataFrame]
_POINTS = 240  # of a density
_FEW_VALUES = 30  # so few distinct draws are shown as they are, and not smoothed


def check_forecast(forecast: Any) -> Forecast:
    if not isinstance(forecast, Forecast):
        raise PkpredError(f"forecast is {type(forecast).__name__}; make one with pkpred.forecast")
    return forecast


def kinds(forecast: Forecast) -> list[Distribution]:
    """The latent distribution, and the measured one if there is an error model."""
    return [forecast.latent, forecast.measured] if forecast.source.measurable else [forecast.latent]


def _labels(**texts: str) -> pd.DataFrame:
    return pd.DataFrame([texts])


def _rerun(future: Future, times: np.ndarray, time_sd: float = 0.0) -> Modelled:
    courses = [Course(future, branch, times, time_sd) for branch in future.branches]
    return Modelled(future, courses, [course.simulate() for course in courses])


def _bands(times: np.ndarray, parts: list[Distribution], level: float) -> pd.DataFrame:
    frames = []
    for part in parts:
        lower, median, upper = part.quantile([(1 - level) / 2, 0.5, (1 + level) / 2]).value
        frame = {"time": times, "kind": part.kind, "lower": lower, "median": median, "upper": upper}
        frames.append(pd.DataFrame(frame).sort_values("time", kind="stable"))
    return pd.concat(frames, ignore_index=True)


def target_bounds(target: Any) -> tuple[float | None, float | None]:
    """The lower and upper end of None, one threshold, or a pair in which either may be None."""
    ends = [None, None] if target is None else arguments.listed(target)
    if len(ends) not in (1, 2):
        raise PkpredError(f"target has {len(ends)} values; give one threshold, or (lower, upper)")
    lower, upper = (
        None if end is None or end in (-np.inf, np.inf) else arguments.number(end, "target")
        for end in (ends[0], ends[-1])
    )
    if lower is not None and upper is not None and lower > upper:
        raise PkpredError(f"target is ({lower:g}, {upper:g}); the lower end comes first")
    return lower, upper


def _target(target: Any, unit: str) -> pd.DataFrame:
    lower, upper = target_bounds(target)
    rows = []
    if lower is not None and lower == upper:
        rows.append((lower, upper, f"threshold {lower:g} {unit}"))
    elif lower is not None or upper is not None:
        rows.append((lower, upper, f"target {range_text(lower, upper, unit)}"))
    return pd.DataFrame(rows, columns=["lower", "upper", "label"]).astype({"lower": float, "upper": float})


def _dose_marks(doses: pd.DataFrame, future: Future, start: float, end: float) -> pd.DataFrame:
    doses, units = doses[(doses["time"] >= start) | (doses["end"] > start)], future.posterior.model.units
    # An infusion that outlasts the plot, or fills much of it, is known by its rate.
    running = (doses["rate"] > 0) & (doses["end"] - doses["time"] > (end - start) / 4)
    labels = [
        f"{rate:g} {units.amount}/{units.time}" if long else f"{amount:.7g} {units.amount}"
        for amount, rate, long in zip(doses["amount"], doses["rate"], running, strict=True)
    ]
    return pd.DataFrame(
        {
            "time": doses["time"].clip(lower=start),
            "end": doses["end"].clip(upper=end),
            "planned": doses["planned"],
            "label": pd.Series(labels, doses.index, object),
        }
    ).reset_index(drop=True)


def _levels(future: Future) -> pd.DataFrame:
    branch = future.branches[0]
    records = branch.cohort.records
    shown = (
        ~np.isnan(records.level)
        & (records.period == records.period[-1])
        & (branch.cohort.rows["output"] == branch.output)
    )
    return pd.DataFrame({"time": records.time, "level": records.level, "censor": records.censor})[shown]


def _future_start(future: Future, times: np.ndarray, levels: pd.DataFrame) -> float:
    """The first planned dose; else the end of the records, or the last level if they run on past the times."""
    planned, last_row = future.branches[0].planned, future.posterior.records.time[-1]
    if len(planned):
        return float(planned["time"][0])
    return float(last_row if last_row <= times.min() else levels["time"].max())


def _whose(what: str, posterior: AnyPosterior) -> str:
    return f"{what} for subject {posterior.records.ids[0]}"


def _concentration(forecast: Forecast) -> str:
    future = forecast.future
    name = future.posterior.model.outputs[future.branches[0].output].name if future else "concentration"
    return with_unit("Concentration" if name == "concentration" else name, forecast.latent.unit)


def forecast_title(forecast: Forecast) -> str:
    """Says whose forecast it is, and whether it rests on the prior alone."""
    if forecast.future is None:
        return "Forecast"
    posterior = forecast.future.posterior
    prior = all(member.quality.method == "prior" for _, member in posterior.members)
    return _whose("Prior forecast" if prior else "Forecast", posterior)


def forecast_data(
    forecast: Forecast, *, level: float = 0.9, target: Any = None, start: Any = None, end: Any = None
) -> Frames:
    """What `plot_forecast` draws. Times are elapsed, in the model's unit.

    Returns
    -------
    curve, asked : time, kind, lower, median, upper; over the whole span, and at the forecast's own times.
    levels : time, level, censor (1 below the level, -1 above it).
    doses : time, end, planned, label.
    target : lower, upper (NaN for none), label. At most one row.
    future : time, at which the future starts. At most one row.
    ticks : time, label; empty unless the records have dates.
    """
    future, times = check_forecast(forecast).future, forecast.times
    level, unit = arguments.between(level, "level", 0.01, 0.9999), forecast.latent.unit
    asked = _bands(times, kinds(forecast), level)
    if future is None:
        first = times.min() if start is None else arguments.number(start, "start")
        last = times.max() if end is None else arguments.number(end, "end")
        many = len(np.unique(times)) > 3  # a band through fewer would invent a curve
        frames = {
            "curve": asked if many else asked[:0],
            "asked": asked[:0] if many else asked,
            "levels": pd.DataFrame(columns=["time", "level", "censor"], dtype=float),
            "doses": pd.DataFrame(columns=["time", "end", "planned", "label"]),
            "future": pd.DataFrame(columns=["time"], dtype=float),
            "ticks": pd.DataFrame(columns=["time", "label"]),
        }
    else:
        first, last = axis.span(future, times, start, end)
        doses, levels = axis.doses_until(future, last), _levels(future)
        dense = axis.grid(doses, first, last, np.concatenate([times, levels["time"]]))
        source = _rerun(future, dense)
        try:
            parts = kinds(Forecast(dense, source))
        except ModelError:  # a correlation matrix for the forecast's own times says nothing of others
            parts = [source.latent()]
        frames = {
            "curve": _bands(dense, parts, level),
            "asked": asked,
            "levels": levels,
            "doses": _dose_marks(doses, future, first, last),
            "future": pd.DataFrame({"time": [_future_start(future, times, levels)]}),
            "ticks": axis.clock_ticks(future.posterior.records, first, last),
        }
    for name in ("curve", "asked", "levels", "future"):
        frames[name] = frames[name][frames[name]["time"].between(first, last)].reset_index(drop=True)
    labels = _labels(
        title=forecast_title(forecast),
        x=axis.time_label(future, first, last),
        y=_concentration(forecast),
        interval=f"{100 * level:g}%",
    )
    return {**frames, "target": _target(target, unit), "labels": labels}


def plug_in_data(forecast: Forecast, *, start: Any = None, end: Any = None) -> Frames:
    """What `plot_plug_in` draws.

    Returns
    -------
    curve : time, plug_in, latent_mean, gap, mcse.
    ticks : as in `forecast_data`.
    """
    future = check_forecast(forecast).future
    if future is None:
        raise PkpredError("given latent values have no parameters behind them, so they have no plug-in curve")
    first, last = axis.span(future, forecast.times, start, end)
    dense = axis.grid(axis.doses_until(future, last), first, last, forecast.times)
    source = _rerun(future, dense)
    point = sum(course.branch.weight * plug_in(course) for course in source.courses)
    mean = source.latent().mean()
    curve = {"plug_in": point, "latent_mean": mean.value, "gap": mean.value - point, "mcse": mean.mcse}
    return {
        "curve": pd.DataFrame({"time": dense, **curve}),
        "ticks": axis.clock_ticks(future.posterior.records, first, last),
        "labels": _labels(
            title="Plug-in against predictive mean",
            x=axis.time_label(future, first, last),
            y=_concentration(forecast),
        ),
    }


def _quantiles(values: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def _smoothed(values: np.ndarray, weights: np.ndarray, at: np.ndarray) -> np.ndarray:
    """A kernel density with Silverman's bandwidth. Values that cannot be negative are reflected at zero."""
    sd = np.sqrt(weights @ (values - weights @ values) ** 2)
    quartiles = np.diff(_quantiles(values, weights, [0.25, 0.75]))[0] / 1.34
    width = max(0.9 * min(sd, quartiles or sd) * (weights @ weights) ** 0.2, np.ptp(at) / _POINTS)
    masses, edges = np.histogram(values, 2048, (at[0] - 4 * width, at[-1] + 4 * width), weights=weights)
    centres = (edges[1:] + edges[:-1]) / 2
    density = np.exp(-0.5 * ((at[:, None] - centres) / width) ** 2) @ masses
    if values.min() >= 0:
        density = (density + np.exp(-0.5 * ((at[:, None] + centres) / width) ** 2) @ masses) * (at >= 0)
    return density / (width * np.sqrt(2 * np.pi))


def _one_time(source: Any, time: Any) -> tuple[list[Distribution], int, str, str]:
    """The distributions, the row of them to show, a title and the name of the values."""
    if isinstance(source, Distribution):
        if len(source) > 1 or time is not None:
            raise PkpredError("to choose among times, give the forecast itself, with time= and kind=")
        name = "AUC" if source.kind == "auc" else source.kind.replace("_", " ").capitalize()
        return [source], 0, "Predictive distribution", with_unit(name, source.unit)
    forecast = check_forecast(source)
    future = forecast.future
    if time is None:
        time = forecast.times.max()
    time = arguments.number(future.posterior.records.elapsed(time) if future else time, "time")
    rows = np.flatnonzero(np.isclose(forecast.times, time, rtol=1e-12, atol=0))
    if not len(rows):
        if not isinstance(forecast.source, Modelled):
            raise PkpredError(f"time is {time:g}, which is not among the times of the given latent values")
        one = np.array([time])
        forecast = Forecast(one, _rerun(forecast.source.future, one, forecast.source.courses[0].time_sd))
    title = f"Predictive distribution at {axis.time_text(future, time)}"
    return kinds(forecast), int(rows[0]) if len(rows) else 0, title, _concentration(forecast)


def distribution_data(
    source: Forecast | Distribution,
    time: Any = None,
    *,
    above: float | None = None,
    below: float | None = None,
    kind: str | None = None,
) -> Frames:
    """What `plot_distribution` draws.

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
    given = {"below": below, "above": above}
    cuts = {side: arguments.number(cut, side) for side, cut in given.items() if cut is not None}
    densities, atoms, tails = [], [], []
    for part in parts:
        for side, cut in cuts.items():
            found = part.prob(cut, None) if side == "above" else part.prob(None, cut)
            chance = percent(found.value[row])
            label = f"P({part.kind.replace('auc', 'AUC')} {side} {cut:g}) {'= ' * chance[0].isdigit()}{chance}"
            tails.append((part.kind, side, cut, found.value[row], found.mcse[row], label))
        values, weights = part.weighted_draws()
        values, noisy = values[:, row], part.variance_split()[1][row] > 0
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
        "labels": _labels(title=title, x=name, y="Probability density" if densities else "Probability"),
    }


def _prior(posterior: Posterior) -> Posterior:
    """The prior, joined to the same records so that its parameters are those at the same covariates."""
    model, records = posterior.model, posterior.records
    unmeasured = dataclasses.replace(records, level=np.full(len(records), np.nan), censor=0 * records.censor)
    prior = fit(model, unmeasured, posterior.seed)
    return dataclasses.replace(prior, cohort=one_subject(model, records, prior.sample.names))


def _parameter_units(model: Model) -> dict[str, str]:
    """Those of the built-in parameters, where the concentration's unit shows what a volume is measured in."""
    amount, _, volume = model.outputs[0].unit.partition("/")
    if not model.structure or amount != model.units.amount or not volume or "concentration" in model.to_dict():
        return {}
    flow = f"{volume}/{model.units.time}"
    units = dict.fromkeys(("CL", "Q", "Q2"), flow) | dict.fromkeys(("V", "VP", "VP2"), volume)
    return units | {"KA": f"1/{model.units.time}"}


def posterior_data(posterior: AnyPosterior, *, names: Any = None) -> Frames:
    """What `plot_posterior` draws. Of a model average, the model with the most weight.

    ``position`` is on the common axis: the ratio to the prior median if ``labels.scale`` is "log", and
    otherwise the distance from the prior mean in prior SDs.

    Returns
    -------
    density : name, source ("prior" or "posterior"), position, height (at most 1 for each name).
    summary : name, source, then lower, median and upper (90%) on the parameter's own scale, and label.
    """
    member = max(check_posterior(posterior).members, key=lambda pair: pair[0])[1]
    draws = {
        source: each.weighted_draws(parameters=True)
        for source, each in (("prior", _prior(member)), ("posterior", member))
    }
    before, weights = draws["prior"]
    varying = [name for name in before if name in draws["posterior"][0] and np.ptp(before[name]) > 0]
    if names is None:
        names = [name for name in varying if name in member.model.parameters] or varying
    names = arguments.listed(names)
    if not names:
        raise PkpredError(f"nothing varies in the prior of {member.model.name}, so there is nothing to compare")
    for name in names:
        if name not in varying:
            raise PkpredError(f"names: {name!r} is not among what varies in the prior; {suggest(name, varying)}")
    ratios = all((frame[names].to_numpy() > 0).all() for frame, _ in draws.values())
    densities, summary, units = [], [], _parameter_units(member.model)
    for name in names:
        prior, shown = before[name].to_numpy(), with_unit(name, units.get(name, ""))
        centre = _quantiles(prior, weights, [0.5])[0] if ratios else weights @ prior
        spread, curves = np.sqrt(weights @ (prior - centre) ** 2), []
        for source, (frame, shares) in draws.items():
            values = frame[name].to_numpy()
            lower, median, upper = _quantiles(values, shares, [0.05, 0.5, 0.95])
            text = f"{source} {figure(median)} ({figure(lower)} to {figure(upper)})"
            summary.append((shown, source, lower, median, upper, text))
            scaled = np.log(values / centre) if ratios else (values - centre) / spread
            low, high = _quantiles(scaled, shares, [0.002, 0.998])
            # Below zero, where nothing is reflected: these are positions, not concentrations.
            shift, margin = scaled.max() + 1, 0.1 * (high - low) + 0.01
            at = np.linspace(low - margin, high + margin, _POINTS)
            height = _smoothed(scaled - shift, shares, at - shift) if np.ptp(scaled) else 1.0 * (abs(at - low) < 1e-4)
            position = np.exp(at) if ratios else at
            curves.append(pd.DataFrame({"name": shown, "source": source, "position": position, "height": height}))
        both = pd.concat(curves)
        densities.append(both.assign(height=both["height"] / both["height"].max()))
    averaged = f" ({member.model.name})" * (len(posterior.members) > 1)
    return {
        "density": pd.concat(densities, ignore_index=True),
        "summary": pd.DataFrame(summary, columns=["name", "source", "lower", "median", "upper", "label"]),
        "labels": _labels(
            title=f"Prior and posterior{averaged}",
            x="Ratio to the prior median" if ratios else "Distance from the prior mean (prior SDs)",
            y="",
            scale="log" if ratios else "linear",
        ),
    }
