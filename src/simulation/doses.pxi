# Doses on their way in. Lag, duration and size may differ by draw, so a pending dose has a start and an
# end for each, and the walker stops every draw at its own next one.

cdef inline int dose_vectors(const Walker* w) noexcept nogil:
    return 1 if w.doses_alike else w.vectors


cdef PendingDose* add_pending(Walker* w, const Event* dose) except NULL nogil:
    cdef PendingDose* larger
    cdef vec* rows
    cdef int room = 2 * w.pending_room + 2, i
    if w.n_pending == w.pending_room:
        larger = <PendingDose*>reserve(&w.arena, room * sizeof(PendingDose))
        rows = reserve_rows(&w.arena, 6 * (room - w.pending_room))
        for i in range(room):
            if i < w.pending_room:
                larger[i] = w.pending[i]
            else:
                larger[i] = PendingDose(
                    NULL, rows, rows + ROW, rows + 2 * ROW, rows + 3 * ROW, rows + 4 * ROW, rows + 5 * ROW)
                rows += 6 * ROW
        w.pending, w.pending_room = larger, room
    cdef PendingDose* pending = w.pending + w.n_pending
    w.n_pending += 1
    pending.dose = dose
    fill(pending.end, INFINITY, dose_vectors(w))
    fill(pending.rate, 0, dose_vectors(w))
    if w.tape.layout.reads_doses:
        fill(pending.taken, INFINITY, w.vectors)
    w.earliest = -INFINITY
    return pending


cdef void cancel_pending(Walker* w) noexcept nogil:
    cdef int i
    w.n_pending, w.infusing, w.earliest = 0, False, INFINITY
    fill(w.due, INFINITY, dose_vectors(w))
    for i in range(w.tape.layout.states):
        fill(w.inflow + i * ROW, 0, w.vectors)


cdef inline vec usable_time(vec x) noexcept nogil:
    """A faulty draw's times must still be ordered, or the walk would not end."""
    return only(is_finite(x), vmax(x, splat(0)))


cdef inline vec dose_term(const Walker* w, const Event* dose, int term, int v) noexcept nogil:
    """An uncertain dose's share of its amount (term 0) or its delay (term 1)."""
    return load(w.inputs + (w.first_slot + 2 * dose.slot + term) * w.input_stride + v * LANES,
                w.draws - v * LANES)


cdef inline vec amount_taken(const Walker* w, const Event* dose, int v) noexcept nogil:
    if dose.kind == DOSE and dose.slot >= 0:
        return dose.amount * dose_term(w, dose, 0, v)
    return splat(dose.amount)


cdef void run_dose_stage(Walker* w, const Event* dose, const vec* time) noexcept nogil:
    """Compute the dosing parameters that depend on the time, or on the dose itself."""
    cdef vec taken
    cdef int v
    if not w.tape.layout.timed:
        return
    for v in range(w.vectors):
        set_time(w, v, time[0 if w.doses_alike else v])
        taken = amount_taken(w, dose, v)  # a missed dose must not give F an amount of zero to divide by
        register_row(w, DOSE_REGISTER)[v] = pick(lt(splat(0), taken), taken, splat(dose.amount))
        register_row(w, TAD_REGISTER)[v] = splat(0)
    run_checked(w, DOSE_STAGE)


cdef void check_clock(Walker* w) noexcept nogil:
    """Far from zero, a double cannot place a dose to the second, nor a step on an input that follows the time."""
    cdef double latest = 1e7 if w.tape.layout.timed and w.engine.adaptive else 1e10
    cdef int v
    if fabs(w.time) > latest:
        for v in range(w.vectors):
            flag_fault(w, v, eq(splat(0), splat(0)), CLOCK_TOO_COARSE, splat(latest))


cdef inline vec lag_of(const Walker* w, const Event* dose, int v) noexcept nogil:
    cdef int lag = w.tape.states[dose.state].lag
    return usable_time(register_row(w, lag)[v]) if lag >= 0 else splat(0)


cdef inline vec resolved(const Walker* w, vec duration) noexcept nogil:
    """An infusion too short for the clock to resolve is a bolus."""
    return only(lt(splat(max(1e-10, 16 * tie(w.time))), duration), usable_time(duration))


cdef inline vec size_of(const Walker* w, const Event* dose, int v, vec* duration) noexcept nogil:
    """The amount that enters, and over how long; a duration of zero is a bolus."""
    cdef const State* state = w.tape.states + dose.state
    cdef vec amount = amount_taken(w, dose, v), length = splat(dose.duration)
    if state.bioavailability >= 0:
        amount *= register_row(w, state.bioavailability)[v]
    if dose.rate > 0:
        length = amount * (1 / dose.rate)
    elif dose.rate == -1:
        length = amount / register_row(w, state.rate)[v]
    elif dose.rate == -2:
        length = register_row(w, state.duration)[v]
    duration[0] = resolved(w, length)
    return amount


cdef inline void size_dose(Walker* w, PendingDose* pending, const vec* time) noexcept nogil:
    cdef int v
    run_dose_stage(w, pending.dose, time)
    for v in range(dose_vectors(w)):
        pending.amount[v] = size_of(w, pending.dose, v, pending.duration + v)


