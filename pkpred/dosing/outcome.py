"""The end of a statement: whether the best dose is enough, its risk of too much, or why there is no best."""

import dataclasses

import numpy as np

from pkpred.dosing.candidates import loading_dose
from pkpred.dosing.choice import Choice
from pkpred.dosing.findings import Name
from pkpred.dosing.scoring import ABOVE, BELOW, WITHIN
from pkpred.units import usual_span

_WORTH_A_LEVEL = 0.2  # a risk of too much


def shortfall_sentences(choice: Choice, subject: int, name: Name, event: Name) -> list[str]:
    """Say that no candidate is allowed, and name each bound that the nearest misses."""
    nearest = int(choice.order[subject, 0])
    targets = (choice.target, *choice.target.constraints)
    shortfalls = []
    for k in np.flatnonzero(choice.slack[subject, nearest] < 0).tolist():
        target = targets[k]
        bound = f"at least {target.at_least}" if target.at_most is None else f"at most {target.at_most}"
        shortfalls.append(
            f"P({event(k)}) = {choice.scores.p[subject, nearest, k, WITHIN]:.3g} (must be {bound})"
        )
    for k in np.flatnonzero(choice.excess[subject, nearest]).tolist():
        ceiling = choice.ceilings[k]
        risk = choice.risks[subject, nearest, k]
        shortfalls.append(f"P({ceiling.event}) = {risk:.3g} (must be at most {ceiling.at_most})")
    if choice.uncounted[subject, nearest]:
        shortfalls.append("doses that the window does not count")
    return [
        "No candidate meets the constraints, so none is recommended.",
        f"The nearest has {' and '.join(shortfalls)}: {name(nearest)}.",
    ]


def enough_sentences(choice: Choice, subject: int, best: int) -> list[str]:
    """Say whether the best reaches the probability that is sought, if the aim is the lowest dose that does."""
    enough = choice.target.enough
    if enough is None:
        return []
    if choice.scores.p[subject, best, 0, WITHIN] >= enough:
        where = ", at the longest interval where one does" if choice.target.longest_interval else ""
        return [f"It is the lowest dose that reaches probability {enough:g}{where}."]
    return [f"No allowed dose reaches probability {enough:g}, and it is the lowest that comes nearest."]


def risk_sentences(choice: Choice, subject: int, best: int, event: Name) -> list[str]:
    """State the best candidate's risk of too much, if that is known."""
    words = [f"P({text}) = {risk:.2f}" for text, risk in _risks(choice, subject, best, event).items()]
    if unbounded := choice.scores.unbounded[subject, best]:
        words.append(f"P(no steady state) = {unbounded:.2g}")
    return [f"Risk of too much: {', '.join(words)}."] if words else []


def precaution_sentences(choice: Choice, subject: int, best: int) -> list[str]:
    """Say that the best candidate's risk of too much is not known; or if it is high, when to measure."""
    risks = _risks(choice, subject, best, str).values()
    if not risks and not choice.scores.unbounded[subject, best]:
        trend = choice.trend(subject, choice.target)
        if not trend:
            return ["The risk of too much is not known."]
        side = "upper" if trend > 0 else "lower"
        return [f"No {side} limit is stated, so the risk of too much is not known."]
    if max(risks, default=0) > _WORTH_A_LEVEL and subject not in choice.last_levels:
        return _when_to_measure(choice, subject, best)
    return []


def _risks(choice: Choice, subject: int, best: int, event: Name) -> dict[str, float]:
    """Return the probability of passing each limit that too much drug would pass, by its words."""
    p = choice.scores.p[subject, best]
    risks = {}
    for k, criterion in enumerate(choice.candidates[subject].criteria):
        target = criterion.target
        direction = choice.direction(subject, target)
        if not direction:
            continue
        limit = target.below if direction > 0 else target.above
        if target.at_most is None and limit is not None:
            above, below = (limit, None) if direction > 0 else (None, limit)
            over = dataclasses.replace(target, above=above, below=below)
            passed = dataclasses.replace(criterion, target=over)
            side = ABOVE if direction > 0 else BELOW
            risks[passed.event(choice.scenario.batch.records, subject)] = p[k, side]
        elif target.at_most is not None and limit is None:
            risks[event(k)] = p[k, WITHIN]
    kept_up = "" if choice.target.is_steady else " as the doses build up"
    for ceiling, risk in zip(choice.ceilings, choice.risks[subject, best], strict=True):
        risks[ceiling.event + kept_up] = risk
    return risks


def _when_to_measure(choice: Choice, subject: int, best: int) -> list[str]:
    """Advise a level before the second dose, if the doses are more than a day apart."""
    batch = choice.scenario.batch
    candidates = choice.candidates[subject]
    unit = batch.model.units.time
    regimen = candidates.plan(best)[-1]
    interval = regimen.cycle[1][0]
    if not (regimen.goes_on and usual_span(unit) < interval < np.inf):
        return []
    second = candidates.planner.start(regimen) + (0 if loading_dose(candidates.plan(best)) else interval)
    when = batch.records.time_text(second, unit, subject)
    return [f"Measure a level before the dose at {when}."]
