# Lists what happens to one subject, unsorted: each dose with its repeats, each question, and each new occasion or day.

cdef struct ScheduleBuilder:
    const RecordRow* rows
    int n_rows
    const RecordRow* regimen
    int n_regimen
    const double* times
    int n_times
    int question, output, occasion_rule
    double occasion_length
    double day_length  # between the steps of drift, or 0
    bint drift_held  # whether it stops at the end of the records
    double start  # when the states take their initial values
    bint backward
    bint starts_at_first_row, fills_forward, resets_to_first_row  # see Conventions in pkpred/model/parts.py
    const unsigned char* sized_by_row  # for each state, whether repeats into it have the covariates of their row
    Event* events
    Py_ssize_t count, capacity
    int context, occasion, day  # as the events so far leave them


cdef inline Event* append(ScheduleBuilder* b, int kind, double time, double nudge, int period, int row) noexcept nogil:
    cdef Event* event = b.events + b.count
    b.count += 1
    event[0] = Event(time, 0, 0, 0, 0, time + nudge * tie(time), INFINITY, kind, period, row, 0, 0, -1, -1, 0, -1, 0)
    return event


cdef int compare_events(const void* first, const void* second) noexcept nogil:
    cdef const Event* a = <const Event*>first
    cdef const Event* b = <const Event*>second
    if a.period != b.period:
        return a.period - b.period
    if a.order != b.order:
        return -1 if a.order < b.order else 1
    return a.row - b.row if a.row != b.row else a.kind - b.kind


cdef double last_time_asked(const ScheduleBuilder* b, int period) noexcept nogil:
    """The last time at which anything is asked; in an earlier period, whatever the question, its end."""
    cdef bint final = period == b.rows[b.n_rows - 1].period
    cdef double last = -INFINITY
    cdef int i
    if final and b.question >= TIMES:
        for i in range(b.n_times):
            last = max(last, b.times[i])
        return last
    for i in range(b.n_rows):
        if b.rows[i].period == period and (not final or b.question == ROWS or isfinite(b.rows[i].level)):
            last = b.rows[i].time
    return last


cdef double doses_needed(const RecordRow* row, double last, double replaced) noexcept nogil:
    """Doses up to `last` and one more, at which an adaptive step must stop; none from `replaced` on."""
    if row.time >= replaced - tie(row.time) or not (row.evid == 1 or row.evid == 4):
        return 0
    if row.count == 1 or last < row.time:
        return 1
    return min(
        row.count,
        floor((last + tie(last) - row.time) / row.interval) + 2,
        ceil((replaced - tie(min(replaced, last)) - row.time) / row.interval),
    )


cdef inline void copy_dose(Event* event, const RecordRow* row, double replaced) noexcept nogil:
    event.amount, event.rate, event.duration = row.amount, row.rate, row.duration
    event.interval, event.state = row.interval, row.state
    event.stop = row.stop if row.stop > -INFINITY else replaced


cdef double list_doses(ScheduleBuilder* b, const RecordRow* row, int index, int period, double last, double replaced,
                       bint write) noexcept nogil:
    cdef double count = doses_needed(row, last, replaced)
    # A time that is asked for comes after a steady state is set up, and before any dose.
    cdef double nudge = 2 if b.question >= TIMES else 0
    cdef Event* event
    cdef int k
    if not write or count == 0:
        return count
    if row.evid == 4 and row.steady == 0:
        append(b, RESET, row.time, nudge, period, index)
    if row.steady:
        event = append(b, STEADY, row.time, 0, period, index)
        event.slot = 1 if row.evid == 4 else row.steady
        copy_dose(event, row, replaced)
    if row.amount > 0:
        for k in range(<int>count):
            event = append(b, DOSE, row.time + k * row.interval, 2 if k else nudge, period, index)
            event.repeat = k
            copy_dose(event, row, replaced)
    return count


cdef double end_of_records(const ScheduleBuilder* b, int period) noexcept nogil:
    """The last row, or the last repeat of a recorded dose before the plan, since that could be a row too."""
    cdef double end = b.rows[b.n_rows - 1].time, start = b.regimen[0].time if b.n_regimen else end, repeats
    cdef const RecordRow* row
    cdef int i
    for i in range(b.n_rows):
        row = b.rows + i
        if row.period == period and row.count > 1:
            repeats = min(row.count, ceil((start - tie(start) - row.time) / row.interval)) - 1
            end = max(end, row.time + repeats * row.interval)
    return end


cdef double list_days(ScheduleBuilder* b, int first_row, double last, double replaced, bint write) noexcept nogil:
    """The steps of drift in one period: a day apart from its first dose, up to `last` and one more."""
    cdef int period = b.rows[first_row].period, i, k
    cdef double first = replaced, count
    for i in range(first_row, b.n_rows):
        if b.rows[i].period == period and (b.rows[i].evid == 1 or b.rows[i].evid == 4):
            first = min(first, b.rows[i].time)
    count = floor((last + tie(last) - first) / b.day_length) + 1 if last >= first else 0
    if b.drift_held:
        last = end_of_records(b, period)
        count = min(count, max(floor((last + tie(last) - first) / b.day_length), 0.0))
    if write:
        for k in range(<int>count):
            append(b, NEW_DAY, first + (k + 1) * b.day_length, -2, period, -1)
    return count


cdef double list_events(ScheduleBuilder* b, bint write) noexcept nogil:
    """Write one subject's events unsorted, or only count the doses and occasions among them."""
    cdef int final = b.rows[b.n_rows - 1].period, period = -1, i
    cdef double replaced = INFINITY, last = 0, count = 0, boundary, start
    cdef const RecordRow* row
    cdef Event* event
    for i in range(b.n_regimen):
        replaced = min(replaced, b.regimen[i].time)
    b.start = min(INFINITY if b.starts_at_first_row else 0.0, b.rows[0].time, replaced)
    for i in range(b.n_rows):
        row = b.rows + i
        if row.period != period:
            period, last = row.period, last_time_asked(b, row.period)
            start = min(row.time, replaced) if i == 0 else row.time
            if b.day_length:
                count += list_days(b, i, last, replaced if period == final else INFINITY, write)
            if b.occasion_rule == EVERY_PERIOD and last > start:
                start = floor((start + tie(start)) / b.occasion_length)
                boundary = floor((last + tie(last)) / b.occasion_length) + 1 - start
                count += boundary
                if write:
                    while boundary > 0:
                        append(b, NEW_OCCASION, (start + boundary) * b.occasion_length, -2, period, -1)
                        boundary -= 1
        if write:
            append(b, RESET if row.evid == 3 else MARK, row.time, 0, period, i)
            if b.question == ROWS or (b.question == LEVELS and isfinite(row.level)):
                append(b, OUTPUT, row.time, 0, period, i).state = row.output
        count += list_doses(b, row, i, period, last, replaced if period == final else INFINITY, write)
    for i in range(b.n_regimen):
        count += list_doses(b, b.regimen + i, b.n_rows + i, final, last, INFINITY, write)
    if write:
        for i in range(b.n_times):
            event = append(b, OUTPUT if b.question == TIMES else OPEN_WINDOW + i, b.times[i], 1, final, -1)
            event.state, event.slot = b.output, i
            if event.kind == CLOSE_WINDOW:  # a steady state set up at its end is outside the window
                event.order = event.time - 3 * tie(event.time)
    return count
