"""How results show themselves, on a terminal and in a notebook."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from pkpred.errors import Finding


@dataclass(frozen=True)
class Display:
    """A title, a table, the conditions that it holds under, and findings."""

    title: str
    table: pd.DataFrame
    conditions: Mapping[str, str]
    findings: Sequence[Finding] = ()

    def text(self) -> str:
        table = self.table.to_string(index=False, float_format="{:.4g}".format, max_rows=24, na_rep="")
        conditions = [f"{name}: {value}" for name, value in self.conditions.items()]
        return "\n".join(
            [self.title, *[table] * (len(self.table) > 0), *conditions, *map(str, self.findings)]
        )

    def html(self) -> str:
        table = self.table.to_html(
            index=False, float_format="{:.4g}".format, max_rows=24, na_rep="", border=0
        )
        lines = [*self.conditions.items(), *((finding.code, finding.message) for finding in self.findings)]
        items = "".join(f"<li><b>{html.escape(name)}</b>: {html.escape(value)}</li>" for name, value in lines)
        return f"<div><p><b>{html.escape(self.title)}</b></p>{table}<ul>{items}</ul></div>"


class Displayed:
    """Gives text and notebook forms to a class that defines ``display``."""

    def display(self) -> Display:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.display().text()

    def _repr_html_(self) -> str:
        return self.display().html()
