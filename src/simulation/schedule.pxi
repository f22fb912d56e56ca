# Turns records, a regimen and a question into the flat list of events that the walker reads: ADDL
# expanded, ties ordered, cancelled doses dropped, and each change of covariates or occasion made explicit.

cdef inline void set_context(ScheduleBuilder* b, double time, int context, int occasion, int day) noexcept nogil:
    cdef Event* event
    if context != b.context or occasion != b.occasion or day != b.day:
        event = append(b, CONTEXT, time, 0, 0, -1)
        event.context = b.context = context
        event.occasion = b.occasion = occasion
        event.day = b.day = day


cdef inline bint repeat_comes_first(const ScheduleBuilder* b, const Event* event, const Event* end) noexcept nogil:
    """Whether a repeat of a recorded dose comes before the next row."""
    while event < end and not 0 <= event.row < b.n_rows:
        event += 1
    return event < end and event.repeat > 0


cdef void resolve_events(ScheduleBuilder* b, const Event* listed, Py_ssize_t count, Extent* extent) noexcept nogil:
    """Copy sorted events to the schedule, dropping cancelled doses and adding changes of context."""
    cdef int passed = -1  # the last row reached
    cdef int planned = 0  # the last regimen row that began an occasion
    cdef int cancelled = -1, period = -1, occasion = 0, shift = 0, day = 0, governing
    cdef double now = 0, dosed = NAN
    cdef const Event* event
    cdef const RecordRow* row
    cdef Event* kept
    cdef Py_ssize_t i, needed = b.count
    cdef bint recorded
    b.context = b.occasion = b.day = -1
    for i in range(count):
        event = listed + i
        if event.kind == DOSE and event.row < cancelled:
            continue
        recorded = 0 <= event.row < b.n_rows
        row = NULL if event.row < 0 else b.rows + event.row if recorded else b.regimen + event.row - b.n_rows

        # The covariates of the interval that leads to this event.
        governing = max(passed, 0)
        if event.period != period:
            while b.rows[governing].period < event.period:
                governing += 1
            passed = governing - 1
            if period >= 0 and b.occasion_rule != BY_COLUMN:
                occasion, dosed = occasion + 1, NAN
        elif b.backward and passed + 1 < b.n_rows and b.rows[passed + 1].period == period:
            if passed < 0 or event.time > b.rows[passed].time + tie(now) or event.kind == DOSE:
                governing = passed + 1
            if b.fills_forward and repeat_comes_first(b, event, listed + count):
                governing = passed
        if b.occasion_rule == BY_COLUMN and not planned:
            occasion = b.rows[governing].occasion
        if event.period != period:
            now = b.start if period < 0 else event.time
            b.context = -1
            set_context(b, now, b.rows[governing].context, occasion, day)
            b.events[b.count - 1].slot = 1  # the clock starts here
            period = event.period
        elif event.time > now + tie(now):
            set_context(b, now, b.rows[governing].context + shift, occasion, day)
        now = max(now, event.time)

        # The covariates and occasion of the event itself.
        if recorded and event.repeat == 0:
            passed, governing = max(passed, event.row), event.row
            if b.occasion_rule == BY_COLUMN and not planned:
                occasion = row.occasion
        if event.kind == NEW_OCCASION:
            occasion += 1
        elif event.kind == NEW_DAY:
            day += 1
        elif event.kind == DOSE or event.kind == STEADY:
            if not recorded:
                shift = row.context
            if b.occasion_rule == EVERY_DOSE and not fabs(now - dosed) <= tie(now):
                if dosed == dosed:  # NaN until the period's first dose
                    occasion += 1
                dosed = now
            elif b.occasion_rule == BY_COLUMN and not recorded and event.row > planned:
                planned, occasion = event.row, <int>extent.occasions
        if b.occasion_rule == NO_OCCASIONS:
            occasion = 0
        extent.occasions = max(extent.occasions, occasion + 1)
        if event.kind == RESET and b.resets_to_first_row:
            governing = 0
        elif recorded and event.repeat > 0 and b.sized_by_row[row.state]:
            governing = event.row
        set_context(b, now, b.rows[governing].context + shift, occasion, day)
        if event.kind == MARK or event.kind >= NEW_OCCASION:
            continue
        kept = b.events + b.count
        b.count += 1
        kept[0] = event[0]
        kept.time, kept.context, kept.occasion, kept.day = now, b.context, occasion, day
        if (event.kind == DOSE or event.kind == STEADY) and not recorded:
            kept.scale = row.output
            extent.scales = max(extent.scales, kept.scale)
        if event.kind == RESET or (event.kind == STEADY and event.slot == 1):
            cancelled = max(cancelled, event.row)
        elif event.kind == DOSE:
            if recorded:
                kept.interval *= event.repeat  # now the time since the row that fixed its lag
                kept.context = row.context
            else:
                kept.interval = 0
            if row.uncertain:
                kept.slot = extent.slots
                extent.slots += 1
        elif event.kind == OUTPUT or event.kind == CLOSE_WINDOW:
            if b.question < TIMES:
                kept.slot = extent.columns
            extent.columns += 1 if event.kind == OUTPUT else EXPOSURES
            needed = b.count
    # Past the last question only the next event matters: an adaptive step stops there.
    b.count = min(b.count, needed + 1) if extent.columns else needed
    extent.occasions = extent.slots = 0
    for i in range(extent.first_event, needed):
        extent.days = b.events[i].day + 1
        extent.occasions = max(extent.occasions, b.events[i].occasion + 1, extent.days)
        if b.events[i].kind == DOSE:
            extent.slots = max(extent.slots, b.events[i].slot + 1)


