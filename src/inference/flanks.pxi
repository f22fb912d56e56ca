# Where the normals of a guide lie: one at each mode, and others on its flanks.
#
# A subject's own effects shape how every level follows the other effects. Far along one that the levels leave vague,
# the normal at the mode is therefore wrong at every level at once, and chains that go there stay for long. A flank is
# a normal for that place, from the model made linear again.

cdef enum:
    MOST_GUIDED_MODES = 4
    FLANKS_IN_A_ROW = 5
    PROBES = 32  # draws for each side of an effect


cdef inline int count_sides(const Likelihood* lik) noexcept nogil:
    """Each of the subject's own effects has two sides: first below the mode, then above it."""
    return 2 * min(lik.subject_rank, <int>FEW)


cdef inline double sign_of_side(int side) noexcept nogil:
    return 1 if side % 2 else -1


cdef void pin_draws(Guide* g, const Normal* q, int i, double distance, vec* u, int first, int end) noexcept nogil:
    """Change vectors first to end of the standard normals u, so that they put z[i] so many SDs from q's mean."""
    cdef double* parts = g.step
    cdef double axis[FEW]
    cdef double sd
    cdef vec lack
    cdef int row, j, k, v
    covariance_with(q, i, parts)
    sd = sqrt(parts[q.rank - 1 - i])
    for j in range(i + 1):
        row = q.rank - 1 - j
        axis[j] = 0
        for k in range(row, q.rank):
            axis[j] += q.factor[k * q.rank + row] * parts[k] / sd
    for v in range(first, end):
        lack = splat(distance)
        for j in range(i + 1):
            lack -= axis[j] * u[j * ROW + v]
        for j in range(i + 1):
            u[j * ROW + v] += axis[j] * lack


