# The standard normal and Student t. Infinite degrees of freedom mean the normal.

cdef double LOG_ROOT_2PI = 0.9189385332046728


cdef inline vec normal_cdf(vec z, vec* density) noexcept nogil:
    cdef vec unused, bell = decay(0.5 * z * z, &unused)
    cdef vec tail = bell * scaled_normal_tail(vabs(z))
    density[0] = 0.3989422804014327 * bell
    return pick(lt(splat(0), z), 1.0 - tail, tail)


cdef inline vec normal_log_cdf(vec z) noexcept nogil:
    cdef vec unused
    cdef mask left = lt(z, splat(0))
    return vlog(pick(left, scaled_normal_tail(vabs(z)), normal_cdf(z, &unused))) - only(left, 0.5 * z * z)


cdef double beta_fraction(double a, double b, double x) noexcept nogil:
    """The continued fraction of the incomplete beta function (DLMF 8.17.22), by Lentz's method."""
    cdef double above = 1, below = 0, value = 1, term, k
    cdef int i
    for i in range(1, 2000):
        k = i // 2
        term = -(a + k) * (a + b + k) if i % 2 else k * (b - k)
        term *= x / ((a + i - 1) * (a + i))
        below = 1 / (1 + term * below + TINY)
        above = 1 + term / above + TINY
        value *= above * below
        if fabs(above * below - 1) < 1e-15:
            break
    return 1 / value


cdef struct Student:
    double df, log_height  # the log density at zero, kept while df repeats


cdef inline double log_height(Student* t, double df) noexcept nogil:
    if df != t.df:
        t.df = df
        t.log_height = -LOG_ROOT_2PI + (
            lgamma(0.5 * df + 0.5) - lgamma(0.5 * df) - 0.5 * log(0.5 * df) if df < 1e5 else -0.25 / df)
    return t.log_height


cdef double student_cdf(Student* t, double z, double df, double* density) noexcept nogil:
    cdef double square = min(z * z, 1e300), tail
    density[0] = exp(log_height(t, df) - 0.5 * (df + 1) * log1p(square / df))
    if square > 3:
        tail = density[0] * sqrt(square) / df * beta_fraction(0.5 * df, 0.5, df / (df + square))
    else:
        tail = 0.5 - density[0] * sqrt(square) * beta_fraction(0.5, 0.5 * df, square / (df + square))
    return 1 - tail if z > 0 else tail


cdef vec residual_cdf(Student* t, vec z, vec df, vec* density) noexcept nogil:
    cdef vec p = normal_cdf(z, density)
    cdef int lane
    for lane in range(LANES):
        if lane_of(df, lane) < 1e8:
            (<double*>&p)[lane] = student_cdf(t, lane_of(z, lane), lane_of(df, lane), <double*>density + lane)
    return p


cdef inline vec residual_log_cdf(Student* t, vec z, vec df) noexcept nogil:
    cdef vec unused
    return vlog(residual_cdf(t, z, df, &unused)) if some(is_finite(df)) else normal_log_cdf(z)


cdef inline vec residual_log_density(Student* t, vec z, vec df) noexcept nogil:
    cdef vec height
    cdef int lane
    if not some(is_finite(df)):
        return -0.5 * z * z - LOG_ROOT_2PI
    for lane in range(LANES):
        (<double*>&height)[lane] = log_height(t, lane_of(df, lane))
    return height - 0.5 * (df + 1.0) * vlog(1.0 + z * z / df)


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
