"""Which output each row of some records measures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pkpred.engine.compiler import Compiled
from pkpred.errors import RecordsError, hint
from pkpred.model import Model
from pkpred.records import Records
from pkpred.records.codes import WRITTEN_DVID
from pkpred.tables.cells import distinct, objects, per_cell, shown


def position_of(label: Any, names: Sequence[str]) -> int | None:
    """Return the position among ``names`` that a cell gives, by name or by a number from 1; or None."""
    if isinstance(label, int):
        return label - 1 if 0 < label <= len(names) else None
    return next((index for index, name in enumerate(names) if name.lower() == label), None)


def numbered(names: Sequence[str]) -> str:
    """Return words such as "1 (depot), 2 (central)"."""
    return ", ".join(f"{number} ({name})" for number, name in enumerate(names, 1))


def read_outputs(model: Model, compiled: Compiled, records: Records) -> np.ndarray:
    """Return the position (rows,) of each row's output.

    Only a level must have one; other rows default to the first.
    """
    outputs = np.zeros(len(records), np.int32)
    if len(model.measured) == 1 and not model.measured[0].when:
        _check_one_output(model, compiled, records)
        return outputs
    rows = np.flatnonzero((records.evid == 0) | (records.output != ""))
    cells = (records.output[rows], _selector_codes(model, records)[rows], records.compartment[rows])
    kinds, labels = distinct(objects(zip(*cells, strict=True)))
    for kind, label in enumerate(labels):
        kind_rows = rows[kinds == kind]
        try:
            outputs[kind_rows] = _output_of(model, compiled, *label)
        except ValueError as error:
            if (levels := kind_rows[records.is_level[kind_rows]]).size:
                raise RecordsError(records.at(levels[0], error.args[0])) from None
    return outputs


def _check_one_output(model: Model, compiled: Compiled, records: Records) -> None:
    """Refuse levels of two analytes, which would be pooled, and those of a compartment that is not measured."""
    is_level = records.is_level
    output = model.measured[0].name
    for column, labels in (("DVID", records.output), ("CMT", records.compartment)):
        kinds = set(labels[is_level].tolist())
        if kinds <= {""}:
            continue
        dosed = set(labels[records.is_dose].tolist()) if column == "CMT" else set()
        if len(kinds | dosed) == 1:  # filled all the way down, so it tells nothing apart
            continue
        if column == "CMT":
            fitting = {kind for kind in kinds if _output_of_compartment(model, compiled, kind) is not None}
        else:
            fitting = {kind for kind in kinds if position_of(kind, [output]) is not None}
        for label in sorted(kinds - fitting - {""}, key=str):
            cause = f"{column} is {shown(label)}, but the model has one output, {output}. Give it [outputs]"
            if len(kinds - {""}) > 1:
                cause += (
                    f", or since the levels have several values of {column}, keep only its rows, as with "
                )
                cause += hint("keep", {column: min(fitting or kinds - {""}, key=str)})
            cause += ". If this level is of that output, empty the cell"
            if label not in dosed:
                cause += ", or pass " + hint("codes", {column: {label: 0 if column == "CMT" else 1}})
            raise RecordsError(records.at(np.argmax(is_level & (labels == label)), cause))


def _selector_codes(model: Model, records: Records) -> np.ndarray:
    """Return each row's number in the model's selecting column, or else in DVID as written; None where it is empty."""
    if not model.selector:
        return np.full(len(records), None)
    codes = per_cell(records.output, lambda label: label if isinstance(label, int) else np.nan, float)
    for column in [WRITTEN_DVID] if model.selector == "DVID" else [WRITTEN_DVID, model.selector]:
        if records.sources([column]):
            numbers = records.numbers(column)
            codes = np.where(np.isnan(numbers), codes, numbers)
    return np.where(np.isnan(codes), np.array(None), codes)


def _selected_outputs(model: Model, code: float | None, compartment: Any) -> list[int]:
    """Return the outputs whose ``when`` a row meets, as far as the row has values in those columns."""
    if isinstance(compartment, str) and (state := position_of(compartment, model.state_names)) is not None:
        compartment = state + 1
    if not compartment and any(0 in output.when.get("CMT", ()) for output in model.measured):
        compartment = 0  # NONMEM's default
    row = {model.selector: code, "CMT": compartment if isinstance(compartment, int) else None}
    positions = []
    for position, output in enumerate(model.measured):
        tests = [row[column] in codes for column, codes in output.when.items() if row[column] is not None]
        if tests and all(tests):
            positions.append(position)
    return positions


def _output_of(model: Model, compiled: Compiled, dvid: Any, code: float | None, compartment: Any) -> int:
    """Return the position of the output that a row's cells name, or raise ValueError with the cause."""
    names = [output.name for output in model.measured]
    selected = _selected_outputs(model, code, compartment)
    if dvid and isinstance(dvid, str):
        position = position_of(dvid, names)
    elif code is not None:
        if len(selected) != 1:
            raise ValueError(f"{model.selector} is {code:g}; {_choices(model)}")
        position = selected[0]
    elif dvid:
        position = position_of(dvid, names)
        if position is not None and selected and position not in selected:
            raise ValueError(
                f"DVID is {dvid}, which numbers the output {names[position]}, but CMT {compartment} selects "
                f"{names[selected[0]]}; if CMT is right, pass " + hint("columns", {"DVID": None})
            )
    elif len(selected) == 1:
        position = selected[0]
    elif len(names) == 1 and not (compartment and "CMT" in model.measured[0].when):
        position = 0
    else:
        position = _output_of_compartment(model, compiled, compartment)
        if position is not None and isinstance(compartment, int) and "CMT" in model.measured[position].when:
            raise ValueError(f"CMT is {compartment}; {_choices(model)}")
    if position is not None:
        return position
    if model.selector and not dvid:
        raise ValueError(f"{model.selector} is empty or missing; {_choices(model)}")
    if compartment and not dvid and "CMT" in model.measured[0].when:
        raise ValueError(f"CMT is {compartment!r}; {_choices(model)}")
    raise ValueError(
        f"DVID is {dvid or 'empty'}; a level must name one of the outputs {numbered(names)}, or its CMT a state "
        "that just one of them reads. Other codes can be mapped, as in "
        + hint("codes", {"DVID": {"3": 1, "4": 2}})
    )


def _output_of_compartment(model: Model, compiled: Compiled, compartment: Any) -> int | None:
    """Return the position of the output that CMT names, or that alone reads that state; or None."""
    named = position_of(str(compartment), [output.name for output in model.measured])
    state = position_of(compartment, model.state_names)
    readers = [
        number
        for number, output in enumerate(compiled.outputs[: len(model.measured)])
        if state in output.states
    ]
    readers = [number for number in readers if len(compiled.outputs[number].states) == 1] or readers
    return readers[0] if named is None and len(readers) == 1 else named


def _choices(model: Model) -> str:
    """Return words that say how a level selects each of a model's outputs."""
    choices = "; ".join(f"{output.name} has {output.selection()}" for output in model.measured if output.when)
    return f"a level must select one output, or name it in DVID ({choices})"
