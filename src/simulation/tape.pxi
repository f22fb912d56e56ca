# The one evaluator of model expressions. pkpred.model compiles them to a tape of instructions on
# registers, in stages that run only as often as their inputs change; a register is a row.

cdef enum Operation:
    ADD, SUBTRACT, MULTIPLY, DIVIDE, MULTIPLY_ADD, SATURATE, POWER, MINIMUM, MAXIMUM, LESS, LESS_EQUAL, EQUAL,
    CHOOSE, EXP, LOG, SQRT, ABS, FLOOR, SIN, COS, NORMAL_CDF, COPY, ADD_PRODUCTS, SCALE_DIFFERENCE,
    TRIPLE_PRODUCT, RATIO, OTHERWISE

OPERATIONS = (
    "add", "subtract", "multiply", "divide", "multiply_add", "saturate", "power", "min", "max", "less",
    "less_equal", "equal", "choose", "exp", "log", "sqrt", "abs", "floor", "sin", "cos", "normal_cdf",
    "copy", "add_products", "scale_difference", "triple_product", "ratio", "otherwise",
)

cdef enum:
    DRAW_STAGE, CONTEXT_STAGE, DOSE_STAGE, DERIVATIVE_STAGE, OUTPUT_STAGE, NOISE_STAGE, HORIZON_STAGE,
    INITIAL_STAGE, SWITCH_STAGE, JACOBIAN_STAGE, FEED_STAGE, STAGES

Stage = python_enum(
    "Stage", DRAW=DRAW_STAGE, CONTEXT=CONTEXT_STAGE, DOSE=DOSE_STAGE, DERIVATIVE=DERIVATIVE_STAGE,
    OUTPUT=OUTPUT_STAGE, NOISE=NOISE_STAGE, HORIZON=HORIZON_STAGE, INITIAL=INITIAL_STAGE, SWITCH=SWITCH_STAGE,
    JACOBIAN=JACOBIAN_STAGE, FEED=FEED_STAGE,
)

cdef enum:
    TIME_REGISTER, COVARIATE_TIME_REGISTER, DOSE_REGISTER, TAD_REGISTER, SPAN_REGISTER, FIRST_STATE_REGISTER

cdef enum:
    FINITE, NOT_NEGATIVE, POSITIVE, ABOVE_ONE

# By bound: a value passes its check if it is finite and above this.
cdef double[4] LOWER_LIMIT = [-INFINITY, -1e-300, 0, 1]

Bound = python_enum("Bound", FINITE=FINITE, NOT_NEGATIVE=NOT_NEGATIVE, POSITIVE=POSITIVE, ABOVE_ONE=ABOVE_ONE)
LOWER_LIMITS = tuple(LOWER_LIMIT)

cdef struct Instruction:
    int32_t operation
    int32_t result  # a register; or ~i for the derivative of state i, which goes where the integrator asks
    int32_t a, b, c, d, e

cdef struct State:
    # Registers, or -1 where the model gives none.
    int32_t initial, bioavailability, lag, duration, rate
    int32_t starts_empty, multiplies  # flags; the second: whether it is a factor of its whole derivative
    int32_t rate_follows  # whether an infusion at the modelled rate follows it from one context to the next
    int32_t affects  # a bit for each output that it can change; see `output_bit`
    int32_t production  # the register of the constant term of a linear equation, or -1
    int32_t feed  # the register of its terms that follow the time or the doses, or -1
    int32_t is_read  # whether an output reads it directly
    int32_t is_fed  # whether its equation reads dose, tad or transit
    int32_t decay  # the register of c if its equation is x' = c x, and all others are linear in it; or -1
    int32_t outlet  # the state in which all of it ends up, if it matters in no other way; or else itself

cdef struct Entry:
    # Of the matrix of linear equations, or else of the Jacobian, by rows.
    int32_t row, column, value  # the last is a register

cdef struct Output:
    int32_t value, sd, df, decay  # registers; the last two may be -1
    int32_t logarithmic, proportional  # the second: to the states
    int32_t proportional_if_flat  # in a context where no covariate has a slope
    # Registers, or -1 if it has no condition on the states: which of them hold, and how near one is to switching.
    int32_t branch, margin

cdef struct Transit:
    int32_t value, n, rate, log_factorial  # registers; the rate is (n + 1) / mtt

cdef struct Check:
    int32_t value, bound, stage

