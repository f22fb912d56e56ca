"""Records joined to a compiled model: the rows and covariate contexts that the kernels read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.compiler import Compiled, compile_model
from pkpred.engine.covariates import Carrier, read_covariates
from pkpred.errors import Finding, ModelError, RecordsError
from pkpred.model import Model
from pkpred.records import Records, Regimen, as_records

_ENDLESS = 1e9  # how long, in the model's time unit, an infusion without an end runs
_COPIED = ("time", "amount", "rate", "duration", "interval", "level", "period", "evid", "steady", "censor")
_MODELLED = {-1: "RATE", -2: "DUR"}


@dataclass(frozen=True, eq=False)
class Cohort:
    """One subject or many, ready to be scheduled.

    Attributes
    ----------
    records : in the model's units.
    rows : the kernels' form of the records.
    covariates : each column that the model reads, with one value for each context.
    contexts : (contexts, values): what the program reads. Neighbouring rows with equal covariates share one.
    """

    model: Model
    compiled: Compiled
    records: Records
    rows: np.ndarray
    covariates: Mapping[str, np.ndarray]
    contexts: np.ndarray

    def range_findings(self) -> Iterator[Finding]:
        """A finding for each covariate that leaves the range in which the model was studied."""
        contexts = self.rows["context"]
        found = self.compiled.range_values(self.covariates, len(self.contexts))[:, contexts]
        for (name, covariate), values in zip(self.compiled.ranges, found, strict=True):
            low, high = covariate.studied or (-np.inf, np.inf)
            for i in np.flatnonzero((values < low) | (values > high))[:1]:
                value = f"{values[i]:g} {covariate.unit}".rstrip()
                message = f"{name} is {value}; the model was studied from {low:g} to {high:g}"
                yield Finding("covariate_range", f"{self.records.place(i)}: {message}")


def in_model_units(model: Model, records: Any) -> Records:
    """Records, a path or a DataFrame, as records in the model's units."""
    if not isinstance(model, Model):
        raise ModelError(f"model is {type(model).__name__}; make one with load_model or Model.from_dict")
    units = model.units
    return as_records(records).in_units(
        time=units.time, amount=units.amount, concentration=model.outputs[0].unit
    )


def join(model: Model, records: Any, inputs: tuple[str, ...]) -> Cohort:
    """Check records against the model compiled for ``inputs``, and lay them out."""
    records = in_model_units(model, records)
    if not len(records):
        raise RecordsError("the records have no rows")
    compiled = compile_model(model, inputs)
    rows = np.zeros(len(records), kernels.ROW_TYPE)
    for name in _COPIED:
        rows[name] = getattr(records, name)
    rows["count"] = records.addl + 1.0
    _address_doses(model, compiled, records, rows)
    if len(model.outputs) > 1:
        rows["output"] = _outputs(model, records)
    else:
        _check_one_output(model, records)
    if isinstance(model.occasion_every, str) and model.occasion_every != "dose" and compiled.occasion_effects:
        rows["occasion"] = _occasions(model, records, model.occasion_every)

    columns = read_covariates(model, compiled, records)
    changed = np.zeros(len(records), bool)
    for values in columns.values():
        changed[1:] |= values[1:] != values[:-1]
    rows["context"] = changed.cumsum()
    changed[0] = True
    covariates = {name: values[changed] for name, values in columns.items()}
    contexts = np.ascontiguousarray(compiled.context(covariates, int(rows["context"][-1]) + 1).T)
    return Cohort(model, compiled, records, rows, covariates, contexts)


def _position(label: Any, names: Sequence[str]) -> int | None:
    """The index of what a cell names, by name or by a number from 1."""
    if isinstance(label, int):
        return label - 1 if 0 < label <= len(names) else None
    return next((index for index, name in enumerate(names) if name.lower() == label), None)


def _numbered(names: Sequence[str]) -> str:
    return ", ".join(f"{number} ({name})" for number, name in enumerate(names, 1))


def _dosed_state(model: Model, compiled: Compiled, label: Any, rate: float, steady: int) -> int:
    """The state that a dose goes into. Raises ValueError with the cause if the model cannot take it."""
    names = model.state_names
    state = _position(label, names) if label else 0
    if state is None:
        raise ValueError(f"CMT is {label!r}; the model has {_numbered(names)}")
    if compiled.closed and names[state].startswith("peripheral"):
        raise ValueError(
            f'CMT is {label!r}, a peripheral compartment; to dose it set [solver] method = "ode"'
        )
    if rate < 0 and (needed := f"{_MODELLED[int(rate)]}_{names[state]}") not in compiled.dosing:
        raise ValueError(f"RATE is {rate:g}, which needs the parameter {needed} in the model")
    if steady == 2 and not compiled.linear:
        raise ValueError("SS is 2, which adds steady states together; that holds only for a linear model")
    return state


