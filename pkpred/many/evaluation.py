"""Sequential evaluation on real data: each level is forecast from those before it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.arguments import Arrays
from pkpred.engine import random
from pkpred.engine.cohort import join
from pkpred.engine.model_units import in_model_units
from pkpred.errors import PkpredError, hint
from pkpred.forecasting.predictions import Predictions
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.batch import Batch
from pkpred.inference.drifting import with_drift
from pkpred.inference.fit import GroupResult, isolating
from pkpred.inference.likelihood import prior_names
from pkpred.inference.mode import find_modes
from pkpred.library import ModelLike, as_model
from pkpred.many.pasts import Pasts, carried_on, earlier_levels
from pkpred.model import Model
from pkpred.reading import RecordsLike, as_records
from pkpred.records import Records
from pkpred.running.batches import Fitting, check_columns, fill, id_column
from pkpred.running.execution import Execution, ExecutorLike, Job
from pkpred.running.results import Results
from pkpred.running.scores import FORECAST_COLUMNS, score_measured
from pkpred.running.store import Folder, Store, folder_seed, make_manifest, records_digest

_LEVELS_AT_ONCE = 256  # each takes a copy of its subject's earlier rows
# A fit may be reweighted for this many later levels, but never for more than it was fitted to.
# For fewer than the least, new fits cost no more.
_FEWEST_CARRIED_ON = 5
_MOST_CARRIED_ON = 24


@dataclass(frozen=True)
class Modes:
    """A stand-in for a `Fitting` that gives each subject its posterior mode as its only draw."""

    models: tuple[Model]
    seed: int

    @classmethod
    def of(cls, name: str, model: Model, seed: int, drift: Any) -> "Modes":
        drifting = with_drift([model], drift)[0]
        if len(drifting) > 1 or model.support.names:
            what = "a prior of support points" if model.support.names else "an average over drifts"
            raise PkpredError(f"model {name}: {what} has no mode; leave out " + hint("mode"))
        return cls((drifting[0],), seed)

    def each_batch(
        self, records: Records, work: Callable[[Batch, np.ndarray], Arrays]
    ) -> Iterator[GroupResult[Arrays]]:
        return isolating(
            lambda positions: work(Batch.of(find_modes(self.models[0], records.pick(positions))), positions),
            np.arange(len(records.ids)),
        )


def evaluate(
    models: ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike],
    records: RecordsLike,
    seed: int | None = None,
    threads: int | None = None,
    executor: ExecutorLike | None = None,
    *,
    folder: Folder | None = None,
    output: str | None = None,
    draws: int | None = None,
    drift: float | str | None = None,
    mode: bool = False,
    average: bool = False,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Results:
    """Forecast each measured level from the subject's levels at earlier times, and score the forecast.

    ``models`` is one model, a list, or a dict by name; a model may be a library name, a path or a dict.
    ``mode`` adds for each model the entry "NAME (mode)", which forecasts from the posterior mode alone.
    ``average`` adds the entry "average": the models weighted, for each level, by their evidence before it.
    ``folder`` is as in `run_study`, and the other arguments as in `forecast_many`. A row of the results is
    one level under one model, and its ``earlier`` counts the levels that the forecast had.
    """
    execution = Execution.of(threads, executor, batch_size, progress)
    seed = folder_seed(folder, seed)
    named = _models_by_name(models)
    records = as_records(records, [name for model in named.values() for name in model.needed_columns])
    if np.isnan(records.level).all():
        raise PkpredError("the records have no levels to forecast")
    fittings = {name: Fitting.of([model], seed, draws, drift) for name, model in named.items()}
    entries: dict[str, Fitting | Modes] = dict(fittings)
    if mode:
        entries |= {f"{name} (mode)": Modes.of(name, model, seed, drift) for name, model in named.items()}
    if average:
        if len(named) < 2:
            raise PkpredError(
                "an average needs two models or more; give more, or leave out " + hint("average")
            )
        entries["average"] = Fitting.of(list(named.values()), seed, draws, drift)
    if len(entries) < len(named) * (2 if mode else 1) + bool(average):
        raise PkpredError(
            "a model has the name of an entry that is added; give it another, in a dict by name"
        )
    for model in named.values():
        check_columns(model, in_model_units(model, records))
    units = {(m.units.time, m.outputs[m.output_index(output)].unit) for m in named.values()}
    if len(units) > 1:
        listed_units = " and ".join(sorted(", ".join(pair) for pair in units))
        raise PkpredError(f"the models' units differ ({listed_units}), so their scores cannot be compared")
    ids = id_column(records.ids)
    job = Job(
        len(ids), 128, lambda a, b: partial(_evaluate_batch, entries, output, records.select(a, b), ids[a:b])
    )
    definition = {
        "models": {name: model.to_dict() for name, model in named.items()},
        "seed": str(seed),
        "draws": [fitting.draws[0] for fitting in fittings.values()],
        "drift": drift,
        "output": output,
        **({"entries": list(entries)} if mode or average else {}),
        "records": records_digest(records, named.values()),
    }
    manifest = make_manifest("evaluation", len(ids), definition)
    if folder is None:
        return Results(manifest, execution.collect(job))
    with Store.claim(folder, manifest) as store:
        store.fill(job, execution)
    return Results(manifest, store)


def _models_by_name(models: Any) -> dict[str, Model]:
    if isinstance(models, Mapping) and models and "parameters" not in models:
        return {name: as_model(source) for name, source in arguments.table(models, "models").items()}
    sources = models if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    loaded = [as_model(source) for source in sources]
    named = {model.name: model for model in loaded}
    if not named or len(named) < len(loaded):
        raise PkpredError("give one model or more, each with its own name, such as in a dict by name")
    return named


def _levels_of_output(model: Model, output: str | None, records: Records) -> np.ndarray:
    """Return the rows of the levels to forecast. If a subject's outputs cannot be read, all its levels will fail."""
    wanted = records.is_level.copy()
    everybody = np.arange(len(records.ids))
    if len(model.outputs) > 1:
        for subjects, cohort in isolating(
            lambda positions: join(model, records.pick(positions), prior_names(model)), everybody
        ):
            if not isinstance(cohort, PkpredError):
                wanted[records.rows_of(subjects)[0]] &= cohort.rows["output"] == model.output_index(output)
    return np.flatnonzero(wanted)


