"""$INPUT and $DATA: the rows that NONMEM keeps, as it reads them."""

import datetime as dt
import operator
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pkpred.errors import RecordsError, hint
from pkpred.translate.nonmem.parameters import NUMBER
from pkpred.translate.nonmem.stream import Record, Stream, first_file
from pkpred.translate.source import about, source_text
from pkpred.translate.terms import refusal

DOSE_ITEMS = ("AMT", "RATE", "II", "ADDL", "SS")
EVENT_ITEMS = ("TIME", "DV", "MDV", "EVID", "CMT", *DOSE_ITEMS)
_DATE_ORDERS = {"DATE": "mdy", "DAT1": "dmy", "DAT2": "ymd", "DAT3": "ydm"}
_RESERVED = ("ID", "L2", "PCMT", "CALL", *EVENT_ITEMS, *_DATE_ORDERS)
_UNSUPPORTED = re.compile(r"CONT|XVID[1-5]|RAW_|MRG_|RPT_")
_TIME_UNITS: dict[float, str] = {1: "h", 24: "d", 168: "week"}  # by the hours in each
_DROPPED = ("DROP", "SKIP")
_OPTION = re.compile(
    r"""([A-Za-z]\w*)\s*(?:=?\s*\(([^()]*)\)|=\s*("[^"]*"|'[^']*'|\S+)|\s([@#]|\w\b))?|[^\s,]"""
)
_HARMLESS = ("NOWIDE", "WIDE", "CHECKOUT", "REWIND", "NOREWIND", "LRECL", "NOOPEN", "BLANKOK", "NOFDATACSV")
_TEST = re.compile(r"(\w+)\s*(?:\.([A-Za-z]+)\.|(==|/=|<=|>=|=|<|>)|\s)\s*(\"[^\"]*\"|'[^']*'|[^\s,]+)[\s,]*")
_AS_TEXT = {"EQ": True, "==": True, "=": True, "NE": False, "/=": False}
_AS_NUMBERS: dict[str, Callable[[float, float], bool]] = {"EQN": operator.eq, "NEN": operator.ne}
_AS_NUMBERS |= {"LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge}
_AS_NUMBERS |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class InputItems:
    """The items of the data that $INPUT names.

    ``positions`` has each item's column under all its names. ``names`` maps each name of an item that is not
    dropped to its main name.
    """

    positions: Mapping[str, int]
    names: Mapping[str, str]

    @classmethod
    def of(cls, stream: Stream) -> "InputItems":
        """Read the items from $INPUT."""
        line = stream.first("INPUT").line
        positions: dict[str, int] = {}
        names: dict[str, str] = {}
        items = re.sub(r"\s*=\s*", "=", stream.text("INPUT").upper()).replace(",", " ").split()
        for position, item in enumerate(items):
            labels = item.split("=")
            if len(labels) > 2 or not all(re.fullmatch(r"\w+", label) for label in labels):
                raise refusal(line, f"cannot read the item {item[:40]} of $INPUT")
            synonyms = ["ID" if label == "L1" else label for label in labels if label not in _DROPPED]
            is_dropped = len(synonyms) < len(labels)
            if not is_dropped:
                if names.keys() & synonyms:
                    raise refusal(line, f"$INPUT has {item[:40]} twice")
                main_name = next((label for label in synonyms if label in _RESERVED), synonyms[0])
                names |= dict.fromkeys(synonyms, main_name)
            positions |= {label: position for label in synonyms if not is_dropped or label not in names}
        for name in filter(_UNSUPPORTED.fullmatch, names):
            raise refusal(line, f"the item {name}, which changes what a row means, is not supported")
        return cls(positions, names)

    @property
    def has_dates(self) -> bool:
        return not self.positions.keys().isdisjoint(_DATE_ORDERS)


@dataclass(frozen=True, eq=False)
class Data:
    """The rows of a data file that NONMEM keeps.

    Attributes
    ----------
    columns : (rows,) each item's values by its main name. Every event item is there, even if the file lacks it.
    lines : (rows,) each row's line in the file.
    is_clocked : whether NM-TRAN worked the times out from dates or times of day.
    """

    path: Path
    columns: Mapping[str, np.ndarray]
    lines: np.ndarray
    is_clocked: bool

    @property
    def is_first(self) -> np.ndarray:
        """Whether each row is its subject's first. A subject is a run of rows with one ID."""
        return np.diff(self.columns["ID"], prepend=np.nan) != 0

    @property
    def is_level(self) -> np.ndarray:
        """Whether each row holds a level that the estimation uses."""
        return (self.columns["EVID"] == 0) & (self.columns["MDV"] == 0)

    def refuse(self, wrong: np.ndarray, name: str, cause: str) -> None:
        """Raise for the first row that is ``wrong``, if there is one, with its value of the item ``name``."""
        if wrong.any():
            i = wrong.argmax()
            raise RecordsError(
                f"{self.path}, line {self.lines[i]}: {name} is {self.columns[name][i]:g}; {cause}"
            )


def _named_file(record: Record) -> re.Match[str]:
    """Return the match of the file's name, with any quotes, at the start of a $DATA record."""
    match = re.match(r"""\s*("[^"]*"|'[^']*'|[^\s,]+)""", record.text)
    if not match:
        raise refusal(record.line, "$DATA names no file")
    return match


def find_data(stream: Stream) -> Path | None:
    """Return the file that $DATA names, or None if it is not there.

    A run's folder has often been moved, so a file of that name beside the stream will do.
    """
    if not stream.all("DATA"):
        return None
    named = Path(_named_file(stream.first("DATA"))[1].strip("\"'").replace("\\", "/"))
    folder = stream.path.parent
    return first_file(
        folder / named, Path(os.path.normpath(folder / stream.path.stem / named)), folder / named.name
    )


def read_data(stream: Stream, stated_path: Path | None) -> Data:
    """Read the run's data from ``stated_path``, or else from the file that $DATA names."""
    items = InputItems.of(stream)
    record = stream.first("DATA")
    path = stated_path or find_data(stream)
    if path is None:
        cause = f"the file {_named_file(record)[1]} is not there; say where it is with "
        raise RecordsError(f"line {record.line}: {cause}" + hint("data"))
    for name in ("ID", "TIME", "DV"):
        if name not in items.names:
            raise refusal(stream.first("INPUT").line, f"$INPUT has no {name}")
    options = _DataOptions(stream, items)
    with about(path):
        rows = options.rows(source_text(path))
        is_clocked = items.has_dates or any(":" in row[items.positions["TIME"]] for row in rows.values())
        columns = _numbers(rows, items, options, is_clocked=is_clocked)
    return Data(path, columns, np.array(list(rows)), is_clocked)


def time_unit(stream: Stream, data: Data | None) -> str:
    """Return the unit of TIME, or "" if nothing states it. Clock times give hours, and TIME/24 gives days."""
    divisor = _divisors(stream).get("TIME", (1, 0))[0]
    in_hours = InputItems.of(stream).has_dates or (data and data.is_clocked) or divisor == 24
    return _TIME_UNITS.get(divisor, "") if in_hours else ""


def _divisors(stream: Stream) -> dict[str, tuple[float, int]]:
    """Return what TRANSLATE divides TIME and II by, and the decimals that it keeps."""
    divisors = {}
    for record in stream.all("DATA"):
        for listed in re.findall(r"\bTRA[A-Z]*\s*=?\s*\(([^()]*)\)", record.text.upper()):
            for part in re.findall(r"[^\s,]+", re.sub(r"\s*/\s*", "/", listed)):
                match = re.fullmatch(r"(TIME|II)/(\d{0,6}(?:\.(\d{0,12}))?)(?:/(\d{1,2})(?:\.\d*)?)?", part)
                if not match or not re.search("[1-9]", match[2]):
                    raise refusal(record.line, f"cannot read TRANSLATE=({part[:40]})")
                item, divisor, divisor_decimals, stated_digits = match.groups()
                digits = int(stated_digits or len(divisor_decimals or "")) or 2
                divisors[item] = (float(divisor), digits)
    return divisors


def _number(cell: str) -> float:
    """Read a cell as NM-TRAN does: an empty one is 0, and text is NaN."""
    if cell in (".", "", "+", "-"):
        return 0.0
    cell = cell.upper()
    value = float(cell.replace("D", "E")) if re.fullmatch(NUMBER, cell) else np.nan
    return value if abs(value) < 1e300 else np.nan


class _DataOptions:
    """The options of $DATA, which say what rows are kept and how cells are read."""

    def __init__(self, stream: Stream, items: InputItems) -> None:
        self.items = items
        self.null = "."
        self.century_after = 50
        self.comment_marks: list[str] = []
        self.most_rows: int | None = None
        self.divisors = _divisors(stream)
        self.tests: dict[str, list[Callable[[list[str]], bool]]] = {"IGN": [], "ACC": []}
        for index, record in enumerate(stream.all("DATA")):
            for option in _OPTION.finditer(record.text, 0 if index else _named_file(record).end()):
                self._read(option, record.line_at(option.start()))

    def _read(self, option: re.Match[str], line: int) -> None:
        """Take in one option, or refuse it."""
        name = (option[1] or "").upper()
        listed = option[2]
        value = (option[3] or option[4] or "").strip("\"'")
        if name[:3] in self.tests and listed is not None:
            self.tests[name[:3]] += self._tests(listed.strip(), line)
        elif name.startswith("IGN") and len(value) == 1:
            self.comment_marks.append(value)
        elif name.startswith("NUL") and len(value) == 1:
            self.null = value
        elif name.startswith(("REC", "NREC")) and re.fullmatch(r"\d{1,9}", value):
            self.most_rows = int(value)
        elif name == "LAST20" and re.fullmatch(r"-?\d{1,2}", value):
            self.century_after = int(value)
        elif name.startswith("TRA") and listed:
            pass  # see `_divisors`
        elif len(name) < 3 or not any(harmless.startswith(name) for harmless in _HARMLESS):
            raise refusal(line, f"the option {option[0].strip()[:40]} of $DATA is not supported")

    def _tests(self, text: str, line: int) -> list[Callable[[list[str]], bool]]:
        """Return a test of a row's cells for each condition in the list of an IGNORE or an ACCEPT."""
        tests = []
        start = 0
        text = re.sub(r"\.OR\.", ",", text, flags=re.IGNORECASE)
        while start < len(text):
            match = _TEST.match(text, start)
            if not match or match[1].upper() not in self.items.positions or ".AND." in match[0].upper():
                raise refusal(line, f"cannot read the filter {text[start:][:40]!r}")
            relation = (match[2] or match[3] or "=").upper()
            tests.append(self._test(match[1].upper(), relation, match[4].strip("\"'"), line))
            start = match.end()
        return tests

    def _test(self, name: str, relation: str, value: str, line: int) -> Callable[[list[str]], bool]:
        """Return the test that compares an item with a value: as text for EQ and NE, and else as numbers."""
        position = self.items.positions[name]
        bound = _number(value)
        if relation in _AS_TEXT:
            return lambda cells: (cells[position] == value) == _AS_TEXT[relation]
        if relation not in _AS_NUMBERS or np.isnan(bound):
            raise refusal(line, f"cannot compare {name} with {value[:40]} by {relation[:9]}")

        def test(cells: list[str]) -> bool:
            cell = cells[position]
            number = _hours(cell) if name == "TIME" else _number(cell)
            if np.isnan(number):
                raise RecordsError(f"{name} is {cell[:40]!r}; the filter needs a number")
            return bool(_AS_NUMBERS[relation](number, bound))

        return test

    def rows(self, text: str) -> dict[int, list[str]]:
        """Return the cells of each line that is kept, by the line's number."""
        width = max(self.items.positions.values()) + 1
        marks = tuple(self.comment_marks or "#")
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if _is_row(line, marks)]
        rows = {}
        for number, line in lines[: self.most_rows]:
            cells = re.split(r" *[,\t] *| +", line.strip(" "))
            cells = [cell or "." for cell in cells] + ["."] * (width - len(cells))
            with about(f"line {number}"):
                accepted = not self.tests["ACC"] or any(test(cells) for test in self.tests["ACC"])
                if accepted and not any(test(cells) for test in self.tests["IGN"]):
                    rows[number] = [self.null if cell == "." else cell for cell in cells]
        if not rows:
            raise RecordsError("$DATA keeps no row of it")
        return rows


