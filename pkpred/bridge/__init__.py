"""What the R package needs belongs here: plain data in and out, and no statistics. `call` is its only way in."""

import datetime as dt
import os
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

import pkpred as pk
from pkpred.bridge import adapters, hints, objects, released, wire, zones
from pkpred.bridge.wire import TAG, WireValue
from pkpred.dosing.candidates import read_plans
from pkpred.errors import FindingWarning, plain_text
from pkpred.forecasting.amounts import names_read_by_plan, sized_plans
from pkpred.forecasting.event_tables import read_candidates, read_doses
from pkpred.forecasting.what_if import without_columns
from pkpred.inference.averaging import batch_of, check_posterior
from pkpred.library import as_model, as_models
from pkpred.reading import as_records
from pkpred.records import regimen_list
from pkpred.running.store import folder_seed, read_manifest
from pkpred.translate.r_lists import from_r_syntax
from pkpred.trials.own_rule import failed_review
from pkpred.version import VERSION

__all__ = ["VERSION", "cache", "call"]

cache = objects.Cache()

# These are made anew on each use, since a difftime in them counts in the unit of the model that they meet.
_UNBOUND = ("Regimen", "Regimen.continuous", "Adherence", "Target")
_NEVER_CACHED = (pk.Distribution, pk.Diagnostics, pk.NonmemRun, *objects.WHOLE_IN_R)


class _StoppedInR(BaseException):
    """The failure of an R function. R has kept its condition, and no handler of errors here may swallow it.

    R puts this exception's message before the condition's own.
    """


def call(name: str, arguments: Any) -> WireValue:
    """Run one operation on arguments from R.

    Parameters
    ----------
    name
        A public name such as "fit" or "Posterior.from_draws"; ".name" for a method or field of the argument
        ``x``; or one of `adapters.OPERATIONS`.
    arguments
        The arguments by name, in the forms of `pkpred.bridge.wire`.

    Returns
    -------
    On success, a dict of ``value``, ``findings`` and ``kept``, which has the arguments that the result is to hold in
    place of those that R sent. On failure, a dict of ``error`` (the names of its classes), ``message`` and ``best``.
    """
    reader = _Call()
    arguments = arguments or {}
    try:
        with warnings.catch_warnings(action="ignore", category=FindingWarning):  # R raises its own
            value = reader.perform(name, arguments, "h" if name in _UNBOUND else None)
        return {
            "value": _write(value, (name, arguments)),
            "findings": reader.findings,
            "kept": reader.replacements,
        }
    except _StoppedInR as stopped:
        return {"error": ["StoppedInR"], "message": str(stopped)}
    except pk.PkpredError as error:
        classes = [kind.__name__ for kind in type(error).__mro__ if issubclass(kind, pk.PkpredError)]
        return {
            "error": classes,
            "message": hints.spelled(error.message),
            "best": _write(getattr(error, "best", None)),
        }
    except Exception as error:  # reticulate's own condition would hold a Python handle
        message = plain_text(f"{type(error).__name__}: {error}")
        return {"error": ["PythonError", "PkpredError"], "message": message}


