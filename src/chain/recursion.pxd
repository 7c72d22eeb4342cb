# The recursion along a chain, in either direction:
#
#     arriving[t] = leaving[t - 1] M        leaving[t] = arriving[t] * evidence[t]
#
# Forwards, M is the transition matrix and `leaving` is alpha. Backwards, M is its transpose and `arriving` is
# beta (Rabiner 1989). Viterbi's recursion is the same on logarithms, with max for + and + for *.
#
# A row has one value per state, in `width` aligned vectors. The spare lanes have no evidence: 0, or -inf in
# logarithms. The largest evidence in a row is 1.
#
# Scaling alone is not safe. A state whose share has underflowed is lost for good, and if few moves lead to it,
# later rows may show that it was the right one. But a scaled step loses at most TOP * 2^-1000 in any state, so
# nothing of weight was lost if every state then receives FLOOR or more, or cannot have been reached
# yet. Where that test fails, the caller walks again in logarithms.

from libc.math cimport INFINITY, M_LN2, frexp, ldexp, log
from libc.stdint cimport int32_t

from distance.tile cimport inlined_void
from simd.elementary cimport vd_exp
from simd.lanes cimport get, largest, put, spread_largest
from simd.logarithm cimport vd_log
from simd.vector cimport (
    D_LANES, unlikely, vd, vd_fma, vd_lt, vd_max, vd_min, vd_select, vd_splat, vd_sum, vl, vl_bits,
)

cdef extern from *:
    const double TOP "0x1p500"  # scaled rows start here, and are raised again when a state falls below 1
    const double FLOOR "0x1p-420"
    const double TINY "0x1p-1000"  # sums start from this, which keeps them clear of slow subnormals
    const double LOWEST "(-0x1p1023)"  # stands in for -inf where that would be subtracted from itself

cdef enum:
    TOP_EXPONENT = 500
    NEGLIGIBLE = -45  # the logarithm of a term, against the largest in its sum
    PANEL = 4  # vectors of a product that are summed together
    LEVEL_ROWS = 32  # logarithms are brought back to 0 this often


cdef struct Moves:  # of one direction
    Py_ssize_t n_states, width
    vd* weights  # M. Spare rows are 0, and spare columns repeat the first, so that they pass the same tests
    vd* logs  # log M, with -inf in the spare places
    vd* first  # what arrives at the first row of a sequence
    vd* log_first
    int32_t* sources  # for each vector, a count and then the states that can move into it; n_states + 1 apart
    vd* earliest  # the first row of a sequence at which each state is possible


cdef struct Walk:
    const Moves* moves
    const vd* entry  # the logarithms that left the row before, the largest 0. NULL where a sequence begins
    const vd* logs  # of the evidence. These four point to the first row visited
    const vd* evidence
    vd* arriving
    vd* leaving  # has room for the entry, as a row before the first
    Py_ssize_t step  # to the next row of evidence
    Py_ssize_t arriving_step, leaving_step  # 0 if the rows are not kept
    double shift  # the logarithm of all that the rows have been divided by


cdef inline vd row_maximum(const vd* row, Py_ssize_t width) noexcept nogil:
    """In every lane."""
    cdef vd top = row[0]
    cdef Py_ssize_t v
    for v in range(1, width):
        top = vd_max(top, row[v])
    return spread_largest(top)


cdef inline double level(vd* row, Py_ssize_t width) noexcept nogil:
    """Subtracts the largest logarithm from all, and returns it."""
    cdef vd top = row_maximum(row, width), finite = vd_max(top, vd_splat(LOWEST))
    cdef Py_ssize_t v
    for v in range(width):
        row[v] -= finite
    return get(&top, 0)


cdef inline double row_sum(const vd* row, Py_ssize_t width) noexcept nogil:
    cdef vd total = row[0]
    cdef Py_ssize_t v
    for v in range(1, width):
        total += row[v]
    return vd_sum(total)


cdef inline double sum_of_exponentials(const vd* row, Py_ssize_t width) noexcept nogil:
    cdef vd total = vd_splat(0)
    cdef Py_ssize_t v
    for v in range(width):
        total += vd_exp(row[v])
    return vd_sum(total)


cdef inline bint any_below(const vd* row, Py_ssize_t width, double bar) noexcept nogil:
    cdef vd low = row[0]
    cdef Py_ssize_t v
    for v in range(1, width):
        low = vd_min(low, row[v])
    return vl_bits(vd_lt(low, vd_splat(bar))) != 0


