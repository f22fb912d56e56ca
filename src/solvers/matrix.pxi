# The exact solver for any linear equations whose coefficients hold still between events: x' = A x + u.
# What of u follows the time is left to feeds.pxi.
#
# Each vector of draws has a ladder of the matrices exp(A h), exp(2 A h), exp(4 A h) and so on, where h is a
# power of two so short that Taylor's series converges at once. A step of any length takes one rung for each
# binary digit of length / h, and the series for what is left. No eigenvectors are needed, so equal rates do
# no harm. Below the states, A has a row for each output, which gathers the area of one that is proportional.

cdef enum:
    RUNGS = 104

cdef double FASTEST_RATE = 1e18  # leaves enough rungs for a step of 1e11


cdef int start_propagator(Walker* w) except -1 nogil:
    """Find which entries of exp(A t) can be other than zero; only those are stored."""
    cdef Propagator* p = &w.propagator
    cdef int size = w.tape.layout.states + w.tape.n_outputs, i, j, k
    cdef int* links = <int*>reserve(&w.arena, (3 * size * size + 2 * size + 2) * sizeof(int))
    p.size, p.place, p.columns = size, links + size * size, links + 2 * size * size
    p.row_starts = p.columns + size * size
    p.entry_starts = p.row_starts + size + 1
    for i in range(size * size):  # how many links lead from one state to another; `size` if none do
        links[i] = 0 if i % (size + 1) == 0 else size
    memset(p.entry_starts, 0, (size + 1) * sizeof(int))
    for k in range(w.tape.n_entries):
        i, j = w.tape.entries[k].row, w.tape.entries[k].column
        links[i * size + j] = i != j
        p.entry_starts[i + 1] += 1
    for k in range(size):
        p.entry_starts[k + 1] += p.entry_starts[k]
        for i in range(size):
            for j in range(size):
                links[i * size + j] = min(links[i * size + j], links[i * size + k] + links[k * size + j])
    p.stored = p.terms = 0
    for i in range(size):
        p.row_starts[i] = p.stored
        for j in range(size):
            p.place[i * size + j] = -1
            if links[i * size + j] < size:
                p.place[i * size + j], p.columns[p.stored] = p.stored, j
                p.stored += 1
                # The series reaches a state only after a term for each link; 11 more bring it to rounding error.
                p.terms = max(p.terms, links[i * size + j] + 11)
        if i < w.tape.layout.states:
            p.terms_for_states = p.terms
    p.row_starts[size] = p.stored
    p.rates = reserve_rows(&w.arena, w.tape.n_entries + size)
    p.lost = p.rates + w.tape.n_entries * ROW
    p.usual = reserve_rows(&w.arena, (1 + RUNGS) * p.stored)
    p.rungs = p.usual + p.stored * ROW
    p.forced = <vec*>reserve(&w.arena, ((RUNGS + 8) * size + 2 * p.stored) * sizeof(vec))
    p.forcing = p.forced + RUNGS * size
    p.amounts, p.piece_start, p.inside = p.forcing + size, p.forcing + 2 * size, p.forcing + 3 * size
    p.change, p.term, p.product = p.forcing + 4 * size, p.forcing + 5 * size, p.forcing + 6 * size
    p.cycle_lost, p.cycle = p.forcing + 7 * size, p.forcing + 8 * size
    p.long_terms = <vec*>reserve(&w.arena, MOST_LONG_TERMS * (size + 1) * sizeof(vec))
    p.output_terms = p.long_terms + MOST_LONG_TERMS * size
    list_linked_states(w)
    return start_feeds(w)