class _Call:
    """One call from R, which reads its arguments and runs."""

    def __init__(self) -> None:
        self.findings: list[dict[str, str]] = []
        self.replacements: dict[str, Any] = {}  # the arguments that the result holds in place of those sent
        self._calls_r = False

    def perform(self, name: str, arguments: WireValue, unit: str | None) -> Any:
        """Run the operation ``name`` on R's arguments, and return its Python value.

        Lengths of time are counted in ``unit``, until an argument brings a model with its own unit of time.
        """
        options = self._read_arguments(name, arguments, unit)
        if "posterior" in options:
            self._read_event_tables(options, arguments)
            self._size_amounts(options)
            self._fill_expressions(options, arguments)
        if name == "read_nonmem_run":
            paths = {key: os.path.abspath(path) for key, path in options.items() if isinstance(path, str)}
            self.replacements |= paths
        if name.startswith("."):
            function: Any = partial(_member, options.pop("x"), name[1:])
        else:
            function = adapters.OPERATIONS.get(name) or attrgetter(name)(pk)
        r_drew_seed = isinstance(arguments.get("seed"), dict)
        if r_drew_seed and "folder" in options and read_manifest(options["folder"]):
            options["seed"] = folder_seed(options["folder"], None)  # a run resumes with its own seed
        if self._calls_r and name == "run_study":
            if options.get("executor") is not None or options.get("threads", 1) != 1:
                raise pk.PkpredError(
                    "a rule written in R runs on R's one thread; leave out threads and executor"
                )
            options["threads"] = 1
        if "executor" not in options:
            return function(**options)
        with adapters.open_executor(options.pop("executor"), options.get("threads")) as executor:
            return function(**options, executor=executor)

    def _read_arguments(self, name: str, arguments: WireValue, unit: str | None) -> dict[str, Any]:
        """Return R's arguments as Python values, with their times checked against the records' clock.

        R sends the arguments that have the model and the records first, so that the others can be read by them.
        """
        options = {}
        model = None
        records = None
        for key, node in arguments.items():
            if records is not None:
                for times in zones.times_in(key, node):
                    records = as_records(records, model.needed_columns if model else (), levels_matter=False)
                    if records.clock:
                        zones.match_clock(key, times, records.clock)
            value = self._read_argument(name, key, node, unit)
            if model is None:
                model = adapters.model_of(value)
                unit = model.units.time if model else unit
            if records is None:
                records = value if key == "records" else adapters.records_of(value)
            options[key] = value
        return options

    def _read_argument(self, name: str, key: str, node: Any, unit: str | None) -> Any:
        """Return the Python value of the argument ``key`` of the operation ``name``."""
        if key == "records":
            return wire.read_columns(node) if _is_table(node) else self.read(node, None)
        value = self.read(node, "h" if key == "x" else unit)
        if key != "model":
            return value
        value = list(map(from_r_syntax, value)) if isinstance(value, list) else from_r_syntax(value)
        if name.startswith("model_from_"):
            return value
        return as_models(value) if isinstance(value, list) else as_model(value)

    def _read_event_tables(self, options: dict[str, Any], arguments: WireValue) -> None:
        """Replace each event table among the options by its regimens and covariates.

        An event table may have columns that nothing reads, and a result must not hold those.
        """
        for key, read in (("doses", read_doses), ("regimens", read_candidates)):
            if _has_table(arguments.get(key)):
                models = [member.model for _, member in options["posterior"].members]
                options[key], supposed = read(options[key], options.get("covariates"), models)
                self.replacements[key] = _states(options[key])
                if supposed is not options.get("covariates"):
                    options["covariates"] = supposed
                    self.replacements["covariates"] = wire.write_frame(supposed)

    def _size_amounts(self, options: dict[str, Any]) -> None:
        """Work out amounts that read a column which the posterior does not store, so that a result holds numbers."""
        posterior = check_posterior(options["posterior"])
        stored_columns = set(map(str.upper, posterior.model.columns))

        def sized(doses: Any) -> Any:
            plan = regimen_list(doses, posterior.model.units)
            if names_read_by_plan(plan) <= stored_columns:
                return doses
            return list(sized_plans(batch_of(posterior), [plan], options.get("covariates"))[0])

        for key in options.keys() & {"doses", "regimens"}:
            plans = read_plans(options[key]) if key == "regimens" else [options[key]]
            sized_doses = list(map(sized, plans))
            if any(new is not old for new, old in zip(sized_doses, plans, strict=True)):
                options[key] = sized_doses if key == "regimens" else sized_doses[0]
                self.replacements[key] = _states(options[key])

    def _fill_expressions(self, options: dict[str, Any], arguments: WireValue) -> None:
        """Put numbers in place of the columns that a supposed covariate reads and the posterior does not store."""
        supposed = options.get("covariates")
        if not isinstance(supposed, dict):
            return
        cohort = batch_of(check_posterior(options["posterior"])).members[0].cohort
        filled = {
            name: without_columns(value, name, cohort)
            for name, value in supposed.items()
            if isinstance(value, str) and name.upper() not in ("ID", "TIME")
        }
        if filled:
            options["covariates"] = supposed | filled
            self.replacements["covariates"] = arguments["covariates"] | filled

    def read(self, node: Any, unit: str | None) -> Any:
        """Return the Python value that R's form of it stands for. Lengths of time are counted in ``unit``."""
        if isinstance(node, list):
            return [self.read(item, unit) for item in node]
        if isinstance(node, np.ndarray):
            return wire.read_vector(node, unit)
        if not isinstance(node, dict):
            return node
        match node.get(TAG):
            case None:
                return {key: self.read(item, unit) for key, item in node.items()}
            case "object":
                return self._revive(node, unit)
            case "frame":
                return wire.read_frame(node, unit)
            case "drawn":
                return node["seed"]
            case "function":
                self._calls_r = True
                return _RFunction(node["call"], node["source"])
        values = wire.read_vector(node, unit)
        if len(values) == 1:
            return values.tolist()[0]
        return values.tolist() if values.dtype == object else values

    def _revive(self, state: WireValue, unit: str | None) -> Any:
        """Return the object whose state R holds: from the cache, from its stored form, or by repeating its call."""
        if state["format"] != objects.FORMAT:
            raise pk.PkpredError(
                f"this object has format {state['format']}, from pkpred {state['version']}; "
                f"this pkpred reads format {objects.FORMAT}, so upgrade it"
            )
        if state["class"] == "NonmemRun":
            return self._read_run_again(state)
        if "fields" in state:
            return objects.from_fields(state["class"], self.read(state["fields"], None))
        if "key" not in state:
            return self.perform(state["make"], state["arguments"] or {}, unit)
        if state["version"] != VERSION and ("make" in state or state["class"] in ("Simulation", "Fits")):
            message = (
                f"this result of pkpred {state['version']} is worked out anew by {VERSION}, and may differ"
            )
            self.findings.append({"code": "other_version", "message": message})
        operation = "released_simulation" if state.get("make") == "simulate" else state.get("make")
        if operation == "released_simulation":
            self._note_files(state["arguments"])
        value = cache.get(state["key"])
        if value is None:
            value = self.perform(operation, state["arguments"], None) if operation else objects.restore(state)
            cache.put(state["key"], value)
        return objects.with_unsaved_columns(value, state)

    def _note_files(self, arguments: WireValue) -> None:
        """Add a finding if a simulation's arguments name files, which may have changed since it was saved."""
        if files := ", ".join(released.files_named(arguments)):
            message = f"this simulation holds only the path of {files}, so it is worked out from what that holds now"
            self.findings.append({"code": "from_files", "message": plain_text(message)})

    def _read_run_again(self, state: WireValue) -> pk.NonmemRun:
        """Read a run from its files, which its check needs, and make sure that it is the one that R holds."""
        run = self.perform(state["make"], state["arguments"], None)
        for name, value_in_r in self.read(state["fields"], None).items():
            if objects.store(value_in_r) != objects.store(getattr(run, name)):
                raise pk.PkpredError(f"the run's files no longer give its {name}; read the run again")
        return run