cdef inline inlined_void panel_product(
    const vd* row, const vd* matrix, Py_ssize_t n_states, Py_ssize_t width, int n_vectors, bint best, vd* out
) noexcept nogil:
    """Even and odd states are summed apart, which halves the wait for the result."""
    cdef vd even[PANEL]
    cdef vd odd[PANEL]
    cdef vd a, b
    cdef Py_ssize_t i, v
    for v in range(n_vectors):
        even[v] = odd[v] = vd_splat(-INFINITY if best else TINY)
    for i in range(0, n_states, 2):
        a, b = vd_splat(get(row, i)), vd_splat(get(row, i + 1))
        for v in range(n_vectors):
            if best:
                even[v], odd[v] = vd_max(even[v], a + matrix[v]), vd_max(odd[v], b + matrix[width + v])
            else:
                even[v], odd[v] = vd_fma(a, matrix[v], even[v]), vd_fma(b, matrix[width + v], odd[v])
        matrix += 2 * width
    for v in range(n_vectors):
        out[v] = vd_max(even[v], odd[v]) if best else even[v] + odd[v]


cdef inline inlined_void product(
    const vd* row, const vd* matrix, Py_ssize_t n_states, Py_ssize_t width, bint best, vd* out
) noexcept nogil:
    """out = row M. With `best`, out[k] is the largest row[i] + M[i, k]."""
    cdef Py_ssize_t v = 0
    while v + PANEL <= width:
        panel_product(row, matrix + v, n_states, width, PANEL, best, out + v)
        v += PANEL
    if width - v == 3:
        panel_product(row, matrix + v, n_states, width, 3, best, out + v)
    elif width - v == 2:
        panel_product(row, matrix + v, n_states, width, 2, best, out + v)
    elif width - v == 1:
        panel_product(row, matrix + v, n_states, width, 1, best, out + v)


# ---------------------------------------------------------------------------------------------- scaled


cdef inline void begin_scaled(Walk* walk) noexcept nogil:
    """Does the first row of a sequence, or else puts the entry in place."""
    cdef Py_ssize_t v
    walk.shift = -TOP_EXPONENT * M_LN2
    for v in range(walk.moves.width):
        if walk.entry:
            walk.leaving[v - walk.leaving_step] = vd_exp(walk.entry[v]) * vd_splat(TOP)
        else:
            walk.arriving[v] = walk.moves.first[v] * vd_splat(TOP)
            walk.leaving[v] = walk.arriving[v] * walk.evidence[v]


cdef inline double raising_factor(Walk* walk, Py_ssize_t t, vd* arriving) noexcept nogil:
    """The power of two that takes a row back to TOP, or 0 if the row cannot be trusted."""
    cdef int exponent
    cdef Py_ssize_t v
    cdef vl too_soon
    for v in range(walk.moves.width):
        too_soon = vd_lt(vd_splat(INFINITY if walk.entry else t), walk.moves.earliest[v])
        if vl_bits(vd_lt(arriving[v], vd_splat(FLOOR)) & ~too_soon):
            return 0
        arriving[v] = vd_select(too_soon, vd_splat(0), arriving[v])
    frexp(largest(row_maximum(arriving, walk.moves.width)), &exponent)
    walk.shift -= (TOP_EXPONENT - exponent) * M_LN2
    return ldexp(1, TOP_EXPONENT - exponent)


cdef inline inlined_void scaled_step(Walk* walk, Py_ssize_t t, Py_ssize_t width, bint* safe) noexcept nogil:
    cdef vd* arriving = walk.arriving + t * walk.arriving_step
    cdef vd* leaving = walk.leaving + t * walk.leaving_step
    cdef const vd* evidence = walk.evidence + t * walk.step
    cdef double factor = 1
    cdef Py_ssize_t v
    product(leaving - walk.leaving_step, walk.moves.weights, walk.moves.n_states, width, False, arriving)
    if unlikely(any_below(arriving, width, 1)):
        factor = raising_factor(walk, t, arriving)
        safe[0] &= factor > 0
    for v in range(width):
        leaving[v] = arriving[v] * (vd_splat(factor) * evidence[v])


