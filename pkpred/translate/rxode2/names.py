"""What rxode2 makes of each name in a model block, which it settles before any statement runs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import refusal

DERIVATIVE = "d.dt"  # what d/dt is rewritten to, so that it parses as one name
ASSIGNMENTS = ("=", "<-", "~")


@dataclass
class Usage:
    """How a block uses one name.

    Attributes
    ----------
    is_read_first : whether it is read before any assignment, and so comes from the data.
    assignments : the statements that assign it, in order.
    is_conditional : whether the first of those is within a branch.
    """

    is_read_first: bool
    assignments: list[Syntax] = field(default_factory=list)
    is_conditional: bool = False

    @property
    def default(self) -> float | None:
        """The number, if one plain number is all that is ever assigned. rxode2 lets a column replace that."""
        return plain_number(self.assignments[0]) if len(self.assignments) == 1 else None


def plain_number(statement: Syntax) -> float | None:
    """Return the number of a statement such as ``a <- -3``, or None for any other statement."""
    value = statement.parts[1]
    is_negative = (value.kind, value.text) == ("prefix", "-")
    digits = value.parts[0] if is_negative else value
    if digits.kind != "number" or statement.text == "~" or statement.parts[0].is_call("mtime"):
        return None
    return -float(digits.text) if is_negative else float(digits.text)


def usages_of(statements: list[Syntax]) -> dict[str, Usage]:
    """Return the usage of each variable. Raises ModelError where rxode2 would not do what the code says."""
    usages: dict[str, Usage] = {}
    mentions = chain.from_iterable(_mentions(statement, False) for statement in statements)
    for name, assignment, is_conditional in mentions:
        usage = usages.setdefault(name, Usage(is_read_first=assignment is None))
        if assignment:
            usage.is_conditional |= is_conditional and not usage.assignments
            usage.assignments.append(assignment)
    for name, usage in usages.items():
        numbers = [node for node in usage.assignments if plain_number(node) is not None]
        if name.endswith("(0)"):
            if numbers and (usage.is_conditional or numbers != usage.assignments[:1]):
                cause = f"rxode2 sets {name} to a plain number before all else, whatever the conditions"
                raise refusal(numbers[-1].line, f"{cause}; give {name} once, with ifelse()")
        elif usage.is_read_first and numbers and (usage.is_conditional or usage.default is None):
            cause = f"{name} is read from the data, and rxode2 does not simply replace it with a plain number"
            raise refusal(numbers[0].line, f"{cause}; write {name} <- ifelse(condition, number, {name})")
    return usages


def _mentions(node: Syntax, is_conditional: bool) -> Iterator[tuple[str, Syntax | None, bool]]:
    """Yield each name in the order that the code comes to it, with the statement if that assigns it."""
    if node.kind in ("block", "if"):
        for part in node.parts:
            yield from _mentions(part, is_conditional or node.kind == "if")
    elif node.is_sign(*ASSIGNMENTS):
        target, value = node.parts
        yield from _reads(value)
        if target.kind == "name":
            yield target.text, node, is_conditional
        elif target.is_call("mtime") and target.parts:
            yield target.parts[0].text, node, is_conditional
        elif target.kind == "call" and [part.kind for part in target.parts] == ["number"]:
            yield f"{target.text}(0)", node, is_conditional
    elif not node.is_call("cmt"):
        yield from _reads(node)


def _reads(node: Syntax) -> Iterator[tuple[str, None, bool]]:
    """Yield each name that an expression reads, in the form of `_mentions`."""
    keys = {id(part.parts[0]) for part in node.walk() if part.is_sign("=")}  # of named arguments
    return ((part.text, None, False) for part in node.walk() if part.kind == "name" and id(part) not in keys)
