"""Posteriors that were made elsewhere: draws, or a mean and covariance."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred._kernels import kernels
from pkpred.engine import random
from pkpred.engine.binding import BoundValues, as_columns
from pkpred.engine.cohort import Cohort, join
from pkpred.engine.model_units import one_subject
from pkpred.engine.schedule import Question, build_schedule
from pkpred.engine.simulation import simulate
from pkpred.errors import Finding, PkpredError
from pkpred.inference.draws import Draws
from pkpred.inference.quality import Quality
from pkpred.inference.weighting import Weighting, chain_order, weigh
from pkpred.model import Model
from pkpred.model.effects import covariance_factor, covariance_matrix
from pkpred.model.equations import bindable_names, build_equations
from pkpred.model.graph import leaves
from pkpred.tables.cells import id_text
from pkpred.tables.results import chosen_names

_DESCRIBING = ("id", "chain", "iteration", "draw", "weight", "log_weight")


def _checked(sample: Draws) -> Draws:
    """Return the draws, once they are known to give possible parameters."""
    cohort = sample.cohort
    # A value of 0 or less is the likely slip. A forecast finds any other.
    if cohort.compiled.closed and sample.values.min(initial=1) <= 0:
        start = cohort.records.time[-1] if cohort.restarts else min(0.0, cohort.records.time[0])
        schedule = build_schedule(cohort, Question.TIMES, times=np.array([[start]]))
        output = cohort.compiled.outputs[0]
        simulate(schedule, sample.inputs(schedule, 0), sds=output.measurable and not output.scale)
    return sample


def read_draws(model: Model, records: Any, draws: Any, weights: Any, chains: Any, names: Any = None) -> Draws:
    """Return the checked draws of `Posterior.from_draws`."""
    records = one_subject(model, records)
    columns = as_columns(draws, "draws")
    bindable = bindable_names(model)
    about = {
        name.lower().lstrip("."): columns.pop(name)
        for name in list(columns)
        if name.lower().lstrip(".") in _DESCRIBING and name not in bindable
    }
    if names is not None:
        columns = {
            name: columns[column_name] for name, column_name in chosen_names(columns, names, "draws").items()
        }
    if not columns:
        raise PkpredError("draws: no column binds a name of the model")
    taken = {name: columns.pop(name) for name in list(columns) if name.startswith("taken[row ")}
    bound = BoundValues.read(model, columns | taken, "draws")
    count = bound.values.shape[1]
    if (weights is not None) + ("weight" in about) + ("log_weight" in about) > 1:
        raise PkpredError("draws: weights are given twice; use the argument or one column")
    if "log_weight" in about:
        logs = arguments.floats(about["log_weight"], "draws: log_weight", infinite=True).clip(-1e300, 1e300)
        weights = np.exp(logs - logs.max())
    weights = about.get("weight", weights)
    order, starts = chain_order(about.get("chain") if chains is None else chains, count)
    if weights is not None:
        weights = arguments.floats(weights, "weights")
        weights = weights[order] if weights.shape == (count,) else weights
    values = np.ascontiguousarray(bound.values[:, order])
    occasions = {key: np.array(column[order]) for key, column in bound.occasions.items()}
    weighting = weigh(values, weights, starts)
    name_count = len(bound.names) - len(taken)
    rows = {f"taken[row {row}]": int(row) for row in records.row[records.taken < 1]}
    if unknown := sorted(taken.keys() - rows.keys()):
        raise PkpredError(f"draws: {unknown[0]} does not name a dose with PTAKEN below 1")
    doses = {rows[name]: row for name, row in zip(taken, values[name_count:], strict=True)}
    cohort = join(model, records, bound.names[:name_count])
    pareto_k = None if weighting.equal else kernels.pareto_k(weighting.weights[0])
    quality = Quality("draws", float(weighting.ess[0]), pareto_k if pareto_k != -np.inf else None)
    notes = (*_owner_findings(about.get("id"), records.ids[0]), *_fixed_parameter_findings(cohort))
    rest = {"weighting": weighting, "qualities": [quality], "notes": [notes], "taken": doses}
    return _checked(Draws.named(cohort, values[:name_count], occasions, **rest))


def _fixed_parameter_findings(cohort: Cohort) -> Iterator[Finding]:
    """Yield a finding for each parameter that the draws fix, though it should follow a covariate that changes."""
    model = cohort.model
    records = cohort.records
    bound = [name for name in cohort.compiled.inputs if name in model.parameters and model.covariates]
    free = [name for name in cohort.compiled.inputs if name not in model.parameters]
    for name in bound:
        for leaf in leaves([build_equations(model, free, interpolated=False).named[name]]):
            columns = records.sources([str(leaf.label)]) if leaf.label in model.covariates else {}
            if any(pd.Series(records.others[column]).nunique() > 1 for column in columns):
                message = f"the draws fix {name}, so it no longer follows {leaf.label}, which changes in the records"
                yield Finding("fixed_parameter", f"{message}; bind the random effects in its place")


def _owner_findings(ids: Any, subject: Any) -> tuple[Finding, ...]:
    """Return a finding if the draws' column ID names another subject. Draws of several subjects are refused."""
    owners = [] if ids is None else [id_text(id) for id in pd.unique(np.ravel(ids))]
    if len(owners) > 1:
        raise PkpredError(f"draws: they are of {len(owners)} subjects; keep the rows whose ID is {subject}")
    if owners and owners[0] != str(subject):
        return (
            Finding(
                "other_patient", f"the draws are of subject {owners[0]}, but the records of subject {subject}"
            ),
        )
    return ()


def draw_normal(model: Model, records: Any, mean: Any, cov: Any, draws: Any, seed: int) -> Draws:
    """Return the checked draws of `Posterior.from_normal`."""
    records = one_subject(model, records)
    names = model.random.names
    count = arguments.whole(draws, "draws")
    limits.check_values(count * len(names), "draws × random effects", copies=3)
    if isinstance(mean, pd.DataFrame) and len(mean) == 1:  # as find_mode gives it
        mean = mean.iloc[0]
    if isinstance(mean, Mapping | pd.Series) and set(names) & set(mean.keys()):
        if set(mean.keys()) != set(names):
            raise PkpredError(f"mean has {', '.join(map(str, mean.keys()))}; it needs {', '.join(names)}")
        names = tuple(mean.keys())
        mean = [mean[name] for name in names]
    if isinstance(cov, pd.DataFrame) and set(cov.index) == set(cov.columns) == set(names):
        cov = cov.loc[list(names), list(names)]
    centre = arguments.floats(mean, "mean")
    if centre.shape != (len(names),) or not names:
        raise PkpredError(
            f"mean has {centre.size} values; it needs one for each of [random]: {', '.join(names)}"
        )
    factor = covariance_factor(
        covariance_matrix(cov, len(names), "cov", error=PkpredError), "cov", error=PkpredError
    )
    normals = random.normals(random.key(seed, "normal", records.ids[0]), np.arange(factor.shape[1]), count)
    values = centre[:, None] + np.einsum("er,rd->ed", factor, normals)
    cohort = join(model, records, names)
    weighting = Weighting.independent(np.full(count, 1 / count))
    return _checked(Draws(cohort, values[None], weighting, [Quality("normal", count)], [()], seed))
