# The likelihood of one subject's levels, as a function of whitened random effects z, whose prior is
# standard normal. z holds the subject's effects, then each occasion's, then one value for each censored
# level with correlated residuals: there it places the unseen residual beyond the limit (the GHK method).

cdef struct Level:
    double value
    double bound  # the far end of a censored level's interval; NaN if it has none
    double gap  # since the output's previous level; infinite for its first
    int32_t output, censor

cdef Level any_level
LEVEL_TYPE = np.asarray(<Level[:1]>&any_level).dtype

cdef struct Stratum:  # a slice of the prior, across an axis
    const double* axis  # a unit vector among z; NULL for the whole prior
    double beyond, share  # the prior probability past the slice, and within it

cdef struct Likelihood:
    Walker walker
    const Event* events
    const Extent* extent
    const Level* levels
    const double* point  # the values of a subpopulation, which are the first `point_size` inputs
    Stratum stratum
    vec* confined  # scratch: z within the stratum
    const double* subject_factor  # (inputs, subject_rank): effects from z
    const double* occasion_factor  # (occasion effects, occasion_rank)
    const double* correlation  # the lower Cholesky factor of a given matrix, or NULL
    int point_size, subject_rank, occasion_rank, correlation_size
    int effects, unseen, dimensions, n_levels  # of this subject; `effects` leaves out the unseen residuals
    vec* inputs  # the block's effects, then its values of z for unseen residuals
    vec* latent  # a row per level, as are the rest
    vec* sd
    vec* residual  # over the SD
    vec* innovation  # the residual, standardised given the earlier ones
    vec* scale  # of the innovation, in the units of the level or of its log
    vec* term  # of the log-likelihood
    Student student
    int64_t evaluations, expected  # so far; and in all, once a sampler can tell
    void* watch  # a Python function of those two, or None
    int64_t watched  # when it was last told


cdef inline bint is_correlated(const Likelihood* lik, int output) noexcept nogil:
    return lik.correlation != NULL or lik.walker.tape.outputs[output].decay >= 0


cdef int unseen_residuals(const Likelihood* lik) noexcept nogil:
    cdef int count = 0, j
    for j in range(lik.n_levels):
        if lik.levels[j].censor != 0 and is_correlated(lik, lik.levels[j].output):
            count += 1
    return count


cdef inline int input_rows(const Likelihood* lik) noexcept nogil:
    return lik.effects + lik.unseen


cdef vec log_chance_between(Student* t, vec low, vec high, vec df, const vec* unseen, vec* placed) noexcept nogil:
    """Of a standard residual. If `unseen` is given, its normal value places one such residual."""
    cdef vec side = pick(lt(splat(0), low + high), splat(-1), splat(1))  # the lower tail keeps its digits
    cdef vec near = residual_log_cdf(t, vmax(side * low, side * high), df), lost
    cdef vec far = residual_log_cdf(t, vmin(side * low, side * high), df)
    cdef vec beyond = decay(vmax(near - far, splat(0)), &lost)
    if unseen != NULL:
        far = vlog(beyond + lost * vexp(normal_log_cdf(side * unseen[0])))
        placed[0] = side * residual_quantile(t, near + far, df)
    return near + vlog(lost)


cdef void add_levels(Likelihood* lik, int number, const vec* unseen, vec* result) noexcept nogil:
    """Add the log-likelihood of one output's levels."""
    cdef Walker* w = &lik.walker
    cdef const Output* output = w.tape.outputs + number
    cdef const Level* level
    cdef const vec* hidden
    cdef const double* weights
    cdef bint correlated = is_correlated(lik, number)
    cdef vec df, freedom, squares, previous, mean, width, spread, sd, lost, z, term, far
    cdef double observed, reach
    cdef int seen, j, k, v, at
    for v in range(w.vectors):
        df = register_row(w, output.df)[v] if output.df >= 0 else splat(INFINITY)
        squares = previous = splat(0)
        seen, hidden = 0, unseen + v
        for j in range(lik.n_levels):
            level, at = lik.levels + j, j * ROW + v
            if level.output != number:
                if level.censor != 0 and is_correlated(lik, level.output):
                    hidden += ROW
                continue
            sd = vmax(lik.sd[at], splat(TINY))
            observed = log(level.value) if output.logarithmic else level.value
            z = lik.latent[at]
            if output.logarithmic:  # no level is possible where there is no drug
                z = pick(lt(splat(0), z), log_positive(vmax(z, splat(1e-300))), splat(-1e200))
            z = (observed - z) / sd
            lik.residual[at] = z
            freedom = df
            if correlated:
                # Given the earlier residuals this one is normal, or t with more degrees of freedom.
                if lik.correlation == NULL:
                    mean = previous * decay(splat(level.gap) / register_row(w, output.decay)[v], &lost)
                    width = vsqrt(lost * (2.0 - lost))
                else:
                    weights = lik.correlation + j * lik.correlation_size
                    mean = splat(0)
                    width = splat(weights[j])
                    for k in range(j):
                        mean += weights[k] * lik.term[(lik.n_levels + k) * ROW + v]
                spread = width
                if output.df >= 0:
                    freedom = df + <double>seen
                    spread *= vsqrt((df + squares) / freedom)
                z = (z - mean) / spread
                sd *= spread
            lik.innovation[at] = z
            lik.scale[at] = sd
            if level.censor == 0:
                term = residual_log_density(&lik.student, z, freedom) - log_positive(sd)
                if output.logarithmic:
                    term -= observed
                term = only(~(eq(lik.sd[at], splat(0)) & eq(z, splat(0))), term)  # a certainty, as of 0 before a dose
            else:
                z *= <double>level.censor
                reach = fabs(observed - (log(level.bound) if output.logarithmic else level.bound))
                if isfinite(reach):
                    far = z - splat(reach) / sd
                    term = log_chance_between(&lik.student, far, z, freedom, hidden if correlated else NULL, &z)
                else:
                    term = residual_log_cdf(&lik.student, z, freedom)
                    if correlated:
                        z = residual_quantile(&lik.student, term + normal_log_cdf(hidden[0]), freedom)
                if correlated:
                    z *= <double>level.censor
                    lik.residual[at] = mean + spread * z
                    hidden += ROW
            lik.term[at] = term
            result[v] += term
            if correlated:
                previous = lik.residual[at]
                z *= spread / width
                lik.term[lik.n_levels * ROW + at] = z
                squares += z * z
                seen += 1


