# The slope of each level's innovation in each z, from a number of walks that does not grow with the record.
#
# An occasion's effects act only from its own time on, and fade. One probe therefore moves an effect on every occasion
# that lies a whole period apart, and a level's change is put down to the latest of those before it. A step of drift
# never fades, so a probe takes it back on the next day, and the slopes in the days' values are added up afterwards.

cdef enum:
    SHORTEST_PERIOD = 16  # occasions


cdef bint is_drift(const Likelihood* lik, int column) noexcept nogil:
    """Tell whether one of each occasion's z is a step of drift."""
    cdef const Layout* layout = &lik.walker.tape.layout
    cdef int kind
    for kind in range(layout.occasion_effects - layout.drifting, layout.occasion_effects):
        if lik.occasion_factor[kind * lik.occasion_rank + column] != 0:
            return True
    return False


cdef inline int z_of_occasion(const Likelihood* lik, int occasion, int column) noexcept nogil:
    return lik.subject_rank + occasion * lik.occasion_rank + column


cdef inline int lone_z(const Likelihood* lik, int period, int probe) noexcept nogil:
    """Return the z that a probe moves alone, which is a subject's own or an unseen residual's; or else -1."""
    if probe < lik.subject_rank:
        return probe
    if probe < z_of_occasion(lik, period, 0):
        return -1
    return probe + (<int>lik.extent.occasions - period) * lik.occasion_rank


cdef inline void move_both_ways(double* pair, int i, double distance) noexcept nogil:
    pair[<Py_ssize_t>i * BLOCK] += distance
    pair[<Py_ssize_t>i * BLOCK + 1] -= distance


cdef void set_probe(const Likelihood* lik, int period, int probe, const double* spread, double* pair) noexcept nogil:
    """Move two neighbouring draws of a block by 0.7 SD, in opposite ways."""
    cdef int i = lone_z(lik, period, probe), occasion
    if i >= 0:
        move_both_ways(pair, i, 0.7 * spread[i])
        return
    cdef int column = (probe - lik.subject_rank) % lik.occasion_rank
    cdef bint drifts = is_drift(lik, column)
    occasion = (probe - lik.subject_rank) // lik.occasion_rank
    while occasion < lik.extent.occasions:
        i = z_of_occasion(lik, occasion, column)
        if occasion or not drifts:  # the first day takes no step
            move_both_ways(pair, i, 0.7 * spread[i])
            if drifts and occasion + 1 < lik.extent.occasions:
                move_both_ways(pair, i + lik.occasion_rank, -0.7 * spread[i] * lik.walker.tape.layout.drift_kept)
        occasion += period


cdef void read_probe(const Likelihood* lik, int period, int probe, int lane, const double* spread, double* slopes,
                     double* squares_by_age) noexcept nogil:
    """Enter the slopes that a probe's pair of draws show, and add the occasions' squares to the recent or the old."""
    cdef const Event* event
    cdef const double* pair
    cdef int lone = lone_z(lik, period, probe), i = lone, phase = 0, column = 0, latest = 0, age = 0
    cdef Py_ssize_t position
    cdef bint drifts = False
    cdef double slope
    if lone < 0:
        phase = (probe - lik.subject_rank) // lik.occasion_rank
        column = (probe - lik.subject_rank) % lik.occasion_rank
        drifts = is_drift(lik, column)
    if period == lik.extent.occasions:
        latest = period - 1
    for position in range(lik.extent.events):
        event = lik.events + lik.extent.first_event + position
        latest = max(latest, event.day if drifts else event.occasion)
        if event.kind != OUTPUT:
            continue
        if lone < 0:
            if latest < phase:
                continue
            age = (latest - phase) % period
            i = z_of_occasion(lik, latest - age, column)
        pair = <const double*>lik.innovation + <Py_ssize_t>event.slot * BLOCK + lane
        slope = (pair[0] - pair[1]) / (1.4 * spread[i])
        if fabs(slope) < 1e8:
            slopes[<Py_ssize_t>event.slot * lik.dimensions + i] = slope
            squares_by_age[4 * age >= 3 * period] += slope * slope * (lone < 0)


cdef bint probe_slopes(Likelihood* lik, Guide* g, const Normal* q) except -1 nogil:
    """Fill g.slopes, with those of drift in each day's value. Returns whether the effects fade within g.period."""
    cdef int d = lik.dimensions, first = 0, count, i
    cdef int probes = z_of_occasion(lik, g.period, 0) + lik.unseen
    cdef double heights[BLOCK]
    cdef double squares_by_age[2]
    squares_by_age[0] = squares_by_age[1] = 0
    memset(g.slopes, 0, <size_t>lik.n_levels * d * sizeof(double))
    while first < probes:
        count = min(BLOCK // 2, probes - first)
        for i in range(d):
            fill(g.work + i * ROW, q.mean[i], vectors_for(2 * count))
        for i in range(count):
            set_probe(lik, g.period, first + i, q.spread, <double*>g.work + 2 * i)
        set_effects(lik, g.work, vectors_for(2 * count))
        log_likelihood(lik, 2 * count, <vec*>heights)
        for i in range(count):
            if isfinite(heights[2 * i] + heights[2 * i + 1]):
                read_probe(lik, g.period, first + i, 2 * i, q.spread, g.slopes, squares_by_age)
        first += count
    return g.period == lik.extent.occasions or squares_by_age[1] <= 1e-3 * squares_by_age[0]


cdef void add_up_drift(const Likelihood* lik, double* slopes) noexcept nogil:
    """Turn one level's slopes in each day's value of drift into those in each day's step."""
    cdef double later
    cdef int column, day, i
    for column in range(lik.occasion_rank):
        if not is_drift(lik, column):
            continue
        later = 0
        for day in range(<int>lik.extent.occasions - 1, -1, -1):
            i = z_of_occasion(lik, day, column)
            later = slopes[i] + lik.walker.tape.layout.drift_kept * later if day else 0
            slopes[i] = later


cdef int take_slopes(Likelihood* lik, Guide* g, const Normal* q) except -1 nogil:
    """Central differences over 0.7 SD: they give the slope across the posterior, and not that at one point."""
    cdef int j
    while True:
        # A stratum ties the last occasion's effects to the subject's own, and so to every earlier level.
        if 3 * g.period > 2 * lik.extent.occasions or lik.stratum.axis != NULL:
            g.period = <int>lik.extent.occasions
        if probe_slopes(lik, g, q):
            break
        g.period += g.period // 2
    for j in range(lik.n_levels):
        add_up_drift(lik, g.slopes + <Py_ssize_t>j * lik.dimensions)
    return 0
