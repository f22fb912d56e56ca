"""Open-loop simulation belongs here: profiles, exposures and attainment of a population, and predictive checks.

Doses that respond to levels belong in `pkpred.trials`.
"""
