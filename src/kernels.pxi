# All the kernels. baseline.pyx, avx2.pyx and avx512.pyx are this one source built for three processors.
# docs/kernels.md is the map.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer

from enum import IntEnum
from math import comb

import numpy as np


def python_enum(name, **members):
    """A C enum as Python sees it; baseline.pyi lists the members for mypy.

    Not a cpdef enum, whose members must have the names that they have in C, where all enums share one scope.
    """
    return IntEnum(name, members, module=__name__)


include "numerics/simd.pxi"
include "numerics/lu.pxi"
include "numerics/polynomials.pxi"
include "numerics/distributions.pxi"
include "numerics/random.pxi"

# From records and draws to latent values
include "simulation/tape.pxi"
include "simulation/events.pxi"
include "simulation/listing.pxi"
include "simulation/schedule.pxi"
include "solvers/exact_state.pxi"
include "solvers/integrator_state.pxi"
include "simulation/state.pxi"
include "simulation/history.pxi"
include "solvers/horizon.pxi"
include "solvers/closed_form.pxi"
include "solvers/eigenmodes.pxi"
include "solvers/matrix.pxi"
include "solvers/packing.pxi"
include "solvers/responses.pxi"
include "solvers/few_states.pxi"
include "solvers/panels.pxi"
include "solvers/feeds.pxi"
include "solvers/repeats.pxi"
include "solvers/ode.pxi"
include "solvers/tolerance.pxi"
include "solvers/explicit.pxi"
include "solvers/stiff.pxi"
include "solvers/switches.pxi"
include "solvers/series.pxi"
include "simulation/doses.pxi"
include "simulation/ages.pxi"
include "simulation/steady_state.pxi"
include "solvers/doubling.pxi"
include "solvers/shooting.pxi"
include "simulation/exposure.pxi"
include "solvers/pieces.pxi"
include "solvers/engines.pxi"
include "simulation/resuming.pxi"
include "simulation/walker.pxi"
include "simulation/abreast.pxi"

# From latent values to measured ones and summaries
include "forecasting/mixture.pxi"
include "forecasting/summaries.pxi"
include "forecasting/tally.pxi"
include "forecasting/sweep.pxi"
include "forecasting/merging.pxi"
include "forecasting/quantiles.pxi"
include "forecasting/scores.pxi"

# From levels to draws
include "inference/algebra.pxi"
include "inference/likelihood.pxi"
include "inference/climber.pxi"
include "inference/mode.pxi"
include "inference/importance.pxi"
include "inference/adaptation.pxi"
include "inference/pareto.pxi"
include "inference/bend.pxi"
include "inference/guide.pxi"
include "inference/slopes.pxi"
include "inference/linearising.pxi"
include "inference/flanks.pxi"
include "inference/chains.pxi"
include "inference/tempering.pxi"
include "inference/chain_samples.pxi"
include "inference/fitter.pxi"
