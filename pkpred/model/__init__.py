"""A model is data here: its structure, expressions, random effects and residual error, checked and joined in a graph.

What follows from a model alone belongs here. Nothing here knows of records, or computes a curve.
"""

from pkpred.model.model import Model

__all__ = ["Model"]
