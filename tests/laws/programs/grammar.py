"""What the generators of all the languages share: random expressions, and the verdict on a program."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pkpred.errors import PkpredError


@dataclass(frozen=True)
class Forms:
    """One language's spellings, as templates in which ``{p}`` is a positive value and ``{c}`` a condition.

    Each template of ``positive`` gives a positive value of moderate size, so that any of them can scale a parameter.
    """

    numbers: Sequence[str]
    positive: Sequence[str]
    conditions: Sequence[str]


@dataclass(frozen=True)
class Expressions:
    """Writes random expressions over the ``names`` of positive variables, to which a generator may add."""

    forms: Forms
    rng: random.Random
    names: list[str]

    def positive(self, depth=2):
        """Return an expression whose value is positive."""
        if depth <= 0 or self.rng.random() < 0.2:
            return self.rng.choice(
                self.names if self.names and self.rng.random() < 0.6 else self.forms.numbers
            )
        return self.filled(self.rng.choice(self.forms.positive), depth)

    def condition(self, depth=2):
        """Return an expression that is true or false."""
        flat = [form for form in self.forms.conditions if "{c}" not in form]
        return self.filled(self.rng.choice(self.forms.conditions if depth > 1 else flat), depth)

    def filled(self, template, depth=3):
        """Return the template with a new expression at each of its marks."""
        for mark, write in (("{p}", self.positive), ("{c}", self.condition)):
            while mark in template:
                template = template.replace(mark, write(depth - 1), 1)
        return template


@dataclass(frozen=True)
class Verdict:
    """The ``outcome`` is "agrees", "refused" or "differs", or "invalid" if the reference rejects the program too."""

    seed: int
    outcome: str
    detail: str = ""


def judge(seed: int, ours: Callable[[], np.ndarray], reference: np.ndarray | None, rtol=1e-5) -> Verdict:
    """Compare pkpred's numbers with the reference's, which are None if the reference rejects the program."""
    try:
        values = ours()
    except PkpredError as error:
        return Verdict(seed, "invalid" if reference is None else "refused", str(error))
    if reference is None:
        return Verdict(seed, "differs", "pkpred loads what the reference rejects")
    floor = 1e-3 * rtol * np.max(np.abs(reference), initial=0, where=np.isfinite(reference))
    if np.shape(values) == np.shape(reference) and np.allclose(values, reference, rtol=rtol, atol=floor):
        return Verdict(seed, "agrees")
    return Verdict(seed, "differs", f"pkpred gives {values}, and the reference {reference}")
