# A mixture of few components that stands for one of many draws.
#
# One pass merges draws with nearly the same centre into a component with their mean and variance.

cdef enum:
    BINS = 128  # for each of the plain and the logarithmic draws

cdef struct Bin:
    # Weighted sums over its draws. The centre is on the scale of the residual.
    double weight, centre, centre_squares, scale, scale_squares, per_df, per_df_squares

cdef struct Merged:
    double weights[2 * BINS]
    double centre[2 * BINS]
    double scale[2 * BINS]
    double df[2 * BINS]
    double logarithmic[2 * BINS]


cdef inline uint64_t ordinal(double x) noexcept nogil:
    """Rises with a positive x, about as its logarithm does."""
    cdef uint64_t word
    memcpy(&word, &x, sizeof(double))
    return word


cdef void fill_bins(Summariser* s, const Components* c, Bin* bins) noexcept nogil:
    """Bins are even near the bulk and widen in the tail, as in fill_histogram."""
    cdef vec low = splat(INFINITY), high = splat(-INFINITY), x
    cdef Py_ssize_t i
    cdef int shift = 0
    cdef Bin* own
    cdef double weight, centre, scale, per_df
    for i in range(vectors_for(c.draws)):
        x = load(c.centre + i * LANES, c.draws - i * LANES)
        low, high = vmin(x, low), vmax(x, high)
        if c.logarithmic != NULL:
            x = pick(on_log_scale(c, i * LANES), log_positive(vmax(x, splat(1e-300))), x)
        (<vec*>s.terms)[i] = x
    cdef double least = lowest(low), span = highest(high) - least
    cdef double offset = max(centred_sum(c.weights, c.centre, least, c.draws), 1e-9 * span, TINY)
    cdef uint64_t base = ordinal(offset)
    while (ordinal(span + offset) - base) >> shift >= BINS:
        shift += 1
    memset(bins, 0, 2 * BINS * sizeof(Bin))
    for i in range(c.draws):
        own = bins + min((ordinal((c.centre[i] - least) + offset) - base) >> shift, <uint64_t>(BINS - 1))
        if c.logarithmic != NULL and c.logarithmic[i] > 0:
            own += BINS
        weight, centre, scale = c.weights[i], s.terms[i], c.scale[i]
        own.weight += weight
        own.centre += weight * centre
        own.centre_squares += weight * centre * centre
        own.scale += weight * scale
        own.scale_squares += weight * scale * scale
        if c.df != NULL:
            per_df = 1 / c.df[i]
            own.per_df += weight * per_df
            own.per_df_squares += weight * per_df * per_df


cdef bint merge_draws(Summariser* s, const Components* c, Merged* m, Components* merged) noexcept nogil:
    """False if the draws of a bin differ too much in their residuals for one component to stand for them."""
    cdef Bin bins[2 * BINS]
    cdef Bin* own
    cdef int b, count = 0
    cdef double centre, variance, square, unlike = 0
    fill_bins(s, c, bins)
    for b in range(2 * BINS):
        own = bins + b
        if not own.weight > TINY:
            continue
        centre, square = own.centre / own.weight, own.scale_squares / own.weight
        variance = max(own.centre_squares / own.weight - centre * centre, 0.0)
        if b >= BINS and variance > 0.25:  # a bin that reaches down to 0
            unlike += own.weight * variance
            variance = 0.25
        m.weights[count], m.logarithmic[count] = own.weight, b >= BINS
        m.centre[count], m.scale[count] = exp(centre) if b >= BINS else centre, sqrt(square + variance)
        m.df[count] = own.weight / own.per_df if own.per_df > 0 else INFINITY
        unlike += own.weight * (square - (own.scale / own.weight) ** 2) / max(square, TINY)
        unlike += own.per_df_squares - own.per_df * own.per_df / own.weight
        count += 1
    merged[0] = Components(count, &m.weights[0], &m.centre[0], &m.scale[0], NULL, NULL)
    if c.df != NULL:
        merged.df = &m.df[0]
    if c.logarithmic != NULL:
        merged.logarithmic = &m.logarithmic[0]
    return unlike < 1e-3  # about five times the score's relative error
