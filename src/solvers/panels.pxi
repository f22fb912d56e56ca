# Reads the feeds at a panel's nodes, finds the polynomials through them, and looks for a pulse in between.

cdef double FAINT = -30  # an exponential below this is as good as zero
cdef double STEEP = 8  # a change in an exponent from one node to the next
cdef double CLIFF = 20  # a change in which an exponential turns on or off unseen; two such can make a pulse
cdef double FRONT_LOADED = 3  # a fall between the first two nodes, at which most of a power's area lies before them

cdef struct Rule:
    # For a panel from 0 to 1, whose last node is its end. The square tables are packed to the number of nodes.
    double nodes[FEED_NODES]
    double to_legendre[FEED_NODES * FEED_NODES]  # from readings; the first row holds the rule's weights
    double to_powers[FEED_NODES * FEED_NODES]  # from Legendre's terms

cdef Rule FULL_RULE, BRIEF_RULE


cdef fill_radau_rule(Rule* rule, int size):
    legendre = np.polynomial.legendre
    nodes = np.sort(legendre.legroots([0] * (size - 1) + [-1, 1]).real)
    nodes[size - 1] = 1
    to_legendre = np.linalg.inv(legendre.legvander(nodes, size - 1))
    for i in range(size):
        rule.nodes[i] = 0.5 * (nodes[i] + 1)
        for j in range(size):
            rule.to_legendre[i * size + j] = to_legendre[i, j]
            rule.to_powers[i * size + j] = (1 - 2 * ((i + j) % 2)) * comb(j, i) * comb(i + j, i)


