# The solver for any equations: an explicit Runge-Kutta pair of order 5(4), with a step size for each draw.
#
# Steps stop only where the equations jump, and values in between come from the interpolant, so a value
# depends neither on the other times asked for nor on the other draws. A draw whose steps are held back
# by stability goes over to the implicit method of stiff.pxi until the next jump.

cdef enum:
    MOST_ATTEMPTS = 200000  # between two jumps
    STIFF = 25  # steps in a row at the stability limit

# The pair of Tsitouras (2011), with the term of its interpolant beyond Hermite's cubic.
cdef double[7] NODES = [0, 0.161, 0.327, 0.9, 0.9800255409045097, 1, 1]
cdef double[7][6] WEIGHTS = [
    [0, 0, 0, 0, 0, 0],
    [0.161, 0, 0, 0, 0, 0],
    [-0.008480655492356989, 0.335480655492357, 0, 0, 0, 0],
    [2.8971530571054935, -6.359448489975075, 4.3622954328695815, 0, 0, 0],
    [5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525, 0, 0],
    [5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383, 0],
    [0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081, 2.324710524099774],
]
cdef double[7] ERROR_WEIGHTS = [
    -0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
    0.5823571654525552, -0.45808210592918697, 0.015151515151515152,
]
cdef double[7] DENSE_WEIGHTS = [
    -1.0530884977290216, 0.1017, 2.490627285651253, -16.548102889244902, 47.37952196281928, -34.87065786149661, 2.5,
]


cdef int start_integrator(Walker* w) except -1 nogil:
    cdef Integrator* ode = &w.ode
    cdef int n = w.tape.layout.states
    cdef vec* rows = reserve_rows(&w.arena, 16 + 17 * n)
    memset(rows, 0, (16 + 17 * n) * BLOCK * sizeof(double))
    ode.clock, ode.step, ode.opening_step, ode.attempts = rows, rows + ROW, rows + 2 * ROW, rows + 3 * ROW
    ode.stiffness, ode.largest, ode.trial_length = rows + 4 * ROW, rows + 5 * ROW, rows + 6 * ROW
    ode.last_error, ode.last_start, ode.last_length = rows + 7 * ROW, rows + 8 * ROW, rows + 9 * ROW
    ode.doses, ode.least_fed, ode.most_fed = rows + 10 * ROW, rows + 11 * ROW, rows + 12 * ROW
    ode.crowding, ode.rtol, ode.held_time = rows + 13 * ROW, rows + 14 * ROW, rows + 15 * ROW
    ode.held = rows + 16 * ROW
    ode.weights = ode.held + n * ROW
    ode.spare = ode.weights + n * ROW
    ode.dense = ode.spare + n * ROW
    ode.stages = ode.dense + 5 * n * ROW
    ode.infused = <int*>reserve(&w.arena, n * sizeof(int))
    ode.matrix = reserve_rows(&w.arena, 2 * lu_size(n))
    ode.fading = ode.matrix + lu_size(n) * ROW
    ode.shooting = reserve_rows(&w.arena, shooting_rows(n))
    ode.switch_at = reserve_rows(&w.arena, 1 + 2 * n + 4 * w.tape.n_results)
    ode.midway = ode.switch_at + ROW
    ode.gaps = ode.midway + 2 * n * ROW
    fill(ode.rtol, w.tape.layout.rtol, ROW)
    return 0


cdef void restart_integrator(Walker* w) noexcept nogil:
    """Begin afresh from the present state at the walker's time."""
    fill(w.ode.clock, w.time, w.vectors)
    fill(w.ode.step, 0.01, w.vectors)
    fill(w.ode.opening_step, 0.01, w.vectors)
    fill(w.ode.attempts, 0, w.vectors)
    fill(w.ode.stiffness, 0, w.vectors)
    fill(w.ode.last_error, 0, w.vectors)
    fill(w.ode.largest, 0, w.vectors)
    fill(w.ode.held_time, NAN, w.vectors)
    fill(w.ode.doses, 0, w.vectors)
    fill(w.ode.least_fed, INFINITY, w.vectors)
    fill(w.ode.most_fed, 0, w.vectors)
    fill(w.ode.crowding, 4, w.vectors)
    w.ode.stale = True


