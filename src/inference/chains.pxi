# Metropolis chains and their moves. A block is 128 chains.
#
# They move a guide's standard normals u, whose target is their normal density times a power of the weight. The moves
# take their shape from a pool of states, which tempering.pxi keeps up.

cdef enum:
    POOL_BLOCKS = 8
    POOL = 1024
    MOST_POWERS = 200
    RUNS = 16
    EIGHTHS = 8
    CRANK_NICOLSON = 0  # keeps its pace in many dimensions, where the guide is good
    DIFFERENTIAL = 1  # follows ridges and hops between modes, in few
    LOCAL = 2  # the same within one occasion, which reaches tails that a step in every direction would not

cdef struct Reference:  # a normal of the leading u, fitted to the pool
    double mean[FEW]
    double factor[FEW * FEW]

cdef struct Chains:
    Guide guide
    Stream stream
    int most_dimensions, most_levels, most_rows  # of any subject
    bint sampling  # whether the states are to be the sample; if not, the pool only shapes a proposal
    int width  # how many u there are
    int leading  # how many of them move about a reference, and not about the standard normal
    int lead[FEW]  # which those are, in ascending order
    Reference references[EIGHTHS]  # one for each eighth of a block if sampling; or else the first for all
    int blocks  # of chains: 1, 2 or 4
    int runs  # 1, or in a single block up to RUNS
    double log_evidence[RUNS]  # by each run
    int64_t steps
    int powers  # so far
    double power
    double sizes[3]  # of each kind of move
    double pace  # the share of the way to an independent draw that one step goes
    vec* pool  # (POOL_BLOCKS, width) rows
    vec* next_pool
    vec* logs  # the pool's log weights
    vec* next_logs
    int chosen[POOL]  # where in the pool each chain starts
    vec* u  # a block of chains
    vec* trial
    vec* z
    vec* effects  # of the chains' states, while they give draws
    vec current[ROW]  # their log weights