fill_radau_rule(&FULL_RULE, FEED_NODES)
fill_radau_rule(&BRIEF_RULE, FEED_NODES // 2)


cdef inline const Rule* rule_of(int nodes) noexcept nogil:
    return &FULL_RULE if nodes == FEED_NODES else &BRIEF_RULE


cdef struct Panel:
    vec gone, length  # from the start of its span


cdef inline vec* at_nodes(const Walker* w, int number) noexcept nogil:
    """A register of the feeds' stage, whose row holds the nodes of one vector of draws."""
    return w.propagator.feeds.registers + number * ROW


cdef void spread_parameters(Walker* w, int v) noexcept nogil:
    """Give every node the values that the feeds read, and that hold still until the next jump."""
    cdef int i, node
    for i in range(w.tape.layout.feed_exponents, w.tape.n_results):
        for node in range(<int>FEED_NODES):
            at_nodes(w, w.tape.results[i])[node] = register_row(w, w.tape.results[i])[v]


cdef inline vec time_since_dose(const Walker* w, int v) noexcept nogil:
    cdef vec since = w.now[v] - w.history.time[v]
    return only(lt(ties(w.now[v]), since), since)


cdef bint is_any_undosed(const Walker* w) noexcept nogil:
    """Tell whether some draw has had no dose. Its feeds may then read the time, whatever `feeds_by_clock` says."""
    cdef int v
    for v in range(w.vectors):
        if some(~is_finite(w.history.time[v])):
            return True
    return False


cdef inline void read_feeds(Walker* w, int v, const Panel* panel, vec whole, int nodes) noexcept nogil:
    """Run the feeds' stage at a panel's nodes, off the very ends of the span, where a condition could go either way.

    Just after a dose, `tad` is finer than the clock: a gamma density of shape 0.3 delivers 1e-6 in its first 1e-20.
    """
    cdef const Layout* layout = &w.tape.layout
    cdef vec margin = vmin(1e-14 * vmax(vabs(w.now[v]) + whole, splat(1)), 0.5 * whole)
    cdef vec since = time_since_dose(w, v), earliest = only(lt(splat(0), since), margin), offset
    cdef mask dosed = is_finite(w.history.time[v])
    cdef vec* times = at_nodes(w, TIME_REGISTER)
    cdef int node
    for node in range(nodes):
        offset = vmin(panel.gone + rule_of(nodes).nodes[node] * panel.length, whole - margin)
        times[node] = w.now[v] + vmax(offset, margin)
        at_nodes(w, TAD_REGISTER)[node] = only(dosed, since + vmax(offset, earliest))
    for node in range(nodes if layout.sloping >= 0 else 0):
        set_time(w, v, times[node])
        at_nodes(w, COVARIATE_TIME_REGISTER)[node] = register_row(w, COVARIATE_TIME_REGISTER)[v]
    read_transits(w, v, times, nodes, w.propagator.feeds.registers)
    run_instructions(w.tape, layout.moving[FEED_STAGE], layout.stages[FEED_STAGE + 1], w.propagator.feeds.registers,
                     nodes, NULL)


cdef inline mask may_peak(vec top, vec nearby) noexcept nogil:
    """Tell where an exponent is too sharp at its highest node to be seen, and its true top need not be faint."""
    return lt(splat(STEEP), top - nearby) & lt(splat(FAINT), 2.0 * top - nearby)


cdef inline vec within_sight(vec exponent) noexcept nogil:
    return vmin(vmax(exponent, splat(FAINT)), splat(-FAINT))


cdef inline mask may_hide_a_pulse(const Walker* w, int v, int nodes, mask* climbs) noexcept nogil:
    """Tell where an exponent changes so fast that its exponential could come and go between two nodes.

    That may be before the first node, after a jump or if one was rising. `climbs` says so for the next panel.
    """
    cdef vec zero = splat(0), steep = splat(STEEP), rise, steepest
    cdef mask opens = eq(w.propagator.feeds.step[v], zero), climbed = lt(zero, w.propagator.feeds.climbing[v])
    cdef mask hides = lt(zero, zero)
    cdef const vec* exponent
    cdef int i, node
    climbs[0] = hides
    for i in range(w.tape.layout.feed_exponents):
        exponent = at_nodes(w, w.tape.results[i])
        steepest = zero
        for node in range(1, nodes):
            rise = exponent[node] - exponent[node - 1]
            steepest = vmax(vabs(rise), steepest)
        climbs[0] |= le(zero, rise)
        if not some(lt(splat(FRONT_LOADED), steepest)):  # the least that any rule below needs
            continue
        rise = exponent[1] - exponent[0]
        hides |= opens & (lt(rise, splat(-FRONT_LOADED)) | (lt(zero, exponent[0]) & lt(steep, rise)))
        hides |= (climbed | opens) & le(rise, zero) & may_peak(exponent[0], exponent[2])
        for node in range(1, nodes):
            rise = exponent[node] - exponent[node - 1]
            hides |= lt(splat(CLIFF), vabs(within_sight(exponent[node]) - within_sight(exponent[node - 1])))
            if node < nodes - 1:
                hides |= le(zero, rise) & le(exponent[node + 1], exponent[node]) & may_peak(
                    exponent[node], vmin(exponent[node - 1], exponent[node + 1]))
        hides |= le(zero, rise) & may_peak(exponent[nodes - 1], exponent[nodes - 3])
    return hides


cdef inline mask fit_feed(Walker* w, int v, int feed, vec length, vec rounding, int nodes) noexcept nogil:
    """Find a feed's polynomial from its readings, with its error and what it delivers, all told and late.

    Returns where it is spent: it delivers under a hundredth of the least error ever allowed, and is taken for zero.
    """
    cdef Feeds* feeds = &w.propagator.feeds
    cdef const State* state = w.tape.states + feeds.states[feed]
    cdef const vec* readings = at_nodes(w, state.feed)
    cdef const Rule* rule = rule_of(nodes)
    cdef vec* powers = feeds.powers + feed * FEED_NODES
    cdef Delivery* delivery = feeds.deliveries + feed
    cdef vec terms[FEED_NODES]
    cdef vec mass = splat(0), early = splat(0), tallest = splat(0)
    cdef mask spent
    cdef int node
    for node in range(nodes if state.affects & w.asked else 0):
        mass += rule.to_legendre[node] * vabs(readings[node])
        tallest = vmax(vabs(readings[node]), tallest)
        if node == nodes // 2:
            early = mass
    delivery.amount = length * mass
    delivery.late = length * (mass - early)
    delivery.error = splat(0)
    spent = le(delivery.amount, 1e-11 * w.tape.layout.rtol * w.ode.largest[v])
    if not some(~spent):
        fill(powers, 0, FEED_NODES)
        return spent
    transform(rule.to_legendre, False, readings, terms, nodes)
    for node in range(nodes if some(spent) else 0):
        terms[node] = only(~spent, terms[node])
    transform(rule.to_powers, True, terms, powers, nodes)
    fill(powers + nodes, 0, FEED_NODES - nodes)
    delivery.error = 0.1 * length * (vabs(terms[nodes - 1]) + vabs(terms[nodes - 2])) - rounding * tallest
    return spent
