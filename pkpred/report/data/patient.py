"""The numbers that describe the patient: half-life, exposure so far, and place in the population."""

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.dosing.given import part_shares
from pkpred.dosing.windows import AUC, WindowedBranch
from pkpred.engine.schedule import Kind, Question
from pkpred.errors import PkpredError
from pkpred.forecasting.body import body_size
from pkpred.forecasting.forecast import Forecast
from pkpred.forecasting.half_life import NoHalfLifeError, half_lives
from pkpred.forecasting.parameters import ModelAtTimes
from pkpred.forecasting.predictions import Predictions
from pkpred.forecasting.scenario import Branch, Scenario
from pkpred.quantities import Quantity
from pkpred.records.codes import LONGEST_REAL
from pkpred.report.data import axis
from pkpred.report.data.curves import check_forecast, future_start, is_pumped, shown_levels
from pkpred.report.data.frames import Frames, labels
from pkpred.report.data.prior import UNBOUNDED, central_interval, population_at
from pkpred.report.data.sessions import sessions_until

_SO_FAR = [
    "start",
    "doses",
    "amount",
    "still_to_run",
    "has_later_doses",
    "is_complete",
    "lower",
    "median",
    "upper",
]
_NUDGE = 1e-9  # of a time, to be just after what happens at it


def patient_data(forecast: Forecast, *, level: float = 0.9) -> Frames:
    """Return what the report says of the patient, in the model's units. A frame with nothing to say is empty.

    Returns
    -------
    now : time, at which the future starts.
    half_life : during (the name of a session, or ""), time, lower, median, upper.
    so_far : start, doses (0 if any is a running infusion), amount, still_to_run (of infusions), has_later_doses
        (in the records), is_complete (no dose stands for a steady state), and the lower, median and upper of the
        AUC from the first dose until now.
    population : time (of the last level), patient (the latent median), the population's lower, median and upper,
        and share_below, the share of it that is below the patient.
    sessions : name, time, end, planned.
    labels : no_half_life, the reason why there is none.
    """
    scenario = check_forecast(forecast).scenario
    if scenario is None:
        raise PkpredError("given latent values have no patient behind them")
    level = arguments.between(level, "level", 0.01, 0.9999)
    now = future_start(scenario, forecast.times)
    sessions = sessions_until(scenario, now, now)
    try:
        half_life = _half_life(scenario, _moments(sessions, now), max(now, forecast.times.max()), level)
        reason = ""
    except NoHalfLifeError as error:
        half_life = pd.DataFrame(columns=["during", "time", "lower", "median", "upper"])
        reason = str(error)
    return {
        "now": pd.DataFrame({"time": [now]}),
        "half_life": half_life,
        "so_far": _so_far(scenario, now, forecast.times.max(), level),
        "population": _among_the_population(scenario, forecast.times.max(), level),
        "sessions": sessions,
        "labels": labels(no_half_life=reason),
    }


def weight_at(scenario: Scenario, time: float) -> float | None:
    """Return the weight in kg; or None if the records have none, or the model's amounts are not a whole patient's."""
    amount = scenario.batch.model.units.amount
    if not amount or Quantity(1, amount).per:
        return None
    try:
        return body_size(scenario.branches[0].draws.cohort, "kg", np.array([time]), scenario.changes).item()
    except PkpredError:
        return None


def _just_after(time: float) -> float:
    """Return a time that follows whatever happens at ``time``, such as a dose."""
    return time + _NUDGE * max(1.0, abs(time))


def _moments(sessions: pd.DataFrame, now: float) -> dict[str, float]:
    """Return the time nearest to ``now`` outside every session, under "", and one in the nearest of each kind."""
    edges = [*sessions["end"][sessions["end"] < np.inf], *(sessions["time"] - 1e3 * _NUDGE * (1 + abs(now)))]
    times = sorted(map(_just_after, [now, *edges]), key=lambda time: abs(time - now))
    outside = (time for time in times if not ((sessions["time"] <= time) & (time <= sessions["end"])).any())
    moments = {"": next(outside)}
    for name, starts in sessions.groupby("name")["time"]:
        moments[str(name)] = _just_after(starts[(starts - now).abs().idxmin()])
    return moments


