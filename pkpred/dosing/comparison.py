"""One subject's regimens, compared by the posterior probability of a target."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pkpred.arguments import TableLike, Window
from pkpred.display import Display, Displayed, sentence
from pkpred.dosing.advice_table import FOREMOST, advice_table
from pkpred.dosing.candidates import Candidates, Family, earliest, group, read_plans
from pkpred.dosing.ceilings import read_ceilings
from pkpred.dosing.choice import Choice, choose
from pkpred.dosing.criteria import Criterion, check_ahead, place, span_text
from pkpred.dosing.doubts import doubt_sentences, model_sentences, range_sentences
from pkpred.dosing.expected import EXPOSURE_COLUMNS, expected_of_each, exposures_text
from pkpred.dosing.findings import (
    at_the_ceiling,
    far_from_the_range,
    off_target,
    within_error,
    without_steady_state,
)
from pkpred.dosing.outcome import enough_sentences, precaution_sentences, risk_sentences, shortfall_sentences
from pkpred.dosing.scoring import ABOVE, BELOW, WITHIN, clear_margin
from pkpred.dosing.target import Target, TargetLike, as_target, worded
from pkpred.dosing.usual import Practice, search_settings
from pkpred.engine.planner import Plan, Planner
from pkpred.errors import Finding, worst_first
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.amounts import sized_plans
from pkpred.forecasting.estimate import Estimate
from pkpred.forecasting.event_tables import Doses, read_candidates
from pkpred.forecasting.scenario import Scenario
from pkpred.forecasting.switching import assumption_sentences
from pkpred.inference.averaging import AnyPosterior, batch_of
from pkpred.inference.batch import Batch
from pkpred.records import Regimen

Candidate = Regimen | list[Regimen]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """Candidates scored against a target on the same draws. Made by `compare`.

    Attributes
    ----------
    table : a row for each candidate, in the order given; docs/reference/dosing.md lists the columns.
    regimens : the candidates, each a `Regimen` or a list of them.
    best, regimen : the best candidate's position, and itself; None if none meets the constraints.
    probability : that the best one is within the aim's range.
    statement : the outcome in words, after any doubt about the data, and with the risk of too much.
    present : the row that the regimen at the end of the records would have; empty if there is none.
    conditions, findings : what the result holds under, and what is doubtful about it.
    """

    choice: Choice
    subject: int
    again: Callable[[Batch], "Comparison"]  # the same question, of other posteriors

    @cached_property
    def scenario(self) -> Scenario:
        return self.choice.scenario.pick([self.subject])

    @property
    def target(self) -> Target:
        return self.choice.target

    @property
    def candidates(self) -> Candidates:
        return self.choice.candidates[self.subject]

    @property
    def criteria(self) -> Sequence[Criterion]:
        return self.candidates.criteria

    @property
    def _preference(self) -> str:
        """The interval that the target keeps to, in words; nothing if it takes any."""
        if self.target.shortest_interval:
            return "the shortest interval that meets the constraints"
        return "the longest interval that will do" if self.target.longest_interval else ""

    def __len__(self) -> int:
        return len(self.candidates)

    def _candidate(self, position: int) -> Candidate:
        plan = self.candidates.plan(position)
        return plan[0] if len(plan) == 1 else list(plan)

    def name(self, position: int) -> str:
        """Return the candidate at a position in words."""
        units = self.choice.scenario.batch.model.units
        return "; ".join(
            regimen.describe(units.amount, units.time) for regimen in self.candidates.plan(position)
        )

    def _event(self, criterion: int) -> str:
        return self.criteria[criterion].event(self.choice.scenario.batch.records, self.subject)

    @cached_property
    def regimens(self) -> list[Candidate]:
        return [self._candidate(position) for position in range(len(self))]

    @property
    def best(self) -> int | None:
        return self.choice.best[self.subject]

    @property
    def regimen(self) -> Candidate | None:
        return None if self.best is None else self._candidate(self.best)

    @property
    def probability(self) -> Estimate | None:
        if self.best is None:
            return None
        scores = self.choice.scores
        at = (self.subject, self.best, 0, WITHIN)
        return Estimate(float(scores.p[at]), float(scores.mcse[at]), f"P({self._event(0)})")

    @cached_property
    def _differences(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each candidate's P(within) less the best's, the error of that, and whether it is too close to call."""
        scores = self.choice.scores
        best = self.best
        p = scores.p[self.subject, :, 0, WITHIN]
        deviations = scores.deviations[self.subject, :, 0, WITHIN]
        if best is None:
            return np.full(len(p), np.nan), np.full(len(p), np.nan), np.zeros(len(p), bool)
        difference = p - p[best]
        error = np.linalg.norm(deviations - deviations[best], axis=-1).round(12)
        margin = clear_margin(deviations.shape[-1]) * error
        close = self.choice.allowed[self.subject] & (np.abs(difference) <= margin)
        if self._preference:
            close &= self.candidates.intervals == self.candidates.intervals[best]
        close[best] = False
        return difference, error, close

    def figures(self) -> dict[str, np.ndarray]:
        """Return the columns of `table` that hold means and probabilities."""
        scores = self.choice.scores
        subject = self.subject
        p = scores.p[subject]
        mcse = scores.mcse[subject]
        columns = {"mean": scores.mean[subject]}
        for side, name in ((BELOW, "p_below"), (WITHIN, "p_within"), (ABOVE, "p_above")):
            columns[name] = p[:, 0, side]
            columns[f"{name}_mcse"] = mcse[:, 0, side]
        for k in range(1, len(self.criteria)):
            columns[f"p_constraint{k}"] = p[:, k, WITHIN]
            columns[f"p_constraint{k}_mcse"] = mcse[:, k, WITHIN]
            columns[f"constraint{k}_met"] = self.choice.slack[subject, :, k] >= 0
        return columns

    @cached_property
    def table(self) -> pd.DataFrame:
        choice = self.choice
        subject = self.subject
        names = [self.name(position) for position in range(len(self))]
        columns = {"regimen": names, "rank": choice.order[subject].argsort() + 1, **self.figures()}
        columns |= {f"p_limit{k}": risks for k, risks in enumerate(choice.risks[subject].T, 1)}
        if choice.scores.unbounded[subject].any():
            columns["p_no_steady_state"] = choice.scores.unbounded[subject]
        columns["allowed"] = choice.allowed[subject]
        columns["best"] = np.arange(len(self)) == self.best
        columns |= zip(("difference", "difference_mcse", "too_close"), self._differences, strict=True)
        expected = np.full((len(self), len(EXPOSURE_COLUMNS)), np.nan)
        foremost = choice.order[subject, :FOREMOST]
        expected[foremost] = self._expected([self.candidates.plan(position) for position in foremost])
        return pd.DataFrame(columns | dict(zip(EXPOSURE_COLUMNS, expected.T, strict=True)))

    @cached_property
    def present(self) -> pd.DataFrame:
        plan = self.choice.present_plans[self.subject]
        units = self.scenario.batch.model.units
        if plan is None:
            return pd.DataFrame(columns=["regimen", "p_below", "p_within", "p_above", *EXPOSURE_COLUMNS])
        p = self.choice.present_chances[self.subject]
        row = {"regimen": plan[0].describe_dosing(units.amount, units.time)}
        row |= zip(("p_below", "p_within", "p_above"), p[0], strict=True)
        row |= {f"p_constraint{k}": p[k, WITHIN] for k in range(1, len(p))}
        return pd.DataFrame([row | dict(zip(EXPOSURE_COLUMNS, self._expected([plan])[0], strict=True))])

    @property
    def present_regimen(self) -> Regimen | None:
        """The regimen that the records prove, carried on from its next dose; None if there is none."""
        plan = self.choice.present_plans[self.subject]
        if not plan or not isinstance(plan[0].start, float):
            return plan[0] if plan else None
        clock = self.scenario.batch.records.clock_times(plan[0].start)
        return plan[0] if clock is None else dataclasses.replace(plan[0], start=clock[0])

    def _expected(self, plans: list[Plan]) -> np.ndarray:
        """Return the EXPOSURE_COLUMNS of each plan."""
        return expected_of_each(self.scenario, plans, self.criteria[0])

    @cached_property
    def cautions(self) -> list[str]:
        """The sentences that come before the outcome."""
        models = self.choice.scenario.batch.models
        unstudied = range_sentences(self.choice.scenario_findings[self.subject])
        return [
            *model_sentences(models),
            *self._doubt_sentences(),
            *unstudied,
            *self._assumption_sentences(),
            *map(sentence, self._notes()),
        ]

    def _notes(self) -> list[str]:
        """Say what would go wrong before or after the aim is judged, and why a likelier candidate is not the best."""
        notes = [
            finding.cause or finding.message
            for finding in at_the_ceiling(self.choice, self.subject, self.name)
        ]
        if self.best is None:
            return notes
        misses = off_target(self.choice, self.subject, self.best)
        notes += [finding.message for finding in misses if finding.code != "target_unlikely"]
        notes += far_from_the_range(self.choice, self.subject)
        if self._preference and self.target.enough is None:
            p = self.choice.scores.p[self.subject, :, 0, WITHIN] * self.choice.allowed[self.subject]
            if round(p.max(), 2) > round(p[self.best], 2):
                other = "longer" if self.target.shortest_interval else "shorter"
                notes.append(
                    f"the target keeps to {self._preference}; a {other} one reaches probability {p.max():.2f}"
                )
        return notes

    def _doubt_sentences(self) -> list[str]:
        findings = self.choice.scenario_findings[self.subject]
        return doubt_sentences(findings, self.scenario.batch, self._advice_under)

    def _assumption_sentences(self) -> list[str]:
        scenario = self.scenario
        return assumption_sentences(
            scenario.assumptions[0], scenario.batch, float(scenario.starts[0]), self._advice_under
        )

    def _advice_under(self, batch: Batch) -> str:
        """Return in a few words what the advice would be under other posteriors."""
        return self.again(batch)._in_brief()

    def _in_brief(self) -> str:
        if self.best is None:
            return "no candidate would meet the constraints"
        return f"the advice would be {self.name(self.best)}, with probability {self.probability.value:.2f}"  # type: ignore[union-attr]

    @property
    def statement(self) -> str:
        return " ".join([*self.cautions, *self.outcome_sentences])

    @property
    def outcome_sentences(self) -> list[str]:
        """The sentences that name the best candidate, or say why there is none."""
        if self.best is None:
            return shortfall_sentences(self.choice, self.subject, self.name, self._event)
        best = f"Best of {len(self)}: {self.name(self.best)}, with {self.probability!r}."
        return [best, *self.safety_sentences]

    @property
    def safety_sentences(self) -> list[str]:
        """The sentences that say whether the best is the lowest dose that is enough, and its risk of too much."""
        assert self.best is not None
        return [
            *enough_sentences(self.choice, self.subject, self.best),
            *risk_sentences(self.choice, self.subject, self.best, self._event),
            *precaution_sentences(self.choice, self.subject, self.best),
        ]

    def _aim_text(self) -> str:
        """Return what is sought in words, with any preference for an interval."""
        text = self.target.event
        if self.target.enough is not None:
            text = f"the lowest dose with P({text}) >= {self.target.enough:g}"
        return f"{text}, at {self._preference}" if self._preference else text

    def _how_judged(self, criterion: Criterion) -> str:
        """Return whether a criterion is of latent or measured values, and when it is judged."""
        kind = "measured" if criterion.target.measure == "measured" else "latent"
        if not criterion.span:
            return f"{kind}; at steady state"
        unit = self.scenario.batch.model.units.time
        window = span_text(self.scenario.posterior.records, *criterion.span, unit)
        return f"{kind}; {window}, after the recorded doses"

    @property
    def conditions(self) -> Mapping[str, str]:
        aim, *constraints = self.criteria
        conditions = {"aim": f"{self._aim_text()} ({self._how_judged(aim)})"}
        for k, constraint in enumerate(constraints, 1):
            conditions[f"constraint{k}"] = f"{worded(constraint.target)} ({self._how_judged(constraint)})"
        for k, ceiling in enumerate(self.choice.ceilings, 1):
            conditions[f"limit{k}"] = f"{worded(ceiling)} (at steady state, or at the end of a course)"
        unit = self.scenario.batch.model.units.time
        conditions["exposures"] = exposures_text(self.scenario, self.criteria[0])
        if present := self.choice.present[self.subject]:
            conditions["present"] = present.describe(self.scenario.batch.model.units.amount, unit)
        if last := self.choice.last_levels.get(self.subject):
            conditions["last level"] = last.describe()
        if self.best is not None:
            planned = self.candidates.planner.describe(self.candidates.plan(self.best))
            if planned and planned != self.name(self.best):
                conditions["best"] = planned
        return conditions | {name: text for name, text in self.scenario.describe().items() if name != "doses"}

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        return worst_first((*self._findings_on_candidates(), *self.choice.scenario_findings[self.subject]))

    def _findings_on_candidates(self) -> Iterator[Finding]:
        """Yield what is doubtful about the choice itself, as opposed to the data and the fit."""
        yield from without_steady_state(self.choice, self.subject, self.name)
        yield from at_the_ceiling(self.choice, self.subject, self.name)
        if self.best is None:
            yield Finding("no_candidate", " ".join(self.outcome_sentences))
            return
        yield from within_error(
            self.choice, self.subject, self.best, self._differences[2], self.name, self._event
        )
        yield from off_target(self.choice, self.subject, self.best)

    @property
    def shown(self) -> pd.DataFrame:
        """The table as it is printed."""
        return advice_table(self.table, self.present, self.target)

    def display(self) -> Display:
        title = f"Regimens for subject {self.scenario.batch.records.ids[0]}. {self.statement}"
        return Display(title, self.shown, self.conditions, self.findings)


