"""The R script around a model: which call holds the code, and what the head of its function states."""

import re
from dataclasses import dataclass
from typing import Any

from pkpred.translate.lowering import UNSTATED_UNITS
from pkpred.translate.rxode2.names import DERIVATIVE
from pkpred.translate.syntax import R, Syntax, parse
from pkpred.translate.terms import refusal
from pkpred.units import is_like, is_unit

# rxode2 takes the options of rxSolve() from the head of the function. These would change a subject's numbers.
_OPTIONS = re.compile(
    r"scale|stateTrim|iCov|naInterpolation|safe(Zero|Log|Pow)|addl(KeepsCov|DropSs)|ssAtDoseTime|ss2cancelAllPending"
    r"|omega(Df|IsChol|Lower|Upper)?|sigma(Df|Lower|Upper)"
)
_COMPILERS = ("rxode2", "RxODE", "rxode", "as.rxUi", "nlmixr2", "nlmixr")
_NO_UNIT = re.compile(r"\(.*\)|.*(unitless|dimensionless|binary|categor).*|none|n/?a|-?", re.IGNORECASE)


@dataclass(frozen=True)
class Script:
    """The ``ini`` and ``model`` blocks of a script, and what the ``head`` of their function assigns, by name.

    ``is_function`` tells a model function from plain code.
    """

    ini: Syntax | None
    model: Syntax
    head: dict[str, Syntax]
    is_function: bool

    @classmethod
    def of(cls, text: str) -> "Script":
        """Parse a script. Raises ModelError if it has several models, or goes on to change its model."""
        tree = parse(re.sub(r"\bd */ *dt *\(", f"{DERIVATIVE}(", text), R)
        ini = _only(tree, "ini")
        model = _only(tree, "model")
        call = model or _only(tree, "rxode2", "RxODE")
        if call:
            _check_unchanged(tree, call)
        head = _head(tree, call)
        for option in filter(_OPTIONS.fullmatch, head):
            raise refusal(head[option].line, f"rxode2 takes {option} for an option, which is not supported")
        return cls(ini and _block(ini), _block(call) if call else tree, head, bool(model))

    def tables(self, concentration: str) -> dict[str, Any]:
        """Return the description, citation and units that the head states, with this unit of concentration."""
        stated = _entries(self.head.get("units"))
        units = UNSTATED_UNITS | {"concentration": concentration}
        if is_like(time := _text(stated.get("time")), "h"):
            units["time"] = time
        if is_unit(amount := _text(stated.get("dosing"))):
            units["amount"] = amount
        description = _text(self.head.get("description")) or "From rxode2."
        return {
            "description": description,
            "citation": _text(self.head.get("reference")) or None,
            "units": units,
        }

    def concentration_unit(self) -> str:
        """Return the stated unit of concentrations, or "" if there is none that can be converted."""
        unit = _text(_entries(self.head.get("units")).get("concentration"))
        return unit if is_unit(unit) else ""

    def covariate_unit(self, name: str) -> str | None:
        """Return the stated unit of a covariate, if it has one."""
        unit = _text(_entries(_entries(self.head.get("covariateData")).get(name)).get("units"))
        return None if _NO_UNIT.fullmatch(unit) else unit


def _head(tree: Syntax, call: Syntax | None) -> dict[str, Syntax]:
    """Return by name what the innermost function around ``call`` assigns."""
    functions = [
        node for node in tree.walk() if node.text == "function" and node.parts and _holds(node, call)
    ]
    statements = functions[-1].parts[-1].parts if functions else ()
    return {node.parts[0].text: node.parts[1] for node in statements if node.is_sign("<-", "=")}


def _holds(node: Syntax, part: Syntax | None) -> bool:
    """Return whether this very ``part`` lies within a node."""
    return any(inner is part for inner in node.walk())


def _only(tree: Syntax, *names: str) -> Syntax | None:
    """Return the one call of any of these names, or None. Several are refused."""
    calls = [node for node in tree.walk() if node.is_call(*names)]
    for call in calls:
        if call is not calls[0] or len(call.parts) != 1 or call.parts[0].kind not in ("block", "text"):
            raise refusal(
                call.line, f"there must be one {call.text}({{...}}); in R, pass the finished model itself"
            )
    return calls[0] if calls else None


def _block(call: Syntax) -> Syntax:
    """Return the code that a call such as model() holds, whether in braces or as text."""
    code = call.parts[0]
    return parse(code.text, R, code.line) if code.kind == "text" else code


def _check_unchanged(tree: Syntax, call: Syntax) -> None:
    """Refuse a script that makes another model of its model, in place or under the same name, as addEta() does."""
    definition = next(statement for statement in tree.parts if _holds(statement, call))
    if not definition.is_sign("<-", "="):
        return
    name = definition.parts[0].text
    for statement in tree.parts[tree.parts.index(definition) :]:
        if not statement.is_sign("<-", "="):
            continue
        target, value = statement.parts
        while value.is_call(*_COMPILERS) and len(value.parts) == 1 and value is not call:
            value = value.parts[0]
        if statement is definition:
            is_changed = value is not call and value.kind != "function"
        elif target.kind == "name":
            is_changed = target.text == name and (value.text != name or bool(value.parts))
        else:
            is_changed = not target.is_call("attr") and any(node.text == name for node in target.walk())
        if is_changed:
            cause = f"the script changes {name}, which is not followed; in R, pass the finished model itself"
            raise refusal(statement.line, cause)


def _entries(node: Syntax | None) -> dict[str, Syntax]:
    """Return by name the named arguments of a call such as list(a = 1)."""
    return {part.parts[0].text: part.parts[1] for part in node.parts if part.is_sign("=")} if node else {}


def _text(node: Syntax | None) -> str:
    """Return a text, or the texts that paste() joins; "" for anything else."""
    if node is None:
        return ""
    parts = node.parts if node.is_call("paste", "paste0") else [node]
    return ("" if node.is_call("paste0") else " ").join(part.text for part in parts if part.kind == "text")
