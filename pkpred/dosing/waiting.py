"""Whether a regimen's first interval would be too high after the recorded doses, and how long to wait if so."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

from pkpred.dosing.candidates import Candidates
from pkpred.dosing.criteria import Criterion
from pkpred.dosing.scoring import ABOVE, WITHIN, score_each
from pkpred.dosing.target import Target
from pkpred.engine.planner import Plan
from pkpred.engine.plans import once_each
from pkpred.forecasting.scenario import Branch, Scenario
from pkpred.records import Regimen
from pkpred.records.cycles import Turns, doses_within, mean_of, time_to_dose, turns
from pkpred.units import hour_length, usual_span

PROBABLY = 0.5
_LONGEST_WAIT = 28  # days; or intervals, if those may be longer because the unit of time is not known


def _upper_limit(criterion: Criterion, span: tuple[float, float]) -> tuple[Criterion, int] | None:
    """Return a criterion moved to another window, and which of its sides is too high; None if it has no upper limit."""
    target = criterion.target
    forbids = target.at_most is not None
    is_course = criterion.span and criterion.span[1] == math.inf
    if target.is_share or is_course or target.at not in (None, "end") or (target.below is None) != forbids:
        return None
    if target.measure == "auc" and target.per is None and criterion.span:
        target = dataclasses.replace(target, per=criterion.span[1] - criterion.span[0])
    return Criterion(target, span, criterion.output), WITHIN if forbids else ABOVE


def with_rising_limits(candidates: Candidates, rises: Sequence[bool]) -> Candidates:
    """Return candidates whose criteria keep their windows, but their limits only if their output ``rises``.

    An output that falls with the dose is high for want of drug, so a wait would make it worse.
    """
    criteria = [
        criterion if is_rising else dataclasses.replace(criterion, target=Target("average", above=0))
        for criterion, is_rising in zip(candidates.criteria, rises, strict=True)
    ]
    return dataclasses.replace(candidates, criteria=criteria)


def _ongoing_regimens(candidates: Candidates, plan: Plan) -> Plan:
    """Return a plan's regimens that give doses, if they all go on.

    Otherwise there are none, since a loading dose is meant to be high.
    """
    dosed = tuple(regimen for regimen in plan if regimen.amount)
    goes_on = all(regimen.goes_on for regimen in dosed) and candidates.planner.maintained(plan) == dosed
    return dosed if goes_on else ()


def first_risks(
    scenario: Scenario, candidates: Sequence[Candidates], plans: Sequence[Plan], waits: Mapping[int, float]
) -> dict[int, float]:
    """Return each subject's probability that the first interval of its plan is above an upper limit of the target.

    The subjects are those of ``waits``, by which their plans are put off. One is left out if its target has no upper
    limit, or its plan does not simply go on.
    """
    subjects = list(waits)
    day = usual_span(scenario.batch.model.units.time)
    questions = [(candidates[i], plans[i], waits[i], float(scenario.starts[i])) for i in subjects]
    keys = [(candidates[i], id(plans[i]), waits[i]) for i in subjects]
    first_intervals = once_each(keys, lambda k: _first_interval(*questions[k], day))
    to_score: list[Candidates | None] = [None] * len(plans)
    high_sides = {}
    for subject, (candidate, sides) in zip(subjects, first_intervals, strict=True):
        to_score[subject] = candidate
        high_sides[subject] = sides
    return {
        subject: float(p[0, range(len(p[0])), high_sides[subject]].max())
        for subject, p in score_each(scenario, to_score)
    }


def _first_interval(
    candidates: Candidates, plan: Plan, wait: float, start: float, day: float
) -> tuple[Candidates | None, list[int]]:
    """Return a plan as the sole candidate, with the upper limits over its first interval; and each one's high side."""
    doses = _ongoing_regimens(candidates, plan)
    if not doses or any(regimen.steady_state for regimen in doses):
        return None, []
    first = min(map(candidates.planner.start, doses)) + wait
    end = first + turns(doses[0].every or day)[0]
    moved = [_upper_limit(criterion, (first, end)) for criterion in candidates.criteria]
    limits = [limit for limit in moved if limit]
    if not limits:
        return None, []
    if wait:
        doses = tuple(
            dataclasses.replace(regimen, start=candidates.planner.start(regimen) + wait) for regimen in doses
        )
    criteria = [criterion for criterion, _ in limits]
    sides = [side for _, side in limits]
    return candidates.instead([(Regimen(0, start=start), *doses)], criteria), sides


