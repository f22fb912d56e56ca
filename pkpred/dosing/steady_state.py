"""The steady state that a plan would reach if it were kept up."""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np

from pkpred.engine.cohort import Cohort
from pkpred.engine.planner import Plan, Planner
from pkpred.errors import PkpredError, hint
from pkpred.model import Model
from pkpred.model.equations import build_equations
from pkpred.model.graph import Source
from pkpred.records import Regimen
from pkpred.units import usual_span

_RUN_IN = 14  # occasions, and days, after which the occasion of a steady state counts as forgotten
_LONGEST_CYCLE = 60  # intervals, before regimens that run side by side repeat together
ASK_FOR_WINDOW = "give a window, such as " + hint("window", (72, 96))
NOT_WITH_ADHERENCE = "with uncertain adherence there is no steady state; " + ASK_FOR_WINDOW


@lru_cache(maxsize=32)
def reads_time(model: Model, inputs: tuple[str, ...]) -> bool:
    """Whether the latent curve depends on ``t``, when these names come from the draws."""
    equations = build_equations(model, inputs, interpolated=False)
    acting = [*(equations.named[name] for name in equations.roles), *equations.derivatives]
    return any(node.sources & Source.TIME for node in (*acting, *(out.value for out in equations.outputs)))


def check_timeless(model: Model, inputs: tuple[str, ...]) -> None:
    """The kernels would repeat the coming interval for ever, which is not where such a model ends up."""
    if reads_time(model, inputs):
        raise PkpredError(
            f"model {model.name} changes with the time t, so it has no steady state to judge a target at; "
            + ASK_FOR_WINDOW
        )


def _run_in(cohort: Cohort, cycle: float) -> float:
    """Whole cycles of doses, enough for fresh occasions' effects to replace those of the steady state's own."""
    occasions = cohort.model.occasion_every if cohort.compiled.occasion_effects else None
    if occasions != "dose" and not isinstance(occasions, float):
        return 0.0
    longest = max(usual_span(cohort.model.units.time), occasions if isinstance(occasions, float) else cycle)
    return math.ceil(_RUN_IN * longest / cycle - 1e-9) * cycle


def _cycle(intervals: Sequence[float], day: float) -> float:
    """The time after which doses at all of these intervals repeat."""
    if not intervals:
        return day
    cycle = intervals[0]
    for interval in intervals[1:]:
        ratio = Fraction(interval / cycle).limit_denominator(_LONGEST_CYCLE)
        if abs(ratio * cycle / interval - 1) > 1e-9:
            raise PkpredError(f"doses every {cycle:g} and every {interval:g} share no cycle; give a window")
        cycle *= ratio.numerator
    return cycle


def steady_rows(cohort: Cohort, plan: Plan, subject: int) -> tuple[np.ndarray, float, float]:
    """Rows that put a subject's plan at steady state under the last covariates, and one whole cycle of it."""
    model, records = cohort.model, cohort.records
    planner = Planner(cohort, subject)
    kept = planner.maintained(plan)
    if not kept and (not plan or any(regimen.amount for regimen in plan)):
        raise PkpredError(
            "a target at steady state needs a regimen that repeats; give it "
            + hint("every")
            + ", or give a window"
        )
    if len(kept) > 1 and not cohort.compiled.linear:
        raise PkpredError("regimens side by side have no simple steady state in this model; give a window")
    day = usual_span(model.units.time)
    cycle = _cycle([regimen.every for regimen in kept if regimen.every], day)
    starts = list(map(planner.start, kept or plan[:1]))
    shift = max(0.0, float(records.time[records.offsets[subject + 1] - 1]) - min(starts))
    occasions = model.occasion_every if cohort.compiled.occasion_effects else None
    if isinstance(occasions, float):  # doses keep their place in the occasion
        shift = math.ceil(shift / occasions) * occasions
    if not kept:  # without doses, the steady state is the one before any
        rows = planner.rows((Regimen(0, start=starts[0] + shift),))
        rows["evid"] = 4
        return rows, starts[0] + shift + day, starts[0] + shift + 2 * day
    regimens = [
        dataclasses.replace(regimen, start=start + shift, count=None, steady_state=True)
        for regimen, start in zip(kept, starts, strict=True)
    ]
    parts = [planner.rows((regimen,)) for regimen in sorted(regimens, key=planner.start)]
    rows = np.concatenate(parts) if len(parts) > 1 else parts[0]
    rows["steady"][1:] = 2 * (rows["steady"][1:] > 0)
    first = max(starts) + shift + _run_in(cohort, cycle)
    return rows, first, first + cycle
