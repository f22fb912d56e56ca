# The search for posterior modes: Levenberg-Marquardt from many starts at once, with every start's
# finite differences evaluated in the same blocks.

cdef enum:
    STARTS = 16
    MOST_MODES = 6

cdef struct Climber:
    double* z
    double* trial
    double* gradient  # of the height
    double* curvature  # Gauss-Newton
    double height  # the log posterior density at z, up to a constant
    double damping, promised
    bint climbing

cdef struct Search:
    int dimensions  # the first z, which are searched; the rest stay at zero
    Climber climbers[STARTS]
    vec* block  # z for a block
    double* heights  # of every point of one round
    double* innovations  # (levels, points), as is the next
    double* scales
    double* factor  # scratch: a matrix
    double* step  # scratch: two vectors


cdef int start_search(Search* s, Arena* arena, int d, int all_dimensions, int levels) except -1 nogil:
    cdef Py_ssize_t points = STARTS * (d + 1) + BLOCK
    cdef double* memory = reserve_doubles(arena, (STARTS + 1) * d * (d + 3) + points * (2 * levels + 1))
    cdef int i
    for i in range(STARTS):
        s.climbers[i] = Climber(memory, memory + d, memory + 2 * d, memory + 3 * d, 0, 0, 0, False)
        memory += d * (d + 3)
    s.step, s.factor, s.heights = memory, memory + 3 * d, memory + d * (d + 3)
    s.innovations, s.scales = s.heights + points, s.heights + points * (levels + 1)
    s.block = reserve_rows(arena, all_dimensions)
    return 0


cdef double distance_from(const Climber* c, const double* z, int d) noexcept nogil:
    """Squared, in the SDs that the climber's curvature implies."""
    cdef double y = 0
    cdef int i, j
    for i in range(d):
        for j in range(i + 1):
            y += (1 + (i != j)) * c.curvature[i * d + j] * (z[i] - c.z[i]) * (z[j] - c.z[j])
    return y


cdef int evaluate_trials(Likelihood* lik, Search* s, Climber** active, int count, double nudge) except -1 nogil:
    """Evaluate each climber's trial point and its d neighbours."""
    cdef int d = s.dimensions, points = count * (d + 1), first = 0, size, lane, i, climber = 0, moved = -1
    cdef Py_ssize_t stride = STARTS * (d + 1) + BLOCK
    cdef double* block = <double*>s.block
    cdef vec heights[ROW]
    while first < points:
        size = min(<int>BLOCK, points - first)
        for lane in range(vectors_for(size) * LANES):
            for i in range(d):
                block[i * BLOCK + lane] = active[min(climber, count - 1)].trial[i] + nudge * (i == moved)
            moved += 1
            if moved == d:
                climber, moved = climber + 1, -1
        set_effects(lik, s.block, vectors_for(size))
        log_likelihood(lik, size, heights)
        store_row(s.heights + first, heights, size)
        for i in range(lik.n_levels):
            store_row(s.innovations + i * stride + first, lik.innovation + i * ROW, size)
            store_row(s.scales + i * stride + first, lik.scale + i * ROW, size)
        first += size
    return 0


cdef inline double information(const Likelihood* lik, const Level* level, double innovation) noexcept nogil:
    """Minus the second derivative of a level's term in its innovation, kept positive."""
    cdef int df = lik.walker.tape.outputs[level.output].df
    cdef double z = innovation * level.censor, freedom, ratio, weight = 1
    if df >= 0:
        freedom = min(lane_of(register_row(&lik.walker, df)[0], 0), 1e18)
        weight = (freedom + 1) / (freedom + innovation * innovation) if freedom > 0 else 1
    if level.censor and z > -30 and not 0 < level.bound < INFINITY:  # an interval acts much as a value
        ratio = exp(-0.5 * z * z - LOG_ROOT_2PI - lane_of(normal_log_cdf(splat(z)), 0))
        weight *= ratio * (ratio + z)
    return weight


cdef void accept_trial(const Likelihood* lik, Search* s, Climber* c, int point, double height,
                       double nudge) noexcept nogil:
    """Move a climber to its trial point, and take the slope and curvature there."""
    cdef int d = s.dimensions, i, j, k
    cdef Py_ssize_t stride = STARTS * (d + 1) + BLOCK
    cdef const double* innovation
    cdef const double* scale
    cdef double* shift = s.step
    cdef double* stretch = s.step + d
    cdef double weight, per_scale, per_nudge = 1 / nudge
    c.height = height
    memcpy(c.z, c.trial, d * sizeof(double))
    for i in range(d):
        c.gradient[i] = (s.heights[point + 1 + i] - s.heights[point]) * per_nudge - c.z[i]
        if not isfinite(c.gradient[i]):  # at the edge of the possible
            c.gradient[i] = 0
        for j in range(i + 1):
            c.curvature[i * d + j] = i == j
    for k in range(lik.n_levels):
        innovation, scale = s.innovations + k * stride + point, s.scales + k * stride + point
        weight = information(lik, lik.levels + k, innovation[0])
        per_scale = per_nudge / scale[0] * (lik.levels[k].censor == 0)
        for i in range(d):
            shift[i] = (innovation[1 + i] - innovation[0]) * per_nudge
            stretch[i] = (scale[1 + i] - scale[0]) * per_scale
            if not isfinite(s.heights[point + 1 + i]) or weight == 0:
                shift[i] = stretch[i] = 0
            for j in range(i + 1):
                c.curvature[i * d + j] += weight * shift[i] * shift[j] + 2 * stretch[i] * stretch[j]
    for i in range(d):  # a forward difference is the slope half a nudge further on
        c.gradient[i] += 0.5 * nudge * (c.curvature[i * d + i] - 1)


