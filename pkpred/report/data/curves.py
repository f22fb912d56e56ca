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
from pkpred.report.data import axis
from pkpred.report.data.frames import Frames, labels
from pkpred.report.data.prior import central_interval, is_prior, population_at
from pkpred.report.data.sessions import sessions_until
from pkpred.report.wording import range_text, with_unit
from pkpred.units import rate_text, usual_span

_LONG_INFUSION = 0.5  # days
_LONGEST_CYCLE = 7  # doses, whose amounts fit in one label


def check_forecast(forecast: Any) -> Forecast:
    """Return a forecast, and refuse anything else."""
    if not isinstance(forecast, Forecast):
        raise PkpredError(f"forecast is {type(forecast).__name__}; make one with pkpred.forecast")
    return forecast


def kinds(forecast: Forecast) -> list[Distribution]:
    """Return a forecast's latent distribution, and its measured one if there is an error model."""
    return [forecast.latent, forecast.measured] if forecast.source.measurable else [forecast.latent]


def _bands(times: np.ndarray, parts: list[Distribution], level: float) -> pd.DataFrame:
    """Return the median and the central interval of each distribution at each time, by kind and then by time."""
    frames = []
    for part in parts:
        frame = {"time": times, "kind": part.kind, **central_interval(part, level)}
        frames.append(pd.DataFrame(frame).sort_values("time", kind="stable"))
    return pd.concat(frames, ignore_index=True)


def target_bounds(target: Any) -> tuple[float | None, float | None]:
    """Return the lower and upper end of a target that is None, one threshold, or a pair in which either may be
    None.
    """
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
    """Return a `Target` from itself, or from its text, dict or name in the model. Plain numbers are left as they
    are.
    """
    if not isinstance(target, str | Mapping | Target):
        return target
    return as_target(target, forecast.scenario.posterior.model) if forecast.scenario else read_target(target)


def _as_concentration(target: Target, forecast: Forecast) -> tuple[Any, str]:
    """Return the concentrations that an aim stands for, and their name; or None where it stands for none."""
    scenario = forecast.scenario
    scale = 1 / target.free
    if scenario and target.output not in (None, output_name(scenario)):
        return None, ""
    if target.is_share:
        if not isinstance(target.level, float):
            return None, ""
        return [scale * target.level, scale * (target.upper or target.level)], ""
    if isinstance(target.mic, tuple) or (target.measure == "auc" and target.per is None):
        return None, ""
    scale *= (target.mic or 1) / (target.per or 1)
    name = "average" if target.measure == "auc" else target.measure
    return [None if end is None else scale * end for end in (target.above, target.below)], f"target {name}"


def _target(target: Any, forecast: Forecast) -> pd.DataFrame:
    """Return the frame of a plot's target: one row with its lower end, upper end and label, or no row."""
    target = plotted_target(target, forecast)
    name = ""
    unit = forecast.latent.unit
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


def is_pumped(doses: pd.DataFrame, scenario: Scenario) -> pd.Series:
    """Mark the infusions that are known by their rate: those of over half a day, or stopped before all was in."""
    longest = _LONG_INFUSION * usual_span(scenario.posterior.model.units.time)
    lengths = (doses["end"] - doses["time"]).clip(upper=longest)
    return (doses["rate"] > 0) & (doses["amount"] > 1.001 * doses["rate"] * lengths)


def _with_cycles_named(labels: list[str]) -> list[str]:
    """Give the doses of a stretch that repeats unequal amounts one label, such as "150/200 mg"."""
    named: list[str] = []
    while len(named) < len(labels):
        first = len(named)
        ends = {}  # for each length of cycle, where the labels stop repeating
        for length in range(1, _LONGEST_CYCLE + 1):
            breaks = (i for i in range(first + length, len(labels)) if labels[i] != labels[i - length])
            ends[length] = next(breaks, len(labels))
        repeated = [length for length, end in ends.items() if length == 1 or end >= first + 2 * length]
        length = max(repeated, key=ends.__getitem__)
        *earlier, last = labels[first : first + length]
        named += ["/".join([*(text.partition(" ")[0] for text in earlier), last])] * (ends[length] - first)
    return named


def _dose_marks(doses: pd.DataFrame, scenario: Scenario, start: float, end: float) -> pd.DataFrame:
    """Return the part of each dose that lies in a span: time, end, planned, and its amount or rate as a label."""
    doses = doses[(doses["time"] >= start) | (doses["end"] > start)]
    units = scenario.posterior.model.units
    running = is_pumped(doses, scenario)
    labels = [
        rate_text(float(f"{rate:.4g}"), units.amount, units.time)
        if is_running
        else f"{amount:.7g} {units.amount}".rstrip()
        for amount, rate, is_running in zip(doses["amount"], doses["rate"], running, strict=True)
    ]
    recorded = int((~doses["planned"]).sum())
    labels = _with_cycles_named(labels[:recorded]) + _with_cycles_named(labels[recorded:])
    return pd.DataFrame(
        {
            "time": doses["time"].clip(lower=start),
            "end": doses["end"].clip(upper=end),
            "planned": doses["planned"],
            "label": pd.Series(labels, doses.index, object),
        }
    ).reset_index(drop=True)


def shown_levels(scenario: Scenario) -> pd.DataFrame:
    """Return the levels of the forecast's output since the clock last restarted, indexed by their rows."""
    branch = scenario.branches[0]
    cohort = branch.draws.cohort  # which has no rows for supposed covariates
    records = cohort.records
    shown = (
        ~np.isnan(records.level)
        & (records.period == records.period[-1])
        & (cohort.rows["output"] == branch.output)
    )
    return pd.DataFrame({"time": records.time, "level": records.level, "censor": records.censor})[shown]