def _scores(source: Predictions, records: Records, rows: np.ndarray, seed: int) -> Arrays:
    """Score the forecasts of the levels in these rows."""
    if not source.measurable:
        name = source.scenario.batch.model.name
        raise PkpredError(f"model {name} has no error model to score a level by; add [error]")
    pasts = source.scenario.batch.records
    ties = random.uniforms(random.keys(seed, "pit", pasts.ids), np.diff(pasts.offsets), 1)[:, 0]
    return score_measured(source.measured, records.level[rows], records.censor[rows], ties)


def _forecast_levels(
    fitting: Fitting | Modes, output: str | None, records: Records, rows: np.ndarray
) -> Arrays:
    """Return the columns of the results for the levels in these rows.

    Each round fits the past of each subject's first level that is still waiting. Once a subject has several levels,
    one more changes its posterior little, so a fit may serve for the next levels too.
    """
    subjects = records.subject_index[rows]
    numbers = np.arange(len(rows)) - np.searchsorted(subjects, subjects)
    remaining = np.searchsorted(subjects, subjects, "right") - np.arange(len(rows)) - 1
    reach = np.minimum(numbers, remaining).clip(max=_MOST_CARRIED_ON)
    reach *= (reach >= _FEWEST_CARRIED_ON) & isinstance(fitting, Fitting)
    columns = {name: np.full(len(rows), np.nan) for name in FORECAST_COLUMNS}
    failures = np.full(len(rows), "", object)
    waiting = np.ones(len(rows), bool)

    def carry_on(fitted: Batch, position: int) -> None:
        """Forecast the level at this position and the next few from one fit, as far as its draws will serve."""
        with suppress(PkpredError):  # a level's own forecast will meet that error, and report it
            ahead = rows[position : position + reach[position] + 1]
            if source := carried_on(fitted, records, ahead, fitting.seed, output):
                keep(position + np.arange(len(source.times)), source)

    def keep(positions: np.ndarray, source: Predictions) -> None:
        """Score the forecasts of the levels at these positions, which then wait no longer."""
        scores = _scores(source, records, rows[positions], fitting.seed)
        if isinstance(fitting, Modes):  # as published: the curve itself, which log error puts below the mean
            scores["mean"] = source.latent.mean().value
        fill(columns, [(positions, scores)], len(rows))
        waiting[positions] = False

    def work(positions: np.ndarray, times: np.ndarray, batch: Batch, which: np.ndarray) -> Arrays:
        for member in np.flatnonzero(reach[positions[which]]):
            carry_on(batch.pick([member]), positions[which[member]])
        if len(members := np.flatnonzero(waiting[positions[which]])):
            scenario = Scenario.of(batch.pick(members), [()] * len(members), seed=fitting.seed, output=output)
            keep(positions[which[members]], Predictions.of(scenario, times[which[members], None]))
        return {}

    while waiting.any():
        may_be_served = np.append(False, (waiting & (reach > 0))[:-1])
        positions = np.flatnonzero(waiting & ~may_be_served)[:_LEVELS_AT_ONCE]
        pasts = Pasts.of(records, rows[positions])
        groups = fitting.each_batch(pasts.records, partial(work, positions, pasts.times))
        failures[positions] = fill({}, groups, len(positions))
        waiting[positions] = False
    return {"earlier": earlier_levels(records)[rows], **columns, "failure": failures}


def _evaluate_batch(
    fittings: Mapping[str, Fitting | Modes], output: str | None, stated_records: Records, ids: np.ndarray
) -> pd.DataFrame:
    """Return a row for each level of a batch of subjects under each entry, in order of subject."""
    frames = []
    subjects = []
    for name, fitting in fittings.items():
        records = in_model_units(fitting.models[0], stated_records)
        rows = _levels_of_output(fitting.models[0], output, records)
        forecasts = _forecast_levels(fitting, output, records, rows)
        subjects.append(records.subject_index[rows])
        level_columns = {
            "row": records.row,
            "time": records.time,
            "observed": records.level,
            "censored": records.censor,
        }
        frames.append(
            {
                "ID": ids[subjects[-1]],
                "model": np.full(len(rows), name),
                **{column: values[rows] for column, values in level_columns.items()},
                **forecasts,
            }
        )
    order = np.argsort(np.concatenate(subjects), kind="stable")
    table = pd.DataFrame(
        {name: np.concatenate([frame[name] for frame in frames])[order] for name in frames[0]}
    )
    texts = ["model", "failure", "ID"] if ids.dtype == object else ["model", "failure"]
    return table.astype(dict.fromkeys(texts, str))  # a batch with no levels must have the others' types
