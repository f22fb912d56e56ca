# Exposure over a window: area, true peak and trough, and time above a threshold.
#
# Each solver hands over smooth pieces that it can evaluate anywhere. A piece is split where its slope
# changes sign, and each monotone part crosses the threshold at most once. An output that is not
# proportional to the states can have any shape, so its pieces are first halved until Simpson's rule fits.

cdef enum:
    AREA, PEAK, TROUGH, TIME_ABOVE

cdef struct Piece:
    Walker* walker
    int v
    vec start, length
    vec differences[5]  # for an integrated step: Newton's form of the output at LOBATTO_NODES

cdef struct Reading:
    vec value, slope
    vec branch, receding  # which conditions hold, and the relative change in their margin over a nudge
    double part  # of the way through its piece

cdef double[5] LOBATTO_NODES = [0, 0.17267316464601143, 0.5, 0.8273268353539885, 1]
cdef double[5] LOBATTO_WEIGHTS = [1 / 20., 49 / 180., 16 / 45., 49 / 180., 1 / 20.]


cdef inline bint seeks_extremes(const Walker* w) noexcept nogil:
    return w.window.peak or w.window.trough


cdef inline vec output_of(Walker* w, int v, vec time) noexcept nogil:
    """The window's output, from the states in their registers."""
    set_time(w, v, time)
    run_part(w, OUTPUT_STAGE, v, 1, NULL)
    return register_row(w, w.tape.outputs[w.window.output].value)[v]


cdef inline vec nudge_at(vec part) noexcept nogil:
    """A small part of a piece, towards its middle, over which to take a slope."""
    return pick(lt(part, splat(0.5)), splat(1e-6), splat(-1e-6))


cdef inline vec closed_value(const Piece* piece, const vec* state, vec part, vec* slope) noexcept nogil:
    cdef Walker* w = piece.walker
    cdef bint depot = w.tape.layout.depot
    cdef int v = piece.v
    cdef vec change = w.inflow[w.tape.layout.central_state * ROW + v]
    cdef vec central = central_amount(w, state, v), time, nudge, nudged, value
    cdef vec* amount = register_row(w, FIRST_STATE_REGISTER + w.tape.layout.central_state) + v
    cdef int i
    if depot:
        change += w.modes.rate[DEPOT][v] * state[DEPOT * ROW + v]
    for i in range(w.tape.layout.compartments):
        change -= w.modes.vector[i][v] * w.modes.rate[i][v] * state[i * ROW + v]
    if w.window.proportional:
        slope[0] = w.scale[v] * change
        return w.scale[v] * central
    time = time_inside(piece.start, piece.length, part)
    nudge = nudge_at(part) * piece.length
    if not seeks_extremes(w):
        amount[0], slope[0] = central, splat(0)
        return output_of(w, v, time)
    amount[0] = vmax(central + nudge * change, splat(0))
    nudged = output_of(w, v, time + nudge)
    amount[0] = central
    value = output_of(w, v, time)
    slope[0] = (nudged - value) * nudge_at(part)
    return value


cdef inline vec integrated_value(const Piece* piece, vec part) noexcept nogil:
    cdef Walker* w = piece.walker
    cdef int i
    for i in range(w.tape.layout.states):
        trial_state(w)[i * ROW + piece.v] = interpolate(w, i, piece.v, part)
    return output_of(w, piece.v, time_inside(piece.start, piece.length, part))


cdef inline vec output_at(const Piece* piece, vec part, vec* slope) noexcept nogil:
    """The output a fraction `part` of the way through a piece, and a positive multiple of its slope."""
    return piece.walker.engine.output_at(piece, part, slope)


cdef vec closed_output_at(const Piece* piece, vec part, vec* slope) noexcept nogil:
    cdef Walker* w = piece.walker
    cdef vec state[4 * ROW]
    cdef vec length[ROW]
    cdef int i, v = piece.v
    for i in range(4):
        state[i * ROW + v] = w.window.saved[i * ROW + v]
    length[v] = part * piece.length
    prepare_step(w, w.modes.steps + CACHED_STEPS, length, v, v + 1)
    take_step(w, w.modes.steps + CACHED_STEPS, state, v, v + 1)
    return closed_value(piece, state, part, slope)