cdef struct Layout:
    # Registers run: two times, dose, tad, the trial span, states, context values, inputs, occasion effects, transits,
    # constants, and the rest.
    int registers, states, context_values, inputs, occasion_effects, transits, constants
    int stages[STAGES + 1]  # where each stage starts on the tape
    int moving[STAGES]  # and where it goes on after what only interpolated covariates move; for feeds, `dose`
    int sloping  # a register that is 0 in the contexts where none of those has a slope; -1 if there are none
    int drifting  # how many of the occasion effects, at their end, go by the day and not by the occasion
    double drift_kept  # the share of such an effect that lasts to the next day
    int compartments  # 0 when there is no closed form
    bint depot
    int central_state, depot_state  # of the closed form; the second is -1 without a depot
    int closed_if  # a register that is 1 in the draws that the closed form can take; -1 if it takes all
    bint has_matrix  # whether matrix.pxi can solve the equations
    bint has_series  # whether series.pxi can step them
    bint has_feeds  # whether linear equations have terms for feeds.pxi
    bint feeds_by_clock  # whether those read the time itself after a dose
    int feed_exponents  # how many of the tape's results are exponents in them; the rest are their parameters
    int kinetics[7]  # CL, V, Q, VP, Q2, VP2, KA
    bint kinetics_vary, lags_vary  # with the context
    bint doses_alike  # whether a dose enters in the same way in every draw
    bint random_timing  # whether a lag, duration or rate differs by draw
    bint timed  # whether any expression reads the time, or the doses so far
    bint reads_doses  # whether any reads dose, tad or transit
    bint sized_on_entry  # whether a lagged dose takes its F and duration as it enters, as in NONMEM
    int transit_state  # whose doses go by transit
    int horizons[2]  # how far a step may reach, for the derivatives and for the outputs; or -1
    bint tries_spans[2]  # whether each of those holds only within the trial span
    bint horizons_need_slope  # whether only interpolated covariates set them
    double rtol, atol

cdef struct Tape:
    Layout layout
    const Instruction* code
    const double* constants
    const State* states
    const Output* outputs
    const Check* checks
    const Transit* transits
    const Entry* entries
    const int32_t* results  # of a formula; for a model, the gaps of switches.pxi, or see `feed_exponents`
    int n_outputs, n_checks, n_entries, n_results
    int first_context, first_input, first_occasion_effect, first_constant


cdef class Program:
    """A compiled model, or any compiled expressions. Tables are flat int32 arrays of the structs above."""

    cdef Tape tape
    cdef object tables

    def __init__(
        self, Layout layout, const double[::1] constants, const int32_t[::1] code, const int32_t[::1] states,
        const int32_t[::1] outputs, const int32_t[::1] checks, const int32_t[::1] transits,
        const int32_t[::1] entries, const int32_t[::1] results,
    ):
        cdef Tape* tape = &self.tape
        self.tables = (constants, code, states, outputs, checks, transits, entries, results)
        tape.layout = layout
        tape.constants = &constants[0]
        tape.code = <const Instruction*>&code[0]
        tape.states = <const State*>&states[0]
        tape.outputs = <const Output*>&outputs[0]
        tape.checks = <const Check*>&checks[0]
        tape.transits = <const Transit*>&transits[0]
        tape.entries = <const Entry*>&entries[0]
        tape.n_entries = entries.nbytes // sizeof(Entry)
        tape.results = &results[0]
        tape.n_outputs = outputs.nbytes // sizeof(Output)
        tape.n_checks = checks.nbytes // sizeof(Check)
        tape.n_results = results.shape[0]
        tape.first_context = FIRST_STATE_REGISTER + layout.states
        tape.first_input = tape.first_context + layout.context_values
        tape.first_occasion_effect = tape.first_input + layout.inputs
        tape.first_constant = tape.first_occasion_effect + layout.occasion_effects + layout.transits

    def __reduce__(self):
        return Program, (self.tape.layout, *[np.asarray(table) for table in self.tables])

    def evaluate(self, const double[:, ::1] inputs, double[:, ::1] out):
        """Fill out (results, n) from inputs (inputs, n), for a program that has only a draw stage."""
        cdef Arena arena = Arena(NULL)
        cdef const Tape* tape = &self.tape
        cdef Py_ssize_t first = 0, count, i
        cdef vec* registers = make_registers(&arena, tape)
        with nogil:
            while first < out.shape[1]:
                count = min(<Py_ssize_t>BLOCK, out.shape[1] - first)
                for i in range(tape.layout.inputs):
                    load_row(registers + (tape.first_input + i) * ROW, &inputs[i, first], count)
                run_stage(tape, DRAW_STAGE, registers, vectors_for(count))
                for i in range(tape.n_results):
                    store_row(&out[i, first], registers + tape.results[i] * ROW, count)
                first += count
        free_arena(&arena)


cdef vec* make_registers(Arena* arena, const Tape* tape) except NULL nogil:
    cdef vec* registers = reserve_rows(arena, tape.layout.registers)
    cdef int i
    for i in range(tape.layout.constants):
        fill(registers + (tape.first_constant + i) * ROW, tape.constants[i], ROW)
    return registers


cdef inline int32_t output_bit(int output) noexcept nogil:
    """Outputs from the 31st on share a bit."""
    return 1 << min(output, 30)


cdef inline vec truth(mask holds, vec a, vec b) noexcept nogil:
    """1 or 0; but NaN if a or b is, so that a comparison cannot hide a failed calculation."""
    return pick(eq(a, a) & eq(b, b), only(holds, splat(1)), splat(NAN))


