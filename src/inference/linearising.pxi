# How one normal of a guide is found: the model is made linear across it, and it moves to where that line puts it.

cdef inline double part_along(const Normal* q, int k, int d, const double* x) noexcept nogil:
    """Return the product of x with direction k."""
    cdef Span span = q.spans[k]
    return long_dot(x + span.first, q.basis + k * d + span.first, span.end - span.first)


cdef inline void add_direction(const Normal* q, int k, int d, double times, double* x) noexcept nogil:
    cdef Span span = q.spans[k]
    if times:
        add_multiple(x + span.first, times, q.basis + k * d + span.first, span.end - span.first)


cdef void remove_directions(const Normal* q, int d, double* x) noexcept nogil:
    """Leave of x only what is perpendicular to q's directions so far."""
    cdef int k
    for k in range(q.rank):
        add_direction(q, k, d, -part_along(q, k, d, x), x)


cdef int drop_faded(double* x, int d, int dropped_before, double share) noexcept nogil:
    """Zero the first values of x, which are those of occasions that are long past, and return how many.

    They hold a `share` of its squared length. The earlier directions left out the first `dropped_before` values, so
    traces of those stay in x, and go too unless they are large.
    """
    cdef double whole = long_dot(x, x, d)
    cdef double spare = share * whole + min(long_dot(x, x, dropped_before), 0.01 * whole)
    cdef int i
    for i in range(d):
        spare -= x[i] * x[i]
        if spare < 0:
            return i
        x[i] = 0
    return d


cdef void span_slopes(Guide* g, Normal* q, int d, int levels) noexcept nogil:
    """Fill q's basis by Gram-Schmidt. It ends in the searched z, which then follow their own u alone."""
    cdef double* rest = g.step + d
    cdef double* direction
    cdef Span span
    cdef double length
    # Under drift, what one direction leaves out is missing from every later level.
    cdef double negligible = min(0.01 / levels / levels, 1e-4)
    cdef int dropped_before = 0, dropped, i, j
    q.rank = 0
    for j in range(levels):
        memcpy(rest, g.slopes + <Py_ssize_t>j * d, d * sizeof(double))
        memset(rest, 0, g.searched * sizeof(double))
        remove_directions(q, d, rest)
        dropped = drop_faded(rest, d, dropped_before, negligible)
        remove_directions(q, d, rest)
        length = sqrt(long_dot(rest, rest, d))
        if q.rank == d - g.searched or not q.precisions[j] * length * length > 0.1 / levels:
            continue  # it would hardly change the normal
        dropped_before = dropped
        direction = q.basis + q.rank * d
        span = Span(d, 0)
        for i in range(d):
            direction[i] = rest[i] / length if fabs(rest[i]) > 1e-7 * length else 0
            if direction[i]:
                span = Span(min(span.first, i), i + 1)
        q.spans[q.rank] = span
        q.rank += 1
    for i in range(g.searched - 1, -1, -1):
        q.basis[q.rank * d + i] = 1
        q.spans[q.rank] = Span(i, i + 1)
        q.rank += 1


cdef bint shape_normal(const Likelihood* lik, Guide* g, Normal* q, double doubt) noexcept nogil:
    """Give q the precision of the prior plus that of the linear levels. False if rounding spoils it.

    With some `doubt`, up to 1, the levels are weakened; under Student t errors, whose far tails no survey reaches, any
    doubt counts in full.
    """
    cdef int d = lik.dimensions, rank = q.rank, j, k
    cdef double* parts = g.step + d
    cdef double most_weakening = min(30.0 / lik.n_levels, 5.0) ** 2, precision
    cdef bint heavy
    for k in range(rank * rank):
        q.factor[k] = k % (rank + 1) == 0
    if q.held >= 0:
        q.factor[(rank - 1 - q.held) * (rank + 1)] += q.hold
    for j in range(lik.n_levels):
        heavy = lik.walker.tape.outputs[lik.levels[j].output].df >= 0
        precision = q.precisions[j] / (1 + (1 if heavy and doubt else doubt) * most_weakening)
        for k in range(rank):
            parts[k] = part_along(q, k, d, g.slopes + <Py_ssize_t>j * d)
            if parts[k]:
                add_multiple(q.factor + k * rank, precision * parts[k], parts, k + 1)
    if not cholesky(q.factor, rank):
        return False
    q.log_height = 0
    for k in range(rank):
        q.log_height += log(q.factor[k * rank + k])
    return True


cdef int weigh_in_normal(Likelihood* lik, Guide* g, const Normal* q, const vec* u, vec* z, vec* out) except -1 nogil:
    """Set z from u, and `out` to the log weights that they would have if q were the whole guide."""
    cdef int d = lik.dimensions, v
    copy(z, u, d * ROW)
    place_in_normal(g, q, d, z)
    set_effects(lik, z, ROW)
    log_likelihood(lik, BLOCK, out)
    add_squares(out, -0.5, z, d)
    add_squares(out, 0.5, u, d)
    for v in range(ROW):
        out[v] -= q.log_height
    return 0