def _half_life(scenario: Scenario, moments: dict[str, float], end: float, level: float) -> pd.DataFrame:
    """Return the half-life at each moment, for the routes of the doses up to ``end``; or with no doses, for every
    route.
    """
    times = np.array(list(moments.values()))
    values = []
    for branch in scenario.branches:
        events = scenario.schedule(branch, Question.TIMES, np.array([[_just_after(end)]])).events
        doses = events[np.isin(events["kind"], (Kind.DOSE, Kind.STEADY))]
        dosed = set(doses["state"].tolist()) or range(len(branch.cohort.model.state_names))
        # A variable that is not an output of the model has no half-life of its own, so it takes the first output's.
        output = 0 if scenario.output.is_asked else branch.output
        lives = half_lives(ModelAtTimes.of(scenario, branch, times), output, dosed)
        values.append(lives.clip(max=UNBOUNDED)[None])
    pooled = scenario.pooled(scenario.distributions("half_life", "", values))
    return pd.DataFrame({"during": list(moments), "time": times, **central_interval(pooled, level)})


def _so_far(scenario: Scenario, now: float, end: float, level: float) -> pd.DataFrame:
    """Return the frame ``so_far`` of `patient_data`: what has been given until ``now``, and its AUC."""
    cohort = scenario.branches[0].cohort
    records = cohort.records
    doses = axis.doses_until(scenario, max(now, end))
    recorded = doses[~doses["planned"] & (doses["amount"] > 0)]
    doses = recorded[recorded["time"] <= now]
    steady_since = records.time[records.is_current & (records.steady > 0) & (records.time <= now)]
    start = np.append(doses["time"], steady_since).min(initial=np.inf)
    if start == np.inf:
        return pd.DataFrame(columns=_SO_FAR)

    # A dose that is recorded as several rows may have its whole amount on each.
    shares = part_shares(cohort, 0)
    scale = np.where(doses["state"].isin(shares), 1 / (sum(shares.values()) or 1), 1)
    infused = doses["rate"] * (doses["end"].clip(upper=now) - doses["time"])
    remaining = doses["end"] - now
    to_run = doses["rate"] * remaining.where(remaining.between(0, LONGEST_REAL / 2), 0)
    areas = [_area(scenario, branch, start, now) for branch in scenario.branches]
    return pd.DataFrame(
        {
            "start": start,
            "doses": 0 if is_pumped(doses, scenario).any() else doses["time"].nunique(),
            "amount": (scale * infused.where(doses["rate"] > 0, doses["amount"])).sum(),
            "still_to_run": (scale * to_run).sum(),
            "has_later_doses": len(recorded) > len(doses),
            "is_complete": not len(steady_since),
            **central_interval(scenario.pooled(scenario.distributions("auc", "", areas)), level),
        }
    )


def _area(scenario: Scenario, branch: Branch, start: float, end: float) -> np.ndarray:
    """Return (1, 1, draws) the AUC between two times, which is 0 if no time lies between them."""
    if start >= end:
        return np.zeros((1, 1, branch.draws.weighting.draws))
    windowed = WindowedBranch(
        scenario, branch, np.array([[start]]), np.array([[end]]), wanted=frozenset({AUC})
    )
    return windowed.window()[:, [AUC]]


def _among_the_population(scenario: Scenario, otherwise: float, level: float) -> pd.DataFrame:
    """Return the patient's place in the population at the last level, or with no level at the time ``otherwise``."""
    records = scenario.posterior.records
    rows = shown_levels(scenario).index
    time = otherwise
    if len(rows):
        time = records.time[rows[-1]]
        follows_dose = (records.is_dose & (records.time == time))[: rows[-1]].any()
        time = _just_after(time) if follows_dose else time
    population = population_at(scenario, np.array([time]))
    ends = population and central_interval(population, level)
    if population is None or not ends or ends["lower"][0] == ends["upper"][0]:
        return pd.DataFrame(columns=["time", "patient", "lower", "median", "upper", "share_below"])
    patient = Predictions.of(scenario, np.array([[time]])).latent.quantile(0.5).value
    share = population.prob(below=patient).value
    return pd.DataFrame({"time": time, "patient": patient, **ends, "share_below": share})
