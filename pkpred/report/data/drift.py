"""The numbers of parameters over time, which change with covariates, occasions, drift or time itself."""

from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.engine.schedule import Kind
from pkpred.errors import PkpredError, hint, suggest
from pkpred.forecasting.forecast import Forecast
from pkpred.forecasting.parameters import ModelAtTimes
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.averaging import AnyPosterior, check_posterior
from pkpred.inference.drifting import clearance_of
from pkpred.model.graph import Node, leaves, ordered
from pkpred.report.data import axis
from pkpred.report.data.curves import future_start, session_marks
from pkpred.report.data.frames import Frames, labels
from pkpred.report.data.parameter_units import parameter_units
from pkpred.report.data.prior import central_interval
from pkpred.report.data.sessions import sessions_until
from pkpred.report.wording import with_unit

_POINTS = 200
_DAYS_AHEAD = 3
# A change that is smaller than this share of a parameter, as with an adult's age, is not shown.
_NOTABLE = 0.02
_PROBED_DRAWS = 32  # enough to see whether a parameter changes


def drift_data(
    posterior: AnyPosterior, name: str | None = None, *, level: float = 0.9, end: Any = None
) -> Frames:
    """Return the numbers that `plot_drift` draws.

    Returns
    -------
    curve : time, lower, median, upper.
    levels : time, of each measured level.
    sessions, ticks : as in `forecast_data`.
    """
    records = check_posterior(posterior).records
    model = posterior.model
    name = name or clearance_of(model)
    level = arguments.between(level, "level", 0.01, 0.9999)
    if name is None:
        raise PkpredError("the model has no parameter CL; say which to plot with " + hint("name"))
    scenario = Scenario.of_one(
        posterior, None, seed=posterior.members[0][1].seed, output=model.outputs[0].name
    )
    latest = records.time[-1]
    first = records.time[records.is_current & records.is_dose].min(initial=latest)
    last = latest + _DAYS_AHEAD * model.drift.day
    if end is not None:
        last = arguments.number(records.elapsed(end), "end")
    if not last > first:
        raise PkpredError(f"end is {records.time_text(last)}; it must be after the first dose")
    models = _over_time(scenario, first, last, latest)
    for at_times in models:
        names = _parameters(at_times)
        if name not in names:
            raise PkpredError(f"name: {name!r} is not a parameter that can be shown; {suggest(name, names)}")
    return _frames(scenario, models, name, level, latest)


def changing_parameters(forecast: Forecast, level: float, start: Any) -> list[Frames]:
    """Return `drift_data` for each parameter that changes in the span of a forecast's plot, the clearance first.

    The labels also have ``name``, ``unit`` and ``causes``. A parameter that only feeds others is left out, unless
    the model gives it a range as it would a covariate.
    """
    scenario = forecast.scenario
    assert scenario is not None
    now = future_start(scenario, forecast.times)
    models = _over_time(scenario, *axis.span(scenario, forecast.times, start, None), now)
    shared = set.intersection(*(set(_parameters(at_times)) for at_times in models))
    causes: dict[str, dict[str, None]] = {}
    for at_times, share in zip(models, scenario.batch.shares[:, 0], strict=True):
        for name in _acting(at_times):
            node = at_times.equations.named[name]
            if name in shared and share * _change(at_times, node) > _NOTABLE / len(models):
                causes.setdefault(name, {}).update(dict.fromkeys(_causes(at_times, node)))
    model = scenario.batch.model
    # A value that is derived from an age alone, beside a date, could give the date of birth away.
    names = [x for x in causes if x not in model.derived or causes[x].keys() - model.advancing.keys()]
    names.sort(key=lambda name: name != clearance_of(model))
    return [_frames(scenario, models, name, level, now, causes=", ".join(causes[name])) for name in names]


def _over_time(scenario: Scenario, first: float, last: float, now: float) -> list[ModelAtTimes]:
    """Return each model on even times, with ``now`` and both sides of each session's start and end."""
    edges = sessions_until(scenario, last, now)[["time", "end"]].to_numpy().ravel()[: 4 * _POINTS]
    margin = 1e-7 * (last - first)
    times = np.concatenate([np.linspace(first, last, _POINTS), edges - margin, edges + margin, [now]])
    times = np.unique(times[(times >= first) & (times <= last)])
    return [ModelAtTimes.of(scenario, branch, times) for branch in scenario.branches]


def _parameters(at_times: ModelAtTimes) -> list[str]:
    """Return the names of the parameters whose values can be worked out at any time."""
    names = at_times.schedule.cohort.model.parameters
    return [name for name in names if at_times.can_give(at_times.equations.named[name])]


def _acting(at_times: ModelAtTimes) -> list[str]:
    """Return the parameters that the equations, the doses or the outputs read themselves, and the derived ones."""
    equations = at_times.equations
    model = at_times.schedule.cohort.model
    nodes = {name: equations.named[name] for name in _parameters(at_times)}
    roots = [*equations.derivatives, *(output.value for output in equations.outputs)]
    read = set(ordered(roots, set(nodes.values()).__contains__))
    first_names = {node: name for name, node in reversed(nodes.items())}
    return [
        name
        for name, node in nodes.items()
        if name in equations.roles or name in model.derived or (node in read and first_names[node] == name)
    ]


def _change(at_times: ModelAtTimes, node: Node) -> float:
    """Return how far a value moves in a typical draw, as a share of its largest size."""
    values = at_times.values([node], _PROBED_DRAWS)[0]
    return float(np.median(np.ptp(values, axis=0) / np.abs(values).max(axis=0).clip(min=1e-300)))


def _causes(at_times: ModelAtTimes, node: Node) -> list[str]:
    """Return what makes a value change over these times: time itself, occasions, drift, or the names of covariates."""
    cohort = at_times.schedule.cohort
    model = cohort.model
    contexts = at_times.schedule.of_kind(Kind.OUTPUT)["context"]
    words = {"t": "time"} | dict.fromkeys(model.occasion.names, "occasions")
    words |= dict.fromkeys(model.drift.names, "drift")
    for name, column in cohort.covariates.items():
        values = column[contexts]
        if (
            name in (*model.covariates, "daily_dose")
            and np.ptp(values) > _NOTABLE / 10 * np.abs(values).max()
        ):
            words[name] = name
    return [words[str(leaf.label)] for leaf in leaves([node]) if leaf.label in words]


def _frames(
    scenario: Scenario, models: list[ModelAtTimes], name: str, level: float, now: float, **texts: str
) -> Frames:
    """Return the frames of `drift_data` for one parameter. Any ``texts`` are added to the labels."""
    records = scenario.posterior.records
    times = models[0].times
    first, last = times[[0, -1]].tolist()
    values = [at_times.values([at_times.equations.named[name]]) for at_times in models]
    ends = central_interval(scenario.pooled(scenario.distributions("latent", "", values)), level)
    measured = records.time[records.is_current & records.is_level]
    unit = parameter_units(scenario.posterior.model).get(name, "")
    return {
        "curve": pd.DataFrame({"time": times, **ends}),
        "levels": pd.DataFrame({"time": measured[(measured >= first) & (measured <= last)]}),
        "sessions": session_marks(scenario, first, last, now),
        "ticks": axis.ticks(scenario, first, last),
        "labels": labels(
            title=f"{name} over time for subject {records.ids[0]}",
            x=axis.time_label(scenario, first, last),
            y=with_unit(name, unit),
            interval=f"{100 * level:g}%",
            name=name,
            unit=unit,
            **texts,
        ),
    }