def _is_row(line: str, comment_marks: tuple[str, ...]) -> bool:
    """Return whether a line is neither empty nor a comment. The mark @ stands for any letter."""
    if not line.strip("\x1a \t") or line.startswith(comment_marks):
        return False
    return not ("@" in comment_marks and re.match(r"\s*[A-Za-z@#]", line))


def _hours(cell: str) -> float:
    """Read a number, or a time such as 8:30, as hours."""
    return sum(_number(part) / 60**i for i, part in enumerate(cell.split(":")[:3]))


def _days(cell: str, order: str, century_after: int) -> float:
    """Read a date as a count of days, or a plain number as it is. What is neither gives NaN."""
    if not np.isnan(day := _number(cell)):
        return day
    try:
        parts = [int(part) for part in re.split(r"\D", cell)]
        fields = dict(zip(order if len(parts) == 3 else order.replace("y", ""), parts, strict=True))
        year = fields.get("y", 2001)
        if year < 100:
            year += 1900 if year > century_after else 2000
        return dt.date(year, fields["m"], fields["d"]).toordinal()
    except (ValueError, OverflowError):
        return np.nan


def _numbers(
    rows: dict[int, list[str]], items: InputItems, options: _DataOptions, *, is_clocked: bool
) -> dict[str, np.ndarray]:
    """Return each item's column as numbers, with the times and the missing event items as NM-TRAN makes them."""

    def column(name: str, read: Callable[[str], float]) -> np.ndarray:
        cells = [row[items.positions[name]] for row in rows.values()]
        by_text = {cell: read(cell) for cell in set(cells)}
        values = np.array([by_text[cell] for cell in cells], float)
        if name in _RESERVED and np.isnan(values).any():
            i = int(np.isnan(values).argmax())
            raise RecordsError(f"line {list(rows)[i]}: cannot read {cells[i][:40]!r} as {name}")
        return values

    names = [name for name in dict.fromkeys(items.names.values()) if name not in _DATE_ORDERS]
    columns = {name: column(name, _hours if name in ("TIME", "II") else _number) for name in names}
    dates = [name for name in _DATE_ORDERS if name in items.positions]
    for name in dates[:1]:
        days = column(name, lambda cell: _days(cell, _DATE_ORDERS[dates[0]], options.century_after))
        columns["TIME"] += 24 * (days - days.min())
    if is_clocked:  # NM-TRAN counts from the subject's first row, or the last reset, to two decimals
        first = (np.diff(columns["ID"], prepend=np.nan) != 0) | (columns.get("EVID", 0) >= 3)
        columns["TIME"] = np.round(columns["TIME"] - columns["TIME"][first][first.cumsum() - 1], 2)
    for name, (divisor, digits) in options.divisors.items():
        if name in columns:
            columns[name] = np.round(columns[name] / divisor, digits)
    for name in ("CMT", *DOSE_ITEMS):
        columns.setdefault(name, np.zeros(len(rows)))
    is_dose = (columns["AMT"] != 0) | (columns["RATE"] != 0) | (columns["SS"] != 0)
    columns.setdefault("EVID", np.where(is_dose, 1.0, np.where(columns.get("MDV", 0) != 0, 2.0, 0.0)))
    columns.setdefault("MDV", (columns["EVID"] != 0).astype(float))
    return columns
