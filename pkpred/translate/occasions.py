"""Effects between occasions, which a source writes out once for each occasion and chooses between by a column."""

import dataclasses
from collections.abc import Mapping, Sequence

from pkpred.translate.lowering import Draft
from pkpred.translate.terms import Term, compared_with, number, refused

EffectBlocks = Sequence[Sequence[Term]]  # blocks of effects that have one covariance
# For each value of the column of occasions, the source's effect for each of the model's.
Copies = Mapping[float, Mapping[Term, Term]]


def with_occasions(
    draft: Draft, families: Sequence[EffectBlocks], seen: Mapping[str, Sequence[float]]
) -> tuple[Draft, Copies]:
    """Return the draft with effects between occasions for the ``families``, and the copies that those replace.

    That needs a model which is the same on every occasion but for those effects. Otherwise they stay effects of
    the subject, which the column chooses between just as in the source. ``seen`` has the values of each column
    in the source's data, if those are known.
    """
    used = set(draft.reads("effect"))
    families = [family for family in families if any(used.intersection(block) for block in family)]
    if not families:
        return draft, {}
    for column in draft.reads("column"):
        codes = compared_with(draft.roots, column)
        if not codes:
            continue
        # One more occasion may be written as what is left when no test holds.
        candidates = [[], [max(codes) + 1]] if column.name not in seen else [seen[column.name]]
        for further_codes in reversed(candidates):
            if converted := _by_column(draft, families, column, sorted({*codes, *further_codes})):
                return converted
    return draft, {}


def _by_column(
    draft: Draft, families: Sequence[EffectBlocks], column: Term, codes: Sequence[float]
) -> tuple[Draft, Copies] | None:
    """Return what `with_occasions` does if each of the ``codes`` of ``column`` is one occasion, and otherwise None."""
    copies: dict[float, dict[Term, Term]] = {}
    common = None
    differing: set[str] = set()
    for code in codes:
        on_occasion = draft.substitute({column: number(code)})
        used = set(on_occasion.reads("effect"))
        occasion_copies: dict[Term, Term] = {}
        for family in families:
            blocks = [block for block in family if used.intersection(block)]
            if len(blocks) != 1 or any(blocks[0][0] in earlier.values() for earlier in copies.values()):
                return None
            occasion_copies |= dict(zip(family[0], blocks[0], strict=True))
        copies[code] = occasion_copies
        on_occasion = on_occasion.substitute({copy: first for first, copy in occasion_copies.items()})
        if common and on_occasion.roots != common.roots:
            return None
        common = common or on_occasion
        differing |= {name for name, term in on_occasion.variables.items() if term != common.variables[name]}
    if common is None or len(codes) < 2:
        return None
    repeated = {effect for family in families for block in family for effect in block}
    random = draft.random.only([effect for effect in draft.random.effects if effect not in repeated])
    occasion = draft.random.only([effect for family in families for effect in family[0]], column.name)
    variables = dict(common.variables)
    cause = "it reads the effect of one occasion on other occasions too"
    for name in differing:
        term = draft.variables[name]
        variables[name] = refused(term.line, cause) if repeated & term.leaves else term
    return dataclasses.replace(common, random=random, occasion=occasion, variables=variables), copies
