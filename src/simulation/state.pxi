# The working state of one block of draws, shared by the walker and the solvers that move it on.

from cpython.exc cimport PyErr_CheckSignals

import threading

cdef extern from * nogil:
    """
    #include <sys/time.h>
    static int64_t tenths_of_seconds(void) {
        struct timeval now;
        gettimeofday(&now, NULL);
        return 10 * (int64_t)now.tv_sec + now.tv_usec / 100000;
    }
    """
    int64_t tenths_of_seconds()

# Only the main thread hears Ctrl-C. Another stops its walk once the event that it keeps here as `abandoned` is set.
THREAD = threading.local()

cdef enum:
    EXPOSURES = 4  # area, peak, trough, time above

cdef enum:
    # A positive fault is one more than the number of the check that failed.
    SOLVER_FAILED = -1
    NO_STEADY_STATE = -2
    TOO_MANY_OVERLAPS = -3
    NO_EXPOSURE = -4
    NOT_PERIODIC = -5
    CLOCK_TOO_COARSE = -6

FaultCode = python_enum(
    "FaultCode", SOLVER_FAILED=SOLVER_FAILED, NO_STEADY_STATE=NO_STEADY_STATE, TOO_MANY_OVERLAPS=TOO_MANY_OVERLAPS,
    NO_EXPOSURE=NO_EXPOSURE, NOT_PERIODIC=NOT_PERIODIC, CLOCK_TOO_COARSE=CLOCK_TOO_COARSE,
)

# The time of covariates that have no slope. It stands still, so that no step is cut short on their account.
cdef double LONG_AGO = -1e100

cdef struct Dose:
    # What the event of a dose says, for each draw. Only `event` speaks for all: of the state, and of how it enters.
    const Event* event
    bint differs  # by draw; if not, only the first vector of each row is filled
    vec planned[ROW]  # the amount
    vec taken[ROW]  # of that
    vec delay[ROW]
    vec rate[ROW]
    vec duration[ROW]
    vec stop[ROW]

cdef struct PendingDose:
    # A dose that has yet to enter, or to finish, in some draw.
    Dose* dose
    vec* start  # infinite once it has entered
    vec* end  # finite only while it runs
    vec* rate
    vec* amount  # that enters
    vec* duration  # zero for a bolus
    vec* taken  # when it becomes the last dose, before any lag; infinite once it has, or if nothing asks

cdef struct Lane:
    # Where one draw has come to among its subject's own events; see abreast.pxi.
    const Event* event  # the next
    const Event* end
    const Event* jump  # the next that is no output
    const Event* mattering  # see `first_that_matters`
    const Event* governing  # the last change of context
    const double* inputs
    int64_t first_result, wanted

cdef struct Ages:
    # Inputs that advance with the clock; see ages.pxi.
    const double* rates  # of each input; NULL if none advances
    double step, head_start
    vec* span  # the youngest age as a length of time, with the head start
    vec* steps  # so far
    vec* due  # when the next step is
    double earliest  # of `due`

cdef struct Window:
    bint open, proportional
    bint area, peak, trough  # which are wanted; a time above needs both extremes
    bint timed  # whether the times of the extremes are wanted, in place of their values
    int output
    vec* sums  # EXPOSURES rows
    vec* times  # in the rows of the peak and trough, when those were reached
    vec* threshold  # for the time above
    vec* saved  # the state at the start of a piece

cdef struct Engine:
    # All that the walker knows of a solver; solvers/engines.pxi has the three.
    bint adaptive  # whether it chooses its own steps, and so is right only to a tolerance
    void (*prepare)(Walker* w, bint carry) noexcept nogil  # for new parameters; `carry` keeps the amounts
    void (*reset)(Walker* w) noexcept nogil  # to the initial state
    void (*add)(Walker* w, int state, int v, vec amount) noexcept nogil  # a bolus
    int (*move)(Walker* w, const vec* barrier) except -1 nogil  # from w.now to w.goal, looking no further than this
    void (*read)(Walker* w) noexcept nogil  # put the states that outputs read in their registers
    vec (*output_at)(const Piece* piece, vec part, vec* slope) noexcept nogil  # inside a window
    int (*settle)(Walker* w, const Cycle* cycle) except -1 nogil  # from the initial state to the steady one
    # Short cuts, or NULL:
    void (*step_all)(Walker* w, double length) noexcept nogil  # one length for every draw
    bint (*write_row)(Walker* w, int output, vec* dest) noexcept nogil  # of a proportional output