cdef void correct_slope(Guide* g, const Normal* q, int d, const double* covariances, double noise) noexcept nogil:
    """Correct g.step by the `covariances` of a survey's log weights with the searched u, whose variance is `noise`.

    By Stein's lemma those are the true slopes in these u. The linear model cannot see that a subject's own effects
    widen or narrow the posterior of all the others, which among many levels moves them by several SDs. A difference
    within two standard errors is left alone, and a larger one is shrunk.
    """
    cdef double* linear = g.step + d
    cdef double difference
    cdef int rank = q.rank, row, i, k
    for k in range(rank):
        linear[k] = (part_along(q, k, d, g.step) - dot(q.factor + k * rank, linear, k)) / q.factor[k * rank + k]
    for i in range(g.searched):
        row = rank - 1 - i
        difference = covariances[i] - linear[row]
        if not 4 * noise < difference * difference < INFINITY:
            continue
        difference -= 4 * noise / difference
        for k in range(i + 1):
            g.step[k] += q.factor[(rank - 1 - k) * rank + row] * difference


cdef bint survey_normal(Likelihood* lik, Guide* g, Normal* q, int blocks, Stream stream, vec* u,
                        vec* z) except -1 nogil:
    """From draws of q, set its bound, misfit, spreads and precisions, and g.step to the slope of the log posterior.

    What the linear model leaves of an innovation counts as more residual error. False if next to no draw is possible.
    """
    cdef int d = lik.dimensions, n = lik.n_levels, i, j, v, _
    cdef vec logs[ROW]
    cdef mask possible[ROW]
    cdef double means[SUMS]
    cdef vec* sums
    cdef vec count = splat(0), bound = splat(0), squares = splat(0), innovation, term, left
    cdef double precision, pull
    cdef double covariances[FEW]
    cdef double sums_of_u[FEW]
    memset(covariances, 0, sizeof(covariances))
    memset(sums_of_u, 0, sizeof(sums_of_u))
    fill(g.sums, 0, n * SUMS)
    memset(q.spread, 0, d * sizeof(double))
    for _ in range(blocks):
        normal_rows(&stream, u, d)
        weigh_in_normal(lik, g, q, u, z, logs)
        for v in range(ROW):
            possible[v] = is_finite(logs[v])
            count += only(possible[v], splat(1))
            bound += only(possible[v], logs[v])
            squares += only(possible[v], logs[v] * logs[v])
            for i in range(g.searched):
                covariances[i] += total(only(possible[v], logs[v] * u[i * ROW + v]))
                sums_of_u[i] += total(only(possible[v], u[i * ROW + v]))
        shift_rows(g.work, z, -1, q.mean, d)
        apply_bend(&q.bend, -1, g.work, ROW)
        for i in range(d):
            q.spread[i] += long_dot(<double*>(g.work + i * ROW), <double*>(g.work + i * ROW), BLOCK)
        fill(g.along, 0, n * ROW)
        add_product(g.along, n, g.slopes, d, 1, g.work, d, ROW)
        for j in range(n):
            sums = g.sums + j * SUMS
            for v in range(ROW):
                innovation = only(possible[v], lik.innovation[j * ROW + v])
                term = only(possible[v], lik.term[j * ROW + v])
                left = innovation - only(possible[v], g.along[j * ROW + v])
                sums[0] += innovation
                sums[1] += innovation * innovation
                sums[2] += term
                sums[3] += term * innovation
                sums[4] += left
                sums[5] += left * left
    if total(count) < 16:
        return False
    q.misfit = total(squares) / total(count) - (total(bound) / total(count)) ** 2
    for i in range(d):
        q.spread[i], g.step[i] = sqrt(q.spread[i] / (blocks * BLOCK)), -q.mean[i]
    for j in range(n):
        for i in range(SUMS):
            means[i] = total(g.sums[j * SUMS + i]) / total(count)
        precision = information(lik, lik.levels + j, means[0])
        # By Stein's lemma this regression gives the mean slope of the level's term, whatever its form.
        pull = (means[3] - means[2] * means[0]) / (means[1] - means[0] * means[0] + 1e-9)
        pull /= 1 + precision * (means[5] - means[4] * means[4])
        precision /= 1 + precision * (means[5] - means[4] * means[4])
        q.precisions[j] = precision if isfinite(pull) and precision > 0 else 0
        if q.precisions[j]:
            add_multiple(g.step, pull, g.slopes + <Py_ssize_t>j * d, d)
    for i in range(g.searched):
        covariances[i] = (covariances[i] - sums_of_u[i] * total(bound) / total(count)) / total(count)
    correct_slope(g, q, d, covariances, q.misfit / total(count))
    q.bound = total(bound) / total(count) + log(total(count) / (blocks * BLOCK))
    return isfinite(q.bound)


