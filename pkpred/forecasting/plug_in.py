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
    """f(E[parameters]) at each time of a lone subject, with each parameter averaged on its own scale in every
    context. NaN if a model cannot be run at those means."""
    pairs = zip(source.scenario.branches, source.schedules, strict=True)
    return np.sum(
        [branch.shares[0] * _at_means(source.scenario, branch, schedule) for branch, schedule in pairs],
        axis=0,
    )


def _at_means(scenario: Scenario, branch: Branch, schedule: Schedule) -> np.ndarray:
    cohort, layout, weights = schedule.cohort, schedule.layout, branch.draws.weighting.weights[0]
    inputs, averaged = (
        scenario.inputs(branch, schedule),
        compile_model(cohort.model, branch.draws.names, plug_in=True),
    )

    parts = [schedule.events, *(cycle.events for cycle in schedule.cycles.values())]
    events = np.concatenate(parts, dtype=schedule.events.dtype)
    read = np.isin(events["kind"], (Kind.CONTEXT, Kind.STEADY, Kind.DOSE))
    pairs = np.column_stack([events["context"], events["occasion"], events["day"]])[read]
    pairs, index = np.unique(pairs, axis=0, return_inverse=True)
    events["context"][read] = index.ravel()
    contexts = np.empty((len(pairs), averaged.context.size))
    for means, (context, occasion, day) in zip(contexts, pairs, strict=True):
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
