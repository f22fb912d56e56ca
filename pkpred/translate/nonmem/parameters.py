"""The initial values in $THETA, $OMEGA and $SIGMA, in all their forms."""

import re
from dataclasses import dataclass, field

import numpy as np

from pkpred import limits
from pkpred.translate.lowering import covariance_of
from pkpred.translate.nonmem.stream import Record, Stream
from pkpred.translate.terms import refusal

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[ED][-+]?\d+)?"
_ITEM = re.compile(
    rf"(?P<option>BLO[A-Z]*|DIA[A-Z]*|SAME|VAL[A-Z]*|NAMES?)\b(?!\s*=)\s*(?:\((?P<arguments>[^()]*)\))?"
    rf"|(?P<label>[A-Z]\w*)\s*=|\((?P<group>[^()]*)\)(?:\s*X\s*(?P<times>\d{{1,9}}))?"
    rf"|(?P<number>{NUMBER})|(?P<word>[A-Z]+)|[^\s,]"
)
_FLAGS = ("FIXED", "UNINT", "STANDARD", "SD", "CORRELATION", "CHOLESKY", "VARIANCE", "COVARIANCE")
_SEARCH_OPTIONS = re.compile(r"\b(?:NUM[A-Z]*\s*=?\s*\d+|(?:NO)?ABORT(?:FIRST)?)\b")


@dataclass
class InitialValues:
    """The initial values of a control stream's THETAs, OMEGAs and SIGMAs.

    Attributes
    ----------
    values : by the names of a .ext file, such as THETA1 and OMEGA2_1; what is left out is 0.
    labels : the number that a name stands for, as in ("THETA", "CL").
    blocks : for OMEGA and SIGMA, each block with those that are the SAME: the numbers of each one's effects.
    """

    values: dict[str, float] = field(default_factory=dict)
    fixed: set[str] = field(default_factory=set)
    labels: dict[tuple[str, str], int] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=lambda: {"THETA": 0, "OMEGA": 0, "SIGMA": 0})
    blocks: dict[str, list[list[range]]] = field(default_factory=lambda: {"OMEGA": [], "SIGMA": []})


@dataclass
class _StatedValue:
    """One number of a record, with its flags, such as FIXED, and its label, which may be empty."""

    number: float
    flags: set[str]
    label: str


def entry(matrix: str, i: int, j: int) -> str:
    """Return the name that a .ext file gives to an entry of OMEGA or SIGMA, such as OMEGA2_1."""
    return f"{matrix}{max(i, j)}_{min(i, j)}"


def read_parameters(stream: Stream) -> InitialValues:
    """Read the initial values from all the $THETA, $OMEGA and $SIGMA records."""
    initial = InitialValues()
    for record in stream.all("THETA"):
        for value in _items(record)[0]:
            initial.counts["THETA"] += 1
            count = initial.counts["THETA"]
            initial.values[f"THETA{count}"] = value.number
            initial.labels["THETA", value.label] = count
            if "FIXED" in value.flags:
                initial.fixed.add(f"THETA{count}")
    for record in (*stream.all("OMEGA"), *stream.all("SIGMA")):
        _read_matrix(record, initial)
    return initial


def _float(text: str, line: int) -> float:
    """Read a finite number in Fortran's spelling."""
    if not re.fullmatch(NUMBER, text) or not abs(value := float(text.replace("D", "E"))) < 1e100:
        raise refusal(line, f"{text[:40]!r} is not a number that can stand here")
    return value


def _flag(word: str, line: int) -> str:
    """Return the flag that a word stands for, which may be cut short to three letters."""
    for flag in _FLAGS:
        if word == flag or (len(word) >= 3 and flag.startswith(word)):
            return "SD" if flag == "STANDARD" else flag
    raise refusal(line, f"the option {word[:40]} is not supported")


def _group(text: str, record: Record, line: int) -> tuple[list[float], set[str]]:
    """Return the values within a pair of brackets, and their flags. For a THETA the bounds are left out."""
    words = re.findall(rf"{NUMBER}|[-+]?[A-Z]+|[^\s,]", text)
    flags = {_flag(word, line) for word in words if word.isalpha() and not word.startswith("INF")}
    numbers = [word for word in words if not word.isalpha() or word.startswith("INF")]
    if record.name != "THETA":
        return [_float(word, line) for word in numbers], flags
    if not 1 <= len(numbers) <= 3:
        raise refusal(line, "a THETA has an initial value and at most two bounds")
    if re.search(r",\s*,", text) and len(numbers) == 2:
        return [np.nan], flags  # NONMEM searches for the initial value
    return [_float(numbers[min(1, len(numbers) - 1)], line)], flags