cdef inline vec power(vec base, vec exponent) noexcept nogil:
    cdef vec size = pick(eq(exponent, splat(0)), splat(1), vexp(exponent * vlog(vabs(base))))
    cdef vec parity = exponent - 2.0 * vfloor(0.5 * exponent)
    cdef vec sign = pick(eq(parity, splat(0)), splat(1), pick(eq(parity, splat(1)), splat(-1), splat(NAN)))
    return pick(lt(base, splat(0)), sign * size, size)


cdef inline void run_stage(const Tape* tape, int stage, vec* registers, int vectors) noexcept nogil:
    run_instructions(tape, tape.layout.stages[stage], tape.layout.stages[stage + 1], registers, vectors, NULL)


cdef void run_instructions(const Tape* tape, int first, int last, vec* registers, int vectors,
                           vec* derivatives) noexcept nogil:
    cdef const Instruction* step
    cdef vec* y
    cdef const vec* a
    cdef const vec* b
    cdef const vec* c
    cdef const vec* d
    cdef const vec* e
    cdef vec spare
    cdef int i, v
    for i in range(first, last):
        step = tape.code + i
        y = registers + step.result * ROW if step.result >= 0 else derivatives + ~step.result * ROW
        a = registers + step.a * ROW
        b = registers + step.b * ROW
        c = registers + step.c * ROW
        d = registers + step.d * ROW
        if step.operation == ADD:
            for v in range(vectors):
                y[v] = a[v] + b[v]
        elif step.operation == SUBTRACT:
            for v in range(vectors):
                y[v] = a[v] - b[v]
        elif step.operation == MULTIPLY:
            for v in range(vectors):
                y[v] = a[v] * b[v]
        elif step.operation == DIVIDE:
            for v in range(vectors):
                y[v] = a[v] / b[v]
        elif step.operation == MULTIPLY_ADD:
            for v in range(vectors):
                y[v] = a[v] * b[v] + c[v]
        elif step.operation == ADD_PRODUCTS:
            for v in range(vectors):
                y[v] = a[v] * b[v] + c[v] * d[v]
        elif step.operation == SCALE_DIFFERENCE:
            for v in range(vectors):
                y[v] = a[v] * (b[v] - c[v]) + d[v]
        elif step.operation == TRIPLE_PRODUCT:
            for v in range(vectors):
                y[v] = a[v] * (b[v] * c[v]) + d[v]
        elif step.operation == RATIO:
            e = registers + step.e * ROW
            for v in range(vectors):
                y[v] = a[v] * b[v] / (c[v] * d[v] + e[v])
        elif step.operation == COPY:
            copy(y, a, vectors)
        elif step.operation == SATURATE:
            for v in range(vectors):
                y[v] = a[v] / (b[v] + vabs(a[v]))
        elif step.operation == POWER:
            for v in range(vectors):
                y[v] = power(a[v], b[v])
        elif step.operation == MINIMUM:
            for v in range(vectors):
                y[v] = pick(eq(a[v], a[v]), vmin(a[v], b[v]), a[v])
        elif step.operation == MAXIMUM:
            for v in range(vectors):
                y[v] = pick(eq(a[v], a[v]), vmax(a[v], b[v]), a[v])
        elif step.operation == LESS:
            for v in range(vectors):
                y[v] = truth(lt(a[v], b[v]), a[v], b[v])
        elif step.operation == LESS_EQUAL:
            for v in range(vectors):
                y[v] = truth(le(a[v], b[v]), a[v], b[v])
        elif step.operation == EQUAL:
            for v in range(vectors):
                y[v] = truth(eq(a[v], b[v]), a[v], b[v])
        elif step.operation == CHOOSE:
            for v in range(vectors):
                y[v] = pick(eq(a[v], splat(0)), c[v], pick(eq(a[v], a[v]), b[v], a[v]))
        elif step.operation == OTHERWISE:
            for v in range(vectors):
                y[v] = pick(eq(a[v], a[v]), a[v], b[v])
        elif step.operation == EXP:
            exponentials(a, y, vectors)
        elif step.operation == LOG:
            for v in range(vectors):
                y[v] = vlog(a[v])
        elif step.operation == SQRT:
            for v in range(vectors):
                y[v] = vsqrt(a[v])
        elif step.operation == ABS:
            for v in range(vectors):
                y[v] = vabs(a[v])
        elif step.operation == FLOOR:
            for v in range(vectors):
                y[v] = vfloor(a[v])
        elif step.operation == SIN:
            for v in range(vectors):
                cos_turns(a[v] * (0.5 / M_PI), &y[v])
        elif step.operation == COS:
            for v in range(vectors):
                y[v] = cos_turns(a[v] * (0.5 / M_PI), &spare)
        elif step.operation == NORMAL_CDF:
            for v in range(vectors):
                y[v] = normal_cdf(a[v], &spare)
