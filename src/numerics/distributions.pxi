# The standard normal and Student t. Infinite degrees of freedom mean the normal.

cdef double LOG_ROOT_2PI = 0.9189385332046728
cdef double NEARLY_NORMAL = 1e8  # degrees of freedom

cdef enum:
    TAIL_TERMS = 28


cdef inline vec normal_cdf(vec z, vec* density) noexcept nogil:
    cdef vec unused, bell = decay(0.5 * z * z, &unused)
    cdef vec tail = bell * scaled_normal_tail(vabs(z))
    density[0] = 0.3989422804014327 * bell
    return pick(lt(splat(0), z), 1.0 - tail, tail)


cdef inline void normal_cdf_row(const vec* z, int vectors, vec* cdf, vec* density) noexcept nogil:
    """As normal_cdf, in short loops: a processor overlaps few rounds of a long one."""
    cdef vec unused, tail
    cdef int v
    for v in range(vectors):
        density[v] = decay(0.5 * z[v] * z[v], &unused)
    for v in range(vectors):
        cdf[v] = scaled_normal_tail(vabs(z[v]))
    for v in range(vectors):
        tail = density[v] * cdf[v]
        cdf[v] = pick(lt(splat(0), z[v]), 1.0 - tail, tail)
        density[v] *= 0.3989422804014327


cdef inline vec normal_log_cdf(vec z) noexcept nogil:
    cdef vec unused
    cdef mask left = lt(z, splat(0))
    return vlog(pick(left, scaled_normal_tail(vabs(z)), normal_cdf(z, &unused))) - only(left, 0.5 * z * z)


cdef inline vec vlog1p(vec x) noexcept nogil:
    cdef vec rounded = 1.0 + x
    return pick(lt(x, splat(1)), log_positive(rounded) + (x - (rounded - 1.0)) / rounded, vlog(rounded))


cdef vec beta_fraction(vec a, vec b, vec x) noexcept nogil:
    """The continued fraction of the incomplete beta function (DLMF 8.17.22), two terms a round."""
    cdef vec top = splat(1), bottom = splat(1), earlier_top = splat(0), earlier_bottom = splat(1)
    cdef vec value = splat(1), first, second, scale
    cdef mask going = eq(x, x)
    cdef double k = 0
    while some(going) and k < 5000:
        scale = x / ((a + 2 * k) * (a + (2 * k + 1)) * (a + (2 * k + 2)))
        first = -(a + k) * (a + b + k) * (a + (2 * k + 2)) * scale
        second = (k + 1) * (b - (k + 1)) * (a + 2 * k) * scale
        earlier_top = top + first * earlier_top
        earlier_bottom = bottom + first * earlier_bottom
        scale = splat(1) / (earlier_bottom + second * bottom)
        top = (earlier_top + second * top) * scale
        earlier_top *= scale
        earlier_bottom *= scale
        going &= lt(1e-15 * top, vabs(top - value))
        value = pick(going, top, value)
        k += 1
    return value


cdef struct Student:
    # What is kept while the degrees of freedom repeat.
    double df, log_height  # the log density at zero
    double fitted_df, knee
    double tail[TAIL_TERMS]


cdef inline double log_height(Student* t, double df) noexcept nogil:
    if df != t.df:
        t.df = df
        t.log_height = -LOG_ROOT_2PI + (
            lgamma(0.5 * df + 0.5) - lgamma(0.5 * df) - 0.5 * log(0.5 * df) if df < 1e5 else -0.25 / df)
    return t.log_height


cdef inline vec residual_log_density(Student* t, vec z, vec df) noexcept nogil:
    cdef vec height
    cdef int lane
    if not some(is_finite(df)):
        return -0.5 * z * z - LOG_ROOT_2PI
    for lane in range(LANES):
        (<double*>&height)[lane] = log_height(t, lane_of(df, lane))
    return height - 0.5 * (df + 1.0) * vlog1p(z * z / df)


cdef vec tail_over_density(vec size, vec df, vec height) noexcept nogil:
    """Of a Student t beyond `size`, where its density is `height`."""
    cdef vec square = size * size, half = 0.5 * df
    cdef mask far = lt(splat(3), square)  # each form converges quickly on its own side
    cdef vec ratio = size * beta_fraction(
        pick(far, half, splat(0.5)), pick(far, splat(0.5), half), pick(far, df, square) / (df + square))
    return pick(far, ratio / df, splat(0.5) / height - ratio)


