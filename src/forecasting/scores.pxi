# The continuous ranked probability score of a mixture: the integral of (F - step at the level)^2.
#
# The integral needs F at many points, so it is that of the merged draws (merging.pxi).

cdef enum:
    EDGES = 5

cdef double[EDGES] EDGE_SHARES = [0.0005, 0.05, 0.5, 0.95, 0.9995]


cdef void panel_edges(Summariser* s, const Components* c, double* edges) noexcept nogil:
    """Rough quantiles at EDGE_SHARES, by bisection on an axis that stretches like sinh away from the middle."""
    cdef double middle = weighted_mean(c, c.centre), width = 0, u, step
    cdef double at[4]
    cdef int i, _
    for i in range(c.draws):
        step = c.scale[i] * c.centre[i] if c.logarithmic != NULL and c.logarithmic[i] > 0 else c.scale[i]
        width += c.weights[i] * (fabs(c.centre[i] - middle) + step) / 2
    for i in range(EDGES):
        u, step, edges[i] = 0, 6, middle
        for _ in range(11):
            mixture_cdf(s, c, edges[i], 1, at)
            u += step if at[0] < EDGE_SHARES[i] else -step
            step /= 2
            edges[i] = middle + width * (exp(u) - exp(-u))


def crps(Mixture mixture, const int64_t[::1] bounds, const int64_t[::1] labels, const double[::1] seen,
         double[::1] out, Py_ssize_t first, Py_ssize_t last):
    """Fill out with the score of each row, which must have a scale, against its level.

    It is integrated by Gauss-Legendre between quantiles and the level, where the integrand is smooth.
    """
    rule = np.polynomial.legendre.leggauss(5)
    cdef const double[::1] nodes = (rule[0] + 1) / 2, weights = rule[1] / 2
    cdef Summariser s
    cdef Components c, merged
    cdef Merged memory
    cdef double edges[EDGES + 1]
    cdef double at[4]
    cdef double width
    cdef Py_ssize_t r, panel, k
    start_summariser(&s, mixture, bounds, labels)
    with nogil:
        for r in range(first, last):
            c = mixture.row(r, s.registers, s.scales)
            if merge_draws(&s, &c, &memory, &merged):
                c = merged
            panel_edges(&s, &merged, edges)
            edges[EDGES], out[r] = seen[r], 0
            qsort(edges, EDGES + 1, sizeof(double), compare_doubles)
            for panel in range(EDGES):
                width = edges[panel + 1] - edges[panel]
                for k in range(nodes.shape[0]):
                    mixture_cdf(&s, &c, edges[panel] + nodes[k] * width, -1 if edges[panel] >= seen[r] else 1, at)
                    out[r] += weights[k] * width * at[0] * at[0]
    free_arena(&s.arena)


def latent_scores(const double[:, ::1] values, const double[:, ::1] weights, const Py_ssize_t[:, ::1] order,
                  const double[::1] true, double[:, ::1] out):
    """Fill rows of out with: the mean's excess over the true value, the weight below that and equal to it, the CRPS.

    `order` sorts each row of values. The CRPS is twice the mean, over the draws, of each one's quantile loss.
    """
    cdef double gap, weight, passed, excess, below, tied, score
    cdef Py_ssize_t r, i
    with nogil:
        for r in range(values.shape[0]):
            passed = excess = below = tied = score = 0
            for i in range(values.shape[1]):
                gap, weight = values[r, order[r, i]] - true[r], weights[r, order[r, i]]
                excess += weight * gap
                score += weight * gap * ((2 if gap > 0 else 0) - 2 * passed - weight)
                passed += weight
                if gap < 0:
                    below = passed
                elif gap == 0:
                    tied += weight
            out[r, 0], out[r, 1], out[r, 2], out[r, 3] = excess, below, tied, score
