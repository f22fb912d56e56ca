"""What truly happens to the patients of a trial, under the true model."""

from collections.abc import Sequence

import numpy as np

from pkpred.dosing.criteria import outputs_of
from pkpred.engine import random
from pkpred.engine.cohort import join
from pkpred.engine.schedule import Question
from pkpred.forecasting.predictions import measured_values
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.batch import Batch
from pkpred.inference.likelihood import prior_names
from pkpred.population.effects import true_effects
from pkpred.population.virtual_draws import VirtualDraws
from pkpred.trials.arm import Arm
from pkpred.trials.chart import Chart
from pkpred.trials.course import Course


def true_scenario(
    chart: Chart, patients: np.ndarray, courses: Sequence[Course], until: Sequence[float], seed: int
) -> Scenario:
    """Return the scenario of the true model's patients on their courses, as one draw each.

    Chance depends on the seed, the patient and the sample's time or the dose's number, and never on the arm, so
    arms differ only by what they do.
    """
    arm = chart.arm
    participants = chart.participants
    plans = [course.plan for course in courses]
    cohort = join(arm.true_model, chart.true_records(patients, until), prior_names(arm.true_model))
    ids = participants.ids[patients]
    replicates = None if participants.replicates is None else participants.replicates[patients]
    effects = true_effects(arm.true_model, ids, seed, replicate=replicates)
    repeats = np.ones(1) if replicates is None else replicates[:, None]
    batch = Batch.of(VirtualDraws.of(cohort, effects[..., None], seed, ids[:, None], repeats))
    return Scenario.of(
        batch,
        plans,
        seed=random.key(seed, "truth"),
        output=arm.output,
        other_outputs=outputs_of(arm.target),
        adherence=arm.adherence,
        whole_course=True,
    )


def true_levels(arm: Arm, truth: Scenario, courses: Sequence[Course]) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels and their censoring, each (patients, samples), of courses with equal numbers of samples.

    A mistimed sample is still drawn by the review that uses it. The residuals of all a patient's samples are
    made together, since they may be correlated. An output with no error model is sampled exactly.
    """
    branch = truth.branches[0]
    planned = np.array([course.all_samples for course in courses])
    samples = len(courses[0].sampled) + np.arange(len(courses[0].samples))
    times = planned[:, samples]
    if arm.time_sd:
        slips = random.normals(truth.keys("timing")[:, None], random.time_streams(times)[0], 1)[..., 0]
        times = (times + arm.time_sd * slips).clip(0, [[course.end] for course in courses])
    schedule = truth.schedule(branch, Question.TIMES, times)
    if not branch.cohort.compiled.outputs[branch.output].measurable:
        return truth.simulate(branch, schedule)[0][..., 0], np.zeros(times.shape, bool)
    latent, sds = np.ones((2, *planned.shape, 1))
    latent[:, samples], sds[:, samples] = truth.simulate(branch, schedule, sds=True)
    measured = measured_values(truth, branch, planned, latent, sds).weighted_draws()[0]
    levels = measured.reshape(planned.shape)[:, samples]
    limit = truth.output.error.limit
    censor = levels < (-np.inf if limit is None else limit)
    return np.where(censor, limit or 0.0, levels), censor
