# Moments and probabilities of a mixture, with their Monte Carlo errors.
#
# Every summary is a weighted mean over draws of some term. Its error comes from the spread of the terms
# when draws are independent, and otherwise from the spread between batches (chains' blocks, or lattices).

cdef struct Batches:
    # Runs of draws, each belonging to one batch.
    const int64_t* bounds
    const int64_t* labels
    int runs, count  # count is 0 for independent draws

cdef struct Summariser:
    Arena arena
    Batches batches
    vec* registers
    double* scales
    double* terms  # one per draw
    double* sums  # one per batch
    Student student


cdef int start_summariser(Summariser* s, Mixture mixture, const int64_t[::1] bounds,
                          const int64_t[::1] labels) except -1:
    cdef Py_ssize_t draws = mixture.centre.shape[1] + LANES
    cdef int i
    memset(s, 0, sizeof(Summariser))
    s.batches = Batches(&bounds[0], &labels[0], labels.shape[0], 0)
    for i in range(s.batches.runs):
        s.batches.count = max(s.batches.count, <int>labels[i] + 1)
    s.registers = mixture.registers(&s.arena)
    s.scales = reserve_doubles(&s.arena, 2 * draws + s.batches.count)
    s.terms, s.sums = s.scales + draws, s.scales + 2 * draws
    return 0


cdef inline double centred_sum(const double* weights, const double* terms, double centre,
                               Py_ssize_t count) noexcept nogil:
    cdef vec running = splat(0)
    cdef Py_ssize_t v
    for v in range(vectors_for(count)):
        running += load_padded(weights + v * LANES, count - v * LANES) * (
            load(terms + v * LANES, count - v * LANES) - centre)
    return total(running)


cdef inline double weighted_mean(const Components* c, const double* terms) noexcept nogil:
    """Summed about the first term, so that equal terms give exactly that value."""
    return terms[0] + centred_sum(c.weights, terms, terms[0], c.draws)


cdef inline double error_of_batches(double spread, Py_ssize_t count) noexcept nogil:
    """The error of a sum over batches, from the sum of their squared deviations.

    Over count - 3, not count - 1: the SD of a Student t, which allows for there being few batches.
    """
    return sqrt(spread * count / max(count - 3, 1))


cdef double error_of_mean(Summariser* s, const Components* c, const double* terms, double mean) noexcept nogil:
    cdef const Batches* batches = &s.batches
    cdef vec squares = splat(0), weight_squares = splat(0), weight, term
    cdef double spread = 0
    cdef Py_ssize_t v, first
    if batches.count == 0:
        for v in range(vectors_for(c.draws)):
            weight = load_padded(c.weights + v * LANES, c.draws - v * LANES)
            term = weight * (load(terms + v * LANES, c.draws - v * LANES) - mean)
            squares += term * term
            weight_squares += weight * weight
        return sqrt(total(squares) / max(1 - total(weight_squares), 1e-12))
    memset(s.sums, 0, batches.count * sizeof(double))
    for v in range(batches.runs):
        first = batches.bounds[v]
        s.sums[batches.labels[v]] += centred_sum(c.weights + first, terms + first, mean, batches.bounds[v + 1] - first)
    for v in range(batches.count):
        spread += s.sums[v] * s.sums[v]
    return error_of_batches(spread, batches.count)


cdef void row_moments(Summariser* s, const Components* c, double* out) noexcept nogil:
    cdef vec* terms = <vec*>s.terms
    cdef vec variance, mean, within = splat(0), between = splat(0), weight
    cdef Py_ssize_t v
    for v in range(vectors_for(c.draws)):
        terms[v] = component_mean(c, v * LANES, &variance)
    out[0] = weighted_mean(c, s.terms)
    if not isfinite(out[0]):
        for v in range(6):
            out[v] = INFINITY
        return
    out[1] = error_of_mean(s, c, s.terms, out[0])
    for v in range(vectors_for(c.draws)):
        mean = component_mean(c, v * LANES, &variance) - out[0]
        weight = load_padded(c.weights + v * LANES, c.draws - v * LANES)
        between += weight * mean * mean
        within += only(lt(splat(0), weight), weight * variance)
        terms[v] = mean * mean + variance
    out[4], out[5] = total(between), total(within)
    out[2] = sqrt(out[4] + out[5])
    out[3] = out[2]
    if 0 < out[2] < INFINITY:
        out[3] = error_of_mean(s, c, s.terms, weighted_mean(c, s.terms)) / (2 * out[2])