def _address_doses(model: Model, compiled: Compiled, records: Records, rows: np.ndarray) -> None:
    unusual = (records.compartment != "") | (records.rate < 0) | (records.steady == 2)
    index = np.flatnonzero(unusual & ((records.evid == 1) | (records.evid == 4)))
    kinds = zip(
        records.compartment[index],
        np.minimum(records.rate[index], 0).tolist(),
        records.steady[index].tolist(),
        strict=True,
    )
    states: dict[tuple[Any, float, int], int] = {}
    found = []
    for i, kind in zip(index, kinds, strict=True):
        if kind not in states:
            try:
                states[kind] = _dosed_state(model, compiled, *kind)
            except ValueError as error:
                raise RecordsError(f"{records.place(i)}: {error}") from None
        found.append(states[kind])
    rows["state"][index] = found


def _check_one_output(model: Model, records: Records) -> None:
    """Levels of two analytes must not be pooled as one."""
    measured = ~np.isnan(records.level)
    for column, labels in (("DVID", records.output), ("CMT", records.compartment)):
        kinds = set(labels[measured].tolist()) - {""}
        positions = {_position(kind, model.state_names) for kind in kinds}
        if len(kinds) > 1 and (column == "DVID" or len(positions) > 1 or None in positions):
            raise RecordsError(
                f"the levels have several values of {column} ({', '.join(sorted(map(str, kinds)))}), but the "
                f"model has one output, {model.outputs[0].name}; keep only its rows, or give it [outputs]"
            )


def _outputs(model: Model, records: Records) -> np.ndarray:
    names = [output.name for output in model.outputs]
    outputs = np.zeros(len(records), np.int32)
    measured = ~np.isnan(records.level)
    for i in np.flatnonzero(measured | (records.output != "")):
        label = records.output[i] or str(records.compartment[i])
        position = _position(label, names)
        if position is None and measured[i]:
            raise RecordsError(
                f"{records.place(i)}: DVID is {records.output[i] or 'empty'}; "
                f"a level must name one of the outputs {_numbered(names)}"
            )
        outputs[i] = position or 0
    return outputs


def _occasions(model: Model, records: Records, column: str) -> np.ndarray:
    """Each subject's occasions, numbered in order of first appearance."""
    rule = "backward" if model.covariate_carry == "backward" else "forward"
    labels = Carrier(records).carry(records.numbers(column), column, rule)
    subjects = np.repeat(np.arange(len(records.ids)), np.diff(records.offsets))
    _, first, inverse = np.unique(
        np.column_stack([subjects, labels]), axis=0, return_index=True, return_inverse=True
    )
    ranks = first.argsort().argsort()[inverse.ravel()]
    return ranks - ranks[records.offsets[:-1]][subjects]


def planned_rows(
    cohort: Cohort, regimens: Sequence[Regimen], subject: int = -1, *, uncertain: bool = False
) -> np.ndarray:
    """Regimens in the kernels' form, by start, for the subject at this position or else for all."""
    rows: list[tuple[Any, ...]] = []
    starts = [
        r.start if isinstance(r.start, float) else cohort.records.elapsed(r.start, max(subject, 0))[0]
        for r in regimens
    ]
    holds = [start for start, regimen in zip(starts, regimens, strict=True) if regimen.amount == 0]
    steady_since = None
    for start, regimen in sorted(
        zip(starts, regimens, strict=True), key=lambda pair: (pair[0], not pair[1].steady_state)
    ):
        rate = (
            -1 if regimen.rate == "model" else -2 if regimen.duration == "model" else float(regimen.rate or 0)
        )
        duration = regimen.duration if isinstance(regimen.duration, float) else 0
        steady = regimen.steady_state * (2 if start == steady_since else 1)
        steady_since = start if steady else steady_since
        try:
            state = _dosed_state(cohort.model, cohort.compiled, regimen.compartment, rate, steady)
        except ValueError as error:
            raise RecordsError(f"regimen: {error}") from None
        span = min((held - start for held in holds if held > start), default=_ENDLESS)
        amount = regimen.amount if regimen.amount < np.inf else rate * span
        count = 1 if regimen.every is None or not amount else regimen.count or np.inf
        if regimen.every and span < _ENDLESS:
            count = min(count, np.ceil(span / regimen.every * (1 - 1e-12)))
        tail = (0, 0, 0, 0, uncertain, subject)
        if steady and regimen.every is None:  # a constant infusion: its steady state, and then more of it
            rows.append((start, 0, rate, 0, 0, np.nan, 1, 0, 1, state, steady, *tail))
            steady = 0
        rows.append(
            (start, amount, rate, duration, regimen.every or 0, np.nan, count, 0, 1, state, steady, *tail)
        )
    return np.array(rows, kernels.ROW_TYPE)
