"""Forecasts belong here: a posterior under future doses and covariates, with its summaries and diagnostics.

Nothing here knows of targets.
"""
