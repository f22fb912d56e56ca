# The engine for any equations: Dormand-Prince 5(4), with a step size for each draw.
#
# Steps stop only where the equations jump, and values in between come from the interpolant, so a value
# depends neither on the other times asked for nor on the other draws. A draw whose steps are held back
# by stability goes over to the implicit method of stiff.pxi until the next jump.

cdef enum:
    MOST_ATTEMPTS = 200000  # between two jumps
    STIFF = 25  # steps in a row at the stability limit

# Coefficients from Hairer, Norsett and Wanner, Solving Ordinary Differential Equations I, II.5 and II.6.
cdef double[7] NODES = [0, 1 / 5., 3 / 10., 4 / 5., 8 / 9., 1, 1]
cdef double[7][6] WEIGHTS = [
    [0, 0, 0, 0, 0, 0],
    [1 / 5., 0, 0, 0, 0, 0],
    [3 / 40., 9 / 40., 0, 0, 0, 0],
    [44 / 45., -56 / 15., 32 / 9., 0, 0, 0],
    [19372 / 6561., -25360 / 2187., 64448 / 6561., -212 / 729., 0, 0],
    [9017 / 3168., -355 / 33., 46732 / 5247., 49 / 176., -5103 / 18656., 0],
    [35 / 384., 0, 500 / 1113., 125 / 192., -2187 / 6784., 11 / 84.],
]
cdef double[7] ERROR_WEIGHTS = [71 / 57600., 0, -71 / 16695., 71 / 1920., -17253 / 339200., 22 / 525., -1 / 40.]
cdef double[7] DENSE_WEIGHTS = [
    -12715105075. / 11282082432., 0, 87487479700. / 32700410799., -10690763975. / 1880347072.,
    701980252875. / 199316789632., -1453857185. / 822651844., 69997945. / 29380423.,
]


cdef int start_integrator(Machine* m) except -1 nogil:
    cdef Integrator* ode = &m.ode
    cdef int n = m.tape.layout.states
    cdef vec* rows = reserve_rows(&m.arena, 10 + 13 * n)
    memset(rows, 0, (10 + 13 * n) * BLOCK * sizeof(double))
    ode.clock, ode.step, ode.opening_step, ode.attempts = rows, rows + ROW, rows + 2 * ROW, rows + 3 * ROW
    ode.stiffness, ode.largest, ode.trial_length = rows + 4 * ROW, rows + 5 * ROW, rows + 6 * ROW
    ode.outcome, ode.last_start, ode.last_length = rows + 7 * ROW, rows + 8 * ROW, rows + 9 * ROW
    ode.stages, ode.dense = rows + 10 * ROW, rows + (10 + 7 * n) * ROW
    ode.sixth = ode.dense + 5 * n * ROW
    ode.matrix = reserve_rows(&m.arena, n * (2 * n + 2))
    ode.shooting = reserve_rows(&m.arena, n * (2 * n + 4))
    ode.rtol = m.tape.layout.rtol
    return 0


cdef void restart_integrator(Machine* m) noexcept nogil:
    """Begin afresh from the present state at the walker's time."""
    fill(m.ode.clock, m.time, m.vectors)
    fill(m.ode.step, 0.01, m.vectors)
    fill(m.ode.opening_step, 0.01, m.vectors)
    fill(m.ode.attempts, 0, m.vectors)
    fill(m.ode.stiffness, 0, m.vectors)
    fill(m.ode.largest, 0, m.vectors)
    m.ode.stale = True


cdef inline vec* trial_state(const Machine* m) noexcept nogil:
    return register_row(m, FIRST_STATE_REGISTER)


cdef void derivative(Machine* m, double node, vec* out) noexcept nogil:
    """The right-hand side at the trial state, a fraction `node` of the way through the trial step.

    With no `out` it stays in its registers, without the infusions.
    """
    cdef const vec* value
    cdef vec* target
    cdef vec time
    cdef int i, v, vectors = m.vectors
    for v in range(vectors if m.tape.layout.timed else 0):
        # Just inside the step, so that a condition on t has one value throughout it.
        time = m.ode.clock[v] + m.ode.trial_length[v] * node
        set_time(m, v, time + (1e-14 - 2e-14 * (node == 1)) * vmax(vabs(time), splat(1)))
    run(m, DERIVATIVE_STAGE)
    for i in range(m.tape.layout.states if out != NULL else 0):
        value, target = register_row(m, m.tape.states[i].derivative), out + i * ROW
        if m.infusing:
            for v in range(vectors):
                target[v] = value[v] + m.inflow[i * ROW + v]
        else:
            copy(target, value, vectors)