def _items(record: Record) -> tuple[list[_StatedValue], dict[str, list[str]], set[str]]:
    """Return a record's values, its options with their arguments, and all its flags."""
    values: list[_StatedValue] = []
    options: dict[str, list[str]] = {}
    all_flags: set[str] = set()
    leading_flags: set[str] = set()  # those that stand before the first value
    label = ""
    latest: list[_StatedValue] = []  # the values that a flag after them applies to
    text = _SEARCH_OPTIONS.sub(lambda match: " " * len(match[0]), record.text.upper())
    for item in _ITEM.finditer(text):
        line = record.line_at(item.start())
        if item["option"]:
            options[item["option"][:3]] = re.findall(r"[^\s,]+", item["arguments"] or "")
        elif item["label"]:
            label = item["label"]
        elif item["word"]:
            flag = _flag(item["word"], line)
            all_flags.add(flag)
            for value in latest:
                value.flags.add(flag)
            if not latest:
                leading_flags.add(flag)
        else:
            if item["group"] is not None:
                numbers, flags = _group(item["group"], record, line)
            else:
                numbers = [_float(item[0], line)]
                flags = set()
            times = int(item["times"] or 1)
            limits.check(len(values) + len(numbers) * times, limits.OPERATIONS, f"line {line}: values")
            latest = [_StatedValue(number, flags | leading_flags, label) for number in numbers * times]
            values += latest
            all_flags |= flags
            label = ""
            leading_flags = set()
    if "BLO" not in options:
        for value, name in zip(values, options.get("NAM", []), strict=False):
            value.label = name
    return values, options, all_flags


def _count(arguments: list[str], default: int, line: int) -> int:
    """Read the size of a block, or the number of its repeats, from an option's arguments."""
    count = _float(arguments[0], line) if arguments else default
    if count < 1 or count % 1:
        raise refusal(line, "the size of a block, or the number of its repeats, is missing or wrong")
    limits.check(count, limits.FITTED_EFFECTS, f"line {line}: random effects")
    return int(count)


def _read_matrix(record: Record, initial: InitialValues) -> None:
    """Add the blocks of one $OMEGA or $SIGMA record to the initial values."""
    values, options, flags = _items(record)
    name = record.name
    line = record.line
    if "SAM" in options:
        if not initial.blocks[name] or values:
            raise refusal(line, "SAME needs an earlier block, and takes no values")
        _repeat_block(record, options, initial)
    elif "BLO" in options:
        size = _count(options["BLO"], 0, line)
        rows, columns = np.tril_indices(size)
        numbers = [value.number for value in values]
        if len(options.get("VAL", [])) == 2:
            numbers = list(np.where(rows == columns, *(_float(text, line) for text in options["VAL"])))
        if len(numbers) != len(rows):
            raise refusal(line, f"BLOCK({size}) needs {len(rows)} values, and has {len(numbers)}")
        labels = options.get("NAM") or [""] * size
        for row, value in zip(rows, values, strict=False):
            if value.label and "NAM" not in options:
                labels[row] = value.label
        matrix = covariance_of(numbers, size, flags)
        initial.blocks[name].append([_append(initial, name, matrix, labels, "FIXED" in flags)])
    else:
        for value in values:
            matrix = covariance_of([value.number], 1, value.flags)
            initial.blocks[name].append(
                [_append(initial, name, matrix, [value.label], "FIXED" in value.flags)]
            )


def _repeat_block(record: Record, options: dict[str, list[str]], initial: InitialValues) -> None:
    """Add the last block again, as many times as the option SAME says."""
    name = record.name
    line = record.line
    last = initial.blocks[name][-1][-1]
    if _count(options.get("BLO", []), len(last), line) != len(last):
        raise refusal(line, f"SAME repeats a block of {len(last)}")
    matrix = np.array([[initial.values[entry(name, i, j)] for j in last] for i in last])
    for _ in range(_count(options["SAM"], 1, line)):
        initial.blocks[name][-1].append(_append(initial, name, matrix, [], False))


def _append(initial: InitialValues, name: str, matrix: np.ndarray, labels: list[str], fixed: bool) -> range:
    """Add a block to OMEGA or SIGMA, and return the numbers of its effects."""
    first = initial.counts[name] + 1
    numbers = range(first, first + len(matrix))
    initial.counts[name] = numbers[-1]
    limits.check(numbers[-1], limits.FITTED_EFFECTS, "random effects")
    entries = {entry(name, i, j): float(matrix[i - first, j - first]) for i in numbers for j in numbers}
    initial.values |= entries
    initial.fixed |= set(entries if fixed else ())
    initial.labels |= {(name, label): number for label, number in zip(labels, numbers, strict=False)}
    return numbers
