# Feeds: the terms of linear equations that follow the time or the doses, and no state. Only they are integrated.
#
# Each draw cuts its way into panels. On a panel a feed is read at Radau's nodes and replaced by the polynomial
# through those readings, for which responses.pxi is exact. The polynomial's last Legendre terms bound the error
# anywhere in the panel. At its end, which is where outputs are read, the order is nearly twice as high.

cdef double GROWTH = 8  # of a panel over the last. No gamma density of a shape up to 1,000 fits between its nodes
cdef double BRIEF = 6  # a panel that is cut to this many times less than it could be needs only half the nodes


cdef int start_feeds(Walker* w) except -1 nogil:
    cdef Propagator* p = &w.propagator
    cdef Feeds* feeds = &p.feeds
    cdef int n = w.tape.layout.states, i
    feeds.states = <int*>reserve(&w.arena, (n + p.size) * sizeof(int))
    feeds.numbers = feeds.states + n
    for i in range(p.size):
        feeds.numbers[i] = -1
        if i < n and w.tape.states[i].feed >= 0:
            feeds.numbers[i] = feeds.count
            feeds.states[feeds.count] = i
            feeds.count += 1
    if feeds.count == 0:
        return 0
    feeds.step = reserve_rows(&w.arena, feed_row_count(w.tape))
    feeds.opening, feeds.delivered = feeds.step + ROW, feeds.step + 2 * ROW
    feeds.climbing = feeds.step + 3 * ROW
    w.ode.largest = feeds.step + 4 * ROW  # errors are weighed as tolerance.pxi weighs the integrator's
    feeds.settled = reserve_rows(&w.arena, n)
    feeds.registers = make_registers(&w.arena, w.tape)
    feeds.powers = <vec*>reserve(&w.arena, 2 * (FEED_NODES * feeds.count + p.size) * sizeof(vec))
    feeds.local = feeds.powers + feeds.count * FEED_NODES
    feeds.deliveries = <Delivery*>reserve(&w.arena, feeds.count * sizeof(Delivery))
    feeds.before = feeds.local + feeds.count * FEED_NODES
    feeds.after = feeds.before + p.size
    feeds.responses = reserve_rows(&w.arena, RUNGS * feeds.count * FEED_NODES * p.size)
    return start_repeats(w, feeds.step + FEED_ROWS * ROW)


cdef void restart_feeds(Walker* w) noexcept nogil:
    cdef Feeds* feeds = &w.propagator.feeds
    if feeds.count:
        fill(feeds.step, 0, feed_row_count(w.tape) * ROW)
        fill(feeds.opening, 1, ROW)


cdef inline vec amount_that_matters(const Walker* w, const vec* amounts, int state) noexcept nogil:
    return vmax(vabs(amounts[state]), vabs(amounts[w.tape.states[state].outlet]))


cdef vec excess_error(const Walker* w, int v, const Panel* panel) noexcept nogil:
    """The error of the panel on trial, over that which it may make.

    An error counts against the state that it is made in. But errors add up, so it counts against what the feeds have
    lately delivered, if that is less. A feed that starts as a fractional power has the same relative error on any
    first panel; that can count against what is known to follow, unless a window is to see the very start.
    """
    cdef const Feeds* feeds = &w.propagator.feeds
    cdef bint throughout = w.window.open and (w.window.trough or not w.window.proportional)
    cdef const Delivery* delivery
    cdef vec worst = splat(0), size, allowed
    cdef int feed, state
    for feed in range(feeds.count):
        state = feeds.states[feed]
        delivery = feeds.deliveries + feed
        size = amount_that_matters(w, feeds.after, state)
        if throughout:
            size = vmin(amount_that_matters(w, feeds.before, state), size)
        size = vmin(size, feeds.delivered[v] + delivery.amount + 1e-3 * size)
        if not throughout:
            size += only(le(panel.gone + panel.length, delivery.promised_from), delivery.promised)
        allowed = w.tape.layout.rtol * (size + 1e-9 * w.ode.largest[v]) + (w.tape.layout.atol + TINY)
        worst = vmax(delivery.error / allowed, worst)
    return worst


