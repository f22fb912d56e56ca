# The fits of many subjects, each from mode search to weighed draws, with no Python in between.

cdef enum:
    PILOT = 1024
    PILOTS = 3
    FEW_FOR_MIXTURES = 10  # a pool cannot place several normals in more

cdef enum SamplerKind:
    AT_MODES
    BY_MIXTURE
    BY_CHAINS
    FROM_PRIOR

cdef struct FitReport:
    double ess, pareto_k, log_evidence, evidence_error, impossible
    int64_t evaluations, failed, modes
    int64_t passed

cdef struct Effort:
    int components, chain_blocks, most_steps, pilots, pilot_draws
    double way  # how far the chains go at each power
    double enough, least_share  # the ESS per draw that ends the pilots, and that which passes

cdef Effort SMALL_MIXTURE = Effort(4, 2, 12, 2, PILOT, 0.75, 0.6, 0.5)
cdef Effort LARGE_MIXTURE = Effort(MOST_COMPONENTS, 4, 60, PILOTS, 8 * PILOT, 2, 1, 0.1)
cdef FitReport any_report
REPORT_TYPE = np.asarray(<FitReport[:1]>&any_report).dtype
SEARCH_STARTS = STARTS
CHAIN_RUNS = RUNS
Sampler = python_enum("Sampler", AT_MODES=AT_MODES, BY_MIXTURE=BY_MIXTURE, BY_CHAINS=BY_CHAINS, FROM_PRIOR=FROM_PRIOR)
# The least and most dimensions that each sampler suits.
SUITED_DIMENSIONS = ((0, FEW), (1, FEW_FOR_MIXTURES), (FEW_FOR_MIXTURES + 1, INFINITY), (1, MOST_FROM_PRIOR))
cdef double PARETO_LIMIT = 0.7


cdef inline double share_within_reach(int d) noexcept nogil:
    """A factor for limits on the ESS per draw, which on a normal posterior is 0.83 in two dimensions and 0.5 in 40."""
    return min(1.0, (4.0 / max(d, 1)) ** 0.4)


cdef inline double least_ess_share(const Likelihood* lik) noexcept nogil:
    """The ESS per draw below which normals at the modes cannot be trusted.

    Below it the posterior is curved, and may have a thin tail that no draw reaches and no weight betrays. A random
    lag or duration also puts kinks in it, beyond which more can hide.
    """
    return (0.72 if lik.walker.tape.layout.random_timing else 0.55) * share_within_reach(lik.dimensions)


cdef bint needs_guide(const Likelihood* lik, int pools) noexcept nogil:
    """Whether chains start from normals at the modes, which is far quicker, and not from the prior, which misses less.

    A guide has the first try, but it cannot follow the kinks and plateaus of a random lag or duration.
    """
    return lik.dimensions > MOST_FROM_PRIOR or (pools == 1 and not lik.walker.tape.layout.random_timing)


cdef int count_modes(const Proposal* q) noexcept nogil:
    """Those that hold 2% of the weight or more."""
    cdef int count = 0, k
    for k in range(q.components):
        if q.share[k] >= 0.02:
            count += 1
    return max(count, 1)


