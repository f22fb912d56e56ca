# A guide to a posterior of many dimensions: a mixture of normals, each from the model made linear somewhere, and bent.
#
# n levels inform at most n directions, so each normal is the prior but for a term of low rank. An occasion's effects
# act only from its own time on, and fade, so each direction spans few dimensions, and a draw costs about in line with
# the length of the record. The guide maps standard normals u to z. If it has several normals, one more u chooses among
# them.

cdef enum:
    MOST_NORMALS = 16
    SUMS = 6  # kept for each level while linearising
    TILE = 4  # vectors of draws that go through a normal together, so that all their z stay in the nearest cache

cdef struct Span:  # the dimensions outside which a direction is zero
    int first, end

cdef struct Normal:
    int rank
    double* mean
    double* basis  # (rank, d): the informed directions, orthonormal. The last are the searched z, in reverse order
    Span* spans  # of those directions
    double* factor  # (rank, rank): the lower Cholesky factor of the precision along them
    double* precisions  # of each level's innovation
    double* spread  # the SD of each z
    Bend bend
    int held  # the z whose mean is given, or -1
    double hold  # the precision that is added to that z
    double log_height, share
    double bound  # its draws' mean log weight, which is a lower bound on the log evidence of where it lies
    double misfit  # the variance of those log weights

cdef struct Guide:
    int count  # with no normals, the guide is the prior
    int searched  # the first z, among which modes were sought, and by which the normals are told apart
    Normal normals[MOST_NORMALS]
    double choices[BLOCK]  # the normal of each draw of the last block
    size_t most_dimensions, most_levels
    double* slopes  # (levels, d), of the innovations
    int period  # the occasions within which an effect has been seen to fade
    double* step  # scratch: d values, and twice as many again
    vec* sums  # (levels, SUMS)
    vec* along  # scratch: a row for each direction, or for each level
    vec* work  # scratch: d rows
    vec* tiles  # scratch: a block's draws, sorted by their normals into tiles of (d, TILE)


