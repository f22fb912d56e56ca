# How far a step may reach without passing over a switch or a pulse. pkpred/model/horizon.py writes the rules.

cdef inline bint tries_spans(const Walker* w, bint for_outputs) noexcept nogil:
    return w.tape.layout.tries_spans[0] or (for_outputs and w.tape.layout.tries_spans[1])


cdef inline vec distance_allowed(const Walker* w, int v, bint for_outputs) noexcept nogil:
    """Read the horizons, once their stage has run."""
    cdef vec distance = splat(INFINITY)
    cdef int which
    for which in range(2 if for_outputs else 1):
        if w.tape.layout.horizons[which] >= 0:
            distance = vmin(register_row(w, w.tape.layout.horizons[which])[v], distance)
    return distance


cdef void shorten_spans(Walker* w, const vec* time, bint for_outputs, vec* limit) noexcept nogil:
    """Cut each draw's trial span, and its limit, until the horizons allow a good part of the span."""
    cdef vec* span = register_row(w, SPAN_REGISTER)
    cdef vec distance, shorter
    cdef mask too_long
    cdef int v
    for v in range(w.vectors):
        while True:
            distance = distance_allowed(w, v, for_outputs)
            too_long = lt(vmax(3.0 * distance, ties(time[v])), span[v])
            too_long &= is_finite(span[v]) & eq(w.fault[v], splat(0))
            if not some(too_long):
                break
            # A distance above zero hints at the right span, though one from loose bounds is far too short.
            shorter = pick(lt(splat(0), distance), vmax(2.0 * distance, span[v] * (1 / 30.)), span[v] * (1 / 3.))
            span[v] = pick(too_long, shorter, span[v])
            limit[v] = pick(too_long, time[v] + span[v], limit[v])
            run_part(w, HORIZON_STAGE, v, 1, NULL)


cdef void look_ahead(Walker* w, const vec* time, bint for_outputs, vec* limit) noexcept nogil:
    """Bring `limit` back to where expressions of the time next switch, or have changed too much to skip.

    If the model `tries_spans`, the limit must be finite.
    """
    cdef vec later[ROW]
    cdef int v
    for v in range(w.vectors):  # a little on, so that a switch just reached is behind
        later[v] = time[v] + 1e-12 * vmax(vabs(time[v]), splat(1))
        set_time(w, v, later[v])
        limit[v] = vmin(next_crest(w, v, later[v]), limit[v])
        register_row(w, SPAN_REGISTER)[v] = vmax(limit[v] - later[v], splat(0))
    if w.flat and w.tape.layout.horizons_need_slope:
        return
    run(w, HORIZON_STAGE)
    if tries_spans(w, for_outputs):
        shorten_spans(w, later, for_outputs, limit)
    for v in range(w.vectors):
        limit[v] = vmin(later[v] + distance_allowed(w, v, for_outputs), limit[v])
