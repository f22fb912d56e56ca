# The curve of a ridge among a subject's own effects.
#
# Every level informs much the same mix of those effects, so the posterior is a curved sheet that grows thinner with
# each level, and a normal fits it ever worse. A bend moves points across the sheet, by a quadratic in their place
# along it. That keeps volumes, so densities need no correction, and the opposite move undoes it.

cdef struct Bend:
    int size  # it moves this many leading z
    double across[FEW]  # a unit vector
    double curve[FEW * FEW]  # the quadratic's terms, in a lower triangle


cdef void apply_bend(const Bend* b, double sign, vec* centred, int vectors) noexcept nogil:
    """Bend rows of z less the normal's mean, which are so many vectors long."""
    cdef vec along[FEW]
    cdef vec height, shift
    cdef int i, j, v
    for v in range(vectors):
        height = shift = splat(0)
        for i in range(b.size):
            height += b.across[i] * centred[i * vectors + v]
        for i in range(b.size):
            along[i] = centred[i * vectors + v] - b.across[i] * height
            for j in range(i + 1):
                shift += b.curve[i * FEW + j] * along[i] * along[j]
        for i in range(b.size):
            centred[i * vectors + v] += sign * b.across[i] * shift


cdef int measure_bend(Likelihood* lik, Bend* b, const double* mean, const double* spread, const double* slopes,
                      const double* precisions, vec* work) except -1 nogil:
    """The bend that best cancels the second differences of the innovations, whose slopes are (levels, dimensions)."""
    cdef int d = lik.dimensions, i, j, k, lane
    cdef double* z = <double*>work
    cdef const double* corners
    cdef double heights[BLOCK]
    cdef double first, second, slope, pull, stiffness
    b.size = min(lik.subject_rank, <int>FEW)
    main_axis(slopes, lik.n_levels, d, precisions, b.size, b.across)
    for i in range(b.size):
        for k in range(d):
            fill(work + k * ROW, mean[k], ROW)
        for lane in range(4 * (i + 1)):  # for each j, the corners of a rectangle along the sheet
            j = lane // 4
            first, second = spread[i] * (1 - (lane & 2)), spread[j] * (1 - 2 * (lane & 1))
            z[i * BLOCK + lane] += first
            z[j * BLOCK + lane] += second
            for k in range(b.size):
                z[k * BLOCK + lane] -= (first * b.across[i] + second * b.across[j]) * b.across[k]
        set_effects(lik, work, ROW)
        log_likelihood(lik, 4 * (i + 1), <vec*>heights)
        for j in range(i + 1):
            pull, stiffness = 0, 1  # the prior resists a move too
            for k in range(lik.n_levels):
                slope = dot(slopes + <Py_ssize_t>k * d, b.across, b.size)
                corners = <const double*>lik.innovation + k * BLOCK + 4 * j
                if precisions[k]:
                    pull -= precisions[k] * slope * (corners[0] - corners[1] - corners[2] + corners[3])
                    stiffness += precisions[k] * slope * slope
            pull /= stiffness * 4 * (1 + (i == j)) * spread[i] * spread[j]
            b.curve[i * FEW + j] = pull if isfinite(pull + dot(heights + 4 * j, heights + 4 * j, 4)) else 0
    return 0