cdef inline vec* trial_state(const Walker* w) noexcept nogil:
    return register_row(w, FIRST_STATE_REGISTER)


cdef void derivative(Walker* w, double node, vec* out) noexcept nogil:
    """The right-hand side at the trial state, a fraction `node` of the way through the trial step."""
    cdef vec time
    cdef int i, v, at, vectors = w.vectors
    if w.tape.layout.timed:
        for v in range(vectors):
            # Just inside the step, so that a condition on t has one value throughout it.
            time = w.ode.clock[v] + w.ode.trial_length[v] * node
            set_time(w, v, time + (-1e-14 if node == 1 else 1e-12) * vmax(vabs(time), splat(1)))
    run_instructions(w.tape, DERIVATIVE_STAGE, w.registers, vectors, out)
    for i in range(w.ode.n_infused):
        at = w.ode.infused[i] * ROW
        for v in range(vectors):
            out[at + v] += w.inflow[at + v]


cdef void refresh_derivative(Walker* w) noexcept nogil:
    """After a jump: find the states that infusions run into, and the derivative at each draw's clock."""
    cdef Integrator* ode = &w.ode
    cdef int i
    ode.n_infused = 0
    for i in range(w.tape.layout.states):
        if w.infusing and any_nonzero(w, w.inflow + i * ROW):
            ode.infused[ode.n_infused] = i
            ode.n_infused += 1
    copy_states(w, trial_state(w), w.state)
    derivative(w, 0, ode.stages)
    ode.stale = False


cdef bint any_nonzero(const Walker* w, const vec* row) noexcept nogil:
    cdef int v
    for v in range(w.vectors):
        if some(~eq(row[v], splat(0))):
            return True
    return False


cdef inline const vec* scale_of(const Walker* w, int i, double* share) noexcept nogil:
    """Below a share of this a state's error is no longer held relative: of its initial value, or else of the largest.

    A state that starts above zero and multiplies, such as a count of cells, can grow back from any size.
    """
    cdef const State* state = w.tape.states + i
    share[0] = 1e-60 if state.multiplies and not state.starts_empty else 1e-9
    return w.ode.largest if state.starts_empty else register_row(w, state.initial)


cdef inline vec least_size(const Walker* w, int i, int v) noexcept nogil:
    cdef double share
    cdef const vec* scale = scale_of(w, i, &share)
    return share * vabs(scale[v])


cdef inline vec size_that_matters(const Walker* w, const vec* states, int i, int v) noexcept nogil:
    """An error in a depot or a transit compartment matters as it does to the amount that it ends up in."""
    return vmax(vabs(states[i * ROW + v]), vabs(states[w.tape.states[i].outlet * ROW + v]))


cdef void weigh_states(Walker* w, const mask* active) noexcept nogil:
    """Fill ode.weights for the trial step, with the reciprocal of the error allowed in each state."""
    cdef Integrator* ode = &w.ode
    cdef double atol = w.tape.layout.atol + TINY, share
    cdef const vec* rtol = ode.rtol
    cdef const vec* x
    cdef const vec* outlet
    cdef const vec* trial
    cdef const vec* scale
    cdef vec* weight
    cdef vec size
    cdef mask brief
    cdef int n = w.tape.layout.states, i, v, vectors = w.vectors
    for v in range(vectors):
        size = splat(0)
        for i in range(n):
            if w.tape.states[i].starts_empty:
                size = vmax(vabs(w.state[i * ROW + v]), size)
        ode.largest[v] = vmax(only(active[v], size), ode.largest[v])
    for i in range(n):
        x, trial, weight = w.state + i * ROW, trial_state(w) + i * ROW, ode.weights + i * ROW
        outlet, scale = w.state + w.tape.states[i].outlet * ROW, scale_of(w, i, &share)
        for v in range(vectors):
            size = vmax(vmax(vabs(x[v]), vabs(outlet[v])), vabs(trial[v])) + share * vabs(scale[v])
            weight[v] = rough_reciprocal(rtol[v] * size + atol)
    # A state that leaves zero as a high or fractional power of time has the same relative error at any step.
    for v in range(vectors):
        brief = active[v] & lt(ode.trial_length[v], 1e-8 * vmax(vabs(ode.clock[v]), splat(1)))
        if some(brief):
            for i in range(n):
                weight = ode.weights + i * ROW + v
                weight[0] = pick(brief & eq(w.state[i * ROW + v], splat(0)), splat(1e-100), weight[0])
    if w.tape.layout.reads_doses:
        weigh_fed_states(w, active)


