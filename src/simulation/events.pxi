# The rows that a schedule is made from, and the events that the walker reads, as Python holds them in arrays.

cdef enum:
    MARK, CONTEXT, RESET, STEADY, DOSE, OUTPUT, OPEN_WINDOW, CLOSE_WINDOW, NEW_OCCASION, NEW_DAY

Kind = python_enum(
    "Kind", MARK=MARK, CONTEXT=CONTEXT, RESET=RESET, STEADY=STEADY, DOSE=DOSE, OUTPUT=OUTPUT,
    OPEN_WINDOW=OPEN_WINDOW, CLOSE_WINDOW=CLOSE_WINDOW, NEW_OCCASION=NEW_OCCASION,
)

cdef enum:
    LEVELS, ROWS, TIMES, WINDOW

Question = python_enum("Question", LEVELS=LEVELS, ROWS=ROWS, TIMES=TIMES, WINDOW=WINDOW)

cdef enum:
    NO_OCCASIONS, EVERY_DOSE, EVERY_PERIOD, BY_COLUMN

OccasionRule = python_enum(
    "OccasionRule", NO_OCCASIONS=NO_OCCASIONS, EVERY_DOSE=EVERY_DOSE, EVERY_PERIOD=EVERY_PERIOD, BY_COLUMN=BY_COLUMN,
)

cdef struct RecordRow:
    double time, amount, rate, duration, interval, level
    double count  # of doses; infinite for a regimen with no end
    double stop  # when its infusions are stopped: inf for never, and -inf for when the regimens start
    int32_t period, evid, state, steady
    int32_t output  # on regimen rows, which have none: the `scale` of their doses
    int32_t censor, occasion
    int32_t context  # on regimen rows: what is added to every context from one of its doses on
    int32_t uncertain  # whether each draw brings its own size and delay for these doses
    int32_t subject  # on regimen rows: whose it is, in ascending order; or -1 on all, for everybody's

cdef struct Event:
    double time, amount, rate, duration, interval
    double order  # the time, nudged to settle ties
    double stop  # when it is stopped, if it is an infusion that still runs
    int32_t kind, period, row, repeat
    int32_t state  # the state dosed, or the output read
    int32_t context, occasion
    int32_t day  # of drift: how many of its steps have passed
    # Of an output: its column. Of an uncertain dose: its number. Of STEADY: 1 or 2. Of OPEN_WINDOW: a bit for each
    # exposure to leave out, and the next bit for the times of the extremes. Else -1.
    int32_t slot
    int32_t scale  # the number, from 1, of the factors that each draw has for this dose's amount and rate; or 0

cdef struct Extent:
    int64_t first_event, events, first_column, columns, occasions, slots
    int64_t days  # of drift. `occasions` is at least this, since their effects share the rows of the inputs
    # Positions among the events, or 0: where a walk ends and gives its state; where it goes on from such a state.
    int64_t kept_at, resumed_at
    int64_t scales  # the highest of its doses'

cdef RecordRow any_row
cdef Event any_event
cdef Extent any_extent
ROW_TYPE = np.asarray(<RecordRow[:1]>&any_row).dtype
EVENT_TYPE = np.asarray(<Event[:1]>&any_event).dtype
EXTENT_TYPE = np.asarray(<Extent[:1]>&any_extent).dtype


cdef inline double tie(double time) noexcept nogil:
    """Times closer than this are one time: 3 * 0.1 is not 0.3 in binary."""
    return 1.5e-14 * max(1.0, fabs(time))


cdef void* address(array, dtype) except? NULL:
    """The memory of an array of structs; a typed memoryview would parse their format on every call."""
    cdef Py_buffer view
    if array.dtype != dtype:
        raise TypeError(f"expected an array of {dtype}")
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* memory = view.buf
    PyBuffer_Release(&view)
    return memory
