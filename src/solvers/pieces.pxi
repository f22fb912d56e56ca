# How each solver cuts a window into smooth pieces, and reads the output inside one, for simulation/exposure.pxi.

cdef enum:
    PARTS_OF_A_PIECE = 4  # of one that a series covers, in each of which an output turns at most once

cdef double[5] LOBATTO_NODES = [0, 0.17267316464601143, 0.5, 0.8273268353539885, 1]
cdef double[5] LOBATTO_WEIGHTS = [1 / 20., 49 / 180., 16 / 45., 49 / 180., 1 / 20.]


cdef inline bint seeks_extremes(const Walker* w) noexcept nogil:
    return w.window.peak or w.window.trough


cdef inline vec output_of(Walker* w, int v, vec time) noexcept nogil:
    """The window's output, from the states in their registers."""
    set_time(w, v, time)
    run_part(w, OUTPUT_STAGE, v, 1, NULL)
    return register_row(w, w.tape.outputs[w.window.output].value)[v]


cdef void move_in_spans(Walker* w, void (*span)(Walker*, const vec*) noexcept nogil) noexcept nogil:
    """Take an exact solver from w.now to w.goal, stopping where the time switches a feed or a window's output.

    `span` moves it on by some lengths.
    """
    cdef vec length[ROW]
    cdef bint arrived
    cdef int _, v
    for _ in range(<int>MOST_ATTEMPTS):
        copy(w.limit, w.goal, w.vectors)
        if w.tape.layout.horizons[0] >= 0 or (w.window.open and w.tape.layout.horizons[1] >= 0):
            look_ahead(w, w.now, w.window.open, w.limit)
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


cdef inline vec central_and_change(const Walker* w, const vec* state, int v, vec* change) noexcept nogil:
    """Return the central amount of some modes, and put its rate of change in `change`."""
    cdef vec rate = w.inflow[w.tape.layout.central_state * ROW + v]
    cdef int i
    if w.tape.layout.depot:
        rate += w.modes.rate[DEPOT][v] * state[DEPOT * ROW + v]
    for i in range(w.tape.layout.compartments):
        rate -= w.modes.vector[i][v] * w.modes.rate[i][v] * state[i * ROW + v]
    change[0] = rate
    return central_amount(w, state, v)


cdef inline vec proportional_value(const Walker* w, const vec* state, int v, vec* slope) noexcept nogil:
    cdef vec central = central_and_change(w, state, v, slope)
    slope[0] *= w.scale[v]
    return w.scale[v] * central


cdef inline vec closed_value(const Piece* piece, const vec* state, vec part, vec* slope) noexcept nogil:
    cdef Walker* w = piece.walker
    cdef int v = piece.v
    cdef vec central, change, time, nudge, nudged, value
    cdef vec* amount = register_row(w, FIRST_STATE_REGISTER + w.tape.layout.central_state) + v
    if w.window.proportional:
        return proportional_value(w, state, v, slope)
    central = central_and_change(w, state, v, &change)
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
                first.value = proportional_value(w, w.window.saved, v, &first.slope)
                last.value = proportional_value(w, w.state, v, &last.slope)
                scan_part(&piece, lt(splat(0), length[v]), &first, &last)
            else:
                account_for_any_shape(&piece, lt(splat(0), length[v]))


cdef vec matrix_value(const Piece* piece, const vec* x, vec part, vec* slope) noexcept nogil:
    cdef Walker* w = piece.walker
    cdef Propagator* p = &w.propagator
    cdef int n = w.tape.layout.states, v = piece.v, i
    cdef vec* amounts = register_row(w, FIRST_STATE_REGISTER) + v
    cdef vec time, nudge, nudged, value
    for i in range(n):
        p.change[i] = rate_of_change(w, v, i, x) + p.forcing[i]
    for i in range(p.feeds.count):
        p.change[p.feeds.states[i]] += value_and_slope(
            p.feeds.powers + i * FEED_NODES, 1, FEED_NODES, (p.feeds.offset + part * piece.length) * p.feeds.per_length,
            slope)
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
    cdef Walker* w = piece.walker
    cdef Propagator* p = &w.propagator
    cdef int i
    if not piece.has_series:
        copy(p.inside, p.piece_start, p.size)
        propagate(w, piece.v, p.inside, only(is_finite(part), part * piece.length))
    elif w.window.proportional:
        return value_and_slope(p.output_terms, 1, p.long_count, part, slope)
    else:
        for i in range(w.tape.layout.states):
            p.inside[i] = value_and_slope(p.long_terms + i, p.size, p.long_count, part, slope)
    return matrix_value(piece, p.inside, part, slope)


