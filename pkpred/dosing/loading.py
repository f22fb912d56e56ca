"""The loading dose of a patient with no doses yet, before the regimen that suits the steady state."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from pkpred.dosing.candidates import loading_dose, size_of
from pkpred.dosing.choice import Choice
from pkpred.dosing.scoring import ABOVE, WITHIN
from pkpred.dosing.search import Search
from pkpred.dosing.target import Target
from pkpred.engine.cohort import Cohort
from pkpred.engine.plans import once_each
from pkpred.errors import PkpredError, Place, at, hint
from pkpred.records import Records, Regimen
from pkpred.records.cycles import doses_within, time_to_dose

NOT_AT_STEADY_STATE = " makes no difference at steady state; give a window, such as " + hint(
    "window_from_start", (0, 24)
)
_NEARLY = 0.9  # of the best probability


def has_no_doses(records: Records) -> np.ndarray:
    """Mark the subjects who have had no dose since their clock last started."""
    return ~records.any_row(
        records.is_dose & records.is_current & ((records.amount > 0) | (records.rate > 0))
    )


def loads_for(search: Search, cohort: Cohort, is_new: np.ndarray) -> list[Search]:
    """Return each subject's search. Only one who ``is_new`` gets the model's loading doses.

    Those are sized for an empty patient, and a window would pick one even at a high level.
    """
    if search.must_load and search.first_loads and not is_new.all():
        place = Place(cohort.records.ids[is_new.argmin()])
        raise PkpredError(at(place, "after earlier doses, a loading dose" + NOT_AT_STEADY_STATE))
    searches = search.for_subjects(cohort)
    keys = [
        (usual, bool(usual.loading) and not (new or search.must_load))
        for usual, new in zip(searches, is_new, strict=True)
    ]
    return once_each(
        keys, lambda i: dataclasses.replace(searches[i], loading=()) if keys[i][1] else searches[i]
    )


def first_day_target(
    target: Target,
    ceilings: Sequence[Target],
    regimen: Regimen,
    day: float,
    direction: Callable[[Target], int],
) -> Target:
    """Return a target at steady state as it applies to the whole intervals of a regimen that cover its first day.

    Its limits on too much drug stay, by each one's ``direction``, and those on exposure join them. No limit on too
    little binds, since none may be within reach yet.
    """
    length = time_to_dose(regimen.every, doses_within(regimen.every, day)) if regimen.every else day
    upper_limits = [
        limit for limit in (*target.constraints, *ceilings) if _bounds_only_too_much(limit, direction(limit))
    ]
    return dataclasses.replace(
        _for_first_doses(target),
        window=(0.0, length),
        from_start=True,
        at_least=None,
        shortest_interval=False,
        longest_interval=False,
        constraints=list(map(_for_first_doses, upper_limits)),
    )


def _bounds_only_too_much(limit: Target, direction: int) -> bool:
    """Say whether a limit guards only against too much drug, given the ``direction`` of its measure with the dose."""
    is_sought = limit.at_most is None
    end_against_too_little = limit.above if is_sought == (direction > 0) else limit.below
    return direction != 0 and end_against_too_little is None


def _for_first_doses(target: Target) -> Target:
    """Return a target with no window. A trough becomes the last level, since the curve begins at 0."""
    if target.measure == "trough":
        target = dataclasses.replace(target, measure="latent", at="end")
    return dataclasses.replace(target, window=None)


def loading_search(search: Search, regimen: Regimen) -> Search:
    """Return the search for one of its regimens, alone and after each loading dose."""
    size = np.array([size_of(regimen)])
    none = np.empty(0)
    search = dataclasses.replace(
        search, loading=search.first_loads, amounts=none, amount_cycles=(), rates=none
    )
    if regimen.every is None:
        return dataclasses.replace(search, rates=size, intervals=[])
    routes = [{"duration": regimen.duration or 0.0}] if search.routes else []
    search = dataclasses.replace(search, intervals=[regimen.every], routes=routes)
    if isinstance(regimen.amount, tuple):
        return dataclasses.replace(search, amount_cycles=(regimen.amount,))
    return dataclasses.replace(search, amounts=size)


def least_that_serves(choice: Choice, subject: int) -> int | None:
    """Return the allowed candidate with the least loading dose that does nearly as well as the best over the first day.

    The probability is flat near its top, where a larger dose buys little but risk.
    """
    best = choice.best[subject]
    p = choice.scores.p[subject, :, 0, WITHIN]
    if best is None or choice.target.enough is not None or not p[best]:
        return best
    serving = np.flatnonzero(choice.allowed[subject] & (p >= _NEARLY * p[best])).tolist()
    return min(serving, key=lambda position: loading_dose(choice.candidates[subject].plan(position)))


def loading_sentences(choice: Choice, subject: int) -> list[str]:
    """Say what the loading dose of a choice over the first day does, and its risk; or that none is advised."""
    candidates = choice.candidates[subject]
    best = least_that_serves(choice, subject)
    if best is None or not loading_dose(candidates.plan(best)):
        return ["No loading dose does much better within the limits."] if len(candidates) > 1 else []
    p = choice.scores.p[subject, :, 0]
    event = candidates.criteria[0].event(choice.scenario.batch.records, subject)
    is_capped = choice.target.below is not None and choice.direction(subject, choice.target) > 0
    above = f", and {p[best, ABOVE]:.2f} above the range" if is_capped else ""
    return [
        f"With the loading dose, P({event}) = {p[best, WITHIN]:.2f}{above}; without, it is {p[0, WITHIN]:.2f}."
    ]
