"""Covariates whose last value is a poor guess at their future: those that switch, and flags that have just changed."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pkpred.display import sentence
from pkpred.engine.changing import CovariateRule
from pkpred.engine.cohort import Cohort
from pkpred.engine.dose_covariates import Stated, dose_covariates, read_only_by_doses
from pkpred.errors import Finding, PkpredError, Place, RecordsError, at, hint
from pkpred.inference.batch import Batch
from pkpred.library import original_of
from pkpred.model import Model
from pkpred.model.equations import unbound_equations
from pkpred.model.graph import leaves
from pkpred.units import usual_span

_SESSION = 1 / 3  # of a day: the longest that a flag is on for, to be taken for a session


class Assumption(NamedTuple):
    """A covariate that is taken to keep its last ``value``. It had the ``other`` one until its ``change``, in words.

    It ``switches`` if it has gone and come back. If the records change it after the plan starts, its future is
    ``known_until`` some time; otherwise that is -inf.
    """

    name: str
    value: float
    other: float
    change: str
    place: Place
    switches: bool
    known_until: float

    @property
    def finding(self) -> Finding:
        """The finding by which a result reports this assumption."""
        return Finding(
            "assumed_covariate",
            at(self.place, f"{self.change}, and is taken to stay {self.value:g} for ever. " + self.remedy),
        )

    @property
    def remedy(self) -> str:
        """A sentence that tells the user how to state the covariate's future."""
        constant = "State one value with " + hint("supposed", {self.name: self.value})
        if {self.value, self.other} != {0, 1}:
            return constant
        sessions = {self.name: dict.fromkeys(("start", "every", "duration"), ...)}
        return constant + ", or sessions with " + hint("supposed", sessions)


def refuse_switching(assumptions: list[Assumption], what: str, until: float = np.inf) -> None:
    """Refuse a question, such as "advice", if a covariate switches and is not known ``until`` the end of it."""
    for assumption in assumptions:
        if assumption.switches and assumption.known_until < until:
            cause = f"{assumption.change}, so there is no {what} until its future is known. "
            raise RecordsError(at(assumption.place, cause + assumption.remedy))


def assumptions_of(cohort: Cohort, starts: np.ndarray, stated: Stated) -> Iterator[tuple[int, Assumption]]:
    """Yield each subject whose records cast doubt on a covariate that is not ``stated``. Plans begin at ``starts``."""
    records = cohort.records
    for name in _never_ending(cohort.model):
        yield from _left_on(cohort, name, stated)
    for name in acting_covariates(cohort.model):
        if cohort.model.covariates[name].sessions and name in cohort.compiled.covariates:
            yield from _without_sessions(cohort, name, stated)
    if len(cohort.contexts) == 1:
        return
    for name in acting_covariates(cohort.model):
        if name not in cohort.compiled.covariates:
            continue
        in_any_context = cohort.covariates[name].tolist()
        if not _may_switch(
            cohort.model, name, min(in_any_context), max(in_any_context)
        ) or name in dose_covariates(cohort):
            continue
        values = cohort.covariates[name][cohort.rows["context"]]
        is_read = records.is_current & (records.is_dose | (name not in read_only_by_doses(cohort.model)))
        least = np.minimum.reduceat(np.where(is_read, values, np.inf), records.offsets[:-1])
        most = np.maximum.reduceat(np.where(is_read, values, -np.inf), records.offsets[:-1])
        for subject in np.flatnonzero(_may_switch(cohort.model, name, least, most)).tolist():
            if name.upper() in stated[subject]:
                continue
            rows = np.arange(*records.offsets[subject : subject + 2])
            rows = rows[is_read[rows]]
            if assumption := _assumption(cohort, name, rows, values[rows], starts[subject]):
                yield subject, assumption


def _left_on(cohort: Cohort, name: str, stated: Stated) -> Iterator[tuple[int, Assumption]]:
    """Yield each subject for whom a flag that ought to end by itself is still on, and has no stated future."""
    records = cohort.records
    last_values = cohort.covariates_at(records.offsets[1:] - 1).get(name, np.empty(0))
    for subject, value in enumerate(last_values.tolist()):
        if value and name.upper() not in stated[subject]:
            change = f"{name} ends by itself in the library's model, but not in this copy of it"
            yield subject, Assumption(name, value, 0.0, change, Place(records.ids[subject]), False, -np.inf)


def _without_sessions(cohort: Cohort, name: str, stated: Stated) -> Iterator[tuple[int, Assumption]]:
    """Yield each subject for whom a covariate that comes in sessions never changes, and has no stated future."""
    records = cohort.records
    values = cohort.covariates[name][cohort.rows["context"]]
    last = values[records.offsets[1:] - 1]
    changes = records.any_row(values != last[records.subject_index])
    for subject in np.flatnonzero(~changes).tolist():
        if name.upper() not in stated[subject]:
            value = float(last[subject])
            change = f"{name} comes in sessions, but is {value:g} in all the records"
            place = Place(records.ids[subject])
            yield subject, Assumption(name, value, 1 - value, change, place, True, -np.inf)