def moments(Mixture mixture, const int64_t[::1] bounds, const int64_t[::1] labels, double[:, ::1] out,
            Py_ssize_t first, Py_ssize_t last):
    """Fill rows of out with: mean, its error, SD, its error, variance between draws, variance within."""
    cdef Summariser s
    cdef Components c
    cdef Py_ssize_t r
    start_summariser(&s, mixture, bounds, labels)
    with nogil:
        for r in range(first, last):
            c = mixture.row(r, s.registers, s.scales)
            row_moments(&s, &c, &out[r, 0])
    free_arena(&s.arena)


cdef void chances_between(Summariser* s, const Components* c, Py_ssize_t first, const double* ends) noexcept nogil:
    """Fill s.terms with P(lower < Y < upper) for a block of draws; `ends` holds those two and their logs."""
    cdef vec near[ROW]
    cdef vec far[ROW]
    cdef vec beyond[ROW]
    cdef vec unused[ROW]
    cdef vec* chance = <vec*>(s.terms + first)
    cdef vec centre, lower = splat(-INFINITY), upper = splat(INFINITY)
    cdef mask right, certain
    cdef int vectors = vectors_for(min(<Py_ssize_t>BLOCK, c.draws - first)), v
    cdef Py_ssize_t i
    if c.scale != NULL:
        for v in range(vectors):
            if ends[0] > -INFINITY:
                lower = standardise(c, first + v * LANES, ends[0], ends[2], unused)
            if ends[1] < INFINITY:
                upper = standardise(c, first + v * LANES, ends[1], ends[3], unused)
            right = lt(splat(0), lower) | eq(splat(ends[1]), splat(INFINITY))  # the tail that keeps digits
            near[v], far[v] = pick(right, -lower, upper), pick(right, -upper, lower)
        component_cdfs(c, &s.student, first, near, vectors, chance, unused)
        if ends[0] > -INFINITY and ends[1] < INFINITY:
            component_cdfs(c, &s.student, first, far, vectors, beyond, unused)
            for v in range(vectors):
                chance[v] -= beyond[v]
    for v in range(vectors):
        i = first + v * LANES
        centre = load(c.centre + i, c.draws - i)
        certain = has_no_spread(c, i)
        chance[v] = pick(certain, only(lt(splat(ends[0]), centre) & lt(centre, splat(ends[1])), splat(1)), chance[v])


