# Metropolis chains, led by tempering from a guide to the posterior. A block is 128 chains.
#
# They move the guide's standard normals u, whose target is their normal density times a power of the weight. At each
# power the chains start from a resampled pool, and fill the next pool with states from all along their length
# (waste-free sequential Monte Carlo: Dau and Chopin 2022).

cdef enum:
    POOL_BLOCKS = 8
    POOL = 1024
    MOST_POWERS = 200
    CRANK_NICOLSON = 0  # keeps its pace in many dimensions, where the guide is good
    DIFFERENTIAL = 1  # follows ridges and hops between modes, in few

cdef struct Chains:
    Guide guide
    Stream stream
    int most_dimensions, most_levels  # of any subject
    int width  # how many u there are
    int leading  # how many of them move about a normal fitted to the pool, and not about the standard one
    double mean[FEW]
    double factor[FEW * FEW]
    int blocks  # of chains: 1, 2 or 4
    int64_t steps
    double power, log_evidence
    double sizes[2]  # of each kind of move
    double pace  # the share of the way to an independent draw that one step goes
    vec* pool  # (POOL_BLOCKS, width) rows
    vec* next_pool
    vec* logs  # the pool's log weights
    vec* next_logs
    int chosen[POOL]  # where in the pool each chain starts
    vec* u  # a block of chains
    vec* trial
    vec* z
    vec current[ROW]  # its log weights