cdef inline vec least_size(const Machine* m, int i, int v) noexcept nogil:
    """Below this a state's error is no longer held relative: 1e-9 of its initial value, or else of the largest.

    A state that starts above zero and multiplies, such as a count of cells, can grow back from any size.
    """
    cdef vec initial = vabs(register_row(m, m.tape.states[i].initial)[v])
    return pick(lt(splat(0), initial), initial * (1e-60 if m.tape.states[i].multiplies else 1e-9),
                1e-9 * m.ode.largest[v])


cdef inline vec tolerance(const Machine* m, int i, int v) noexcept nogil:
    """The error allowed in one step."""
    cdef vec least = least_size(m, i, v)
    cdef vec size = vmax(vabs(m.state[i * ROW + v]), vabs(trial_state(m)[i * ROW + v]))
    if i == 0 and m.tape.layout.depot:  # an error in the depot matters as it does to the central amount
        size = vmax(size, vabs(m.state[ROW + v]))
    # A state that leaves zero as a high or fractional power of time has the same relative error at any step.
    least += only(eq(m.state[i * ROW + v], splat(0))
                  & lt(m.ode.trial_length[v], 1e-8 * vmax(vabs(m.ode.clock[v]), splat(1))), splat(1e100))
    return m.ode.rtol * (size + least) + (m.tape.layout.atol + TINY)


cdef inline void note_largest(Machine* m, int v, mask active) noexcept nogil:
    cdef mask counts
    cdef int i
    for i in range(m.tape.layout.states):
        counts = active & eq(register_row(m, m.tape.states[i].initial)[v], splat(0))
        m.ode.largest[v] = vmax(only(counts, vabs(m.state[i * ROW + v])), m.ode.largest[v])


cdef inline mask accept(Machine* m, int v, mask active, vec error, double order) noexcept nogil:
    """Judge a trial step by its error over the tolerance, and choose the next. Returns those that pass."""
    cdef Integrator* ode = &m.ode
    error *= vmin(1.0 + 0.03 * ode.attempts[v], splat(6))  # errors add up over a long run of steps
    cdef mask passed = active & le(error, splat(1))
    cdef vec length = ode.trial_length[v]
    cdef vec growth = 0.85 * rough_power(vmax(vmin(error, splat(1e6)), splat(1e-6)), -1 / order)
    cdef mask arrived = passed & le(m.limit[v] - ode.clock[v], length)
    cdef mask opening = passed & eq(ode.last_length[v], splat(0)) & ~arrived
    ode.step[v] = pick(active, length * vmin(growth, splat(8)), ode.step[v])
    ode.opening_step[v] = pick(opening, vmin(ode.step[v], 2.0 * length), ode.opening_step[v])
    ode.last_start[v] = pick(passed, ode.clock[v], ode.last_start[v])
    ode.last_length[v] = pick(passed, length, ode.last_length[v])
    ode.clock[v] = pick(arrived, m.limit[v], ode.clock[v] + only(passed, length))
    ode.attempts[v] += only(active, splat(1))
    ode.outcome[v] = only(passed, splat(1)) + only(arrived, splat(1))
    return passed