def probabilities(Mixture mixture, const int64_t[::1] bounds, const int64_t[::1] labels,
                  const double[:, ::1] limits, double[:, ::1] out, double[:, ::1] each, Py_ssize_t first,
                  Py_ssize_t last):
    """Fill rows of out with P(limits[r, 0] < Y < limits[r, 1]), its error, and the draws it rests on.

    The last is the effective number of draws behind the probability, or behind its complement if smaller.
    `each`, unless None, receives the probability given each draw.
    """
    cdef Summariser s
    cdef Components c
    cdef vec squares, share
    cdef double ends[4]
    cdef double p
    cdef Py_ssize_t r, v
    start_summariser(&s, mixture, bounds, labels)
    with nogil:
        for r in range(first, last):
            c = mixture.row(r, s.registers, s.scales)
            for v in range(2):
                ends[v] = limits[r, v]
                ends[2 + v] = log(max(ends[v], 0.0))
            for v in range((c.draws + BLOCK - 1) // BLOCK):
                chances_between(&s, &c, v * BLOCK, ends)
            if each is not None:
                memcpy(&each[r, 0], s.terms, c.draws * sizeof(double))
            p = centred_sum(c.weights, s.terms, 0, c.draws)
            if p > 0.5:
                p = 1 + centred_sum(c.weights, s.terms, 1, c.draws)
            squares = splat(0)
            for v in range(vectors_for(c.draws)):
                share = load_padded(c.weights + v * LANES, c.draws - v * LANES) * (
                    (<vec*>s.terms)[v] - <double>(p > 0.5))
                squares += share * share
            out[r, 0], out[r, 1] = p, error_of_mean(&s, &c, s.terms, p)
            out[r, 2] = min(p, 1 - p) ** 2 / total(squares) if total(squares) > 0 else 0
    free_arena(&s.arena)


cdef void cumulative_of_block(Summariser* s, const Components* c, Py_ssize_t first, const double* points,
                              Py_ssize_t count, double* out) noexcept nogil:
    """Fill a block's columns of out (count, draws). Each draw's scale is worked out once for all the points."""
    cdef ResidualScale scales[ROW]
    cdef vec centre[ROW]
    cdef vec z[ROW]
    cdef vec chance[ROW]
    cdef vec unused[ROW]
    cdef mask certain[ROW]
    cdef double log_y = 0
    cdef Py_ssize_t draws = min(<Py_ssize_t>BLOCK, c.draws - first), i, k
    cdef int vectors = vectors_for(draws), v
    for v in range(vectors):
        i = first + v * LANES
        centre[v] = load(c.centre + i, c.draws - i)
        certain[v] = has_no_spread(c, i)
        chance[v] = splat(0)
        if c.scale != NULL:
            scales[v] = residual_scale(c, i)
    for k in range(count):
        if c.logarithmic != NULL:
            log_y = log(max(points[k], 0.0))
        if c.scale != NULL:
            for v in range(vectors):
                z[v] = residual_at(c, &scales[v], points[k], log_y)
            component_cdfs(c, &s.student, first, z, vectors, chance, unused)
        for v in range(vectors):
            chance[v] = pick(certain[v], only(lt(centre[v], splat(points[k])), splat(1)), chance[v])
        memcpy(out + k * c.draws + first, chance, draws * sizeof(double))


def cumulative(Mixture mixture, Py_ssize_t row, const double[::1] points, double[:, ::1] out):
    """Fill out (points, draws) with the probability, given each draw of one row, of a value below each point."""
    cdef Summariser s
    cdef Components c
    cdef Py_ssize_t block
    start_summariser(&s, mixture, NO_BATCHES, NO_BATCHES)
    with nogil:
        c = mixture.row(row, s.registers, s.scales)
        for block in range((c.draws + BLOCK - 1) // BLOCK):
            cumulative_of_block(&s, &c, block * BLOCK, &points[0], points.shape[0], &out[0, 0])
    free_arena(&s.arena)


def serial_sums(const double[::1] x, int blocks):
    """About the mean: the sum of squares, of products of neighbours, and of the squared sums of equal blocks."""
    cdef Py_ssize_t count = x.shape[0], size = count // blocks, block, v, i
    cdef vec running = splat(0), squares = splat(0), lagged = splat(0), here
    cdef double between = 0
    for v in range(vectors_for(count)):
        running += load_padded(&x[v * LANES], count - v * LANES)
    cdef double mean = total(running) / count
    for block in range(blocks):
        running = splat(0)
        for v in range(vectors_for(size)):
            i = block * size + v * LANES
            here = only(lt(lane_numbers(), splat(size - v * LANES)), load(&x[i], count - i) - mean)
            running += here
            squares += here * here
            lagged += here * (load(&x[min(i + 1, count - 1)], max(count - i - 1, 1)) - mean)
        between += total(running) ** 2
    return total(squares), total(lagged), between


def densities(Mixture mixture, const double[:, ::1] at, double[:, ::1] out):
    """Fill out with the density of each row, which must have a scale, at that row's points."""
    cdef Summariser s
    cdef Components c
    cdef Py_ssize_t r, k
    cdef double derivatives[4]
    start_summariser(&s, mixture, NO_BATCHES, NO_BATCHES)
    with nogil:
        for r in range(at.shape[0]):
            c = mixture.row(r, s.registers, s.scales)
            for k in range(at.shape[1]):
                mixture_cdf(&s, &c, at[r, k], 1, derivatives)
                out[r, k] = derivatives[1]
    free_arena(&s.arena)


NO_BATCHES = np.empty(0, np.int64)
