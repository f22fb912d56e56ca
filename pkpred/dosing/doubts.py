"""What advice says first when its data are in doubt."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from pkpred.errors import DOUBTS, Finding, Mend, PkpredError
from pkpred.inference.batch import Batch
from pkpred.inference.drifting import with_drift
from pkpred.inference.fit import fit_subject
from pkpred.progress import progress
from pkpred.records import Records

OF_THE_PATIENT = ("changed", "high_last_level")  # the other doubts are of the data
_AS_IT_STANDS = "What follows takes the model and the records as they stand."


def doubt_sentences(findings: Sequence[Finding], batch: Batch, advise: Callable[[Batch], str]) -> list[str]:
    """The worst doubt about a lone subject, and what ``advise`` says once its row is mended."""
    doubts = [finding for finding in findings if finding.code in DOUBTS]
    if not doubts:
        return []
    doubt = doubts[0]
    changed, message = doubt.code in OF_THE_PATIENT, str(doubt.message).partition(". To allow for that")[0]
    sentences = [
        ("Check the patient first: " if changed else "Check the data first: ")
        + message
        + ("" if message.endswith("?") else ".")
    ]
    if changed and not any(model.drift.names for model in batch.models):
        supposing, drift = "Allowing for drift", "auto"
    elif doubt.mend:
        supposing, drift = (
            "Without that level" if doubt.mend.amount is None else f"If it was {doubt.mend.amount:.10g}",
            None,
        )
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