cdef struct Walker:
    Arena arena
    const Engine* engine
    bint outdated  # the parameters have changed since the engine was prepared
    bint declined  # the closed form has met rates that are not those of compartments
    const Tape* tape
    const double* contexts
    const double* inputs  # this block's first draw; rows: inputs, occasion effects, dose sizes and delays, a kept state
    Py_ssize_t input_stride, first_slot, first_kept, draws
    int vectors, context, occasion, day
    Lane* lanes  # NULL unless the draws have events of their own
    vec* taking  # 1 for the draws that the event in hand is for, and 0 for the others
    double time  # see `time_of`
    double next_time  # of the event after the one in hand; minus infinity if there is no more to ask
    vec* own_time  # for draws with events of their own, whose `time` stays at zero; zero for others
    vec* own_next_time  # for those draws, whose `next_time` is infinite; infinite for others
    vec* context_end  # the time of the last event in each draw's context
    bint flat  # covariates are interpolated, but have no slope in this context: their formulas have been run for good
    double covariate_time  # where interpolated covariates are held, as `time` counts; NaN while they run
    vec* registers
    vec* state  # amounts; for closed forms, the modes and then the depot in row 3
    vec* set_aside  # the state that a steady state is added to
    vec* inflow  # infusion rates, by state
    vec* now  # where the present move starts
    vec* due  # when the next pending dose starts or ends
    vec* goal  # where the present move ends
    vec* limit  # how far the next step may reach
    double earliest  # of `due`
    PendingDose* pending
    int n_pending, pending_room
    bint infusing
    bint doses_alike  # in every draw, so the first vector of a PendingDose speaks for all
    vec* fault  # three rows: the code, the offending value, the time
    bint faulty
    vec* effort  # the integrator's attempts before the last jump
    vec* scale  # of an output to the central amount
    int32_t asked  # a bit for each output that the schedule reads
    int scaled_output  # which output that is of in this context, or -1
    int64_t work  # since the clock was last read; see `count_work`
    int64_t listened  # when Ctrl-C was last looked for, in tenths of a second
    Ages ages
    History history
    Eigenmodes modes
    Propagator propagator
    Integrator ode
    Series series
    Window window


cdef inline vec* register_row(const Walker* w, int number) noexcept nogil:
    return w.registers + number * ROW


cdef inline vec time_of(const Walker* w, int v) noexcept nogil:
    """The time of the event that each draw has reached."""
    return w.time + w.own_time[v]


cdef inline vec next_time_of(const Walker* w, int v) noexcept nogil:
    """How far each draw may go on beyond its goal."""
    return vmin(splat(w.next_time), w.own_next_time[v])


cdef inline void start_from_events(Walker* w, int vectors) noexcept nogil:
    """Set w.now to the time of the event that each draw has reached."""
    cdef int v
    for v in range(vectors):
        w.now[v] = time_of(w, v)


cdef inline mask takes_event(const Walker* w, int v) noexcept nogil:
    return lt(splat(0), w.taking[v])


cdef inline double* values_of(const vec* row) noexcept nogil:
    """A row, to be read or written one draw at a time."""
    return <double*>row


cdef inline void run_part(Walker* w, int stage, int first_vector, int vectors, vec* derivatives) noexcept nogil:
    cdef const Layout* layout = &w.tape.layout
    cdef int first = layout.moving[stage] if w.flat else layout.stages[stage]
    run_instructions(w.tape, first, layout.stages[stage + 1], w.registers + first_vector, vectors, derivatives)


cdef inline void run(Walker* w, int stage) noexcept nogil:
    run_part(w, stage, 0, w.vectors, NULL)


cdef inline bint has_stage(const Walker* w, int stage) noexcept nogil:
    return w.tape.layout.stages[stage] < w.tape.layout.stages[stage + 1]


cdef int start_walker(Walker* w, const Tape* tape, const double* contexts) except -1 nogil:
    """The caller frees w.arena."""
    cdef int states = max(4, tape.layout.states)
    memset(w, 0, sizeof(Walker))
    w.tape, w.contexts, w.covariate_time = tape, contexts, NAN
    w.registers = make_registers(&w.arena, tape)
    w.state = reserve_rows(&w.arena, 3 * states + 8)
    memset(w.state, 0, states * BLOCK * sizeof(double))
    w.set_aside = w.state + states * ROW
    w.inflow = w.set_aside + states * ROW
    w.now = w.inflow + states * ROW
    w.due, w.goal, w.limit, w.fault = w.now + ROW, w.now + 2 * ROW, w.now + 3 * ROW, w.now + 4 * ROW
    w.effort = w.fault + 3 * ROW
    w.own_time = reserve_rows(&w.arena, 4)
    w.own_next_time = w.own_time + ROW
    w.context_end = w.own_time + 2 * ROW
    w.taking = w.own_time + 3 * ROW
    w.ages.earliest = INFINITY
    fill(w.taking, 1, ROW)
    fill(w.own_time, 0, ROW)
    fill(w.context_end, 0, ROW)
    fill(w.own_next_time, INFINITY, ROW)
    w.history.amount = reserve_rows(&w.arena, 2)
    w.history.time = w.history.amount + ROW
    w.window.sums = reserve_rows(&w.arena, EXPOSURES + 6)
    w.window.times = reserve_rows(&w.arena, EXPOSURES)
    w.window.threshold = w.window.sums + EXPOSURES * ROW
    w.scale, w.window.saved = w.window.threshold + ROW, w.window.threshold + 2 * ROW
    return start_engines(w)


