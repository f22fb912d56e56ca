"""What advice says first when its data are in doubt."""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np

from pkpred.display import sentence
from pkpred.errors import DOUBTS, Finding, Mend, PkpredError, worst_first
from pkpred.inference.batch import Batch
from pkpred.inference.drifting import with_drift
from pkpred.inference.fit import fit_subject
from pkpred.progress import progress
from pkpred.records import Records

_AS_IT_STANDS = "What follows takes the model and the records as they stand."


def worst_doubt(findings: Iterable[Finding]) -> Finding | None:
    """Return the finding that casts the most doubt on a subject's data or fit, if any does."""
    return next((finding for finding in worst_first(findings) if finding.code in DOUBTS), None)


def what_to_check(doubt: Finding) -> str:
    """Return "patient" for a doubt that the patient may have changed, and "data" for any other."""
    return "patient" if doubt.code in ("changed", "high_last_level") else "data"


def doubt_sentences(findings: Iterable[Finding], batch: Batch, advise: Callable[[Batch], str]) -> list[str]:
    """Word the worst doubt about a lone subject, and what ``advise`` says once its row is mended."""
    doubt = worst_doubt(findings)
    if doubt is None:
        return []
    doubted = what_to_check(doubt)
    sentences = [sentence(f"check the {doubted} first: " + (doubt.cause or doubt.message))]
    if doubted == "patient" and not any(model.drift.names for model in batch.models):
        supposing, drift = "Allowing for drift", "auto"
    elif doubt.mend:
        amount = doubt.mend.amount
        supposing, drift = "Without that level" if amount is None else f"If it was {amount:.10g}", None
    else:
        return [*sentences, _AS_IT_STANDS]
    if all(draws.qualities[0].fitted for draws in batch.members):
        try:
            records = _mended(batch.records, doubt.mend) if doubt.mend else batch.records
            with progress(None, " evaluations") as watch:
                refitted = fit_subject(
                    *with_drift(batch.models, drift), records, batch.members[0].seed, None, watch=watch
                )
            sentences.append(f"{supposing}, {advise(refitted)}.")
        except PkpredError as error:
            sentences.append(f"{supposing}, there is no advice: {error}.")
    return [*sentences, _AS_IT_STANDS]


def _mended(records: Records, mend: Mend) -> Records:
    """A slip in a dose may have been copied to other rows."""
    if mend.amount is None:
        return records.without_levels(np.arange(len(records)) == mend.row)
    return dataclasses.replace(
        records, amount=np.where(records.amount == records.amount[mend.row], mend.amount, records.amount)
    )