cdef class Fitter:
    """The likelihoods of the subjects of one schedule. It holds scratch memory: use one per thread.

    In its methods, `lattice` is a generating vector over BATCH_DRAWS, and `starts` is (dimensions,
    SEARCH_STARTS); both must cover the dimensions that are searched. `watch` is told of the progress.
    """

    cdef Likelihood likelihood
    cdef Search search
    cdef Proposal proposal
    cdef Chains chains
    cdef const Extent* extents
    cdef const Level* levels
    cdef vec* work
    cdef vec* sums
    cdef double* moments
    cdef object held
    cdef int most_levels, room
    cdef readonly int dimensions, searched, rows  # the most that any subject has: of z, of searched z, of effects
    cdef readonly bint random_timing  # whether a lag, duration or rate differs by draw
    cdef readonly list sizes  # each subject's dimensions

    def __init__(
        self, Program program, schedule, extents, const double[:, ::1] contexts, levels, const double[::1] point,
        const double[:, ::1] subject_factor, const double[:, ::1] occasion_factor,
        const double[:, ::1] correlation, watch,
    ):
        cdef Likelihood* lik = &self.likelihood
        cdef Arena* arena = &lik.walker.arena
        cdef int n = 0, d
        self.held = (
            program, schedule, extents, contexts, levels, point, subject_factor, occasion_factor, correlation, watch)
        lik.watch, self.sizes = <void*>watch, []
        start_walker(&lik.walker, &program.tape, &contexts[0, 0])
        self.random_timing = program.tape.layout.random_timing
        lik.events = <const Event*>address(schedule, EVENT_TYPE)
        self.extents = <const Extent*>address(extents, EXTENT_TYPE)
        self.levels = <const Level*>address(levels, LEVEL_TYPE)
        lik.point, lik.point_size = &point[0], point.shape[0]
        lik.subject_factor, lik.subject_rank = &subject_factor[0, 0], subject_factor.shape[1]
        lik.occasion_factor, lik.occasion_rank = &occasion_factor[0, 0], occasion_factor.shape[1]
        if correlation is not None:
            lik.correlation, lik.correlation_size = &correlation[0, 0], correlation.shape[0]
        for d in range(len(extents)):
            self.choose(d)
            n, self.dimensions = max(n, lik.n_levels), max(self.dimensions, lik.dimensions)
            self.rows = max(self.rows, input_rows(lik))
            self.sizes.append(lik.dimensions)
        self.searched = max(min(self.dimensions, <int>FEW), lik.subject_rank)
        lik.inputs = reserve_rows(arena, self.rows + 7 * n)
        lik.latent = lik.inputs + self.rows * ROW
        lik.sd, lik.residual, lik.innovation = lik.latent + n * ROW, lik.latent + 2 * n * ROW, lik.latent + 3 * n * ROW
        lik.scale = lik.latent + 4 * n * ROW
        lik.term = lik.latent + 5 * n * ROW  # and after the terms, whitened residuals
        self.work = reserve_rows(arena, self.dimensions + 2 + self.dimensions // BLOCK)
        self.most_levels = self.chains.most_levels = n
        self.chains.most_dimensions = self.dimensions
        self.chains.most_rows = self.rows

    def __dealloc__(self):
        free_arena(&self.likelihood.walker.arena)

    cdef inline void choose(self, Py_ssize_t subject) noexcept nogil:
        set_subject(&self.likelihood, self.extents + subject, self.levels)

    cdef int make_room(self, int d) except -1:
        """Memory for searching and adapting, which grows as the square of the dimensions."""
        cdef Arena* arena = &self.likelihood.walker.arena
        if self.sums == NULL or d > self.room:
            start_search(&self.search, arena, d, self.dimensions, self.most_levels)
            self.room, d = d, min(d, <int>FEW)
            self.proposal.mean = reserve_doubles(arena, MOST_COMPONENTS * d * (d + 1))
            self.proposal.factor = self.proposal.mean + MOST_COMPONENTS * d
            self.sums = <vec*>reserve(arena, MOST_COMPONENTS * (d + 1) * (d + 2) // 2 * sizeof(vec))
            self.moments = reserve_doubles(arena, MOST_COMPONENTS * d * d * (d + 1) // 2)
        return 0

    def evaluate(self, const double[:, ::1] points, bint whitened, double[::1] out, double[:, ::1] effects,
                 double[:, :, ::1] detail):
        """The first subject's log-likelihood at points (rows, n), which are z or else effects.

        `effects` (rows, n) and `detail` (4, levels, n) may be None. The detail is each level's latent
        value, SD, residual and term of the log-likelihood, which is NaN where the model has a fault.
        """
        cdef Likelihood* lik = &self.likelihood
        cdef bint keep_effects = effects is not None, keep_detail = detail is not None
        cdef vec* parts[4]
        cdef vec result[ROW]
        cdef Py_ssize_t first = 0, count, i, k
        parts[0], parts[1], parts[2], parts[3] = lik.latent, lik.sd, lik.residual, lik.term
        self.choose(0)
        with nogil:
            while first < points.shape[1]:
                count = min(<Py_ssize_t>BLOCK, points.shape[1] - first)
                for i in range(points.shape[0]):
                    load_row((self.work if whitened else lik.inputs) + i * ROW, &points[i, first], count)
                if whitened:
                    set_effects(lik, self.work, vectors_for(count))
                log_likelihood(lik, count, result)
                store_row(&out[first], result, count)
                if keep_effects:
                    for i in range(effects.shape[0]):
                        store_row(&effects[i, first], lik.inputs + i * ROW, count)
                if keep_detail:
                    for i in range(lik.n_levels if lik.walker.faulty else 0):
                        for k in range(vectors_for(count)):
                            lik.term[i * ROW + k] += only(~eq(lik.walker.fault[k], splat(0)), splat(NAN))
                    for k in range(4):
                        for i in range(lik.n_levels):
                            store_row(&detail[k, i, first], parts[k] + i * ROW, count)
                first += count

    def confine(self, const double[::1] axis, double beyond, double share):
        """Keep a lone subject to a slice of the prior across a unit vector: it holds `share`, with `beyond` past it."""
        self.held += (axis,)
        self.likelihood.stratum = Stratum(&axis[0], beyond, share)
        self.likelihood.confined = reserve_rows(&self.likelihood.walker.arena, self.dimensions)

    def lags(self, Py_ssize_t subject):
        """Each state's lag as of the last level, (states, 1 + dimensions): at z = 0, then with each z in turn at 1."""
        cdef Likelihood* lik = &self.likelihood
        cdef vec unused[ROW]
        cdef int first, count, i, lag
        self.choose(subject)
        lags = np.zeros((lik.walker.tape.layout.states, 1 + lik.dimensions))
        cdef double[:, ::1] out = lags
        for first in range(0, 1 + lik.dimensions, BLOCK):
            count = min(<int>BLOCK, 1 + lik.dimensions - first)
            fill(self.work, 0, lik.dimensions * ROW)
            for i in range(first == 0, count):
                (<double*>self.work)[(first + i - 1) * BLOCK + i] = 1
            set_effects(lik, self.work, vectors_for(count))
            log_likelihood(lik, count, unused)
            for i in range(out.shape[0]):
                lag = lik.walker.tape.states[i].lag
                if lag >= 0:
                    store_row(&out[i, first], register_row(&lik.walker, lag), count)
        return lags

    def find_mode(self, Py_ssize_t subject, const double[:, ::1] starts):
        """(z, the curvature's lower triangle, the log mass) at the highest mode; None if no start is possible."""
        cdef int found, d
        self.make_room(self.dimensions)
        with nogil:
            self.choose(subject)
            found = find_modes(&self.likelihood, &self.search, self.likelihood.dimensions, &starts[0, 0], True)
        if not found:
            return None
        d = self.likelihood.dimensions
        z, curvature = np.empty(d), np.empty((d, d))
        memcpy(address(z, z.dtype), self.search.climbers[0].z, d * sizeof(double))
        memcpy(address(curvature, z.dtype), self.search.climbers[0].curvature, d * d * sizeof(double))
        return z, np.tril(curvature), laplace_mass(&self.search, 0, d)

    cdef int finish(self, Sample* sample, const double* lattice, uint64_t key, double least_share,
                    FitReport* report) except -1 nogil:
        """Draw the sample that is returned, from a stream that no pilot used. It needs that ESS per draw to pass."""
        cdef Py_ssize_t best = 0, i, row
        cdef int d = self.likelihood.dimensions
        cdef double* spare = <double*>sample.z + d * sample.draws
        draw_sample(&self.likelihood, &self.proposal, sample, lattice, Stream(key, 0, 0), self.work)
        report.pareto_k = pareto_shape(sample.weights, sample.draws, spare)
        if report.pareto_k >= PARETO_LIMIT and sample.ess >= least_share * sample.draws:
            # Good weights but for a few stragglers: the proposal learns from them, and has one more try.
            adapt(&self.proposal, d, sample, self.work, self.sums)
            draw_sample(&self.likelihood, &self.proposal, sample, lattice, Stream(key, PILOTS + 1, 0), self.work)
            report.pareto_k = pareto_shape(sample.weights, sample.draws, spare)
        report.passed = report.pareto_k < PARETO_LIMIT and sample.ess >= least_share * sample.draws
        # A draw of no weight may be one that the model cannot evaluate: it becomes a copy of one that it can.
        while best < sample.draws - 1 and sample.weights[best] < 0.5 / sample.draws:
            best += 1
        for i in range(sample.draws):
            if sample.weights[i] < 1e-17 and i != sample.failed:
                sample.weights[i] = 0
                for row in range(input_rows(&self.likelihood)):
                    sample.effects[row * sample.draws + i] = sample.effects[row * sample.draws + best]
        return 0

    cdef int at_modes(self, Sample* sample, double* spare, const double* lattice, const double* starts, uint64_t key,
                      FitReport* report) except -1 nogil:
        """Importance sampling from a normal at each mode; and if that falls short, from a few more."""
        cdef Likelihood* lik = &self.likelihood
        cdef Proposal* q = &self.proposal
        cdef Sample pilot = Sample(PILOT, sample.z, spare, NULL, 0, 0, -1, 0)
        cdef int d = lik.dimensions, number
        cdef bint suited = True
        q.components = 0
        if lik.n_levels and d:
            propose_at_modes(q, &self.search, find_modes(lik, &self.search, d, starts, False), d)
        if d <= 3 and q.components == 1:  # only nine numbers to learn
            pilot.draws = BATCH
        loosen(&lik.walker)
        try:
            for number in range(PILOTS if q.components else 0):
                draw_sample(lik, q, &pilot, lattice, Stream(key, number + 1, 0), self.work)
                suited &= pilot.ess >= (0.1 if number else 0.03) * pilot.draws
                adapt(q, d, &pilot, self.work, self.sums)
                if pilot.ess > 0.5 * pilot.draws:
                    break
        finally:
            tighten(&lik.walker)
        report.modes = count_modes(q)
        if not q.components or (suited and pilot.ess >= 0.9 * least_ess_share(lik) * pilot.draws):
            self.finish(sample, lattice, key, least_ess_share(lik), report)
        # A sharper curve needs the large mixture's draws. Kinks cost a share of the ESS too, but lead to no thin tail.
        cdef double gentle = (0.1 if lik.walker.tape.layout.random_timing else 0.4) * share_within_reach(d)
        if not report.passed and sample.failed < 0 and d <= FEW_FOR_MIXTURES and pilot.ess >= gentle * pilot.draws:
            if q.components > 1:
                report.modes = self.propose_at_distinct_modes(starts, d)
            self.by_mixture(sample, lattice, key + 1, SMALL_MIXTURE, report)
        return 0

    cdef int propose_at_distinct_modes(self, const double* starts, int d) except -1 nogil:
        """Returns how many there are."""
        cdef int found = find_modes(&self.likelihood, &self.search, d, starts, False)
        if found > 1:  # a rough search can stop at several places along one ridge
            found = find_modes(&self.likelihood, &self.search, d, starts, True)
        propose_at_modes(&self.proposal, &self.search, found, d)
        return count_modes(&self.proposal)

    cdef int by_mixture(self, Sample* sample, const double* lattice, uint64_t key, Effort effort,
                        FitReport* report) except -1 nogil:
        """Importance sampling from several normals, fitted to a pool that was tempered from the prior.

        Tempering can lose a narrow mode, so where the proposal has several, each keeps its component.
        """
        cdef Likelihood* lik = &self.likelihood
        cdef Chains* c = &self.chains
        start_from_prior(lik, c, sample)
        c.sampling, c.blocks, c.runs = False, effort.chain_blocks, 1
        loosen(&lik.walker)
        try:
            if sample.failed >= 0 or not temper(lik, c, effort.way, effort.most_steps):
                return 0
            self.propose_from_pool(sample, lattice, key, effort)
        finally:
            tighten(&lik.walker)
        return self.finish(sample, lattice, key, effort.least_share * share_within_reach(lik.dimensions), report)

    cdef int propose_from_pool(self, Sample* sample, const double* lattice, uint64_t key,
                               Effort effort) except -1 nogil:
        """Fit the proposal to the chains' pool, and refine it by pilots, which borrow the sample's memory."""
        cdef Likelihood* lik = &self.likelihood
        cdef Proposal* q = &self.proposal
        cdef Chains* c = &self.chains
        cdef Sample pilot = Sample(min(effort.pilot_draws, sample.draws), sample.z, sample.weights, NULL, 0, 0, -1, 0)
        cdef int d = lik.dimensions, kept, k
        cdef bint good
        cdef Sample pool = raise_pool(c, 0)
        kept = min(q.components, 4) if q.components > 1 else 0
        cdef Proposal grown = q[0]
        grown.mean, grown.factor, grown.components, grown.share[0] = q.mean + kept * d, q.factor + kept * d * d, 1, 1
        memset(grown.mean, 0, d * sizeof(double))
        for k in range(d * d):
            grown.factor[k] = k % (d + 1) == 0
        adapt(&grown, d, &pool, self.work, self.sums)
        while grown.components < min(effort.components, MOST_COMPONENTS - kept, POOL // (4 * d * d + 20)):
            split_most_bent(&grown, d, &pool, self.work, self.moments)
            adapt(&grown, d, &pool, self.work, self.sums)
        q.components = kept + grown.components
        for k in range(q.components):
            q.share[k] = 1.0 / q.components
        for k in range(q.components):
            adapt(q, d, &pool, self.work, self.sums)
        for k in range(effort.pilots):  # weighted draws reach further into a thin tail than the pool did
            draw_sample(lik, q, &pilot, lattice, Stream(key, k + 1, 0), self.work)
            good = pilot.ess > effort.enough * pilot.draws
            stress_weights(&pilot)
            adapt(q, d, &pilot, self.work, self.sums)
            if good:
                break
        return 0

    cdef int by_chains(self, Sample* sample, const double* starts, int pools, double wanted,
                       FitReport* report) except -1 nogil:
        """Runs of chains. Where the dimensions are many, only the subject's own effects are searched for modes."""
        cdef Likelihood* lik = &self.likelihood
        cdef Chains* c = &self.chains
        cdef int searched = lik.dimensions if lik.dimensions <= FEW else lik.subject_rank, found
        start_from_prior(lik, c, sample)
        if sample.failed >= 0:
            return 0
        if lik.n_levels and needs_guide(lik, pools):
            found = find_modes(lik, &self.search, searched, starts, False)
            report.modes = make_guide(lik, &c.guide, &self.search, found, Stream(c.stream.key, 0, 0), c.u, c.z)
        elif lik.n_levels and 0 < searched <= FEW:
            report.modes = self.propose_at_distinct_modes(starts, searched)
        report.passed = sample_by_chains(lik, c, sample, pools, wanted)
        return 0

    def fit(self, int sampler, const int64_t[::1] subjects, const uint64_t[::1] keys, const double[::1] lattice,
            const double[:, ::1] starts, int pools, double wanted, double[:, :, ::1] effects,
            double[:, ::1] weights):
        """Fill effects (subjects, rows, draws) and weights (subjects, draws); return a report of each fit.

        No subject may have more than the sampler's SUITED_DIMENSIONS. With an ESS of 0 its draws mean nothing.
        Chains aim at an ESS of `wanted`. Their `pools` are a power of 2, and each needs whole blocks of the draws.
        """
        reports = np.zeros(subjects.shape[0], REPORT_TYPE)
        cdef FitReport* report = <FitReport*>address(reports, REPORT_TYPE)
        cdef Py_ssize_t draws = weights.shape[1], i, row
        cdef double[::1] memory = np.empty((min(self.dimensions, <int>FEW) + 1) * max(draws, <Py_ssize_t>PILOT) + PILOT)
        cdef Likelihood* lik = &self.likelihood
        cdef Sample sample
        self.make_room(self.searched)
        with nogil:
            for i in range(subjects.shape[0]):
                self.choose(subjects[i])
                sample = Sample(draws, <vec*>&memory[PILOT], &weights[i, 0], &effects[i, 0, 0], 0, -INFINITY, -1, 0)
                self.chains.stream, report.pareto_k, report.modes = Stream(keys[i], 0, 1 << 30), -INFINITY, 1
                if sampler == AT_MODES:
                    self.at_modes(&sample, &memory[0], &lattice[0], &starts[0, 0], keys[i], report)
                elif sampler == BY_MIXTURE:
                    report.modes = self.propose_at_distinct_modes(&starts[0, 0], lik.dimensions)
                    self.by_mixture(&sample, &lattice[0], keys[i], LARGE_MIXTURE, report)
                else:
                    self.by_chains(&sample, &starts[0, 0], pools, wanted, report)
                for row in range(input_rows(lik), self.rows):  # occasions that only other subjects have
                    memset(&effects[i, row, 0], 0, draws * sizeof(double))
                report.ess, report.log_evidence, report.impossible = sample.ess, sample.log_evidence, sample.impossible
                report.evidence_error = evidence_error(&sample, RUNS if pools else draws // BATCH)
                report.evaluations, report.failed = lik.evaluations, sample.failed
                report.passed &= sample.failed < 0
                report += 1
        return reports
