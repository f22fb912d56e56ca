"""Linear carry needs the integrator only for the subjects in whom some covariate has a slope."""

import numpy as np

from pkpred.engine.cohort import Cohort
from pkpred.engine.compiler import compile_held
from pkpred.engine.schedule import Kind, Schedule, last_steady_states


def split_by_slope(schedule: Schedule) -> list[tuple[Cohort, np.ndarray]]:
    """Return the cohorts without and with interpolation, each with a mask of its subjects.

    The list is empty if the schedule's own cohort is to serve them all.
    """
    cohort = schedule.cohort
    events = schedule.events
    compiled = cohort.compiled
    # Without interpolation, a running infusion would follow its modelled rate.
    if not compiled.interpolates or any(name.startswith("RATE_") for name in compiled.dosing):
        return []
    held_program = compile_held(cohort.model, compiled.inputs)
    needs_integrator = np.zeros(len(events), bool)
    for name in compiled.covariates:
        needs_integrator |= cohort.covariates[f"slope {name}"][events["context"]] != 0
    needs_integrator &= _events_that_matter(schedule)
    if held_program.closed:  # a closed form takes no dose into a peripheral compartment
        last_dosed = cohort.model.state_names.index("central")
        needs_integrator |= np.isin(events["kind"], (Kind.DOSE, Kind.STEADY)) & (events["state"] > last_dosed)
    sloping = np.bincount(schedule.subject_index[needs_integrator], minlength=len(schedule.extents)) > 0
    if sloping.all():
        return []
    level_cohort = cohort.run_by(held_program)
    return [(level_cohort, ~sloping), (cohort, sloping)] if sloping.any() else [(level_cohort, ~sloping)]


def _events_that_matter(schedule: Schedule) -> np.ndarray:
    """Return a mask of the events that bear on the results.

    A steady state before anything is asked replaces all that came before its context.
    """
    index = np.arange(len(schedule.events))
    governing = np.maximum.accumulate(index * (schedule.events["kind"] == Kind.CONTEXT))
    steady = last_steady_states(schedule)[schedule.subject_index]
    return (steady < 0) | (index >= governing[steady])
