"""pkpred's objects as data that R can keep, save and send back.

An object's state is its stored form; or the fields that R holds, if those are the whole of it; or else the call that
made it from such objects, which its seed repeats exactly. So whatever was read from a file is held by its content.
The cache only saves the time of restoring or repeating: R always holds the whole state.
"""

import dataclasses
import hashlib
import json
import secrets
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pkpred as pk
from pkpred.bridge import hints, wire
from pkpred.engine.privacy import stored_names
from pkpred.inference.averaging import AnyPosterior
from pkpred.inference.storage import from_plain, to_plain, without_birth_date
from pkpred.many.fits import as_stored_fits
from pkpred.many.storage import fits_from_plain, fits_to_plain
from pkpred.running.execution import Execution
from pkpred.running.kept import MOST_KEPT_BYTES
from pkpred.running.store import Store
from pkpred.simulation.patients import Patients
from pkpred.simulation.run_profiles import run_profiles
from pkpred.simulation.storage import (
    design_from_plain,
    design_to_plain,
    with_needed_columns,
    without_birth_dates,
)

FORMAT = 1
WHOLE_IN_R = (pk.Attainment, pk.PredictiveCheck)  # encode() in r-bridge/R/wire.R sends their fields
_COPIED_BYTES = 4_000_000  # of Parquet: the rows of a folder up to this size are held in R too

_SCORED = "table best regimen probability statement target conditions"
# For each class, the fields that R holds, and those that it asks for when they are first used.
FIELDS: dict[type, tuple[list[str], list[str]]] = {
    kind: (held_fields.split(), lazy_fields.split())
    for kind, (held_fields, lazy_fields) in {
        pk.Model: ("name about state_names", ""),
        pk.Records: ("ids units findings", ""),
        pk.NonmemRun: ("model records", ""),
        pk.Regimen: (
            "amount start every count duration rate compartment steady_state round_to",
            "cycle period",
        ),
        pk.Adherence: ("missed late delay size_sd", ""),
        pk.Target: (
            "measure above below unit per level upper mic level_unit free at after window from_start from_first_dose "
            "output at_least at_most shortest_interval longest_interval constraints description event",
            "",
        ),
        pk.Posterior: ("ess quality seed chains conditions", "model records findings"),
        pk.ModelAverage: ("ess weights conditions", "members model records findings"),
        pk.Forecast: ("times clock_times", "latent measured conditions findings"),
        pk.Distribution: ("kind unit", ""),
        pk.Diagnostics: ("table findings conditions", ""),
        pk.Exposure: ("start end conditions", "auc average peak trough time_to_peak time_to_trough findings"),
        pk.Comparison: (_SCORED, "regimens present present_regimen findings"),
        pk.Recommendation: (f"{_SCORED} wait", "regimens present present_regimen findings"),
        pk.TimeBelow: ("time mcse clock level kind probability start until statement conditions", "findings"),
        pk.SamplingTimes: (
            "table best time clock times clock_times sd unit target statement conditions",
            "findings",
        ),
        pk.Study: ("name description patients replicates seed units", ""),
        pk.Fits: ("seed", "model records conditions findings"),
        pk.Results: ("manifest", "missing conditions"),
        pk.Adaptation: ("model table left_out findings conditions seed", "gain"),
        pk.Simulation: ("seed conditions", "findings"),
        pk.Attainment: ("table response target dose_unit time_unit conditions findings", ""),
        pk.PredictiveCheck: ("table censored points labels conditions findings", ""),
    }.items()
}


def chains(weighting: Any) -> int:
    """Return how many chains the draws have once they are equally weighted. Resampling mixes them into one."""
    return weighting.chains if weighting.equal else 1


def field(value: Any, name: str) -> Any:
    """Return a field as R users expect it: positions count from 1, and seeds are text, which loses no digit."""
    if name == "best":
        return None if value.best is None else value.best + 1
    if name == "seed":
        return str(value.seed)
    if name == "ids":
        return np.array(value.ids, object)
    if name == "records":  # as they are stored, so that the answer does not depend on the cache
        return value.records.only(stored_names(value.model, value.records.others))
    if name == "chains":
        return chains(value.sample.weighting)
    if name == "findings":
        return findings_frame(value.findings)
    if name == "quality":
        return vars(value.quality)
    if name == "weights":
        return [weight for weight, _ in value.members]
    if name == "members":
        return [member for _, member in value.members]
    return _conditions(value) if name == "conditions" else getattr(value, name)