cdef void weigh_fed_states(Walker* w, const mask* active) noexcept nogil:
    """An error in an input such as `transit` makes or destroys drug, and so adds to those of earlier doses."""
    cdef Integrator* ode = &w.ode
    cdef vec fed
    cdef int i, v
    for v in range(w.vectors):
        fed = splat(0)
        for i in range(w.tape.layout.states):
            if w.tape.states[i].is_fed:
                ode.weights[i * ROW + v] *= ode.crowding[v]
                fed += size_that_matters(w, w.state, i, v)
        ode.least_fed[v] = pick(active[v], vmin(fed, ode.least_fed[v]), ode.least_fed[v])
        ode.most_fed[v] = pick(active[v], vmax(fed, ode.most_fed[v]), ode.most_fed[v])


cdef void count_dose(Walker* w, int v, mask taken, vec amount) noexcept nogil:
    """Judge how many doses' errors lie in the states that inputs feed, from how little the last dose moved them.

    That many doses have accumulated. Where elimination saturates, an error outlasts about its square.
    """
    cdef Integrator* ode = &w.ode
    cdef vec accumulated = ode.most_fed[v] / (vabs(ode.most_fed[v] - ode.least_fed[v]) + TINY)
    cdef vec crowding = vmin(accumulated * accumulated, ode.doses[v])
    ode.crowding[v] = pick(taken, vmin(vmax(8.0 * crowding, splat(4)), splat(500)), ode.crowding[v])
    ode.doses[v] += only(taken, splat(1))
    ode.least_fed[v] = pick(taken, splat(INFINITY), ode.least_fed[v])
    ode.most_fed[v] = only(~taken, ode.most_fed[v])
    ode.largest[v] = vmax(only(taken, amount), ode.largest[v])  # the scale of states that have yet to receive any


cdef inline vec build_up(const Walker* w, int v) noexcept nogil:
    """How much more a step's error counts for, since errors add up over a long run of steps."""
    return vmin(vmax(0.0016 * w.ode.attempts[v] * w.ode.attempts[v], splat(1)), splat(16))


cdef inline mask accept(Walker* w, int v, mask active, vec error) noexcept nogil:
    """Judge a trial step by its error over the tolerance, and choose the next. Returns those that pass."""
    cdef Integrator* ode = &w.ode
    cdef vec attempts = ode.attempts[v], length = ode.trial_length[v], clock = ode.clock[v]
    cdef mask passed = active & le(error, splat(1))
    cdef mask arrived = passed & le(w.limit[v] - clock, length)
    cdef mask opening = passed & eq(ode.last_error[v], splat(0)) & ~arrived
    # An estimate that happens to pass through zero must not lengthen the step, so the last one is remembered.
    error = vmax(vmin(error, splat(1e6)), 0.5 * ode.last_error[v] + 1e-6)
    cdef vec step = length * vmin(0.87 * rough_power(error, -0.2), splat(8))
    ode.step[v] = pick(arrived, ode.opening_step[v], pick(active, step, ode.step[v]))
    # The step after a jump has no estimate before it to temper its own, so it is kept short.
    ode.opening_step[v] = pick(opening, vmin(0.65 * step, 2.0 * length), ode.opening_step[v])
    ode.last_error[v] = only(~arrived, pick(passed, error, ode.last_error[v]))
    ode.last_start[v] = pick(passed, clock, ode.last_start[v])
    ode.last_length[v] = pick(passed, length, ode.last_length[v])
    ode.clock[v] = pick(arrived, w.limit[v], clock + only(passed, length))
    ode.attempts[v] = attempts + only(active, splat(1))
    ode.passed[v] = passed
    ode.arrived[v] = arrived
    return passed