@lru_cache(maxsize=32)
def _never_ending(model: Model) -> list[str]:
    """Return the flags that end in a library model and not in this copy of it, such as a stored one."""
    published = original_of(model).covariates
    return [
        name for name, covariate in model.covariates.items() if published[name].lasts and not covariate.lasts
    ]


def _may_switch(model: Model, name: str, least: Any, most: Any) -> Any:
    """Return whether a covariate that ranges so widely may be a code, as opposed to a measurement."""
    return (least < most) & (bool(model.covariates[name].values) | (2 * least <= most))


def _assumption(
    cohort: Cohort, name: str, rows: np.ndarray, values: np.ndarray, start: float
) -> Assumption | None:
    """Return what is assumed of a covariate with these ``values`` on one subject's ``rows``, if that is in doubt.

    A measurement may well go and come back, so one that is never 0 must change again to count as switching.
    A flag that is on for only the first hours shows records that began in a session.
    """
    records = cohort.records
    covariate = cohort.model.covariates[name]
    has_two_values = len(np.unique(values)) == 2
    is_coded = bool(covariate.values) or not values.all()
    states = values if covariate.values or has_two_values else values != 0
    changes = np.flatnonzero(states[1:] != states[:-1]) + 1
    if not len(changes):
        return None
    row = rows[changes[-1]]
    is_flag = bool(covariate.values) or (is_coded and has_two_values)
    returns = len(changes) >= len(np.unique(states)) + (not is_coded)
    is_brief = records.time[row] - records.time[rows[0]] <= _SESSION * usual_span(cohort.model.units.time)
    switches = not covariate.lasting and (
        covariate.sessions or returns or bool(is_flag and is_brief and values[-1] == 0)
    )
    if not (switches or (is_flag and records.time[row] <= start and _is_recent(cohort, row, start))):
        return None

    # The last value is trusted for as long as it has ever held between two changes, at the least.
    times = records.time[rows[changes]]
    spells = np.diff(times)[states[changes[:-1]] == states[-1]]
    known_until = -np.inf
    if times[-1] > start:
        known_until = max(times[-1] + min(spells, default=0), records.time[rows[-1]])
    other = float(values[changes[-1] - 1])
    when = records.time_text(times[-1], cohort.model.units.time, records.subject_index[row])
    change = f"changed from {other:g} to {values[changes[-1]]:g} at {when}"
    change = f"{name} switches in the records, and last {change}" if switches else f"{name} {change}"
    return Assumption(
        name, float(values[-1]), other, change, records.at(row, change).place, switches, float(known_until)
    )


@lru_cache(maxsize=32)
def acting_covariates(model: Model) -> list[str]:
    """Return the covariates that bear on a latent value, but for those that end by themselves or number occasions."""
    equations = unbound_equations(model)
    roles = [equations.named[name] for name in equations.roles]
    read = leaves([*roles, *equations.derivatives, *(output.value for output in equations.outputs)])
    return [
        name
        for name, covariate in model.covariates.items()
        if equations.named[name] in read
        and not (covariate.lasts or covariate.advances or name == model.occasion_every)
        and not (model.conventions.imported and name.startswith(("ROW_", "MAIN_")))
    ]


def _is_recent(cohort: Cohort, row: int, start: float) -> bool:
    """Return whether a row is within a day of the end of its subject's records, or of a plan that starts sooner."""
    records = cohort.records
    rows = slice(*records.offsets[records.subject_index[row] :][:2])
    ends = (records.time[rows] + records.addl[rows] * records.interval[rows])[records.is_current[rows]]
    return bool(records.time[row] >= min(start, ends.max()) - usual_span(cohort.model.units.time))


def assumption_sentences(
    assumptions: list[Assumption], batch: Batch, start: float, advise: Callable[[Batch], str] | None = None
) -> list[str]:
    """Word what a lone subject's advice assumes, and what ``advise`` says with the other value from ``start`` on."""
    sentences = []
    for assumption in assumptions:
        name = assumption.name
        sentences.append(
            sentence(f"{assumption.change}, and what follows takes it to stay {assumption.value:g}")
        )
        if advise is None or assumption.switches:
            continue
        rule = CovariateRule(name, assumption.other, int(batch.records.period[-1]), start)
        members = tuple(
            dataclasses.replace(draws, cohort=draws.cohort.with_rules([(rule,)]))
            if name in draws.cohort.compiled.covariates
            else draws
            for draws in batch.members
        )
        try:
            advice = advise(dataclasses.replace(batch, members=members))
        except PkpredError as error:
            advice = f"there is no advice: {error}"
        sentences.append(f"With {name} {assumption.other:g}, {advice}.")
    return sentences