cdef inline void note_promise(Delivery* delivery, mask failed, vec middle) noexcept nogil:
    """A panel that has failed still shows about how much is to come after its middle."""
    cdef mask better = failed & (lt(delivery.promised, delivery.late) | lt(delivery.promised_from, middle))
    delivery.promised = pick(better, delivery.late, delivery.promised)
    delivery.promised_from = pick(better, middle, delivery.promised_from)


cdef mask try_panel(Walker* w, int v, mask active, const Panel* panel, vec whole, int nodes,
                    vec* excess) noexcept nogil:
    """Put the amounts at a panel's end in feeds.after, and its `excess_error` in `excess`. Returns those that pass."""
    cdef Propagator* p = &w.propagator
    cdef Feeds* feeds = &p.feeds
    cdef vec time = vmax(vabs(w.now[v]) + whole, splat(1)), mass = splat(0)
    cdef vec clock = time  # the size of the times that the feeds read, whose rounding no panel can resolve
    cdef mask spent = active, hides, climbs, passed
    cdef int feed
    if not (w.tape.layout.feeds_by_clock or w.tape.layout.transits):
        clock = pick(is_finite(w.history.time[v]), panel.gone + panel.length + time_since_dose(w, v), time)
    feeds.nodes = nodes
    read_feeds(w, v, panel, whole, nodes)
    for feed in range(feeds.count):
        spent &= fit_feed(w, v, feed, panel.length, 1e-15 * clock, nodes)
        mass += feeds.deliveries[feed].amount
    flag_fault(w, v, active & ~is_finite(mass), SOLVER_FAILED, w.now[v] + panel.gone)
    active &= is_finite(mass)
    for feed in range(feeds.count * FEED_NODES if some(~active) else 0):
        feeds.powers[feed] = only(active, feeds.powers[feed])
    feeds.per_length, feeds.offset = only(active, splat(1) / panel.length), splat(0)
    copy(feeds.after, feeds.before, p.size)
    if some(active & ~spent):
        propagate(w, v, feeds.after, only(active & ~spent, panel.length))
    if some(spent):
        feeds.in_panel = False
        propagate(w, v, feeds.after, only(spent, panel.length))
        feeds.in_panel = True
    hides = may_hide_a_pulse(w, v, nodes, &climbs) & lt(1e-12 * time, panel.length)
    excess[0] = pick(hides, splat(1e4), excess_error(w, v, panel))
    passed = active & le(excess[0], splat(1))
    feeds.climbing[v] = pick(passed, only(climbs, splat(1)), feeds.climbing[v])
    feeds.delivered[v] += only(passed, mass)
    w.ode.largest[v] = vmax(only(active & ~hides, mass), w.ode.largest[v])
    for feed in range(feeds.count):
        note_promise(feeds.deliveries + feed, active & ~passed & ~hides, panel.gone + 0.5 * panel.length)
    return passed


