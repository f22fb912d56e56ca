# A predictive distribution as a weighted mixture over draws, and sampling from it.
#
# Draw i of a row is centre + scale * e, or centre * exp(scale * e), where e is standard normal or
# Student t. Without a scale it is the centre itself: a latent value, or an exposure.

cdef struct Components:
    # One row of a mixture.
    Py_ssize_t draws
    const double* weights  # they sum to 1
    const double* centre
    const double* scale  # or NULL
    const double* df  # or NULL
    const double* logarithmic  # 1 or 0 for each draw; or NULL


cdef class Mixture:
    """centre is (rows, draws), and weights and df (subjects, draws) for equal runs of rows.

    `scale` is None, an array like centre, or a Program from the centre to the scale.
    """

    cdef const double[:, ::1] centre, weights, scales, df
    cdef const double[::1] logarithmic
    cdef Program program
    cdef bint has_scales, has_program, has_df, has_logarithmic

    def __init__(self, centre, weights, scale, df, logarithmic):
        self.centre, self.weights, self.df, self.logarithmic = centre, weights, df, logarithmic
        self.has_df, self.has_logarithmic = df is not None, logarithmic is not None
        self.has_program = isinstance(scale, Program)
        self.has_scales = scale is not None and not self.has_program
        if self.has_program:
            self.program = scale
        elif self.has_scales:
            self.scales = scale

    cdef vec* registers(self, Arena* arena) except? NULL:
        return make_registers(arena, &self.program.tape) if self.has_program else NULL

    cdef const vec* scale_block(self, vec* registers, const double* centre, Py_ssize_t count) noexcept nogil:
        cdef const Tape* tape = &self.program.tape
        load_row(registers + tape.first_input * ROW, centre, count)
        run_stage(tape, DRAW_STAGE, registers, vectors_for(count))
        return registers + tape.results[0] * ROW

    cdef Components row(self, Py_ssize_t r, vec* registers, double* scales) noexcept nogil:
        """Row r; scales that must be computed go to `scales`, unless that is NULL."""
        cdef Py_ssize_t draws = self.centre.shape[1], first = 0, count
        cdef Components c = Components(
            draws, &self.weights[r * self.weights.shape[0] // self.centre.shape[0], 0], &self.centre[r, 0],
            NULL, NULL, NULL)
        if self.has_scales:
            c.scale = &self.scales[r, 0]
        elif self.has_program:
            c.scale = scales
        if self.has_df:
            c.df = &self.df[r * self.df.shape[0] // self.centre.shape[0], 0]
        if self.has_logarithmic:
            c.logarithmic = &self.logarithmic[0]
        if self.has_program and scales != NULL:
            while first < draws:
                count = min(<Py_ssize_t>BLOCK, draws - first)
                store_row(scales + first, self.scale_block(registers, c.centre + first, count), count)
                first += count
        return c

    def sample(self, const uint64_t[::1] keys, const uint64_t[::1] streams, const uint32_t[::1] repeats,
               bint given, double[:, ::1] out, Py_ssize_t first_row, Py_ssize_t last_row):
        """Fill rows of out with one value per draw. If `given`, out already holds the residuals e."""
        cdef Arena arena = Arena(NULL)
        cdef vec* registers = self.registers(&arena)
        cdef vec residual[ROW]
        cdef vec loaded[ROW]
        cdef const vec* scale = loaded
        cdef const vec* centres
        cdef vec* dest
        cdef vec centre, shifted
        cdef Components c
        cdef Stream stream
        cdef Py_ssize_t r, first, count, i
        cdef int v
        with nogil:
            for r in range(first_row, last_row):
                c, stream, first = self.row(r, NULL, NULL), Stream(keys[r], streams[r], repeats[r]), 0
                while first < c.draws:
                    count = min(<Py_ssize_t>BLOCK, c.draws - first)
                    if first + 2 * BLOCK <= c.draws:
                        prefetch_row(c.centre + first + BLOCK)
                        prefetch_row(&out[r, first + BLOCK])
                    if given:
                        load_row(residual, &out[r, first], count)
                    elif c.df == NULL:
                        normal_row(&stream, first, residual)
                    else:
                        for v in range(vectors_for(count)):
                            i = first + v * LANES
                            residual[v] = student_deviate(&stream, i, load(c.df + i, c.draws - i))
                    if self.has_program:
                        scale = self.scale_block(registers, c.centre + first, count)
                    else:
                        load_row(loaded, c.scale + first, count)
                    if count == BLOCK and c.logarithmic == NULL:
                        centres, dest = <const vec*>(c.centre + first), <vec*>&out[r, first]
                        for v in range(ROW):
                            dest[v] = centres[v] + scale[v] * residual[v]
                    else:
                        for v in range(vectors_for(count)):
                            i = first + v * LANES
                            centre = load(c.centre + i, c.draws - i)
                            shifted = centre + scale[v] * residual[v]
                            if c.logarithmic != NULL:
                                shifted = pick(on_log_scale(&c, i), centre * vexp(scale[v] * residual[v]), shifted)
                            store(&out[r, i], shifted, c.draws - i)
                    first += count
        free_arena(&arena)


cdef inline mask on_log_scale(const Components* c, Py_ssize_t i) noexcept nogil:
    return lt(splat(0), load(c.logarithmic + i, c.draws - i))


cdef inline mask has_no_spread(const Components* c, Py_ssize_t i) noexcept nogil:
    """Mark those of draws i on whose value is its centre for certain."""
    cdef mask certain = eq(splat(0), splat(0))
    if c.scale != NULL:
        certain = eq(load(c.scale + i, c.draws - i), splat(0))
    if c.logarithmic != NULL:
        certain |= on_log_scale(c, i) & le(load(c.centre + i, c.draws - i), splat(0))
    return certain


cdef struct ResidualScale:
    vec origin  # the centre, or its logarithm
    vec per_distance
    mask logarithmic


cdef inline ResidualScale residual_scale(const Components* c, Py_ssize_t i) noexcept nogil:
    """Return how draws i on, which must have scales, turn any value into a residual."""
    cdef ResidualScale scale
    scale.origin = load(c.centre + i, c.draws - i)
    scale.per_distance = splat(1) / vmax(load(c.scale + i, c.draws - i), splat(TINY))
    scale.logarithmic = lt(splat(0), splat(0))
    if c.logarithmic != NULL:
        scale.logarithmic = on_log_scale(c, i)
        scale.origin = pick(scale.logarithmic, log_positive(vmax(scale.origin, splat(1e-300))), scale.origin)
    return scale


cdef inline vec residual_at(const Components* c, const ResidualScale* scale, double y, double log_y) noexcept nogil:
    """Return the residual at which some draws would equal y."""
    cdef vec value = splat(y) if c.logarithmic == NULL else pick(scale.logarithmic, splat(log_y), splat(y))
    return (value - scale.origin) * scale.per_distance


cdef inline vec standardise(const Components* c, Py_ssize_t i, double y, double log_y, vec* per_y) noexcept nogil:
    """The residual at which draws i on would equal y, and its derivative in y."""
    cdef ResidualScale scale = residual_scale(c, i)
    per_y[0] = scale.per_distance
    if c.logarithmic != NULL:
        per_y[0] = pick(scale.logarithmic, per_y[0] * (1 / y if y > 0 else 0), per_y[0])
    return residual_at(c, &scale, y, log_y)


cdef inline void component_cdfs(const Components* c, Student* t, Py_ssize_t first, const vec* z, int vectors, vec* cdf,
                                vec* density) noexcept nogil:
    """The distribution function and density at the residuals z, of a block of draws from `first` on."""
    cdef mask differs = lt(splat(0), splat(0))
    cdef Py_ssize_t i
    cdef int v
    if c.df == NULL:
        normal_cdf_row(z, vectors, cdf, density)
        return
    for v in range(vectors):
        i = first + v * LANES
        differs |= ~eq(load(c.df + i, c.draws - i), splat(c.df[0]))
    if c.df[0] < NEARLY_NORMAL and not some(differs):
        student_cdf_row(t, c.df[0], z, vectors, cdf, density)
        return
    for v in range(vectors):
        i = first + v * LANES
        cdf[v] = residual_cdf(t, z[v], load(c.df + i, c.draws - i), &density[v])


cdef inline vec component_mean(const Components* c, Py_ssize_t i, vec* variance) noexcept nogil:
    cdef vec mean = load(c.centre + i, c.draws - i), df = splat(INFINITY), square, lost, grown
    cdef mask logarithmic, unbounded
    variance[0] = splat(0)
    if c.scale == NULL:
        return mean
    square = load(c.scale + i, c.draws - i)
    square *= square
    variance[0] = square
    if c.df != NULL:
        df = load(c.df + i, c.draws - i)
        variance[0] = only(lt(splat(0), square), square * (1.0 + splat(2) / vmax(df - 2.0, splat(0))))
    if c.logarithmic != NULL:
        logarithmic = on_log_scale(c, i)
        unbounded = is_finite(df) & lt(splat(0), square * mean)  # exp of a Student t has no mean
        grown = pick(unbounded, splat(INFINITY), splat(1) / decay(square, &lost))
        variance[0] = pick(logarithmic, mean * mean * grown * grown * lost, variance[0])
        mean = pick(logarithmic, mean * vsqrt(grown), mean)
    return mean
