"""The model's curve at the posterior mean of its parameters: only ever a comparison."""

import dataclasses

import numpy as np

from pkpred.engine.compiler import compile_model
from pkpred.engine.schedule import Kind
from pkpred.engine.simulation import input_rows, simulate_with_faults
from pkpred.forecasting.course import Course


def plug_in(course: Course) -> np.ndarray:
    """f(E[parameters]) at each time, with each parameter averaged on its own scale in every context.

    NaN if the model cannot be run at those means.
    """
    branch, schedule = course.branch, course.schedule
    cohort, weights = branch.cohort, branch.sample.weighting.weights[0]
    inputs, first_slot = course.future.inputs(branch, schedule)[0], input_rows(schedule)
    names, effects = cohort.compiled.inputs, cohort.compiled.occasion_effects
    averaged = compile_model(cohort.model, names, plug_in=True)

    events = schedule.events.copy()
    read = (events["kind"] == Kind.CONTEXT) | (events["kind"] == Kind.DOSE)
    pairs = np.column_stack([events["context"], events["occasion"].clip(max=schedule.occasions - 1)])[read]
    pairs, index = np.unique(pairs, axis=0, return_inverse=True)
    events["context"][read] = index.ravel()
    contexts = np.empty((len(pairs), averaged.context.size))
    for means, (context, occasion) in zip(contexts, pairs, strict=True):
        columns = {name: values[context] for name, values in cohort.covariates.items()}
        columns |= dict(zip(names, inputs, strict=False))
        columns |= dict(zip(effects, inputs[len(names) + occasion * len(effects) :], strict=False))
        means[:] = (averaged.context(columns, len(weights)) * weights).sum(axis=1)

    compiled = dataclasses.replace(averaged, inputs=(), occasion_effects=())
    at_means = dataclasses.replace(
        schedule, events=events, cohort=dataclasses.replace(cohort, compiled=compiled, contexts=contexts)
    )
    doses = (inputs[first_slot:] * weights).sum(axis=1)
    values, _, faults = simulate_with_faults(at_means, doses[None, :, None])
    return np.full(len(values), np.nan) if faults else values[:, 0]