def build_schedule(
    recorded, const int64_t[::1] offsets, planned, const double[:, ::1] times,
    int question, int output, int occasion_rule, double occasion_length, double day_length, bint drift_held,
    bint backward, conventions, const unsigned char[::1] sized_by_row, double most_doses,
):
    """Return (events, an extent per subject); or (None, count) if a subject has more than most_doses.

    `times` has a row per subject, or one row for all.
    """
    cdef Py_ssize_t subjects = offsets.shape[0] - 1, s, size, largest = 0, room = 0, columns = 0
    cdef double count
    cdef Arena arena = Arena(NULL)
    cdef ScheduleBuilder b, lister
    cdef const RecordRow* rows = <const RecordRow*>address(recorded, ROW_TYPE)
    cdef const RecordRow* plans = <const RecordRow*>address(planned, ROW_TYPE)
    cdef Py_ssize_t n_planned = len(planned)
    b.n_times = times.shape[1]
    b.question, b.output, b.backward = question, output, backward
    b.occasion_rule, b.occasion_length = occasion_rule, occasion_length
    b.day_length, b.drift_held = day_length, drift_held
    b.starts_at_first_row, b.fills_forward = conventions.starts_at_first_row, conventions.fills_forward
    b.resets_to_first_row, b.sized_by_row = conventions.resets_to_first_row, &sized_by_row[0]
    for s in range(subjects):
        choose_subject(&b, rows, &offsets[s], &times[s if times.shape[0] > 1 else 0, 0])
        choose_plan(&b, plans, n_planned, s)
        count = list_events(&b, False)
        if count > most_doses:
            return None, count
        size = <Py_ssize_t>count + 3 * (b.n_rows + b.n_regimen) + b.n_times
        largest = max(largest, size)
        room += 3 * size  # an event brings at most two changes of context

    events, extents = np.empty(room, EVENT_TYPE), np.zeros(subjects, EXTENT_TYPE)
    cdef Extent* extent = <Extent*>address(extents, EXTENT_TYPE)
    b.events, b.count = <Event*>address(events, EVENT_TYPE), 0
    cdef Event* listed = <Event*>reserve(&arena, largest * sizeof(Event))
    with nogil:
        for s in range(subjects):
            choose_subject(&b, rows, &offsets[s], &times[s if times.shape[0] > 1 else 0, 0])
            choose_plan(&b, plans, n_planned, s)
            lister = b
            lister.events, lister.count = listed, 0
            list_events(&lister, True)
            b.start = lister.start
            qsort(listed, lister.count, sizeof(Event), compare_events)
            extent[s].first_event, extent[s].first_column = b.count, columns
            resolve_events(&b, listed, lister.count, extent + s)
            extent[s].events = b.count - extent[s].first_event
            columns += extent[s].columns
    free_arena(&arena)
    return events[:b.count], extents


cdef inline void choose_subject(ScheduleBuilder* b, const RecordRow* rows, const int64_t* offsets,
                                const double* times) noexcept nogil:
    b.rows, b.n_rows, b.times = rows + offsets[0], offsets[1] - offsets[0], times


cdef inline void choose_plan(ScheduleBuilder* b, const RecordRow* plans, Py_ssize_t count, int subject) noexcept nogil:
    """Subjects are chosen in turn, so each one's planned rows begin where those of the one before ended."""
    if count == 0 or plans.subject < 0:
        b.regimen, b.n_regimen = plans, count
        return
    b.regimen = b.regimen + b.n_regimen if subject else plans
    b.n_regimen = 0
    while b.regimen + b.n_regimen < plans + count and b.regimen[b.n_regimen].subject == subject:
        b.n_regimen += 1
