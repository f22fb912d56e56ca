# Samples that are the states of chains, and their checks.

cdef enum:
    MOST_STEPS = 4000  # for each effective draw that is wanted


cdef int run_chains(Likelihood* lik, Chains* c, Sample* sample, int thinning, Py_ssize_t kept) except -1 nogil:
    """Fill the sample with one chain after another, untuned. Its weights receive the log weights.

    Chains that have run before keep `kept` evenly spaced draws each, and go on from the states in c.next_pool.
    """
    cdef Py_ssize_t length = sample.draws // (c.blocks * BLOCK), at, draw, chain
    cdef int rows = input_rows(lik), block, lane, row, _
    cdef double* values
    for row in range(rows + 1):
        for chain in range(c.blocks * BLOCK):
            values = (sample.effects + row * sample.draws if row < rows else sample.weights) + chain * length
            for draw in range(kept):
                values[draw] = values[(draw + 1) * length // kept - 1]
    lik.expected = lik.evaluations + thinning * (length - kept) * c.blocks * BLOCK
    for block in range(c.blocks):
        if kept:
            copy(c.u, c.next_pool + block * c.width * ROW, c.width * ROW)
            copy(c.current, c.next_logs + block * ROW, ROW)
        else:
            start_block(c, block)
        for draw in range(kept, length):
            for _ in range(thinning):
                step_chains(lik, c, False)
            follow_guide(&c.guide, lik.dimensions, c.u, c.z)
            set_effects(lik, c.z, ROW)
            at = block * BLOCK * length + draw
            for lane in range(BLOCK):
                sample.weights[at + lane * length] = (<double*>c.current)[lane]
            for row in range(rows):
                for lane in range(BLOCK):
                    sample.effects[row * sample.draws + at + lane * length] = (<double*>lik.inputs)[row * BLOCK + lane]
        keep_block(c, block)
    return 0


cdef double error_between(const double* x, Py_ssize_t draws, Py_ssize_t parts) noexcept nogil:
    """The variance of the mean of x over that of one draw, from the spread between its parts; 0 if x is constant."""
    cdef Py_ssize_t length = draws // parts, part, i
    cdef double variance = variance_of(x, draws), summed = 0, squares = 0, mean
    for part in range(parts):
        mean = 0
        for i in range(part * length, (part + 1) * length):
            mean += x[i] - x[0]
        summed, squares = summed + mean / length, squares + (mean / length) ** 2
    return (squares / parts - (summed / parts) ** 2) / ((parts - 1) * variance) if variance > 0 else 0


cdef double ess_between(const Likelihood* lik, const Sample* sample, Py_ssize_t parts) noexcept nogil:
    """From the spread between independent parts of the sample. It is the least of: each of the subject's own
    effects', the mean over all effects, and three times the worst, which among hundreds is mostly noise."""
    cdef double error, summed = 0, worst = 1.0 / sample.draws
    cdef int varying = 0, row
    for row in range(input_rows(lik)):
        error = error_between(sample.effects + row * sample.draws, sample.draws, parts)
        summed, varying = summed + error, varying + (error > 0)
        worst = max(worst, error if row < lik.walker.tape.layout.inputs else error / 3)
    return 1 / max(worst, summed / varying) if varying else 1


cdef bint has_trend(const double* x, Py_ssize_t draws, int chains) noexcept nogil:
    """Whether the chains' second halves lie four standard errors from their first."""
    cdef Py_ssize_t length = draws // chains, chain, i
    cdef double summed = 0, squares = 0, change
    for chain in range(chains):
        change = 0
        for i in range(length // 2):
            change += x[(chain + 1) * length - 1 - i] - x[chain * length + i]
        summed, squares = summed + change, squares + change * change
    return summed * summed > 16 * squares


cdef bint has_settled(const Likelihood* lik, const Sample* sample, int chains) noexcept nogil:
    """In the log weight, and in the subject's own effects."""
    cdef int row
    for row in range(lik.walker.tape.layout.inputs):
        if has_trend(sample.effects + row * sample.draws, sample.draws, chains):
            return False
    return not has_trend(sample.weights, sample.draws, chains)


cdef bint sample_by_chains(Likelihood* lik, Chains* c, Sample* sample, double least_ess) except -1 nogil:
    """From a filled pool. The chains grow longer until they pass their checks, or would take too long."""
    cdef double wanted = max(sample.draws / 8.0, 1000), steps, growth
    cdef Py_ssize_t length = sample.draws // (c.blocks * BLOCK), kept = 0
    cdef bint passed = False, settled
    if not temper(lik, c, 6, 2000):
        return False
    resample_pool(c, 0)
    # A first-order autoregression at this pace would need a third of these steps for each effective draw.
    steps = min(3 * (2 / min(c.pace, 1.0) - 1), MOST_STEPS / 8.0)
    cdef int thinning = <int>ceil(steps * wanted / sample.draws), earlier
    while not passed and thinning * sample.draws <= MOST_STEPS * wanted:
        run_chains(lik, c, sample, thinning, kept)
        sample.ess, sample.log_evidence = ess_between(lik, sample, c.blocks * BLOCK), c.log_evidence
        settled = has_settled(lik, sample, c.blocks * BLOCK)
        passed = settled and sample.ess >= max(least_ess, wanted)
        growth = min(1.2 * max(least_ess, wanted) / sample.ess, 2.0) if settled else 2
        earlier, thinning = thinning, <int>ceil(growth * thinning)
        kept = length * earlier // thinning
    fill(<vec*>sample.weights, 1.0 / sample.draws, sample.draws // LANES)
    return passed


cdef bint sample_by_islands(Likelihood* lik, Chains* c, Sample* sample, double least_ess) except -1 nogil:
    """Each batch is tempered from the prior on its own, so no chain has to cross the posterior. They must agree."""
    cdef Py_ssize_t islands = sample.draws // BATCH, island
    cdef double* evidence = sample.weights
    cdef double spread
    cdef int attempt, block, row
    cdef bint passed = False
    c.blocks = BATCH // BLOCK
    for attempt in range(2):
        fill(<vec*>evidence, -INFINITY, sample.draws // LANES)
        for island in range(islands):
            start_from_prior(lik, c, sample)
            if sample.failed >= 0 or not temper(lik, c, 4, 200 if attempt else 40):
                sample.ess = 0
                return False
            evidence[island], lik.expected = c.log_evidence, lik.evaluations // (island + 1) * islands * (attempt == 0)
            for block in range(c.blocks):  # the pool holds two states of each chain
                set_effects(lik, c.pool + (2 * block + 1) * c.width * ROW, ROW)
                for row in range(input_rows(lik)):
                    store_row(sample.effects + row * sample.draws + island * BATCH + block * BLOCK,
                              lik.inputs + row * ROW, BLOCK)
        spread = variance_of(evidence, islands)
        normalise(sample)
        sample.ess, sample.log_evidence = ess_between(lik, sample, islands), sample.log_evidence + log(BATCH)
        passed = sample.ess >= least_ess and spread < 1
        if passed:
            break
    fill(<vec*>sample.weights, 1.0 / sample.draws, sample.draws // LANES)
    return passed