cdef int report_progress(Likelihood* lik) except -1 nogil:
    """Ten times a second, which is also when Ctrl-C is answered."""
    cdef int64_t now = tenths_of_seconds()
    if now != lik.watched and lik.watched:
        with gil:
            PyErr_CheckSignals()
            if <object>lik.watch is not None:
                (<object>lik.watch)(lik.evaluations, lik.expected if lik.expected >= lik.evaluations else None)
    lik.watched = now
    return 0


cdef int log_likelihood(Likelihood* lik, Py_ssize_t draws, vec* result) except -1 nogil:
    """For the block in lik.inputs. A draw with impossible parameters has none: minus infinity."""
    cdef Walker* w = &lik.walker
    cdef Sink sink = Sink(<double*>lik.latent, <double*>lik.sd, BLOCK)
    cdef int i
    w.inputs, w.input_stride, w.draws = <const double*>lik.inputs, BLOCK, vectors_for(draws) * LANES
    walk(w, lik.events, lik.extent, &sink)
    lik.evaluations += draws
    report_progress(lik)
    fill(result, 0, w.vectors)
    for i in range(w.tape.n_outputs):
        add_levels(lik, i, lik.inputs + lik.effects * ROW, result)
    for i in range(w.vectors):  # a level where there is no drug and no error gives a vast number, not an infinite one
        result[i] = pick(eq(w.fault[i], splat(0)) & lt(vabs(result[i]), splat(1e200)), result[i], splat(-INFINITY))
    return 0


cdef inline void multiply_rows(vec* out, const double* matrix, int rows, int columns, const vec* z,
                               int vectors) noexcept nogil:
    cdef int i, j, v
    for i in range(rows):
        fill(out + i * ROW, 0, vectors)
        for j in range(columns):
            if matrix[i * columns + j] != 0:
                for v in range(vectors):
                    out[i * ROW + v] += matrix[i * columns + j] * z[j * ROW + v]


cdef const vec* confine(Likelihood* lik, const vec* z, int vectors) noexcept nogil:
    """Squeeze standard normals along the stratum's axis, so that they follow the prior within the stratum."""
    cdef const Stratum* stratum = &lik.stratum
    cdef vec along, shift, unused
    cdef int i, v
    for v in range(vectors):
        along = splat(0)
        for i in range(lik.dimensions):
            along += stratum.axis[i] * z[i * ROW + v]
        shift = -normal_quantile(stratum.beyond + stratum.share * normal_cdf(-along, &unused)) - along
        for i in range(lik.dimensions):
            lik.confined[i * ROW + v] = z[i * ROW + v] + stratum.axis[i] * shift
    return lik.confined


cdef void set_effects(Likelihood* lik, const vec* z, int vectors) noexcept nogil:
    """Fill lik.inputs from rows of z."""
    if lik.stratum.axis != NULL:
        z = confine(lik, z, vectors)
    cdef const Layout* layout = &lik.walker.tape.layout
    cdef vec* effects = lik.inputs + layout.inputs * ROW
    cdef const vec* rest = z + lik.subject_rank * ROW
    cdef int kinds = layout.occasion_effects, occasion, i, v
    multiply_rows(lik.inputs, lik.subject_factor, layout.inputs, lik.subject_rank, z, vectors)
    for i in range(lik.point_size):
        fill(lik.inputs + i * ROW, lik.point[i], vectors)
    for occasion in range(lik.extent.occasions):
        multiply_rows(effects, lik.occasion_factor, layout.occasion_effects, lik.occasion_rank, rest, vectors)
        for i in range(kinds - layout.drifting, kinds):  # a drift starts from zero, and then adds up its steps
            for v in range(vectors):
                if occasion:
                    effects[i * ROW + v] += layout.drift_kept * effects[(i - kinds) * ROW + v]
                else:
                    effects[i * ROW + v] = splat(0)
        effects += kinds * ROW
        rest += lik.occasion_rank * ROW
    while rest < z + lik.dimensions * ROW:
        copy(effects, rest, vectors)
        effects += ROW
        rest += ROW


cdef void set_subject(Likelihood* lik, const Extent* extent, const Level* levels) noexcept nogil:
    cdef const Layout* layout = &lik.walker.tape.layout
    lik.extent, lik.levels, lik.n_levels, lik.evaluations = extent, levels + extent.first_column, extent.columns, 0
    lik.effects = layout.inputs + extent.occasions * layout.occasion_effects
    lik.unseen, lik.expected = unseen_residuals(lik), 0
    lik.dimensions = lik.subject_rank + extent.occasions * lik.occasion_rank + lik.unseen
