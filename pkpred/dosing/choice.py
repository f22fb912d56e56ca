"""Each subject's candidates, scored and ranked."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pkpred.dosing.candidates import Candidates, earliest, loading_dose
from pkpred.dosing.ceilings import as_planned, score_with_risks, settles, with_ceilings
from pkpred.dosing.courses import carried_on, left_out, window_end
from pkpred.dosing.criteria import outputs_of
from pkpred.dosing.last_level import LastLevel, last_levels
from pkpred.dosing.present import Present, present_of, presents_of
from pkpred.dosing.scoring import WITHIN, Scores, alike, score_each
from pkpred.dosing.target import Target, direction
from pkpred.dosing.trend import output_trends
from pkpred.dosing.usual import Practice
from pkpred.dosing.waiting import PROBABLY, first_risks, waits_needed, with_rising_limits
from pkpred.engine.planner import Plan
from pkpred.engine.plans import once_each
from pkpred.errors import Finding
from pkpred.forecasting.scenario import Scenario, check_adherence
from pkpred.inference.batch import Batch

NEAR_TIE = 0.05  # the probability that the usual interval may cost
_AS_GOOD = 0.99  # of the highest probability, where no dose is enough


def choose(
    batch: Batch,
    target: Target,
    candidates: Sequence[Candidates],
    *,
    practices: Sequence[Practice] = (),
    screen: bool = False,
    **conditions: Any,
) -> list[tuple["Choice", int]]:
    """Score and rank every subject's candidates, and return for each subject a `Choice` and its position in that.

    Subjects whose candidates are alike share a choice. ``conditions`` are passed to `Scenario.of`.
    """
    plans = once_each(candidates, lambda i: (earliest(candidates[i].families, candidates[i].planner),))
    check_adherence(
        conditions.get("adherence"), [(*family.lead, family.unit) for family in candidates[0].families]
    )
    output = candidates[0].criteria[0].output
    other_outputs = outputs_of(target, *(ceiling for practice in practices for ceiling in practice.ceilings))
    scenario = Scenario.of(
        batch,
        plans,
        output=output,
        other_outputs=other_outputs,
        random_draws=target.is_random,
        more_doses=True,
        **conditions,
    )
    scenario.check_advice(map(window_end, candidates))
    choices: list[Any] = [None] * len(batch)
    for subjects in alike(candidates):
        their_scenario = scenario.pick(subjects)
        their_candidates = [candidates[subject] for subject in subjects]
        their_practices = [practices[subject] if practices else Practice() for subject in subjects]
        scores, risks = score_with_risks(their_scenario, their_candidates, their_practices[0].ceilings)
        choice = Choice(their_scenario, target, their_candidates, scores, risks, their_practices, screen)
        for position, subject in enumerate(subjects):
            choices[subject] = (choice, position)
    return choices


@dataclass(frozen=True, eq=False)
class Choice:
    """The scores and ranks of the candidates of some subjects, whose candidates are alike.

    Arrays are (subjects, candidates) unless stated.

    ``risks`` (subjects, candidates, limits) are the probabilities of passing the level of each limit on exposure.
    ``practices`` differ only in their usual interval. ``screen`` is as in `Scenario.findings`.
    """

    scenario: Scenario
    target: Target
    candidates: Sequence[Candidates]
    scores: Scores
    risks: np.ndarray
    practices: Sequence[Practice]
    screen: bool

    @cached_property
    def slack(self) -> np.ndarray:
        """How far each probability is on the right side of its bound, as (subjects, candidates, criteria)."""
        p = self.scores.p[..., WITHIN]
        slack = np.full(p.shape, np.inf)
        for k, target in enumerate((self.target, *self.target.constraints)):
            if target.at_most is not None:
                slack[..., k] = target.at_most - p[..., k]
            elif target.at_least is not None:
                slack[..., k] = p[..., k] - target.at_least
        return slack.round(12)

    @property
    def ceilings(self) -> tuple[Target, ...]:
        return self.practices[0].ceilings

    @cached_property
    def excess(self) -> np.ndarray:
        """How far each risk is past a limit that rules candidates out, as (subjects, candidates, limits)."""
        if not self.practices[0].binding:
            return np.zeros((*self.slack.shape[:2], 0))
        return (self.risks - [ceiling.at_most for ceiling in self.ceilings]).round(12).clip(min=0)

    @cached_property
    def _courses_left_out(self) -> list[np.ndarray | None]:
        """Each subject's marks on the courses that run past the target's window; None if it adds up no whole course."""
        return once_each(self.candidates, lambda subject: left_out(self.candidates[subject]))

    @cached_property
    def uncounted(self) -> np.ndarray:
        """Whether a candidate has counted doses that the target's window leaves out."""
        none = np.zeros(self.slack.shape[1], bool)
        return np.array([none if marked is None else marked for marked in self._courses_left_out])

    @cached_property
    def allowed(self) -> np.ndarray:
        """Whether a candidate meets every bound and limit, and has all its doses counted."""
        return (self.slack.min(axis=2) >= 0) & ~self.excess.any(axis=2) & ~self.uncounted

    def _present_of(self, subject: int) -> Present | None:
        cohort = self.scenario.batch.members[0].cohort
        return present_of(cohort, subject, float(self.scenario.starts[subject]) - 1e-9)

    @cached_property
    def present(self) -> list[Present | None]:
        """What each subject is on until the candidates start."""
        return presents_of(self.scenario.batch.members[0].cohort, (self.scenario.starts - 1e-9).tolist())

    @cached_property
    def order(self) -> np.ndarray:
        """Each subject's candidates by position, the best first, ranked by the rules of docs/reference/dosing.md.

        Those that are not allowed come last, by how far they fall short.
        """
        aim = self.target
        p = self.scores.p[:, :, 0, WITHIN]
        shortfalls = -self.slack.clip(max=0)
        is_two_sided = aim.above is not None and aim.below is not None
        rates = self._relative_rates()
        intervals = np.array([candidates.intervals for candidates in self.candidates])
        unusual = self._distance_from_usual(intervals)

        # As np.lexsort takes them: the last key counts most, and in each the lowest value comes first.
        keys = [shortfalls[..., 0], shortfalls[..., 1:].sum(axis=2), self.excess.sum(axis=2), self.uncounted]
        if aim.shortest_interval:
            keys.insert(0, self.allowed * intervals)
        if aim.longest_interval:
            keys.insert(0, np.where(self.will_do, -intervals, np.inf))
        if aim.enough is not None:
            keys = [*self._lowest_first(aim.enough, rates, unusual), *keys]

        # Among those that are nearly as likely as the best, the usual interval wins.
        near_best = _tied_for_first(keys)
        near_best &= (p > 0) & (p >= (p * near_best).max(axis=1, keepdims=True) - NEAR_TIE)
        keys = [self._distance_from_middle(), -p, np.where(near_best, unusual, np.inf), *keys]

        tied = _tied_for_first(keys)
        if tied.sum() == len(p):  # every subject has a sole winner
            return np.lexsort((rates, *keys))
        present_intervals = np.array([[present and present.every] for present in self.present], float)
        if_kept_up = self._chances_if_kept_up(tied & is_two_sided)
        return np.lexsort((intervals != present_intervals, rates, -if_kept_up, *keys))

    def _relative_rates(self) -> np.ndarray:
        """Return each candidate's dose rate as a share of the subject's highest, rounded so that equal rates tie."""
        rates = np.array([candidates.dose_rates for candidates in self.candidates])
        return (rates / rates.max(axis=1, keepdims=True).clip(min=1e-300)).round(12)

    def _distance_from_usual(self, intervals: np.ndarray) -> np.ndarray:
        """Return how far each interval is from the subject's usual one, on a log scale; 0 if none is usual."""
        usual = np.array([[practice.interval] for practice in self.practices], float)
        return np.nan_to_num(np.abs(np.log(intervals.clip(min=1e-9) / usual))).round(9)

    def _distance_from_middle(self) -> np.ndarray:
        """Return how far each candidate's mean is from the middle of the aim's range, as a share of that middle.

        A one-sided range has its end for a middle, and the distance counts only where the probability says nothing:
        where that is 0, or there is just one draw.
        """
        ends = [end for end in (self.target.above, self.target.below) if end is not None]
        middle = sum(ends) / len(ends)
        distance = np.abs(self.scores.mean.clip(max=1e200) - middle) / (middle or 1)
        has_one_draw = all(branch.draws.weighting.draws == 1 for branch in self.scenario.branches)
        counts = (self.scores.p[:, :, 0, WITHIN] == 0) | (len(ends) == 2) | has_one_draw
        return np.where(counts, distance, 0).round(6)

    @cached_property
    def will_do(self) -> np.ndarray:
        """Whether a candidate is allowed and meets the aim well enough, or about as well as any does.

        Enough is the probability that the aim seeks; for a range, it is being likelier inside than out.
        """
        if self.target.at_least is not None:
            return self.allowed
        enough = self.target.enough
        p = self.scores.p[:, :, 0, WITHIN]
        highest = (p * self.allowed).max(axis=1, keepdims=True)
        if enough is None:
            least = np.minimum(PROBABLY, highest - NEAR_TIE)
        else:
            least = np.where(highest >= enough, enough, _AS_GOOD * highest)
        return self.allowed & (p >= least) & (p > 0)

    def _lowest_first(self, enough: float, rates: np.ndarray, unusual: np.ndarray) -> list[np.ndarray]:
        """Return the keys that put first the lowest dose that is enough, or that does as well as any."""
        aim = self.target
        reached = self.will_do
        loads = np.array(
            once_each(self.candidates, lambda subject: _loading_amounts(self.candidates[subject]))
        )
        keys = [loads, rates]
        if loads.any():  # or a loading dose would meet the window alone, before doses that are far too low
            later = self._chances_if_kept_up(reached & loads.any(axis=1, keepdims=True))
            keys.append(-later.clip(max=enough).round(2))
        if aim.measure == "peak" or aim.after is not None:  # or the longest interval would always win
            keys.append(unusual)
        return [np.where(reached, key, np.inf) for key in keys]

    def _chances_if_kept_up(self, tied: np.ndarray) -> np.ndarray:
        """Return the probability that each ``tied`` candidate meets the aim at steady state, and 0 for the others.

        That breaks a tie over a window, as when the window holds nothing but a loading dose.
        """
        chances = np.zeros(tied.shape)
        to_score = [
            self._kept_up(subject, np.flatnonzero(is_tied).tolist()) if is_tied.sum() > 1 else None
            for subject, is_tied in enumerate(tied)
        ]
        for subject, p in score_each(self.taken_as_planned, to_score):
            chances[subject, tied[subject]] = p[:, 0, WITHIN]
        return chances

    @cached_property
    def best(self) -> list[int | None]:
        """The position of each subject's best candidate; None if no candidate is allowed."""
        return [
            int(order[0]) if allowed.any() else None
            for order, allowed in zip(self.order, self.allowed, strict=True)
        ]

    @cached_property
    def taken_as_planned(self) -> Scenario:
        """The scenario in which every dose is taken."""
        return as_planned(self.scenario)

    def _kept_up(self, subject: int, positions: list[int]) -> Candidates | None:
        """Return the candidates at some positions, with the aim moved from its window to steady state.

        The result is None if the aim has no window or means nothing at steady state, or a candidate does not go on.
        """
        candidates = self.candidates[subject]
        aim = candidates.criteria[0]
        if aim.span is None or not aim.movable or not settles(self.scenario, subject):
            return None
        plans = [candidates.plan(position) for position in positions]
        if any(
            len(regimens) != 1 or not regimens[0].goes_on
            for regimens in map(candidates.planner.maintained, plans)
        ):
            return None
        return candidates.instead(plans, [dataclasses.replace(aim, span=None)])

    @cached_property
    def at_steady_state(self) -> dict[int, np.ndarray]:
        """By subject, the probabilities below, within and above the aim's range if the best candidate is kept up.

        A window cannot see what comes after it.
        """
        to_score = [
            None if best is None else self._kept_up(subject, [best]) for subject, best in enumerate(self.best)
        ]
        return {subject: p[0, 0] for subject, p in score_each(self.taken_as_planned, to_score)}

    @cached_property
    def _trends(self) -> dict[str | None, np.ndarray]:
        return {}

    def trend(self, subject: int, target: Target) -> int:
        """Return 1 if the output of the aim or of a limit rises with the dose, -1 if it falls, and else 0."""
        output = target.output or self.candidates[subject].criteria[0].output
        if output not in self._trends:
            self._trends[output] = output_trends(self.taken_as_planned, self.candidates, output)
        return int(self._trends[output][subject])

    def direction(self, subject: int, target: Target) -> int:
        """Return 1 if a target's measure rises with the dose, -1 if it falls, and 0 if it may do either."""
        return direction(target) * self.trend(subject, target)

    @cached_property
    def _with_ceilings(self) -> list[Candidates]:
        """The candidates with the limits on exposure among their criteria, since those too can call for a wait."""
        joined = with_ceilings(self.candidates, self.ceilings)
        keys = [
            (
                candidates,
                tuple(self.trend(subject, criterion.target) > 0 for criterion in candidates.criteria),
            )
            for subject, candidates in enumerate(joined)
        ]
        return once_each(keys, lambda subject: with_rising_limits(*keys[subject]))

    @cached_property
    def at_first(self) -> dict[int, float]:
        """By subject, the probability that the first interval of the top-ranked candidate is too high."""
        return first_risks(
            self.taken_as_planned,
            self._with_ceilings,
            self.first_plans,
            dict.fromkeys(range(len(self.order)), 0.0),
        )

    @cached_property
    def waits(self) -> dict[int, float]:
        """By subject, how long the top-ranked candidate must wait for the level to fall.

        Those who need not are left out.
        """

        def pumped(subject: int) -> bool:
            present = self._present_of(subject)
            return present is not None and present.rate is not None

        # A wait would push the last doses of a course out of a window that stays where it is.
        risks = {
            subject: risk
            for subject, risk in self.at_first.items()
            if self._courses_left_out[subject] is None or self.candidates[subject].criteria[0].from_start
        }
        return waits_needed(self.taken_as_planned, self._with_ceilings, self.first_plans, risks, pumped)

    @cached_property
    def first_plans(self) -> list[Plan]:
        """Each subject's top-ranked plan, whether or not it is allowed."""
        return [
            candidates.plan(order[0]) for candidates, order in zip(self.candidates, self.order, strict=True)
        ]

    @cached_property
    def present_plans(self) -> list[Plan | None]:
        """Each subject's present regimen, carried on from when the candidates start."""
        pairs = zip(self.present, self.scenario.plans, strict=True)
        regimens = [present.regimen(plan[0].start) if present else None for present, plan in pairs]
        return [
            carried_on(regimen, candidates) if regimen else None
            for regimen, candidates in zip(regimens, self.candidates, strict=True)
        ]

    @cached_property
    def present_chances(self) -> dict[int, np.ndarray]:
        """By subject, the probabilities (criteria, 3) below, within and above each range under the present regimen."""
        to_score = [
            candidates.instead([plan]) if plan else None
            for candidates, plan in zip(self.candidates, self.present_plans, strict=True)
        ]
        return {subject: p[0] for subject, p in score_each(self.scenario, to_score)}

    @cached_property
    def last_levels(self) -> dict[int, LastLevel]:
        return last_levels(self.scenario)

    @cached_property
    def scenario_findings(self) -> list[list[Finding]]:
        """What is doubtful about each subject's data, fit and last level, whichever candidate is chosen."""
        findings = self.scenario.findings(screen=self.screen)
        for subject, last in self.last_levels.items():
            findings[subject] += last.findings()
        return findings


def _tied_for_first(keys: list[np.ndarray]) -> np.ndarray:
    """Mark each subject's candidates that tie for first place by these keys, of which the last counts most."""
    first = np.ones(keys[0].shape, bool)
    for key in reversed(keys):
        first &= key == np.where(first, key, np.inf).min(axis=1, keepdims=True)
    return first


def _loading_amounts(candidates: Candidates) -> np.ndarray:
    """Return the amount of each candidate's loading doses."""
    loads = np.zeros(len(candidates))
    for family in candidates.families:
        loads[family.positions] = loading_dose((*family.lead, family.unit))
    return loads
