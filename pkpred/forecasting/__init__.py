"""Forecasts from a posterior: latent and measured distributions, their summaries and diagnostics."""