cdef inline const double* member(const Chains* c, int index) noexcept nogil:
    """A state of the pool; its values lie BLOCK apart."""
    return <const double*>c.pool + <Py_ssize_t>(index // BLOCK) * c.width * BLOCK + index % BLOCK


cdef int fill_pool(Likelihood* lik, Chains* c, Sample* sample) except -1 nogil:
    """With draws of the guide. A plausible one whose equations are not solved becomes the sample's first."""
    cdef const double* fault = <const double*>lik.walker.fault
    cdef double distances[BLOCK]
    cdef int block, lane, row
    c.width, sample.impossible = lik.dimensions + (c.guide.count > 1), 0
    c.leading = lik.dimensions if lik.dimensions <= FEW else min(lik.subject_rank, <int>FEW)
    if lik.n_levels == 0:  # then every step about the prior is a fresh draw
        c.leading = 0
    for block in range(POOL_BLOCKS):
        normal_rows(&c.stream, c.pool + block * c.width * ROW, c.width)
        weigh_guided(lik, &c.guide, c.pool + block * c.width * ROW, c.z, c.logs + block * ROW)
        if not lik.walker.faulty:
            continue
        fill(<vec*>distances, 0, ROW)
        add_squares(<vec*>distances, 1, c.z, lik.dimensions)
        for lane in range(BLOCK):
            sample.impossible += (fault[lane] != 0) / <double>POOL
            if fault[lane] == <int>SOLVER_FAILED and distances[lane] < plausible_distance(lik.dimensions):
                sample.failed = 0
                for row in range(input_rows(lik)):
                    fill(<vec*>(sample.effects + row * sample.draws), (<double*>lik.inputs)[row * BLOCK + lane],
                         sample.draws // LANES)
    return 0


cdef int start_from_prior(Likelihood* lik, Chains* c, Sample* sample) except -1 nogil:
    """Fill the pool from the prior. Memory is taken on first use, since most fits need no chains."""
    cdef Arena* arena = &lik.walker.arena
    cdef size_t rows = c.most_dimensions + 1
    if c.z == NULL:
        start_guide(&c.guide, arena, rows, c.most_levels)
        c.pool, c.next_pool = reserve_rows(arena, POOL_BLOCKS * rows), reserve_rows(arena, POOL_BLOCKS * rows)
        c.logs, c.next_logs = reserve_rows(arena, POOL_BLOCKS), reserve_rows(arena, POOL_BLOCKS)
        c.u, c.trial, c.z = reserve_rows(arena, rows), reserve_rows(arena, rows), reserve_rows(arena, rows)
    c.guide.count = 0
    return fill_pool(lik, c, sample)


cdef void propose_about_normal(Chains* c, vec* gain) noexcept nogil:
    """Fill c.trial, and add to `gain` the log of all that favours it but the weights."""
    cdef vec reach[ROW]
    cdef vec kept[ROW]
    cdef vec fresh[ROW]
    cdef vec* white = c.z
    cdef const vec* now
    cdef int size = c.leading, i, v
    normal_rows(&c.stream, reach, 1)
    for v in range(ROW):  # steps differ in size, so that no chain stays stuck where the usual one is too long
        reach[v] = vmin(c.sizes[CRANK_NICOLSON] * vexp(0.3 * reach[v]), splat(1))
        kept[v] = vsqrt(1.0 - reach[v] * reach[v])
    for i in range(size):
        fill(fresh, c.mean[i], ROW)
        add_product(fresh, 1, c.factor + i * size, 0, 1, white, i)
        for v in range(ROW):
            white[i * ROW + v] = (c.u[i * ROW + v] - fresh[v]) * (1 / c.factor[i * size + i])
    add_squares(gain, -0.5, white, size)
    for i in range(c.width):
        now = (white if i < size else c.u) + i * ROW
        normal_rows(&c.stream, fresh, 1)
        for v in range(ROW):
            (white if i < size else c.trial)[i * ROW + v] = kept[v] * now[v] + reach[v] * fresh[v]
    add_squares(gain, 0.5, white, size)
    for i in range(size):
        fill(c.trial + i * ROW, c.mean[i], ROW)
    add_product(c.trial, size, c.factor, size, 1, white, size)
    add_squares(gain, 0.5, c.u, size)
    add_squares(gain, -0.5, c.trial, size)


cdef void propose_by_differences(Chains* c, vec* gain) noexcept nogil:
    """As propose_about_normal: the leading u move along the difference between two states of the pool."""
    cdef double reach[BLOCK]
    cdef double first[BLOCK]
    cdef double second[BLOCK]
    cdef vec* reaches = <vec*>reach
    cdef const double* ahead
    cdef const double* behind
    cdef vec hop, unused
    cdef int i, v
    normal_rows(&c.stream, reaches, 1)
    for v in range(ROW):
        (<vec*>first)[v] = uniform_pair(&c.stream, v * LANES, <vec*>second + v)
        hop = uniform_pair(&c.stream, BLOCK + v * LANES, &unused)
        reaches[v] = pick(lt(hop, splat(0.1)), splat(1), c.sizes[DIFFERENTIAL] * vexp(0.4 * reaches[v]))
    c.stream.number += 1
    copy(c.trial, c.u, c.width * ROW)
    for v in range(BLOCK):
        ahead, behind = member(c, <int>(first[v] * POOL) % POOL), member(c, <int>(second[v] * POOL) % POOL)
        for i in range(c.leading):
            (<double*>c.trial)[i * BLOCK + v] += reach[v] * (ahead[i * BLOCK] - behind[i * BLOCK])
    add_squares(gain, 0.5, c.u, c.leading)
    add_squares(gain, -0.5, c.trial, c.leading)


cdef double step_chains(Likelihood* lik, Chains* c, bint tuning) except -1 nogil:
    """One move of a block. Returns the mean square jump."""
    cdef int cycle = 6 if c.guide.count else 3  # a guide leaves less for differential moves to do
    cdef int kind = DIFFERENTIAL if c.steps % cycle == cycle - 1 and c.leading else CRANK_NICOLSON, i, v
    cdef vec proposed[ROW]
    cdef vec gain[ROW]
    cdef mask passed[ROW]
    cdef vec accepted = splat(0), squares = splat(0), moved, unused
    fill(gain, 0, ROW)
    if kind == CRANK_NICOLSON:
        propose_about_normal(c, gain)
    else:
        propose_by_differences(c, gain)
    weigh_guided(lik, &c.guide, c.trial, c.z, proposed)
    for v in range(ROW):
        gain[v] += c.power * (proposed[v] - c.current[v])
        passed[v] = lt(log_positive(uniform_pair(&c.stream, v * LANES, &unused)), gain[v])
        c.current[v] = pick(passed[v], proposed[v], c.current[v])
        accepted += only(passed[v], splat(1))
    for i in range(c.width):
        for v in range(ROW):
            moved = only(passed[v], c.trial[i * ROW + v] - c.u[i * ROW + v])
            squares += moved * moved
            c.u[i * ROW + v] = pick(passed[v], c.trial[i * ROW + v], c.u[i * ROW + v])
    c.stream.number += 1
    c.steps += 1
    if tuning:
        c.sizes[kind] = min(c.sizes[kind] * exp(total(accepted) / BLOCK - 0.27), 1.0 if kind == DIFFERENTIAL else 3.0)
    return total(squares) / BLOCK


cdef Sample raise_pool(Chains* c, double rise) noexcept nogil:
    """The pool's weights for a rise in the power. They are kept in c.next_logs."""
    cdef Sample pool = Sample(POOL, c.pool, <double*>c.next_logs, NULL, 0, 0, -1, 0)
    cdef int v
    for v in range(POOL_BLOCKS * ROW):
        c.next_logs[v] = pick(is_finite(c.logs[v]), rise * c.logs[v], c.logs[v])
    normalise(&pool)
    return pool


cdef void fit_leading(Chains* c, const double* weights) noexcept nogil:
    """The subject's own effects act on every level alike, so the guide's errors in them add up. This mends that."""
    cdef int size = c.leading, block, i, j, v
    cdef vec* centred = c.trial
    cdef const vec* weight
    cdef vec summed
    memset(c.mean, 0, sizeof(c.mean))
    memset(c.factor, 0, sizeof(c.factor))
    for block in range(POOL_BLOCKS):
        for i in range(size):
            c.mean[i] += long_dot(member(c, block * BLOCK) + i * BLOCK, weights + block * BLOCK, BLOCK)
    for block in range(POOL_BLOCKS):
        shift_rows(centred, c.pool + block * c.width * ROW, -1, c.mean, size)
        weight = <const vec*>weights + block * ROW
        for i in range(size):
            for j in range(i + 1):
                summed = splat(1e-20 * (i == j))
                for v in range(ROW):
                    summed += weight[v] * centred[i * ROW + v] * centred[j * ROW + v]
                c.factor[i * size + j] += (1 + 0.5 / size) * total(summed)  # wider, for the sake of the tails
    if not cholesky(c.factor, size):
        for i in range(size * size):
            c.factor[i] = i % (size + 1) == 0


cdef void resample_pool(Chains* c, double rise) noexcept nogil:
    """Systematically, taking each chain's states in turn so that the new chains come from many old ones."""
    cdef Sample pool = raise_pool(c, rise)
    cdef vec unused
    cdef int count = c.blocks * BLOCK, filled = 0, index, i
    cdef double reached = -lane_of(uniform_pair(&c.stream, 0, &unused), 0)
    c.stream.number += 1
    for i in range(POOL):
        index = i % POOL_BLOCKS * BLOCK + i // POOL_BLOCKS
        reached += pool.weights[index] * count * (1 + 1e-12)
        while filled < count and filled < reached:
            c.chosen[filled] = index
            filled += 1
    fit_leading(c, pool.weights)
    c.power, c.log_evidence = c.power + rise, c.log_evidence + pool.log_evidence


cdef void start_block(Chains* c, int block) noexcept nogil:
    cdef const double* state
    cdef int lane, i
    for lane in range(BLOCK):
        state = member(c, c.chosen[block * BLOCK + lane])
        (<double*>c.current)[lane] = (<double*>c.logs)[c.chosen[block * BLOCK + lane]]
        for i in range(c.width):
            (<double*>c.u)[i * BLOCK + lane] = state[i * BLOCK]


cdef void keep_block(Chains* c, int block) noexcept nogil:
    copy(c.next_pool + block * c.width * ROW, c.u, c.width * ROW)
    copy(c.next_logs + block * ROW, c.current, ROW)


cdef int renew_pool(Likelihood* lik, Chains* c, double rise, double way, int most_steps) except -1 nogil:
    """Raise the power, and run each chain until it has gone `way` times the square distance between two draws."""
    cdef int kept = POOL_BLOCKS // c.blocks, block, i, _
    cdef int64_t before = c.steps
    cdef double apart = TINY, gone = 0
    resample_pool(c, rise)
    for block in range(POOL_BLOCKS):
        if block % kept == 0:
            start_block(c, block // kept)
        if block == 0:
            for i in range(c.width):
                apart += 2 * variance_of(<double*>(c.u + i * ROW), BLOCK)
        for _ in range(most_steps // kept):
            gone += step_chains(lik, c, True) / apart
            if gone >= (block + 1) * way / kept:
                break
        keep_block(c, block)
    c.pool, c.next_pool, c.logs, c.next_logs = c.next_pool, c.pool, c.next_logs, c.logs
    c.pace = max(gone / (c.steps - before), 1e-9)
    return 0


cdef bint temper(Likelihood* lik, Chains* c, double way, int most_steps) except -1 nogil:
    """Take a filled pool to the posterior, by rises in the power that halve its ESS. False if it cannot get there."""
    cdef double enough, low, high
    cdef int _power, _halving
    c.power, c.log_evidence, c.steps = 0, 0, 0
    c.sizes[CRANK_NICOLSON], c.sizes[DIFFERENTIAL] = 0.7, 1.2 / sqrt(c.leading + 1)
    for _power in range(MOST_POWERS):
        enough = 0.5 * raise_pool(c, 0).ess
        if enough == 0:
            return False
        if raise_pool(c, 1 - c.power).ess >= enough:
            renew_pool(lik, c, 1 - c.power, way, most_steps)
            return True
        low, high = -460, log(1 - c.power)
        for _halving in range(13):
            if raise_pool(c, exp(0.5 * (low + high))).ess >= enough:
                low = 0.5 * (low + high)
            else:
                high = 0.5 * (low + high)
        renew_pool(lik, c, exp(low), way, most_steps)
    return False
