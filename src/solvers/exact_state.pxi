# What the exact solvers keep for one block of draws, and the doses that equations read.

cdef enum:
    CACHED_STEPS = 5
    FEW_STATES = 4
    FEED_NODES = 16  # of a panel; a row has room for as many vectors
    FEED_ROWS = 5  # that feeds.pxi carries from one move to the next
    PASSAGE_ROWS = 5  # of a Passage, from `start` on

cdef struct Passage:
    # One dose on its way through one chain of transit compartments.
    vec start[ROW]
    vec end[ROW]
    vec n[ROW]
    vec rate[ROW]
    vec log_scale[ROW]
    int value  # the register that it adds to

cdef struct History:
    vec* amount  # of the last dose
    vec* time  # of the last dose; infinite before the first
    Passage* passages
    int first, count, room  # those before `first` are set aside while a steady state is found

cdef struct Step:
    # What one step length does to each mode and, in the last place, to the depot.
    double length
    int64_t used
    vec* kept[4]  # exp(-k t)
    vec* infused[4]  # its integral
    vec* absorbed[3]  # its convolution with the depot's

cdef struct Eigenmodes:
    vec* rate[4]  # eigenvalues; KA is last
    vec* lifetime[4]  # their reciprocals
    vec* vector[9]  # eigenvectors: compartment * 3 + mode
    vec* size[3]  # sqrt(volume / V), which makes the rate matrix symmetric
    vec* per_size[3]  # its reciprocal; but in the first place, that of V
    vec* kinetics[6]  # CL, V, Q, VP, Q2 and VP2, as they were when the modes were found
    Step steps[CACHED_STEPS + 1]  # the last is for lengths that differ by draw
    int64_t clock

cdef struct Delivery:
    vec amount, late, error  # over the panel in hand; `late` is what comes in its second half
    vec promised, promised_from  # what a panel that failed saw come later in the span, and from when

cdef struct Feeds:
    int count
    int* states  # that they go into
    int* numbers  # of the feed into each row of A, or -1
    vec* registers  # in which each row holds the nodes of one vector of draws
    # For each vector of draws:
    vec* step  # the length of the next panel; zero after a jump
    vec* opening  # what worked after the last jump
    vec* delivered  # lately: it is halved at each jump
    vec* climbing  # 1 if an exponent was rising at the end of the last panel
    vec* settled  # a row for each state
    vec* responses  # for each rung, feed, power and state
    int built[ROW]  # how many rungs have them
    # For the panel in hand:
    bint in_panel  # if not, steps leave the feeds out
    int nodes  # that it was read at; higher powers are zero
    vec per_length
    vec offset  # how far into it the amounts in hand are
    vec* powers  # of each feed's polynomial, in the share of the panel
    vec* local  # the same, in the share of a step inside it
    vec* before  # the amounts at its start
    vec* after
    Delivery* deliveries  # of each feed

cdef struct Repeats:
    # What is remembered, for each vector of draws:
    vec* reached  # how long after its jump the response was taken; zero if there is none
    vec* spent_until  # how long after that jump the feeds had still added nothing to it
    vec* length  # of the last panel
    vec* delivered
    vec* response  # a row for each state
    vec* signature
    # What is being recorded:
    vec* age  # the time since the jump; NaN in the draws that are not recording
    vec* was_spent  # 1 if the last panel added nothing
    vec* new_response
    vec* new_signature
    vec* older  # for the vector in hand: the amounts less the response

cdef struct FewStates:
    int count  # zero if there are too many
    int states[FEW_STATES]
    int entries[FEW_STATES][FEW_STATES]  # of each row and column among the tape's, or -1

cdef struct Propagator:
    FewStates few
    Feeds feeds
    Repeats repeats
    int size  # the states, and an area for each output
    int stored  # entries of a matrix that can be other than zero
    int terms, terms_for_states  # of Taylor's series, with the areas and without
    int* place  # of each row and column among the stored entries, or -1
    int* columns  # of the stored entries
    int* row_starts  # among the stored entries
    int* entry_starts  # of each row among the tape's entries
    # For each vector of draws:
    vec* rates  # the tape's entries
    vec* rungs
    vec* lost  # the diagonal of the highest rung, less 1
    vec shortest[ROW]  # the length of the lowest rung
    int built[ROW]  # how many rungs
    mask swings[ROW]  # where a loop holds a negative rate, so that it may oscillate for ever
    vec* usual  # exp(A t) for the usual length
    bint has_usual[ROW]
    # For the block:
    double usual_length  # of a move, as between regular times
    int votes  # moves of that length, less those of others
    # For the vector in hand, `size` long:
    vec* amounts
    vec* forcing
    vec* forced  # for each rung
    int forced_built
    bint is_forced
    vec* piece_start  # scratch from here on
    vec* inside
    vec* change
    vec* term
    vec* product
    vec* long_terms  # of the last long series, by order and row
    vec* output_terms  # the same, of a window's output
    int long_count
    vec* cycle_lost
    vec* cycle  # two matrices