cdef inline inlined_void scaled_steps(
    Walk* walks, int n_walks, Py_ssize_t n_rows, Py_ssize_t width, bint* safe
) noexcept nogil:
    cdef Py_ssize_t t
    cdef int w
    for t in range(n_rows):
        for w in range(n_walks):
            if t or walks[w].entry:
                scaled_step(walks + w, t, width, safe)
        if not safe[0]:
            return


cdef inline bint walk_scaled(Walk* walks, int n_walks, Py_ssize_t n_rows, vd* spare) noexcept nogil:
    """Returns whether scaling was safe. Two narrow walks go in step, so that each fills the other's waits."""
    cdef const Moves* moves = walks.moves
    cdef const vd* last
    cdef bint safe = True
    cdef int w
    for w in range(n_walks):
        begin_scaled(walks + w)
    if moves.width == 1:
        scaled_steps(walks, n_walks, n_rows, 1, &safe)
    elif moves.width == 2:
        scaled_steps(walks, n_walks, n_rows, 2, &safe)
    else:  # there is little to wait for, and one matrix at a time suits the cache
        for w in range(n_walks):
            scaled_steps(walks + w, 1, n_rows, moves.width, &safe)
    for w in range(n_walks if safe else 0):  # no step has tested what the last row lost
        last = walks[w].leaving + (n_rows - 1) * walks[w].leaving_step
        if n_walks == 2 and walks[1 - w].entry:
            product(last, walks[w].moves.weights, moves.n_states, moves.width, False, spare)
            safe &= not any_below(spare, moves.width, FLOOR)
        else:
            safe &= row_sum(last, moves.width) >= FLOOR
    return safe


cdef inline double scaled_exit(const Walk* walk, Py_ssize_t n_rows, vd* out) noexcept nogil:
    """What leaves the last of two or more rows, as the entry of the next. Returns the logarithm taken out."""
    cdef const vd* arriving = walk.arriving + (n_rows - 1) * walk.arriving_step
    cdef Py_ssize_t v, width = walk.moves.width
    for v in range(width):  # from `arriving`, in which no state has underflowed
        out[v] = vd_log(arriving[v] / row_maximum(arriving, width)) + walk.logs[(n_rows - 1) * walk.step + v]
        out[v] = vd_select(vd_lt(vd_splat(0), arriving[v]), out[v], vd_splat(-INFINITY))
    level(out, width)
    return walk.shift + log(largest(row_maximum(walk.leaving + (n_rows - 1) * walk.leaving_step, width)))


# ------------------------------------------------------------------------------------------ logarithms


cdef inline void log_product(const vd* row, const Moves* moves, vd* out) noexcept nogil:
    """out = log(exp(row) M), over the possible moves alone."""
    cdef const int32_t* sources
    cdef vd top, second, term, total
    cdef Py_ssize_t v, s
    for v in range(moves.width):
        sources = moves.sources + v * (moves.n_states + 1)
        top = second = vd_splat(-INFINITY)
        for s in range(1, sources[0] + 1):
            term = vd_splat(get(row, sources[s])) + moves.logs[sources[s] * moves.width + v]
            top, second = vd_max(top, term), vd_max(second, vd_min(top, term))
        if not vl_bits(vd_lt(top + vd_splat(NEGLIGIBLE), second)):  # one term is the whole of each sum
            out[v] = top
            continue
        top, total = vd_max(top, vd_splat(LOWEST)), vd_splat(0)
        for s in range(1, sources[0] + 1):
            term = vd_splat(get(row, sources[s])) + moves.logs[sources[s] * moves.width + v] - top
            if vl_bits(vd_lt(vd_splat(NEGLIGIBLE), term)):
                total += vd_exp(term)
        out[v] = vd_select(vd_lt(total, vd_splat(0.5)), vd_splat(-INFINITY), top + vd_log(total))


cdef inline inlined_void log_steps(Walk* walk, Py_ssize_t n_rows, Py_ssize_t width, bint best) noexcept nogil:
    cdef const Moves* moves = walk.moves
    cdef const vd* logs = walk.logs
    cdef vd* arriving = walk.arriving
    cdef vd* leaving = walk.leaving
    cdef Py_ssize_t t, v
    walk.shift = 0
    for v in range(width):
        if walk.entry:
            leaving[v - walk.leaving_step] = walk.entry[v]
        else:
            arriving[v] = moves.log_first[v]
    for t in range(n_rows):
        if t or walk.entry:
            if best:
                product(leaving - walk.leaving_step, moves.logs, moves.n_states, width, True, arriving)
            else:
                log_product(leaving - walk.leaving_step, moves, arriving)
        for v in range(width):
            leaving[v] = arriving[v] + logs[v]
        if (n_rows - 1 - t) % LEVEL_ROWS == 0:
            walk.shift += level(leaving, width)
        logs, arriving, leaving = logs + walk.step, arriving + walk.arriving_step, leaving + walk.leaving_step


