"""Posterior predictive forecasts of drug concentration."""
