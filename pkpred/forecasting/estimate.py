"""A summary with its Monte Carlo error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred.errors import plain_text
from pkpred.inference.weighting import Weighting

FEW_DRAWS = "rests on few draws"
_FEW_EFFECTIVE_DRAWS = 10  # a probability that rests on fewer is marked as sparse


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A summary and its Monte Carlo standard error.

    Attributes
    ----------
    value, mcse : (times,); (levels, times) for several quantiles; plain numbers for a joint event.
    label : what it is of, such as "measured P(above 20)".
    sparse : where a probability rests on fewer than 10 draws. Its ``mcse`` is then never zero.
    """

    value: Any
    mcse: Any
    label: str
    sparse: Any = False

    def __float__(self) -> float:
        return float(np.asarray(self.value).item())

    def __repr__(self) -> str:
        columns = [part.ravel() for part in np.broadcast_arrays(self.value, self.mcse, self.sparse)]
        entries = list(zip(*columns, strict=True))
        shown = [
            f"{value:.4g} ± {mcse:.2g}" + (f" ({FEW_DRAWS})" if sparse else "")
            for value, mcse, sparse in entries[:12]
        ]
        if len(entries) > 12:
            shown.append(f"and {len(entries) - 12} more")
        return f"{plain_text(self.label)}: {', '.join(shown)}"


def probability_estimate(
    p: np.ndarray, mcse: np.ndarray, support: np.ndarray, weighting: Weighting, label: str
) -> Estimate:
    """Return probabilities as an `Estimate`, marked as sparse where few effective draws ``support`` them.

    Draws cannot show what is rarer than one of them, so that sets a floor on the error of a rare event.
    """
    if weighting.exact:
        return Estimate(p, np.zeros(len(p)), label, np.zeros(len(p), bool))
    sparse = support < _FEW_EFFECTIVE_DRAWS
    if np.count_nonzero(sparse):
        ess = weighting.ess.repeat(len(p) // len(weighting.ess))
        rare = sparse & ((ess >= 2 * _FEW_EFFECTIVE_DRAWS) | (support == 0))
        mcse = np.maximum(mcse, rare / (ess + 2))
    return Estimate(p, mcse, label, sparse)