cdef void load_rates(Walker* w, bint carry) noexcept nogil:
    """Take A from the registers, choose h, and discard the ladders."""
    cdef Propagator* p = &w.propagator
    cdef const Entry* entry
    cdef vec* rates
    cdef vec norm
    cdef mask usable
    cdef int exponent, lane, i, v
    for v in range(w.vectors):
        rates = p.rates + v * w.tape.n_entries
        p.swings[v] = lt(splat(0), splat(0))
        p.built[v] = p.feeds.built[v] = 0
        fill(p.term, 0, p.size)
        for i in range(w.tape.n_entries):
            entry = w.tape.entries + i
            rates[i] = register_row(w, entry.value)[v]
            if entry.row < w.tape.layout.states:
                p.term[entry.column] += vabs(rates[i])
            if entry.row != entry.column and p.place[entry.column * p.size + entry.row] >= 0:
                p.swings[v] |= lt(rates[i], splat(0))
        norm = splat(1e-3)
        usable = eq(norm, norm)
        for i in range(p.size):
            usable &= lt(p.term[i], splat(FASTEST_RATE))
            norm = vmax(p.term[i], norm)
        flag_fault(w, v, ~usable, SOLVER_FAILED, time_of(w, v))
        for i in range(w.tape.n_entries):
            rates[i] = only(usable, rates[i])
        norm = pick(usable, norm, splat(1e-3))
        for lane in range(<int>LANES):
            frexp(lane_of(norm, lane), &exponent)
            (<double*>(p.shortest + v))[lane] = ldexp(0.25, -exponent)
    if p.feeds.count and not carry:
        fill(p.repeats.age, NAN, ROW)
    w.outdated, p.usual_length, p.votes = False, -1, 0


cdef inline vec rate_of_change(const Walker* w, int v, int row, const vec* x) noexcept nogil:
    """One row of A x."""
    cdef const Propagator* p = &w.propagator
    cdef const vec* rates = p.rates + v * w.tape.n_entries
    cdef vec found = splat(0)
    cdef int k
    for k in range(p.entry_starts[row], p.entry_starts[row + 1]):
        found += rates[k] * x[w.tape.entries[k].column]
    return found


cdef void sum_series(Walker* w, int v, const vec* x, bint forced, vec length, int rows) noexcept nogil:
    """Put in `change` what a step no longer than h adds to the first rows of x."""
    cdef Propagator* p = &w.propagator
    cdef vec* term = p.term
    cdef vec* following = p.product
    cdef vec factor
    cdef int i, k
    for i in range(rows):
        term[i] = rate_of_change(w, v, i, x)
        if forced:
            term[i] += p.forcing[i]
        term[i] *= length
        p.change[i] = term[i]
    for k in range(2, (p.terms if rows == p.size else p.terms_for_states) + 1):
        factor = length * (1.0 / k)
        for i in range(rows):
            following[i] = factor * rate_of_change(w, v, i, term)
            p.change[i] += following[i]
        term, following = following, term


cdef inline void apply_matrix(const Propagator* p, const vec* matrix, const vec* x, vec* result) noexcept nogil:
    apply_rows(p, matrix, x, result, p.size)


cdef inline void apply_rows(const Propagator* p, const vec* matrix, const vec* x, vec* result, int rows) noexcept nogil:
    cdef vec found
    cdef int i, k
    for i in range(rows):
        found = splat(0)
        for k in range(p.row_starts[i], p.row_starts[i + 1]):
            found += matrix[k] * x[p.columns[k]]
        result[i] = found


cdef void square(Propagator* p, const vec* matrix, vec* lost, vec* result) noexcept nogil:
    """`lost` is the diagonal less 1. Carried apart, it keeps the digits of a slow rate beside a fast one."""
    cdef vec* row = p.term
    cdef vec factor, kept
    cdef int i, j, k, middle
    for i in range(p.size):
        fill(row, 0, p.size)
        for k in range(p.row_starts[i], p.row_starts[i + 1]):
            middle, factor = p.columns[k], matrix[k]
            if middle != i:
                for j in range(p.row_starts[middle], p.row_starts[middle + 1]):
                    row[p.columns[j]] += factor * matrix[j]
        kept = matrix[p.place[i * p.size + i]]
        lost[i] = lost[i] * (1.0 + kept) + row[i]
        for k in range(p.row_starts[i], p.row_starts[i + 1]):
            result[k] = row[p.columns[k]] + kept * matrix[k]
        k = p.place[i * p.size + i]
        result[k] = pick(lt(vabs(lost[i]), splat(0.5)), 1.0 + lost[i], result[k])


