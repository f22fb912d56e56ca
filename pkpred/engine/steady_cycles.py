"""Steady states of anything but one dose at one interval under constant covariates.

The kernels settle one repeated dose. For more, the planner marks the dose at which the steady state holds. The events
of one common cycle from there, doses and changes of covariates alike, are what `run_in.py` repeats into the past.
"""

import itertools
import math
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.cohort import Cohort
from pkpred.errors import PkpredError, Place, RecordsError, at
from pkpred.model import Model
from pkpred.model.equations import build_equations
from pkpred.model.graph import Source

# A planned row with this code for SS is the first dose of such a steady state. Every row of the steady state has the
# length of the common cycle as its level, which the kernels do not read of planned rows.
STEADY_CYCLE = 3
_LONGEST_CYCLE = 60  # periods, before two that differ repeat together
_LEAD_UP = "give the doses that lead up to it"


class SteadyCycle(NamedTuple):
    """The ``events`` that repeat every ``period``, from a change of context at the time of the steady state."""

    events: np.ndarray
    period: float


def common_period(periods: Iterable[float]) -> float:
    """Return the time after which things with all of these periods repeat together."""
    common, *others = periods
    for period in others:
        ratio = Fraction(max(period, common) / min(period, common)).limit_denominator(_LONGEST_CYCLE)
        if abs(ratio * min(period, common) / max(period, common) - 1) > 1e-9:
            raise PkpredError(
                f"what repeats every {common:g} and what repeats every {period:g} share no cycle, so there is no "
                "steady state; give a window"
            )
        common = max(period, common) * ratio.denominator
    return common


@lru_cache(maxsize=32)
def reads_time(model: Model, inputs: tuple[str, ...]) -> bool:
    """Say whether the latent curve depends on ``t``, when these names come from the draws."""
    equations = build_equations(model, inputs, interpolated=False)
    acting = [*(equations.named[name] for name in equations.roles), *equations.derivatives]
    return any(node.sources & Source.TIME for node in (*acting, *(out.value for out in equations.outputs)))


def cycle_spans(cohort: Cohort, planned: np.ndarray) -> np.ndarray:
    """Return each subject's time of steady state, and the start and end of the first cycle that is like all later ones.

    The result is (subjects, 3), with zeros for a subject whose plan has no mark.
    """
    marks = planned[planned["steady"] == STEADY_CYCLE]
    if len(np.unique(marks["subject"])) < len(marks):
        raise RecordsError(f"regimen: only one cycle of a plan can start at steady state; {_LEAD_UP}")
    if reads_time(cohort.model, cohort.compiled.inputs):
        raise PkpredError(
            f"model {cohort.model.name} changes with the time t, so a cycle has no steady state; {_LEAD_UP}"
        )
    spans = np.zeros((len(cohort.records.ids), 3))
    subjects = range(len(spans)) if marks["subject"][0] < 0 else marks["subject"].tolist()
    for subject, mark in zip(subjects, itertools.cycle(marks)):
        start = mark["time"]
        period = mark["level"]
        passed = math.ceil(max(cohort.rhythm(subject).since - start, 0) / period)
        spans[subject] = start, start + passed * period, start + (passed + 1) * period
    _check_covariates(cohort, spans[:, 0], spans[:, 2])
    return spans


def _check_covariates(cohort: Cohort, starts: np.ndarray, ends: np.ndarray) -> None:
    """Refuse a change in the first cycle that happens only once, since the past would have it in every cycle."""
    records = cohort.records
    subjects = records.subject_index[1:]
    changes = (np.diff(cohort.rows["context"]) != 0) & (np.diff(records.subject_index) == 0)
    begins = records.time[1:] if cohort.model.covariate_carry == "forward" else records.time[:-1]
    inside = records.is_current[1:] & (records.time[1:] > starts[subjects]) & (begins < ends[subjects])
    for subject in subjects[changes & inside][:1]:
        cause = f"a covariate changes within the first cycle of the steady state; {_LEAD_UP}"
        raise RecordsError(at(Place(records.ids[subject]), cause))


def kept_up(planned: np.ndarray) -> np.ndarray:
    """Return only the rows of the steady states, without an end. A constant infusion is given anew in each cycle."""
    rows = planned[np.isfinite(planned["level"])]
    is_constant = rows["interval"] == 0
    rows["interval"][is_constant] = rows["level"][is_constant]
    rows["amount"][is_constant] = (rows["rate"] * rows["level"])[is_constant]
    rows["evid"] = 1
    rows["count"] = rows["stop"] = math.inf
    return rows


def find_mark(events: np.ndarray) -> int | None:
    """Return the position of the marked steady state among one subject's events."""
    marks = np.flatnonzero((events["kind"] == kernels.Kind.STEADY) & (events["slot"] == STEADY_CYCLE))
    return int(marks[0]) if len(marks) else None


def first_cycle(events: np.ndarray, mark: np.void, period: float, contexts_before: int) -> SteadyCycle:
    """Cut a cycle from a subject's events, in which the output is asked for at both its ends, and move it to ``mark``.

    As in the kernels' own steady state, the occasion of the mark has always held.
    """
    begin, end = np.flatnonzero(events["kind"] == kernels.Kind.OUTPUT)
    cycle = events[begin:end].copy()
    cycle["time"] += mark["time"] - cycle["time"][0]
    cycle["kind"][0] = kernels.Kind.CONTEXT
    cycle["slot"] = -1
    cycle["context"] += contexts_before
    cycle["occasion"] = mark["occasion"]
    cycle["day"] = mark["day"]
    return SteadyCycle(cycle, period)
