"""Who is simulated: virtual patients, with their covariates and their true random effects.

What simulations and trials must agree on about a patient belongs here. Doses and results do not.
"""
