# Samples that are the states of chains, and their checks.
#
# A sample is RUNS independent runs, which are its batches. They divide the pools of chains among them.
# A run's draws are weighted by its estimate of the evidence, so one that found more of the posterior counts for more.

cdef enum:
    MOST_STEPS = 4000  # for each effective draw that is wanted
    MOST_FROM_PRIOR = 96  # dimensions
    FEW_POWERS = 10  # after more, the runs of one pool from the prior would be too small to give the evidence

cdef struct Stretch:  # a sample, or the part of it that one pool fills; one chain follows another
    double* effects  # in rows that lie `stride` apart
    double* weights
    double* logs  # the chains' own log weights
    Py_ssize_t draws, stride, chains


cdef int run_chains(Likelihood* lik, Chains* c, Stretch part, Py_ssize_t taken, Py_ssize_t steps) except -1 nogil:
    """Fill the stretch with one chain after another, untuned. Each goes on from the steps it has `taken` to `steps`."""
    cdef Py_ssize_t length = part.draws // BLOCK, kept = length * taken // steps, draw
    cdef int rows = input_rows(lik), lane, row
    cdef double* values
    for row in range(rows + 1):
        for lane in range(BLOCK):
            values = (part.effects + row * part.stride if row < rows else part.logs) + lane * length
            for draw in range(kept):
                values[draw] = values[(draw + 1) * length // kept - 1]
    lik.expected = lik.evaluations + (steps - taken) * BLOCK
    for draw in range(kept, length):
        while taken * length < (draw + 1) * steps:
            step_chains(lik, c, False)
            taken += 1
        for lane in range(BLOCK):
            part.logs[draw + lane * length] = (<double*>c.current)[lane]
        for row in range(rows):
            for lane in range(BLOCK):
                part.effects[row * part.stride + draw + lane * length] = (<double*>c.effects)[row * BLOCK + lane]
    return 0


cdef double error_of_effect(const double* x, const Stretch* part, int runs, bint tails) noexcept nogil:
    """The variance of the weighted mean of x over that of one draw; 0 if x is constant.

    With `tails` it is the worse of that for x and, less a third for its noise, for x's squared deviation. Each is found
    from the spread between chains; or from that between runs, where they differ by far more than their chains imply.
    """
    cdef Py_ssize_t length = part.draws // part.chains, chain, left, v
    cdef double mean = long_dot(x, part.weights, part.draws), variance = 0, variance_of_squares = 0, weight
    cdef double between_chains[2]
    cdef double between_runs[2]
    cdef double of_run[2]
    cdef vec sums[2]
    cdef vec y, fourths
    cdef mask within
    cdef int k
    for v in range(part.draws):
        variance += part.weights[v] * (x[v] - mean) * (x[v] - mean)
    if not variance > 1e-24 * mean * mean:
        return 0
    for k in range(2):
        between_chains[k] = between_runs[k] = of_run[k] = 0
    for chain in range(part.chains):
        sums[0] = sums[1] = fourths = splat(0)
        for v in range(vectors_for(length)):
            left = length - v * LANES
            within = lt(lane_numbers(), splat(left))
            y = load(x + (chain + 1) * length - left, left) - mean
            sums[0] += only(within, y)
            y = only(within, y * y - variance)
            sums[1] += y
            fourths += y * y
        weight = part.weights[chain * length]
        variance_of_squares += weight * total(fourths)
        for k in range(2):
            between_chains[k] += (weight * total(sums[k])) ** 2
            of_run[k] += weight * total(sums[k])
            if (chain + 1) % (part.chains // runs) == 0:
                between_runs[k] += of_run[k] ** 2
                of_run[k] = 0
    variance_of_squares = max(variance_of_squares, variance * variance)
    # By chance alone, the spread of 16 runs is three times that of their chains less than once in 10,000.
    return max(max(between_chains[0], between_runs[0] / 3) / variance,
               tails * max(between_chains[1] / 1.5, between_runs[1] / 3) / variance_of_squares)


cdef double effective_draws(const Likelihood* lik, const Stretch* part, int runs) noexcept nogil:
    """The ESS: the least of each of the subject's own effects', the mean over all effects, and three times the
    worst, which among hundreds is mostly noise. Among so many, the tails would take too long."""
    cdef double error, summed = 0, worst = 1.0 / part.draws
    cdef int varying = 0, row
    for row in range(input_rows(lik)):
        error = error_of_effect(part.effects + row * part.stride, part, runs, lik.dimensions <= MOST_FROM_PRIOR)
        summed, varying = summed + error, varying + (error > 0)
        worst = max(worst, error if row < lik.walker.tape.layout.inputs else error / 3)
    return 1 / max(worst, summed / varying) if varying else 1


cdef bint has_trend(const double* x, Py_ssize_t draws) noexcept nogil:
    """Whether the chains' second halves lie four standard errors from their first."""
    cdef Py_ssize_t length = draws // BLOCK, chain, i
    cdef double summed = 0, squares = 0, change
    for chain in range(BLOCK):
        change = 0
        for i in range(length // 2):
            change += x[(chain + 1) * length - 1 - i] - x[chain * length + i]
        summed, squares = summed + change, squares + change * change
    return summed * summed > 16 * squares


cdef bint has_settled(const Likelihood* lik, Stretch part) noexcept nogil:
    """In the log weight, and in the subject's own effects."""
    cdef int row
    for row in range(lik.walker.tape.layout.inputs):
        if has_trend(part.effects + row * part.stride, part.draws):
            return False
    return not has_trend(part.logs, part.draws)


cdef void weigh_runs(const Chains* c, Stretch part) noexcept nogil:
    """Give each draw the log evidence of its run, for its log weight."""
    cdef Py_ssize_t i
    for i in range(part.draws):
        part.weights[i] = c.log_evidence[i * c.runs // part.draws]


cdef bint lengthen_chains(Likelihood* lik, Chains* c, Stretch part, double wanted, double most_steps) except -1 nogil:
    """Run a tempered pool's chains until they have the ESS that is wanted, or would take too long.

    Returns whether they have settled.
    """
    # A first-order autoregression at this pace would need these steps for each effective draw.
    cdef double cost = min(2 / min(c.pace, 1.0) - 1, MOST_STEPS / 8.0), growth, ess, hoped = 0
    cdef Py_ssize_t steps = <Py_ssize_t>max(min(1.3 * cost * wanted, most_steps), <double>part.draws) // BLOCK
    cdef Py_ssize_t taken = 0
    cdef bint settled
    start_block(c, 0)
    follow_guide(&c.guide, lik.dimensions, c.u, c.z)
    set_effects(lik, c.z, ROW)
    copy(c.effects, lik.inputs, input_rows(lik) * ROW)
    while True:
        run_chains(lik, c, part, taken, steps)
        ess, settled = effective_draws(lik, &part, c.runs), has_settled(lik, part)
        if (settled and ess >= wanted) or (steps + 1) * BLOCK > most_steps:
            return settled
        if settled and ess < 0.6 * hoped and c.runs == RUNS and steps * BLOCK > 200 * wanted:
            return False  # some chains are caught, so only more pools can help
        growth = min(1.2 * wanted / ess, 2.0) if settled else 2
        hoped = growth * ess * settled
        taken = steps
        steps = <Py_ssize_t>ceil(growth * steps)


cdef bint sample_by_chains(Likelihood* lik, Chains* c, Sample* sample, int pools, double wanted) except -1 nogil:
    """Temper so many pools from the guide, and draw from their chains until the ESS is as `wanted`.

    Returns whether the runs can be trusted.
    """
    cdef Py_ssize_t draws = sample.draws // pools
    cdef Stretch part = Stretch(sample.effects, sample.weights, <double*>sample.z, draws, sample.draws, BLOCK)
    cdef bint guided = c.guide.count > 0, sound = True
    cdef double way = 8 if pools > 1 else 6 if guided else 4, impossible = sample.impossible, most_steps
    cdef Sample weighed = Sample(draws, NULL, NULL, NULL, 0, 0, -1, 0)
    cdef int64_t before
    cdef int _
    c.sampling, c.blocks, c.runs, sample.ess = True, 1, max(RUNS // pools, 1), 0
    if pools > 1:  # unequal weights will cost some of it
        wanted *= 1.5 / pools
    for _ in range(pools):
        before = lik.evaluations
        fill_pool(lik, c, sample)
        sample.impossible = impossible
        if sample.failed >= 0 or not (temper(lik, c, way, 2000 if guided else 400) and resample_pool(lik, c, 0)):
            return False
        weigh_runs(c, part)
        weighed.weights = part.weights
        normalise(&weighed)
        sound &= pools > 1 or weighed.ess >= 0.4 * draws  # the runs agree on the evidence
        sound &= guided or pools > 1 or c.powers <= FEW_POWERS
        # Chains from the prior may be caught in separate modes, where more pools help and longer chains do not.
        most_steps = MOST_STEPS * wanted if guided else max(3 * (lik.evaluations - before), 50 * wanted)
        sound &= lengthen_chains(lik, c, part, wanted, most_steps if sound else 1) or c.runs == 1
        weigh_runs(c, part)
        part.effects += draws
        part.weights += draws
    normalise(sample)
    sound &= sample.ess >= 0.2 * sample.draws
    part = Stretch(sample.effects, sample.weights, NULL, sample.draws, sample.draws, pools * BLOCK)
    sample.ess = effective_draws(lik, &part, RUNS)
    return sound