cdef vec matrix_value(const Piece* piece, const vec* x, vec part, vec* slope) noexcept nogil:
    cdef Walker* w = piece.walker
    cdef Propagator* p = &w.propagator
    cdef int n = w.tape.layout.states, v = piece.v, i
    cdef vec* amounts = register_row(w, FIRST_STATE_REGISTER) + v
    cdef vec time, nudge, nudged, value
    for i in range(n):
        p.change[i] = rate_of_change(w, v, i, x) + p.forcing[i]
    if w.window.proportional:  # it is the rate of change of its area
        slope[0] = rate_of_change(w, v, n + w.window.output, p.change)
        return rate_of_change(w, v, n + w.window.output, x)
    time = time_inside(piece.start, piece.length, part)
    nudge = nudge_at(part) * piece.length
    for i in range(n):
        amounts[i * ROW] = x[i] + nudge * p.change[i]
    nudged = output_of(w, v, time + nudge)
    for i in range(n):
        amounts[i * ROW] = x[i]
    value = output_of(w, v, time)
    slope[0] = (nudged - value) * nudge_at(part)
    return value


cdef vec matrix_output_at(const Piece* piece, vec part, vec* slope) noexcept nogil:
    cdef Propagator* p = &piece.walker.propagator
    copy(p.inside, p.piece_start, p.size)
    propagate(piece.walker, piece.v, p.inside, only(is_finite(part), part * piece.length))
    return matrix_value(piece, p.inside, part, slope)


cdef vec integrated_output_at(const Piece* piece, vec part, vec* slope) noexcept nogil:
    cdef Walker* w = piece.walker
    cdef vec value, nudged
    cdef int i
    if not w.window.proportional:
        nudged = integrated_value(piece, part + nudge_at(part))
        value = integrated_value(piece, part)
        slope[0] = (nudged - value) * nudge_at(part)
        return value
    value = piece.differences[4]
    slope[0] = splat(0)
    for i in range(3, -1, -1):
        slope[0] = slope[0] * (part - LOBATTO_NODES[i]) + value
        value = value * (part - LOBATTO_NODES[i]) + piece.differences[i]
    return value


cdef inline vec excess(const Piece* piece, vec part, bint of_slope) noexcept nogil:
    cdef vec slope, value = output_at(piece, part, &slope)
    return slope if of_slope else value - piece.walker.window.threshold[piece.v]


cdef vec find_root(const Piece* piece, mask wanted, bint of_slope, vec low, vec high, vec at_low,
                   vec at_high) noexcept nogil:
    """Ridders' method, which is exact on a line times an exponential and at worst bisects."""
    cdef vec sign = pick(lt(splat(0), at_low), splat(1), splat(-1)), root = low
    cdef vec middle, at_middle, guess, at_guess
    cdef vec near = splat(1e-7 if of_slope else 1e-10)  # at an extreme, the error in the value is its square
    cdef mask beyond, settled
    cdef int _
    at_low *= sign
    at_high *= sign
    for _ in range(60):
        middle = 0.5 * (low + high)
        at_middle = sign * excess(piece, middle, of_slope)
        guess = (middle - low) * at_middle / vsqrt(at_middle * at_middle - at_low * at_high)
        guess = middle + only(is_finite(guess), guess)
        at_guess = sign * excess(piece, guess, of_slope)
        settled = (le(vabs(guess - root), near) & lt(at_high, splat(0))) | le(high - low, near)
        root = pick(wanted, guess, root)
        wanted &= ~settled
        if not some(wanted):
            break
        beyond = lt(splat(0), at_middle)
        low = pick(beyond, middle, low)
        at_low = pick(beyond, at_middle, at_low)
        high = pick(beyond, high, middle)
        at_high = pick(beyond, at_high, at_middle)
        beyond = lt(splat(0), at_guess)
        low = pick(beyond, guess, low)
        at_low = pick(beyond, at_guess, at_low)
        high = pick(beyond, high, guess)
        at_high = pick(beyond, at_high, at_guess)
    return root