def candidates_of(
    families: Sequence[Family], target: Target, planner: Planner, output: str | None, wait: float = 0
) -> Candidates:
    """Return a subject's families as `Candidates`, with the target placed on the subject's clock.

    A window from the start counts from the earliest regimen, after any ``wait``.
    """
    records = planner.cohort.records
    start = planner.start(earliest(families, planner))
    criteria = place(target, records, start + wait, output, planner.subject)
    check_ahead(criteria, records, start, planner.subject)
    return Candidates(families, criteria, planner)


def _compared(
    families: Sequence[Family], aim: Target, output: str | None, conditions: dict[str, Any], batch: Batch
) -> Comparison:
    """Compare families for a batch of one subject.

    The model's limits on exposure are reported, but rule nothing out.
    """
    candidates = candidates_of(families, aim, Planner(batch.members[0].cohort), output)
    stated = search_settings(batch.model, None).get("max_exposure")
    practice = Practice(read_ceilings(stated and stated.text, batch.model), binding=False)
    return Comparison(
        *choose(batch, aim, [candidates], practices=[practice], **conditions)[0],
        partial(_compared, families, aim, output, conditions),
    )


def compare(
    posterior: AnyPosterior,
    regimens: Doses | Sequence[Doses],
    target: TargetLike,
    *,
    window: Window | None = None,
    from_start: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: TableLike | None = None,
) -> Comparison:
    """Score regimens against a target, all on the same draws.

    Parameters
    ----------
    regimens
        A list of candidates, each a `Regimen`, a list of them or an event table.
    target
        A `Target`, its dict or its text, or the name of one of the model's targets.
    window, from_start
        Replace those of the target. With no window in either, each candidate is judged at the steady state
        that it would reach if it were kept up.

    The other arguments are those of `forecast`.
    """
    batch = batch_of(posterior)
    aim = as_target(target, batch.model, window, from_start, output)
    regimens, covariates = read_candidates(regimens, covariates, batch.models)
    conditions = {"seed": seed, "threads": threads, "adherence": adherence, "covariates": covariates}
    plans = [sized_plans(batch, [plan], covariates)[0] for plan in read_plans(regimens, batch.model.units)]
    return _compared(group(plans), aim, output, conditions, batch)
