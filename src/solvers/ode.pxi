# The solver for any equations, with a step size for each draw.
#
# Steps stop only where the equations jump, and values in between come from the interpolant, so a value
# depends neither on the other times asked for nor on the other draws. A draw starts with the steps of explicit.pxi.
# If a fast rate holds them back, it goes over to those of stiff.pxi until the next jump.

cdef enum:
    MOST_ATTEMPTS = 200000  # between two jumps
    STIFF = 25  # steps in a row that a fast rate holds back
    # About what a step costs for each state and vector, over the cost of exchanging two draws in one row and back.
    EXPLICIT_COST = 25
    IMPLICIT_COST = 70


cdef int start_integrator(Walker* w) except -1 nogil:
    cdef Integrator* ode = &w.ode
    cdef int n = w.tape.layout.states
    cdef vec* rows = reserve_rows(&w.arena, 17 + 17 * n)
    memset(rows, 0, (17 + 17 * n) * BLOCK * sizeof(double))
    ode.clock, ode.step, ode.opening_step, ode.attempts = rows, rows + ROW, rows + 2 * ROW, rows + 3 * ROW
    ode.stiffness, ode.largest, ode.barrier = rows + 4 * ROW, rows + 5 * ROW, rows + 6 * ROW
    ode.last_error, ode.last_start, ode.last_length = rows + 7 * ROW, rows + 8 * ROW, rows + 9 * ROW
    ode.doses, ode.least_fed, ode.most_fed = rows + 10 * ROW, rows + 11 * ROW, rows + 12 * ROW
    ode.crowding, ode.held_time = rows + 13 * ROW, rows + 14 * ROW
    ode.rtol = rows + PROGRESS_ROWS * ROW
    ode.trial_length = ode.rtol + ROW
    ode.held = ode.trial_length + ROW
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
    return start_series(w) if w.tape.layout.has_series else 0


cdef void restart_integrator(Walker* w) noexcept nogil:
    """Begin afresh from the present state at the walker's time."""
    cdef int v
    for v in range(w.vectors):
        w.ode.clock[v] = time_of(w, v)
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
    forget_curves(w)
    w.ode.stale = True


cdef inline vec* trial_state(const Walker* w) noexcept nogil:
    return register_row(w, FIRST_STATE_REGISTER)


cdef void derivative(Walker* w, double node, vec* out) noexcept nogil:
    """The right-hand side at the trial state, a fraction `node` of the way through the trial step."""
    cdef vec time, shift
    cdef int i, v, at, vectors = w.vectors
    if w.tape.layout.timed:
        for v in range(vectors):
            # A little late, but short of a jump, so that a condition on t has one value throughout the step. Any other
            # step ends with the very derivative that a refresh would find, so a neighbour's jump changes nothing.
            time = w.ode.clock[v] + w.ode.trial_length[v] * node
            shift = splat(1e-12)
            if node == 1:
                shift = pick(le(w.limit[v] - w.ode.clock[v], w.ode.trial_length[v]), splat(-1e-14), shift)
            set_time(w, v, time + shift * vmax(vabs(time), splat(1)))
    run_part(w, DERIVATIVE_STAGE, 0, vectors, out)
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
    cdef mask ahead = lt(time + ties(time), ode.clock[v])
    cdef mask held = eq(time, ode.held_time[v])
    cdef int i
    for i in range(w.tape.layout.states):
        if w.tape.states[i].is_read:
            value = pick(held, ode.held[i * ROW + v], interpolate(w, i, v, part))
            dest[i * ROW + v] = pick(ahead, value, w.state[i * ROW + v])


cdef void read_states(Walker* w) noexcept nogil:
    cdef int v
    for v in range(w.vectors):
        read_states_at(w, v, time_of(w, v), trial_state(w))


cdef inline mask is_stiff(const Walker* w, int v) noexcept nogil:
    return ~lt(w.ode.stiffness[v], splat(<int>STIFF))


