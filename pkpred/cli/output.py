"""Results on the terminal, as CSV or as JSON; and the rule that no output lands on another file in use."""

import json
import math
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from pkpred import library
from pkpred.cli.remedies import for_command
from pkpred.display import plain_table
from pkpred.errors import Finding, PkpredError, plain_text
from pkpred.files import write_atomically
from pkpred.report.wording import figure
from pkpred.version import VERSION

JSON_FORMAT = 1
OUTPUTS = ("output", "report", "plot", "save")
_SUFFIXES = {".csv": "csv", ".json": "json", ".txt": "table"}
_PICTURES = (".png", ".svg", ".pdf")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# These columns hold values that were stated and not estimated, so they are never rounded.
_EXACT = (
    "time",
    "amount",
    "every",
    "duration",
    "rate",
    "level",
    "nominal",
    "first",
    "last",
    "start",
    "last_level",
    "last_level_time",
)


@dataclass(frozen=True)
class CommandResult:
    """The result of a command, ready to be written in any format.

    ``shown`` is a shorter table for the terminal, and ``extra`` holds further entries for JSON.
    """

    title: str
    table: pd.DataFrame
    shown: pd.DataFrame | None = None
    answer: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    conditions: Mapping[str, str] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)


def one_line(text: object) -> str:
    """Return a message as `plain_text`, with spaces for its line breaks."""
    return plain_text(str(text).replace("\n", " "))


def note(text: object) -> None:
    """Tell the user something without mixing it into results that may be piped."""
    sys.stdout.flush()
    print(one_line(text), file=sys.stderr)


def _cell(value: Any, name: str) -> str:
    """Return a value as the terminal shows it in the column ``name``."""
    if value is None or value is pd.NaT or value is pd.NA:
        return ""
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M %Z}".rstrip()
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value != value:  # NaN
        return ""
    if not isinstance(value, float) or not math.isfinite(value):
        return plain_text(value)
    if name.rstrip("1234") in _EXACT:  # sampling times are numbered, as in time2
        return f"{value:.7g}"
    if name.endswith("mcse"):
        return figure(value, 1)
    if name.startswith("p_"):
        return _probability(value)
    return figure(value)


def _probability(value: float) -> str:
    """Return a probability to three decimals, which never round to 0 or 1."""
    if value < 0.0005:
        return "<0.001"
    return ">0.999" if value > 0.9995 else f"{value:.3f}"


