"""`adapt`, which fits a published model to local patients, and the `Adaptation` that it returns."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pkpred.adaptation.gain import cross_validated_gain, describe_gain
from pkpred.adaptation.learning import LocalEstimate, adopted_moves
from pkpred.adaptation.moves import Movable
from pkpred.adaptation.patients import LEAST_PATIENTS, Advance, LocalPatients
from pkpred.adaptation.statistics import check_residuals
from pkpred.adaptation.table import COVERAGE, table_of_moves
from pkpred.display import Display, Displayed, counted, safe_to_print
from pkpred.engine import random
from pkpred.engine.model_units import in_model_units
from pkpred.errors import Finding, Message, ModelError, PkpredError, Place, at
from pkpred.forecasting.estimate import Estimate
from pkpred.inference.samplers import resolve_draws
from pkpred.library import ADAPTED, ModelLike, as_models
from pkpred.model import Model
from pkpred.progress import progress as progress_bar
from pkpred.reading import RecordsLike
from pkpred.records import Records
from pkpred.running.batches import check_columns, id_column
from pkpred.running.execution import Execution, ExecutorLike

# A shift in SDs, and a factor on an SD, that a slip in the records explains as well as another population does.
_FAR_SHIFT = 3.5
_FAR_FACTOR = 4.0
_MOST_NAMED = 5  # subjects that are left out and get a finding each


@dataclass(frozen=True, eq=False, repr=False)
class Adaptation(Displayed):
    """A model that `adapt` has fitted to local patients, with what moved and what that gains.

    Attributes
    ----------
    model : an ordinary model, which holds nothing of any patient.
    table : a row for the mean and the SD of each effect, and for the factor on each residual. ``source`` and
        ``adapted`` are the values in the two models. ``local`` is what the local patients say by themselves, and
        ``lower`` and ``upper`` are its 90% interval.
    left_out : the ``ID`` of each subject that nothing was learnt from, with the ``reason``.
    """

    model: Model
    table: pd.DataFrame
    left_out: pd.DataFrame
    findings: Sequence[Finding]
    conditions: Mapping[str, str]
    _patients: LocalPatients
    _local_moves: np.ndarray
    _execution: Execution

    @property
    def seed(self) -> int:
        """The seed that repeats this result."""
        return self._patients.seed

    @cached_property
    def gain(self) -> Estimate:
        """The cross-validated change in CRPS: -0.2 means that the errors of forecasts are 20% smaller.

        Each level is forecast from the patient's earlier ones, under the source and under a model that was adapted
        to other patients. The ``mcse`` is the standard error over patients. It is worked out when first read.
        """
        with _one_progress_bar(self._execution) as (execution, advance):
            return cross_validated_gain(self._patients, self._local_moves, execution, advance)

    def display(self) -> Display:
        conditions = {"gain": describe_gain(self.gain), **self.conditions}
        return Display(f"Model {self.model.name}", self.table, conditions, self.findings)

    def to_plain(self) -> dict[str, Any]:
        """Return the result as plain data that JSON can hold."""
        return {
            "model": self.model.to_dict(),
            "table": self.table.to_dict("list"),
            "left_out": self.left_out.to_dict("list"),
            "findings": [[finding.code, finding.message] for finding in self.findings],
            "conditions": self.conditions,
            "patients": self._patients.to_plain(),
            "local_moves": self._local_moves.tolist(),
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Adaptation":
        """Return the result that `to_plain` took apart."""
        return cls(
            Model.from_dict(plain["model"]),
            pd.DataFrame(plain["table"]),
            safe_to_print(pd.DataFrame(plain["left_out"])),
            tuple(Finding(*finding) for finding in plain["findings"]),
            plain["conditions"],
            LocalPatients.from_plain(plain["patients"]),
            np.array(plain["local_moves"]),
            Execution.of(None, None, None, None),
        )


def adapt(
    model: ModelLike,
    records: RecordsLike,
    seed: int | None = None,
    *,
    threads: int | None = None,
    executor: ExecutorLike | None = None,
    draws: int | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Adaptation:
    """Fit a model to local patients, as far as their levels give evidence for it.

    The means and SDs of the random effects, the SDs between occasions and the size of each residual may move.
    Everything else stays, with the model's targets, usual doses and limits. A subject who cannot be fitted, or whose
    levels are far from all the others', is left out and reported. The options are those of `forecast_many`.

    Raises
    ------
    ModelError
        For a mixture, support points, a model with the uncertainty of its estimates, or a list of models.
    FitError
        If the levels are so far from the model that a wrong unit is the likely cause.
    """
    execution = Execution.of(threads, executor, batch_size, progress)
    seed = random.resolve_seed(seed)
    source, *others = as_models(model)
    if others:
        raise ModelError("adapt takes one model; adapt each, and then average the adapted models")
    movable = Movable.of(source)
    records = in_model_units(source, records)
    check_columns(source, records)
    check_residuals(source, records)
    measured = np.flatnonzero(records.any_row(records.is_level))
    if len(measured) < LEAST_PATIENTS:
        raise PkpredError(
            f"the records have {counted(len(measured), 'subject')} with levels, and adapting needs {LEAST_PATIENTS}"
        )
    patients = LocalPatients(movable, records, seed, resolve_draws(source, draws)).pick(measured)
    with _one_progress_bar(execution) as (without_bar, advance):
        estimate = patients.estimate(movable.by_part([0.0] * 4), without_bar, advance)
    adopted = adopted_moves(movable, estimate)
    reasons = _reasons_for_leaving_out(patients.records, estimate)
    used = patients.pick(estimate.used).as_stored()
    conditions = {
        "source": source.name,
        "learnt from": f"{len(estimate.used):,} of {counted(len(records.ids), 'subject')}, "
        f"with {counted(int(used.records.is_level.sum()), 'level')}",
        "lower, upper": f"the {COVERAGE:.0%} interval of the local value",
        "seed": str(seed),
    }
    return Adaptation(
        _adapted_model(movable, adopted, len(estimate.used)),
        table_of_moves(movable, estimate, adopted),
        _left_out(records, measured, reasons),
        (*records.findings, *_findings(movable, adopted, reasons)),
        conditions,
        used,
        estimate.moves,
        # An executor may have closed by the time that the gain is read.
        Execution.of(threads if executor is None else None, None, batch_size, progress),
    )


@contextmanager
def _one_progress_bar(execution: Execution) -> Iterator[tuple[Execution, Advance]]:
    """Show one progress bar for all the rounds of fits, whose number is not known.

    Yields an execution that shows no bar of its own, and the function that advances this one.
    """
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        show(done, None)

    with progress_bar(execution.progress, " fits") as show:
        yield dataclasses.replace(execution, progress=False), advance


def _adapted_model(movable: Movable, moves: np.ndarray, patients: int) -> Model:
    """Return the source after these moves, renamed, and described as adapted to ``patients`` patients."""
    source = movable.source
    account = f"Adapted from {source.name} to {patients:,} local patients"
    description = ". ".join(filter(None, [source.about.get("description", "").rstrip(". "), account]))
    return Model.from_dict(movable.spec(moves) | {"name": source.name + ADAPTED, "description": description})


def _reasons_for_leaving_out(records: Records, estimate: LocalEstimate) -> dict[int, Message]:
    """Return why each subject that has levels was not used, by position, in words that name the subject."""
    reasons = {subject: error.message for subject, error in estimate.failures.items()}
    implausible = (
        "the levels are implausible beside the other subjects'. Check their values and times, and the doses"
    )
    reasons |= dict.fromkeys(estimate.outliers.tolist(), Message(implausible))
    return {
        subject: reason if reason.place.subject is not None else at(Place(records.ids[subject]), reason)
        for subject, reason in sorted(reasons.items())
    }


def _left_out(records: Records, measured: np.ndarray, reasons: Mapping[int, Message]) -> pd.DataFrame:
    """Return the table of the subjects that were not used. ``reasons`` is keyed by position in ``measured``."""
    texts = np.full(len(records.ids), "no levels", object)
    texts[measured] = [str(reasons.get(subject, "")) for subject in range(len(measured))]
    table = pd.DataFrame({"ID": id_column(records.ids), "reason": texts})
    return safe_to_print(table[texts != ""].reset_index(drop=True))


def _findings(movable: Movable, moves: np.ndarray, reasons: Mapping[int, Message]) -> Iterator[Finding]:
    """Yield the findings about subjects that were left out, and about moves so large that a slip may explain them."""
    for reason in list(reasons.values())[:_MOST_NAMED]:
        yield Finding("left_out", reason)
    if len(reasons) > _MOST_NAMED:
        yield Finding(
            "left_out", f"and {counted(len(reasons) - _MOST_NAMED, 'more subject')}, listed in left_out"
        )
    if (np.abs(moves) > movable.by_part([_FAR_SHIFT, *[np.log(_FAR_FACTOR)] * 3])).any():
        yield Finding(
            "far_from_source",
            f"a mean moved by more than {_FAR_SHIFT:g} SDs, or an SD more than {_FAR_FACTOR:g}-fold. "
            "Check the units of the doses, levels and covariates before you take that for a real difference",
        )
