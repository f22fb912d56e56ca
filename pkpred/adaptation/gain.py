"""What adapting gains in the forecasts of patients that it did not learn from."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pkpred.adaptation.learning import adopted_moves
from pkpred.adaptation.patients import Advance, LocalPatients
from pkpred.display import counted
from pkpred.engine import random
from pkpred.forecasting.estimate import Estimate
from pkpred.many.evaluation import evaluate
from pkpred.running.execution import Execution

_FOLDS = 5


def cross_validated_gain(
    patients: LocalPatients, start: np.ndarray, execution: Execution, advance: Advance
) -> Estimate:
    """Return the change in CRPS as a share of the source's, with a standard error whose unit is the patient.

    Outputs have units of their own, so each has its own share, and counts by its number of levels.
    """
    scores = pd.concat(_held_out_scores(patients, start, execution, advance)).dropna()
    label = f"cross-validated change in the CRPS of {counted(len(scores), 'level')}, as a share"
    if scores["ID"].nunique() < 2:
        return Estimate(np.nan, np.nan, label)
    by_output = scores.groupby("output")
    source = by_output["source"].transform("mean")
    adapted = by_output["adapted"].transform("mean")
    change = (adapted / source).mean() - 1
    influences = (scores["adapted"] - adapted / source * scores["source"]) / source / len(scores)
    by_patient = influences.groupby(scores["ID"]).sum()
    error = by_patient.std() * np.sqrt(len(by_patient))
    return Estimate(float(change), float(error), label)


def describe_gain(gain: Estimate) -> str:
    """Return the gain in words."""
    if np.isnan(gain.value):
        return "the change in CRPS is not known, since too few subjects have a level that is not censored"
    return (
        f"in cross-validation, the error of forecasts (CRPS) changes by {gain.value:+.1%} ± {gain.mcse:.1%}"
    )


def _held_out_scores(
    patients: LocalPatients, start: np.ndarray, execution: Execution, advance: Advance
) -> Iterator[pd.DataFrame]:
    """Yield the CRPS of each level under the source, and under a model that was adapted to the other folds."""
    movable = patients.movable
    order = np.argsort(random.keys(patients.seed, "folds", patients.records.ids))
    for fold in range(min(_FOLDS, len(order))):
        held_out = np.sort(order[fold::_FOLDS])
        others = patients.pick(np.setdiff1d(order, held_out))
        estimate = others.estimate(start, execution, advance, least=1)
        models = {"source": movable.source, "adapted": movable.model(adopted_moves(movable, estimate))}
        for output in movable.outputs:
            table = evaluate(
                models,
                patients.records.pick(held_out),
                patients.seed,
                execution.workers,
                output=movable.source.outputs[output].name,
                draws=patients.draws,
                progress=False,
            ).table()
            source = table[table["model"] == "source"]
            adapted = table[table["model"] == "adapted"]
            yield pd.DataFrame(
                {
                    "ID": source["ID"].astype(str).to_numpy(),
                    "output": output,
                    "source": source["crps"].to_numpy(),
                    "adapted": adapted["crps"].to_numpy(),
                }
            )
        advance(len(held_out))