cdef inline void set_column(const Propagator* p, vec* matrix, int column, const vec* values) noexcept nogil:
    cdef int i
    for i in range(p.size):
        if p.place[i * p.size + column] >= 0:
            matrix[p.place[i * p.size + column]] = values[i]


cdef const vec* rung(Walker* w, int v, int number) noexcept nogil:
    """exp(A h 2^number). Rungs are built when first needed."""
    cdef Propagator* p = &w.propagator
    cdef Py_ssize_t stride = ROW * p.stored
    cdef vec* first = p.rungs + v * p.stored
    cdef vec* lost = p.lost + v * p.size
    cdef vec* unit = p.cycle_lost
    cdef int j
    if p.built[v] == 0:
        for j in range(p.size):
            fill(unit, 0, p.size)
            unit[j] = splat(1)
            sum_series(w, v, unit, False, p.shortest[v], p.size)
            lost[j] = p.change[j]
            p.change[j] += 1.0
            set_column(p, first, j, p.change)
        p.built[v] = 1
    while p.built[v] <= number:
        square(p, first + (p.built[v] - 1) * stride, lost, first + p.built[v] * stride)
        p.built[v] += 1
    return first + number * stride


cdef const vec* forced_rung(Walker* w, int v, int number) noexcept nogil:
    """What u builds from nothing over the length of a rung."""
    cdef Propagator* p = &w.propagator
    cdef vec* last
    cdef int i
    if p.forced_built == 0:
        fill(p.forced, 0, p.size)
        sum_series(w, v, p.forced, True, p.shortest[v], p.size)
        copy(p.forced, p.change, p.size)
        p.forced_built = 1
    while p.forced_built <= number:
        last = p.forced + (p.forced_built - 1) * p.size
        apply_matrix(p, rung(w, v, p.forced_built - 1), last, last + p.size)
        for i in range(p.size):
            last[p.size + i] += last[i]
        p.forced_built += 1
    return p.forced + number * p.size


cdef void propagate(Walker* w, int v, vec* x, vec length) noexcept nogil:
    """Move x on by a length that may differ by draw. Any feeds are those of the panel in hand, from its offset on."""
    if w.propagator.feeds.in_panel:  # constants let the compiler drop the branches
        climb_ladder(w, v, x, length, True)
    else:
        climb_ladder(w, v, x, length, False)


cdef inline void climb_ladder(Walker* w, int v, vec* x, vec length, bint fed) noexcept nogil:
    cdef Propagator* p = &w.propagator
    cdef int number = LONG_RUNG if fed else 0, i
    cdef int rows = p.size if w.window.open else w.tape.layout.states  # only a window reads the areas
    cdef vec unit = p.shortest[v] * <double>(1 << number), steps = length / unit, offset = p.feeds.offset, halved, rest
    cdef mask taken = lt(steps, splat(ldexp(1, RUNGS - LONG_RUNG)))
    cdef const vec* added = NULL
    cdef const vec* responses = NULL
    flag_fault(w, v, ~taken, SOLVER_FAILED, time_of(w, v))
    steps = only(taken, vmax(steps, splat(0)))
    rest = (steps - vfloor(steps)) * unit
    steps = vfloor(steps)
    if some(lt(splat(0), rest)):
        if fed:
            expand_feeds(&p.feeds, offset, rest)
            offset += rest
        if p.few.count and not w.window.open:
            add_few_series(w, v, x, rest, fed)
        elif fed:
            add_long_series(w, v, x, p.is_forced, rest, rows)
        else:
            sum_series(w, v, x, p.is_forced, rest, rows)
            for i in range(rows):
                x[i] += p.change[i]
    while some(lt(splat(0), steps)):
        halved = vfloor(0.5 * steps)
        taken = lt(2.0 * halved, steps)
        if some(taken):
            if p.is_forced:
                added = forced_rung(w, v, number)
            if fed:
                responses = responses_of(w, v, number)
            apply_rows(p, rung(w, v, number), x, p.product, rows)
            if fed:
                expand_feeds(&p.feeds, offset, only(taken, unit))
                add_responses(p, responses, p.product, rows)
                offset += only(taken, unit)
            for i in range(rows):
                if p.is_forced:
                    p.product[i] += added[i]
                x[i] = pick(taken, p.product[i], x[i])
        steps = halved
        unit *= 2.0
        number += 1


