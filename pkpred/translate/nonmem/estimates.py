"""A run's final estimates, from its .ext file or its listing."""

import re
from pathlib import Path

import numpy as np

from pkpred.errors import ModelError, PkpredError
from pkpred.tables.nonmem import POPULATION, final_row, numbered_table
from pkpred.translate.nonmem.parameters import InitialValues, entry
from pkpred.translate.nonmem.stream import Stream
from pkpred.translate.source import about, source_text

FinalEstimates = tuple[Path, dict[str, float]]  # a file, and its values under the names of a .ext file
LISTINGS = (".lst", ".res", ".out")
_LISTED = re.compile(r"-?\d?\.\d+E[-+]\d\d|\.{9}")
_HEADING = re.compile(r"^ *(THETA|OMEGA|SIGMA) - (\w+)|^ ?\*{100}", re.MULTILINE)


def find_estimates(
    stream: Stream, initial: InitialValues, results: Path | None
) -> tuple[Path | None, dict[str, float]]:
    """Return the file that has the final estimates, and those estimates; or None and the initial values."""
    if results:
        candidates = [results]
    elif stream.path.suffix.lower() in LISTINGS:
        candidates = [*filter(None, [stream.beside(f"{stream.path.stem}.ext")]), stream.path]
    else:
        names = [*stream.files("ESTIMATION")[-1:], *(stream.path.stem + end for end in (".ext", *LISTINGS))]
        candidates = list(filter(None, map(stream.beside, names))) if stream.all("ESTIMATION") else []
    failure = None
    for path in candidates:
        try:
            values = _from_ext(path) if _is_table(path) else _from_listing(path, initial)
        except PkpredError as error:
            failure = failure or error
            continue
        if values:
            _check_match(stream, path, values, initial)
            return path, values
    if results and stream.all("ESTIMATION") and not failure:
        raise ModelError(f"{results} has no final estimates; did the run finish?")
    if failure:
        raise failure
    if stream.all("MSFI"):
        raise ModelError(
            f"line {stream.first('MSFI').line}: the values are in a $MSFI file; give the run's results"
        )
    return None, initial.values


def _is_table(path: Path) -> bool:
    """Return whether a file of results is a table, as a .ext file is, and not a listing."""
    with about(path):
        return source_text(path).lstrip().startswith(("TABLE", "ITERATION"))


def _from_ext(path: Path) -> dict[str, float]:
    """Return the final estimates of the last table in a .ext file."""
    return {str(name): float(value) for name, value in final_row(path, *numbered_table(path, None)).items()}


def _check_match(stream: Stream, path: Path, values: dict[str, float], initial: InitialValues) -> None:
    """Refuse estimates that do not fit the control stream, such as those left by an earlier version of it."""
    not_finite = [
        name for name, value in values.items() if re.match(POPULATION, name) and not np.isfinite(value)
    ]
    if not_finite:
        raise ModelError(f"{path}: {not_finite[0]} is {values[not_finite[0]]}")
    if stream.all("MSFI") or stream.all("PRIOR"):  # whose values may stand among the THETAs and OMEGAs
        return
    for kind, count in initial.counts.items():
        listed = sum(bool(re.fullmatch(rf"{kind}(\d+)(_\1)?", name)) for name in values)
        if count and listed != count:
            raise ModelError(
                f"{path} has {listed} of {kind}, and the control stream {count}; are they of one run?"
            )
    for name in sorted(initial.fixed):
        if not np.isclose(values.get(name, 0), initial.values[name], rtol=6e-3, atol=1e-12):
            raise ModelError(
                f"{name} is fixed at {initial.values[name]:g}, but is {values.get(name, 0):g} in {path}; "
                "are they of one run?"
            )


def _from_listing(path: Path, initial: InitialValues) -> dict[str, float]:
    """Return the final estimates that a listing prints last. There are none if the run did not finish."""
    before, marker, after = source_text(path).rpartition("FINAL PARAMETER ESTIMATE")
    values: dict[str, float] = {}
    headings = list(_HEADING.finditer(after)) if marker else []
    for heading, end in zip(
        headings, [*(following.start() for following in headings[1:]), len(after)], strict=False
    ):
        if not heading[1] and values:
            break
        if heading[2] not in ("VECTOR", "COV"):
            continue
        numbers = [
            0.0 if "E" not in text else float(text) for text in _LISTED.findall(after, heading.end(), end)
        ]
        if heading[1] == "THETA":
            names = [f"THETA{i}" for i in range(1, len(numbers) + 1)]
        else:
            size = int((2 * len(numbers)) ** 0.5)
            names = [entry(heading[1], i, j) for i in range(1, size + 1) for j in range(1, i + 1)]
        if len(names) != len(numbers):
            raise ModelError(f"{path}: the final {heading[1]} is cut short")
        values |= dict(zip(names, numbers, strict=True))
    return _with_more_digits(values, before.rpartition("#METH:")[2], initial)


def _with_more_digits(values: dict[str, float], search: str, initial: InitialValues) -> dict[str, float]:
    """Return a listing's final estimates with more than their three digits, where those can be found.

    The last iteration of the ``search`` has five digits, and a fixed value has all of them in the control
    stream.
    """
    _, marker, rest = search.rpartition("NPARAMETR:")
    texts = _LISTED.findall(rest.partition("PARAMETER:")[0]) if marker else []
    last_iteration = [float(text) for text in texts if "E" in text]
    precise = {}
    for name, value in values.items():
        half_digit = 0.00501 * 10 ** np.floor(np.log10(abs(value))) if value else 0
        unmoved = name in initial.fixed or "ITERATION NO" not in search
        candidates = [initial.values.get(name, value)] if unmoved else last_iteration
        close = [candidate for candidate in candidates if abs(candidate - value) <= half_digit]
        precise[name] = close[0] if len(set(close)) == 1 else value
    return precise
