"""Plots and the HTML report. matplotlib and Jinja2 are imported only when something is drawn or written."""

from pkpred.report.plots import plot_distribution, plot_forecast, plot_plug_in, plot_posterior

__all__ = ["plot_distribution", "plot_forecast", "plot_plug_in", "plot_posterior"]
