# Finds the modes of one to three compartments, in which closed_form.pxi holds their state.
#
# Scaling each amount by the root of its volume makes the rate matrix symmetric, so its eigenvectors are
# orthogonal however close the eigenvalues are.

cdef inline void rotate(vec* a, vec* u, int n, int p, int q) noexcept nogil:
    """One Jacobi rotation of the symmetric a (3 by 3), which zeroes a[p, q], and of its eigenvectors u."""
    cdef vec gap = a[4 * q] - a[4 * p], off = a[3 * p + q], first
    cdef vec split = vsqrt(gap * gap + 4.0 * off * off + TINY * TINY)  # the gap that the rotation leaves
    cdef vec reach = vabs(gap) + split, rise = 2.0 * pick(lt(gap, splat(0)), -off, off)
    cdef vec per_length = splat(1) / vsqrt(2.0 * split * reach)
    cdef vec cosine = pick(eq(off, splat(0)), splat(1), reach * per_length), sine = rise * per_length
    cdef vec tangent = 2.0 * sine * split * per_length
    cdef int r = 3 - p - q, i
    a[4 * p] -= tangent * off
    a[4 * q] += tangent * off
    a[3 * p + q] = splat(0)
    a[3 * q + p] = splat(0)
    if n == 3:
        first = a[3 * r + p]
        a[3 * r + p] = cosine * first - sine * a[3 * r + q]
        a[3 * r + q] = sine * first + cosine * a[3 * r + q]
        a[3 * p + r] = a[3 * r + p]
        a[3 * q + r] = a[3 * r + q]
    for i in range(n):
        first = u[3 * i + p]
        u[3 * i + p] = cosine * first - sine * u[3 * i + q]
        u[3 * i + q] = sine * first + cosine * u[3 * i + q]


cdef inline mask take_kinetics(Walker* w, int n, int v, int first) noexcept nogil:
    """Note the clearances (if `first` is 0) or the volumes (if it is 1), and tell where one has changed."""
    cdef mask same = eq(splat(0), splat(0))
    cdef vec value
    cdef int i
    for i in range(n):
        value = register_row(w, w.tape.layout.kinetics[first + 2 * i])[v]
        same &= eq(value, w.modes.kinetics[first + 2 * i][v])
        w.modes.kinetics[first + 2 * i][v] = value
    return ~same


cdef inline void leave_modes(Walker* w, int n, int v, mask changed) noexcept nogil:
    """Replace the modes of the `changed` draws with their scaled amounts."""
    cdef vec amount[3]
    cdef int i, j
    for i in range(n):
        amount[i] = splat(0)
        for j in range(n):
            amount[i] += w.modes.vector[3 * i + j][v] * w.state[j * ROW + v]
    for i in range(n):
        w.state[i * ROW + v] = pick(changed, amount[i], w.state[i * ROW + v])


cdef inline void enter_modes(Walker* w, int n, int v, mask changed) noexcept nogil:
    """Replace the scaled amounts of the `changed` draws with their modes."""
    cdef vec mode[3]
    cdef int i, j
    for i in range(n):
        mode[i] = splat(0)
        for j in range(n):
            mode[i] += w.modes.vector[3 * j + i][v] * w.state[j * ROW + v]
    for i in range(n):
        w.state[i * ROW + v] = pick(changed, mode[i], w.state[i * ROW + v])


cdef inline void find_sizes(Walker* w, int n, int v, mask resized) noexcept nogil:
    """Find the scales of the present volumes, and bring the scaled amounts of the `resized` draws to them."""
    cdef Eigenmodes* modes = &w.modes
    cdef vec volume = modes.kinetics[1][v], root
    cdef int i
    modes.per_size[0][v] = splat(1) / volume
    for i in range(1, n):
        root = vsqrt(modes.kinetics[2 * i + 1][v] * volume)
        modes.per_size[i][v] = volume / root
        w.state[i * ROW + v] *= pick(resized, modes.size[i][v] * modes.per_size[i][v], splat(1))
        modes.size[i][v] = root * modes.per_size[0][v]


