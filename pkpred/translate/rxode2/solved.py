"""linCmt(), which finds its compartments from the names of the parameters."""

import re
from collections.abc import Mapping

from pkpred.model.parts import Structure
from pkpred.translate.structures import from_rates
from pkpred.translate.terms import Term, refusal

_VOLUME, _FLOW = r"v[cpt]?\d?|vss", r"(q|cld)\d?|cl[1-4]"
_ELIMINATION, _EXCHANGES = (
    r"k|ke|kel|k10|k20",
    (("k12", "k21"), ("k13", "k31"), ("k23", "k32"), ("k24", "k42")),
)
_ANY = rf"{_VOLUME}|{_FLOW}|{_ELIMINATION}|cl|ka|k[1-4][1-4]"


def shapes_structure(name: str) -> bool:
    """Whether linCmt() has one more compartment if the model has a variable of this name."""
    return bool(re.fullmatch(r"ka|(q|cld)\d?", name.lower()))


def solved_structure(variables: Mapping[str, Term], line: int) -> tuple[Structure, dict[str, Term]]:
    """The structure, and its parameters under pkpred's names."""
    known = [(name.lower(), term) for name, term in variables.items() if re.fullmatch(_ANY, name.lower())]
    given = dict(known)
    if len(given) < len(known):
        raise refusal(line, "linCmt() finds one parameter under two names that differ only in letter case")

    def named(pattern: str) -> list[str]:
        return sorted(name for name in given if re.fullmatch(pattern, name))

    central = [*named("v|vc"), *named(r"v\d")][:1]
    volumes = [given[name] for name in named(_VOLUME) if name not in central]
    flows, clearances = named(_FLOW), named("cl") or named(r"cl[12]")[:1]
    flows = [name for name in flows if name not in clearances]
    values: list[Term] = []
    if central and clearances and len(flows) == len(volumes) <= 2 and len(named("v|vc|v1")) < 2:
        volume = given[central[0]]
        values = [given[clearances[0]], volume]
        for flow, outer in zip(flows, volumes, strict=True):
            values += [given[flow], outer - volume if outer is given.get("vss") else outer]
    elif central and not clearances and not flows and len(rates := named(_ELIMINATION)) == 1:
        pairs = [pair for pair in _EXCHANGES if pair[0] in given or pair[1] in given]
        if len(pairs) <= 2 and all(name in given for pair in pairs for name in pair):
            values = from_rates(given[central[0]], given[rates[0]], [(given[a], given[b]) for a, b in pairs])
    if not values:
        found = ", ".join(given) or "no name that it knows"
        raise refusal(
            line, f"linCmt() needs clearances and volumes, or rate constants and a volume; it has {found}"
        )
    structure = Structure(len(values) // 2, "ka" in given)
    values += [given["ka"]] if structure.absorption else []
    if any(value.reads("state", "builtin") for value in values):
        raise refusal(line, "the parameters of linCmt() change between rows, which is not supported")
    return structure, dict(zip(structure.parameters, values, strict=True))