def _conditions(value: Any) -> Mapping[str, str]:
    """Return an object's conditions without the names of unused columns.

    R saves the conditions with the object, so those columns are only counted.
    """
    conditions = dict(value.conditions)
    if isinstance(value, pk.Diagnostics):
        conditions.pop("unused columns", None)
    elif "unused columns" in conditions:
        posterior = value if isinstance(value, AnyPosterior) else value.scenario.posterior
        columns = posterior.model.columns
        conditions["unused columns"] = posterior.records.only(columns).describe(columns)["unused columns"]
    return conditions


def findings_frame(findings: Any) -> wire.WireValue:
    """Return findings as an R data frame of codes and messages."""
    names = ["code", "message"]
    texts = [[hints.spelled(getattr(finding, name)) for finding in findings] for name in names]
    columns = [wire.write_vector(np.array(text, object)) for text in texts]
    return {wire.TAG: "frame", "names": names, "columns": columns}


def as_stored(value: Any) -> Any:
    """Return the object that gives the numbers of a value's stored form, so that saving it changes none of them."""
    if isinstance(value, AnyPosterior):
        return without_birth_date(value)
    if isinstance(value, pk.Fits):
        return as_stored_fits(value)
    if isinstance(value, pk.Simulation):
        needed = with_needed_columns(value.design)
        design = without_birth_dates(needed)
        in_memory = design is not needed and not isinstance(value.source, pk.Results)
        source = run_profiles(design, value.execution) if in_memory else value.source
        return pk.Simulation(design, value.execution, source)
    return value


def _patient_columns(simulation: pk.Simulation) -> set[str]:
    """Return the names of the columns that a simulation's patients have, beside their doses and levels."""
    patient = simulation.design.patients.select(0, 1)
    return {*patient.records.others, *patient.text_columns}


def unsaved_columns(value: Any, stored: Any) -> str | None:
    """Keep for this session the patients of a simulation whose stored form lacks some of their columns.

    R holds only the key that is returned, which says nothing of them.
    """
    if not isinstance(value, pk.Simulation):
        return None
    if _patient_columns(value) <= _patient_columns(stored):
        return None
    key = secrets.token_hex(16)
    _UNSAVED.put(key, value.design.patients)
    return key


def with_unsaved_columns(value: Any, state: wire.WireValue) -> Any:
    """Return an object with what `unsaved_columns` kept, if this session still has it."""
    patients = _UNSAVED.get(state.get("unsaved", ""))
    return value if patients is None else dataclasses.replace(value, unsaved=patients)


def store(value: Any) -> dict[str, Any] | None:
    """Return the stored form of an object, or None if it has none."""
    if isinstance(value, AnyPosterior):
        header, arrays = to_plain(value)
        return {"text": header, "arrays": [array.T for array in arrays]}
    if isinstance(value, pk.Simulation):
        execution = {"threads": value.execution.workers, "batch_size": value.execution.batch_size}
        state = {"text": json.dumps(design_to_plain(value.design) | execution, default=_storable)}
        return state | ({"results": store(value.source)} if isinstance(value.source, pk.Results) else {})
    if isinstance(value, pk.Fits):
        return {"text": json.dumps(fits_to_plain(value), default=_storable)}
    if isinstance(value, pk.Results):
        state = {"text": json.dumps(value.manifest)}
        if not isinstance(value.source, Store):
            return {**state, "table": wire.write_frame(value.source)}
        size = sum(value.source.path(span).stat().st_size for span in value.source.finished())
        copied = {} if value.missing or size > _COPIED_BYTES else {"table": wire.write_frame(value.table())}
        return {**state, "folder": str(value.source.folder), **copied}
    if isinstance(value, pk.Records | pk.Regimen | pk.Adaptation):
        return {"text": json.dumps(value.to_plain())}
    if isinstance(value, pk.Model | pk.Target | pk.Study):
        return {"text": json.dumps(value.to_dict(), default=_storable)}
    return None


def _storable(value: Any) -> Any:
    """Return a value that JSON cannot hold as a list, a number or text. A function is refused."""
    if callable(value):
        raise pk.PkpredError(
            "a study cannot hold a function; give the rule a name, and the function in rules="
        )
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def restore(state: wire.WireValue) -> Any:
    """Return the object whose stored form `store` made."""
    kind = getattr(pk, state["class"])
    if kind in (pk.Posterior, pk.ModelAverage):
        return from_plain(state["text"], [np.array(array.T) for array in state["arrays"]])
    plain = json.loads(state["text"])
    if kind is pk.Fits:
        return fits_from_plain(plain)
    if kind is pk.Results:
        return _results(state)
    if kind is pk.Simulation:
        design = design_from_plain(plain)
        execution = Execution.of(plain["threads"], None, plain["batch_size"], None)
        source = _results(state["results"]) if "results" in state else run_profiles(design, execution)
        return pk.Simulation(design, execution, source)
    return kind.from_plain(plain) if hasattr(kind, "from_plain") else kind.from_dict(plain)


