"""From measured levels to a posterior."""

from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.engine import random
from pkpred.engine.cohort import in_model_units
from pkpred.errors import Finding, FitError
from pkpred.inference.given import one_subject
from pkpred.inference.likelihood import Likelihood, prior_names
from pkpred.inference.mode import laplace
from pkpred.inference.posterior import Posterior
from pkpred.inference.samplers import LEAST_ESS, resolve_draws
from pkpred.inference.scenarios import Outcome, sample_posterior, to_sample
from pkpred.model import Model


def fit(
    model: Model, records: Any, seed: int | None = None, *, draws: int | None = None, method: str = "full"
) -> Posterior:
    """The posterior of one subject, given the levels in its records; with none, the prior.

    Parameters
    ----------
    records
        Records, a path or a DataFrame.
    draws
        At least 4,096, rounded up to a multiple of 512. A posterior that needs the harder samplers gets more.
    method
        "full", or "normal" for the approximation at the mode, which can be 0.2 off in a probability.

    Raises
    ------
    FitError
        If no sampler passes its checks. Its ``best`` is the best attempt.
    """
    records = in_model_units(model, records)
    seed, draws = random.resolve_seed(seed), resolve_draws(model, draws)
    cohort = one_subject(model, records, prior_names(model))
    likelihood = Likelihood.of(cohort)
    if arguments.choice(method, "method", ("full", "normal")) == "normal":
        attempt = laplace(likelihood, seed, draws)
        return Posterior(cohort, to_sample(likelihood, attempt), attempt.quality, seed)

    outcome = sample_posterior(likelihood, seed, draws)
    if outcome.sample is None:
        raise FitError(
            f"subject {records.ids[0]}: no parameters that the model allows can give these levels. Check the "
            "doses, levels and units; an error model with an additive part tolerates levels near zero"
        )
    posterior = Posterior(cohort, outcome.sample, outcome.quality, seed, _notes(likelihood, outcome))
    if not outcome.passed:
        raise FitError(
            f"subject {records.ids[0]}: no posterior passed the checks (an ESS of {LEAST_ESS:,} and a Pareto k "
            f"below 0.7). The best, which this error holds as .best, is from {posterior.describe()['posterior']}. "
            "Levels that the model cannot explain are the usual cause; check them and their units",
            posterior,
        )
    return posterior


def _notes(likelihood: Likelihood, outcome: Outcome) -> tuple[Finding, ...]:
    records = likelihood.cohort.records
    notes = [
        Finding(
            "unexplained_level",
            f"{records.place(i)}: no dose explains the level {records.level[i]:g} at time {records.time[i]:g}, "
            "so it was left out of the fit. Is an earlier dose missing?",
        )
        for i in likelihood.rows[np.flatnonzero(outcome.ignored)]
    ]
    if not outcome.passed:
        notes.append(
            Finding("failed_checks", "these draws did not pass the sampler's checks; do not rely on them")
        )
    if outcome.impossible > 1e-3:
        share = f"about {100 * min(outcome.impossible, 1):.2g}% of the prior"
        notes.append(
            Finding(
                "truncated_prior", f"{share} gives impossible parameters or no steady state, and is ruled out"
            )
        )
    return tuple(notes)