cdef int start_guide(Guide* g, Arena* arena, size_t d, size_t levels) except -1 nogil:
    g.most_dimensions = d
    g.most_levels = levels
    g.slopes = reserve_doubles(arena, levels * d)
    g.step = reserve_doubles(arena, 3 * d)
    g.sums = <vec*>reserve(arena, levels * SUMS * sizeof(vec))
    g.along = reserve_rows(arena, levels + FEW)
    g.tiles = <vec*>reserve(arena, (ROW // TILE + MOST_NORMALS) * d * TILE * sizeof(vec))
    g.work = reserve_rows(arena, d)
    return 0


cdef Normal* normal_at(Guide* g, int position, Arena* arena) except NULL nogil:
    """Return one of the normals. Its memory is taken on first use, since most guides have few."""
    cdef Normal* q = g.normals + position
    cdef size_t d = g.most_dimensions, rank = min(d, g.most_levels + FEW)
    if q.spread == NULL:
        q.mean = reserve_doubles(arena, d)
        q.basis = reserve_doubles(arena, rank * d)
        q.spans = <Span*>reserve(arena, rank * sizeof(Span))
        q.factor = reserve_doubles(arena, rank * rank)
        q.precisions = reserve_doubles(arena, g.most_levels)
        q.spread = reserve_doubles(arena, d)
    return q


cdef void normal_rows(Stream* stream, vec* rows, int count) noexcept nogil:
    """Standard normals, from the next streams."""
    cdef int i
    for i in range(count):
        normal_row(stream, 0, rows + i * ROW)
        stream.number += 1


cdef inline void combine_rows(vec* out, const double* weights, Py_ssize_t stride, const vec* tile,
                              int rows) noexcept nogil:
    """Set `out` to the weighted sum of a tile's rows."""
    cdef vec summed[TILE]
    cdef int i, v
    fill(summed, 0, TILE)
    for i in range(rows):
        for v in range(TILE):
            summed[v] += weights[i * stride] * tile[i * TILE + v]
    copy(out, summed, TILE)


cdef void place_tile(Guide* g, const Normal* q, int d, vec* tile) noexcept nogil:
    """Turn a tile of standard normals into draws of q, in place."""
    cdef int rank = q.rank, i, k, v
    cdef vec* along = g.along
    cdef vec* narrowed = along + rank * TILE
    cdef vec shift[TILE]
    cdef double part
    cdef Span span
    for k in range(rank):
        span = q.spans[k]
        combine_rows(along + k * TILE, q.basis + k * d + span.first, 1, tile + span.first * TILE, span.end - span.first)
    for k in range(rank - 1, -1, -1):
        combine_rows(shift, q.factor + (k + 1) * rank + k, rank, narrowed + (k + 1) * TILE, rank - k - 1)
        for v in range(TILE):
            narrowed[k * TILE + v] = (along[k * TILE + v] - shift[v]) * (1 / q.factor[k * rank + k])
            shift[v] = narrowed[k * TILE + v] - along[k * TILE + v]
        span = q.spans[k]
        for i in range(span.first, span.end):
            part = q.basis[k * d + i]
            for v in range(TILE):
                tile[i * TILE + v] += part * shift[v]
    apply_bend(&q.bend, 1, tile, TILE)
    for i in range(d):
        for v in range(TILE):
            tile[i * TILE + v] += q.mean[i]


cdef void place_in_normal(Guide* g, const Normal* q, int d, vec* z) noexcept nogil:
    """Turn a block of standard normals into draws of q, in place."""
    cdef int part, i
    for part in range(ROW // TILE):
        for i in range(d):
            copy(g.tiles + i * TILE, z + i * ROW + part * TILE, TILE)
        place_tile(g, q, d, g.tiles)
        for i in range(d):
            copy(z + i * ROW + part * TILE, g.tiles + i * TILE, TILE)


cdef void marginal_logs(Guide* g, const Normal* q, const vec* z, vec* out) noexcept nogil:
    """Fill `out` with q's log density of the searched z over one block, less the normal constant."""
    cdef const double* corner = q.factor + q.rank * q.rank - 1
    cdef double volume = 0
    cdef int i
    shift_rows(g.work, z, -1, q.mean, g.searched)
    apply_bend(&q.bend, -1, g.work, ROW)
    fill(g.along, 0, g.searched * ROW)
    for i in range(g.searched):
        add_product(g.along + i * ROW, 1, corner - i, 0, -q.rank, g.work, i + 1, ROW)
        volume -= log(corner[-i * (q.rank + 1)])
    fill(out, -volume, ROW)
    add_squares(out, -0.5, g.along, g.searched)


cdef void choose_normals(Guide* g, const vec* u) noexcept nogil:
    """Set g.choices from one row of standard normals."""
    cdef vec* choices = <vec*>g.choices
    cdef double below = 0
    cdef vec edge
    cdef int k, v
    fill(choices, 0, ROW)
    for k in range(1, g.count):
        below += g.normals[k - 1].share
        edge = normal_quantile(splat(below))
        for v in range(ROW):
            choices[v] += only(lt(edge, u[v]), splat(1))


cdef int deal_tiles(Guide* g, int d, int* places, int* owners) noexcept nogil:
    """Give each draw a place in a tile of its normal, and each tile that normal's number. Returns the tiles used."""
    cdef int filled[MOST_NORMALS]
    cdef int open_tile[MOST_NORMALS]
    cdef int tiles = 0, k, lane
    memset(filled, 0, sizeof(filled))
    for lane in range(BLOCK):
        k = <int>g.choices[lane]
        if filled[k] == 0:
            owners[tiles] = k
            open_tile[k] = tiles
            tiles += 1
        places[lane] = open_tile[k] * d * TILE * LANES + filled[k]
        filled[k] = (filled[k] + 1) % (TILE * LANES)
    for k in range(g.count):
        if filled[k]:
            fill(g.tiles + open_tile[k] * d * TILE, 0, d * TILE)
    return tiles


cdef void follow_guide(Guide* g, int d, const vec* u, vec* z) noexcept nogil:
    """Set z from u. The draws of each normal are gathered, so that several normals cost little more than one."""
    cdef double* gathered = <double*>g.tiles
    cdef int places[BLOCK]
    cdef int owners[BLOCK]
    cdef int tiles, tile, lane
    cdef Py_ssize_t i
    if g.count <= 1:
        copy(z, u, d * ROW)
        if g.count:
            place_in_normal(g, g.normals, d, z)
        return
    choose_normals(g, u + d * ROW)
    tiles = deal_tiles(g, d, places, owners)
    for i in range(d):
        for lane in range(BLOCK):
            gathered[i * TILE * LANES + places[lane]] = (<const double*>u)[i * BLOCK + lane]
    for tile in range(tiles):
        place_tile(g, g.normals + owners[tile], d, g.tiles + tile * d * TILE)
    for i in range(d):
        for lane in range(BLOCK):
            (<double*>z)[i * BLOCK + lane] = gathered[i * TILE * LANES + places[lane]]


cdef void weigh_choices(Guide* g, const vec* z, vec* out) noexcept nogil:
    """Add to `out` the log of each draw's own normal's claim on it, over that normal's share and height.

    The normals divide the posterior at each point by their claims, which sum to 1 and hang on the searched z alone.
    Where those are all z, this gives the mixture's own weights. Elsewhere it spares each normal's whole density.
    """
    cdef const vec* choices = <const vec*>g.choices
    cdef vec claim[ROW]
    cdef vec claims[ROW]
    cdef double log_share, height
    cdef int k, v
    fill(claims, -1e300, ROW)
    for k in range(g.count):
        marginal_logs(g, g.normals + k, z, claim)
        log_share = log(g.normals[k].share)
        height = log_share + g.normals[k].log_height
        for v in range(ROW):
            claim[v] += log_share
            out[v] += only(eq(choices[v], splat(k)), claim[v] - height)
        add_logs(claims, claim)
    for v in range(ROW):
        out[v] -= claims[v]


cdef int weigh_guided(Likelihood* lik, Guide* g, const vec* u, vec* z, vec* out) except -1 nogil:
    """Set z from u, and `out` to the log of the posterior's density, times the evidence, over the guide's."""
    cdef int d = lik.dimensions, v
    follow_guide(g, d, u, z)
    set_effects(lik, z, ROW)
    log_likelihood(lik, BLOCK, out)
    if g.count == 0:
        return 0
    add_squares(out, -0.5, z, d)
    add_squares(out, 0.5, u, d)
    if g.count > 1:
        weigh_choices(g, z, out)
    else:
        for v in range(ROW):
            out[v] -= g.normals[0].log_height
    return 0
