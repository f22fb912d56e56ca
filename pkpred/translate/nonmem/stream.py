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
    """``text`` begins on ``line``, after the record's name, and has no comments."""

    name: str
    text: str
    line: int

    def line_at(self, position: int) -> int:
        return self.line + self.text.count("\n", 0, position)

    def options(self, pattern: str) -> list[re.Match[str]]:
        """Return the matches that make up the whole record, in upper case, and refuse whatever else it has."""
        options = list(re.finditer(rf"{pattern}|(?P<unknown>[^\s,]+)", self.text.upper()))
        for option in (x for x in options if x["unknown"]):
            cause = f"the option {option[0][:40]} of ${self.name} is not supported"
            raise refusal(self.line_at(option.start()), cause)
        return options

    def has(self, option: str) -> bool:
        """Return whether the record has an option that matches this pattern, as distinct from a file's name."""
        return bool(re.search(rf"(?<![\w=./-])(?:{option})(?![\w.])", self.text.upper()))


@dataclass(frozen=True)
class Stream:
    path: Path
    records: tuple[Record, ...]

    @classmethod
    def read(cls, path: Path) -> "Stream":
        """From a control stream, or from the copy that heads a listing."""
        text = _END_OF_LISTED.split(source_text(path), maxsplit=1)[0]
        limits.check(len(text), limits.SOURCE_CHARACTERS, "characters")
        found: list[tuple[str, list[str], int]] = []
        for line, whole in enumerate(text.split("\n"), 1):
            code = whole.partition(";")[0]
            if start := re.match(r"\s*\$([A-Za-z]*)", code):
                found.append((_full_name(start[1].upper(), line), [], line))
                code = code[start.end() :]
            elif found and _INCLUDE.fullmatch(code):
                raise refusal(line, "INCLUDE is not supported; write the file's text in its place")
            if found:
                found[-1][1].append(code if found[-1][0] in _CODE else code.rstrip().removesuffix("&"))
        records = [Record(name, "\n".join(lines), line) for name, lines, line in found]
        steps = ("ESTIMATION", "SIMULATION")
        return cls(
            path, _first_problem([x for x in records if not (x.name in steps and x.has("OMIT[A-Z]*"))])
        )

    @property
    def simulates(self) -> bool:
        """Whether the model is the one that is simulated from. Where there is an estimation, it is that one."""
        return bool(self.all("SIMULATION")) and not self.all("ESTIMATION")

    def all(self, name: str) -> list[Record]:
        return [record for record in self.records if record.name == name]

    def first(self, name: str) -> Record:
        if not self.all(name):
            raise ModelError(f"the control stream has no ${name}")
        return self.all(name)[0]

    def text(self, name: str) -> str:
        """That of all the records of one name."""
        return "\n".join(record.text for record in self.all(name))

    def files(self, name: str) -> list[str]:
        """The files that these records write."""
        found = re.findall(r"""\bFILE?\s*[=\s]\s*("[^"]*"|'[^']*'|\S+)""", self.text(name), re.IGNORECASE)
        return [file.strip("\"'").replace("\\", "/") for file in found]

    @property
    def shared_effects(self) -> list[str]:
        """The ETAs that $LEVEL makes common to a group of subjects, such as a site."""
        return [f"ETA{number}" for number in re.findall(r"(?<!\d)(\d{1,3})\s*\[", self.text("LEVEL"))]

    def beside(self, name: str) -> Path | None:
        """A file of the run: beside the control stream, or in a folder of the same name."""
        folder = self.path.parent
        return first_file(folder / name, folder / self.path.stem / name)


def _first_problem(records: list[Record]) -> tuple[Record, ...]:
    """Only it has code. A later one may simulate, or go on with the estimation from its $MSFI file."""
    starts = [i for i, record in enumerate(records) if record.name == "PROBLEM"][1:]
    kept = records[: starts[0]] if starts else records
    for start, end in pairwise([*starts, len(records)]):
        names = {record.name for record in records[start:end]}
        if names & {"ESTIMATION", "DESIGN"} and "MSFI" not in names:
            cause = (
                "a second $PROBLEM with estimates of its own is not supported; keep the one that is wanted"
            )
            raise refusal(records[start].line, cause)
        kept += [record for record in records[start:end] if record.name == "ESTIMATION"]
    return tuple(kept)


def first_file(*paths: Path) -> Path | None:
    for path in paths:
        try:
            if path.is_file():
                return path
        except OSError:  # a name that no file can have
            continue
    return None


def _full_name(name: str, line: int) -> str:
    known = [*_READ.split(), *_PASSED.split()]
    if name in known or name in _SYNONYMS:
        return _SYNONYMS.get(name, name)
    for full in known:
        if len(name) >= 3 and full.startswith(name):
            return full
    raise refusal(line, _CAUSES.get(name, f"${name[:30]} is not supported"))
