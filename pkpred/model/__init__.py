"""Models as data: structure, expressions, random effects and residual error."""

from pkpred.model.model import Model

__all__ = ["Model"]