cdef inline void explicit_stage(Walker* w, int stage) noexcept nogil:
    """Set the trial state from the stages so far, and find the derivative there.

    The rows overflow the first cache. So the inner stages go onward from the last trial state, which spares a row,
    and each pass starts with the states on which the last one ended.
    """
    cdef Py_ssize_t stride = w.tape.layout.states * ROW
    cdef const vec* length = w.ode.trial_length
    cdef const vec* k
    cdef const vec* x
    cdef vec* trial
    cdef double weights[6]
    cdef vec slope
    cdef bint onward = 1 < stage < 6
    cdef int n = w.tape.layout.states, turn, i, j, v, vectors = w.vectors
    for j in range(stage):
        weights[j] = WEIGHTS[stage][j] - (WEIGHTS[stage - 1][j] if onward else 0)
    for turn in range(n):
        i = turn if stage % 2 else n - 1 - turn
        k, trial = w.ode.stages + i * ROW, trial_state(w) + i * ROW
        x = trial if onward else w.state + i * ROW
        for v in range(vectors):
            slope = weights[0] * k[v]
            for j in range(1, stage):
                slope += weights[j] * k[j * stride + v]
            trial[v] = x[v] + length[v] * slope
    if stage == 6:
        for i in range(n):
            if w.tape.states[i].decay >= 0:
                decay_exactly(w, i)
    derivative(w, NODES[stage], w.ode.stages + stage * stride)


cdef void decay_exactly(Walker* w, int state) noexcept nogil:
    """End the trial step with the exact value of a state that only decays, and pass the difference to those it feeds.

    Left to the method, a depot would never empty: it would linger at the tolerance, and hold steps to its own pace.
    """
    cdef const vec* coefficient = register_row(w, w.tape.states[state].decay)
    cdef const Entry* entry
    cdef const vec* slope
    cdef vec* trial = trial_state(w) + state * ROW
    cdef vec missed[ROW]  # of the state's integral over the step
    cdef vec exponent, kept, lost, exact, lifetime
    cdef mask inexact
    cdef int i, v, vectors = w.vectors
    for v in range(vectors):
        exponent, lifetime = -coefficient[v] * w.ode.trial_length[v], splat(-1) / coefficient[v]
        kept = decay(vmax(exponent, splat(-700)), &lost)
        exact = w.state[state * ROW + v] * kept + w.inflow[state * ROW + v] * lost * lifetime
        inexact = lt(splat(0.02), vabs(exponent))  # else the difference is mere rounding error
        missed[v] = only(inexact, (trial[v] - exact) * lifetime)
        trial[v] = pick(inexact, only(~lt(vabs(exact), splat(TINY)), exact), trial[v])
    for i in range(w.tape.n_entries):
        entry = w.tape.entries + i
        if entry.column == state and entry.row != state:
            slope, trial = register_row(w, entry.value), trial_state(w) + entry.row * ROW
            for v in range(vectors):
                trial[v] += slope[v] * missed[v]


cdef inline vec weighted_stages(const vec* k, Py_ssize_t stride, const double* weights) noexcept nogil:
    cdef vec slope = weights[0] * k[0]
    cdef int j
    for j in range(1, 7):
        slope += weights[j] * k[j * stride]
    return slope


cdef void note_stiffness(Walker* w, int v, mask watched) noexcept nogil:
    """The last two stages share a time, so their difference estimates the fastest rate."""
    cdef Integrator* ode = &w.ode
    cdef Py_ssize_t stride = w.tape.layout.states * ROW
    cdef const vec* k
    cdef vec turn = splat(0), moved = splat(0), apart, reach, count
    cdef int i, j
    for i in range(w.tape.layout.states):
        k, apart = ode.stages + i * ROW + v, splat(0)
        for j in range(6):
            apart += (WEIGHTS[6][j] - WEIGHTS[5][j]) * k[j * stride]
        turn += vabs(k[6 * stride] - k[5 * stride]) * ode.weights[i * ROW + v]
        moved += vabs(apart) * ode.weights[i * ROW + v]
    # Under a tight tolerance a fast rate holds steps back well short of the limit of stability, which is near 3.
    reach = vmin(vmax(splat(250) / ode.attempts[v], splat(0.5)), splat(2.5))
    count = pick(lt(reach * moved, turn), ode.stiffness[v] + 1.0, 0.9 * ode.stiffness[v])
    # An implicit step costs several explicit ones: it pays early only with many still to go.
    count = pick(lt(splat(STIFF / 4), count) & lt(100.0 * ode.step[v], w.limit[v] - ode.clock[v]),
                 splat(<int>STIFF), count)
    ode.stiffness[v] = pick(watched, count, ode.stiffness[v])


