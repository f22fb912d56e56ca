"""What the user says about the tables, checked once."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pkpred import arguments
from pkpred.errors import RecordsError, hint
from pkpred.records.clock import zone_info, zone_name
from pkpred.records.dialects import split_name
from pkpred.tables.cells import is_empty
from pkpred.tables.dates import ORDERS

_EXAMPLES = {
    "columns": {"DV": "CP"},
    "units": {"DV": "ng/mL"},
    "keep": {"Drug": "Vancomycin"},
    "codes": {"ADM": {1: "depot", 2: "central"}},
    "fill": {"DUR": 1},
}


@dataclass(frozen=True)
class Options:
    """The options of `read_records`. Columns are named in upper case; ``unused`` are the roles that no column has."""

    columns: Mapping[str, list[str]] = field(default_factory=dict)
    unused: frozenset[str] = frozenset()
    units: Mapping[str, str] = field(default_factory=dict)
    keep: Mapping[str, list[Any]] = field(default_factory=dict)
    codes: Mapping[str, Mapping[Any, Any]] = field(default_factory=dict)
    fill: Mapping[str, Any] = field(default_factory=dict)
    date_order: str | None = None
    zone: str | None = None
    comment: str | None = None
    shared_rows: str | None = None
    overlap: str | None = None
    covariates: frozenset[str] = frozenset()
    levels_matter: bool = True
    keeps_labels: bool = False  # whether text that is no covariate stays as it is written

    @classmethod
    def of(
        cls,
        by_column: Mapping[str, Any],
        date_order: str | None,
        timezone: str | dt.tzinfo | None,
        comment: str | None,
        shared_rows: str | None,
        overlap: str | None,
        covariates: Any,
    ) -> "Options":
        """Check the arguments of `read_records`. ``by_column`` holds those that are mappings, such as ``units``."""
        mappings = {option: _by_name(option, value) for option, value in by_column.items()}
        zone = None if timezone is None else zone_name(timezone) or str(timezone)
        if zone is not None:
            zone_info(zone)
        if date_order is not None:
            date_order = arguments.choice(str(date_order).lower(), "date_order", ORDERS, error=RecordsError)
        if comment not in (None, "#", ""):
            raise RecordsError(f'comment is {comment!r}; it must be "#" or ""')
        if shared_rows is not None:
            arguments.choice(shared_rows, "shared_rows", ("both", "once"), error=RecordsError)
        if overlap is not None:
            arguments.choice(overlap, "overlap", ("replace", "add"), error=RecordsError)
        headers = {
            name: arguments.listed(value)
            for name, value in mappings["columns"].items()
            if not _is_none(value)
        }
        covariate_names = [] if covariates is None else arguments.listed(covariates)
        return cls(
            headers,
            frozenset(mappings["columns"].keys() - headers.keys()),
            mappings["units"],
            {name: arguments.listed(values) for name, values in mappings["keep"].items()},
            mappings["codes"],
            mappings["fill"],
            date_order,
            zone,
            comment,
            shared_rows,
            overlap,
            frozenset(split_name(str(name))[0] for name in covariate_names),
        )


def _is_none(value: Any) -> bool:
    """Say whether a value is None or NaN, as R's NA arrives. No text is, not even "NA"."""
    return not isinstance(value, str) and is_empty(value)


def _is_right(option: str, value: Any) -> bool:
    """Say whether a value is of the type that this option takes for one column."""
    if option == "columns":
        return _is_none(value) or all(isinstance(header, str) for header in arguments.listed(value))
    if option == "fill":
        return not isinstance(value, Mapping | list | tuple) and not is_empty(value)
    return isinstance(value, {"units": str, "codes": Mapping}.get(option, object))


def _by_name(option: str, mapping: Any) -> dict[str, Any]:
    """Check an option that goes by column, and return it with the columns' names in upper case."""
    if mapping is None:
        return {}
    if not isinstance(mapping, Mapping) or not all(_is_right(option, value) for value in mapping.values()):
        raise RecordsError(
            f"{option} must go by column, as in " + hint(option, _EXAMPLES[option]) + f"; got {mapping!r}"
        )
    return {str(name).strip().upper(): value for name, value in mapping.items()}
