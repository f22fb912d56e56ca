# Conditions on the states. Each has a gap, an expression that changes sign where the condition switches.
# A step that holds a switch is cut back until it ends just short of it, and one very short step goes across.

cdef inline vec crossing_length(vec time) noexcept nogil:
    """The length of the step that goes across a switch."""
    return 1e-10 * vmax(vabs(time), splat(10))


cdef void read_gaps(Walker* w, const vec* states, double part, vec* gaps) noexcept nogil:
    """Every gap at these states, a fraction `part` of the way through the trial step."""
    cdef int i, v
    copy_states(w, trial_state(w), states)
    if w.tape.layout.timed:
        for v in range(w.vectors):
            set_time(w, v, time_inside(w.ode.clock[v], w.ode.trial_length[v], splat(part)))
    run(w, SWITCH_STAGE)
    for i in range(w.tape.n_results):
        copy(gaps + i * ROW, register_row(w, w.tape.results[i]), w.vectors)


cdef inline vec first_switch(vec first, vec middle, vec last) noexcept nogil:
    """About how far through a step a gap with these three values changes sign; infinite if it does not."""
    cdef vec zero = splat(0), bend = 2.0 * (first + last) - 4.0 * middle, slope = last - first - bend
    cdef vec turn = -0.5 * slope / bend, nearest = first + 0.5 * slope * turn
    cdef mask below = lt(first, zero)
    # The parabola through the three is wrong by a part of its bend, so one that turns near zero may hide two switches.
    cdef mask grazes = lt(vabs(turn - 0.5), splat(0.7)) & lt(zero, pick(below, -bend, bend)) & lt(
        pick(below, -nearest, nearest), 0.25 * vabs(bend))
    cdef vec part = pick(grazes, splat(0.5), splat(INFINITY))
    part = pick(below ^ lt(last, zero), 0.5 + 0.5 * middle / (middle - last), part)
    return pick(below ^ lt(middle, zero), 0.5 * first / (first - middle), part)


cdef void find_switches(Walker* w) noexcept nogil:
    """Fill ode.switch_at and ode.plain_switch for the trial step, whose states half-way are in ode.midway."""
    cdef Integrator* ode = &w.ode
    cdef Py_ssize_t stride = w.tape.n_results * ROW
    cdef vec* end = ode.midway + w.tape.layout.states * ROW
    cdef const vec* gap
    cdef vec part, size
    cdef int i, v
    copy_states(w, end, trial_state(w))
    read_gaps(w, w.state, 0, ode.gaps)
    read_gaps(w, ode.midway, 0.5, ode.gaps + stride)
    for i in range(w.tape.layout.states):  # each off by a few times its error, and no two alike
        for v in range(w.vectors):
            ode.midway[i * ROW + v] = w.state[i * ROW + v] * (1 + (5 + 2 * i) * w.tape.layout.rtol)
    read_gaps(w, ode.midway, 0, ode.gaps + 3 * stride)
    read_gaps(w, end, 1, ode.gaps + 2 * stride)  # last, which puts the trial state back
    for v in range(w.vectors):
        ode.switch_at[v] = splat(INFINITY)
        ode.plain_switch[v] = lt(splat(0), splat(0))
        for i in range(w.tape.n_results):
            gap = ode.gaps + i * ROW + v
            part = first_switch(gap[0], gap[stride], gap[2 * stride])
            size = vmax(vmax(vabs(gap[0]), vabs(gap[stride])), vabs(gap[2 * stride]))
            ode.switch_at[v] = vmin(part, ode.switch_at[v])
            ode.plain_switch[v] |= is_finite(part) & lt(vabs(gap[3 * stride] - gap[0]), size)


cdef inline mask accept_up_to_switch(Walker* w, int v, mask active, vec error) noexcept nogil:
    """As `accept`, but of the steps that hold a switch only the shortest pass."""
    cdef Integrator* ode = &w.ode
    if w.tape.n_results == 0:
        return accept(w, v, active, error)
    cdef vec length = ode.trial_length[v], shortest = crossing_length(ode.clock[v])
    cdef vec opening = ode.opening_step[v], last_error = ode.last_error[v]
    cdef mask switching = active & le(ode.switch_at[v], splat(1)) & is_finite(error)
    # A state that rests on a threshold crosses it at every step by error alone, which is left to the error's control.
    switching &= ode.plain_switch[v] | lt(0.05 * build_up(w, v), error)
    cdef mask across = switching & le(length, 1.2 * shortest)
    cdef mask passed = accept(w, v, active, pick(switching, only(~across, splat(2)), error))
    cdef vec shorter = vmax(length * vmin(0.99 * ode.switch_at[v], splat(0.9)), shortest)
    ode.step[v] = pick(across, opening, pick(switching, shorter, ode.step[v]))
    ode.opening_step[v] = pick(across, opening, ode.opening_step[v])
    ode.last_error[v] = pick(across, last_error, ode.last_error[v])
    return passed