cdef inline void combine_stages(Machine* m, int stage) noexcept nogil:
    cdef Py_ssize_t stride = m.tape.layout.states * ROW
    cdef const vec* length = m.ode.trial_length
    cdef vec* k
    cdef const vec* x
    cdef vec* trial
    cdef const vec* latest
    cdef double weights[6]
    cdef vec slope, newest
    cdef int i, j, v, vectors = m.vectors
    for j in range(stage):
        weights[j] = WEIGHTS[stage][j]
    for i in range(m.tape.layout.states):
        k, x, trial = m.ode.stages + i * ROW, m.state + i * ROW, trial_state(m) + i * ROW
        latest = register_row(m, m.tape.states[i].derivative) if stage > 1 else k
        for v in range(vectors):
            newest = latest[v]
            if stage > 1:  # still in its register: filing it here spares a pass
                if m.infusing:
                    newest += m.inflow[i * ROW + v]
                k[(stage - 1) * stride + v] = newest
            slope = weights[stage - 1] * newest
            for j in range(stage - 1):
                slope += weights[j] * k[j * stride + v]
            if stage == 6:
                m.ode.sixth[i * ROW + v] = trial[v]
            trial[v] = x[v] + length[v] * slope
    derivative(m, NODES[stage], m.ode.stages + 6 * stride if stage == 6 else NULL)


cdef void explicit_step(Machine* m, const mask* active) noexcept nogil:
    cdef Integrator* ode = &m.ode
    cdef int n = m.tape.layout.states, i, j, v
    cdef Py_ssize_t stride = n * ROW
    cdef vec* k
    cdef bint read  # whether a value inside the step will be
    cdef vec length, error, slope, change, turn, moved, scale, bent
    cdef mask passed
    combine_stages(m, 1)  # constants let the compiler unroll
    combine_stages(m, 2)
    combine_stages(m, 3)
    combine_stages(m, 4)
    combine_stages(m, 5)
    combine_stages(m, 6)
    for v in range(m.vectors):
        if not some(active[v]):
            continue
        length = ode.trial_length[v]
        error = turn = moved = splat(0)
        for i in range(n):
            k = ode.stages + i * ROW + v
            slope = ERROR_WEIGHTS[0] * k[0]
            for j in range(2, 7):
                slope += ERROR_WEIGHTS[j] * k[j * stride]
            change = trial_state(m)[i * ROW + v] - ode.sixth[i * ROW + v]
            scale = splat(1) / tolerance(m, i, v)
            error += vabs(slope) * scale
            # The last two stages share a time, so their difference estimates the fastest rate.
            turn += vabs(k[6 * stride] - k[5 * stride]) * scale
            moved += vabs(change) * scale
        passed = accept(m, v, active[v], error * length, 5)
        ode.stiffness[v] = pick(
            passed, pick(lt(2.5 * moved, turn * length), ode.stiffness[v] + 1.0, 0.9 * ode.stiffness[v]),
            ode.stiffness[v])
        read = m.window.open or some(passed & lt(m.target[v], ode.clock[v]))
        for i in range(n):
            k = ode.stages + i * ROW + v
            if read:
                slope = DENSE_WEIGHTS[0] * k[0]
                for j in range(2, 7):
                    slope += DENSE_WEIGHTS[j] * k[j * stride]
                change = trial_state(m)[i * ROW + v] - m.state[i * ROW + v]
                bent = length * k[0] - change
                keep_interpolant(m, i, v, passed, bent, change - length * k[6 * stride] - bent, length * slope)
            commit(m, i, v, passed)
            k[0] = pick(passed, k[6 * stride], k[0])


cdef inline void commit(Machine* m, int i, int v, mask passed) noexcept nogil:
    m.state[i * ROW + v] = pick(passed, trial_state(m)[i * ROW + v], m.state[i * ROW + v])


cdef inline void keep_interpolant(Machine* m, int i, int v, mask passed, vec second, vec third,
                                  vec fourth) noexcept nogil:
    """Of a state over the trial step, given its higher terms."""
    cdef Py_ssize_t stride = m.tape.layout.states * ROW, at = i * ROW + v
    cdef vec* dense = m.ode.dense + at
    dense[0] = pick(passed, m.state[at], dense[0])
    dense[stride] = pick(passed, trial_state(m)[at] - m.state[at], dense[stride])
    dense[2 * stride] = pick(passed, second, dense[2 * stride])
    dense[3 * stride] = pick(passed, third, dense[3 * stride])
    dense[4 * stride] = pick(passed, fourth, dense[4 * stride])


