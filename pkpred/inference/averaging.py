"""Several models' posteriors for one subject, weighted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pkpred.arguments import Numbers
from pkpred.display import Display, Displayed
from pkpred.errors import Finding, PkpredError
from pkpred.inference.batch import Batch, check_alike
from pkpred.inference.posterior import Posterior
from pkpred.model import Model
from pkpred.model.effects import normalised_weights
from pkpred.records import Records


@dataclass(frozen=True, eq=False, repr=False)
class ModelAverage(Displayed):
    """The weighted posteriors of one subject under several models. Made by `average`, or by `fit`.

    It goes wherever a posterior goes, and mixes the models' whole distributions.

    ``members`` holds each model's weight and posterior. ``model`` and ``records`` are the first's.
    """

    members: tuple[tuple[float, Posterior], ...]
    _estimated: bool = False  # whether the weights come from the evidence

    @property
    def model(self) -> Model:
        return self.members[0][1].model

    @property
    def records(self) -> Records:
        return self.members[0][1].records

    @property
    def ess(self) -> float:
        return 1 / sum(weight**2 / posterior.ess for weight, posterior in self.members)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings of the models that hold 5% of the weight or more."""
        return tuple(batch_of(self).findings()[0])

    def summary(self) -> pd.DataFrame:
        """Return a row for each model: its weight and log marginal likelihood, their Monte Carlo errors, and its
        ESS.
        """
        qualities = [posterior.quality for _, posterior in self.members]
        columns = {
            "weight": [weight for weight, _ in self.members],
            "weight_mcse": np.linalg.norm(batch_of(self).share_deviations()[:, 0], axis=1),
            "log_evidence": [quality.log_evidence for quality in qualities],
            "log_evidence_mcse": [quality.log_evidence_mcse for quality in qualities],
            "ess": [posterior.ess for _, posterior in self.members],
        }
        if any(quality.fitted and quality.log_evidence_mcse is None for quality in qualities):
            columns["weight_mcse"] = np.full(len(qualities), np.nan)
        names = pd.Index([posterior.model.name for _, posterior in self.members], name="model")
        return pd.DataFrame(columns, names, dtype=float)

    def describe(self) -> Mapping[str, str]:
        """Return the conditions of any result that rests on this average."""
        return {
            "model": "average of "
            + ", ".join(f"{p.model.name} ({weight:.2f})" for weight, p in self.members),
            "posterior": "; ".join(p.describe()["posterior"] for _, p in self.members),
            **self.records.describe(name for _, p in self.members for name in p.model.columns),
        }

    @property
    def conditions(self) -> Mapping[str, str]:
        """The models with their weights, how the draws were made, and what was made of the records."""
        return self.describe()

    def display(self) -> Display:
        return Display(
            f"Model average for subject {self.records.ids[0]}",
            self.summary().reset_index(),
            {},
            self.findings,
        )


AnyPosterior = Posterior | ModelAverage


def check_posterior(posterior: Any) -> AnyPosterior:
    """Return the argument if it is a posterior or a model average, and refuse anything else."""
    if not isinstance(posterior, AnyPosterior):
        raise PkpredError(
            f"posterior is {type(posterior).__name__}; make one with fit or Posterior.from_draws"
        )
    return posterior


def average(posteriors: Sequence[Posterior], weights: Numbers | None = None) -> ModelAverage:
    """Average the posteriors of one subject under several models.

    Without ``weights`` each model counts by its marginal likelihood, which needs posteriors from `fit`.
    """
    if (
        not isinstance(posteriors, list | tuple)
        or not posteriors
        or not all(isinstance(p, Posterior) for p in posteriors)
    ):
        raise PkpredError("average takes a list of posteriors")
    check_alike([posterior.model for posterior in posteriors])
    first = posteriors[0]
    for other in posteriors[1:]:
        is_equal = map(np.array_equal, _doses_and_levels(first), _doses_and_levels(other))
        if other.records.ids != first.records.ids or not all(is_equal):
            names = f"{first.model.name} and {other.model.name}"
            raise PkpredError(f"the posteriors of {names} are not of the same subject, doses and levels")
    if weights is None:
        shares = Batch.by_evidence([posterior.sample for posterior in posteriors]).shares[:, 0]
    else:
        shares = normalised_weights(weights, len(posteriors), "weights")
    return ModelAverage(tuple(zip(shares.tolist(), posteriors, strict=True)), weights is None)


def batch_of(posterior: Any) -> Batch:
    """Return a posterior or an average as a batch of one subject."""
    if isinstance(posterior, Posterior):
        return Batch.of(posterior.sample)
    members = check_posterior(posterior).members
    shares = np.array([[weight] for weight, _ in members])
    return Batch(shares, tuple(member.sample for _, member in members), True, posterior._estimated)


def posterior_of(batch: Batch) -> AnyPosterior:
    """Return a batch of one subject as a posterior or an average."""
    members = tuple(zip(batch.shares[:, 0].tolist(), map(Posterior, batch.members), strict=True))
    return ModelAverage(members, batch.estimated) if batch.averaged else members[0][1]


def _doses_and_levels(posterior: Posterior) -> Iterator[np.ndarray]:
    """Yield the columns of a posterior's doses and levels, without compartments, which models number differently."""
    records = posterior.records
    measured = ~np.isnan(records.level)
    dosed = (records.evid != 0) & (records.evid != 2)
    for column in (records.time, records.level, records.censor, np.nan_to_num(records.bound), records.output):
        yield column[measured]
    for name in ("time", "evid", "amount", "rate", "duration", "interval", "addl", "steady", "taken"):
        yield getattr(records, name)[dosed]
