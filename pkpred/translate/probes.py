"""Trial values at which a term is evaluated, to learn what it does however it is spelled."""

from collections.abc import Sequence

import numpy as np

from pkpred.translate.terms import Term, fixed_value, number, ordered, substitute

_COUNT = 1024


def settled(term: Term) -> Term:
    """Return the term without the branches that a test of constants alone rules out."""
    truths = {test: fixed_value(test) for test in ordered([term]) if test.kind in ("<", "==")}
    return substitute(term, {test: number(truth) for test, truth in truths.items() if truth is not None})


def _around_tests(terms: Sequence[Term]) -> dict[Term, list[float]]:
    """Return, for each leaf that some of the terms test, values on either side of those tests."""
    bounds: dict[Term, list[float]] = {}
    for test in (term for term in terms if term.kind in ("<", "==")):
        for subject, bound in (test.operands, test.operands[::-1]):
            if not subject.operands and (value := fixed_value(bound)) is not None:
                beside = [value - 0.5, value + 0.5] if test.kind == "<" else [value + 1]
                bounds.setdefault(subject, []).extend([value, *beside])
            elif subject.operands and subject.reads_only("column", "constant"):
                for column in subject.reads("column"):  # as in WT / 70 > 1
                    bounds.setdefault(column, []).extend([-30, 30, 300])
    return bounds


def probes(roots: Sequence[Term], count: int = _COUNT) -> dict[Term, np.ndarray]:
    """Return ``count`` seeded values for each leaf, which reach the branches that tests of it choose between.

    Amounts span five orders of magnitude. Constants move a little, so that nothing is true by a coincidence of
    estimates. A column is 0, 1, or on either side of what it is compared with.
    """
    generator = np.random.default_rng(0)
    terms = ordered(roots)
    bounds = _around_tests(terms)
    values = {}
    for term in terms:
        if term.operands or term.kind == "number":
            continue
        if term.kind == "constant":
            values[term] = term.number * generator.uniform(0.8, 1.25, count)
        elif term.kind in ("effect", "error"):
            values[term] = generator.normal(0, 0.2, count)
        elif term.kind == "state":
            values[term] = 10 ** generator.uniform(-1, 4, count)
        else:
            values[term] = generator.choice([0.0, 1.0, *bounds.get(term, [])], count)
    return values
