# How a pool of states is led by tempering from a guide to the posterior.
#
# At each power the chains start from a resampled pool, and fill the next pool with states from all along their length
# (waste-free sequential Monte Carlo: Dau and Chopin 2022). A pool may be divided into runs, which never trade states.

cdef int fill_pool(Likelihood* lik, Chains* c, Sample* sample) except -1 nogil:
    """With draws of the guide. A plausible one whose equations are not solved becomes the sample's first."""
    cdef const double* fault = <const double*>lik.walker.fault
    cdef double distances[BLOCK]
    cdef int block, lane, row
    c.width, sample.impossible = lik.dimensions + (c.guide.count > 1), 0
    c.leading = lik.dimensions if lik.dimensions <= FEW else min(lik.subject_rank, <int>FEW)
    if lik.n_levels == 0:  # then every step about the prior is a fresh draw
        c.leading = 0
    for row in range(FEW):
        c.lead[row] = row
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
        c.effects = reserve_rows(arena, c.most_rows)
    c.guide.count = 0
    return fill_pool(lik, c, sample)


cdef Sample raise_pool(Chains* c, double rise) noexcept nogil:
    """The pool's weights for a rise in the power. They are kept in c.next_logs."""
    cdef Sample pool = Sample(POOL, c.pool, <double*>c.next_logs, NULL, 0, 0, -1, 0)
    cdef int v
    for v in range(POOL_BLOCKS * ROW):
        c.next_logs[v] = pick(is_finite(c.logs[v]), rise * c.logs[v], c.logs[v])
    normalise(&pool)
    return pool


cdef void choose_leading(const Likelihood* lik, Chains* c, const double* weights) noexcept nogil:
    """Choose the leading u: the subject's own, the choice of a normal, and those furthest from standard normal.

    Many levels leave a guide a little off in too many u to choose from, and those would only slow the subject's own.
    """
    cdef double departures[FEW]
    cdef const vec* u
    cdef vec first, second
    cdef double least_departure = 0.1 if c.guide.count else 0.01, variance, departure
    cdef bint always
    cdef int least, block, i, k, v
    c.leading = 0
    for i in range(c.width):
        always = i < lik.subject_rank or i == lik.dimensions
        if c.guide.count and lik.n_levels > FEW and not always:
            continue
        first = second = splat(0)
        for block in range(POOL_BLOCKS):
            u = c.pool + (block * c.width + i) * ROW
            for v in range(ROW):
                first += (<const vec*>weights)[block * ROW + v] * u[v]
                second += (<const vec*>weights)[block * ROW + v] * u[v] * u[v]
        variance = max(total(second) - total(first) ** 2, 1e-30)
        departure = INFINITY if always else total(second) - 1 - log(variance)
        if departure < least_departure:
            continue
        if c.leading == FEW:
            least = 0
            for k in range(FEW):
                if departures[k] < departures[least]:
                    least = k
            if departure <= departures[least]:
                continue
            c.leading -= 1
            for k in range(least, c.leading):
                c.lead[k], departures[k] = c.lead[k + 1], departures[k + 1]
        c.lead[c.leading], departures[c.leading] = i, departure
        c.leading += 1


cdef void fit_leading(Chains* c, Reference* normal, const double* weights) noexcept nogil:
    """The subject's own effects act on every level alike, so the guide's errors in them add up. This mends that."""
    cdef int size = c.leading, block, i, j, v
    cdef vec* centred = c.trial
    cdef const vec* weight
    cdef vec summed
    memset(normal.mean, 0, sizeof(normal.mean))
    memset(normal.factor, 0, sizeof(normal.factor))
    for block in range(POOL_BLOCKS):
        for i in range(size):
            normal.mean[i] += long_dot(member(c, block * BLOCK) + c.lead[i] * BLOCK, weights + block * BLOCK, BLOCK)
    for block in range(POOL_BLOCKS):
        for i in range(size):
            shift_rows(centred + i * ROW, c.pool + (block * c.width + c.lead[i]) * ROW, -1, normal.mean + i, 1)
        weight = <const vec*>weights + block * ROW
        for i in range(size):
            for j in range(i + 1):
                summed = splat(1e-20 * (i == j))
                for v in range(ROW):
                    summed += weight[v] * centred[i * ROW + v] * centred[j * ROW + v]
                normal.factor[i * size + j] += (1 + 0.5 / size) * total(summed)  # wider, for the sake of the tails
    if not cholesky(normal.factor, size):
        for i in range(size * size):
            normal.factor[i] = i % (size + 1) == 0