def _aligned(table: pd.DataFrame) -> list[str]:
    """Return a table as lines of aligned text, without its empty columns."""
    columns = []
    for name, values in table.items():
        cells = [plain_text(name), *(_cell(value, str(name)) for value in values)]
        pad = str.rjust if values.dtype.kind in "iuf" else str.ljust
        width = max(map(len, cells))
        if any(cells[1:]):
            columns.append([pad(cell, width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def as_table(result: CommandResult) -> str:
    """Return a result as text for the terminal: its title, answer, table, findings and conditions."""
    shown = result.table if result.shown is None else result.shown
    if "failure" in result.table and "failure" not in shown:  # the findings give the reasons
        reasons = result.table["failure"].fillna("")
        shown = shown.assign(failure=reasons.map(lambda reason: "failed" if reason else ""))
    hidden_rows = int((~result.table.index.isin(shown.index)).sum())
    blocks = [
        [result.title],
        result.answer,
        _aligned(shown)
        + ([f"... and {hidden_rows} more, which CSV and JSON hold"] if hidden_rows > 0 else []),
        result.findings,
        [f"{name}: {text}" for name, text in result.conditions.items()],
    ]
    return "\n\n".join("\n".join(map(plain_text, block)) for block in blocks if block) + "\n"


def as_csv(result: CommandResult) -> str:
    """Return a result's table as CSV.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    table = result.table.copy()
    for name in table:
        if table[name].dtype.kind == "O":
            table[name] = table[name].astype(object).map(inert)
    # Only with both characters in the line ending does the csv module quote a cell that holds either.
    return table.rename(columns=inert).to_csv(index=False, lineterminator="\r\n")


def _plain(value: Any) -> Any:
    """Return a value in the types that JSON has: dates become text, and missing or infinite numbers None."""
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is pd.NaT or value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else value


def as_json(result: CommandResult) -> str:
    """Return a whole result as JSON, in which a number that is missing or infinite is null."""
    document = {
        "format": JSON_FORMAT,
        "version": VERSION,
        "title": result.title,
        "answer": list(result.answer),
        **result.extra,
        "table": result.table.to_dict("records"),
        "findings": [{"code": finding.code, "message": finding.message} for finding in result.findings],
        "conditions": result.conditions,
    }
    return json.dumps(_plain(document), indent=2, allow_nan=False) + "\n"


_WRITERS = {"table": as_table, "csv": as_csv, "json": as_json}


def _format(args: Namespace) -> str:
    """Return the format that --format names, or else the one that the suffix of --output implies."""
    if args.format or not args.output:
        return args.format or "table"
    suffix = Path(args.output).suffix.lower()
    if suffix not in _SUFFIXES:
        raise PkpredError(f"--output {args.output}: end the name in {', '.join(_SUFFIXES)}, or give --format")
    return _SUFFIXES[suffix]


def emit(result: CommandResult, args: Namespace) -> None:
    """Write the result where, and in the form that, the options ask."""
    form = _format(args)
    findings = [Finding(finding.code, for_command(finding.message, args)) for finding in result.findings]
    result = replace(result, findings=findings)
    if form == "csv" and not args.output and sys.stdout.isatty():
        result = replace(result, table=plain_table(result.table))
    text = _WRITERS[form](result)
    if args.output:
        with write_atomically(args.output) as file:
            # Excel reads CSV as UTF-8 only after a byte order mark, which plain ASCII can do without.
            file.write(text.encode("utf-8-sig" if form == "csv" and not text.isascii() else "utf-8"))
    else:
        sys.stdout.write(text.replace("\r\n", "\n"))
    if form == "csv" or args.output:  # the answer and the findings must still reach the terminal
        for line in (*result.answer, *result.findings):
            note(line)


def _is_same_file(first: Any, second: Any) -> bool:
    """Return whether two paths name the same file, which need not exist yet."""
    first, second = os.path.realpath(first), os.path.realpath(second)
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    # Files yet to be made: some file systems ignore letter case.
    return first.casefold() == second.casefold()


def write_plot(path: str, ax: Any) -> None:
    """Write the figure that holds ``ax``, in the format that the path's suffix names."""
    with write_atomically(path) as file:
        ax.figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=150)


def check_outputs(args: Namespace, inputs: Iterable[Any]) -> None:
    """Check, before any work, that each output can be written and is neither an input nor another output."""
    # A model may be named by its path, or by its place in the library.
    models = getattr(args, "model", ())
    inputs = [*inputs, *models, *(Path(library.__file__).parent / f"{name}.toml" for name in models)]
    in_use = [(f"the input {path}", path) for path in inputs if path and os.path.isfile(path)]
    for option in OUTPUTS:
        if getattr(args, option, None) is not None:
            _check_output(option, getattr(args, option), in_use)
    if getattr(args, "output", None):
        _format(args)


def _check_output(option: str, path: str, in_use: list[tuple[str, Any]]) -> None:
    """Check the path of one output against the files ``in_use``, and add it to them."""
    for description, other in in_use:
        if _is_same_file(path, other):
            raise PkpredError(f"--{option} {path} would overwrite {description}; choose another name")
    real_path = Path(os.path.realpath(path))
    if not os.path.basename(path) or (
        (os.path.exists(path) or real_path.exists()) and not real_path.is_file()
    ):
        raise PkpredError(f"--{option} {path}: give the name of an ordinary file")
    if not real_path.parent.is_dir():
        raise PkpredError(f"--{option} {path}: there is no such folder")
    in_use.append((f"the file of --{option}", path))
    if option == "plot" and Path(path).suffix.lower() not in _PICTURES:
        raise PkpredError(f"--plot {path}: end the name in {', '.join(_PICTURES)}")