cdef void account_by_series(Piece* piece, mask active, vec length) noexcept nogil:
    """Move the amounts over a piece no longer than LONG_RUNG. The terms of its series give every reading inside."""
    cdef Walker* w = piece.walker
    cdef Propagator* p = &w.propagator
    cdef int area = w.tape.layout.states + w.window.output, i
    cdef Reading first, last
    piece.has_series, piece.length = True, only(active, length)
    expand_feeds(&p.feeds, p.feeds.offset, piece.length)
    add_long_series(w, piece.v, p.amounts, p.is_forced, piece.length, p.size)
    if not w.window.proportional:
        account_for_any_shape(piece, active)
        return
    for i in range(p.long_count):
        p.output_terms[i] = rate_of_change(w, piece.v, area, p.long_terms + i * p.size)
    for i in range(PARTS_OF_A_PIECE + 1):
        last.part = i / <double>PARTS_OF_A_PIECE
        last.value = output_at(piece, splat(last.part), &last.slope)
        if i:
            scan_part(piece, active, &first, &last)
        first = last


cdef void account_by_ladder(Piece* piece, mask active, vec length) noexcept nogil:
    """Move the amounts over a piece of any length. Each reading inside takes a step of its own."""
    cdef Walker* w = piece.walker
    cdef Propagator* p = &w.propagator
    cdef Reading first, last
    piece.has_series, piece.length = False, only(active, length)
    copy(p.piece_start, p.amounts, p.size)
    propagate(w, piece.v, p.amounts, piece.length)
    if not w.window.proportional:
        account_for_any_shape(piece, active)
    elif seeks_extremes(w):
        first.part, last.part = 0, 1
        first.value = matrix_value(piece, p.piece_start, splat(0), &first.slope)
        last.value = matrix_value(piece, p.amounts, splat(1), &last.slope)
        scan_part(piece, active, &first, &last)


cdef void scan_by_matrix(Walker* w, int v, vec since, vec whole) noexcept nogil:
    """Move the vector in hand on by `whole`, from a time `since` after the start of a span.

    Pieces start as long as one series can reach, and grow with the time gone by, as the faster modes die out.
    An oscillation that may last keeps them short, and so do feeds, whose polynomial may turn several times.
    """
    cdef Propagator* p = &w.propagator
    cdef int area = w.tape.layout.states + w.window.output
    cdef bint only_area = w.window.proportional and not seeks_extremes(w)
    cdef double per_doubling = 8 if w.window.proportional else 1  # any other output has its pieces halved as needed
    cdef vec unit = p.shortest[v] * <double>(1 << LONG_RUNG), gone = splat(0), grown = unit, length
    cdef vec longest = pick(p.swings[v], whole * (1.0 / <int>MOST_ATTEMPTS), splat(INFINITY))
    cdef mask active, by_series
    cdef Piece piece
    piece.walker, piece.v = w, v
    if p.feeds.count and w.window.proportional:
        longest = vmin(whole * (0.5 / PARTS_OF_A_PIECE), longest)
    while True:
        active = lt(gone, whole) & eq(w.fault[v], splat(0))
        if not some(active):
            return
        while some(active & le(2 * per_doubling * grown, since + gone) & lt(grown, longest)):
            grown = pick(le(2 * per_doubling * grown, since + gone) & lt(grown, longest), 2.0 * grown, grown)
        length = whole if only_area else vmin(whole - gone, grown)
        by_series = active & le(length, splat(0) if only_area else unit)
        piece.start = w.now[v] + since + gone
        p.amounts[area] = splat(0)
        p.feeds.offset = only(active, gone)
        if some(by_series):
            account_by_series(&piece, by_series, length)
        if some(active & ~by_series):
            account_by_ladder(&piece, active & ~by_series, length)
        if w.window.proportional:
            w.window.sums[AREA * ROW + v] += p.amounts[area]
        gone += whole if only_area else grown


cdef void span_by_matrix(Walker* w, const vec* whole) noexcept nogil:
    cdef int v
    for v in range(w.vectors):
        take_up(w, v)
        scan_by_matrix(w, v, splat(0), whole[v])
        put_down(w, v)


cdef inline vec integrated_value(const Piece* piece, vec part) noexcept nogil:
    cdef Walker* w = piece.walker
    cdef int i
    for i in range(w.tape.layout.states):
        trial_state(w)[i * ROW + piece.v] = interpolate(w, i, piece.v, part)
    return output_of(w, piece.v, time_inside(piece.start, piece.length, part))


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
        piece.start = w.ode.last_start[v]
        piece.length = w.ode.last_length[v]
        area = splat(0)
        for node in range(5):
            piece.differences[node] = values[node * ROW + v]
            area += LOBATTO_WEIGHTS[node] * values[node * ROW + v]
        w.window.sums[AREA * ROW + v] += only(passed, area * piece.length)
        to_newton_form(piece.differences, LOBATTO_NODES, 5)
        first.part, last.part = 0, 1
        first.value = output_at(&piece, splat(0), &first.slope)
        last.value = output_at(&piece, splat(1), &last.slope)
        scan_part(&piece, passed, &first, &last)
