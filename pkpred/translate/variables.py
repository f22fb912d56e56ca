"""The writing of a source's variables as a model's [variables], beside the tables that its results rest on."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pkpred.errors import LimitError, ModelError
from pkpred.model.variables import undotted_name
from pkpred.translate.terms import (
    DOSE,
    SINCE_DOSE,
    ZERO,
    Term,
    apply,
    check_expressible,
    leaf,
    reached,
    refusal,
    substitute,
)
from pkpred.translate.writer import Writer, column_name, identifier, written

# A level's own columns, which a forecast does not have. A stored result would keep any column that is read.
_OF_RECORDS = ("ID", "DV", "MDV", "BLQ", "CENS")


class Requirement(NamedTuple):
    """A ``condition`` on covariates that every row must meet, and the ``cause`` to give for a row that does not."""

    condition: Term
    cause: str

    @property
    def entry(self) -> dict[str, Any]:
        """The requirement's entry in [derived]."""
        return {"values": [1], "description": self.cause}


class LastDose(NamedTuple):
    """What makes pkpred's last dose the source's: the only states that may be dosed, and what the rows must meet."""

    doses_into: tuple[str, ...] = ()
    requirements: Mapping[str, Requirement] = {}


def undefined_where_unset(term: Term) -> Term:
    """Return a variable that is NaN wherever it would keep an earlier row's value."""
    for unset in term.reads("unset"):
        missing = substitute(reached([term], unset), dict.fromkeys(term.reads("unset"), ZERO))
        term = apply("if", missing, apply("sqrt", -1), term)
    return term


class VariableWriter:
    """A writer of variables, which uses the names of a model that has been written and adds what else each needs.

    Parameters
    ----------
    writer : the writer of the model's own tables.
    covariates : further keys of [covariates], by the source's name.
    last_dose : says what the last dose needs, or raises ModelError; None if the model reads that already.
    default_state : the state that takes a dose which names none.
    """

    def __init__(
        self,
        writer: Writer,
        covariates: Mapping[str, Mapping[str, Any]],
        last_dose: Callable[[], LastDose] | None,
        default_state: str,
    ) -> None:
        self._writer = writer
        self._covariates = covariates
        self._last_dose = last_dose
        self._default_state = default_state
        self._taken = {*writer.taken, "daily_dose"}
        self._columns: dict[Term, str] = {}

    def table(self, variables: Mapping[str, Term]) -> dict[str, Any]:
        """Return the table [variables]. A variable that cannot be written has the cause in place of a value."""
        terms: dict[str, Term] = {}
        needs: dict[str, dict[str, Any]] = {}
        refused: dict[str, Any] = {}
        for source_name, term in variables.items():
            name = undotted_name(source_name)
            if name != source_name and name in variables:
                continue
            try:
                needs[name] = self._needs(term)
                terms[name] = _as_read(term)
            except (ModelError, LimitError) as error:
                refused[name] = {"refused": str(error)}
        # A constant must not take the name of a variable that has another value.
        constants = {constant for term in terms.values() for constant in term.reads("constant")}
        self._taken |= {
            identifier(constant.name)
            for constant in constants
            if terms.get(identifier(constant.name), constant) != constant
        }
        self._taken |= refused.keys()
        named = {name: term for name, term in terms.items() if identifier(name) == name}
        try:
            writer = Writer({}, terms.values(), self._columns, self._taken, named, after=self._writer)
        except LimitError as error:
            return {name: {"refused": str(error)} for name in terms} | refused
        table: dict[str, Any] = dict(writer.parameters)
        for name, term in terms.items():
            # A variable that is one of the model's parameters refers to it by name, since draws may bind it.
            is_parameter = self._writer.parameters.get(name) == writer.expression(term)
            text = name if is_parameter else writer.text(term)
            if text != name or needs[name]:
                value = table.get(name, text) if text == name else text
                table[name] = {"value": value, **needs[name]} if needs[name] else value
        return table | refused

    def _check_writable(self, term: Term) -> None:
        """Raise ModelError if a variable rests on something that a model cannot report."""
        check_expressible(term)
        for error in term.reads("error"):
            cause = f"it reads the residual {error.name}; for values with residuals, take an output's measured ones"
            raise refusal(term.line, cause)
        for source in term.reads("special", "effect", "state"):
            if not self._writer.knows(source):
                raise refusal(source.line or term.line, f"{source.name} cannot be used for this")
        for constant in term.reads("constant"):
            if not math.isfinite(constant.number):
                raise refusal(constant.line, f"{constant.name} is not a finite number")
        if term.reads("unset") and _as_read(term) == apply("sqrt", -1):
            raise refusal(term.line, "it would keep its value from an earlier row")

    def _needs(self, term: Term) -> dict[str, Any]:
        """Return the keys of a variable's entry other than its value. Raises ModelError if it can have none."""
        self._check_writable(term)
        new_columns = [column for column in term.reads("column") if not self._writer.knows(column)]
        covariates = {
            self._column(column): dict(self._covariates.get(column.name, {})) for column in new_columns
        }
        needs: dict[str, Any] = {"covariates": covariates}
        for first_value in term.reads("kept"):
            name = self._column(leaf("column", first_value.name, line=first_value.line))
            needs["covariates"][name] = {
                **self._covariates.get(first_value.name, {}),
                **kept_covariate(first_value),
            }
        if self._last_dose and {DOSE, SINCE_DOSE} & term.leaves:
            doses_into, requirements = self._last_dose()
            if doses_into[:1] not in ((), (self._default_state,)):
                raise refusal(term.line, f"it reads the last dose into {doses_into[0]} alone")
            needs |= {"doses_into": list(doses_into), "parameters": {}, "derived": {}}
            for name, requirement in requirements.items():
                columns = {source: self._column(source) for source in requirement.condition.reads("column")}
                needs["covariates"] |= {column: {} for column in columns.values()}
                needs["parameters"][name] = written(requirement.condition, columns)
                needs["derived"][name] = requirement.entry
        return {key: table for key, table in needs.items() if table}

    def _column(self, column: Term) -> str:
        """Return a column's name in the model, and give it one if it has none yet."""
        if self._writer.knows(column):
            return self._writer.text(column)
        if column.name.upper() in _OF_RECORDS:
            raise refusal(column.line, f"it reads {column.name}, which only a row of the data has")
        if column not in self._columns:
            self._columns[column] = column_name(column, self._taken)
        return self._columns[column]


def kept_covariate(first_value: Term) -> dict[str, Any]:
    """Return the keys of a covariate whose value on a subject's first row the source keeps."""
    place = f"line {first_value.line} of the source" if first_value.line else "the source"
    cause = f"{place} keeps what it made of {first_value.name} on an earlier row; assign that on every row"
    return {"constant": True, "description": cause}


def _as_read(term: Term) -> Term:
    """Return a variable in terms of columns, without the leaves that stand for earlier rows."""
    columns = {source: leaf("column", source.name, line=source.line) for source in term.reads("kept")}
    return substitute(term, columns | dict.fromkeys(term.reads("unset"), ZERO))