cdef inline vec part_above(const Piece* piece, mask active, vec low, vec high, vec at_low,
                           vec at_high) noexcept nogil:
    cdef vec threshold = piece.walker.window.threshold[piece.v], crossing = low
    cdef mask starts = lt(threshold, at_low), ends = lt(threshold, at_high)
    if some(active & (starts ^ ends)):
        crossing = find_root(piece, active & (starts ^ ends), False, low, high, at_low - threshold, at_high - threshold)
    return only(starts, crossing - low) + only(ends, high - crossing)


cdef inline void scan_part(const Piece* piece, mask active, const Reading* first, const Reading* last) noexcept nogil:
    """Account for the extremes and the time above between two readings, where the output turns at most once."""
    cdef vec* sums = piece.walker.window.sums + piece.v
    cdef vec zero = splat(0), low = splat(first.part), high = splat(last.part), turn = high, at_turn = last.value, slope
    cdef mask turning = lt(zero, zero)
    if piece.walker.window.peak:
        turning |= active & lt(zero, first.slope) & le(last.slope, zero)
    if piece.walker.window.trough:
        turning |= active & lt(first.slope, zero) & lt(zero, last.slope)
    if some(turning):
        turn = pick(turning, find_root(piece, turning, True, low, high, first.slope, last.slope), high)
        at_turn = pick(turning, output_at(piece, turn, &slope), last.value)
    sums[PEAK * ROW] = pick(
        active, vmax(vmax(first.value, last.value), vmax(at_turn, sums[PEAK * ROW])), sums[PEAK * ROW])
    sums[TROUGH * ROW] = pick(
        active, vmin(vmin(first.value, last.value), vmin(at_turn, sums[TROUGH * ROW])), sums[TROUGH * ROW])
    sums[TIME_ABOVE * ROW] += only(active, piece.length * (
        part_above(piece, active, low, turn, first.value, at_turn)
        + part_above(piece, turning, turn, high, at_turn, last.value)))


cdef inline vec closed_area(const Walker* w, const Step* step, vec length, int v) noexcept nogil:
    cdef bint depot = w.tape.layout.depot
    cdef vec area = splat(0), x, ramp, added, arrived, waited
    cdef int i
    for i in range(w.tape.layout.compartments):
        # The integral of `infused`; its series takes over where the difference would lose 3 digits.
        x = w.modes.rate[i][v] * length
        ramp = pick(lt(x, splat(1e-3)), length * length * (0.5 - x * (1 / 6. - x * (1 / 24. - x * (1 / 120.)))),
                    (length - step.infused[i][v]) * w.modes.lifetime[i][v])
        added = w.inflow[w.tape.layout.central_state * ROW + v] * ramp
        if depot:
            arrived = step.infused[i][v] - step.absorbed[i][v]
            added += w.state[DEPOT * ROW + v] * arrived
            # The integral of `absorbed`, by dividing by the faster of its two rates.
            waited = pick(lt(w.modes.rate[DEPOT][v], w.modes.rate[i][v]),
                          (step.infused[DEPOT][v] - step.absorbed[i][v]) * w.modes.lifetime[i][v],
                          arrived * w.modes.lifetime[DEPOT][v])
            added += only(lt(splat(1e-9), w.modes.rate[DEPOT][v] * length),
                          w.inflow[w.tape.layout.depot_state * ROW + v] * (ramp - waited))
        area += w.modes.vector[i][v] * (w.state[i * ROW + v] * step.infused[i][v] + w.modes.vector[i][v] * added)
    return area * w.scale[v]


