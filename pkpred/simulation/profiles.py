"""The latent and measured values of a group of virtual patients, each (patients, replicates, times)."""

from collections.abc import Sequence

import numpy as np

from pkpred.arguments import Arrays
from pkpred.engine.memory import contiguous
from pkpred.engine.schedule import Question, build_schedule
from pkpred.engine.simulation import simulate
from pkpred.forecasting.noise import make_noise
from pkpred.inference.levels import shape_terms
from pkpred.simulation.virtual import PatientGroup

_APART = 1e9  # a time that no correlation of residuals outlasts


def profiles(group: PatientGroup, times: object, width: int) -> Arrays:
    """Return the latent and measured values at ``times``; or with None, at each patient's own samples, padded to
    ``width``.
    """
    branch = group.branch
    output = branch.cohort.compiled.outputs[branch.output]
    walked, clock, counts = _walk(group, times, width, sds=output.measurable and output.scale is None)
    latent, sds = (None if part is None else contiguous(group.by_patient(part)) for part in walked)
    assert latent is not None
    if not (output.measurable and latent.size):
        return {"latent": latent, "measured": np.full(latent.shape, np.nan)}
    shape = {
        name: group.by_patient(values[:, None])[..., 0]
        for name, values in shape_terms(group.draws, branch.output).items()
    }
    error = branch.cohort.model.outputs[branch.output].error
    if error.correlation is None and "correlation_time" not in shape:
        return {"latent": latent, "measured": _independent(group, latent, sds, shape)}
    sample_times = [row[:count] for row, count in zip(clock, counts, strict=True)] * (
        len(latent) // len(clock)
    )
    return {"latent": latent, "measured": _correlated(group, latent, sds, shape, sample_times)}


def latent_values(group: PatientGroup, names: Sequence[str], times: object, width: int) -> Arrays:
    """Return the values of several outputs, from one walk, at the times that `profiles` takes."""
    outputs = [group.branch.cohort.model.output_index(name) for name in names]
    (values, _), _, _ = _walk(group, times, width, outputs=outputs)
    return {name: group.by_patient(values[:, position :: len(names)]) for position, name in enumerate(names)}


def _walk(
    group: PatientGroup, times: object, width: int, *, sds: bool = False, outputs: Sequence[int] = ()
) -> tuple[tuple[np.ndarray, np.ndarray | None], np.ndarray, np.ndarray]:
    """Return values and SDs (subjects, samples, draws), the times (subjects, samples), and each subject's count.

    With ``outputs``, each sample has a value of each of those in turn.
    """
    scenario = group.scenario
    branch = group.branch
    records = group.branch.cohort.records
    if times is not None:
        clock = group.elapsed(times)
        schedule = scenario.schedule(branch, Question.TIMES, clock).of_outputs(outputs)
        return scenario.simulate(branch, schedule, sds=sds), clock, np.full(len(clock), clock.shape[1])
    schedule = build_schedule(branch.cohort, Question.LEVELS, planned=branch.planned)
    counts = schedule.extents["columns"]

    def padded(values: np.ndarray, copies: int = 1) -> np.ndarray:
        present = np.arange(width * copies) < copies * counts[:, None]
        whole = np.ones((*present.shape, *values.shape[1:]))
        whole[present] = values
        return whole

    schedule = schedule.of_outputs(outputs)
    values, scales = simulate(schedule, scenario.inputs(branch, schedule), sds=sds)
    clock = (records.time + _APART * records.period)[~np.isnan(branch.cohort.rows["level"])]
    return (
        (padded(values, len(outputs) or 1), None if scales is None else padded(scales)),
        padded(clock),
        counts,
    )


def _measured(
    group: PatientGroup,
    latent: np.ndarray,
    sds: np.ndarray | None,
    shape: Arrays,
    times: np.ndarray,
    keys: np.ndarray,
) -> np.ndarray:
    """Return (subjects × times, draws) latent values with residual error added, from arguments as `make_noise`
    takes them.
    """
    cohort = group.branch.cohort
    number = group.branch.output
    output = cohort.compiled.outputs[number]
    scale = output.scale if sds is None else sds
    assert scale is not None
    centre, noise = make_noise(
        latent,
        scale,
        cohort.model.outputs[number].error,
        shape,
        logarithmic=output.logarithmic,
        times=times,
        keys=lambda: keys,
    )
    return noise.sample(centre.reshape(-1, latent.shape[2]), None, 1)


def _keys(group: PatientGroup) -> np.ndarray:
    """Return (patients, replicates) the keys of the residuals' random numbers."""
    return group.draws.keys(f"residuals {group.branch.output}")


def _independent(
    group: PatientGroup, latent: np.ndarray, sds: np.ndarray | None, shape: Arrays
) -> np.ndarray:
    """Return measured values whose residuals are independent.

    Each replicate of a patient has one stream of residuals, whose draws are its samples in turn.
    """
    keys = _keys(group).ravel()
    width = latent.shape[2]
    shape = {name: values.reshape(-1, 1).repeat(width, axis=1) for name, values in shape.items()}
    streams = np.zeros((len(keys), 1))
    return _measured(group, latent.reshape(-1, 1, width), sds, shape, streams, keys).reshape(latent.shape)


def _correlated(
    group: PatientGroup, latent: np.ndarray, sds: np.ndarray | None, shape: Arrays, times: list[np.ndarray]
) -> np.ndarray:
    """Return measured values whose residuals are correlated over each patient's ``times``.

    Each patient has a correlation of its own, and its replicates are the draws.
    """
    measured = np.ones(latent.shape)
    keys = _keys(group)[:, 0]
    for patient, patient_times in enumerate(times):
        if len(patient_times):
            place = np.s_[patient : patient + 1, :, : len(patient_times)]
            centre = np.ascontiguousarray(latent[place].transpose(0, 2, 1))
            scale = None if sds is None else np.ascontiguousarray(sds[place].transpose(0, 2, 1))
            terms = {name: values[[patient]] for name, values in shape.items()}
            measured[place] = _measured(group, centre, scale, terms, patient_times[None], keys[[patient]]).T
    return measured