cdef void covariance_with(const Normal* q, int i, double* parts) noexcept nogil:
    """Fill `parts` with the covariance of the searched z[i] with each direction, were q not bent."""
    memset(parts, 0, q.rank * sizeof(double))
    parts[q.rank - 1 - i] = 1
    solve(q.factor, parts, q.rank)


cdef double move_normal(Guide* g, Normal* q, int d, double share) noexcept nogil:
    """Take a share of Newton's step from the slope in g.step, cut to one prior SD in any z.

    Returns the gain in the bound that the whole step promises.
    """
    cdef double* slope = g.step
    cdef double* step = g.step + d
    cdef double* parts = g.step + 2 * d
    cdef double* solved = <double*>g.along
    cdef double longest = 1
    cdef int held = q.rank - 1 - q.held, k
    memcpy(step, slope, d * sizeof(double))
    for k in range(q.rank):
        solved[k] = part_along(q, k, d, slope)
        add_direction(q, k, d, -solved[k], step)
    solve(q.factor, solved, q.rank)
    if q.held >= 0:
        covariance_with(q, q.held, parts)
        add_multiple(solved, -solved[held] / parts[held], parts, q.rank)
    for k in range(q.rank):
        add_direction(q, k, d, solved[k], step)
    for k in range(d):
        longest = max(longest, fabs(step[k]))
    add_multiple(q.mean, share / longest, step, d)
    return 0.5 * long_dot(step, slope, d)


cdef void copy_place(const Likelihood* lik, Normal* q, const Normal* source) noexcept nogil:
    """Give q what the surveys of another normal have found, but not its basis or factor."""
    memcpy(q.mean, source.mean, lik.dimensions * sizeof(double))
    memcpy(q.spread, source.spread, lik.dimensions * sizeof(double))
    memcpy(q.precisions, source.precisions, lik.n_levels * sizeof(double))
    q.bend = source.bend
    q.bound = source.bound
    q.misfit = source.misfit


cdef bint reshape_normal(const Likelihood* lik, Guide* g, Normal* q) noexcept nogil:
    """Give q the basis and the factor of new slopes. False if rounding spoils them."""
    span_slopes(g, q, lik.dimensions, lik.n_levels)
    return shape_normal(lik, g, q, 0)


cdef bint linearise(Likelihood* lik, Guide* g, Normal* q, const double* start, int searched, Stream stream, vec* u,
                    vec* z) except -1 nogil:
    """Settle q near a mode of the first `searched` z. Returns whether it could. It borrows the normal after q."""
    cdef Normal* best = normal_at(g, g.count + 1, &lik.walker.arena)
    cdef int d = lik.dimensions, best_round = 0, i, repeat
    cdef double earlier = -INFINITY, tolerance = 0
    for i in range(d):
        q.mean[i] = start[i] if i < searched else 0
        q.spread[i] = 0.1 if i < searched else 1
    for i in range(lik.n_levels):
        q.precisions[i] = 0.25 if lik.levels[i].censor else 1
    q.bend.size = 0
    q.held = -1
    best.bound = -INFINITY
    for repeat in range(12):
        take_slopes(lik, g, q)
        if repeat:
            measure_bend(lik, &q.bend, q.mean, q.spread, g.slopes, q.precisions, g.work)
        elif not reshape_normal(lik, g, q):
            return False
        if not (survey_normal(lik, g, q, 4, stream, u, z) and reshape_normal(lik, g, q)):
            return False
        if q.bound > best.bound:
            copy_place(lik, best, q)
            best_round = repeat
        # Full steps would swing about the answer, since the precision leaves out how the slopes turn.
        move_normal(g, q, d, 0.5 if repeat else 1)
        tolerance = 0.5 + 0.01 * q.rank
        if fabs(q.bound - earlier) < tolerance or repeat == best_round + 3:
            break
        earlier = q.bound
    if q.bound > best.bound - 3 * tolerance:
        return True
    copy_place(lik, q, best)  # on a sharp curve, the rounds can lead it astray
    take_slopes(lik, g, q)
    return reshape_normal(lik, g, q)


cdef inline bint misses_widely(const Likelihood* lik, const Normal* q) noexcept nogil:
    return not q.misfit < 1.5 * lik.n_levels


cdef bint widen_normal(const Likelihood* lik, Guide* g, Normal* q) noexcept nogil:
    """Weaken the levels, since tempering finds no tail that its start lacks. A normal that fits well hardly changes."""
    cdef double doubt = 1 if misses_widely(lik, q) else 0.15 * min(q.misfit / 2, 1.0) ** 3
    return shape_normal(lik, g, q, max(doubt, TINY))