cdef inline bint choose_steps(Walker* w, bint stiff, mask* active) noexcept nogil:
    """Fill `active` and ode.trial_length, and tell whether any draw of this kind is still short of w.goal.

    While one is, those that have reached it go on towards the next event, since their lanes would else be idle.
    """
    cdef Integrator* ode = &w.ode
    cdef mask any_short = lt(splat(0), splat(0)), stuck
    cdef vec clock, step, near, room, goal
    cdef int v
    for v in range(w.vectors):
        clock, step, goal = ode.clock[v], ode.step[v], w.goal[v]
        near = ties(clock)
        active[v] = lt(clock + near, vmin(vmax(goal, next_time_of(w, v)), ode.barrier[v]))
        active[v] &= is_stiff(w, v) if stiff else ~is_stiff(w, v)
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
        leaving = active[v] & le(w.goal[v], ode.clock[v] + ties(ode.clock[v]))
        if some(leaving & ~eq(w.goal[v], ode.held_time[v])):
            read_states_at(w, v, w.goal[v], ode.held)
            ode.held_time[v] = pick(leaving, w.goal[v], ode.held_time[v])


cdef int integrate(Walker* w, const vec* barrier) except -1 nogil:
    """Step each draw until it has reached w.goal, never crossing its barrier."""
    cdef mask any_stiff = lt(splat(0), splat(0))
    cdef int v
    if w.tape.layout.has_series and not w.window.open:
        move_by_series(w, barrier)
    copy(w.ode.barrier, barrier, w.vectors)
    copy(w.limit, barrier, w.vectors)
    take_steps(w, False)
    for v in range(w.vectors):
        any_stiff |= is_stiff(w, v)
    if some(any_stiff):  # they have waited for those that would join them, and now all go together
        take_steps(w, True)
    return 0


cdef void limit_steps(Walker* w) noexcept nogil:
    """Set w.limit to each draw's barrier, or to its horizon if that is nearer."""
    cdef Integrator* ode = &w.ode
    cdef vec beyond[ROW]
    cdef int v
    copy(w.limit, ode.barrier, w.vectors)
    if not tries_spans(w, w.window.open):
        look_ahead(w, ode.clock, w.window.open, w.limit)
        return
    for v in range(w.vectors):  # only as far as the next step could reach needs trying
        beyond[v] = ode.clock[v] + 1.25 * ode.step[v] + crossing_length(ode.clock[v])
        w.limit[v] = vmin(beyond[v], w.limit[v])
    look_ahead(w, ode.clock, w.window.open, w.limit)
    for v in range(w.vectors):
        w.limit[v] = pick(lt(w.limit[v], beyond[v]), w.limit[v], ode.barrier[v])


cdef int take_steps(Walker* w, bint stiff) except -1 nogil:
    """Step the draws that are stiff, or else the others, until none of that kind is short of w.goal."""
    cdef Integrator* ode = &w.ode
    cdef bint switches = w.tape.layout.transits > 0 or w.tape.layout.horizons[0] >= 0 or (
        w.window.open and w.tape.layout.horizons[1] >= 0)
    cdef mask active[ROW]
    cdef Packing packing
    cdef int n = w.tape.layout.states
    packing.vectors = w.vectors
    packing.swaps = 0
    packing.wasted = 0
    while True:
        if switches:
            limit_steps(w)
        if not choose_steps(w, stiff, active):
            break
        if w.vectors > 1 and packing_pays(w, &packing, active, n * (IMPLICIT_COST if stiff else EXPLICIT_COST)):
            pack(w, &packing, active)
            continue
        if w.next_time > -INFINITY:
            hold_passed_values(w, active)
        if ode.stale:
            refresh_derivative(w)
            if w.tape.layout.reads_doses and pass_infinite_inputs(w, active):
                continue
        if stiff:
            implicit_step(w, active)
        else:
            explicit_step(w, active)
        count_work(w, n * n if stiff else n)
        finish_step(w)
    unpack(w, &packing)
    return 0


cdef void finish_step(Walker* w) noexcept nogil:
    cdef Integrator* ode = &w.ode
    cdef mask afresh
    cdef int v
    if w.window.open:
        step_exposure(w)
    for v in range(w.vectors):
        if some(ode.arrived[v]):
            afresh = ode.arrived[v] & le(ode.barrier[v], ode.clock[v])  # at a switch of its own, it stays as stiff
            w.effort[v] += only(afresh, ode.attempts[v])
            ode.attempts[v] = only(~afresh, ode.attempts[v])
            ode.stiffness[v] = only(~afresh, ode.stiffness[v])
            ode.stale = True


cdef inline void copy_states(const Walker* w, vec* dest, const vec* source) noexcept nogil:
    cdef int i
    for i in range(w.tape.layout.states):
        copy(dest + i * ROW, source + i * ROW, w.vectors)