cdef void matrix_over(Walker* w, int v, double length, vec* matrix) noexcept nogil:
    """exp(A length), for a vector that is not forced."""
    cdef Propagator* p = &w.propagator
    cdef int i
    for i in range(p.size):
        fill(p.inside, 0, p.size)
        p.inside[i] = splat(1)
        propagate(w, v, p.inside, splat(length))
        set_column(p, matrix, i, p.inside)


cdef bint is_usual(Walker* w) noexcept nogil:
    """Whether all draws move by a length that has come so often that it pays to keep its matrix."""
    cdef Propagator* p = &w.propagator
    cdef double length = lane_of(w.goal[0] - w.now[0], 0)
    cdef int enough = 2 + p.size // 4, v
    if w.lanes != NULL or w.draws <= LANES // 2:  # such draws may go abreast, and must get the same bits either way
        return False
    for v in range(w.vectors):
        if some(~eq(w.goal[v] - w.now[v], splat(length))):
            return False
    if fabs(length - p.usual_length) <= 4.5e-16 * (fabs(w.time) + length):
        p.votes = min(p.votes + 1, 2 * enough)
        return p.votes >= enough
    p.votes -= 1
    if p.votes <= 0:
        p.usual_length, p.votes = length, 1
        memset(p.has_usual, 0, sizeof(p.has_usual))
    return False


cdef void take_usual_step(Walker* w, int v) noexcept nogil:
    cdef Propagator* p = &w.propagator
    cdef vec* matrix = p.usual + v * p.stored
    if not p.has_usual[v]:
        matrix_over(w, v, p.usual_length, matrix)
        p.has_usual[v] = True
    apply_rows(p, matrix, p.amounts, p.product, w.tape.layout.states)
    copy(p.amounts, p.product, w.tape.layout.states)


cdef void take_up(Walker* w, int v) noexcept nogil:
    """Gather the amounts of one vector of draws, and u: the infusions, and what the equations produce."""
    cdef Propagator* p = &w.propagator
    cdef int i
    fill(p.amounts, 0, p.size)
    fill(p.forcing, 0, p.size)
    p.is_forced, p.forced_built = False, 0
    for i in range(w.tape.layout.states):
        p.amounts[i] = w.state[i * ROW + v]
        if w.infusing:
            p.forcing[i] = w.inflow[i * ROW + v]
        if w.tape.states[i].production >= 0:
            p.forcing[i] += register_row(w, w.tape.states[i].production)[v]
        p.is_forced |= some(~eq(p.forcing[i], splat(0)))


cdef void put_down(Walker* w, int v) noexcept nogil:
    cdef int i
    for i in range(w.tape.layout.states):
        w.state[i * ROW + v] = w.propagator.amounts[i]
        if w.tape.states[i].affects & w.asked:
            flag_fault(w, v, ~is_finite(w.state[i * ROW + v]), SOLVER_FAILED, w.now[v])


cdef int move_by_matrix(Walker* w, const vec* barrier) except -1 nogil:
    cdef bint usual
    cdef int v
    if w.propagator.feeds.count:
        return move_with_feeds(w, barrier)
    if w.window.open:
        move_in_spans(w, span_by_matrix)
        return count_work(w, 100 * w.propagator.stored)
    usual = is_usual(w)
    for v in range(w.vectors):
        if some(lt(w.now[v], w.goal[v])):
            take_up(w, v)
            if usual and not w.propagator.is_forced:
                take_usual_step(w, v)
            else:
                propagate(w, v, w.propagator.amounts, w.goal[v] - w.now[v])
            put_down(w, v)
    return count_work(w, w.propagator.stored)
