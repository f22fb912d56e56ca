"""The tables of fitted subjects: their effects and parameters, their levels, and shrinkage."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pkpred.arguments import Arrays
from pkpred.engine.compiler import compile_model
from pkpred.inference.batch import Batch
from pkpred.inference.draws import Draws
from pkpred.inference.likelihood import prior_names
from pkpred.inference.named import last_parameters, named_draws
from pkpred.many.points import point_estimates
from pkpred.many.residuals import LEVEL_FIGURES, level_columns
from pkpred.many.subjects import BatchResults, Subjects
from pkpred.model import Model

ESTIMATES = ("mode", "mean", "sd")


class FitTables(NamedTuple):
    """The two tables of fitted subjects: one with a row for each subject, and one with a row for each level."""

    subjects: pd.DataFrame
    levels: pd.DataFrame


def tabulate(subjects: Subjects, estimate: str) -> FitTables:
    """Return the tables of some subjects, with one of `ESTIMATES`. Only the mode's has any figures of levels."""
    records = subjects.records
    count = len(records.ids)
    models = subjects.fitting.models
    figures: Arrays = defaultdict(lambda: np.full(count, np.nan))
    words = {name: np.full(count, "", object) for name in ("model", "estimate")}
    by_row = {"output": np.full(len(records), "", object)}
    by_row |= {name: np.full(len(records), np.nan) for name in ("TAD", *LEVEL_FIGURES)}

    def work(batch: Batch, positions: np.ndarray) -> BatchResults:
        findings = batch.findings(screen=not subjects.check)
        parts = []
        for group, kind, sample in _estimated(batch, estimate):
            at_levels = level_columns(sample) if estimate == "mode" else {}
            parts.append((positions[group], kind, sample, _figures(sample, estimate), at_levels))
        for group, kind, sample, columns, at_levels in parts:  # only now, since a subject may yet have failed
            for name, values in columns.items():
                figures[name][group] = values
            words["model"][group] = sample.cohort.model.name
            words["estimate"][group] = kind
            rows = np.arange(len(records))[records.rows_of(group)[0]]
            for name, values in at_levels.items():
                by_row[name][rows[records.is_level[rows]]] = values
        return BatchResults({}, findings)

    status = subjects.ask(work, {}, 1 if estimate == "mode" else len(models[0].parameters))
    if len(models) == 1:
        del words["model"]
    counts = np.add.reduceat(records.is_level, records.offsets[:-1], dtype=int)
    table = pd.DataFrame({"ID": subjects.ids, **figures, **words, "levels": counts, **status})
    return FitTables(table, _levels_table(subjects, by_row, status["failure"]))


def _estimated(batch: Batch, estimate: str) -> Iterator[tuple[np.ndarray, str, Draws]]:
    """Yield groups of subjects: their positions, the kind of their estimate, and its draws under their likeliest
    model.

    A mode is one draw, as in `point_estimates`. A mean or SD takes all the draws.
    """
    likeliest = batch.shares.argmax(axis=0)
    for member in np.unique(likeliest):
        subjects = np.flatnonzero(likeliest == member)
        sample = batch.members[member].pick(subjects)
        if estimate == "mode":
            yield from ((subjects[group], kind, points) for group, kind, points in point_estimates(sample))
        else:
            yield subjects, estimate, sample


@np.errstate(invalid="ignore")  # a parameter may be infinite, and then has no figure
def _figures(sample: Draws, estimate: str) -> Arrays:
    """Return (subjects,) the mean over the draws of each effect and parameter, or its SD."""
    weights = sample.weighting.weights
    figures = {}
    for name, values in (named_draws(sample) | last_parameters(sample)).items():
        deviations = values - values[:, :1]  # so that a constant comes out exactly
        shift = np.vecdot(deviations, weights)
        if estimate == "sd":
            figures[name] = np.sqrt(np.vecdot((deviations - shift[:, None]) ** 2, weights))
        else:
            figures[name] = values[:, 0] + shift
    return figures


def _levels_table(subjects: Subjects, by_row: Arrays, failures: np.ndarray) -> pd.DataFrame:
    records = subjects.records
    rows = np.flatnonzero(records.is_level)
    owners = records.subject_index[rows]
    times = records.time[rows]
    clock = {"clock": records.clock.times(times, records.clock.origins[owners])} if records.clock else {}
    return pd.DataFrame(
        {
            "ID": subjects.ids[owners],
            "row": records.row[rows],
            "output": by_row["output"][rows],
            "TIME": times,
            **clock,
            "TAD": by_row["TAD"][rows],
            "DV": records.level[rows],
            "CENS": records.censor[rows],
            **{name: by_row[name][rows] for name in LEVEL_FIGURES},
            "failure": failures[owners],
        }
    )


def joined(parts: Sequence[pd.DataFrame], models: Sequence[Model]) -> pd.DataFrame:
    """Return the subjects of several batches as one table, in an order of columns that no batching changes.

    A batch lacks the columns of occasions, and of models, that none of its subjects has.
    """
    table = pd.concat(parts, ignore_index=True)
    status = list(parts[0].loc[:, "model" if len(models) > 1 else "estimate" :])
    stems = [name for model in models for name in (*prior_names(model), *model.occasion.names)] + ["taken"]
    stems += [name for model in models for name in compile_model(model, prior_names(model)).parameter_names]

    def rank(name: str) -> tuple[int, int]:
        stem, _, number = name.partition("[")
        return stems.index(stem), int(number.strip("row ]") or 0)

    return table[["ID", *sorted(table.columns.difference(["ID", *status]), key=rank), *status]]


def shrinkage_table(model: Model, tables: FitTables) -> pd.DataFrame:
    """Return the table of `Fits.shrinkage`."""
    measured = tables.subjects[tables.subjects["levels"] > 0]
    stems = measured.columns.str.replace(r"\[\d+\]$", "", regex=True)
    spreads = [
        (name, "effect", measured.loc[:, stems == name].to_numpy(float).ravel(), variance**0.5)
        for effects in (model.random, model.occasion)
        for name, variance in zip(effects.names, np.diag(effects.omega), strict=True)
        if variance > 0 and name not in model.drift.names
    ]
    for output in model.outputs:
        residuals = tables.levels["IWRES"][tables.levels["output"] == output.name].to_numpy()
        spreads.append((output.name, "residual", residuals, _sd_of_residuals(output.error.terms.get("df"))))
    rows = []
    for name, kind, values, expected in spreads:
        present = pd.Series(values).dropna()
        rows.append(
            (name, kind, len(present), present.mean(), present.std(), expected, 1 - present.std() / expected)
        )
    return pd.DataFrame(rows, columns=["name", "kind", "count", "mean", "sd", "expected_sd", "shrinkage"])


def _sd_of_residuals(df: float | str | None) -> float:
    """Return the SD of a residual over its scale, which for a Student t is above 1; NaN if it has no one value."""
    if df is None:
        return 1.0
    return (df / (df - 2)) ** 0.5 if isinstance(df, float) and df > 2 else np.nan