def future_start(scenario: Scenario, times: np.ndarray) -> float:
    """Return when the plan starts; else the end of the records; or if they pass the ``times``, the last level.

    Records that pass the times and have no level hold the future too, which then starts at the first of the times.
    """
    last_row = scenario.posterior.records.time[-1]
    if scenario.starts[0] < np.inf:
        return float(scenario.starts[0])
    if last_row <= times.min():
        return float(last_row)
    return float(max(shown_levels(scenario)["time"], default=times.min()))


def session_marks(scenario: Scenario, start: float, end: float, now: float) -> pd.DataFrame:
    """Return the part of each session that lies in a span: time, end, planned, label."""
    sessions = sessions_until(scenario, end, now)
    sessions = sessions[(sessions["end"] > start) & (sessions["time"] < end)]
    planned = sessions["planned"]
    marks = {
        "time": sessions["time"].clip(lower=start),
        "end": sessions["end"].clip(upper=end),
        "planned": planned,
        "label": [
            f"{name} session{' to come' if is_planned else ''}"
            for name, is_planned in zip(sessions["name"], planned, strict=True)
        ],
    }
    return pd.DataFrame(marks).reset_index(drop=True)


def output_name(scenario: Scenario | None) -> str:
    """Return the name of the output that is forecast."""
    return scenario.output.name if scenario else "concentration"


def concentration_label(forecast: Forecast) -> str:
    """Return the title of an axis of the forecast's values."""
    name = output_name(forecast.scenario)
    return with_unit("Concentration" if name == "concentration" else name, forecast.latent.unit)


def forecast_title(forecast: Forecast) -> str:
    """Return a title that says whose forecast it is, and whether it rests on the prior alone."""
    if forecast.scenario is None:
        return "Forecast"
    posterior = forecast.scenario.posterior
    kind = "Prior forecast" if is_prior(posterior) else "Forecast"
    return f"{kind} for subject {posterior.records.ids[0]}"


def forecast_data(
    forecast: Forecast,
    *,
    level: float = 0.9,
    target: Any = None,
    start: Any = None,
    end: Any = None,
    population: bool = True,
) -> Frames:
    """Return the numbers that `plot_forecast` draws. Times are elapsed, in the model's unit.

    Returns
    -------
    curve, asked : time, kind, lower, median, upper; over the whole span, and at the forecast's own times.
    population : time, lower, median, upper; empty if the forecast is itself the population's. An end may be infinite.
    levels : time, level, censor (1 below the level, -1 above it).
    doses, sessions : time, end, planned, label.
    target : lower, upper (NaN for none), label. At most one row.
    future : time, at which the future starts. At most one row.
    ticks : time, label; in clock times, or in a unit that suits the span. Empty if the unit of time is not known.
    """
    scenario = check_forecast(forecast).scenario
    times = forecast.times
    level = arguments.between(level, "level", 0.01, 0.9999)
    at_times = _bands(times, kinds(forecast), level)
    population = arguments.flag(population, "population")
    population_band = pd.DataFrame(columns=["time", "lower", "median", "upper"], dtype=float)
    if scenario is None:
        first = times.min() if start is None else arguments.number(start, "start")
        last = times.max() if end is None else arguments.number(end, "end")
        is_curve = len(np.unique(times)) > 3  # a band through fewer would invent a curve
        frames = {
            "curve": at_times if is_curve else at_times[:0],
            "asked": at_times[:0] if is_curve else at_times,
            "levels": pd.DataFrame(columns=["time", "level", "censor"], dtype=float),
            "doses": pd.DataFrame(columns=["time", "end", "planned", "label"]),
            "sessions": pd.DataFrame(columns=["time", "end", "planned", "label"]),
            "future": pd.DataFrame(columns=["time"], dtype=float),
            "ticks": pd.DataFrame(columns=["time", "label"]),
        }
    else:
        first, last = axis.span(scenario, times, start, end)
        doses = axis.doses_until(scenario, last)
        levels = shown_levels(scenario)
        now = future_start(scenario, times)
        sessions = session_marks(scenario, first, last, now)
        dense = axis.grid(
            doses, first, last, np.concatenate([times, levels["time"], sessions["time"], sessions["end"]])
        )
        if population and (prior := population_at(scenario, dense)) is not None:
            population_band = pd.DataFrame({"time": dense, **central_interval(prior, level)})
        source = Predictions.of(scenario, dense[None])
        try:
            parts = kinds(Forecast(dense, source))
        except ModelError:  # a correlation matrix for the forecast's own times says nothing of others
            parts = [source.latent]
        frames = {
            "curve": _bands(dense, parts, level),
            "asked": at_times,
            "levels": levels,
            "doses": _dose_marks(doses, scenario, first, last),
            "sessions": sessions,
            "future": pd.DataFrame({"time": [now]}),
            "ticks": axis.ticks(scenario, first, last),
        }
    for name in ("curve", "asked", "levels", "future"):
        frames[name] = frames[name][frames[name]["time"].between(first, last)].reset_index(drop=True)
    text = labels(
        title=forecast_title(forecast),
        x=axis.time_label(scenario, first, last),
        y=concentration_label(forecast),
        interval=f"{100 * level:g}%",
    )
    return {**frames, "population": population_band, "target": _target(target, forecast), "labels": text}


def plug_in_data(forecast: Forecast, *, start: Any = None, end: Any = None) -> Frames:
    """Return the numbers that `plot_plug_in` draws.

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
        "ticks": axis.ticks(scenario, first, last),
        "labels": labels(
            title="Plug-in against predictive mean",
            x=axis.time_label(scenario, first, last),
            y=concentration_label(forecast),
        ),
    }