cdef void take_scale_from_input(Walker* w, const mask* active) noexcept nogil:
    """While every state is still empty, an input that follows the time must itself give their scale."""
    cdef Integrator* ode = &w.ode
    cdef Py_ssize_t stride = w.tape.layout.states * ROW
    cdef const vec* k
    cdef mask first
    cdef int i, v
    for i in range(w.tape.layout.states):
        if w.tape.states[i].starts_empty:
            k = ode.stages + i * ROW
            for v in range(w.vectors):
                first = active[v] & eq(ode.largest[v], splat(0)) & eq(k[v], splat(0)) & is_finite(k[stride + v])
                ode.largest[v] = pick(first, ode.trial_length[v] * vabs(k[stride + v]), ode.largest[v])


cdef inline vec beyond_rounding(const Walker* w, const vec* k, int v, vec error) noexcept nogil:
    """What is left of an error in a state's mean slope, after that which the rounding of the time explains.

    An input that starts as a power of time changes many times over within that rounding.
    """
    cdef vec rounding = 2e-12 * vmax(vabs(w.ode.clock[v]), splat(1))
    cdef vec slope = vmin(vmax(vabs(k[v]), vabs(k[6 * w.tape.layout.states * ROW + v])), splat(1e300))
    return error - vmin(error, slope * rounding / w.ode.trial_length[v])


cdef void explicit_error(Walker* w, vec* error) noexcept nogil:
    """Over the tolerance. The fourth terms of the interpolants, for the states that outputs read, go in ode.spare.

    The pair's own estimate says little of the interpolant, and all but vanishes on some curves, such as the 1 / t
    of second-order elimination. So it is never taken to be less than what those terms imply of the fifth.
    """
    cdef Integrator* ode = &w.ode
    cdef Py_ssize_t stride = w.tape.layout.states * ROW
    cdef bint timed = w.tape.layout.timed
    cdef vec fourth[ROW]
    cdef const vec* k
    cdef const vec* weight
    cdef vec slope, term, lasting
    cdef int i, v, vectors = w.vectors
    for v in range(vectors):
        error[v] = splat(0)
        fourth[v] = splat(TINY)
    for i in range(w.tape.layout.states):  # short loops with no branches keep many vectors in flight
        k, weight = ode.stages + i * ROW, ode.weights + i * ROW
        if w.tape.states[i].decay >= 0 and not w.tape.states[i].is_read:  # its end is exact
            continue
        for v in range(vectors):
            slope = vabs(weighted_stages(k + v, stride, ERROR_WEIGHTS))
            if timed:
                slope = beyond_rounding(w, k, v, slope)
            error[v] += slope * weight[v]
        if w.tape.states[i].is_read:
            for v in range(vectors):
                term = ode.trial_length[v] * weighted_stages(k + v, stride, DENSE_WEIGHTS)
                ode.spare[i * ROW + v] = term
                fourth[v] += vabs(term) * weight[v]
    for v in range(vectors):
        lasting = build_up(w, v)
        term = vmax(0.02 * lasting, splat(0.1)) * fourth[v] * rough_power(ode.rtol[v] * fourth[v], 0.25)
        error[v] = vmax(term, error[v] * ode.trial_length[v] * lasting)


