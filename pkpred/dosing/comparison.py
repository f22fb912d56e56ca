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
        """A candidate in words."""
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
        scores, at = self.choice.scores, (self.subject, self.best, 0, WITHIN)
        return Estimate(float(scores.p[at]), float(scores.mcse[at]), f"P({self._event(0)})")

    @cached_property
    def _differences(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each P(within) less the best's, the error of that, and whether it is too close to call."""
        scores, best = self.choice.scores, self.best
        p, deviations = (x[self.subject, :, 0, WITHIN] for x in (scores.p, scores.deviations))
        if best is None:
            return np.full(len(p), np.nan), np.full(len(p), np.nan), np.zeros(len(p), bool)
        difference, error = p - p[best], np.linalg.norm(deviations - deviations[best], axis=-1).round(12)
        close = self.choice.allowed[self.subject] & (
            np.abs(difference) <= clear_margin(deviations.shape[-1]) * error
        )
        if self._preference:
            close &= self.candidates.intervals == self.candidates.intervals[best]
        close[best] = False
        return difference, error, close

    def figures(self) -> dict[str, np.ndarray]:
        """The columns of `table` that hold means and probabilities."""
        scores, subject = self.choice.scores, self.subject
        p, mcse, columns = scores.p[subject], scores.mcse[subject], {"mean": scores.mean[subject]}
        for side, name in ((BELOW, "p_below"), (WITHIN, "p_within"), (ABOVE, "p_above")):
            columns[name], columns[f"{name}_mcse"] = p[:, 0, side], mcse[:, 0, side]
        for k in range(1, len(self.criteria)):
            columns[f"p_constraint{k}"], columns[f"p_constraint{k}_mcse"] = (
                p[:, k, WITHIN],
                mcse[:, k, WITHIN],
            )
            columns[f"constraint{k}_met"] = self.choice.slack[subject, :, k] >= 0
        return columns

    @cached_property
    def table(self) -> pd.DataFrame:
        choice, subject = self.choice, self.subject
        names = [self.name(position) for position in range(len(self))]
        columns = {"regimen": names, "rank": choice.order[subject].argsort() + 1, **self.figures()}
        columns |= {f"p_limit{k}": risks for k, risks in enumerate(choice.risks[subject].T, 1)}
        if choice.scores.unbounded[subject].any():
            columns["p_no_steady_state"] = choice.scores.unbounded[subject]
        columns["allowed"], columns["best"] = choice.allowed[subject], np.arange(len(self)) == self.best
        columns |= zip(("difference", "difference_mcse", "too_close"), self._differences, strict=True)
        expected = np.full((len(self), len(EXPOSURE_COLUMNS)), np.nan)
        foremost = choice.order[subject, :FOREMOST]
        expected[foremost] = self._expected([self.candidates.plan(position) for position in foremost])
        return pd.DataFrame(columns | dict(zip(EXPOSURE_COLUMNS, expected.T, strict=True)))

    @cached_property
    def present(self) -> pd.DataFrame:
        plan, units = self.choice.present_plans[self.subject], self.scenario.batch.model.units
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
            *self._doubts(),
            *unstudied,
            *self._assumed(),
            *map(sentence, self._notes()),
        ]

    def _notes(self) -> list[str]:
        """What would go wrong before or after the aim is judged, and why a likelier candidate is not the best."""
        notes = [x.cause or x.message for x in at_the_ceiling(self.choice, self.subject, self.name)]
        if self.best is None:
            return notes
        found = off_target(self.choice, self.subject, self.best)
        notes += [x.message for x in found if x.code != "target_unlikely"]
        notes += far_from_the_range(self.choice, self.subject)
        if self._preference and self.target.enough is None:
            p = self.choice.scores.p[self.subject, :, 0, WITHIN] * self.choice.allowed[self.subject]
            if round(p.max(), 2) > round(p[self.best], 2):
                other = "longer" if self.target.shortest_interval else "shorter"
                notes.append(
                    f"the target keeps to {self._preference}; a {other} one reaches probability {p.max():.2f}"
                )
        return notes

    def _doubts(self) -> list[str]:
        found = self.choice.scenario_findings[self.subject]
        return doubt_sentences(found, self.scenario.batch, self._advised)

    def _assumed(self) -> list[str]:
        scenario = self.scenario
        return assumption_sentences(
            scenario.assumptions[0], scenario.batch, float(scenario.starts[0]), self._advised
        )

    def _advised(self, batch: Batch) -> str:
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

    @property
    def conditions(self) -> Mapping[str, str]:
        records, conditions = self.scenario.posterior.records, {}
        for k, criterion in enumerate(self.criteria):
            span, text = criterion.span, str(worded(criterion.target))
            if k == 0 and self.target.enough is None:
                text = self.target.event
            elif k == 0:
                text = f"the lowest dose with P({self.target.event}) >= {self.target.enough:g}"
            if k == 0 and self._preference:
                text += f", at {self._preference}"
            when = "at steady state"
            if span:
                when = f"{span_text(records, *span, self.scenario.batch.model.units.time)}, after the recorded doses"
            kind = "measured" if criterion.target.measure == "measured" else "latent"
            conditions[f"constraint{k}" if k else "aim"] = f"{text} ({kind}; {when})"
        for k, ceiling in enumerate(self.choice.ceilings, 1):
            conditions[f"limit{k}"] = f"{worded(ceiling)} (at steady state, or at the end of a course)"
        unit = self.scenario.batch.model.units.time
        conditions["exposures"] = exposures_text(self.scenario, self.criteria[0])
        if present := self.choice.present[self.subject]:
            conditions["present"] = present.describe(self.scenario.batch.model.units.amount, unit)
        if last := self.choice.last_levels.get(self.subject):
            conditions["last level"] = last.describe()
        planned = (
            "" if self.best is None else self.candidates.planner.describe(self.candidates.plan(self.best))
        )
        if planned and planned != self.name(self.best or 0):
            conditions["best"] = planned
        return conditions | {name: text for name, text in self.scenario.describe().items() if name != "doses"}

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        return worst_first((*self._own_findings(), *self.choice.scenario_findings[self.subject]))

    def _own_findings(self) -> Iterator[Finding]:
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
    """With the target placed on the subject's clock, from the start of the earliest and after any ``wait``."""
    records, start = planner.cohort.records, planner.start(earliest(families, planner))
    criteria = place(target, records, start + wait, output, planner.subject)
    check_ahead(criteria, records, start, planner.subject)
    return Candidates(families, criteria, planner)


def _compared(
    families: Sequence[Family], aim: Target, output: str | None, conditions: dict[str, Any], batch: Batch
) -> Comparison:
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
