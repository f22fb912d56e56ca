"""A control stream, cut into its $ records."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from pkpred import limits
from pkpred.errors import ModelError
from pkpred.translate.source import source_text
from pkpred.translate.terms import refusal

_READ = "PROBLEM INPUT DATA SUBROUTINES MODEL ABBREVIATED PK DES ERROR MIX THETA OMEGA SIGMA ESTIMATION TABLE LEVEL"
# These bear on how estimates are found or shown, and not on the model that they belong to.
_PASSED = (
    "COVARIANCE COVR SIMULATION SCATTERPLOT SIZES PRIOR THETAP THETAPV OMEGAP OMEGAPD SIGMAP SIGMAPD MSFI TOL "
    "NONPARAMETRIC ETAS PHIS CHAIN ANNEAL WARNINGS DESIGN DEFAULT TTDF OLKJDF SLKJDF OVARF SVARF RCOV RCOVI"
)
_SYNONYMS = {
    "INFILE": "DATA",
    "ESTM": "ESTIMATION",
    "SUBS": "SUBROUTINES",
    "ESTIMATE": "ESTIMATION",
    "SIML": "SIMULATION",
    "SIMULATE": "SIMULATION",
    "THTA": "THETA",
}
_CAUSES = {
    "PRED": "$PRED has no doses or compartments; only models with $PK are supported",
}
_CODE = ("PK", "DES", "ERROR", "MIX")
_INCLUDE = re.compile(r"\s*INCLUDE\s+(?!\S*NONMEM_RESERVED)\S+(\s+\d+)?\s*", re.IGNORECASE)
_END_OF_LISTED = re.compile(r"^(?: *NM-TRAN MESSAGES|1NONLINEAR MIXED| *WARNINGS AND ERRORS)", re.MULTILINE)


@dataclass(frozen=True)
class Record:
    """One $ record of a control stream.

    Its ``text`` begins on ``line``, after the record's name, and has no comments.
    """

    name: str
    text: str
    line: int

    def line_at(self, position: int) -> int:
        """Return the line of the file on which a position in the text lies."""
        return self.line + self.text.count("\n", 0, position)

    def options(self, pattern: str) -> list[re.Match[str]]:
        """Return the matches that make up the whole record, in upper case, and refuse whatever else it has."""
        options = list(re.finditer(rf"{pattern}|(?P<unknown>[^\s,]+)", self.text.upper()))
        for option in options:
            if option["unknown"]:
                cause = f"the option {option[0][:40]} of ${self.name} is not supported"
                raise refusal(self.line_at(option.start()), cause)
        return options

    def has(self, option: str) -> bool:
        """Return whether the record has an option that matches this pattern, as distinct from a file's name."""
        return bool(re.search(rf"(?<![\w=./-])(?:{option})(?![\w.])", self.text.upper()))


@dataclass(frozen=True)
class Stream:
    """The records of a control stream's first problem, with the estimation steps of later ones."""

    path: Path
    records: tuple[Record, ...]

    @classmethod
    def read(cls, path: Path) -> "Stream":
        """Read a control stream, or the copy of one that heads a listing."""
        text = _END_OF_LISTED.split(source_text(path), maxsplit=1)[0]
        limits.check(len(text), limits.SOURCE_CHARACTERS, "characters")
        pieces: list[tuple[str, list[str], int]] = []
        for line, line_text in enumerate(text.split("\n"), 1):
            code = line_text.partition(";")[0]
            if start := re.match(r"\s*\$([A-Za-z]*)", code):
                pieces.append((_full_name(start[1].upper(), line), [], line))
                code = code[start.end() :]
            elif pieces and _INCLUDE.fullmatch(code):
                raise refusal(line, "INCLUDE is not supported; write the file's text in its place")
            if pieces:
                pieces[-1][1].append(code if pieces[-1][0] in _CODE else code.rstrip().removesuffix("&"))
        records = [Record(name, "\n".join(lines), line) for name, lines, line in pieces]
        return cls(path, _first_problem([record for record in records if not _is_omitted(record)]))

    @property
    def simulates(self) -> bool:
        """Whether the stream only simulates. If it also estimates, the model is the one that is estimated."""
        return bool(self.all("SIMULATION")) and not self.all("ESTIMATION")

    def all(self, name: str) -> list[Record]:
        """Return all the records of one name."""
        return [record for record in self.records if record.name == name]

    def first(self, name: str) -> Record:
        """Return the first record of one name, which the stream must have."""
        if not self.all(name):
            raise ModelError(f"the control stream has no ${name}")
        return self.all(name)[0]

    def text(self, name: str) -> str:
        """Return the text of all the records of one name."""
        return "\n".join(record.text for record in self.all(name))

    def files(self, name: str) -> list[str]:
        """Return the files that the records of one name write."""
        quoted = re.findall(r"""\bFILE?\s*[=\s]\s*("[^"]*"|'[^']*'|\S+)""", self.text(name), re.IGNORECASE)
        return [file.strip("\"'").replace("\\", "/") for file in quoted]

    @property
    def shared_effects(self) -> list[str]:
        """The ETAs that $LEVEL makes common to a group of subjects, such as a site."""
        return [f"ETA{number}" for number in re.findall(r"(?<!\d)(\d{1,3})\s*\[", self.text("LEVEL"))]

    def beside(self, name: str) -> Path | None:
        """Return a file of the run if it is beside the control stream or in a folder of the stream's name; or None."""
        folder = self.path.parent
        return first_file(folder / name, folder / self.path.stem / name)


def _is_omitted(record: Record) -> bool:
    """Return whether a record is an estimation or a simulation step that the option OMITTED switches off."""
    return record.name in ("ESTIMATION", "SIMULATION") and record.has("OMIT[A-Z]*")


def _first_problem(records: list[Record]) -> tuple[Record, ...]:
    """Return the records of the first $PROBLEM, which alone has code, and the $ESTIMATION records of later ones.

    A later problem may simulate, or go on with the estimation from its $MSFI file.
    """
    starts = [i for i, record in enumerate(records) if record.name == "PROBLEM"][1:]
    first_records = records[: starts[0]] if starts else records
    for start, end in pairwise([*starts, len(records)]):
        names = {record.name for record in records[start:end]}
        if names & {"ESTIMATION", "DESIGN"} and "MSFI" not in names:
            cause = (
                "a second $PROBLEM with estimates of its own is not supported; keep the one that is wanted"
            )
            raise refusal(records[start].line, cause)
        first_records += [record for record in records[start:end] if record.name == "ESTIMATION"]
    return tuple(first_records)


def first_file(*paths: Path) -> Path | None:
    """Return the first of some paths that is a file, or None."""
    for path in paths:
        try:
            if path.is_file():
                return path
        except OSError:  # a name that no file can have
            continue
    return None


def _full_name(name: str, line: int) -> str:
    """Return a record's full name, given a synonym or at least its first three letters."""
    full_names = [*_READ.split(), *_PASSED.split()]
    if name in full_names or name in _SYNONYMS:
        return _SYNONYMS.get(name, name)
    for full in full_names:
        if len(name) >= 3 and full.startswith(name):
            return full
    raise refusal(line, _CAUSES.get(name, f"${name[:30]} is not supported"))
