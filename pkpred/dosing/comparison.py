"""Regimens compared by the posterior probability of a target."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pkpred.display import Display, Displayed
from pkpred.dosing.candidates import Family, Plan, dose_rates, group, maintained, read_plans, start_of
from pkpred.dosing.criteria import Criterion, check_ahead, day_length, place, span_text
from pkpred.dosing.scoring import ABOVE, BELOW, WITHIN, Scores, clear_margin, score
from pkpred.dosing.steady_state import reads_time
from pkpred.dosing.target import LEVELS, Target, as_target
from pkpred.errors import Finding
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.estimate import Estimate
from pkpred.forecasting.future import Future
from pkpred.inference.averaging import AnyPosterior, check_posterior
from pkpred.records import Regimen

Candidate = Regimen | list[Regimen]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """Candidates scored against a target on the same draws. Made by `compare`.

    Attributes
    ----------
    table : a row for each candidate, in the order given; docs/dosing.md lists the columns.
    regimens : the candidates, each a `Regimen` or a list of them.
    best, regimen : the best candidate's position, and itself; None if none meets the constraints.
    probability : that the best one is within the aim's range.
    statement : the outcome, in a sentence.
    """

    future: Future
    target: Target
    criteria: Sequence[Criterion]
    families: Sequence[Family]
    scores: Scores

    @classmethod
    def of(
        cls,
        posterior: AnyPosterior,
        families: Sequence[Family],
        target: Target,
        output: str | None,
        **options: Any,
    ) -> Self:
        """Score families. ``options`` are the seed, threads, adherence and covariates of `Future.of`."""
        records = posterior.records
        regimens = [regimen for family in families for regimen in (*family.lead, family.unit)]
        earliest = min(regimens, key=lambda regimen: start_of(regimen, records))
        start = start_of(earliest, records)
        criteria = place(target, records, start, output)
        check_ahead(criteria, records, start)
        steady = [regimen for regimen in regimens if regimen.steady_state][:1]
        options |= {"output": criteria[0].output, "random_times": target.is_random}
        future = Future.of(posterior, [earliest, *steady], **options)
        return cls(future, target, criteria, families, score(future, criteria, families))

    def __len__(self) -> int:
        return len(self.scores.mean)

    @cached_property
    def _members(self) -> list[tuple[Family, float]]:
        members: list[Any] = [None] * len(self)
        for family in self.families:
            for position, size in zip(family.positions.tolist(), family.sizes.tolist(), strict=True):
                members[position] = (family, size)
        return members

    def _plan(self, position: int) -> Plan:
        family, size = self._members[position]
        return family.plan(size)

    def _candidate(self, position: int) -> Candidate:
        plan = self._plan(position)
        return plan[0] if len(plan) == 1 else list(plan)

    def _name(self, position: int) -> str:
        units = self.future.posterior.model.units
        return "; ".join(regimen.describe(units.amount, units.time) for regimen in self._plan(position))

    def _event(self, criterion: int) -> str:
        return self.criteria[criterion].event(self.future.posterior.records)

    @cached_property
    def regimens(self) -> list[Candidate]:
        return [self._candidate(position) for position in range(len(self))]

    @cached_property
    def _slack(self) -> np.ndarray:
        """(criteria, candidates): how far each probability is on the right side of its bound."""
        slack = np.full((len(self.criteria), len(self)), np.inf)
        for row, p, criterion in zip(slack, self.scores.p[:, WITHIN], self.criteria, strict=True):
            if criterion.target.at_most is not None:
                row[:] = criterion.target.at_most - p
            elif criterion.target.at_least is not None:
                row[:] = p - criterion.target.at_least
        return slack.round(12)

    @cached_property
    def _allowed(self) -> np.ndarray:
        return self._slack.min(axis=0) >= 0

    @cached_property
    def _order(self) -> np.ndarray:
        """Best first. Equal probabilities go to the mean nearest the range's middle, then the lowest dose."""
        aim, p, mean = self.target, self.scores.p[0, WITHIN], self.scores.mean
        rates = np.empty(len(self))
        for family in self.families:
            rates[family.positions] = dose_rates(family, self.future.posterior.records)
        ends = [end for end in (aim.above, aim.below) if end is not None]
        middle = sum(ends) / len(ends)
        distance = np.where((p == 0) | (len(ends) == 2), np.abs(mean - middle) / (middle or 1), 0).round(6)
        rates = (rates / (rates.max() or 1)).round(12)
        lowest = np.where(self._allowed, rates, 0) * (aim.at_least is not None)
        keys = np.array([distance, -p, lowest, ~self._allowed])
        order = np.lexsort((rates, *keys))
        tied = order[(keys[:, order] == keys[:, order[:1]]).all(axis=0)]
        if len(tied) > 1 and self.criteria[0].span and len(ends) == 2:
            # They differ only after the window, as when it holds nothing but a loading dose.
            later = self._judged_otherwise(tied.tolist(), None)
            order[: len(tied)] = tied if later is None else tied[np.argsort(-later[WITHIN], kind="stable")]
        return order

    @property
    def best(self) -> int | None:
        return int(self._order[0]) if self._allowed.any() else None

    @property
    def regimen(self) -> Candidate | None:
        return None if self.best is None else self._candidate(self.best)

    @property
    def probability(self) -> Estimate | None:
        if self.best is None:
            return None
        at = (0, WITHIN, self.best)
        return Estimate(float(self.scores.p[at]), float(self.scores.mcse[at]), f"P({self._event(0)})")

    @cached_property
    def _differences(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each P(within) less the best's, the error of that, and whether it is too close to call."""
        p, deviations, best = self.scores.p[0, WITHIN], self.scores.deviations[0, WITHIN], self.best
        if best is None:
            return np.full(len(p), np.nan), np.full(len(p), np.nan), np.zeros(len(p), bool)
        difference, error = p - p[best], np.linalg.norm(deviations - deviations[best], axis=-1).round(12)
        close = self._allowed & (np.abs(difference) <= clear_margin(deviations.shape[-1]) * error)
        close[best] = False
        return difference, error, close

    @cached_property
    def table(self) -> pd.DataFrame:
        p, mcse = self.scores.p, self.scores.mcse
        columns: dict[str, Any] = {
            "regimen": [self._name(position) for position in range(len(self))],
            "rank": self._order.argsort() + 1,
            "mean": self.scores.mean,
        }
        for side, name in ((BELOW, "p_below"), (WITHIN, "p_within"), (ABOVE, "p_above")):
            columns[name], columns[f"{name}_mcse"] = p[0, side], mcse[0, side]
        for k in range(1, len(self.criteria)):
            columns[f"p_constraint{k}"], columns[f"p_constraint{k}_mcse"] = p[k, WITHIN], mcse[k, WITHIN]
            columns[f"constraint{k}_met"] = self._slack[k] >= 0
        if self.scores.unbounded.any():
            columns["p_no_steady_state"] = self.scores.unbounded
        columns["allowed"], columns["best"] = self._allowed, np.arange(len(self)) == self.best
        columns |= zip(("difference", "difference_mcse", "too_close"), self._differences, strict=True)
        return pd.DataFrame(columns)

    @property
    def statement(self) -> str:
        if self.best is not None:
            return f"Best of {len(self)}: {self._name(self.best)}, with {self.probability!r}."
        nearest = int(self._slack.min(axis=0).argmax())
        k = int(self._slack[:, nearest].argmin())
        found = self.scores.p[k, WITHIN, nearest]
        return (
            "No candidate meets the constraints, so none is recommended. The nearest has "
            f"P({self._event(k)}) = {found:.3g}: {self._name(nearest)}."
        )

    @property
    def conditions(self) -> Mapping[str, str]:
        records, conditions = self.future.posterior.records, {}
        for k, criterion in enumerate(self.criteria):
            span, text = criterion.span, str(criterion.target)
            if k == 0 and self.target.at_least is None:
                text = self.target.event
            elif k == 0:
                text = f"the lowest dose with P({self.target.event}) >= {self.target.at_least:g}"
            when = "at steady state, under the last covariates"
            if span:
                when = f"{span_text(records, *span, self.future.posterior.model.units.time)}, after the recorded doses"
            kind = "measured" if criterion.target.measure == "measured" else "latent"
            conditions[f"constraint{k}" if k else "aim"] = f"{text} ({kind}; {when})"
        return conditions | {name: text for name, text in self.future.describe().items() if name != "doses"}

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        return (*self._own_findings(), *self.future.findings())

    def _own_findings(self) -> Iterator[Finding]:
        best, scores = self.best, self.scores
        if scores.unbounded.any():
            worst = int(scores.unbounded.argmax())
            yield Finding(
                "no_steady_state",
                f"{np.count_nonzero(scores.unbounded)} of the candidates exceed what can be eliminated in "
                f"some draws, which count as above every range: {100 * scores.unbounded[worst]:.3g}% on "
                + self._name(worst)
                + ("" if best is None else f", and {100 * scores.unbounded[best]:.3g}% on the best"),
            )
        if best is None:
            yield Finding("no_candidate", self.statement)
            return
        close = [int(i) for i in self._order if self._differences[2][i]]
        if close and self.target.at_least is None:
            others = self._name(close[0]) + f", and {len(close) - 1} more" * (len(close) > 1)
            yield Finding("too_close", f"too close to call between {self._name(best)} and {others}")
        margins = clear_margin(scores.deviations.shape[-1]) * scores.mcse[:, WITHIN, best]
        for k in np.flatnonzero(self._slack[:, best] < margins).tolist():
            yield Finding(
                "near_constraint",
                f"the best regimen meets the bound on P({self._event(k)}) by less than the "
                "Monte Carlo error can settle; fit with more draws",
            )
        yield from self._other_times(best)
        if (within := scores.p[0, WITHIN, best]) < 0.5:
            yield Finding(
                "target_unlikely",
                f"even the best regimen is within the range with probability {within:.2g}; "
                "other candidates, or another level, may do better",
            )

    def _judged_otherwise(self, positions: list[int], span: tuple[float, float] | None) -> np.ndarray | None:
        """The aim's probabilities (3, positions) at other times; None if it means nothing there."""
        aim, records = self.criteria[0], self.future.posterior.records
        target, plans = aim.target, [self._plan(position) for position in positions]
        movable = target.measure not in ("auc", *LEVELS) or target.per or target.at == "end"
        repeats = [maintained(plan, records) for plan in plans]
        timed = any(reads_time(b.cohort.model, b.cohort.compiled.inputs) for b in self.future.branches)
        if timed or not movable or any(len(kept) != 1 or kept[0].count == 1 for kept in repeats):
            return None
        future = dataclasses.replace(self.future, adherence=None)
        return score(future, [dataclasses.replace(aim, span=span)], group(plans)).p[0]

    def _other_times(self, best: int) -> Iterator[Finding]:
        """A window cannot see what comes later, nor a steady state what is in the body now."""
        posterior, span = self.future.posterior, None
        for regimen in maintained(self._plan(best), posterior.records) if not self.criteria[0].span else ():
            first = start_of(regimen, posterior.records)
            span = (first, first + (regimen.every or day_length(posterior.model.units.time)))
        found = self._judged_otherwise([best], span)
        if found is None:
            return
        p = found[:, 0]
        likely = p > np.maximum(0.5, self.scores.p[0, :, best] + 0.2)
        if span and likely[ABOVE]:
            yield Finding(
                "high_at_first",
                "the best regimen suits the steady state, but after the recorded doses its first interval is "
                f"above the range with probability {p[ABOVE]:.2g}; try a held dose, judged over a window",
            )
        for side, code, word in ((ABOVE, "accumulates", "above"), (BELOW, "fades", "below")):
            if not span and likely[side]:
                yield Finding(
                    code,
                    f"the best regimen suits the window, but if it is kept up it ends {word} the range with "
                    f"probability {p[side]:.2g}; review it later, or add a constraint at steady state",
                )

    def _shown(self) -> pd.DataFrame:
        hidden = [
            name for name in self.table if name.endswith(("_mcse", "_met")) and name != "difference_mcse"
        ]
        return self.table.drop(columns=[*hidden, "best"])

    def display(self) -> Display:
        title = f"Regimens for subject {self.future.posterior.records.ids[0]}. {self.statement}"
        return Display(title, self._shown(), self.conditions, self.findings)


def compare(
    posterior: AnyPosterior,
    regimens: Any,
    target: Any,
    *,
    window: Any = None,
    from_start: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: Any = None,
) -> Comparison:
    """Score regimens against a target, all on the same draws.

    Parameters
    ----------
    regimens
        A list of candidates, each a `Regimen` or a list of them.
    target
        A `Target`, its dict or its text, or the name of one of the model's targets.
    window, from_start
        Replace those of the target. With no window in either, each candidate is judged at the steady state
        that it would reach if it were kept up.

    The other arguments are those of `forecast`.
    """
    aim = as_target(target, check_posterior(posterior).model, window, from_start)
    return Comparison.of(
        posterior, group(read_plans(regimens)), aim, output,
        seed=seed, threads=threads, adherence=adherence, covariates=covariates,
    )  # fmt: skip
