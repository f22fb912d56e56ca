# Counter-based random numbers. A value is a function of (key, stream, repeat, draw) alone, so it is the
# same for any vector width, thread count or process. Keys come from the seed, purpose and subject.

cdef struct Stream:
    uint64_t key, number
    uint32_t repeat


cdef inline vec uniform_pair(const Stream* stream, Py_ssize_t index, vec* second) noexcept nogil:
    cdef bits word
    cdef vec first = to_uniform(random_words(stream.key, <uint32_t>index, stream.number, stream.repeat, &word))
    second[0] = to_uniform(word)
    return first


cdef void normal_row(const Stream* stream, Py_ssize_t first, vec* row) noexcept nogil:
    """Box-Muller for the block that starts at draw `first`: a counter serves draws i, i + 32, i + 64, i + 96."""
    cdef bits words[ROW]
    cdef vec sine, cosine
    cdef int v, quarter = ROW // 4, half = ROW // 2
    for v in range(quarter):  # three short loops keep more independent work in flight than one long one
        words[v] = random_words(
            stream.key, <uint32_t>(first // 4 + v * LANES), stream.number, stream.repeat, &words[quarter + v])
    for v in range(half):
        row[v] = normal_radius(words[v])
    for v in range(half):
        cosine = normal_direction(words[v], &sine)
        row[half + v] = row[v] * sine
        row[v] *= cosine


cdef inline vec student_deviate(const Stream* stream, Py_ssize_t index, vec df) noexcept nogil:
    """Bailey's (1994) analogue of Box-Muller, which tends to it as df grows."""
    cdef vec turns, lost, sine, u = uniform_pair(stream, index, &turns)
    df = vmin(df, splat(1e18))
    cdef vec kept = decay(-2.0 * log_positive(u) / df, &lost)
    return vsqrt(df * lost / kept) * cos_turns(turns, &sine)


def philox_words(uint64_t key, uint32_t index, uint64_t stream, uint32_t repeat):
    """The generator's two 64-bit words for one counter."""
    cdef bits second
    cdef bits first = random_words(key, index, stream, repeat, &second)
    return (<uint64_t*>&first)[0], (<uint64_t*>&second)[0]


def deviates(const uint64_t[::1] keys, const uint64_t[::1] streams, const uint32_t[::1] repeats,
             bint normal, double[:, ::1] out, Py_ssize_t skipped=0):
    """Fill each row of out with standard normal or uniform deviates from that row's key and stream.

    They follow `skipped` earlier ones, which must be whole blocks.
    """
    cdef vec row[ROW]
    cdef vec unused
    cdef Stream stream
    cdef Py_ssize_t r, first, count
    cdef int v
    with nogil:
        for r in range(out.shape[0]):
            stream = Stream(keys[r], streams[r], repeats[r])
            first = 0
            while first < out.shape[1]:
                count = min(<Py_ssize_t>BLOCK, out.shape[1] - first)
                if normal:
                    normal_row(&stream, skipped + first, row)
                else:
                    for v in range(vectors_for(count)):
                        row[v] = uniform_pair(&stream, skipped + first + v * LANES, &unused)
                store_row(&out[r, first], row, count)
                first += count


def joint_normals(const uint64_t[:, ::1] keys, const uint64_t[:, ::1] streams, const double[:, ::1] factor,
                  const int64_t[:, ::1] places, double[:, ::1] out, Py_ssize_t skipped):
    """For each set of keys and streams (sets, rank), draw `factor` (kinds, rank) times their standard normals.

    Each kind goes to the row of out at its place (sets, kinds), unless that is negative. `skipped` is as above.
    """
    cdef Arena arena = Arena(NULL)
    cdef vec* normals = reserve_rows(&arena, factor.shape[1])
    cdef vec row[ROW]
    cdef Stream stream
    cdef Py_ssize_t n, block, first, count, kind, r
    cdef int v
    with nogil:
        for n in range(keys.shape[0]):
            for block in range((out.shape[1] + BLOCK - 1) // BLOCK):
                first = block * BLOCK
                count = min(<Py_ssize_t>BLOCK, out.shape[1] - first)
                for r in range(factor.shape[1]):
                    stream = Stream(keys[n, r], streams[n, r], 0)
                    normal_row(&stream, skipped + first, normals + r * ROW)
                for kind in range(factor.shape[0]):
                    if places[n, kind] >= 0:
                        fill(row, 0, vectors_for(count))
                        for r in range(factor.shape[1]):
                            for v in range(vectors_for(count) if factor[kind, r] else 0):
                                row[v] += factor[kind, r] * normals[r * ROW + v]
                        store_row(&out[places[n, kind], first], row, count)
    free_arena(&arena)


def student_scales(uint64_t key, const double[::1] df, double[::1] out):
    """sqrt(df / chi-square) for each draw, by Marsaglia and Tsang's (2000) gamma method; df is above 1."""
    cdef Stream stream = Stream(key, 0, 0)
    cdef vec freedom, shape, z, u, boost, cube, gamma
    cdef mask wanted, passed
    cdef Py_ssize_t v
    with nogil:
        for v in range(vectors_for(df.shape[0])):
            freedom = vmin(load(&df[v * LANES], df.shape[0] - v * LANES), splat(1e12))
            shape = gamma = 0.5 * freedom + 2 / 3.  # one above the shape wanted, less a third
            stream.number = stream.repeat = 0
            boost = uniform_pair(&stream, v * LANES, &u)
            wanted = eq(shape, shape)
            while some(wanted):
                stream.repeat += 1
                z = normal_quantile(uniform_pair(&stream, v * LANES, &u))
                cube = 1.0 + z / vsqrt(9.0 * shape)
                cube = cube * cube * cube
                passed = wanted & lt(log_positive(u), 0.5 * z * z + shape * (1.0 - cube + vlog(cube)))
                gamma = pick(passed, shape * cube, gamma)
                wanted &= ~passed
            gamma *= vexp(2.0 * log_positive(boost) / freedom)
            store(&out[v * LANES], vsqrt(0.5 * freedom / gamma), df.shape[0] - v * LANES)


def correlate(double[:, ::1] normals, const int64_t[::1] order, const double[::1] gaps, const double[::1] decay_time):
    """Give independent normals (times, draws) the correlation exp(-gap / decay time), in place.

    `order` lists the rows by time, and gaps[i] is the time since row order[i - 1].
    """
    cdef Py_ssize_t draws = normals.shape[1], i, v, left
    cdef vec kept, lost
    with nogil:
        for i in range(1, order.shape[0]):
            for v in range(vectors_for(draws)):
                left = draws - v * LANES
                kept = decay(splat(gaps[i]) / load(&decay_time[v * LANES], left), &lost)
                store(&normals[order[i], v * LANES],
                      kept * load(&normals[order[i - 1], v * LANES], left)
                      + vsqrt(lost * (1.0 + kept)) * load(&normals[order[i], v * LANES], left), left)