def _results(state: wire.WireValue) -> pk.Results:
    """Return results with the rows of their folder while it holds them all, and else with those that R holds."""
    manifest = json.loads(state["text"])
    if "folder" in state:
        folder = Store(Path(state["folder"]), manifest)
        if "table" not in state or (folder.is_intact() and not folder.missing()):
            return pk.Results(manifest, folder)
    return pk.Results(manifest, wire.read_frame(state["table"], None))


def from_fields(kind: str, fields: dict[str, Any]) -> Any:
    """Return a result that is nothing but the fields which R holds."""
    findings = [pk.Finding(*row) for row in fields["findings"].itertuples(index=False)]
    return getattr(pk, kind)(**fields | {"findings": findings})


def content_key(value: Any) -> str:
    """Return a fingerprint of some plain data. An object within it is represented by its own key."""
    fingerprint = hashlib.sha256()
    for piece in _pieces(value):
        fingerprint.update(piece)
    return fingerprint.hexdigest()


def _pieces(value: Any) -> Iterator[Any]:
    """Yield the bytes that a fingerprint of some plain data is made from."""
    if isinstance(value, dict) and value.get(wire.TAG) == "object" and "key" in value:
        yield repr(value["key"]).encode()
    elif isinstance(value, dict | list):
        yield repr(list(value) if isinstance(value, dict) else len(value)).encode()
        for item in value.values() if isinstance(value, dict) else value:
            yield from _pieces(item)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype.str}{value.shape}".encode()
        yield np.ascontiguousarray(value.T)
    else:
        yield f"{value!r},".encode()


class Cache:
    """A cache of the most recently used objects, up to a count and a rough size.

    The very last is kept whatever its size, and so are the latest fits of many subjects, which are slow to make again.
    """

    def __init__(self, most: int = 64, most_bytes: float = 48e6) -> None:
        self._most = most
        self._most_bytes = most_bytes
        self._entries: OrderedDict[str, tuple[Any, int]] = OrderedDict()
        self._latest_fits: dict[str, pk.Fits] = {}

    def get(self, key: str) -> Any:
        """Return the object of a key, or None if it is no longer held."""
        if key not in self._entries:
            return self._latest_fits.get(key)
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: str, value: Any) -> None:
        """Hold an object under a key, and drop the least recently used ones to make room."""
        if _is_in_folder(value):  # the folder may change
            return
        if isinstance(value, pk.Fits):
            self._latest_fits = {key: value}
        entries = self._entries
        entries[key] = (value, _size(value))
        entries.move_to_end(key)
        while len(entries) > 1 and (
            len(entries) > self._most or sum(size for _, size in entries.values()) > self._most_bytes
        ):
            entries.popitem(last=False)

    def clear(self) -> None:
        self._entries.clear()
        self._latest_fits = {}


_UNSAVED = Cache(most=1000, most_bytes=1e9)


def _is_in_folder(value: Any) -> bool:
    """Return whether an object's rows are in a folder and not in memory."""
    if isinstance(value, pk.Results | pk.Simulation):
        return _is_in_folder(value.source)
    return isinstance(value, Store)


def _size(value: Any) -> int:
    """Return about how many bytes an object holds once it has been used."""
    if isinstance(value, pk.Forecast):
        branches = value.scenario.branches if value.scenario else ()
        draws = sum(branch.draws.weighting.draws for branch in branches) or value.latent.weighting.draws
        return 24 * draws * len(value.times)
    if isinstance(value, pk.Posterior | pk.ModelAverage):
        return sum(member.sample.values.nbytes for _, member in value.members)
    if isinstance(value, pk.Results | pk.Simulation) and isinstance(value.source, pd.DataFrame):
        return 8 * value.source.size
    if isinstance(value, pk.Fits):
        rows = (1 + value.model.random.rank) * len(value.records.ids)
        return _size(value.records) + min(8 * rows * sum(value.source.fitting.draws), MOST_KEPT_BYTES)
    if isinstance(value, Patients):
        return _size(value.source)
    if isinstance(value, pk.Records):
        return 8 * len(value) * (16 + len(value.others))
    return 0 if isinstance(value, pk.Model | pk.Regimen | pk.Target | Mapping) else 1_000_000
