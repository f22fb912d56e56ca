# The public names. Type checkers read this file, and so does __init__.py, which imports each on its first use.

from .attainment import attainment_data as attainment_data
from .calibration import calibration_data as calibration_data
from .curves import forecast_data as forecast_data, plug_in_data as plug_in_data
from .densities import distribution_data as distribution_data, posterior_data as posterior_data
from .drift import drift_data as drift_data
from .frames import Frames as Frames
from .goodness import goodness_of_fit_data as goodness_of_fit_data
from .patient import patient_data as patient_data
from .population import (
    npde_data as npde_data,
    target_attainment_data as target_attainment_data,
    vpc_data as vpc_data,
)
from .profiles import simulation_data as simulation_data

__all__: list[str]