cdef inline void take_reading(const Piece* piece, double part, Reading* reading) noexcept nogil:
    cdef Walker* w = piece.walker
    cdef const Output* output = w.tape.outputs + w.window.output
    cdef vec margin, unused, nudge = nudge_at(splat(part))
    reading.part = part
    reading.branch = splat(0)
    reading.receding = splat(0)
    reading.value = output_at(piece, splat(part), &reading.slope)
    if output.branch >= 0:
        reading.branch = register_row(w, output.branch)[piece.v]
        margin = register_row(w, output.margin)[piece.v]
        output_at(piece, part + nudge, &unused)
        reading.receding = (register_row(w, output.margin)[piece.v] - margin) / (margin * nudge)


cdef inline mask may_switch(const Reading* first, const Reading* last) noexcept nogil:
    """Whether a condition differs at two readings, or comes nearest to switching between them."""
    cdef vec clearly = splat(1e-6)  # far above what rounding does to a nudge
    return lt(splat(0), vabs(last.branch - first.branch)) | (lt(first.receding, -clearly) & lt(clearly, last.receding))


cdef void refine(const Piece* piece, mask active, const Reading* first, const Reading* middle,
                 const Reading* last) noexcept nogil:
    """Account for a part of a piece, halving it until its area is exact and no condition switches inside it."""
    cdef Walker* w = piece.walker
    cdef vec* area = w.window.sums + AREA * ROW + piece.v
    cdef double width = last.part - first.part
    cdef double tolerance = max(0.1 * w.tape.layout.rtol, 1e-8) if w.engine.adaptive else 1e-8
    cdef double finest = 0.01 if w.engine.adaptive else 3e-4  # or mere rounding error would be halved for ever
    cdef Reading left, right
    take_reading(piece, first.part + 0.25 * width, &left)
    take_reading(piece, first.part + 0.75 * width, &right)
    cdef vec ends = first.value + last.value
    cdef vec fine = (ends + 2.0 * middle.value + 4.0 * (left.value + right.value)) * (1 / 12.)
    cdef vec error = (fine - (ends + 4.0 * middle.value) * (1 / 6.)) * (1 / 15.)
    cdef mask rough = (may_switch(first, &left) | may_switch(&left, middle)
                       | may_switch(middle, &right) | may_switch(&right, last))
    if width > finest:
        rough |= lt(tolerance * (vabs(fine) + vabs(area[0]) / piece.length) + TINY, vabs(error) * width)
    rough &= active
    if width > 1e-8 and some(rough):
        refine(piece, rough, first, &left, middle)
        refine(piece, rough, middle, &right, last)
        active &= ~rough
    if some(active):
        area[0] += only(active, (fine + error) * width * piece.length)
        scan_part(piece, active, first, &left)
        scan_part(piece, active, &left, middle)
        scan_part(piece, active, middle, &right)
        scan_part(piece, active, &right, last)


cdef void account_for_any_shape(const Piece* piece, mask active) noexcept nogil:
    cdef Reading first, middle, last
    if some(active):
        take_reading(piece, 0, &first)
        take_reading(piece, 0.5, &middle)
        take_reading(piece, 1, &last)
        refine(piece, active & eq(piece.walker.fault[piece.v], splat(0)), &first, &middle, &last)


cdef void exact_exposure(Walker* w, void (*span)(Walker*, const vec*) noexcept nogil) noexcept nogil:
    """Take an exact solver from w.now to w.goal inside the window. `span` moves it on by some lengths."""
    cdef vec length[ROW]
    cdef bint arrived
    cdef int _, v
    for _ in range(<int>MOST_ATTEMPTS):
        copy(w.limit, w.goal, w.vectors)
        if w.tape.layout.horizons[1] >= 0:
            look_ahead(w, w.now, True, w.limit)
        arrived = True
        for v in range(w.vectors):
            length[v] = w.limit[v] - w.now[v]
            arrived &= not some(lt(w.limit[v], w.goal[v]))
        span(w, length)
        if arrived:
            return
        copy(w.now, w.limit, w.vectors)
    for v in range(w.vectors):
        flag_fault(w, v, lt(w.now[v], w.goal[v]), SOLVER_FAILED, w.now[v])