class _RFunction:
    """An R function, called with and answering in R's forms. ``source`` is its code."""

    __name__ = "R function"

    def __init__(self, function: Any, source: str) -> None:
        self._function = function
        self.source = source

    def __call__(self, argument: Any) -> Any:
        """Call the R function on a Python value, and return its answer as one."""
        is_patient = isinstance(argument, dict) and "records" in argument
        if is_patient:
            argument = {**argument, "records": wire.write_lists(argument["records"])}
        answer = self._function(_write(argument))
        if "failed" in answer:  # a study records these and goes on
            raise pk.FitError(answer["failed"])
        if "stopped" in answer:
            raise _StoppedInR(f"{failed_review(argument)}: " if is_patient else "")
        return _Call().read(answer["value"], None)


def _is_table(node: Any) -> bool:
    return isinstance(node, dict) and node.get(TAG) == "frame"


def _has_table(node: Any) -> bool:
    """Return whether an argument from R is a data frame, or holds one in lists of any depth."""
    return any(map(_has_table, node)) if isinstance(node, list) else _is_table(node)


def _states(value: Any) -> Any:
    """Return regimens, in lists of any depth, in the form in which R sends them."""
    return list(map(_states, value)) if isinstance(value, list) else _write(value)["state"]


def _member(holder: Any, name: str, /, **options: Any) -> Any:
    """Return the field ``name`` of an object, or the result of its method of that name."""
    if name in objects.FIELDS[type(holder)][1]:
        return objects.field(holder, name)
    result = getattr(holder, name)(**options)
    return list(result) if isinstance(result, Iterator) else result


def _write(value: Any, made_by: tuple[str, WireValue] | None = None) -> Any:
    """Return R's form of a Python value. ``made_by`` is the call whose result it is."""
    if type(value) in objects.FIELDS:
        return _write_object(value, made_by)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int) and abs(value) > wire.R_INTEGER:
        return str(value)
    if isinstance(value, np.ndarray | pd.Index):
        return wire.write_vector(value)
    if isinstance(value, pd.DataFrame):
        return wire.write_frame(value)
    if isinstance(value, dt.date):
        return wire.write_vector(pd.DatetimeIndex([value]))
    if isinstance(value, pk.Estimate):
        parts = np.broadcast_arrays(value.value, value.mcse, value.sparse)
        columns = {
            name: part.T.flatten() for name, part in zip(("value", "mcse", "sparse"), parts, strict=True)
        }
        return {TAG: "estimate", "label": value.label, "columns": columns}
    if isinstance(value, Mapping):
        return value if TAG in value else {str(key): _write(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_write(item) for item in value]
    return value


def _write_object(value: Any, made_by: tuple[str, WireValue] | None) -> WireValue:
    """Return R's form of one of pkpred's objects: its state, and the fields that R holds.

    If the object has no stored form, R adds the call to the state. An object with no key is never cached.
    """
    state = {TAG: "object", "class": type(value).__name__, "format": objects.FORMAT, "version": VERSION}
    whole = value
    value = objects.as_stored(whole)
    if unsaved := objects.unsaved_columns(whole, value):
        state["unsaved"] = unsaved
    unbound = made_by is not None and made_by[0] in _UNBOUND
    stored = None if unbound else objects.store(value)
    if stored or not (unbound or isinstance(value, _NEVER_CACHED)):
        key = objects.content_key(stored or list(made_by or ()))
        state |= {**(stored or {}), "key": key}
        cache.put(key, value)
    held_fields, lazy_fields = objects.FIELDS[type(value)]
    return {
        TAG: "result",
        "state": state,
        "stored": stored is not None or isinstance(value, objects.WHOLE_IN_R),
        "fields": {name: _write(objects.field(value, name)) for name in held_fields},
        "asked": lazy_fields,
    }