cdef inline int count_work(Walker* w, int64_t work) except -1 nogil:
    """In units of about a microsecond, such as one state through one step. Now and then this answers Ctrl-C."""
    w.work += work
    return listen(w) if w.work > 2000 else 0


cdef int listen(Walker* w) except -1 nogil:
    """Ten times a second, since other threads may keep this one waiting for the GIL."""
    cdef int64_t now = tenths_of_seconds()
    w.work = 0
    if w.listened == 0:
        w.listened = now
    elif now != w.listened:
        w.listened = now
        with gil:
            PyErr_CheckSignals()
            if hasattr(THREAD, "abandoned") and THREAD.abandoned.is_set():
                raise KeyboardInterrupt
    return 0


cdef inline void set_time(Walker* w, int v, vec time) noexcept nogil:
    register_row(w, TIME_REGISTER)[v] = time
    if w.tape.layout.reads_doses:
        read_history(w, v, time)
    if w.covariate_time == w.covariate_time:
        time = w.covariate_time + w.own_time[v]
    if w.tape.layout.sloping >= 0:
        time = pick(eq(register_row(w, w.tape.layout.sloping)[v], splat(0)), splat(LONG_AGO), time)
    register_row(w, COVARIATE_TIME_REGISTER)[v] = time


cdef inline vec ties(vec time) noexcept nogil:
    """`tie` for each draw."""
    return tie(1) * vmax(vabs(time), splat(1))


cdef inline vec time_inside(vec start, vec length, vec part) noexcept nogil:
    """A time in a piece, off its very ends, where a condition on the time could go either way."""
    return start + part * length + (1.0 - 2.0 * part) * 2e-14 * vmax(vabs(start + length), splat(1))


cdef inline void flag_fault(Walker* w, int v, mask failed, int code, vec value) noexcept nogil:
    """Record a draw's first fault. It runs on with meaningless values, which the caller must not use."""
    failed &= eq(w.fault[v], splat(0))
    if some(failed):
        w.fault[v] = pick(failed, splat(code), w.fault[v])
        w.fault[ROW + v] = pick(failed, value, w.fault[ROW + v])
        w.fault[2 * ROW + v] = pick(failed, time_of(w, v), w.fault[2 * ROW + v])
        w.faulty = True


cdef void run_checked(Walker* w, int stage) noexcept nogil:
    """Run a stage, and flag the draws for which it gives an impossible value."""
    cdef const Check* check
    cdef const vec* value
    cdef vec least
    cdef mask good
    cdef int i, v
    run(w, stage)
    for i in range(w.tape.n_checks):
        check = w.tape.checks + i
        if check.stage != stage:
            continue
        value = register_row(w, check.value)
        least = splat(LOWER_LIMIT[check.bound])
        good = eq(least, least)
        for v in range(w.vectors):
            good &= lt(least, value[v]) & lt(value[v], splat(INFINITY))
        if some(~good):
            for v in range(w.vectors):
                good = lt(least, value[v]) & is_finite(value[v])
                flag_fault(w, v, takes_event(w, v) & ~good, i + 1, value[v])


cdef inline Py_ssize_t row_of_effect(const Layout* layout, int effect, int occasion, int day) noexcept nogil:
    """Where an effect of occasions, or of drift, lies among the inputs."""
    cdef Py_ssize_t number = day if effect >= layout.occasion_effects - layout.drifting else occasion
    return layout.inputs + number * layout.occasion_effects + effect


cdef void load_context(Walker* w, const Event* dose) noexcept nogil:
    """Compute everything that depends on the covariates or the occasion: those in force, or a dose's covariates."""
    cdef const Layout* layout = &w.tape.layout
    cdef Py_ssize_t context = w.context if dose == NULL else dose.context
    cdef int i
    if w.lanes != NULL:
        gather_contexts(w, dose != NULL)
    else:
        for i in range(layout.context_values):
            fill(register_row(w, w.tape.first_context + i), w.contexts[context * layout.context_values + i], w.vectors)
        for i in range(layout.occasion_effects):
            load_row(register_row(w, w.tape.first_occasion_effect + i),
                     w.inputs + row_of_effect(layout, i, w.occasion, w.day) * w.input_stride, w.draws)
    run_checked(w, CONTEXT_STAGE)
    w.flat = layout.sloping >= 0 and not any_nonzero(w, register_row(w, layout.sloping))
    if w.flat:
        fill(register_row(w, COVARIATE_TIME_REGISTER), LONG_AGO, w.vectors)
        for i in range(<int>STAGES):
            run_instructions(w.tape, layout.stages[i], layout.moving[i], w.registers, w.vectors, NULL)
