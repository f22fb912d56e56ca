"""Linear carry needs the integrator only for the subjects in whom some covariate has a slope."""

import numpy as np

from pkpred.engine.cohort import Cohort
from pkpred.engine.compiler import compile_held
from pkpred.engine.schedule import Kind, Schedule


def split_by_slope(schedule: Schedule) -> list[tuple[Cohort, np.ndarray]]:
    """Cohorts with and without interpolation, each with a mask of its subjects; none if all stay as they are."""
    cohort, events = schedule.cohort, schedule.events
    compiled = cohort.compiled
    # Without interpolation, a running infusion would follow its modelled rate.
    if not compiled.interpolates or any(name.startswith("RATE_") for name in compiled.dosing):
        return []
    held, needs = compile_held(cohort.model, compiled.inputs), np.zeros(len(events), bool)
    for name in compiled.covariates:
        needs |= cohort.covariates[f"slope {name}"][events["context"]] != 0
    if held.closed:  # which takes no dose into a peripheral compartment
        last_dosed = cohort.model.state_names.index("central")
        needs |= np.isin(events["kind"], (Kind.DOSE, Kind.STEADY)) & (events["state"] > last_dosed)
    sloping = np.bincount(schedule.subject_index[needs], minlength=len(schedule.extents)) > 0
    if sloping.all():
        return []
    level = cohort.run_by(held)
    return [(level, ~sloping), (cohort, sloping)] if sloping.any() else [(level, ~sloping)]