cdef inline vec interpolate(const Machine* m, int i, int v, vec part) noexcept nogil:
    cdef Py_ssize_t stride = m.tape.layout.states * ROW
    cdef const vec* dense = m.ode.dense + i * ROW + v
    cdef vec rest = 1.0 - part
    return dense[0] + part * (dense[stride] + rest * (
        dense[2 * stride] + part * (dense[3 * stride] + rest * dense[4 * stride])))


cdef void read_states(Machine* m) noexcept nogil:
    """Put the states at the walker's time in their registers."""
    cdef Integrator* ode = &m.ode
    cdef vec part
    cdef mask ahead
    cdef int i, v
    for v in range(m.vectors):
        ahead = lt(splat(m.time + tie(m.time)), ode.clock[v])
        part = (m.time - ode.last_start[v]) / ode.last_length[v]
        for i in range(m.tape.layout.states):
            trial_state(m)[i * ROW + v] = pick(ahead, interpolate(m, i, v, part), m.state[i * ROW + v])


cdef void integrate(Machine* m, const vec* barrier) noexcept nogil:
    """Step each draw until it has reached m.target, never crossing its barrier."""
    cdef Integrator* ode = &m.ode
    cdef mask explicit[ROW]
    cdef mask implicit[ROW]
    cdef mask active
    cdef vec near, room
    cdef bint any_explicit, any_implicit
    cdef int v
    while True:
        any_explicit = any_implicit = False
        copy(m.limit, barrier, m.vectors)
        if m.tape.layout.horizons[0] >= 0 or (m.window.open and m.tape.layout.horizons[1] >= 0):
            look_ahead(m, ode.clock, m.window.open, m.limit)
        for v in range(m.vectors):
            near = 1.5e-14 * vmax(vabs(ode.clock[v]), splat(1))
            active = lt(ode.clock[v] + near, vmin(m.target[v], barrier[v])) & eq(m.fault[v], splat(0))
            ode.last_length[v] = only(~(active & eq(ode.attempts[v], splat(0))), ode.last_length[v])
            flag(m, v, active & ~(lt(near, ode.step[v]) & lt(ode.attempts[v], splat(<int>MOST_ATTEMPTS))),
                 SOLVER_FAILED, ode.clock[v])
            room = m.limit[v] - ode.clock[v]
            ode.trial_length[v] = only(active, pick(le(room, 1.1 * ode.step[v]), room, ode.step[v]))
            note_largest(m, v, active)
            # An implicit step costs several explicit ones: it pays only with many still to go.
            ode.stiffness[v] = pick(lt(splat(STIFF / 4), ode.stiffness[v]) & lt(100.0 * ode.step[v], room),
                                    splat(<int>STIFF), ode.stiffness[v])
            implicit[v] = active & le(splat(<int>STIFF), ode.stiffness[v])
            explicit[v] = active & ~implicit[v]
            any_explicit |= some(explicit[v])
            any_implicit |= some(implicit[v])
            ode.outcome[v] = splat(0)
        if not (any_explicit or any_implicit):
            return
        if ode.stale:
            copy_states(m, trial_state(m), m.state)
            derivative(m, 0, ode.stages)
            ode.stale = False
        if any_explicit:
            explicit_step(m, explicit)
            finish_step(m, barrier)
        if any_implicit:
            implicit_step(m, implicit)
            finish_step(m, barrier)


cdef void finish_step(Machine* m, const vec* barrier) noexcept nogil:
    cdef Integrator* ode = &m.ode
    cdef mask arrived
    cdef int v
    if m.window.open:
        expose_step(m)
    for v in range(m.vectors):
        arrived = eq(ode.outcome[v], splat(2))
        ode.outcome[v] = splat(0)
        if some(arrived):
            ode.step[v] = pick(arrived, ode.opening_step[v], ode.step[v])
            arrived &= le(barrier[v], ode.clock[v])  # at a switch of its own, a draw stays as stiff as it was
            ode.attempts[v] = only(~arrived, ode.attempts[v])
            ode.stiffness[v] = only(~arrived, ode.stiffness[v])
            ode.stale = True


cdef inline void copy_states(const Machine* m, vec* target, const vec* source) noexcept nogil:
    cdef int i
    for i in range(m.tape.layout.states):
        copy(target + i * ROW, source + i * ROW, m.vectors)