cdef inline const double* member(const Chains* c, int index) noexcept nogil:
    """A state of the pool; its values lie BLOCK apart."""
    return <const double*>c.pool + <Py_ssize_t>(index // BLOCK) * c.width * BLOCK + index % BLOCK


cdef void transform_leading(const Chains* c, vec* u, vec* white, bint whitening) noexcept nogil:
    """Turn the leading rows of u into the standard normals of each chain's reference, or else those into u."""
    cdef const Reference* normal
    cdef const double* factor
    cdef vec placed[ROW]
    cdef int part, first, i, j, v
    for i in range(c.leading):
        for part in range(EIGHTHS):
            normal, first = c.references + part * c.sampling, part * (ROW // EIGHTHS)
            factor = normal.factor + i * c.leading
            fill(placed, normal.mean[i], ROW // EIGHTHS)
            for j in range(i + (not whitening)):
                for v in range(ROW // EIGHTHS):
                    placed[v] += factor[j] * white[j * ROW + first + v]
            for v in range(ROW // EIGHTHS):
                if whitening:
                    white[i * ROW + first + v] = (u[c.lead[i] * ROW + first + v] - placed[v]) * (1 / factor[i])
                else:
                    u[c.lead[i] * ROW + first + v] = placed[v]


cdef void propose_about_normal(Chains* c, vec* gain) noexcept nogil:
    """Fill c.trial, and add to `gain` the log of how much the references favour the present state over it."""
    cdef vec reach[ROW]
    cdef vec kept[ROW]
    cdef vec fresh[ROW]
    cdef vec* white = c.z
    cdef vec* now
    cdef vec* then
    cdef int led = 0, i, v
    normal_rows(&c.stream, reach, 1)
    for v in range(ROW):  # steps differ in size, so that no chain stays stuck where the usual one is too long
        reach[v] = vmin(c.sizes[CRANK_NICOLSON] * vexp(0.3 * reach[v]), splat(1))
        kept[v] = vsqrt(1.0 - reach[v] * reach[v])
    transform_leading(c, c.u, white, True)
    add_squares(gain, -0.5, white, c.leading)
    for i in range(c.width):
        now, then = c.u + i * ROW, c.trial + i * ROW
        if led < c.leading and c.lead[led] == i:
            now = then = white + led * ROW
            led += 1
        normal_rows(&c.stream, fresh, 1)
        for v in range(ROW):
            then[v] = kept[v] * now[v] + reach[v] * fresh[v]
    add_squares(gain, 0.5, white, c.leading)
    transform_leading(c, c.trial, white, False)


cdef void propose_by_differences(const Likelihood* lik, Chains* c, int kind) noexcept nogil:
    """Fill c.trial: the leading u move along the difference between two states of the pool.

    In a LOCAL move only those of one occasion do, or else one of the subject's own effects.
    """
    cdef double reach[BLOCK]
    cdef double first[BLOCK]
    cdef double second[BLOCK]
    cdef double which[BLOCK]
    cdef int groups[FEW]
    cdef vec* reaches = <vec*>reach
    cdef const double* ahead
    cdef const double* behind
    cdef vec hop
    cdef int group, at, i, v
    for i in range(c.leading):
        groups[i] = c.lead[i] if kind == LOCAL else 0
        if groups[i] > lik.subject_rank and lik.occasion_rank:
            groups[i] -= (groups[i] - lik.subject_rank) % lik.occasion_rank
    normal_rows(&c.stream, reaches, 1)
    for v in range(ROW):
        (<vec*>first)[v] = uniform_pair(&c.stream, v * LANES, <vec*>second + v)
        hop = uniform_pair(&c.stream, BLOCK + v * LANES, <vec*>which + v)
        reaches[v] = pick(lt(hop, splat(0.1)), splat(1), c.sizes[kind] * vexp(0.4 * reaches[v]))
    c.stream.number += 1
    copy(c.trial, c.u, c.width * ROW)
    for v in range(BLOCK):
        ahead, behind = member(c, <int>(first[v] * POOL) % POOL), member(c, <int>(second[v] * POOL) % POOL)
        group = groups[min(<int>(which[v] * c.leading), c.leading - 1)]
        for i in range(c.leading):
            at = c.lead[i] * BLOCK
            (<double*>c.trial)[at + v] += (groups[i] == group) * reach[v] * (ahead[at] - behind[at])


cdef int next_move(const Chains* c) noexcept nogil:
    # A guide leaves less for differential moves to do, and least where they would move few of the u.
    cdef int cycle = 3 if not c.guide.count else 6 if 4 * c.leading > c.width else 12
    if c.leading and c.steps % cycle == cycle - 1:
        return DIFFERENTIAL
    return LOCAL if c.leading and c.sampling and c.steps % cycle == (cycle - 1) // 2 else CRANK_NICOLSON


cdef double step_chains(Likelihood* lik, Chains* c, bint tuning) except -1 nogil:
    """One move of a block. Returns the mean square jump. Chains that are not `tuning` keep their effects up to date."""
    cdef int kind = next_move(c), i, v
    cdef vec proposed[ROW]
    cdef vec gain[ROW]
    cdef mask passed[ROW]
    cdef vec accepted = splat(0), squares = splat(0), moved, unused
    # Past 1, nearly every step about the reference is a fresh draw, and a chain in a tail would seldom take one.
    cdef double longest = 1 if kind != CRANK_NICOLSON or (c.sampling and c.leading) else 3
    fill(gain, 0, ROW)
    if kind == CRANK_NICOLSON:
        propose_about_normal(c, gain)
    else:
        propose_by_differences(lik, c, kind)
    for i in range(c.leading):
        add_squares(gain, 0.5, c.u + c.lead[i] * ROW, 1)
        add_squares(gain, -0.5, c.trial + c.lead[i] * ROW, 1)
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
        c.sizes[kind] = min(c.sizes[kind] * exp(total(accepted) / BLOCK - 0.27), longest)
    else:
        for i in range(input_rows(lik)):
            for v in range(ROW):
                c.effects[i * ROW + v] = pick(passed[v], lik.inputs[i * ROW + v], c.effects[i * ROW + v])
    return total(squares) / BLOCK