cdef int give_dose(Walker* w, const Event* dose) except -1 nogil:
    if dose.amount == 0:  # known to have been missed
        return 0
    cdef PendingDose* pending = add_pending(w, dose)
    # The lag of a repeat is that of the row it came from.
    cdef bint borrowed = w.tape.layout.lags_vary and dose.context != w.context
    cdef vec taken
    cdef int v
    check_clock(w)
    if borrowed:
        load_context(w, dose.context, w.occasion)
    fill(w.now, w.time, dose_vectors(w))
    w.covariate_time = w.time - dose.interval
    run_dose_stage(w, dose, w.now)
    w.covariate_time = NAN
    for v in range(dose_vectors(w)):
        taken = splat(w.time)
        if dose.slot >= 0:
            taken += dose_term(w, dose, 1, v)
        pending.start[v] = taken + lag_of(w, dose, v)
        if w.tape.layout.reads_doses:
            pending.taken[v] = pick(lt(splat(0), amount_taken(w, dose, v)), taken, splat(INFINITY))
    if borrowed:
        load_context(w, w.context, w.occasion)
    size_dose(w, pending, w.now)
    if goes_by_transit(w, dose):  # it stays pending, with nothing to add, so that a step ends where it starts
        drop_spent_passages(w)
        add_passages(w, pending.start, pending.amount)
        fill(pending.amount, 0, w.vectors)
    start_and_end_doses(w, INFINITY)
    return 0


cdef void start_and_end_doses(Walker* w, double before) noexcept nogil:
    """Start and end the doses that are due at w.now, in the draws that have not yet reached `before`."""
    cdef PendingDose* pending
    cdef vec until[ROW]
    cdef vec amount, duration, soonest = splat(INFINITY), never = splat(INFINITY)
    cdef vec* inflow
    cdef mask starting, ending, infusion, alive, running
    cdef int i = 0, v, served, vectors = dose_vectors(w)
    for v in range(vectors):
        until[v] = pick(lt(w.now[v], splat(before)), w.now[v] + ties(w.now[v]), -never)
        w.due[v] = never
    for v in range(w.n_pending):
        fill(w.inflow + w.pending[v].dose.state * ROW, 0, vectors)
    w.infusing, w.ode.stale = False, True
    while i < w.n_pending:
        pending = w.pending + i
        inflow = w.inflow + pending.dose.state * ROW
        alive = running = lt(never, never)
        if w.tape.layout.sized_on_entry:
            size_dose(w, pending, w.now)
        for v in range(vectors):
            if w.tape.layout.reads_doses:
                starting = le(pending.taken[v], until[v])
                note_dose(w, v, starting, amount_taken(w, pending.dose, v), pending.taken[v])
                pending.taken[v] = pick(starting, never, pending.taken[v])
            starting = le(pending.start[v], until[v])
            if some(starting):
                amount, duration = pending.amount[v], pending.duration[v]
                infusion = starting & lt(splat(0), duration)
                if some(starting & ~infusion):
                    for served in range(v, w.vectors if w.doses_alike else v + 1):
                        w.engine.add(w, pending.dose.state, served, only(starting & ~infusion, amount))
                pending.end[v] = pick(infusion, pending.start[v] + duration, pending.end[v])
                pending.rate[v] = pick(infusion, amount / (pending.end[v] - pending.start[v]), pending.rate[v])
                pending.end[v] = pick(infusion, vmin(pending.end[v], splat(pending.dose.stop)), pending.end[v])
                pending.start[v] = pick(starting, never, pending.start[v])
            ending = le(pending.end[v], until[v])
            pending.end[v] = pick(ending, never, pending.end[v])
            pending.rate[v] = only(~ending, pending.rate[v])
            inflow[v] += pending.rate[v]
            duration = vmin(pending.start[v], pending.end[v])
            if w.tape.layout.reads_doses:
                duration = vmin(pending.taken[v], duration)
            w.due[v] = vmin(duration, w.due[v])
            soonest = vmin(duration, soonest)
            alive |= lt(duration, never)
            running |= lt(pending.end[v], never)
        for v in range(vectors, w.vectors):
            inflow[v] = inflow[0]
        w.infusing |= some(running)
        if some(alive):
            i += 1
        else:
            w.n_pending -= 1
            w.pending[i], w.pending[w.n_pending] = w.pending[w.n_pending], w.pending[i]
    w.earliest = lowest(soonest)


cdef void follow_modelled_rates(Walker* w) noexcept nogil:
    """A running infusion at a modelled rate follows that rate until its amount is used up."""
    cdef PendingDose* pending
    cdef vec rate
    cdef mask running
    cdef int i, v
    for i in range(w.n_pending):
        pending = w.pending + i
        if pending.dose.rate != -1 or not w.tape.states[pending.dose.state].rate_follows:
            continue
        for v in range(dose_vectors(w)):
            rate = register_row(w, w.tape.states[pending.dose.state].rate)[v]
            running = is_finite(pending.end[v])
            pending.end[v] = pick(
                running, w.time + usable_time((pending.end[v] - w.time) * pending.rate[v] / rate), pending.end[v])
            pending.rate[v] = pick(running, rate, pending.rate[v])
            pending.duration[v] = resolved(w, pending.amount[v] / rate)
            w.earliest = -INFINITY
