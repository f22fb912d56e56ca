"""What advice says first when its data are in doubt."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pkpred.display import counted, sentence
from pkpred.engine.cohort import join
from pkpred.errors import DOUBTS, Finding, Mend, PkpredError, worst_first
from pkpred.inference.batch import Batch
from pkpred.inference.drifting import with_drift
from pkpred.inference.fit import fit_subject
from pkpred.inference.likelihood import Likelihood, prior_names
from pkpred.model import Model
from pkpred.progress import progress
from pkpred.records import Records

_UNFITTED = {
    "initial": "has only initial estimates, which were not fitted to any data",
    "invented": "is an example with invented values: do not dose a patient by it",
}
_AS_IT_STANDS = "What follows takes the model and the records as they stand."
_RECENT = 3  # levels that a second opinion rests on, where a fit of them all is slow


def worst_doubt(findings: Iterable[Finding]) -> Finding | None:
    """Return the finding that casts the most doubt on a subject's data or fit, if any does."""
    return next((finding for finding in worst_first(findings) if finding.code in DOUBTS), None)


def what_to_check(doubt: Finding) -> str:
    """Return "patient" for a doubt that the patient may have changed, and "data" for any other."""
    return "patient" if doubt.code in ("changed", "high_last_level") else "data"


def model_sentences(models: Sequence[Model]) -> list[str]:
    """Return a warning if one of the models was never fitted."""
    unfitted = [model for model in models if model.about.get("estimates") in _UNFITTED]
    return [f"Model {model.name} {_UNFITTED[model.about['estimates']]}." for model in unfitted[:1]]


def range_sentences(findings: Iterable[Finding]) -> list[str]:
    """Return a warning for each way in which the patient is unlike those that the model was studied in."""
    causes = dict.fromkeys(finding.cause for finding in findings if finding.code == "covariate_range")
    return [f"The model may not suit this patient: {cause}." for cause in causes if cause]


def doubt_sentences(
    findings: Iterable[Finding], batch: Batch, advise: Callable[[Batch], str] | None = None
) -> list[str]:
    """Word the worst doubt about a lone subject, and what ``advise`` says once its row is mended."""
    doubt = worst_doubt(findings)
    if doubt is None:
        return []
    cause = doubt.cause if advise and doubt.cause else doubt.message
    sentences = [sentence(f"check the {what_to_check(doubt)} first: " + cause)]
    if advise and all(draws.qualities[0].fitted for draws in batch.members):
        sentences += _second_opinion(doubt, batch, advise)
    return [*sentences, _AS_IT_STANDS]


def _second_opinion(doubt: Finding, batch: Batch, advise: Callable[[Batch], str]) -> list[str]:
    """Fit again as if the doubt were borne out, and word the advice then."""
    drifting = what_to_check(doubt) == "patient" and not any(model.drift.names for model in batch.models)
    if drifting:
        supposing = "Allowing for drift"
    elif doubt.mend:
        amount = doubt.mend.amount
        supposing = "Without that level" if amount is None else f"If it was {amount:.10g}"
    else:
        return []
    try:
        records = _mended(batch.records, doubt.mend) if doubt.mend else batch.records
        models, priors = with_drift(batch.models, "auto" if drifting else None)
        draws = None
        if any(Likelihood.of(join(model, records, prior_names(model))).is_slow for model in models):
            levels = np.flatnonzero(records.is_level)
            if drifting:  # the levels since the change stand in for the drift
                first_changed = levels[records.row[levels] == doubt.place.row].min(initial=levels[-1])
                levels = levels[levels >= first_changed]
                models, priors = with_drift(batch.models, None)
            draws = 1  # which stands for the fewest that a fit takes
            recent = levels[-_RECENT:]
            records = records.without_levels(~np.isin(np.arange(len(records)), recent))
            alone = f"the last {counted(len(recent), 'level')} alone"
            supposing = f"On {alone}" if drifting else f"{supposing}, and on {alone}"
        with progress(None, " evaluations") as watch:
            refitted = fit_subject(models, priors, records, batch.members[0].seed, draws, watch=watch)
        return [f"{supposing}, {advise(refitted)}."]
    except PkpredError as error:
        return [f"{supposing}, there is no advice: {error}."]


def _mended(records: Records, mend: Mend) -> Records:
    """Return the records without a doubted level, or with a doubted amount put right.

    A slip in a dose may have been copied, so every row with that amount changes.
    """
    if mend.amount is None:
        return records.without_levels(np.arange(len(records)) == mend.row)
    return dataclasses.replace(
        records, amount=np.where(records.amount == records.amount[mend.row], mend.amount, records.amount)
    )
