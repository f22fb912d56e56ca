"""The numbers of the plots that run over time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.dosing.target import Target, as_target, read_target
from pkpred.errors import ModelError, PkpredError
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.forecast import Forecast
from pkpred.forecasting.plug_in import plug_in
from pkpred.forecasting.predictions import Predictions
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.averaging import AnyPosterior
from pkpred.report.data import axis
from pkpred.report.data.frames import Frames, labels
from pkpred.report.wording import range_text, with_unit
from pkpred.units import rate_text, usual_span

_LONG_INFUSION = 0.5  # days


def check_forecast(forecast: Any) -> Forecast:
    if not isinstance(forecast, Forecast):
        raise PkpredError(f"forecast is {type(forecast).__name__}; make one with pkpred.forecast")
    return forecast


def kinds(forecast: Forecast) -> list[Distribution]:
    """The latent distribution, and the measured one if there is an error model."""
    return [forecast.latent, forecast.measured] if forecast.source.measurable else [forecast.latent]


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


def plotted_target(target: Any, forecast: Forecast) -> Any:
    """A `Target` from itself, its text, dict or name in the model. Plain numbers are left as they are."""
    if not isinstance(target, str | Mapping):
        return target
    return as_target(target, forecast.scenario.posterior.model) if forecast.scenario else read_target(target)


def _as_concentration(target: Target, forecast: Forecast) -> tuple[Any, str]:
    """The concentrations that an aim stands for, and their name; None where it stands for none."""
    scenario, scale = forecast.scenario, 1 / target.free
    output = scenario.posterior.model.outputs[scenario.branches[0].output].name if scenario else None
    if output and target.output not in (None, output):
        return None, ""
    if target.measure == "time_above":
        return (scale * target.level, "to stay above") if isinstance(target.level, float) else (None, "")
    if isinstance(target.mic, tuple) or (target.measure == "auc" and target.per is None):
        return None, ""
    scale *= (target.mic or 1) / (target.per or 1)
    name = "average" if target.measure == "auc" else target.measure
    return [None if end is None else scale * end for end in (target.above, target.below)], f"target {name}"


def _target(target: Any, forecast: Forecast) -> pd.DataFrame:
    target, name, unit = plotted_target(target, forecast), "", forecast.latent.unit
    if isinstance(target, Target):
        target, name = _as_concentration(target, forecast)
    lower, upper = target_bounds(target)
    rows: list[tuple[Any, Any, str]] = []
    if lower is not None and lower == upper:
        rows.append((lower, upper, f"{name or 'threshold'} {lower:g} {unit}"))
    elif lower is not None or upper is not None:
        ends = [end and float(f"{end:.3g}") if name else end for end in (lower, upper)]
        rows.append((lower, upper, f"{name or 'target'} {range_text(ends[0], ends[1], unit)}"))
    return pd.DataFrame(rows, columns=["lower", "upper", "label"]).astype({"lower": float, "upper": float})


def _dose_marks(doses: pd.DataFrame, scenario: Scenario, start: float, end: float) -> pd.DataFrame:
    doses, units = doses[(doses["time"] >= start) | (doses["end"] > start)], scenario.posterior.model.units
    # An infusion that runs for over half a day, or that was stopped before all of it was in, is known by its rate.
    lengths = (doses["end"] - doses["time"]).clip(upper=_LONG_INFUSION * usual_span(units.time))
    running = (doses["rate"] > 0) & (doses["amount"] > 1.001 * doses["rate"] * lengths)
    labels = [
        rate_text(rate, units.amount, units.time) if long else f"{amount:.7g} {units.amount}".rstrip()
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


def _levels(scenario: Scenario) -> pd.DataFrame:
    branch = scenario.branches[0]
    records = branch.cohort.records
    shown = (
        ~np.isnan(records.level)
        & (records.period == records.period[-1])
        & (branch.cohort.rows["output"] == branch.output)
    )
    return pd.DataFrame({"time": records.time, "level": records.level, "censor": records.censor})[shown]


def _future_start(scenario: Scenario, times: np.ndarray, levels: pd.DataFrame) -> float:
    """The first planned dose; else the end of the records, or the last level if they pass the times."""
    planned, last_row = scenario.branches[0].planned, scenario.posterior.records.time[-1]
    if len(planned):
        return float(planned["time"][0])
    return float(last_row if last_row <= times.min() else levels["time"].max())


def _whose(what: str, posterior: AnyPosterior) -> str:
    return f"{what} for subject {posterior.records.ids[0]}"


def concentration_label(forecast: Forecast) -> str:
    scenario = forecast.scenario
    name = scenario.posterior.model.outputs[scenario.branches[0].output].name if scenario else "concentration"
    return with_unit("Concentration" if name == "concentration" else name, forecast.latent.unit)


def forecast_title(forecast: Forecast) -> str:
    """Says whose forecast it is, and whether it rests on the prior alone."""
    if forecast.scenario is None:
        return "Forecast"
    posterior = forecast.scenario.posterior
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
    scenario, times = check_forecast(forecast).scenario, forecast.times
    level = arguments.between(level, "level", 0.01, 0.9999)
    asked = _bands(times, kinds(forecast), level)
    if scenario is None:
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
        first, last = axis.span(scenario, times, start, end)
        doses, levels = axis.doses_until(scenario, last), _levels(scenario)
        dense = axis.grid(doses, first, last, np.concatenate([times, levels["time"]]))
        source = Predictions.of(scenario, dense[None])
        try:
            parts = kinds(Forecast(dense, source))
        except ModelError:  # a correlation matrix for the forecast's own times says nothing of others
            parts = [source.latent]
        frames = {
            "curve": _bands(dense, parts, level),
            "asked": asked,
            "levels": levels,
            "doses": _dose_marks(doses, scenario, first, last),
            "future": pd.DataFrame({"time": [_future_start(scenario, times, levels)]}),
            "ticks": axis.clock_ticks(scenario.posterior.records, first, last),
        }
    for name in ("curve", "asked", "levels", "future"):
        frames[name] = frames[name][frames[name]["time"].between(first, last)].reset_index(drop=True)
    text = labels(
        title=forecast_title(forecast),
        x=axis.time_label(scenario, first, last),
        y=concentration_label(forecast),
        interval=f"{100 * level:g}%",
    )
    return {**frames, "target": _target(target, forecast), "labels": text}


def plug_in_data(forecast: Forecast, *, start: Any = None, end: Any = None) -> Frames:
    """What `plot_plug_in` draws.

    Returns
    -------
    curve : time, plug_in, latent_mean, gap, mcse.
    ticks : as in `forecast_data`.
    """
    scenario = check_forecast(forecast).scenario
    if scenario is None:
        raise PkpredError("given latent values have no parameters behind them, so they have no plug-in curve")
    first, last = axis.span(scenario, forecast.times, start, end)
    dense = axis.grid(axis.doses_until(scenario, last), first, last, forecast.times)
    source = Predictions.of(scenario, dense[None])
    point = plug_in(source)
    mean = source.latent.mean()
    curve = {"plug_in": point, "latent_mean": mean.value, "gap": mean.value - point, "mcse": mean.mcse}
    return {
        "curve": pd.DataFrame({"time": dense, **curve}),
        "ticks": axis.clock_ticks(scenario.posterior.records, first, last),
        "labels": labels(
            title="Plug-in against predictive mean",
            x=axis.time_label(scenario, first, last),
            y=concentration_label(forecast),
        ),
    }
