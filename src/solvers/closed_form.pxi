# The exact solver for one to three compartments with or without a depot.
#
# The state is held in the modes of eigenmodes.pxi: each decays alone, and the central amount is a sum of positive
# terms. The depot meets each mode through a divided difference.

cdef enum:
    DEPOT = 3  # its place among the modes


cdef int start_modes(Walker* w) except -1 nogil:
    cdef Eigenmodes* modes = &w.modes
    cdef vec* rows = reserve_rows(&w.arena, 29 + 11 * (CACHED_STEPS + 1))
    cdef int i, j
    memset(rows + 23 * ROW, 0, 6 * BLOCK * sizeof(double))
    for i in range(9):
        modes.vector[i] = rows + i * ROW
    for i in range(4):
        modes.rate[i], modes.lifetime[i] = rows + (9 + i) * ROW, rows + (13 + i) * ROW
    for i in range(3):
        modes.size[i] = rows + (17 + i) * ROW
        modes.per_size[i] = rows + (20 + i) * ROW
    for i in range(6):
        modes.kinetics[i] = rows + (23 + i) * ROW
    for j in range(CACHED_STEPS + 1):
        for i in range(4):
            modes.steps[j].kept[i] = rows + (29 + 11 * j + i) * ROW
            modes.steps[j].infused[i] = rows + (33 + 11 * j + i) * ROW
        for i in range(3):
            modes.steps[j].absorbed[i] = rows + (37 + 11 * j + i) * ROW
    return 0


cdef void prepare_step(Walker* w, Step* step, const vec* length, int first, int last) noexcept nogil:
    """Fill vectors first to last of a step."""
    cdef Eigenmodes* modes = &w.modes
    cdef int n = w.tape.layout.compartments, i, j, mode, v
    cdef vec exponents[4]
    cdef vec losses[4]
    cdef vec lost, gap
    cdef vec* kept
    cdef vec* infused
    cdef const vec* rate
    cdef const vec* lifetime
    for i in range(n + w.tape.layout.depot):
        mode = i if i < n else DEPOT
        kept, infused = step.kept[mode], step.infused[mode]
        rate, lifetime = modes.rate[mode], modes.lifetime[mode]
        v = first
        while v + 4 <= last:
            for j in range(4):
                exponents[j] = rate[v + j] * length[v + j]
            decays(exponents, kept + v, losses, 4)
            for j in range(4):
                infused[v + j] = losses[j] * lifetime[v + j]
            v += 4
        for v in range(v, last):
            kept[v] = decay(rate[v] * length[v], &lost)
            infused[v] = lost * lifetime[v]
    if w.tape.layout.depot:
        for i in range(n):
            for v in range(first, last):
                gap = vmax(vabs(modes.rate[i][v] - modes.rate[DEPOT][v]), splat(TINY))
                decay(gap * length[v], &lost)
                step.absorbed[i][v] = vmax(step.kept[i][v], step.kept[DEPOT][v]) * lost / gap


cdef void double_step(const Walker* w, const Step* step, Step* doubled) noexcept nogil:
    """The step of twice the length, which needs no exponentials. The two may be the same."""
    cdef int n = w.tape.layout.compartments, i, mode, v
    cdef vec kept, infused
    for i in range(n if w.tape.layout.depot else 0):
        for v in range(w.vectors):
            doubled.absorbed[i][v] = step.absorbed[i][v] * (step.kept[i][v] + step.kept[DEPOT][v])
    for i in range(n + w.tape.layout.depot):
        mode = i if i < n else DEPOT
        for v in range(w.vectors):
            kept = only(lt(splat(TINY), step.kept[mode][v]), step.kept[mode][v])
            infused = step.infused[mode][v] * (1.0 + kept)
            doubled.infused[mode][v] = infused
            # Near 1, squaring would double the rounding error each time.
            doubled.kept[mode][v] = pick(lt(splat(0.75), kept), 1.0 - w.modes.rate[mode][v] * infused, kept * kept)


cdef Step* step_of(Walker* w, double length) noexcept nogil:
    """The step of one length for all draws. Regular times and doses ask for the same few again."""
    cdef Step* steps = w.modes.steps
    cdef Step* oldest = steps
    cdef double rounding = 4.5e-16 * (fabs(w.time) + length)
    cdef vec lengths[ROW]
    cdef int i
    w.modes.clock += 1
    for i in range(CACHED_STEPS):
        if fabs(steps[i].length - length) <= rounding:
            steps[i].used = w.modes.clock
            return steps + i
        if steps[i].used < oldest.used:
            oldest = steps + i
    oldest.length, oldest.used = length, w.modes.clock
    fill(lengths, length, w.vectors)
    prepare_step(w, oldest, lengths, 0, w.vectors)
    return oldest


cdef Step* step_of_each(Walker* w, const vec* length) noexcept nogil:
    cdef vec first = splat(lane_of(length[0], 0))
    cdef mask same = eq(first, first)
    cdef int v
    for v in range(w.vectors):
        same &= eq(length[v], first)
    if not some(~same):
        return step_of(w, lane_of(first, 0))
    prepare_step(w, w.modes.steps + CACHED_STEPS, length, 0, w.vectors)
    return w.modes.steps + CACHED_STEPS


