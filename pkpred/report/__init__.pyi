# The public names. Type checkers read this file, and so does __init__.py, which imports each on its first use.

from . import data as data
from .forecast_plot import plot_forecast as plot_forecast
from .goodness_plots import plot_goodness_of_fit as plot_goodness_of_fit
from .page import write_report as write_report
from .plots import (
    plot_distribution as plot_distribution,
    plot_drift as plot_drift,
    plot_plug_in as plot_plug_in,
    plot_posterior as plot_posterior,
)
from .population_plots import (
    plot_npde as plot_npde,
    plot_target_attainment as plot_target_attainment,
    plot_vpc as plot_vpc,
)
from .probability_plots import plot_attainment as plot_attainment, plot_calibration as plot_calibration
from .simulation_plot import plot_simulation as plot_simulation
