"""A posterior under stated future conditions, ready to be asked about times or windows."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred.engine import random
from pkpred.engine.cohort import Cohort, planned_rows
from pkpred.engine.schedule import (
    NO_PLAN,
    Question,
    Schedule,
    build_schedule,
    check_start,
    check_times,
    running_infusion,
)
from pkpred.engine.simulation import fault_error, simulate_with_faults
from pkpred.engine.threads import resolve_threads
from pkpred.errors import Finding, PkpredError
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.what_if import Changes, read_changes, with_changes
from pkpred.inference.averaging import AnyPosterior, check_posterior
from pkpred.inference.given import one_subject
from pkpred.inference.posterior import Posterior
from pkpred.inference.sample import Sample, draw_inputs
from pkpred.model.residual import TERMS
from pkpred.records import Regimen, regimen_list
from pkpred.version import VERSION

_REPEATED = 4096  # draws for an exact posterior whose future is itself random


@dataclass(frozen=True, eq=False)
class Branch:
    """One model's part of a future: its weight, and what the kernels need."""

    weight: float
    posterior: Posterior
    cohort: Cohort
    sample: Sample
    planned: np.ndarray
    output: int


@dataclass(frozen=True, eq=False)
class Future:
    """The arguments that `forecast` and `exposure` share, checked; and a branch for each model."""

    posterior: AnyPosterior
    regimens: tuple[Regimen, ...]
    adherence: Adherence | None
    changes: Changes
    seed: int
    threads: int | None
    branches: tuple[Branch, ...]

    @classmethod
    def of(
        cls,
        posterior: AnyPosterior,
        doses: Any,
        *,
        seed: Any,
        threads: Any,
        output: str | None,
        adherence: Adherence | None,
        covariates: Any,
        random_times: bool = False,
    ) -> "Future":
        members, regimens = check_posterior(posterior).members, regimen_list(doses)
        if adherence is not None and not isinstance(adherence, Adherence):
            raise PkpredError(f"adherence is {type(adherence).__name__}; make one with Adherence(missed=0.1)")
        if adherence and any(regimen.steady_state for regimen in regimens):
            raise PkpredError(
                "with uncertain adherence there is no steady state; give the doses that lead up to it"
            )
        uncertain = adherence is not None
        plans = [
            planned_rows(m.cohort, regimens, uncertain=uncertain) if regimens else NO_PLAN for _, m in members
        ]
        start = float(plans[0]["time"][0]) if regimens else None
        if start is not None:
            check_start(posterior.records, start)
        changes = [] if covariates is None else read_changes([m for _, m in members], covariates, start)
        branches = []
        for (weight, member), planned in zip(members, plans, strict=True):
            cohort, sample = member.cohort, member.sample
            if changes:
                cohort = one_subject(member.model, with_changes(member, changes), sample.names)
            if uncertain and not regimens:
                cohort = dataclasses.replace(cohort, rows=cohort.rows.copy())
                cohort.rows["uncertain"] = 1
            if sample.weighting.exact and (
                uncertain
                or random_times
                or cohort.compiled.occasion_effects
                or cohort.rows["uncertain"].any()
            ):
                sample = sample.repeated(_REPEATED)
            branches.append(
                Branch(weight, member, cohort, sample, planned, member.model.output_index(output))
            )
        return cls(
            posterior,
            regimens,
            adherence,
            changes,
            random.resolve_seed(seed),
            resolve_threads(threads),
            tuple(branches),
        )

    @property
    def unit(self) -> str:
        return self.posterior.model.outputs[self.branches[0].output].unit

    def key(self, purpose: str) -> int:
        return random.key(self.seed, purpose, self.posterior.records.ids[0])

    def schedule(
        self, branch: Branch, question: Question, times: np.ndarray, cohort: Cohort | None = None
    ) -> Schedule:
        check_times(branch.cohort.records, times)
        return build_schedule(
            cohort or branch.cohort, question, times=times[None], output=branch.output, planned=branch.planned
        )

    def inputs(self, branch: Branch, schedule: Schedule, replicate: int = 0) -> np.ndarray:
        """The draws for a schedule. Another ``replicate`` redraws adherence, and nothing else."""
        adherence, records = self.adherence, branch.cohort.records
        if adherence is None:
            return draw_inputs(branch.sample, schedule, self.seed)
        key = self.key(f"adherence {replicate}")
        past = records.time[~np.isnan(records.level) & (records.period == records.period[-1])].max(
            initial=-np.inf
        )

        def doses(time: float, planned: bool, draws: int) -> np.ndarray | None:
            return (
                adherence.sample(key, time, draws)
                if planned or (not self.regimens and time >= past)
                else None
            )

        return draw_inputs(branch.sample, schedule, self.seed, doses)

    def simulate(
        self,
        branch: Branch,
        schedule: Schedule,
        *,
        sds: bool = False,
        level: np.ndarray | None = None,
        replicate: int = 0,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Values (columns, draws), and if ``sds`` their residual SDs."""
        inputs = self.inputs(branch, schedule, replicate)
        values, scales, faults = simulate_with_faults(
            schedule, inputs, sds=sds, level=level, threads=self.threads
        )
        if faults:
            raise fault_error(schedule, inputs, faults, branch.sample.weighting.weights[0])
        return values, scales

    def distributions(self, kind: str, unit: str, values: list[np.ndarray]) -> list[Distribution]:
        """A distribution for each branch's values (rows, draws)."""
        key = self.key("resample")
        return [
            Distribution(kind, unit, rows, branch.sample.weighting, key=key, threads=self.threads)
            for branch, rows in zip(self.branches, values, strict=True)
        ]

    def pooled(self, parts: list[Distribution]) -> Distribution:
        return Distribution.pooled(parts, [branch.weight for branch in self.branches])

    def findings(self) -> tuple[Finding, ...]:
        """The posterior's, and those about the conditions."""
        found, records, planned = (
            list(self.posterior.findings),
            self.posterior.records,
            self.branches[0].planned,
        )
        for branch in self.branches:
            if self.changes and branch.weight >= 0.05:
                found += branch.cohort.range_findings()
        if len(planned) and (running := running_infusion(records, start := float(planned["time"][0]))):
            unit = self.posterior.model.units.time
            message = (
                f"{records.place(running[0])}: this infusion runs until {running[1]:g} {unit}, alongside the "
                f"regimen from {start:g} {unit}; if it is to stop then, shorten it in the records"
            )
            found.append(Finding("overlap", message))
        return tuple(dict.fromkeys(found))

    def describe(self) -> Mapping[str, str]:
        """The conditions, in words."""
        model, branch = self.posterior.model, self.branches[0]
        units, cohort = model.units, branch.cohort
        planned = "; ".join(regimen.describe(units.amount, units.time) for regimen in self.regimens)
        latest = ", ".join(
            f"{name} {cohort.covariates[name][-1]:.4g} {model.covariates[name].unit}".rstrip()
            for name in cohort.compiled.covariates
        )
        supposed = ", ".join(
            f"{name} {value:g} from {time:g} {units.time}" for time, name, value in self.changes
        )
        errors = (each.posterior.model.outputs[each.output].error.describe() for each in self.branches)
        bound = [name for name in branch.sample.names if name.rpartition(".")[2] in TERMS]
        conditions = {
            **self.posterior.describe(),
            "output": model.outputs[branch.output].name * (len(model.outputs) > 1),
            "doses": f"as recorded, then {planned}" if planned else "as recorded",
            "adherence": self.adherence.describe(units.time) if self.adherence else "",
            "covariates": latest and f"carried {model.covariate_carry}; last {latest}",
            "supposed": supposed,
            "error": "; ".join(errors) + f"; {', '.join(bound)} from the draws" * bool(bound),
            "units": f"time {units.time}, amount {units.amount}, concentration {self.unit}",
            "seed": str(self.seed),
            "version": f"pkpred {VERSION}",
        }
        return {name: text for name, text in conditions.items() if text}