cdef inline void find_eigenmodes(Eigenmodes* modes, int n, int v) noexcept nogil:
    """Find the eigenvalues and eigenvectors of the scaled rate matrix."""
    cdef vec a[9]
    cdef vec u[9]
    cdef vec determinant = modes.kinetics[0][v] * modes.per_size[0][v], outward
    cdef int i
    for i in range(9):
        a[i] = splat(0)
        u[i] = splat(i % 4 == 0)
    a[0] = determinant
    for i in range(1, n):
        outward = modes.kinetics[2 * i][v] * modes.per_size[0][v]
        a[0] += outward
        a[i] = -outward * modes.per_size[i][v]
        a[3 * i] = a[i]
        a[4 * i] = -a[i] * modes.per_size[i][v]
        determinant *= a[4 * i]
    if n > 1:
        rotate(a, u, n, 0, 1)
    if n == 3:
        for i in range(5):  # convergence is quadratic: four sweeps reach rounding error
            rotate(a, u, n, 0, 2)
            rotate(a, u, n, 1, 2)
            rotate(a, u, n, 0, 1)
    for i in range(n):
        modes.rate[i][v] = a[4 * i]
    for i in range(n * n):
        modes.vector[3 * (i // n) + i % n][v] = u[3 * (i // n) + i % n]
    modes.lifetime[0][v] = determinant  # until `refine_rates`


cdef inline void refine_rates(Eigenmodes* modes, int n, int v) noexcept nogil:
    """The slowest rate is a small difference; the product of the roots gives it to full precision."""
    cdef vec slowest = modes.rate[0][v], others = splat(1), refined, rate
    cdef int i
    for i in range(1, n):
        others *= vmax(modes.rate[i][v], slowest)
        slowest = vmin(modes.rate[i][v], slowest)
    refined = pick(lt(splat(TINY), others), modes.lifetime[0][v] / others, slowest) if n > 1 else slowest
    for i in range(n):
        rate = vmax(pick(le(modes.rate[i][v], slowest), refined, modes.rate[i][v]), splat(TINY))
        modes.rate[i][v] = rate
        modes.lifetime[i][v] = splat(1) / rate


cdef inline void decompose_block(Walker* w, int n, bint carry) noexcept nogil:
    """Only what has changed is found again. Short loops let the roots and quotients of several vectors overlap."""
    cdef mask changed[ROW]
    cdef mask resized, afresh = eq(splat(carry), splat(0))
    cdef int i, v
    for i in range(0 if carry else n):
        fill(w.state + i * ROW, 0, w.vectors)
    for v in range(w.vectors):
        resized = take_kinetics(w, n, v, 1) | afresh
        changed[v] = take_kinetics(w, n, v, 0) | resized
        if carry:
            leave_modes(w, n, v, changed[v])
        if some(resized):
            find_sizes(w, n, v, resized & ~afresh)
    for v in range(w.vectors):
        if some(changed[v]):
            find_eigenmodes(&w.modes, n, v)
    for v in range(w.vectors):
        if some(changed[v]):
            refine_rates(&w.modes, n, v)
            if carry:
                enter_modes(w, n, v, changed[v])


cdef void decompose(Walker* w, bint carry) noexcept nogil:
    """Find the modes of the present parameters; `carry` keeps the amounts, else they become zero."""
    cdef int n = w.tape.layout.compartments, v
    if n == 1:  # constant sizes let the compiler unroll
        decompose_block(w, 1, carry)
    elif n == 2:
        decompose_block(w, 2, carry)
    else:
        decompose_block(w, 3, carry)
    if w.tape.layout.depot:
        for v in range(w.vectors):
            w.modes.rate[DEPOT][v] = vmax(register_row(w, w.tape.layout.kinetics[6])[v], splat(TINY))
            w.modes.lifetime[DEPOT][v] = splat(1) / w.modes.rate[DEPOT][v]
    if w.tape.layout.closed_if >= 0:
        for v in range(w.vectors):
            w.declined |= some(~eq(register_row(w, w.tape.layout.closed_if)[v], splat(1)))
    w.outdated = False
    for v in range(CACHED_STEPS):
        w.modes.steps[v].length, w.modes.steps[v].used = -1, 0
