"""The writing of terms as the expressions of a model file, under the source's names as far as those are free."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pkpred import limits
from pkpred.model.expressions import Expression
from pkpred.translate.terms import Term, ordered, refusal

# How tightly each kind of expression binds. A name, a call or anything in brackets is whole.
_CHOICE = 1
_NOT = 4
_COMPARISON = 5
_NEGATIVE = 8
_POWER = 9
_WHOLE = 10
_BINDING = {
    "or": 2,
    "and": 3,
    "<": _COMPARISON,
    "==": _COMPARISON,
    "+": 6,
    "-": 6,
    "*": 7,
    "/": 7,
    "**": _POWER,
}
_LONGEST = 160  # characters, past which a part gets a name of its own
_LONGEST_REPEATED = 30  # characters, past which a part that is used several times gets one


class _Text(NamedTuple):
    """A written expression, and how tightly its outermost operation binds."""

    text: str
    binding: int = _WHOLE

    def within(self, binding: int) -> str:
        """Return the text, in brackets if it binds less tightly than its place needs."""
        return self.text if self.binding >= binding else f"({self.text})"


def identifier(name: str) -> str:
    """Return the nearest spelling of a name that a model allows."""
    name = re.sub(r"\W+", "_", name, flags=re.ASCII).rstrip("_")[:60]
    return name if name.isidentifier() else f"x{name}"


def unused_name(name: str, taken: set[str]) -> str:
    """Return a name like this one that is not ``taken``, and add it to those."""
    stem = identifier(name)
    name = stem
    count = 1
    while name in taken or keyword.iskeyword(name):
        count += 1
        name = f"{stem}_{count}"
    taken.add(name)
    return name


def column_name(column: Term, taken: set[str]) -> str:
    """Return a name for a covariate that is not ``taken``, and add it to those.

    A covariate's column is found in any letter case, so only the case may change.
    """
    name = identifier(column.name)
    for spelling in (name, name.upper(), name.lower(), name.title()):
        if spelling not in taken and not keyword.iskeyword(spelling):
            taken.add(spelling)
            return spelling
    raise refusal(column.line, f"a covariate cannot be named {column.name}")


def _number(value: float) -> str:
    """Return a number in its shortest exact spelling, with no ".0" at the end."""
    return repr(value).removesuffix(".0")


class Writer:
    """A writer of terms as expressions, which names the steps on the way to them.

    Parameters
    ----------
    roles, others : the terms to write; each of the roles becomes a parameter of its name.
    names : the names of the leaves other than constants.
    taken : the names that no parameter may get.
    finals : the last values of variables that had several. No earlier value gets a variable's plain name.
    after : an earlier writer. What that has written keeps its name.

    Attributes
    ----------
    parameters : the constants, each of the roles, and the named steps.
    """

    def __init__(
        self,
        roles: Mapping[str, Term],
        others: Iterable[Term],
        names: Mapping[Term, str],
        taken: set[str],
        finals: Mapping[str, Term],
        after: "Writer | None" = None,
    ) -> None:
        terms = ordered([*roles.values(), *others])
        uses = Counter(operand for term in terms for operand in term.operands)
        roles_of: dict[Term, list[str]] = {}
        for role, term in roles.items():
            roles_of.setdefault(term, []).append(role)
        self.parameters: dict[str, Expression] = {}
        self.taken = taken
        self._texts: dict[Term, _Text] = dict(after._texts) if after else {}
        self._texts |= {term: _Text(name) for term, name in names.items()}
        self._name_constants(terms, roles)
        final_names = self._reserve_names(finals)
        for term in terms:
            term_roles = roles_of.get(term, [])
            if term not in self._texts:
                name = term_roles[0] if term_roles else final_names.get(term)
                self._write_step(term, name, _LONGEST_REPEATED if uses[term] > 1 else _LONGEST)
            for role in term_roles:
                self.parameters.setdefault(role, self.expression(term))

    def _define(self, name: str, term: Term, expression: Expression) -> None:
        """Make a parameter of a term, which is written by that name from now on."""
        self.parameters[name] = expression
        self._texts[term] = _Text(name)

    def _name_constants(self, terms: list[Term], roles: Mapping[str, Term]) -> None:
        """Make a parameter of each constant that has no name yet."""
        constants = [term for term in terms if term.kind == "constant" and not self.knows(term)]
        for term in sorted(constants, key=lambda term: (term.line, len(term.name), term.name)):
            name = term.name if roles.get(term.name) == term else unused_name(term.name, self.taken)
            self._define(name, term, term.number)

    def _reserve_names(self, finals: Mapping[str, Term]) -> dict[Term, str]:
        """Take each variable's plain name for its last value, where it is free, and return those names."""
        names: dict[Term, str] = {}
        for variable, term in finals.items():
            name = unused_name(variable, self.taken)
            if name == identifier(variable):
                names.setdefault(term, name)
            else:
                self.taken.remove(name)
        return names

    def _write_step(self, term: Term, name: str | None, longest: int) -> None:
        """Write a term. An operation becomes a parameter if it has a ``name`` or a label, or if it is long."""
        text = _write(term, self._texts)
        self._texts[term] = text
        if term.operands and (name or term.label or len(text.text) > longest):
            self._define(name or unused_name(term.label or "part", self.taken), term, text.text)

    def knows(self, term: Term) -> bool:
        """Return whether a term has been written, or given a name."""
        return term in self._texts

    def text(self, term: Term) -> str:
        """Return a term that has been written, as its name or its expression."""
        return self._texts[term].text

    def expression(self, term: Term) -> Expression:
        """Return a term as a model's file holds it: a number, or else its text."""
        return term.number if term.kind == "number" else self.text(term)


def written(root: Term, names: Mapping[Term, str] | None = None) -> str:
    """Return a term as one expression, with no step named. Its leaves are built in, or have ``names``."""
    texts = {term: _Text(name) for term, name in (names or {}).items()}
    for term in ordered([root]):
        texts[term] = texts.get(term) or _write(term, texts)
        limits.check(len(texts[term].text), limits.EXPRESSION_CHARACTERS, "characters of an expression")
    return texts[root].text


def _write(term: Term, texts: Mapping[Term, _Text]) -> _Text:
    """Write one operation, given the texts of its operands."""
    kind = term.kind
    parts = [texts[operand] for operand in term.operands]
    if kind == "number":
        return _Text(_number(term.number), _NEGATIVE if term.number < 0 else _WHOLE)
    if kind == "builtin":
        return _Text(term.name)
    if kind == "if":
        test, yes, no = (part.within(_CHOICE + 1) for part in parts)
        return _Text(f"{yes} if {test} else {no}", _CHOICE)
    if kind == "not":
        return _Text(f"not {parts[0].within(_WHOLE)}", _NOT)
    if kind == "negative":
        return _Text(f"-{parts[0].within(_POWER)}", _NEGATIVE)
    if kind not in _BINDING:
        return _Text(f"{kind}({', '.join(part.text for part in parts)})")
    binding = _BINDING[kind]
    left = parts[0].within(binding + (binding in (_COMPARISON, _POWER)))
    sign = kind if kind == "**" else f" {kind} "
    return _Text(left + sign + parts[1].within(binding + 1), binding)
