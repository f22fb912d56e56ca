# All the kernels. baseline.pyx, avx2.pyx and avx512.pyx are this one source built for three processors.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer

import numpy as np

include "simd.pxi"
include "distributions.pxi"
include "random.pxi"
include "tape.pxi"

# From records and draws to latent values
include "schedule.pxi"
include "machine.pxi"
include "closed_form.pxi"
include "ode.pxi"
include "stiff.pxi"
include "doses.pxi"
include "steady_state.pxi"
include "exposure.pxi"
include "walker.pxi"

# From latent values to measured ones and summaries
include "mixture.pxi"
include "summaries.pxi"
include "quantiles.pxi"

# From levels to draws
include "likelihood.pxi"
include "mode.pxi"
include "importance.pxi"
include "pareto.pxi"
include "fitter.pxi"