cdef void explicit_step(Walker* w, const mask* active) noexcept nogil:
    cdef Integrator* ode = &w.ode
    cdef int n = w.tape.layout.states, vectors = w.vectors, i, v
    cdef Py_ssize_t stride = n * ROW
    cdef vec error[ROW]
    cdef vec* k
    cdef vec* x
    cdef const vec* trial
    cdef vec change, bent
    cdef mask watched
    explicit_stage(w, 1)  # constants let the compiler unroll
    explicit_stage(w, 2)
    explicit_stage(w, 3)
    explicit_stage(w, 4)
    explicit_stage(w, 5)
    explicit_stage(w, 6)
    if w.tape.layout.timed:
        take_scale_from_input(w, active)
    weigh_states(w, active)
    explicit_error(w, error)
    if w.tape.n_results:
        for i in range(n):
            k = ode.stages + i * ROW
            for v in range(vectors):  # Hermite's cubic
                ode.midway[i * ROW + v] = 0.5 * (w.state[i * ROW + v] + trial_state(w)[i * ROW + v]) + (
                    0.125 * ode.trial_length[v] * (k[v] - k[6 * stride + v]))
        find_switches(w)
    for v in range(vectors):
        accept_up_to_switch(w, v, active[v], error[v])
    for v in range(vectors):
        watched = ode.passed[v] & lt(splat(<int>STIFF), ode.attempts[v]) & lt(
            <int>STIFF * ode.step[v], w.limit[v] - ode.clock[v])
        if some(watched):
            note_stiffness(w, v, watched)
    for i in range(n):
        k, x, trial = ode.stages + i * ROW, w.state + i * ROW, trial_state(w) + i * ROW
        if w.tape.states[i].is_read:
            for v in range(vectors):
                change = trial[v] - x[v]
                bent = ode.trial_length[v] * k[v] - change
                keep_interpolant(
                    w, i, v, bent, change - ode.trial_length[v] * k[6 * stride + v] - bent, ode.spare[i * ROW + v])
        keep_where_passed(w, x, trial)
        keep_where_passed(w, k, k + 6 * stride)


cdef inline void keep_where_passed(const Walker* w, vec* kept, const vec* trial) noexcept nogil:
    cdef int v
    for v in range(w.vectors):
        kept[v] = pick(w.ode.passed[v], trial[v], kept[v])


cdef inline void keep_interpolant(Walker* w, int i, int v, vec second, vec third, vec fourth) noexcept nogil:
    """Of a state over the trial step, where that has passed, given its higher terms."""
    cdef Py_ssize_t stride = w.tape.layout.states * ROW, at = i * ROW + v
    cdef vec* dense = w.ode.dense + at
    cdef mask passed = w.ode.passed[v]
    dense[0] = pick(passed, w.state[at], dense[0])
    dense[stride] = pick(passed, trial_state(w)[at] - w.state[at], dense[stride])
    dense[2 * stride] = pick(passed, second, dense[2 * stride])
    dense[3 * stride] = pick(passed, third, dense[3 * stride])
    dense[4 * stride] = pick(passed, fourth, dense[4 * stride])


cdef inline vec interpolate(const Walker* w, int i, int v, vec part) noexcept nogil:
    cdef Py_ssize_t stride = w.tape.layout.states * ROW
    cdef const vec* dense = w.ode.dense + i * ROW + v
    cdef vec rest = 1.0 - part
    return dense[0] + part * (dense[stride] + rest * (
        dense[2 * stride] + part * (dense[3 * stride] + rest * dense[4 * stride])))


cdef void read_states_at(Walker* w, int v, vec time, vec* dest) noexcept nogil:
    """The states that outputs read, at a time that the draws have reached."""
    cdef Integrator* ode = &w.ode
    cdef vec part = (time - ode.last_start[v]) / ode.last_length[v], value
    cdef mask ahead = lt(time + 1.5e-14 * vmax(vabs(time), splat(1)), ode.clock[v])
    cdef mask held = eq(time, ode.held_time[v])
    cdef int i
    for i in range(w.tape.layout.states):
        if w.tape.states[i].is_read:
            value = pick(held, ode.held[i * ROW + v], interpolate(w, i, v, part))
            dest[i * ROW + v] = pick(ahead, value, w.state[i * ROW + v])


cdef void read_states(Walker* w) noexcept nogil:
    cdef int v
    for v in range(w.vectors):
        read_states_at(w, v, splat(w.time), trial_state(w))