cdef vec residual_cdf(Student* t, vec z, vec df, vec* density) noexcept nogil:
    cdef mask student = lt(df, splat(NEARLY_NORMAL))
    cdef vec normal = normal_cdf(z, density), size = vmin(vabs(z), splat(1e150))
    if not some(student):
        return normal
    df = pick(student, df, splat(2))
    cdef vec height = vexp(residual_log_density(t, size, df))
    cdef vec tail = height * tail_over_density(size, df, height)
    density[0] = pick(student, height, density[0])
    return pick(student, pick(lt(splat(0), z), 1.0 - tail, tail), normal)


cdef void fit_tail(Student* t, double df) noexcept nogil:
    """Interpolate tail_over_density / (1 + z^2 / df) / u at Chebyshev's points in u = knee / (knee + z).

    That is smooth from u = 0 to 1, and the series has a relative error near 1e-12.
    """
    cdef double values[TAIL_TERMS + LANES]
    cdef double points[TAIL_TERMS + LANES]
    cdef double earlier, present
    cdef vec point, u, size, unused
    cdef int v, node, term
    t.fitted_df, t.knee = df, min(sqrt(df), 4.0)
    for v in range(vectors_for(TAIL_TERMS)):
        point = vmin(lane_numbers() + (v * LANES + 0.5), splat(TAIL_TERMS - 0.5))
        point = cos_turns(point / splat(2 * TAIL_TERMS), &unused)
        u = 0.5 * (point + 1.0)
        size = splat(t.knee) / u - t.knee
        size = tail_over_density(size, splat(df), vexp(residual_log_density(t, size, splat(df)))) / (
            (1.0 + size * size / splat(df)) * u)
        store(values + v * LANES, size, LANES)
        store(points + v * LANES, point, LANES)
    memset(t.tail, 0, sizeof(t.tail))
    for node in range(TAIL_TERMS):
        earlier, present = points[node], 1
        for term in range(TAIL_TERMS):
            t.tail[term] += values[node] * present * (2.0 if term else 1.0) / TAIL_TERMS
            earlier, present = present, 2 * points[node] * present - earlier


cdef void student_cdf_row(Student* t, double df, const vec* z, int vectors, vec* cdf, vec* density) noexcept nogil:
    """As residual_cdf, for draws that share their degrees of freedom, and so one series for the tail."""
    cdef vec u[ROW]
    cdef vec last[4]
    cdef vec before[4]
    cdef vec twice[4]
    cdef vec size, tail
    cdef int v, term, j
    if df != t.fitted_df:
        fit_tail(t, df)
    cdef double top = log_height(t, df), per_df = 1 / df
    for v in range(vectors):
        size = vmin(vabs(z[v]), splat(1e150))
        u[v], cdf[v] = splat(t.knee) / (t.knee + size), size * size * per_df
        density[v] = top - 0.5 * (df + 1) * vlog1p(cdf[v])
    for v in range(vectors):
        density[v] = vexp(density[v])
    for v in range(0, vectors, 4):  # Clenshaw's recurrence, four at a time
        for j in range(4):
            twice[j], last[j], before[j] = 4.0 * u[min(v + j, vectors - 1)] - 2.0, splat(0), splat(0)
        for term in range(TAIL_TERMS - 1, 0, -1):
            for j in range(4):
                last[j], before[j] = twice[j] * last[j] + (t.tail[term] - before[j]), last[j]
        for j in range(min(4, vectors - v)):
            tail = (0.5 * twice[j] * last[j] + (t.tail[0] - before[j])) * u[v + j] * (1.0 + cdf[v + j]) * density[v + j]
            cdf[v + j] = pick(lt(splat(0), z[v + j]), 1.0 - tail, tail)


cdef inline vec residual_log_cdf(Student* t, vec z, vec df) noexcept nogil:
    cdef vec unused
    return vlog(residual_cdf(t, z, df, &unused)) if some(is_finite(df)) else normal_log_cdf(z)


cdef vec residual_quantile(Student* t, vec log_p, vec df) noexcept nogil:
    """Newton's method on the log of the distribution function, which holds far into the lower tail."""
    cdef vec z = normal_quantile(vmin(vexp(log_p), splat(1 - 1e-15))), at, step
    cdef int _
    for _ in range(200):
        at = residual_log_cdf(t, z, df)
        step = (log_p - at) * vexp(at - residual_log_density(t, z, df))
        step = only(is_finite(step), step)
        z += step
        if not some(lt(1e-7 * (1.0 + vabs(z)), vabs(step))):
            break
    return z