cdef void follow_feeds(Walker* w, int v, vec gone, vec whole) noexcept nogil:
    """Take the vector of draws in hand through the rest of a span in which no condition on the time switches."""
    cdef Propagator* p = &w.propagator
    cdef Feeds* feeds = &p.feeds
    cdef Panel panel = Panel(gone, splat(0))
    cdef vec step = pick(eq(feeds.step[v], splat(0)), feeds.opening[v], feeds.step[v]), failures = splat(0)
    cdef vec room, excess, factor
    cdef mask active, passed, opens, cut, brief, is_rough
    cdef int _, i
    spread_parameters(w, v)
    memset(feeds.deliveries, 0, feeds.count * sizeof(Delivery))
    for _ in range(<int>MOST_ATTEMPTS):
        active = lt(panel.gone, whole) & eq(w.fault[v], splat(0))
        if not some(active):
            return
        room = vmin(next_landmark(w, v, w.now[v] + panel.gone + 100.0 * ties(w.now[v] + whole), 1000) - w.now[v], whole)
        cut = le(room - panel.gone, 1.2 * step)
        brief = active & lt(splat(0), feeds.step[v]) & le(BRIEF * (room - panel.gone), step)
        if some(brief):  # the others wait, since a draw's rule must not hang on its neighbours
            active = brief
        panel.length = only(active, pick(cut, room - panel.gone, step))
        copy(feeds.before, p.amounts, p.size)
        if some(brief):  # constant sizes let the compiler unroll
            passed = try_panel(w, v, active, &panel, whole, FEED_NODES // 2, &excess)
        else:
            passed = try_panel(w, v, active, &panel, whole, FEED_NODES, &excess)
        w.work += 1
        record_panel(w, v, passed, &panel)
        if w.window.open and some(passed):
            scan_by_matrix(w, v, panel.gone, only(passed, panel.length))
        for i in range(p.size):
            p.amounts[i] = pick(passed, feeds.after[i], feeds.before[i])
        panel.gone = pick(passed, pick(cut, room, panel.gone + panel.length), panel.gone)

        factor = vmin(0.9 * rough_power(vmin(excess, splat(1e8)) + 1e-20, -0.125), splat(GROWTH))
        failures = only(~passed, failures + only(active, splat(1)))
        is_rough = lt(splat(1), failures) & lt(splat(4), excess)  # as a fractional power is, at its start
        factor = pick(passed, factor, vmin(factor, pick(is_rough, splat(0.125), splat(0.5))))
        step = pick(active & ~(passed & cut), factor * panel.length, vmax(factor * panel.length, step))
        opens = passed & eq(feeds.step[v], splat(0))
        feeds.opening[v] = pick(opens, pick(cut, feeds.opening[v], vmin(step, 1.5 * panel.length)), feeds.opening[v])
        step = pick(opens, vmax(2.0 * panel.length, step), step)
        feeds.step[v] = pick(passed, step, feeds.step[v])
    flag_fault(w, v, lt(panel.gone, whole), SOLVER_FAILED, w.now[v] + panel.gone)


cdef inline void note_jump(Walker* w, int v, mask jumps) noexcept nogil:
    """The next panel of these draws starts afresh."""
    cdef Feeds* feeds = &w.propagator.feeds
    feeds.step[v] = only(~jumps, feeds.step[v])
    feeds.delivered[v] *= pick(jumps, splat(0.5), splat(1))


cdef void span_with_feeds(Walker* w, const vec* whole) noexcept nogil:
    cdef const Layout* layout = &w.tape.layout
    cdef int horizon = layout.horizons[0], i, v
    cdef mask moves, switches
    cdef vec gone
    for v in range(w.vectors):
        moves = lt(splat(0), whole[v])
        if not some(moves):
            continue
        switches = lt(splat(0), splat(0))
        if horizon >= 0:
            switches = le(register_row(w, horizon)[v], whole[v] + 100.0 * ties(w.limit[v]))
        take_up(w, v)
        for i in range(w.tape.layout.states):
            if w.tape.states[i].starts_empty:
                w.ode.largest[v] = vmax(only(moves, vabs(w.propagator.amounts[i])), w.ode.largest[v])
        register_row(w, DOSE_REGISTER)[v] = w.history.amount[v]
        run_instructions(w.tape, layout.stages[FEED_STAGE], layout.moving[FEED_STAGE], w.registers + v, 1, NULL)
        gone = open_span(w, v, whole[v])
        if some(lt(gone, whole[v])):
            w.propagator.feeds.in_panel = True
            follow_feeds(w, v, gone, whole[v])
            w.propagator.feeds.in_panel = False
        close_span(w, v, whole[v])
        put_down(w, v)
        note_jump(w, v, moves & switches)


cdef int move_with_feeds(Walker* w, const vec* barrier) except -1 nogil:
    cdef mask jumps[ROW]
    cdef int v
    for v in range(w.vectors):
        jumps[v] = lt(w.now[v], w.goal[v]) & le(barrier[v], w.goal[v] + ties(w.goal[v]))
    move_in_spans(w, span_with_feeds)
    for v in range(w.vectors):
        note_jump(w, v, jumps[v])
    return count_work(w, w.propagator.stored)