cdef bint choose_trial(Search* s, Climber* c, int d, double enough) noexcept nogil:
    """Set the next trial point. False when the gain in sight is below `enough`."""
    cdef double length, share
    cdef int i
    while True:
        memcpy(s.factor, c.curvature, d * d * sizeof(double))
        for i in range(d):
            s.factor[i * d + i] += c.damping
        if cholesky(s.factor, d):
            break
        c.damping = 100 * c.damping + 1e-12 * fabs(c.curvature[0]) + 1
        if not c.damping < 1e200:
            return False
    memcpy(s.step, c.gradient, d * sizeof(double))
    solve(s.factor, s.step, d)
    length = dot(s.step, s.step, d)
    share = min(1.0, 2 / sqrt(length))  # no step is longer than two prior SDs
    c.promised = share * ((1 - 0.5 * share) * dot(s.step, c.gradient, d) + 0.5 * share * c.damping * length)
    for i in range(d):
        c.trial[i] = c.z[i] + share * s.step[i]
    return c.promised > enough


cdef int compare_climbers(const void* a, const void* b) noexcept nogil:
    return compare_doubles(&(<const Climber*>b).height, &(<const Climber*>a).height)


cdef int find_modes(Likelihood* lik, Search* s, int d, const double* starts, bint precise) except -1 nogil:
    """Leave the distinct modes first in s.climbers, the highest leading, and return their number.

    `starts` is (d, STARTS), for the first d of z. A rough search is enough to place a proposal.
    """
    cdef int count, found = 0, i, j, k, _
    cdef double nudge = 1e-7 if lik.walker.tape.layout.compartments else 1e-4, height, gain, stiffness
    cdef Climber* active[STARTS]
    cdef Climber* c
    s.dimensions = d
    fill(s.block + d * ROW, 0, (lik.dimensions - d) * ROW)
    for i in range(STARTS):
        c = s.climbers + i
        c.height, c.damping, c.promised, c.climbing = -INFINITY, 0.5, 0, True
        for j in range(d):
            c.trial[j] = starts[j * STARTS + i]
    for _ in range(3000 if precise else 60):
        count = 0
        for i in range(STARTS):
            if s.climbers[i].climbing:
                active[count] = s.climbers + i
                count += 1
        if count == 0:
            break
        evaluate_trials(lik, s, active, count, nudge)
        for i in range(count):
            report_progress(lik)  # among hundreds of dimensions, each climber's algebra is slow
            c = active[i]
            height = s.heights[i * (d + 1)] - 0.5 * dot(c.trial, c.trial, d)
            gain = (height - c.height) / c.promised
            if gain > 0:
                accept_trial(lik, s, c, i * (d + 1), height, nudge)
            if gain > 0.6:
                c.damping *= 0.25
            elif not gain > 0.2 and c.promised > 0:  # damp by the curvature along the step that fell short
                stiffness = 0
                for j in range(d):
                    stiffness = max(stiffness, fabs(c.gradient[j]))
                stiffness = min(stiffness * stiffness / c.promised, 1 + stiffness)
                c.damping = 3 * c.damping + (0.3 if gain > 0 else 1) * stiffness
            c.climbing = c.height > -INFINITY and choose_trial(s, c, d, 1e-14 if precise else 1e-4)
        # A climber that has come close to a higher one has nothing more to find.
        for i in range(count):
            c = active[i]
            if not c.climbing:
                continue
            for k in range(STARTS):
                if s.climbers[k].height > c.height and distance_from(s.climbers + k, c.z, d) < 0.25:
                    c.climbing, c.height = False, -INFINITY
                    break

    qsort(s.climbers, STARTS, sizeof(Climber), compare_climbers)
    for i in range(STARTS):
        c = s.climbers + i
        if found == MOST_MODES or not c.height > s.climbers[0].height - 30:
            break
        for k in range(found):
            if distance_from(s.climbers + k, c.z, d) < 1:
                break
        else:
            s.climbers[found], s.climbers[i] = s.climbers[i], s.climbers[found]
            found += 1
    return found
