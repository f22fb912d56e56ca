"""Whether an output rises with the dose, as a concentration does, or falls, as an inhibited response does."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pkpred.dosing.candidates import Candidates
from pkpred.dosing.criteria import Criterion
from pkpred.dosing.lone_amount import LoneAmount
from pkpred.dosing.scaling import scales_with_doses
from pkpred.dosing.scoring import alike, score
from pkpred.dosing.target import Target
from pkpred.engine.plans import once_each
from pkpred.forecasting.scenario import Branch, Scenario
from pkpred.records import Regimen
from pkpred.units import usual_span

_DAYS = 7  # long enough for a delayed response to show, and too short for its rebound


def output_trends(scenario: Scenario, candidates: Sequence[Candidates], output: str | None) -> np.ndarray:
    """Return (subjects,) 1 where an output rises with the dose, -1 where it falls, and 0 where it does not move.

    Unless the model shows which, its average under the largest candidate is held against that under no more doses.
    """
    if all(_is_sure_to_rise(branch, output, scenario.starts) for branch in scenario.branches):
        return np.ones(len(candidates), int)
    length = _DAYS * usual_span(scenario.batch.model.units.time)
    pairs = once_each(candidates, lambda i: _none_and_most(candidates[i], output, scenario.starts[i], length))
    trends = np.zeros(len(candidates), int)
    for subjects in alike(pairs):
        without, under = score(scenario.pick(subjects), [pairs[i] for i in subjects]).mean.T
        trends[subjects] = (under > without).astype(int) - (under < without)
    return trends


def _is_sure_to_rise(branch: Branch, output: str | None, starts: np.ndarray) -> bool:
    """Say whether the model's equations show that an output rises with the dose."""
    model = branch.cohort.model
    compiled = branch.cohort.compiled
    number = model.output_index(output)
    if scales_with_doses(dataclasses.replace(branch, output=number)):
        return True
    states = {model.state_names[state] for state in compiled.outputs[number].states}
    if not (compiled.linear or (model.structure and states <= set(model.structure.states))):
        return False
    amount = LoneAmount.of(dataclasses.replace(branch, output=number), starts)
    return amount.direction > 0 if amount else compiled.outputs[number].proportional


def _none_and_most(candidates: Candidates, output: str | None, start: float, length: float) -> Candidates:
    """Return two candidates, no more doses and the highest dose rate, judged by their average over a ``length``."""
    most = candidates.plan(int(candidates.dose_rates.argmax()))
    first = min((candidates.planner.start(regimen) for regimen in most if regimen.amount), default=start)
    average = Criterion(Target("average", above=0), (first, first + length), output)
    stop = Regimen(0, start=float(start))
    return candidates.instead([(stop,), most], [average])
