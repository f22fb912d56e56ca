"""Limits on exposure, which hold whatever the target is, and the risk that each candidate passes them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.dosing.candidates import Candidates, Family
from pkpred.dosing.courses import last_dose, window_end
from pkpred.dosing.criteria import Criterion
from pkpred.dosing.scoring import WITHIN, Scores, score, score_each
from pkpred.dosing.steady_state import reads_time
from pkpred.dosing.target import Target, in_model_units, read_target
from pkpred.engine.plans import once_each
from pkpred.errors import PkpredError, hint
from pkpred.forecasting.scenario import Scenario
from pkpred.model import Model
from pkpred.units import usual_span

WindowOrSteady = tuple[float, float] | None
_DAYS_AHEAD = 7  # the least that doses are followed for, where they have no steady state


def read_ceilings(stated: Any, model: Model) -> tuple[Target, ...]:
    """Read ``max_exposure``: one or several limits such as "P(AUC24 > 700) <= 0.4", or "none"."""
    if stated is None or (isinstance(stated, str) and stated.lower() == "none"):
        return ()
    ceilings: list[Target] = []
    for limit in arguments.listed(stated):
        if not isinstance(limit, str | Target | Mapping):
            raise _not_a_limit(limit)
        ceilings += _limits_in_text(limit, model) if isinstance(limit, str) else _limits_of(limit, model)
    return tuple(ceilings)


@lru_cache(maxsize=32)
def _limits_in_text(limit: str, model: Model) -> tuple[Target, ...]:
    """Return the limits in a text. They are kept, since a model's own are read for every patient."""
    return _limits_of(limit, model)


def _limits_of(limit: Any, model: Model) -> tuple[Target, ...]:
    """Return the limits that a target and its constraints state, in the model's units; refuse any that is no limit."""
    target = read_target(limit)
    ceilings = [dataclasses.replace(target, constraints=()), *target.constraints]
    for ceiling in ceilings:
        has_time = ceiling.window or ceiling.at not in (None, "end")
        is_unscaled_auc = ceiling.measure == "auc" and ceiling.per is None
        if ceiling.at_most is None or ceiling.below is not None or has_time or is_unscaled_auc:
            raise _not_a_limit(str(ceiling))
    return tuple(in_model_units(ceiling, model) for ceiling in ceilings)


def _not_a_limit(stated: Any) -> PkpredError:
    return PkpredError(
        hint("max_exposure")
        + f" has {stated!r}; a limit bounds the probability of too much, and has no window, as in "
        + hint("max_exposure", "P(AUC24 > 700) <= 0.4")
    )


def settles(scenario: Scenario, subject: int) -> bool:
    """Return whether doses that are kept up would bring a subject to a steady state."""
    changes_with_time = any(
        reads_time(branch.cohort.model, branch.cohort.compiled.inputs) for branch in scenario.branches
    )
    return not changes_with_time and not scenario.varying[subject]


def as_planned(scenario: Scenario) -> Scenario:
    """Return a scenario in which every dose is taken. If that changes nothing, it has the same walks to go on from."""
    return scenario if scenario.adherence is None else dataclasses.replace(scenario, adherence=None)


def _placed(ceilings: Sequence[Target], span: WindowOrSteady = None) -> list[Criterion]:
    return [Criterion(ceiling, span, ceiling.output) for ceiling in ceilings]


def with_ceilings(candidates: Sequence[Candidates], ceilings: Sequence[Target]) -> list[Candidates]:
    """Return each subject's candidates with the limits added as the last criteria, judged at steady state."""
    limits = _placed(ceilings)
    return once_each(
        candidates, lambda i: dataclasses.replace(candidates[i], criteria=[*candidates[i].criteria, *limits])
    )


def score_with_risks(
    scenario: Scenario, candidates: Sequence[Candidates], ceilings: Sequence[Target]
) -> tuple[Scores, np.ndarray]:
    """Return the scores of subjects whose candidates are alike, and their risks (subjects, candidates, limits).

    A risk is the probability that a limit's level is passed. An aim at steady state takes every candidate to be kept
    up, and the limits then do so too.
    """
    criteria = candidates[0].criteria
    if criteria[0].span is not None:
        return score(scenario, candidates), _risks_ahead(as_planned(scenario), candidates, ceilings)
    both = score(scenario, with_ceilings(candidates, ceilings))
    count = len(criteria)
    scores = dataclasses.replace(both, p=both.p[:, :, :count], deviations=both.deviations[:, :, :count])
    return scores, both.p[:, :, count:, WITHIN]


def _risks_ahead(
    scenario: Scenario, candidates: Sequence[Candidates], ceilings: Sequence[Target]
) -> np.ndarray:
    """Return the risks where each candidate's doses end or settle. A candidate that gives no dose has none."""
    risks = np.zeros((len(candidates), len(candidates[0]), len(ceilings)))
    if not ceilings:
        return risks
    day = usual_span(scenario.batch.model.units.time)
    cohort = scenario.branches[0].cohort
    keys = [
        (of_subject, settles(scenario, subject) and not cohort.rhythm(subject).periods)
        for subject, of_subject in enumerate(candidates)
    ]
    parts_by_subject = once_each(keys, lambda subject: _parted_by_span(*keys[subject], ceilings, day))
    for number in range(max(map(len, parts_by_subject))):
        to_score = [parts[number][0] if number < len(parts) else None for parts in parts_by_subject]
        for subject, p in score_each(scenario, to_score):
            risks[subject, parts_by_subject[subject][number][1]] = p[..., WITHIN]
    return risks


def _parted_by_span(
    candidates: Candidates, steady: bool, ceilings: Sequence[Target], day: float
) -> list[tuple[Candidates, np.ndarray]]:
    """Group the candidates by when their exposure is highest, and return each group with its positions among all."""
    by_span: dict[WindowOrSteady, list[Family]] = {}
    for family in candidates.families:
        if any(regimen.amount for regimen in (*family.lead, family.unit)):
            span = _span_of_highest_exposure(family, candidates, steady, day)
            by_span.setdefault(span, []).append(family)
    parts = []
    for span, families in by_span.items():
        positions = np.sort(np.concatenate([family.positions for family in families]))
        renumbered = [
            dataclasses.replace(family, positions=positions.searchsorted(family.positions))
            for family in families
        ]
        parts.append((Candidates(renumbered, _placed(ceilings, span), candidates.planner), positions))
    return parts


def _span_of_highest_exposure(
    family: Family, candidates: Candidates, steady: bool, day: float
) -> WindowOrSteady:
    """Return the last cycle or day of a family's doses, or None for their steady state.

    Doses with no end and no sure steady state are followed for some days, and to the end of the target's windows.
    """
    planner = candidates.planner
    dosed = [regimen for regimen in (*family.lead, family.unit) if regimen.amount]
    first = min(map(planner.start, dosed))
    final = max(dosed, key=lambda regimen: last_dose(regimen, planner)[0])
    time, interval = last_dose(final, planner)
    period = final.period if final.every else day
    if time < math.inf:
        end = time + (interval or day)
    elif steady and len(planner.maintained(tuple(dosed))) == 1:
        return None
    else:
        start = planner.start(final)
        end = start + period * math.ceil(max(window_end(candidates) - start, _DAYS_AHEAD * day) / period)
    length = period * math.ceil(day / period - 1e-9)
    begin = max(first, end - length)
    return begin, max(end, begin + day)
