"""The distance of the ETAs in a run's .phi file from the modes of the model that was read."""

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
    """Return each subject's largest difference between NONMEM's ETAs and the nearest mode of the model.

    Return None if the file does not hold modes for these records.
    """
    phi = read_nonmem(path)
    model = translation.model
    method = "".join(re.findall(r"(?m)^TABLE NO\. *\d+:(.*)", source_text(path))[-1:]).lower()
    # Sampling methods write PHI, or posterior means, and the first-order method may write zeros.
    steps = [step.text.upper() for step in stream.all("ESTIMATION")]
    sampled = steps and re.search(r"METH\w*\s*=\s*(IMP|SAEM|ITS|BAYES|NUTS|DIR)", steps[-1])
    # A simulation, or an optimal design by $DESIGN, has ETAs that do not belong to the data's levels.
    of_other_levels = stream.all("SIMULATION") or "optimality" in method
    if sampled or of_other_levels or not phi.filter(regex=r"^ETA\d+$").any(axis=None):
        return None
    if len(phi) != len(records.ids):
        counts = f"{len(phi)} subjects, and the data {len(records.ids)}"
        raise PkpredError(f"{path} has {counts}; are they of one run?")
    # What subjects share is taken from the file. Of a mixture it has the best subpopulation, without saying which.
    shared = [name for name in stream.shared_effects if name in model.random.names]
    shared_columns = {name: phi[name].to_numpy()[records.subject_index] for name in need(phi, shared, path)}
    records = dataclasses.replace(records, others=records.others | shared_columns)
    cases = [(conditional, records) for conditional in _conditional_models(model, shared)]
    if method and "interaction" not in method:
        cases = [_without_interaction(*case) for case in cases]
    return np.min([_errors(*case, phi, translation.copies) for case in cases], axis=0)


def _conditional_models(model: Model, shared: list[str]) -> list[Model]:
    """Return a model for each subpopulation, with the ``shared`` effects as covariates."""
    spec = model.to_dict()
    if shared:
        positions = [i for i, name in enumerate(model.random.names) if name not in shared]
        spec["random"] = {
            "names": [model.random.names[i] for i in positions],
            "omega": model.random.omega[np.ix_(positions, positions)],
        }
        spec["covariates"] = spec.get("covariates", {}) | {name: {} for name in shared}
    if support := spec.pop("support", None):
        return [
            Model.from_dict({**spec, "parameters": {MIXNUM: point, **spec["parameters"]}})
            for point in support["points"]
        ]
    return [Model.from_dict(spec)]


def _without_interaction(model: Model, records: Records) -> tuple[Model, Records]:
    """Return a model and records in which each level's residual SD is a covariate, fixed at the typical subject's."""
    sd_spec = model.to_dict()
    fixed_spec = model.to_dict()
    key = "value" if "outputs" in fixed_spec else "concentration"
    for sd_output, output in zip(_outputs(sd_spec), _outputs(fixed_spec), strict=True):
        error = output.get("error", {})
        sd_output[key] = _sd(output[key], error)
        output["error"] = {"log" if "log" in error else "additive": _TYPICAL_SD}
    sds = predict(Model.from_dict(sd_spec), records)["latent"].to_numpy()
    fixed_spec["covariates"] = fixed_spec.get("covariates", {}) | {_TYPICAL_SD: {}}
    others = records.others | {_TYPICAL_SD: np.where(records.is_level, sds, 1)}
    return Model.from_dict(fixed_spec), dataclasses.replace(records, others=others)


def _outputs(spec: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the table of each output of a model. A model with one output is its own table."""
    return list(spec["outputs"].values()) if "outputs" in spec else [spec]


def _sd(value: str, error: Mapping[str, Any]) -> str:
    """Return the expression of the residual SD, for an output with the expression ``value``."""
    constant = f"({error.get('log', error.get('additive', 0))})"
    varying = f"({error.get('proportional', 0)}) * abs({value})**({error.get('power', 1)})"
    return (
        f"{constant} + {varying}" if error.get("combine") == "sd" else f"sqrt({constant}**2 + ({varying})**2)"
    )


def _errors(model: Model, records: Records, phi: pd.DataFrame, copies: Copies) -> np.ndarray:
    """Return each subject's largest difference between the ETAs of ``phi`` and the mode that lies uphill from them.

    It is infinite for a subject who has no mode.
    """
    count = len(records.ids)
    nonmem_etas = _in_model_order(model, records, phi, copies)
    try:
        modes = find_modes(model, in_model_units(model, records), nonmem_etas)
    except FitError:
        if count == 1:
            return np.array([np.inf])
        halves = ((0, count // 2), (count // 2, count))
        return np.concatenate(
            [_errors(model, records.select(start, stop), phi[start:stop], copies) for start, stop in halves]
        )
    our_etas = np.hstack([modes.values[..., 0], modes.occasions.reshape(count, -1)])
    return np.abs(our_etas - nonmem_etas).max(axis=1, initial=0)


def _in_model_order(model: Model, records: Records, phi: pd.DataFrame, copies: Copies) -> np.ndarray:
    """Return NONMEM's ETAs in the model's order, as (subjects, effects + occasions * kinds).

    The entries past a subject's last occasion are 0.
    """
    names = [list(model.random.names) for _ in records.ids]
    if isinstance(model.occasion_every, str):
        for subject_names, subject in zip(names, records.subjects(), strict=True):
            for code in pd.unique(subject.numbers(model.occasion_every)):
                subject_names += [copy.name for copy in copies[code].values()]
    values = np.zeros((len(names), max(map(len, names))))
    for row, subject_names, etas in zip(values, names, phi.to_dict("records"), strict=True):
        row[: len(subject_names)] = [etas.get(name, 0) for name in subject_names]
    return np.nan_to_num(values)