cdef int pieces_needed(const Walker* w, const vec* whole) noexcept nogil:
    """Two exponentials turn at most once. Otherwise pieces double in length from well below the fastest half-life."""
    cdef vec fastest, reach = splat(0)
    cdef int pieces = 9, i, v
    if w.window.proportional and (w.tape.layout.compartments + w.tape.layout.depot <= 2 or not seeks_extremes(w)):
        return 1
    for v in range(w.vectors):
        fastest = w.modes.rate[DEPOT][v] if w.tape.layout.depot else splat(0)
        for i in range(w.tape.layout.compartments):
            fastest = vmax(w.modes.rate[i][v], fastest)
        reach = vmax(fastest * whole[v], reach)
    while pieces < 30 and highest(reach) > 0.5 * (1 << (pieces - 1)):
        pieces += 1
    return pieces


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


cdef void span_by_modes(Walker* w, const vec* whole) noexcept nogil:
    cdef int pieces = pieces_needed(w, whole), p, i, v
    cdef vec length[ROW]
    cdef vec rows[11 * ROW]
    cdef Reading first, last
    cdef const Step* step
    cdef Step doubled
    cdef Piece piece
    piece.walker, first.part, last.part = w, 0, 1
    for i in range(4):
        doubled.kept[i], doubled.infused[i] = rows + i * ROW, rows + (4 + i) * ROW
    for i in range(3):
        doubled.absorbed[i] = rows + (8 + i) * ROW
    find_scale(w, w.window.output)
    for v in range(w.vectors):
        length[v] = whole[v] * (1.0 / (1 << (pieces - 1)))
    for p in range(pieces):
        step = step_of_each(w, length) if p < 2 else &doubled
        if p > 1:
            for v in range(w.vectors):
                length[v] *= 2.0
        if w.window.proportional and w.window.area:
            for v in range(w.vectors):
                w.window.sums[AREA * ROW + v] += closed_area(w, step, length[v], v)
        for i in range(4):
            copy(w.window.saved + i * ROW, w.state + i * ROW, w.vectors)
        take_step(w, step, w.state, 0, w.vectors)
        if 0 < p < pieces - 1:
            double_step(w, step, &doubled)
        if w.window.proportional and not seeks_extremes(w):
            continue
        for v in range(w.vectors):
            piece.v = v
            piece.length = length[v]
            piece.start = w.now[v] + length[v] * <double>(p > 0)
            if w.window.proportional:
                first.value = closed_value(&piece, w.window.saved, splat(0), &first.slope)
                last.value = closed_value(&piece, w.state, splat(1), &last.slope)
                scan_part(&piece, lt(splat(0), length[v]), &first, &last)
            else:
                account_for_any_shape(&piece, lt(splat(0), length[v]))


cdef void span_by_matrix(Walker* w, const vec* whole) noexcept nogil:
    """Pieces grow with the time gone by, as the faster modes die out; an oscillation that may last keeps them short."""
    cdef Propagator* p = &w.propagator
    cdef int area = w.tape.layout.states + w.window.output, v
    cdef int per_doubling = 8 if w.window.proportional else 1  # any other output has its pieces halved as needed
    cdef double gone, length, longest
    cdef Reading first, last
    cdef mask active
    cdef Piece piece
    piece.walker, first.part, last.part = w, 0, 1
    for v in range(w.vectors):
        take_up(w, v)
        piece.v, gone, length = v, 0, 4 * p.shortest[v]
        longest = highest(whole[v]) / <int>MOST_ATTEMPTS if p.swings[v] else INFINITY
        while True:
            active = lt(splat(gone), whole[v]) & eq(w.fault[v], splat(0))
            if not some(active):
                break
            piece.start = w.now[v] + gone
            piece.length = only(active, vmin(whole[v] - gone, splat(length)))
            p.amounts[area] = splat(0)
            copy(p.piece_start, p.amounts, p.size)
            propagate(w, v, p.amounts, piece.length)
            if w.window.proportional:
                w.window.sums[AREA * ROW + v] += p.amounts[area]
                first.value = matrix_value(&piece, p.piece_start, splat(0), &first.slope)
                last.value = matrix_value(&piece, p.amounts, splat(1), &last.slope)
                scan_part(&piece, active, &first, &last)
            else:
                account_for_any_shape(&piece, active)
            gone += length
            if gone >= 2 * per_doubling * length and length < longest:
                length *= 2
        put_down(w, v)


