"""Whether an output is in proportion to the size of all doses, though the equations read ``dose``.

NONMEM's users write such an input as exp(log(F * dose + 1e-5) + n * log(k * tad) - k * tad). The sum under the first
logarithm is *padded*: it is in proportion to the dose but for a small term, which keeps the logarithm finite.
"""

from enum import Enum, auto

from pkpred.model.equations import Equations
from pkpred.model.graph import Node, Source, ordered, timed_by


class _Scaling(Enum):
    """How a value follows the size of all doses, if the states are in proportion to it."""

    FIXED = auto()
    SCALED = auto()
    LOG_OF_SCALED = auto()
    OTHER = auto()


def padded_doses(equations: Equations, output: int) -> list[Node] | None:
    """Return the padded sums, if an output is in proportion to the doses apart from their padding; and else None."""
    scaled = [*equations.derivatives, equations.outputs[output].value]
    fixed = [equations.named[name] for name in equations.roles]
    fixed += [node for transit in equations.transits for node in (transit.n, transit.mtt)]
    forms: dict[Node, _Scaling] = {}
    padded = []
    for node in ordered([*scaled, *fixed]):
        operands = [forms[operand] for operand in node.operands]
        if node.operation == "multiply_add":
            operands[:2] = [_product(*operands[:2])]
        is_padded = node.operation in ("add", "multiply_add") and set(operands) == {
            _Scaling.FIXED,
            _Scaling.SCALED,
        }
        if is_padded and timed_by([node]) == {"dose"} and not node.sources & Source.STATE:
            padded.append(node)
            forms[node] = _Scaling.SCALED
        else:
            forms[node] = _form_of(node, operands)
    scales = (
        all(forms[node] is _Scaling.SCALED or node.constant == 0 for node in scaled)
        and all(forms[node] is _Scaling.FIXED for node in fixed)
        and all(node.constant == 0 for node in equations.initial)
    )
    return padded if scales else None


def _form_of(node: Node, operands: list[_Scaling]) -> _Scaling:
    """Return a node's form from those of its operands. A product that is added to counts as one of them."""
    if node.operation == "leaf":
        return (
            _Scaling.SCALED
            if _is_dose(node) or node.sources & (Source.STATE | Source.TRANSIT)
            else _Scaling.FIXED
        )
    if all(form is _Scaling.FIXED for form in operands) or _asks_if_dosed(node):
        return _Scaling.FIXED
    if node.operation in ("add", "subtract", "choose"):  # 0 is in proportion to anything
        terms = zip(node.operands[-2:], operands[-2:], strict=True)
        is_scaled = all(form is _Scaling.SCALED or term.constant == 0 for term, form in terms)
        if is_scaled and (node.operation != "choose" or operands[0] is _Scaling.FIXED):
            return _Scaling.SCALED
    match node.operation, *operands:
        case "multiply", _, _:
            return _product(*operands)
        case "multiply_add", _Scaling.SCALED, _Scaling.SCALED:
            return _Scaling.SCALED
        case ("divide", _Scaling.SCALED, _Scaling.FIXED) | ("exp", _Scaling.LOG_OF_SCALED):
            return _Scaling.SCALED
        case (
            ("log", _Scaling.SCALED)
            | ("add" | "multiply_add" | "subtract", _Scaling.LOG_OF_SCALED, _Scaling.FIXED)
            | ("add" | "multiply_add", _Scaling.FIXED, _Scaling.LOG_OF_SCALED)
        ):
            return _Scaling.LOG_OF_SCALED
    return _Scaling.OTHER


def _product(first: _Scaling, second: _Scaling) -> _Scaling:
    """Return how a product follows the size of the doses, from how its two factors do."""
    if {first, second} == {_Scaling.FIXED, _Scaling.SCALED}:
        return _Scaling.SCALED
    return _Scaling.FIXED if first is second is _Scaling.FIXED else _Scaling.OTHER


def _is_dose(node: Node) -> bool:
    return node.label == "dose" and node.sources == Source.LAST_DOSE


def _asks_if_dosed(node: Node) -> bool:
    """Say whether a node compares ``dose`` with 0, which comes out the same for every size."""
    return (
        node.operation in ("less", "less_equal", "equal")
        and any(map(_is_dose, node.operands))
        and any(operand.constant == 0 for operand in node.operands)
    )