cdef void take_step(Walker* w, const Step* step, vec* state, int first, int last) noexcept nogil:
    cdef bint depot = w.tape.layout.depot
    cdef const vec* direct = w.inflow + w.tape.layout.central_state * ROW
    cdef const vec* indirect = w.inflow + max(w.tape.layout.depot_state, 0) * ROW
    cdef const vec* ka = w.modes.rate[DEPOT]
    cdef vec* gut = state + DEPOT * ROW
    cdef vec* y
    cdef const vec* share
    cdef const vec* kept
    cdef const vec* infused
    cdef const vec* absorbed
    cdef int i, v
    for i in range(w.tape.layout.compartments):
        y, share = state + i * ROW, w.modes.vector[i]
        kept, infused, absorbed = step.kept[i], step.infused[i], step.absorbed[i]
        if depot:
            for v in range(first, last):
                y[v] = y[v] * kept[v] + share[v] * (
                    direct[v] * infused[v] + ka[v] * gut[v] * absorbed[v]
                    + indirect[v] * (infused[v] - absorbed[v]))
        elif w.infusing:
            for v in range(first, last):
                y[v] = y[v] * kept[v] + share[v] * direct[v] * infused[v]
        else:
            for v in range(first, last):
                y[v] *= kept[v]
    if depot:
        for v in range(first, last):
            gut[v] = gut[v] * step.kept[DEPOT][v] + indirect[v] * step.infused[DEPOT][v]


cdef void step_modes(Walker* w, double length) noexcept nogil:
    take_step(w, step_of(w, length), w.state, 0, w.vectors)


cdef int move_modes(Walker* w, const vec* barrier) except -1 nogil:
    cdef vec length[ROW]
    cdef int v
    if w.window.open:
        move_in_spans(w, span_by_modes)
        return 0
    for v in range(w.vectors):
        length[v] = w.goal[v] - w.now[v]
    take_step(w, step_of_each(w, length), w.state, 0, w.vectors)
    return 0


cdef void empty_modes(Walker* w) noexcept nogil:
    cdef int i
    for i in range(4):
        fill(w.state + i * ROW, 0, w.vectors)


cdef inline vec central_amount(const Walker* w, const vec* state, int v) noexcept nogil:
    cdef vec amount = w.modes.vector[0][v] * state[v]
    cdef int i
    for i in range(1, w.tape.layout.compartments):
        amount += w.modes.vector[i][v] * state[i * ROW + v]
    return vmax(splat(0), amount)  # a change of modes can leave rounding error below zero


cdef void read_central(Walker* w) noexcept nogil:
    cdef vec* central = register_row(w, FIRST_STATE_REGISTER + w.tape.layout.central_state)
    cdef int v
    for v in range(w.vectors):
        central[v] = central_amount(w, w.state, v)


cdef inline void find_scale(Walker* w, int output) noexcept nogil:
    """The output for a unit central amount, which is all there is to know of one that is proportional."""
    if w.scaled_output != output:
        w.scaled_output = output
        fill(register_row(w, FIRST_STATE_REGISTER + w.tape.layout.central_state), 1, w.vectors)
        run(w, OUTPUT_STAGE)
        copy(w.scale, register_row(w, w.tape.outputs[output].value), w.vectors)


cdef inline bint scale_modes(const Walker* w, int n, vec* dest) noexcept nogil:
    cdef vec value, poison = splat(0)
    cdef int i, v
    for v in range(ROW):
        value = w.modes.vector[0][v] * w.state[v]
        for i in range(1, n):
            value += w.modes.vector[i][v] * w.state[i * ROW + v]
        value = w.scale[v] * vmax(splat(0), value)
        poison += value
        dest[v] = value
    return not some(~is_finite(poison))


cdef bint write_scaled(Walker* w, int output, vec* dest) noexcept nogil:
    """A whole row of a proportional output in one pass. False if some value is not finite."""
    cdef int n = w.tape.layout.compartments
    find_scale(w, output)
    if n == 1:  # constant sizes let the compiler unroll
        return scale_modes(w, 1, dest)
    if n == 2:
        return scale_modes(w, 2, dest)
    return scale_modes(w, 3, dest)


cdef void add_to_modes(Walker* w, int state, int v, vec amount) noexcept nogil:
    cdef int i
    if state == w.tape.layout.depot_state:
        w.state[DEPOT * ROW + v] += amount
    else:
        for i in range(w.tape.layout.compartments):
            w.state[i * ROW + v] += w.modes.vector[i][v] * amount


cdef int repeat_for_ever(Walker* w, const Cycle* cycle) except -1 nogil:
    """From the state that one interval builds from nothing, the state that endless intervals build."""
    cdef double interval = cycle.interval
    cdef Eigenmodes* modes = &w.modes
    cdef vec carried, clearance
    cdef int i, v
    run_cycle(w, cycle)
    cdef const Step* step = step_of(w, interval)
    for v in range(w.vectors):
        clearance = register_row(w, w.tape.layout.kinetics[0])[v]
        flag_fault(w, v, le(clearance, splat(0)), NO_STEADY_STATE, splat(w.tape.layout.central_state))
        carried = splat(0)
        if w.tape.layout.depot:
            # A depot that would need a billion intervals to fill has no steady state that rounding leaves intact.
            flag_fault(w, v, lt(splat(0), w.state[DEPOT * ROW + v]) & lt(modes.rate[DEPOT][v], splat(1e-9 / interval)),
                       NO_STEADY_STATE, splat(w.tape.layout.depot_state))
            carried = w.state[DEPOT * ROW + v] / step.infused[DEPOT][v]
            w.state[DEPOT * ROW + v] = carried * modes.lifetime[DEPOT][v]
        for i in range(w.tape.layout.compartments):
            if w.tape.layout.depot:
                w.state[i * ROW + v] += modes.vector[i][v] * carried * step.absorbed[i][v]
            w.state[i * ROW + v] *= modes.lifetime[i][v] / step.infused[i][v]
    return 0