cdef void fit_to_others(Chains* c, const double* weights, const int* parts) noexcept nogil:
    """Fit each eighth's reference to the other eighths' states.

    A normal that was fitted to a chain's own state draws it out of the tails, which makes the evidence far too low.
    """
    cdef double others[POOL]
    cdef double whole
    cdef int part, i
    for part in range(EIGHTHS):
        whole = TINY
        for i in range(POOL):
            others[i] = weights[i] * (parts[i] != part)
            whole += others[i]
        for i in range(POOL):
            others[i] /= whole
        fit_leading(c, c.references + part, others)


cdef inline int in_turn(int i) noexcept nogil:
    """The place in the pool of the i-th state, when each chain's states are taken in turn."""
    return i % POOL_BLOCKS * BLOCK + i // POOL_BLOCKS


cdef bint resample_pool(const Likelihood* lik, Chains* c, double rise) noexcept nogil:
    """Systematically within each run, so that the new chains come from many old ones. False if a run has died out."""
    cdef Sample pool = raise_pool(c, rise)
    cdef vec unused
    cdef int states = POOL // c.runs, chains = c.blocks * BLOCK // c.runs, filled, run, i
    cdef double reached, share, per_weight
    cdef int parts[POOL]  # the eighth of the new block that each state belongs to
    for run in range(c.runs):
        share = 0
        for i in range(run * states, (run + 1) * states):
            share += pool.weights[in_turn(i)]
        if not share > 1e-200:
            return False
        per_weight = chains * (1 + 1e-12) / share
        filled, reached = 0, -lane_of(uniform_pair(&c.stream, run, &unused), 0)
        for i in range(run * states, (run + 1) * states):
            reached += pool.weights[in_turn(i)] * per_weight
            parts[in_turn(i)] = (run * chains + min(filled, chains - 1)) // (BLOCK // EIGHTHS)
            while filled < chains and filled < reached:
                c.chosen[run * chains + filled] = in_turn(i)
                filled += 1
        c.log_evidence[run] += pool.log_evidence + log(share * c.runs)
    c.stream.number += 1
    if c.sampling and lik.n_levels:
        choose_leading(lik, c, pool.weights)
        fit_to_others(c, pool.weights, parts)
    else:
        fit_leading(c, c.references, pool.weights)
    c.power += rise
    return True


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


cdef bint renew_pool(Likelihood* lik, Chains* c, double rise, double way, int most_steps) except -1 nogil:
    """Raise the power, and run each chain until it has gone `way` times the square distance between two draws."""
    cdef int kept = POOL_BLOCKS // c.blocks, block, i, _
    cdef int64_t before = c.steps
    cdef double apart = TINY, gone = 0
    if not resample_pool(lik, c, rise):
        return False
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
    return True


cdef bint temper(Likelihood* lik, Chains* c, double way, int most_steps) except -1 nogil:
    """Take a filled pool to the posterior, by rises in the power that halve its ESS. False if it cannot get there."""
    cdef double enough, low, high
    cdef int _halving
    c.power, c.powers, c.steps = 0, 0, 0
    c.sizes[CRANK_NICOLSON], c.sizes[DIFFERENTIAL], c.sizes[LOCAL] = 0.7, 1.2 / sqrt(c.leading + 1), 0.7
    memset(c.log_evidence, 0, sizeof(c.log_evidence))
    while c.powers < MOST_POWERS:
        c.powers += 1
        enough = 0.5 * raise_pool(c, 0).ess
        if enough == 0:
            return False
        if raise_pool(c, 1 - c.power).ess >= enough:
            # A sample's last pool adds nothing to the evidence, and its chains are about to go much further.
            return renew_pool(lik, c, 1 - c.power, way * 0.5 if c.sampling else way, most_steps)
        low, high = -460, log(1 - c.power)
        for _halving in range(13):
            if raise_pool(c, exp(0.5 * (low + high))).ess >= enough:
                low = 0.5 * (low + high)
            else:
                high = 0.5 * (low + high)
        if not renew_pool(lik, c, exp(low), way, most_steps):
            return False
    return False