cdef void step_exposure(Walker* w) noexcept nogil:
    """Account for the step that the integrator has just taken inside the window."""
    cdef const Output* output = w.tape.outputs + w.window.output
    cdef vec values[5 * ROW]
    cdef vec area
    cdef Reading first, last
    cdef mask passed
    cdef Piece piece
    cdef int node, i, v
    piece.walker = w
    w.window.proportional = output.proportional or (w.flat and output.proportional_if_flat)
    if not w.window.proportional:
        for v in range(w.vectors):
            piece.v = v
            piece.start = w.ode.last_start[v]
            piece.length = w.ode.last_length[v]
            account_for_any_shape(&piece, w.ode.passed[v])
        return
    for node in range(5):
        for v in range(w.vectors):
            for i in range(w.tape.layout.states):
                trial_state(w)[i * ROW + v] = interpolate(w, i, v, splat(LOBATTO_NODES[node]))
        run(w, OUTPUT_STAGE)
        copy(values + node * ROW, register_row(w, output.value), w.vectors)
    for v in range(w.vectors):
        passed = w.ode.passed[v]
        piece.v = v
        piece.length = w.ode.last_length[v]
        area = splat(0)
        for node in range(5):
            piece.differences[node] = values[node * ROW + v]
            area += LOBATTO_WEIGHTS[node] * values[node * ROW + v]
        w.window.sums[AREA * ROW + v] += only(passed, area * piece.length)
        for i in range(1, 5):
            for node in range(4, i - 1, -1):
                piece.differences[node] = (piece.differences[node] - piece.differences[node - 1]) * (
                    1 / (LOBATTO_NODES[node] - LOBATTO_NODES[node - i]))
        first.part, last.part = 0, 1
        first.value = output_at(&piece, splat(0), &first.slope)
        last.value = output_at(&piece, splat(1), &last.slope)
        scan_part(&piece, passed, &first, &last)


cdef void open_window(Walker* w, int output, int left_out) noexcept nogil:
    w.window.open, w.window.output = True, output
    w.window.area = not left_out & (1 << AREA)
    w.window.peak = not left_out & (1 << PEAK)
    w.window.trough = not left_out & (1 << TROUGH)
    w.window.proportional = w.tape.outputs[output].proportional
    fill(w.window.sums + AREA * ROW, 0, w.vectors)
    fill(w.window.sums + PEAK * ROW, -INFINITY if w.window.peak else 0, w.vectors)
    fill(w.window.sums + TROUGH * ROW, INFINITY, w.vectors)
    fill(w.window.sums + TIME_ABOVE * ROW, 0, w.vectors)


cdef void close_window(Walker* w, double* values, Py_ssize_t stride) noexcept nogil:
    """Only the wanted exposures are stored."""
    cdef const vec* sums = w.window.sums
    cdef bint[EXPOSURES] wanted = [w.window.area, w.window.peak, w.window.trough, w.window.peak and w.window.trough]
    cdef int i
    w.window.open = False
    for i in range(w.vectors):
        flag_fault(w, i, ~is_finite(sums[AREA * ROW + i] + sums[PEAK * ROW + i]), NO_EXPOSURE, sums[AREA * ROW + i])
    for i in range(EXPOSURES):
        if wanted[i]:
            store_row(values + i * stride, sums + i * ROW, w.draws)