def _without_doses(branch: Branch) -> Branch:
    """Return a branch as if no dose had been recorded. A reset still empties the compartments."""
    rows = branch.cohort.rows.copy()
    rows["evid"][rows["evid"] != 3] = 2
    return dataclasses.replace(branch, cohort=dataclasses.replace(branch.cohort, rows=rows))


def waits_needed(
    scenario: Scenario,
    candidates: Sequence[Candidates],
    plans: Sequence[Plan],
    risks: Mapping[int, float],
    pumped: Callable[[int], bool],
) -> dict[int, float]:
    """Return by subject the least wait after which the first interval is no longer probably too high.

    It is in steps of half a day, or of the interval if that is shorter; around a ``pumped`` infusion, of an hour; and
    for a cycle or among sessions, of whole intervals, so that doses keep their days. There is none where the dose
    itself is too high, or no wait would do. A wait stops short of the end of a window on the records' clock.
    """
    risky = {subject: 0.0 for subject, risk in risks.items() if risk > PROBABLY}
    if not risky:
        return {}
    unit = scenario.batch.model.units.time
    day = usual_span(unit)
    undosed = dataclasses.replace(scenario, branches=tuple(map(_without_doses, scenario.branches)))
    steps: dict[int, Turns] = {}
    most_steps = {}
    for subject, risk in first_risks(undosed, candidates, plans, risky).items():
        if risk <= PROBABLY:
            every = plans[subject][-1].every
            if every and (isinstance(every, tuple) or scenario.branches[0].cohort.rhythm(subject).periods):
                steps[subject] = every
            else:
                steps[subject] = day / 24 if pumped(subject) or not every else min(every, day / 2)
            longest = _LONGEST_WAIT * (day if hour_length(unit) else max(day, mean_of(every)))
            most_steps[subject] = int(doses_within(steps[subject], longest))

    def are_safe(counts: dict[int, int]) -> dict[int, bool]:
        waits = {subject: time_to_dose(steps[subject], count) for subject, count in counts.items()}
        risks_after = first_risks(scenario, candidates, plans, waits)
        return {subject: risk <= PROBABLY for subject, risk in risks_after.items()}

    waits = {}
    for subject, count in _fewest_safe_steps(are_safe, most_steps).items():
        time_left = _time_until_a_window_ends(candidates[subject], plans[subject])
        if time_left < math.inf:
            count = min(count, int(doses_within(steps[subject], time_left)) - 1)
        if count > 0:
            waits[subject] = time_to_dose(steps[subject], count)
    return waits


def _fewest_safe_steps(
    are_safe: Callable[[dict[int, int]], dict[int, bool]], most_steps: dict[int, int]
) -> dict[int, int]:
    """Return by subject the fewest steps of waiting that are safe. Those for whom the most are not are left out."""
    safe = {subject: most_steps[subject] for subject, is_safe in are_safe(most_steps).items() if is_safe}
    unsafe = dict.fromkeys(safe, 0)
    while unsettled := [subject for subject in safe if safe[subject] - unsafe[subject] > 1]:
        # Most waits are short, so the count doubles until halving the gap is the smaller step.
        counts = {i: min(2 * unsafe[i] + 1, (unsafe[i] + safe[i]) // 2) for i in unsettled}
        for subject, is_safe in are_safe(counts).items():
            if is_safe:
                safe[subject] = counts[subject]
            else:
                unsafe[subject] = counts[subject]
    return safe


def _time_until_a_window_ends(candidates: Candidates, plan: Plan) -> float:
    """Return the time from the start of a plan's last regimen to the first end of a window that a wait cannot move."""
    ends = [
        criterion.span[1] for criterion in candidates.criteria if criterion.span and not criterion.from_start
    ]
    return min(ends, default=math.inf) - candidates.planner.start(plan[-1])