cdef inline void walk_in_logs(Walk* walk, Py_ssize_t n_rows) noexcept nogil:
    """The largest to leave the last row is 0."""
    if walk.moves.width == 1:
        log_steps(walk, n_rows, 1, False)
    else:
        log_steps(walk, n_rows, walk.moves.width, False)


cdef inline void walk_best(Walk* walk, Py_ssize_t n_rows) noexcept nogil:
    """Viterbi's recursion. The largest to leave the last row is 0, so `shift` is the best path's score."""
    if walk.moves.width == 1:
        log_steps(walk, n_rows, 1, True)
    else:
        log_steps(walk, n_rows, walk.moves.width, True)


cdef inline Py_ssize_t best_state(const vd* row, Py_ssize_t n_states) noexcept nogil:
    cdef Py_ssize_t i, best = 0
    cdef double top = get(row, 0)
    for i in range(1, n_states):
        if get(row, i) > top:
            best, top = i, get(row, i)
    return best


cdef inline Py_ssize_t trace(const Walk* walk, Py_ssize_t n_rows, Py_ssize_t state, Py_ssize_t* path) noexcept nogil:
    """The best path to `state` in the last row of a forward walk. Returns its state in the entry, if any.

    No pointers back were kept: the source is the first state whose sum equals what arrived.
    """
    cdef const vd* before
    cdef Py_ssize_t t, source, width = walk.moves.width, last = walk.moves.n_states - 1
    cdef double arrived
    for t in range(n_rows - 1, -1, -1):
        path[t] = state
        if t or walk.entry:
            before, arrived, source = walk.leaving + (t - 1) * width, get(walk.arriving + t * width, state), 0
            while source < last and get(before, source) + get(walk.moves.logs + source * width, state) < arrived:
                source += 1
            state = source
    return state


cdef inline void fill(vd* rows, Py_ssize_t n_vectors, double value) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(n_vectors):
        rows[v] = vd_splat(value)


cdef inline void set_moves(Moves* moves, const double* matrix, Py_ssize_t row_step, Py_ssize_t step) noexcept nogil:
    """Fills the tables from M[i, k] = matrix[i * row_step + k * step]."""
    cdef Py_ssize_t i, k, v, n = moves.n_states, width = moves.width
    cdef int32_t* sources
    cdef double p
    fill(moves.weights, width * width * D_LANES, 0)
    fill(moves.logs, width * width * D_LANES, -INFINITY)
    for i in range(n):
        for k in range(width * D_LANES):
            p = matrix[i * row_step + (k * step if k < n else 0)]
            put(moves.weights + i * width, k, p if p > TINY else 0)
            if k < n and p > 0:
                put(moves.logs + i * width, k, log(p))
    for v in range(width):
        sources = moves.sources + v * (n + 1)
        sources[0] = 0
        for i in range(n):
            if largest(moves.logs[i * width + v]) > -INFINITY:
                sources[0] += 1
                sources[sources[0]] = i


cdef inline void set_first(Moves* moves, const double* first, Py_ssize_t* queue) noexcept nogil:
    """After set_moves. NULL gives every state 1. `queue` has room for the states."""
    cdef Py_ssize_t k, i, head = 0, tail = 0, n = moves.n_states
    for k in range(moves.width * D_LANES):
        put(moves.first, k, 0 if k >= n else first[k] if first else 1)
        put(moves.log_first, k, log(get(moves.first, k)))
        put(moves.earliest, k, 0 if get(moves.first, k) > 0 else INFINITY)
        if get(moves.first, k) > 0:
            queue[tail], tail = k, tail + 1
    while head < tail < n:
        i, head = queue[head], head + 1
        for k in range(n):
            if get(moves.earliest, k) == INFINITY and get(moves.logs + i * moves.width, k) > -INFINITY:
                put(moves.earliest, k, get(moves.earliest, i) + 1)
                queue[tail], tail = k, tail + 1
