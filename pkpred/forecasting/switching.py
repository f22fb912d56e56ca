"""Covariates whose last value is a poor guess at their future: those that switch, and flags that have just changed."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pkpred.display import sentence
from pkpred.engine.changing import CovariateRule
from pkpred.engine.cohort import Cohort
from pkpred.engine.dose_covariates import Stated, dose_covariates, read_only_by_doses
from pkpred.errors import Finding, Message, PkpredError, RecordsError, hint
from pkpred.inference.batch import Batch
from pkpred.model import Model
from pkpred.model.equations import own_equations
from pkpred.model.graph import leaves
from pkpred.units import usual_span


class Assumption(NamedTuple):
    """A covariate that is taken to keep its last ``value``. It had the ``other`` one until its ``change``, in words.

    It ``switches`` if it has gone and come back. It ``is_charted`` if the records change it after the plan starts.
    """

    name: str
    value: float
    other: float
    change: Message
    switches: bool
    is_charted: bool

    @property
    def finding(self) -> Finding:
        """What a result says of it."""
        return Finding(
            "assumed_covariate",
            self.change + f", and is taken to stay {self.value:g} for ever. " + self._remedy,
        )

    def refusal(self, what: str) -> RecordsError:
        """Return the error for a question, such as "advice", that hangs on its future."""
        return RecordsError(
            self.change + f", so there is no {what} until its future is known. " + self._remedy
        )

    @property
    def _remedy(self) -> str:
        constant = "State one value with " + hint("supposed", {self.name: self.value})
        if {self.value, self.other} != {0, 1}:
            return constant
        sessions = {self.name: dict.fromkeys(("start", "every", "duration"), ...)}
        return constant + ", or sessions with " + hint("supposed", sessions)


def assumptions_of(cohort: Cohort, starts: np.ndarray, stated: Stated) -> Iterator[tuple[int, Assumption]]:
    """Yield each subject whose records cast doubt on a covariate that is not ``stated``. Plans begin at ``starts``."""
    if len(cohort.contexts) == 1:
        return
    records = cohort.records
    for name in _acting(cohort.model):
        if name not in cohort.compiled.covariates or name in dose_covariates(cohort):
            continue
        covariate = cohort.model.covariates[name]
        values = cohort.covariates[name][cohort.rows["context"]]
        states = values if covariate.values else values != 0
        if (states == states[0]).all():
            continue
        rows = np.flatnonzero(
            records.is_current & (records.is_dose | (name not in read_only_by_doses(cohort.model)))
        )
        subjects = records.subject_index[rows]
        changes = np.flatnonzero((states[rows[1:]] != states[rows[:-1]]) & (np.diff(subjects) == 0)) + 1
        for subject in np.unique(subjects[changes]).tolist():
            if name.upper() in stated[subject]:
                continue
            begin, end = np.searchsorted(subjects, [subject, subject + 1])
            changed = changes[slice(*np.searchsorted(changes, [begin, end]))]
            row = rows[changed[-1]]
            seen = set(values[rows[begin:end]].tolist())
            switches = not covariate.lasting and len(changed) >= len(set(states[rows[begin:end]].tolist()))
            is_charted = bool(records.time[row] > starts[subject])
            is_flag = bool(covariate.values) or seen == {0, 1}
            if switches or (is_flag and not is_charted and _is_recent(cohort, row, starts[subject])):
                value = float(values[rows[end - 1]])
                other = float(values[rows[changed[-1] - 1]])
                when = records.time_text(records.time[row], cohort.model.units.time, subject)
                change = f"changed from {other:g} to {values[row]:g} at {when}"
                change = (
                    f"{name} switches in the records, and last {change}" if switches else f"{name} {change}"
                )
                yield subject, Assumption(name, value, other, records.at(row, change), switches, is_charted)


@lru_cache(maxsize=32)
def _acting(model: Model) -> list[str]:
    """Return the covariates that bear on a latent value, but for those that end by themselves or number occasions."""
    equations = own_equations(model)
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
    later = slice(*records.offsets[records.subject_index[row] :][:2])
    ends = (records.time[later] + records.addl[later] * records.interval[later])[records.is_current[later]]
    return bool(records.time[row] >= min(start, ends.max()) - usual_span(cohort.model.units.time))


def assumption_sentences(
    assumptions: list[Assumption], batch: Batch, start: float, advise: Callable[[Batch], str] | None = None
) -> list[str]:
    """Word what a lone subject's advice assumes, and what ``advise`` says with the other value from ``start`` on."""
    sentences = []
    for assumption in assumptions:
        name = assumption.name
        change = assumption.change.parts[-1]
        sentences.append(sentence(f"{change}, and what follows takes it to stay {assumption.value:g}"))
        if advise is None or assumption.is_charted:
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
