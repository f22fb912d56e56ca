"""Values that a simulation takes in place of its model's: for all patients, by ID, by replicate, or by both."""

import base64
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pkpred.errors import Finding
from pkpred.inference.likelihood import prior_names
from pkpred.model import Model
from pkpred.model.equations import bindable_names
from pkpred.running.store import digest


@dataclass(frozen=True, eq=False)
class GivenValues:
    """Values that take the place of the model's own, as arrays whose first two axes are the patients and the
    replicates.

    Either axis has length 1 if all share the values.

    Attributes
    ----------
    columns : by the model's names.
    occasions : by occasion and name; NaN where an effect is left to be drawn.
    factors : for "random" and for "occasion", factors (patients, replicates, effects, effects) of omega.
    replicates : their numbers, if the values go by replicate.
    described : what was given, in words.
    """

    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    occasions: Mapping[tuple[int, str], np.ndarray] = field(default_factory=dict)
    factors: Mapping[str, np.ndarray] = field(default_factory=dict)
    replicates: np.ndarray | None = None
    described: str = ""
    findings: tuple[Finding, ...] = ()

    def inputs(self, model: Model) -> tuple[str, ...]:
        """Return the names that each patient has a value of: the effects, and whatever else is bound."""
        bindable = bindable_names(model)
        return tuple(
            dict.fromkeys([*prior_names(model), *(name for name in self.columns if name in bindable)])
        )

    def pick(self, positions: slice | np.ndarray, axis: int = 0) -> "GivenValues":
        """Return the values of the patients at some positions; or with ``axis`` 1, of the replicates there."""
        index = (slice(None),) * axis + (positions,)

        def picked(arrays: Mapping[Any, np.ndarray]) -> dict[Any, np.ndarray]:
            return {name: array[index] if array.shape[axis] > 1 else array for name, array in arrays.items()}

        return dataclasses.replace(
            self, columns=picked(self.columns), occasions=picked(self.occasions), factors=picked(self.factors)
        )

    def fingerprint(self) -> str:
        """Return a digest of all the values."""
        arrays: dict[Any, Any] = {**self.columns, **self.occasions, **self.factors, "": self.replicates}
        pieces = [
            (repr((name, np.shape(array))), np.asarray(array, float).tobytes())
            for name, array in arrays.items()
        ]
        return digest(piece for pair in sorted(pieces) for piece in pair)

    def to_plain(self) -> dict[str, Any]:
        """Return the lists, numbers and text that `from_plain` takes."""
        return {
            "columns": {name: _packed(array) for name, array in self.columns.items()},
            "occasions": [[*key, _packed(array)] for key, array in self.occasions.items()],
            "factors": {name: _packed(array) for name, array in self.factors.items()},
            "replicates": None if self.replicates is None else self.replicates.tolist(),
            "described": self.described,
            "findings": [[finding.code, str(finding.message)] for finding in self.findings],
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "GivenValues":
        """Return the values that `to_plain` took apart."""
        return cls(
            {name: _unpacked(packed) for name, packed in plain["columns"].items()},
            {(occasion, name): _unpacked(packed) for occasion, name, packed in plain["occasions"]},
            {name: _unpacked(packed) for name, packed in plain["factors"].items()},
            None if plain["replicates"] is None else np.array(plain["replicates"]),
            plain["described"],
            tuple(Finding(*finding) for finding in plain["findings"]),
        )


def _packed(array: np.ndarray) -> list[Any]:
    """Return an array as its shape and its bytes, which for many patients are far quicker to write than digits."""
    return [array.shape, base64.b64encode(array.astype("<f8").tobytes()).decode()]


def _unpacked(packed: list[Any]) -> np.ndarray:
    """Return the array that `_packed` wrote as a shape and bytes."""
    shape, text = packed
    return np.frombuffer(base64.b64decode(text), "<f8").reshape(shape)
