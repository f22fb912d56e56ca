"""The model's curve at the posterior mean of its parameters: only ever a comparison."""

import dataclasses

import numpy as np

from pkpred.engine.compiler import compile_model
from pkpred.engine.inputs import Layout
from pkpred.engine.schedule import Kind, Schedule
from pkpred.engine.simulation import simulate_with_faults
from pkpred.forecasting.predictions import Predictions
from pkpred.forecasting.scenario import Branch, Scenario


def plug_in(source: Predictions) -> np.ndarray:
    """Return the model's curve at the means of its parameters, f(E[parameters]), at each time of a lone subject.

    Each parameter is averaged on its own scale in every context. The curve is NaN if a model cannot be run at
    those means.
    """
    pairs = zip(source.scenario.branches, source.schedules, strict=True)
    return np.sum(
        [branch.shares[0] * _at_means(source.scenario, branch, schedule) for branch, schedule in pairs],
        axis=0,
    )


def _at_means(scenario: Scenario, branch: Branch, schedule: Schedule) -> np.ndarray:
    """Return (times,) one model's curve at the means of its parameters, and of the doses taken."""
    cohort = schedule.cohort
    layout = schedule.layout
    weights = branch.draws.weighting.weights[0]
    inputs = scenario.inputs(branch, schedule)
    averaged = compile_model(cohort.model, branch.draws.names, plug_in=True)

    # Each combination of covariates, occasion and day that an event reads becomes a context of mean parameters.
    parts = [schedule.events, *(cycle.events for cycle in schedule.cycles.values())]
    events = np.concatenate(parts, dtype=schedule.events.dtype)
    reads_context = np.isin(events["kind"], (Kind.CONTEXT, Kind.STEADY, Kind.DOSE))
    combinations = np.column_stack([events["context"], events["occasion"], events["day"]])[reads_context]
    combinations, index = np.unique(combinations, axis=0, return_inverse=True)
    events["context"][reads_context] = index.ravel()
    contexts = np.empty((len(combinations), averaged.context.size))
    for means, (context, occasion, day) in zip(contexts, combinations, strict=True):
        columns = {name: values[context] for name, values in cohort.covariates.items()}
        columns |= dict(zip(branch.draws.names, layout.lasting_part(inputs)[0], strict=True))
        columns |= dict(
            zip(cohort.compiled.occasion_effects, layout.in_force(inputs, occasion, day)[0], strict=True)
        )
        means[:] = (averaged.context(columns, len(weights)) * weights).sum(axis=1)

    only_doses = Layout(0, 0, 0, layout.slots)
    doses = only_doses.zeros(1, 1)
    only_doses.dose_part(doses)[..., 0] = layout.dose_part(inputs) @ weights
    cohort = dataclasses.replace(cohort, compiled=averaged, contexts=contexts)
    events, repeated = np.split(events, [len(schedule.events)])
    cycles = {subject: cycle._replace(events=repeated) for subject, cycle in schedule.cycles.items()}
    at_means = dataclasses.replace(schedule, events=events, layout=only_doses, cohort=cohort, cycles=cycles)
    values, _, faults = simulate_with_faults(at_means, doses)
    return np.full(len(values), np.nan) if faults else values[:, 0]