cdef inline bint choose_steps(Walker* w, const vec* barrier, mask* active) noexcept nogil:
    """Fill `active` and ode.trial_length, and tell whether any draw is still short of w.goal.

    While one is, those that have reached it go on towards the next event, since their lanes would else be idle.
    """
    cdef Integrator* ode = &w.ode
    cdef mask any_short = lt(splat(0), splat(0)), stuck
    cdef vec clock, step, near, room, goal
    cdef int v
    for v in range(w.vectors):
        clock, step, goal = ode.clock[v], ode.step[v], w.goal[v]
        near = 1.5e-14 * vmax(vabs(clock), splat(1))
        active[v] = lt(clock + near, vmin(vmax(goal, splat(w.next_time)), barrier[v]))
        if w.faulty:
            active[v] &= eq(w.fault[v], splat(0))
        stuck = active[v] & ~(lt(near, step) & lt(ode.attempts[v], splat(<int>MOST_ATTEMPTS)))
        if some(stuck):
            flag_fault(w, v, stuck, SOLVER_FAILED, clock)
        room = w.limit[v] - clock
        ode.trial_length[v] = only(active[v], pick(le(room, 1.1 * step), room, step))
        any_short |= active[v] & lt(clock + near, goal)
    return some(any_short)


cdef void hold_passed_values(Walker* w, const mask* active) noexcept nogil:
    """Keep the values at w.goal of the draws that are about to step on from it."""
    cdef Integrator* ode = &w.ode
    cdef mask leaving
    cdef int v
    for v in range(w.vectors):
        leaving = active[v] & le(w.goal[v], ode.clock[v] + 1.5e-14 * vmax(vabs(ode.clock[v]), splat(1)))
        if some(leaving & ~eq(w.goal[v], ode.held_time[v])):
            read_states_at(w, v, w.goal[v], ode.held)
            ode.held_time[v] = pick(leaving, w.goal[v], ode.held_time[v])


cdef int integrate(Walker* w, const vec* barrier) except -1 nogil:
    """Step each draw until it has reached w.goal, never crossing its barrier."""
    cdef Integrator* ode = &w.ode
    cdef bint switches = w.tape.layout.transits > 0 or w.tape.layout.horizons[0] >= 0 or (
        w.window.open and w.tape.layout.horizons[1] >= 0)
    cdef mask active[ROW]
    cdef mask explicit[ROW]
    cdef mask any_explicit
    cdef int n = w.tape.layout.states, v
    copy(w.limit, barrier, w.vectors)
    while True:
        if switches:
            copy(w.limit, barrier, w.vectors)
            look_ahead(w, ode.clock, w.window.open, w.limit)
        if not choose_steps(w, barrier, active):
            return 0
        if w.next_time > -INFINITY:
            hold_passed_values(w, active)
        if ode.stale:
            refresh_derivative(w)
        any_explicit = lt(splat(0), splat(0))
        for v in range(w.vectors):
            explicit[v] = active[v] & lt(ode.stiffness[v], splat(<int>STIFF))
            any_explicit |= explicit[v]
        if some(any_explicit):  # stiff draws wait for those that will join them, and then all go together
            explicit_step(w, explicit)
            count_work(w, n)
        else:
            implicit_step(w, active)
            count_work(w, n * n)
        finish_step(w, barrier)


cdef void finish_step(Walker* w, const vec* barrier) noexcept nogil:
    cdef Integrator* ode = &w.ode
    cdef mask afresh
    cdef int v
    if w.window.open:
        step_exposure(w)
    for v in range(w.vectors):
        if some(ode.arrived[v]):
            afresh = ode.arrived[v] & le(barrier[v], ode.clock[v])  # at a switch of its own, it stays as stiff
            w.effort[v] += only(afresh, ode.attempts[v])
            ode.attempts[v] = only(~afresh, ode.attempts[v])
            ode.stiffness[v] = only(~afresh, ode.stiffness[v])
            ode.stale = True


cdef inline void copy_states(const Walker* w, vec* dest, const vec* source) noexcept nogil:
    cdef int i
    for i in range(w.tape.layout.states):
        copy(dest + i * ROW, source + i * ROW, w.vectors)