cdef double strain_of(double* changes) noexcept nogil:
    """Return the variance of the probes' changes in log weight, plus twice their mean if that is a rise.

    Both are taken from quantiles, since a few changes are often vast. It sorts them.
    """
    qsort(changes, PROBES, sizeof(double), compare_doubles)
    cdef double sd = (changes[PROBES - 1 - PROBES // 8] - changes[PROBES // 8]) / 2.2
    return sd * sd + 2 * max(changes[PROBES // 2], 0.0)


cdef int measure_strain(Likelihood* lik, Guide* g, const Normal* q, double* strains, Stream stream, vec* u,
                        vec* z) except -1 nogil:
    """Fill in, for each of the subject's own effects, how much a move far to either side changes q's log weights.

    The same few draws go to every side. Under a linear model all strains are 0.
    """
    cdef int d = lik.dimensions, length = PROBES // LANES, block, first, end, side, i, v
    cdef vec logs[ROW]
    cdef double unmoved[PROBES]
    cdef double* moved
    cdef Stream same
    memset(strains, 0, FEW * sizeof(double))
    for block in range(count_sides(lik) * PROBES // BLOCK + 1):
        first = block * (BLOCK // PROBES) - 1  # the draws before the first side's are not moved
        end = min(first + BLOCK // PROBES, count_sides(lik))
        same = stream
        normal_rows(&same, u, d)
        for i in range(d):
            for v in range(length, ROW):
                u[i * ROW + v] = u[i * ROW + v - length]
        for side in range(max(first, 0), end):
            v = (side - first) * length
            pin_draws(g, q, side // 2, 3 * sign_of_side(side), u, v, v + length)
        weigh_in_normal(lik, g, q, u, z, logs)
        for v in range(ROW):
            logs[v] = vmax(logs[v], splat(-1e100))
        if block == 0:
            memcpy(unmoved, logs, sizeof(unmoved))
        for side in range(max(first, 0), end):
            moved = <double*>logs + (side - first) * PROBES
            add_multiple(moved, -1, unmoved, PROBES)
            strains[side // 2] += strain_of(moved)
    return 0


cdef bint place_flank(Likelihood* lik, Guide* g, Normal* q, const Normal* inner, int i, double gap, Stream stream,
                      vec* u, vec* z) except -1 nogil:
    """Settle q where z[i] is `gap` beyond the mean of the `inner` normal. Returns whether it could."""
    cdef int d = lik.dimensions, k, _
    cdef double* parts = g.step
    cdef double gain
    copy_place(lik, q, inner)
    covariance_with(inner, i, parts)
    for k in range(inner.rank):
        add_direction(inner, k, d, gap * parts[k] / parts[inner.rank - 1 - i], q.mean)
    q.held = i
    q.hold = (0.7 * gap) ** -2
    for _ in range(3):
        take_slopes(lik, g, q)
        measure_bend(lik, &q.bend, q.mean, q.spread, g.slopes, q.precisions, g.work)
        if not (reshape_normal(lik, g, q) and survey_normal(lik, g, q, 2, stream, u, z)
                and shape_normal(lik, g, q, 0)):
            return False
        gain = move_normal(g, q, d, 0.8)
        if gain < 2:
            q.bound += gain
            break
    return widen_normal(lik, g, q)


cdef int add_flanks(Likelihood* lik, Guide* g, const Normal* mode, int side, double strain, Stream stream, vec* u,
                    vec* z) except -1 nogil:
    """Add normals along one side of one effect, ever further apart, until little of the posterior is left."""
    cdef const Normal* inner = mode
    cdef Normal* q
    cdef int i = side // 2, _
    # Strain grows as the square of the distance, so this gap leaves a like strain midway between any two normals.
    cdef double gap = min(max(7 / sqrt(strain), 0.7), 1.7) * mode.spread[i]
    cdef double widest = min(max(7 / sqrt(strain), 0.7), 1.5)
    for _ in range(min(<int>FLANKS_IN_A_ROW, MOST_NORMALS - g.count)):
        q = normal_at(g, g.count, &lik.walker.arena)
        if not place_flank(lik, g, q, inner, i, min(gap, widest) * sign_of_side(side), stream, u, z):
            break
        if q.bound > mode.bound - 6:
            g.count += 1
        if q.bound < mode.bound - 2.5:
            break
        inner = q
        gap *= 1.2
    return 0


cdef bint is_new_normal(Guide* g, int d, Stream stream, vec* z) noexcept nogil:
    """Whether the draws of the first normal that is not in use lie where none of the earlier normals does."""
    cdef vec newest[ROW]
    cdef vec other[ROW]
    cdef double apart
    cdef int k, v
    normal_rows(&stream, z, d)
    place_in_normal(g, g.normals + g.count, d, z)
    marginal_logs(g, g.normals + g.count, z, newest)
    for k in range(g.count):
        marginal_logs(g, g.normals + k, z, other)
        apart = 0
        for v in range(ROW):
            apart += total(newest[v] - other[v]) / BLOCK
        if apart < 4:
            return False
    return True


cdef int share_normals(Guide* g) noexcept nogil:
    """Give each normal its share of the draws, and return how many hold 2% of the weight or more."""
    cdef double top = -INFINITY, whole = 0, shares = 0, weight
    cdef Normal* q
    cdef int notable = 0, k
    for k in range(g.count):
        top = max(top, g.normals[k].bound)
    for k in range(g.count):
        whole += exp(g.normals[k].bound - top)
    for k in range(g.count):  # the bounds are rough, so no normal goes without draws, least of all a mode's
        q = g.normals + k
        weight = exp(q.bound - top) / whole
        notable += weight >= 0.02
        q.share = weight + (0.1 if q.held < 0 else 0.01)
        shares += q.share
    for k in range(g.count):
        g.normals[k].share /= shares
    return notable


cdef inline bint takes_flanks(const Likelihood* lik, const Normal* mode) noexcept nogil:
    """Whether flanks can help. Among few dimensions, chains do better about one poor normal than about many."""
    return lik.dimensions > FEW or not misses_widely(lik, mode)


cdef int make_guide(Likelihood* lik, Guide* g, const Search* s, int modes, Stream stream, vec* u,
                    vec* z) except -1 nogil:
    """Make the guide from the modes of a search, and return how many of them hold 2% of the weight or more."""
    cdef double strains[FEW]
    cdef Normal* q
    cdef double top = -INFINITY
    cdef int d = lik.dimensions, best = 0, notable, worst, k
    g.count = 0
    g.period = SHORTEST_PERIOD
    g.searched = min(s.dimensions, <int>FEW)
    for k in range(modes):
        if g.count == MOST_GUIDED_MODES:
            break
        q = normal_at(g, g.count, &lik.walker.arena)
        if not (linearise(lik, g, q, s.climbers[k].z, s.dimensions, stream, u, z) and q.bound > top - 12
                and is_new_normal(g, d, stream, z)):
            continue
        if q.bound > top and takes_flanks(lik, q):
            measure_strain(lik, g, q, strains, stream, u, z)
        if not widen_normal(lik, g, q):
            continue
        if q.bound > top:
            best = g.count
            top = q.bound
        g.count += 1
    if g.count == 0:
        return 1
    notable = share_normals(g)
    if not takes_flanks(lik, g.normals + best):
        return notable
    while True:
        worst = 0
        for k in range(FEW):
            if strains[k] > strains[worst]:
                worst = k
        if not strains[worst] > 3:
            break
        for k in range(2):
            add_flanks(lik, g, g.normals + best, 2 * worst + k, strains[worst], stream, u, z)
        strains[worst] = 0
    share_normals(g)
    return notable
