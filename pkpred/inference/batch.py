"""The posteriors of some subjects under one model or several: what every question is asked of."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred.errors import Finding, PkpredError, hint
from pkpred.inference import checks
from pkpred.inference.draws import Draws
from pkpred.inference.levels import AtLevels
from pkpred.inference.likelihood import Likelihood
from pkpred.inference.samplers import resolve_draws
from pkpred.inference.uncertain_doses import sample_posterior
from pkpred.model import Model
from pkpred.records import Records
from pkpred.units import is_same

NOTABLE = 0.05  # the share of a model whose findings are reported


@dataclass(frozen=True, eq=False)
class Batch:
    """Each model's draws, with its ``shares`` (models, subjects). ``model`` and ``records`` are the first's.

    ``estimated`` says whether the shares come from the models' evidence, and so have its Monte Carlo error.
    """

    shares: np.ndarray
    members: tuple[Draws, ...]
    averaged: bool = False
    estimated: bool = False

    @classmethod
    def of(cls, draws: Draws) -> "Batch":
        return cls(np.array([[1.0] * len(draws.values)]), (draws,))

    @classmethod
    def by_evidence(cls, members: Sequence[Draws], priors: Any = 1.0) -> "Batch":
        """Make the average of several models, in which each counts by its marginal likelihood times its prior
        weight.
        """
        for draws in members:
            if not draws.qualities[0].fitted:
                name = draws.cohort.model.name
                raise PkpredError(
                    f"the posterior of {name} has no marginal likelihood; give " + hint("weights")
                )
        logs = np.array([[quality.log_evidence for quality in draws.qualities] for draws in members])
        for subject in np.flatnonzero(np.any([_has_no_drug(draws) for draws in members], axis=0)):
            logs[:, subject] = _evidence_of_kinetics([draws.pick([subject]) for draws in members])
        weights = np.exp(logs - logs.max(axis=0)) * np.reshape(priors, (-1, 1))
        return cls(weights / weights.sum(axis=0), tuple(members), True, True)

    def __len__(self) -> int:
        return self.shares.shape[1]

    @property
    def model(self) -> Model:
        return self.members[0].cohort.model

    @property
    def models(self) -> list[Model]:
        return [draws.cohort.model for draws in self.members]

    @property
    def records(self) -> Records:
        return self.members[0].cohort.records

    def pick(self, subjects: Any) -> "Batch":
        """Return the subjects at these ascending positions."""
        members = tuple(draws.pick(subjects) for draws in self.members)
        return dataclasses.replace(self, shares=self.shares[:, subjects], members=members)

    def share_deviations(self) -> np.ndarray:
        """Return deviations (models, subjects, batches) whose norm is the Monte Carlo error of each share."""
        if not self.estimated:
            return np.zeros((*self.shares.shape, 1))
        parts = [draws.weighting.evidence_deviations() for draws in self.members]
        logs = np.zeros((*self.shares.shape, max(part.shape[1] for part in parts)))
        for model, part in enumerate(parts):
            logs[model, :, : part.shape[1]] = part
        shares = self.shares[..., None]
        return shares * (logs - (shares * logs).sum(axis=0))

    def reporting(self, names: Sequence[str | None]) -> "Batch":
        """Return the same draws under models that have each of these as an output."""
        cohorts = [draws.cohort.reporting(names) for draws in self.members]
        if all(cohort is draws.cohort for cohort, draws in zip(cohorts, self.members, strict=True)):
            return self
        members = (
            dataclasses.replace(x, cohort=cohort) for x, cohort in zip(self.members, cohorts, strict=True)
        )
        return dataclasses.replace(self, members=tuple(members))

    def findings(self, *, screen: bool = False) -> list[list[Finding]]:
        """Return each subject's findings, as `checks.findings` does. In an average, each names the models that
        raise it.
        """
        if not self.averaged:
            return [list(findings) for findings in checks.findings(self.members[0], screen=screen)]
        raised_by: list[dict[Finding, list[str]]] = [{} for _ in range(len(self))]
        for shares, draws in zip(self.shares, self.members, strict=True):
            notable = np.flatnonzero(shares >= NOTABLE)
            by_subject = checks.findings(draws.pick(notable), screen=screen) if len(notable) else []
            for subject, findings in zip(notable, by_subject, strict=True):
                for finding in findings:
                    raised_by[subject].setdefault(finding, []).append(draws.cohort.model.name)
        # A change is allowed for if most of the weight is on models that drift.
        drifting = np.array([bool(model.drift.names) for model in self.models]) @ self.shares > 0.5
        return [
            [
                x.within(", ".join(names))
                for x, names in models_of.items()
                if not (drifts and x.code == "changed")
            ]
            for models_of, drifts in zip(raised_by, drifting, strict=True)
        ]


def check_alike(models: Sequence[Model]) -> None:
    """Refuse models that differ in their units or outputs, since their results cannot be averaged."""

    def units(model: Model) -> tuple[str, ...]:
        return (model.units.time, model.units.amount, *(output.unit for output in model.outputs))

    for other in models[1:]:
        if len(other.outputs) != len(models[0].outputs) or not all(
            map(is_same, units(other), units(models[0]))
        ):
            raise PkpredError(
                f"{models[0].name} and {other.name} differ in their units or outputs: "
                f"{units(models[0])}, {units(other)}. State any that a source leaves out with "
                + hint("model_units")
            )


def _has_no_drug(draws: Draws) -> np.ndarray:
    """Return (subjects,) whether the first draw has no drug at some level."""
    one = draws.first(1)
    at_levels = AtLevels.of(one, 0)
    marked = np.zeros(len(draws.cohort.records), bool)
    marked[at_levels.rows] = at_levels.latent[:, 0] == 0
    return draws.cohort.records.any_row(marked)


def _evidence_of_kinetics(members: Sequence[Draws]) -> list[float | None]:
    """Return one subject's log evidence under each model.

    A level from before there is any drug tests no model of its kinetics, and is left out.
    """
    empty = np.all([~AtLevels.of(draws, draws.seed).latent.any(axis=1) for draws in members], axis=0)
    logs = []
    for draws in members:
        model = draws.cohort.model
        quality = draws.qualities[0]
        if sum(note.code == "unexplained_level" for note in draws.notes[0]) > empty.sum():
            raise PkpredError(f"{model.name} left out a level that others explain; give " + hint("weights"))
        if empty.any():
            likelihood = Likelihood.of(draws.cohort).without(empty)
            quality = sample_posterior(likelihood, draws.seed, resolve_draws(model, None)).quality
        logs.append(quality.log_evidence)
    return logs
