"""From measured levels to posteriors, for one subject or many."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from pkpred import arguments
from pkpred.engine import random
from pkpred.engine.cohort import join
from pkpred.engine.model_units import one_subject
from pkpred.errors import Finding, FitError, PkpredError, Place, at
from pkpred.inference import samplers
from pkpred.inference.averaging import AnyPosterior, posterior_of
from pkpred.inference.batch import Batch, check_alike
from pkpred.inference.draws import Draws
from pkpred.inference.drifting import with_drift
from pkpred.inference.likelihood import Likelihood, Watch, prior_names
from pkpred.inference.long_lags import lag_strata
from pkpred.inference.mode import laplace
from pkpred.inference.posterior import Posterior
from pkpred.inference.uncertain_doses import fitted_draws, sample_posterior, to_draws
from pkpred.library import ModelLike, as_models
from pkpred.model import Model
from pkpred.progress import progress
from pkpred.reading import RecordsLike, as_records
from pkpred.records import Records

Result = TypeVar("Result")
# Some subjects' positions and their result; or one subject's, and its error.
GroupResult = tuple[np.ndarray, Result | PkpredError]


def fit(
    model: ModelLike | Sequence[ModelLike],
    records: RecordsLike,
    seed: int | None = None,
    *,
    draws: int | None = None,
    method: str = "full",
    drift: float | str | None = None,
) -> AnyPosterior:
    """Return the posterior of one subject, given the levels in its records; with none, the prior.

    Parameters
    ----------
    model
        One; or a list, for a `ModelAverage` of their posteriors, weighted by their evidence.
    records
        Records, a path or a DataFrame.
    draws
        At least 4,096, rounded up to a multiple of 512. A sharply curved posterior gets more.
    method
        "full", or "normal" for the approximation at the mode, which can be 0.2 off in a probability.
    drift
        The SD, per root day, of a random walk in log clearance. "auto" gives a `ModelAverage` of a few sizes,
        zero among them, weighted by their evidence.

    Raises
    ------
    FitError
        If no sampler passes its checks. Its ``best`` is the best attempt.
    """
    models = as_models(model)
    check_alike(models)
    if len(models) > 1:
        records = as_records(records, [name for member in models for name in member.columns])
    records = one_subject(models[0], records)
    seed = random.resolve_seed(seed)
    arguments.choice(method, "method", ("full", "normal"))
    models, priors = with_drift(models, drift)
    with progress(None, " evaluations") as watch:
        return posterior_of(fit_subject(models, priors, records, seed, draws, method, watch))


def fit_subject(
    models: Sequence[Model],
    priors: Sequence[float],
    records: Records,
    seed: int,
    wanted: int | None,
    method: str = "full",
    watch: Watch = None,
) -> Batch:
    """Fit one subject under each model, with the ``wanted`` number of draws. Several models are averaged."""
    members = []
    for model in models:
        draws = samplers.resolve_draws(model, wanted)
        if method == "normal":
            likelihood = Likelihood.of(join(model, records, prior_names(model)), watch)
            members.append(to_draws(likelihood, laplace(likelihood, seed, draws), seed))
            continue
        _, sample = next(fit_cohort(model, records, seed, draws, watch))
        if isinstance(sample, PkpredError):
            raise sample
        members.append(sample)
    return Batch.by_evidence(members, priors) if len(members) > 1 else Batch.of(members[0])


def isolating(attempt: Callable[[np.ndarray], Result], subjects: np.ndarray) -> Iterator[GroupResult[Result]]:
    """Yield the result of ``attempt`` on all these subjects; where it fails, on halves, until each error is one
    subject's.
    """
    try:
        result: Result | PkpredError = attempt(subjects)
    except PkpredError as error:
        result = error
    if isinstance(result, PkpredError) and len(subjects) > 1:
        for half in np.array_split(subjects, 2):
            yield from isolating(attempt, half)
    else:
        yield subjects, result


def fit_cohort(
    model: Model, records: Records, seed: int, draws: int, watch: Watch = None
) -> Iterator[GroupResult[Draws]]:
    """Yield every subject's posterior, in a group for each sampler.

    A subject whose draws have a shape of their own is a group by itself.
    """

    def attempt(subjects: np.ndarray) -> list[GroupResult[Draws]]:
        picked = records if len(subjects) == len(records.ids) else records.pick(subjects)
        return list(_fit_together(Likelihood.of(join(model, picked, prior_names(model)), watch), seed, draws))

    for subjects, groups in isolating(attempt, np.arange(len(records.ids))):
        if isinstance(groups, PkpredError):
            yield subjects, groups
        else:
            yield from ((subjects[positions], sample) for positions, sample in groups)


def _fit_together(likelihood: Likelihood, seed: int, draws: int) -> Iterator[GroupResult[Draws]]:
    """Yield the subjects who pass each sampler as a group, and then one at a time those who need a fit of their
    own.
    """
    cohort = likelihood.cohort
    records = likelihood.cohort.records
    everyone = range(len(records.ids))
    apart = {
        *records.subject_index[records.taken < 1],
        *records.subject_index[likelihood.rows[likelihood.unseen]],
    }
    if cohort.model.support.names or not cohort.model.random.rank:
        apart = set(everyone)
    fitter = likelihood.fitter()
    apart |= {i for i in everyone if i not in apart and lag_strata(likelihood, fitter, i)}

    def alone(output: samplers.SamplerOutput | None, subjects: np.ndarray) -> Draws:
        lone_likelihood = likelihood if len(everyone) == 1 else Likelihood.of(cohort.pick(subjects))
        first = (
            output.attempt(int(output.subjects.searchsorted(subjects[0])), lone_likelihood)
            if output
            else None
        )
        return _fit_alone(lone_likelihood, seed, draws, first)

    together = [i for i in everyone if i not in apart]
    for output in samplers.rounds(likelihood, fitter, together, seed, draws) if together else ():
        if output.passed:
            notes = list(map(_ruled_out, output.reports["impossible"].tolist()))
            rest = {
                "weighting": output.weighting,
                "qualities": output.qualities,
                "notes": notes,
                "seed": seed,
            }
            sample = fitted_draws(likelihood, output.subjects, output.effects, **rest)
            yield output.subjects.take(output.passed), sample.pick(output.passed)
        for index in output.stuck:
            yield from isolating(partial(alone, output), output.subjects[[index]])
    for subject in sorted(apart):
        yield from isolating(partial(alone, None), np.array([subject]))


def _fit_alone(likelihood: Likelihood, seed: int, draws: int, first: samplers.Attempt | None) -> Draws:
    """Return a lone subject's draws with their notes, or raise a FitError. ``first`` is any attempt already made."""
    records = likelihood.cohort.records
    outcome = sample_posterior(likelihood, seed, draws, first)
    if outcome.sample is None:
        raise FitError(
            at(
                Place(records.ids[0]),
                "no parameters that the model allows can give these levels. Check the "
                "doses, levels and units; an error model with an additive part tolerates levels near zero",
            )
        )
    notes = [
        Finding(
            "unexplained_level",
            records.at(
                i,
                f"no dose explains the level {records.level[i]:g} at time "
                f"{records.time_text(records.time[i])}, so it was left out of the fit. Is an earlier dose missing?",
            ),
        )
        for i in likelihood.rows[np.flatnonzero(outcome.ignored)]
    ]
    if not outcome.passed:
        notes.append(
            Finding("failed_checks", "these draws did not pass the sampler's checks; do not rely on them")
        )
    notes += _ruled_out(outcome.impossible)
    sample = dataclasses.replace(outcome.sample, qualities=[outcome.quality], notes=[tuple(notes)], seed=seed)
    if not outcome.passed:
        best = Posterior(sample)
        raise FitError(
            at(
                Place(records.ids[0]),
                f"no posterior passed the checks (an ESS of {samplers.LEAST_ESS:,}, from "
                "runs that agree). The best, which this error holds as .best, is from "
                f"{best.describe()['posterior']}. "
                "Levels that the model cannot explain are the usual cause; check them and their units",
            ),
            best,
        )
    return sample


def _ruled_out(impossible: float) -> tuple[Finding, ...]:
    """Return a finding if a notable share of the prior gives impossible parameters."""
    if not impossible > 1e-3:
        return ()
    share = f"about {100 * min(impossible, 1):.2g}% of the prior"
    return (
        Finding(
            "truncated_prior", f"{share} gives impossible parameters or no steady state, and is ruled out"
        ),
    )
