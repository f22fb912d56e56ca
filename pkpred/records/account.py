"""What became of each column and row of the tables that records were read from."""

import bisect
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pkpred.arguments import listed
from pkpred.errors import Hint, Message
from pkpred.records.dialects import split_name

_MOST_NAMED = 30


class Reading(NamedTuple):
    """How one column was read: its header, its role such as "AMT" (or ""), and its name as a covariate (or "")."""

    header: str
    role: str
    covariate: str


class UntimedCells(NamedTuple):
    """The cells of a column in a table without times, whose values were copied to the rows of other tables."""

    table: str
    ids: np.ndarray
    rows: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Account:
    """What became of each column and row of the tables that were read.

    It is about whole tables, so every slice of the records shares it.

    Attributes
    ----------
    left_out : by reason, how many rows of each subject; the ID is text, and "" for rows of no known subject.
    tables : if there are several, the name of each and its first position among the rows of all.
    unusable : why a covariate cannot be read.
    forgotten : how many unused columns were dropped, with their names, before the records were stored.
    suspected : the columns that may have a meaning, with that meaning. Only a model can show that they matter.
    examples : for some reasons of ``left_out``, what the rows held, such as the names of other drugs.
    untimed : by column, where the values that have no time stand. It is not stored.
    """

    columns: tuple[Reading, ...] = ()
    left_out: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    tables: tuple[tuple[str, int], ...] = ()
    unusable: Mapping[str, str] = field(default_factory=dict)
    unread_sheets: tuple[str, ...] = ()
    forgotten: int = 0
    suspected: Mapping[str, str] = field(default_factory=dict)
    examples: Mapping[str, str] = field(default_factory=dict)
    untimed: Mapping[str, tuple[UntimedCells, ...]] = field(default_factory=dict)

    def table_at(self, position: int) -> str:
        """Return the name of the table that holds the row at this position, or "" if there is only one table."""
        if not self.tables:
            return ""
        return self.tables[bisect.bisect_right(self.tables, position, key=lambda table: table[1]) - 1][0]

    def headers(self, role: str) -> list[str]:
        """Return the headers of the columns that were read in this role."""
        return [column.header for column in self.columns if role in column.role.split(" and ")]

    def counts(self) -> Iterator[tuple[str, str, int]]:
        """Yield each count of ``left_out`` as the reason, the ID and the number of rows."""
        return ((reason, id, count) for reason, rows in self.left_out.items() for id, count in rows.items())

    def describe(self, ids: Collection[Any], covariates: Mapping[str, str] | None) -> dict[str, str]:
        """Return, by heading, what became of the columns, and which rows of these subjects were left out.

        ``covariates`` maps the columns that a model reads to its names for them.
        """
        if not self.columns:
            return {}
        uses: dict[str, list[str]] = {}
        for header, role, covariate in self.columns:
            uses.setdefault(header, []).extend([role, (covariates or {}).get(covariate, "")])
        used = []
        unused = []
        for header, used_as in uses.items():
            names = [name for name in dict.fromkeys(used_as) if name]
            header = f'"{header[:80]}"' if "," in header else header[:80]
            if not names:
                unused.append(header)
            elif [split_name(header)[0]] == [name.upper() for name in names]:
                used.append(header)
            else:
                used.append(f"{header} as {' and '.join(names)}")
        if self.forgotten:
            unused.append(f"{self.forgotten} that {'was' if self.forgotten == 1 else 'were'} not stored")
        counts = ", ".join(
            f"{count:,} {reason}" + (f" ({self.examples[reason]})" if reason in self.examples else "")
            for reason, count in self._counts(ids).items()
        )
        unused_heading = (
            "other columns, unused unless a model names them" if covariates is None else "unused columns"
        )
        lines = {
            "columns read": _names_text(used),
            unused_heading: _names_text(unused),
            "rows left out": counts or "none",
        }
        if self.unread_sheets:
            lines["unused sheets"] = _names_text(self.unread_sheets)
        return lines

    def _counts(self, ids: Collection[Any]) -> dict[str, int]:
        """Return, by reason, how many rows were left out that belong to these subjects or to no known subject."""
        owners = ["", *dict.fromkeys(map(str, ids))] if self.left_out else []
        counts = {reason: sum(rows.get(id, 0) for id in owners) for reason, rows in self.left_out.items()}
        return {reason: count for reason, count in counts.items() if count}

    def only(self, covariates: Collection[str]) -> "Account":
        """Return the account of just the roles and ``covariates``, without names of files or other drugs."""
        columns = tuple(column for column in self.columns if column.role or column.covariate in covariates)
        dropped = {column.header for column in self.columns} - {column.header for column in columns}
        return Account(
            columns,
            self.left_out,
            tuple((f"table {number}", first) for number, (_, first) in enumerate(self.tables, 1)),
            {name: why for name, why in self.unusable.items() if name in covariates},
            forgotten=self.forgotten + len(dropped),
        )

    def to_plain(self, ids: Iterable[Any]) -> dict[str, Any]:
        """Return the account as plain data, fit for JSON, leaving out the counts of other subjects than ``ids``."""
        owners = {"", *map(str, ids)} if self.left_out else set()
        return {
            "columns": [list(column) for column in self.columns],
            "left_out": [list(count) for count in self.counts() if count[1] in owners],
            "tables": [list(table) for table in self.tables],
            "unusable": {name: _message_to_json(why) for name, why in self.unusable.items()},
            "unread_sheets": list(self.unread_sheets),
            "forgotten": self.forgotten,
            "suspicions": dict(self.suspected),
            "examples": dict(self.examples),
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Account":
        """Return the account that `to_plain` stored."""
        if "examples" not in plain:
            plain = _with_examples_apart(plain)
        # Version 0.2.0 stored a list of the suspected columns, all of which were suspected of holding levels.
        suspected = plain.get("suspicions") or dict.fromkeys(listed(plain.get("suspected", [])), "DV")
        return cls(
            tuple(Reading(*column) for column in plain["columns"]),
            tally(plain["left_out"]),
            tuple((name, int(first)) for name, first in plain["tables"]),
            {name: _message_from_json(parts) for name, parts in dict(plain["unusable"]).items()},
            tuple(listed(plain["unread_sheets"])),
            int(plain["forgotten"]),
            dict(suspected),
            dict(plain["examples"]),
        )


def tally(counts: Iterable[tuple[str, str, int]]) -> dict[str, dict[str, int]]:
    """Add up counts of (reason, ID, rows) into the form of `Account.left_out`."""
    left_out: dict[str, dict[str, int]] = {}
    for reason, id, count in counts:
        rows = left_out.setdefault(reason, {})
        rows[id] = rows.get(id, 0) + int(count)
    return left_out


def _with_examples_apart(plain: Mapping[str, Any]) -> dict[str, Any]:
    """Migrate an account of 0.2.0, which stored the examples in brackets after each reason."""
    left_out = []
    examples = {}
    for written, id, count in plain["left_out"]:
        reason, _, example = written.partition(" (")
        left_out.append((reason, id, count))
        if example:
            examples[reason] = example.removesuffix(")")
    return {**plain, "left_out": left_out, "examples": examples}


def _message_to_json(message: str) -> str:
    """Return a message as JSON text that keeps its hints apart from its words."""
    return json.dumps([part if isinstance(part, Hint) else str(part) for part in Message(message).parts])


def _message_from_json(parts: str) -> Message:
    """Return the message that `_message_to_json` stored."""
    return Message(*(part if isinstance(part, str) else Hint(*part) for part in json.loads(parts)))


def _names_text(names: Iterable[str]) -> str:
    """Return the first of the distinct names with commas between them, or "none"."""
    shown = list(dict.fromkeys(names))
    more = f" and {len(shown) - _MOST_NAMED} more" if len(shown) > _MOST_NAMED else ""
    return ", ".join(shown[:_MOST_NAMED]) + more or "none"
