"""A patient's sessions, such as those of dialysis, whether they were recorded or supposed."""

import numpy as np
import pandas as pd

from pkpred.engine.dose_covariates import dose_covariates, read_only_by_doses
from pkpred.engine.schedule import Kind, Question
from pkpred.engine.sessions import Sessions
from pkpred.forecasting.scenario import Scenario
from pkpred.forecasting.switching import acting_covariates
from pkpred.units import usual_span

_LONGEST = 0.5  # days; a covariate that is never on for so short a time is a state of the patient


def repeating_sessions(scenario: Scenario) -> dict[str, Sessions]:
    """Return the sessions that are supposed to go on without end, by the name of their covariate."""
    rules = scenario.branches[0].cohort.rules[0]
    return {
        rule.name: rule.value for rule in rules if isinstance(rule.value, Sessions) and rule.until == np.inf
    }


def sessions_until(scenario: Scenario, end: float, now: float) -> pd.DataFrame:
    """Return each session's name, time, end and whether it is planned, at least until the next after ``end``.

    A session is a spell in which a covariate is not 0. One that is never ended has an infinite end. One is
    planned if it starts after ``now`` or after the records; or at ``now``, with a stated end.
    """
    branch = scenario.branches[0]
    cohort = branch.cohort
    last_row = scenario.posterior.records.time[-1]
    repeating = repeating_sessions(scenario)
    end = max([end, now, last_row, *(time for time, _, _ in scenario.changes[0])])
    end = max([end, *(max(end, pattern.start) + 2 * pattern.period for pattern in repeating.values())])
    schedule = scenario.schedule(branch, Question.TIMES, np.array([[np.nextafter(end, np.inf)]]))
    steps = schedule.of_kind(Kind.CONTEXT)
    steps = steps[np.flatnonzero(steps["slot"] == 1).max(initial=0) :]  # since the clock last restarted
    steps = steps[np.diff(steps["time"], append=np.inf) > 0]
    of_doses = {*dose_covariates(cohort), *read_only_by_doses(cohort.model)}
    rows = []
    for name in acting_covariates(cohort.model):
        if name in of_doses or name not in cohort.compiled.covariates:
            continue
        is_on = schedule.cohort.covariates[name][steps["context"]] != 0
        turns = np.diff(is_on, prepend=False, append=False)
        spells = np.append(steps["time"], np.inf)[turns].reshape(-1, 2)
        if name in repeating:
            spells = spells[spells[:, 1] < np.inf]  # the last may be cut off only by the end of the schedule
        is_stated = name in repeating or cohort.model.covariates[name].sessions
        if is_stated or (np.diff(spells) <= _LONGEST * usual_span(cohort.model.units.time)).any():
            rows += [(name, *spell) for spell in spells.tolist()]
    sessions = pd.DataFrame(rows, columns=["name", "time", "end"]).astype({"time": float, "end": float})
    is_next = (sessions["time"] == now) & (sessions["end"] < np.inf)
    return sessions.assign(planned=is_next | (sessions["time"] > min(now, last_row)))
