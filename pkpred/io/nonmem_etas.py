"""How far the ETAs of a run's .phi file are from being modes of the model that was read."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred.engine.model_units import in_model_units
from pkpred.engine.predict import predict
from pkpred.errors import FitError, PkpredError
from pkpred.inference.mode import find_modes
from pkpred.model import Model
from pkpred.records import Records
from pkpred.tables.nonmem import read_nonmem
from pkpred.tables.results import need
from pkpred.translate.nonmem.model import MIXNUM, Translation
from pkpred.translate.nonmem.stream import Stream
from pkpred.translate.occasions import Copies
from pkpred.translate.source import source_text

_TYPICAL_SD = "TYPICAL_RESIDUAL_SD"


def eta_errors(path: Path, stream: Stream, translation: Translation, records: Records) -> np.ndarray | None:
    """Each subject's largest difference; or None if the file does not hold modes for these records."""
    theirs, model = read_nonmem(path), translation.model
    method = "".join(re.findall(r"(?m)^TABLE NO\. *\d+:(.*)", source_text(path))[-1:]).lower()
    # Sampling methods write PHI, or posterior means, and the first-order method may write zeros.
    steps = [step.text.upper() for step in stream.all("ESTIMATION")]
    sampled = steps and re.search(r"METH\w*\s*=\s*(IMP|SAEM|ITS|BAYES|NUTS|DIR)", steps[-1])
    of_other_levels = stream.all("SIMULATION") or "optimality" in method  # the latter is of $DESIGN
    if sampled or of_other_levels or not theirs.filter(regex=r"^ETA\d+$").any(axis=None):
        return None
    if len(theirs) != len(records.ids):
        counts = f"{len(theirs)} subjects, and the data {len(records.ids)}"
        raise PkpredError(f"{path} has {counts}; are they of one run?")
    # What subjects share is taken from the file. Of a mixture it has the best subpopulation, without saying which.
    shared = [name for name in stream.shared_effects if name in model.random.names]
    given = {name: theirs[name].to_numpy()[records.subject_index] for name in need(theirs, shared, path)}
    records = dataclasses.replace(records, others=records.others | given)
    cases = [(conditional, records) for conditional in _conditional_models(model, shared)]
    if method and "interaction" not in method:
        cases = [_without_interaction(*case) for case in cases]
    return np.min([_errors(*case, theirs, translation.copies) for case in cases], axis=0)


def _conditional_models(model: Model, shared: list[str]) -> list[Model]:
    """A model for each subpopulation, with the ``shared`` effects as covariates."""
    spec = model.to_dict()
    if shared:
        own = [i for i, name in enumerate(model.random.names) if name not in shared]
        spec["random"] = {
            "names": [model.random.names[i] for i in own],
            "omega": model.random.omega[np.ix_(own, own)],
        }
        spec["covariates"] = spec.get("covariates", {}) | {name: {} for name in shared}
    if support := spec.pop("support", None):
        return [
            Model.from_dict({**spec, "parameters": {MIXNUM: n, **spec["parameters"]}})
            for n in support["points"]
        ]
    return [Model.from_dict(spec)]


def _without_interaction(model: Model, records: Records) -> tuple[Model, Records]:
    """With each level's residual SD held at that of the typical subject, as a covariate."""
    of_sds, held = model.to_dict(), model.to_dict()
    key = "value" if "outputs" in held else "concentration"
    for of_sd, output in zip(_outputs(of_sds), _outputs(held), strict=True):
        error = output.get("error", {})
        of_sd[key] = _sd(output[key], error)
        output["error"] = {"log" if "log" in error else "additive": _TYPICAL_SD}
    sds = predict(Model.from_dict(of_sds), records)["latent"].to_numpy()
    held["covariates"] = held.get("covariates", {}) | {_TYPICAL_SD: {}}
    others = records.others | {_TYPICAL_SD: np.where(records.is_level, sds, 1)}
    return Model.from_dict(held), dataclasses.replace(records, others=others)


def _outputs(spec: dict[str, Any]) -> list[dict[str, Any]]:
    return list(spec["outputs"].values()) if "outputs" in spec else [spec]


def _sd(value: str, error: Mapping[str, Any]) -> str:
    constant = f"({error.get('log', error.get('additive', 0))})"
    varying = f"({error.get('proportional', 0)}) * abs({value})**({error.get('power', 1)})"
    return (
        f"{constant} + {varying}" if error.get("combine") == "sd" else f"sqrt({constant}**2 + ({varying})**2)"
    )


def _errors(model: Model, records: Records, theirs: pd.DataFrame, copies: Copies) -> np.ndarray:
    """Infinite for a subject who has no mode."""
    count, near = len(records.ids), _values(model, records, theirs, copies)
    try:
        modes = find_modes(model, in_model_units(model, records), near)
    except FitError:
        if count == 1:
            return np.array([np.inf])
        halves = ((0, count // 2), (count // 2, count))
        return np.concatenate([_errors(model, records.select(a, b), theirs[a:b], copies) for a, b in halves])
    ours = np.hstack([modes.values[..., 0], modes.occasions.reshape(count, -1)])
    return np.abs(ours - near).max(axis=1, initial=0)


def _values(model: Model, records: Records, theirs: pd.DataFrame, copies: Copies) -> np.ndarray:
    """(subjects, effects + occasions * kinds): NONMEM's ETAs in the model's order, and 0 past a subject's last."""
    names = [list(model.random.names) for _ in records.ids]
    if isinstance(model.occasion_every, str):
        for own, subject in zip(names, records.subjects(), strict=True):
            for code in pd.unique(subject.numbers(model.occasion_every)):
                own += [copy.name for copy in copies[code].values()]
    values = np.zeros((len(names), max(map(len, names))))
    for row, own, given in zip(values, names, theirs.to_dict("records"), strict=True):
        row[: len(own)] = [given.get(name, 0) for name in own]
    return np.nan_to_num(values)
