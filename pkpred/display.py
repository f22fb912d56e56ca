"""How results show themselves, on a terminal and in a notebook."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pkpred.errors import Finding, plain_text


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 dose" or "1,200 doses"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def sentence(text: str) -> str:
    """Return the text with a capital letter, and with a full stop unless it has its own closing mark."""
    return f"{text[0].upper()}{text[1:]}{'' if text[-1] in '.?' else '.'}"


def plain_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of a table with `plain_text` applied to its headers and to its cells of text."""

    def plain(cell: object) -> object:
        return plain_text(cell) if isinstance(cell, str) else cell

    shown = table.rename(columns=plain)
    for position, (_, column) in enumerate(table.items()):
        if column.dtype.kind == "O":
            shown.isetitem(position, pd.Series(map(plain, column), table.index, object))
    return shown


def plain_lines(text: object) -> str:
    """Apply `plain_text` to each line of some text."""
    return "\n".join(map(plain_text, str(text).split("\n")))


class _EscapedTable(pd.DataFrame):
    """A table that holds its true text, and prints it as `plain_table` has it."""

    @property
    def _constructor(self) -> type["_EscapedTable"]:
        return _EscapedTable

    def to_string(self, *arguments: Any, **options: Any) -> Any:
        return plain_table(pd.DataFrame(self)).rename(index=plain_text).to_string(*arguments, **options)


def safe_to_print(table: pd.DataFrame, labels: Iterable[str] = ()) -> pd.DataFrame:
    """Return a table of results that prints no control character of its IDs or ``labels``, as pandas would."""
    ids = table.get("ID", table.index)
    if all(str(text).isprintable() for text in (*labels, *(ids.unique() if ids.dtype.kind == "O" else ()))):
        return table
    escaped = _EscapedTable(table)
    escaped.attrs = table.attrs
    return escaped


@dataclass(frozen=True)
class Display:
    """A title, a table, the conditions that it holds under, and findings."""

    title: str
    table: pd.DataFrame
    conditions: Mapping[str, str]
    findings: Sequence[Finding] = ()

    def plain(self) -> "Display":
        """Return a copy of the display with its control characters shown as text."""
        return Display(
            plain_text(self.title),
            plain_table(self.table),
            {plain_text(name): plain_text(value) for name, value in self.conditions.items()},
            [Finding(plain_text(finding.code), plain_text(finding.message)) for finding in self.findings],
        )

    def text(self) -> str:
        """Return the display as lines for a terminal."""
        lines = [self.title]
        if len(self.table):
            lines.append(
                self.table.to_string(index=False, float_format="{:.4g}".format, max_rows=24, na_rep="")
            )
        lines += [f"{name}: {value}" for name, value in self.conditions.items()]
        return "\n".join([*lines, *map(str, self.findings)])

    def html(self) -> str:
        """Return the display as HTML for a notebook."""
        table = self.table.to_html(
            index=False, float_format="{:.4g}".format, max_rows=24, na_rep="", border=0
        )
        lines = [*self.conditions.items(), *((finding.code, finding.message) for finding in self.findings)]
        items = "".join(f"<li><b>{html.escape(name)}</b>: {html.escape(value)}</li>" for name, value in lines)
        return f"<div><p><b>{html.escape(self.title)}</b></p>{table}<ul>{items}</ul></div>"


class Displayed:
    """A base class that gives text and notebook forms to a result that defines ``display``."""

    def display(self) -> Display:
        """Return the title, table, conditions and findings that show this result."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.display().plain().text()

    def _repr_html_(self) -> str:
        return self.display().plain().html()
