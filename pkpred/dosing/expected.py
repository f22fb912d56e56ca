"""The AUC, peak and trough that a regimen is expected to give, where its aim is judged."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from pkpred.dosing.candidates import group
from pkpred.dosing.criteria import Criterion
from pkpred.dosing.steady_windows import CachedWindow
from pkpred.dosing.sums import Untraceable
from pkpred.dosing.superposition import Superposition
from pkpred.dosing.target import Target
from pkpred.dosing.windows import AUC, PEAK, TROUGH, Spans, WindowedBranch
from pkpred.engine.planner import Plan, Planner
from pkpred.engine.plans import Plans
from pkpred.forecasting.scenario import Branch, Scenario
from pkpred.units import length_text, usual_span

EXPOSURES = ("auc", "peak", "trough")
EXPOSURE_COLUMNS = [name + end for name in EXPOSURES for end in ("", "_lower", "_upper")]
_QUANTILES = [0.5, 0.05, 0.95]
_UNBOUNDED = 1e100
_TARGETS = [Target(measure, above=0) for measure in ("average", "peak", "trough")]


def auc_length(scenario: Scenario, aim: Criterion) -> float:
    """Return the time that the table's AUC is scaled to: the aim's, or else a day, or 24 of an unknown unit."""
    if aim.target.measure == "auc" or (aim.span and aim.span[1] == np.inf):
        return aim.target.per or (aim.span[1] - aim.span[0] if aim.span else 0)
    return usual_span(scenario.batch.model.units.time)


def expected_exposures(scenario: Scenario, plans: Plans, aims: Sequence[Criterion]) -> np.ndarray:
    """Return the latent medians and 90% intervals (subjects, EXPOSURE_COLUMNS) under each subject's plan.

    A whole course has no trough.
    """
    spans = _spans(scenario, aims)
    windows = [
        _scaled(scenario, CachedWindow.of(scenario, branch, plans, spans), aims)
        for branch in _branches(scenario, aims[0])
    ]
    return _summarised(scenario, windows, aims[0])


def expected_of_each(scenario: Scenario, plans: Sequence[Plan], aim: Criterion) -> np.ndarray:
    """Return the latent medians and 90% intervals (plans, EXPOSURE_COLUMNS) under several plans of a lone subject."""
    spans = _spans(scenario, [aim])
    families = group(plans)
    windows = []
    for branch in _branches(scenario, aim):
        superposition = Superposition(scenario, branch, spans, _TARGETS)
        exposures: dict[int, np.ndarray] = {}
        for family in families:
            adds_up = family.adds_up(Planner(branch.cohort), steady=aim.span is None)
            if adds_up and len(family.sizes) >= superposition.fewest_traced:
                with suppress(Untraceable):
                    for members, summed in superposition.summed([family], traces=True):
                        positions = family.positions[members].tolist()
                        exposures |= zip(positions, _scaled(scenario, summed, [aim]), strict=True)
        for position in set(range(len(plans))) - set(exposures):
            windowed = CachedWindow.of(scenario, branch, [plans[position]], spans)
            exposures[position] = _scaled(scenario, windowed, [aim])[0]
        windows.append(np.vstack([exposures[position] for position in range(len(plans))])[None])
    return _summarised(scenario, windows, aim)


def _spans(scenario: Scenario, aims: Sequence[Criterion]) -> Spans:
    """Return each subject's window. For an aim at one time, it runs from the start of the regimens up to then."""
    return [
        aim.span and (aim.span[0] if aim.span[0] < aim.span[1] else start, aim.span[1])
        for aim, start in zip(aims, scenario.starts.tolist(), strict=True)
    ]


def _branches(scenario: Scenario, aim: Criterion) -> list[Branch]:
    """Return each model's branch, turned to the aim's output."""
    return [
        dataclasses.replace(branch, output=branch.cohort.model.output_index(aim.output))
        for branch in scenario.branches
    ]


def _is_course(aim: Criterion) -> bool:
    return aim.span is not None and aim.span[1] == np.inf


def _scaled(scenario: Scenario, windowed: WindowedBranch, aims: Sequence[Criterion]) -> np.ndarray:
    """Return a window's EXPOSURES (rows, 3, draws), with the AUC over the time that the table states."""
    window = windowed.window().take([AUC, PEAK, TROUGH], axis=1)
    if not _is_course(aims[0]):
        lengths = np.array([[auc_length(scenario, aim)] for aim in aims])
        window[:, 0] *= lengths / (windowed.last - windowed.first)
    return window.clip(max=_UNBOUNDED)


def _summarised(scenario: Scenario, windows: list[np.ndarray], aim: Criterion) -> np.ndarray:
    """Return rows of EXPOSURE_COLUMNS from each model's exposures."""
    quantiles = scenario.pooled(scenario.distributions("latent", "", windows)).quantile(_QUANTILES).value.T
    exposures = np.where(quantiles < _UNBOUNDED, quantiles, np.inf).reshape(-1, len(EXPOSURE_COLUMNS))
    if _is_course(aim):
        exposures[:, EXPOSURE_COLUMNS.index("trough") :] = np.nan
    return exposures


def exposures_text(scenario: Scenario, aim: Criterion) -> str:
    """Say what the exposures are, and in which units."""
    model = scenario.batch.model
    unit = model.output_named(aim.output).unit
    length = auc_length(scenario, aim)
    span = (
        f"per {length_text(length, model.units.time or 'units of time')}"
        if length < np.inf
        else "over the course"
    )
    area = model.units.area(unit)
    return (
        f"latent medians and 90% intervals{f' in {unit}' if unit else ''} where the aim is judged; "
        f"the AUC is {f'in {area}, ' if area else ''}{span}"
    )
