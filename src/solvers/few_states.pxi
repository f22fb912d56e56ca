# Taylor's series for the states alone, where so few take part that their terms can stay in the processor's registers.
# It is the sum of `sum_series` and `add_long_series`, which spend most of their time finding the entries of A.

cdef void list_linked_states(Walker* w) noexcept nogil:
    """Find the states that have a feed or an entry of A, and those entries, unless there are over FEW_STATES."""
    cdef Propagator* p = &w.propagator
    cdef FewStates* few = &p.few
    cdef const Entry* entry
    cdef int entries = p.entry_starts[w.tape.layout.states], i, j, k
    cdef bint is_linked
    for i in range(w.tape.layout.states):
        is_linked = w.tape.states[i].feed >= 0
        for k in range(entries):
            is_linked |= w.tape.entries[k].row == i or w.tape.entries[k].column == i
        if is_linked and few.count == FEW_STATES:
            few.count = 0
            return
        if is_linked:
            few.states[few.count] = i
            few.count += 1
    for i in range(few.count):
        for j in range(few.count):
            few.entries[i][j] = -1
            for k in range(entries):
                entry = w.tape.entries + k
                if entry.row == few.states[i] and entry.column == few.states[j]:
                    few.entries[i][j] = k


cdef inline void next_term(const vec* rates, const vec* added, vec factor, vec* term, vec* change,
                           int n) noexcept nogil:
    """Replace a term with `factor` times (A term + added), and add that to `change`."""
    cdef vec product[FEW_STATES]
    cdef int i, j
    for i in range(n):
        product[i] = added[i]
        for j in range(n):
            product[i] += rates[i * n + j] * term[j]
    for i in range(n):
        term[i] = factor * product[i]
        change[i] += term[i]


cdef inline void sum_few_series(Walker* w, int v, vec* x, vec length, bint fed, int n) noexcept nogil:
    cdef Propagator* p = &w.propagator
    cdef const FewStates* few = &p.few
    cdef const vec* entries = p.rates + v * w.tape.n_entries
    cdef vec rates[FEW_STATES * FEW_STATES]
    cdef vec term[FEW_STATES]
    cdef vec change[FEW_STATES]
    cdef vec added[FEW_STATES]
    cdef int feed_of[FEW_STATES]
    cdef mask large
    cdef int order, i, j
    for i in range(n):
        term[i] = x[few.states[i]]
        change[i] = splat(0)
        added[i] = p.forcing[few.states[i]] if p.is_forced else splat(0)
        feed_of[i] = p.feeds.numbers[few.states[i]] if fed else -1
        for j in range(n):
            rates[i * n + j] = entries[few.entries[i][j]] if few.entries[i][j] >= 0 else splat(0)
    for order in range(p.feeds.nodes if fed else p.terms_for_states):
        for i in range(n):
            if feed_of[i] >= 0:
                added[i] += p.feeds.local[feed_of[i] * FEED_NODES + order]
        next_term(rates, added, length * RECIPROCALS[order], term, change, n)
        fill(added, 0, n)
    for order in range(p.feeds.nodes, MOST_LONG_TERMS if fed else 0):
        large = lt(length, length)
        for i in range(n):
            large |= lt(1e-14 * vabs(x[few.states[i]] + change[i]), vabs(term[i]))
        if not some(large):
            break
        length = only(large, length)
        next_term(rates, added, length * RECIPROCALS[order], term, change, n)
    for i in range(n):
        p.change[few.states[i]] = change[i]


cdef inline void add_few_series(Walker* w, int v, vec* x, vec length, bint fed) noexcept nogil:
    """Move the states of x on by up to the lowest rung; or by up to LONG_RUNG, under the feeds in feeds.local."""
    cdef Propagator* p = &w.propagator
    cdef int i
    for i in range(w.tape.layout.states):
        p.change[i] = length * p.forcing[i] if p.is_forced else splat(0)
    if p.few.count == 1:  # constant sizes let the compiler unroll
        sum_few_series(w, v, x, length, fed, 1)
    elif p.few.count == 2:
        sum_few_series(w, v, x, length, fed, 2)
    elif p.few.count == 3:
        sum_few_series(w, v, x, length, fed, 3)
    else:
        sum_few_series(w, v, x, length, fed, 4)
    for i in range(w.tape.layout.states):
        x[i] += p.change[i]
