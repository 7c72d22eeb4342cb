"""Affinity propagation (Frey and Dueck, 2007), with only the messages that can matter held in memory.

From similarities s, with the preferences on their diagonal, each iteration damps towards

    r(i, k) = s(i, k) - max over j != k of a(i, j) + s(i, j)
    t_k     = r(k, k) + sum over i != k of max(0, r(i, k))
    a(i, k) = min(0, t_k - max(0, r(i, k))),   a(k, k) = t_k - r(k, k)

and k is an exemplar while a(k, k) + r(k, k) > 0. Off the diagonal a <= 0, so a pair whose similarity has
always been below its row's second best a + s has had no effect on any other message, and its own are

    a(i, k) = common_k,   r(i, k) = ramp * s(i, k) - level_i

where `common`, `level` and `ramp` are the damped histories of min(0, t_k), of the row's best a + s, and of 1.
Each row therefore tracks only the pairs above a floor, and admits more, with those values, whenever its
second best sinks below it. The messages are those of the dense iteration, up to rounding.

One pass over a row's pairs finishes the last iteration's a, and a second computes this one's r.
"""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from distance.tile cimport round_up
from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport address, reserve
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport (
    D_LANES, lowest_bit, vd, vd_eq, vd_lane, vd_le, vd_load, vd_lt, vd_max, vd_min, vd_select, vd_splat, vd_store,
    vl_bits,
)
from tree.seeds cimport random_fraction

cdef enum:
    SMALLEST_BLOCK = 64  # rows
    MOST_BLOCKS = 64  # each has its own column totals
    THREADED_FROM = 1 << 13  # tracked pairs
    ROWS_PER_CHECKPOINT = 64

cdef double JITTER = 2.0**-44  # breaks ties between similarities, relative to their size
cdef double HEADROOM = 0.125  # a new floor lies this much further below the row's best similarity

# The tracked pairs: s, a and r, and then their columns. Each is padded to `size`, a whole number of vectors.
cdef struct Row:
    double* values
    Py_ssize_t count
    Py_ssize_t size
    double floor
    double ceiling  # the best similarity off the diagonal
    double level
    double own_s
    double own_a
    double own_r

cdef struct Best:
    double first
    double second

cdef struct Field:
    const double* S
    Py_ssize_t n
    double damping
    double ramp
    double typical  # the size of a similarity, for the jitter of those near 0
    uint64_t seed
    Row* rows
    double* totals
    double* common
    double* partial_totals  # per block
    Py_ssize_t block_size


cdef inline double jittered(const Field* field, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
    """s(i, k), lowered by a trace that depends on the pair and the seed alone."""
    cdef double s = field.S[i * field.n + k]
    return s - (fabs(s) + field.typical) * random_fraction(field.seed, i * field.n + k) * JITTER


cdef inline void rank(Best* best, double value) noexcept nogil:
    best.second = max(best.second, min(best.first, value))
    best.first = max(best.first, value)


cdef inline void rank_lanes(Best* best, vd first, vd second) noexcept nogil:
    cdef int lane
    for lane in range(D_LANES):
        rank(best, vd_lane(first, lane))
        best.second = max(best.second, vd_lane(second, lane))


cdef inline int32_t* columns_of(const Row* row) noexcept nogil:
    return <int32_t*>(row.values + 3 * row.size)


cdef Best update_availabilities(const Field* field, Row* row, double* buffer) noexcept nogil:
    """Returns the two best a + s of the diagonal and the tracked pairs."""
    cdef double* s = row.values
    cdef double* a = s + row.size
    cdef const int32_t* columns = columns_of(row)
    cdef vd old = vd_splat(field.damping), new = vd_splat(1 - field.damping), zero = vd_splat(0)
    cdef vd value, first = vd_splat(-INFINITY), second = first
    cdef Best best = Best(row.own_a + row.own_s, -INFINITY)
    cdef Py_ssize_t v, at, size = row.size
    for at in range(size):
        buffer[at] = field.totals[columns[at]]
    for v in range(size // D_LANES):
        at = v * D_LANES
        value = vd_min(vd_load(buffer + at) - vd_max(vd_load(a + size + at), zero), zero)
        value = old * vd_load(a + at) + new * value
        vd_store(a + at, value)
        value = value + vd_load(s + at)
        second, first = vd_max(second, vd_min(first, value)), vd_max(first, value)
    rank_lanes(&best, first, second)
    return best


cdef void update_responsibilities(const Field* field, Row* row, Best best, double* totals) noexcept nogil:
    cdef double* s = row.values
    cdef double* r = s + 2 * row.size
    cdef const int32_t* columns = columns_of(row)
    cdef vd old = vd_splat(field.damping), new = vd_splat(1 - field.damping), first = vd_splat(best.first)
    cdef vd value, second = vd_splat(best.second)
    cdef Py_ssize_t v, at, size = row.size
    cdef double rival = best.second if row.own_a + row.own_s == best.first else best.first
    cdef int lane
    for v in range(size // D_LANES):
        at = v * D_LANES
        value = vd_load(s + at) - vd_select(vd_eq(vd_load(s + size + at) + vd_load(s + at), first), second, first)
        value = old * vd_load(r + at) + new * value
        vd_store(r + at, value)
        if vl_bits(vd_lt(vd_splat(0), value)):
            value = vd_max(value, vd_splat(0))
            for lane in range(D_LANES):
                totals[columns[at + lane]] += vd_lane(value, lane)
    row.own_r = field.damping * row.own_r + (1 - field.damping) * (row.own_s - rival)
    row.level = field.damping * row.level + (1 - field.damping) * best.first


cdef void rank_untracked(
    const Field* field, const double* s, double floor, Py_ssize_t start, Py_ssize_t stop, Best* best
) noexcept nogil:
    cdef vd value, none = vd_splat(-INFINITY), first = none, second = none
    cdef Py_ssize_t k = start
    while k + D_LANES <= stop:
        value = vd_load(s + k)
        value = vd_select(vd_lt(value, vd_splat(floor)), value + vd_load(field.common + k), none)
        second, first = vd_max(second, vd_min(first, value)), vd_max(first, value)
        k += D_LANES
    rank_lanes(best, first, second)
    for k in range(k, stop):
        if s[k] < floor:
            rank(best, s[k] + field.common[k])


cdef Py_ssize_t list_between(
    const double* s, double low, double high, Py_ssize_t start, Py_ssize_t stop, int32_t* found
) noexcept nogil:
    """Lists the columns with low <= s < high, and returns how many."""
    cdef Py_ssize_t count = 0, k = start
    cdef unsigned lanes
    while k + D_LANES <= stop:
        lanes = vl_bits(vd_le(vd_splat(low), vd_load(s + k)) & vd_lt(vd_load(s + k), vd_splat(high)))
        while lanes:
            found[count] = k + lowest_bit(lanes)
            count, lanes = count + 1, lanes & (lanes - 1)
        k += D_LANES
    for k in range(k, stop):
        found[count] = k
        count += low <= s[k] < high
    return count


cdef int make_room(Row* row, Py_ssize_t count) except -1 nogil:
    cdef Row old = row[0]
    cdef Py_ssize_t part, at, size = round_up(count, D_LANES)
    if size <= row.size:
        return 0
    cdef double* values = <double*>malloc(size * (3 * sizeof(double) + sizeof(int32_t)))
    if values == NULL:
        with gil:
            raise MemoryError("Could not allocate the messages of affinity propagation.")
    row.values, row.size = values, size
    if old.count:
        for part in range(3):
            memcpy(values + part * size, old.values + part * old.size, old.count * sizeof(double))
        memcpy(columns_of(row), columns_of(&old), old.count * sizeof(int32_t))
    free(old.values)
    for at in range(count, size):
        values[at], values[size + at], values[2 * size + at] = -INFINITY, 0, 0
        columns_of(row)[at] = 0
    return 0


cdef int lower_floor(const Field* field, Py_ssize_t i, Best* best, int32_t* found) except -1 nogil:
    """Admits every pair of row i that could be among its two best, and ranks it in `best`."""
    cdef Row* row = field.rows + i
    cdef const double* s = field.S + i * field.n
    cdef Best untracked = Best(-INFINITY, -INFINITY), overall = best[0]
    cdef Py_ssize_t count, at, k
    cdef double floor, value
    rank_untracked(field, s, row.floor, 0, i, &untracked)
    rank_untracked(field, s, row.floor, i + 1, field.n, &untracked)
    rank(&overall, untracked.first)
    rank(&overall, untracked.second)
    if row.floor == INFINITY:
        row.ceiling = untracked.first
    floor = min(overall.second - HEADROOM * max(row.ceiling - overall.second, 0.0), row.floor)
    count = list_between(s, floor, row.floor, 0, i, found)
    count += list_between(s, floor, row.floor, i + 1, field.n, found + count)
    make_room(row, row.count + count)
    for at in range(row.count, row.count + count):
        k = columns_of(row)[at] = found[at - row.count]
        value = row.values[at] = jittered(field, i, k)
        row.values[row.size + at] = field.common[k]
        row.values[2 * row.size + at] = field.ramp * value - row.level
        rank(best, field.common[k] + value)
    row.count, row.floor = row.count + count, floor
    return 0


cdef int pass_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Field* field = <Field*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef double* buffer = <double*>take(&scratch, field.n * sizeof(double))
    cdef double* totals = field.partial_totals + block * field.n
    cdef Py_ssize_t i
    cdef Best best
    memset(totals, 0, field.n * sizeof(double))
    try:
        for i in range(block * field.block_size, min((block + 1) * field.block_size, field.n)):
            best = update_availabilities(field, field.rows + i, buffer)
            if best.second < field.rows[i].floor:
                lower_floor(field, i, &best, <int32_t*>buffer)
            update_responsibilities(field, field.rows + i, best, totals)
            if i % ROWS_PER_CHECKPOINT == 0:
                checkpoint()
    finally:
        release(&scratch)
    return 0


cdef class Messages:
    """The messages over a float64 matrix of at least 2 x 2. `exemplars` (bool) is updated in place."""

    cdef Field field
    cdef list owned
    cdef uint8_t* exemplars
    cdef Py_ssize_t n_blocks
    cdef readonly Py_ssize_t n_tracked, n_exemplars

    def __cinit__(self, S, exemplars, double damping, double typical, uint64_t seed):
        cdef Field* field = &self.field
        cdef Py_ssize_t i, n = len(S)
        self.owned, self.exemplars = [S, exemplars], <uint8_t*>address(exemplars)
        field.S, field.n, field.damping = <double*>address(S), n, damping
        field.typical, field.seed = typical, seed
        field.block_size = max(<Py_ssize_t>SMALLEST_BLOCK, (n + MOST_BLOCKS - 1) // MOST_BLOCKS)
        self.n_blocks = (n + field.block_size - 1) // field.block_size
        field.totals = <double*>reserve(self.owned, (2 + self.n_blocks) * n * sizeof(double), True)
        field.common, field.partial_totals = field.totals + n, field.totals + 2 * n
        field.rows = <Row*>reserve(self.owned, n * sizeof(Row), True)
        for i in range(n):
            field.rows[i].floor, field.rows[i].own_s = INFINITY, jittered(field, i, i)

    def close(self):
        """Frees the tracked pairs. It must be called, and last."""
        cdef Py_ssize_t i
        for i in range(self.field.n):
            free(self.field.rows[i].values)
        self.field.n = self.n_blocks = 0

    def step(self, int n_threads):
        """One iteration. Returns whether the set of exemplars has changed."""
        cdef Field* field = &self.field
        cdef double old = field.damping, new = 1 - old
        cdef Py_ssize_t block, k
        cdef bint changed = False, chosen
        cdef Row* row
        if self.n_tracked + 16 * field.n < THREADED_FROM:
            n_threads = 1
        with nogil:
            parallel_for(pass_block, field, self.n_blocks, n_threads)
            memset(field.totals, 0, field.n * sizeof(double))
            for block in range(self.n_blocks):
                for k in range(field.n):
                    field.totals[k] += field.partial_totals[block * field.n + k]
            field.ramp, self.n_tracked, self.n_exemplars = old * field.ramp + new, 0, 0
            for k in range(field.n):
                row = field.rows + k
                row.own_a = old * row.own_a + new * field.totals[k]
                field.totals[k] += row.own_r
                field.common[k] = old * field.common[k] + new * min(field.totals[k], 0.0)
                chosen = row.own_a + row.own_r > 0
                changed |= chosen != self.exemplars[k]
                self.exemplars[k] = chosen
                self.n_tracked += row.count
                self.n_exemplars += chosen
        return changed


def best_members(S, members, ends, chosen):
    """For each cluster, a run of `members` that stops at its entry of `ends`, the one most similar to them all."""
    cdef const double* values = <double*>address(S)
    cdef const Py_ssize_t* rows = <Py_ssize_t*>address(members)
    cdef const Py_ssize_t* stops = <Py_ssize_t*>address(ends)
    cdef Py_ssize_t* best = <Py_ssize_t*>address(chosen)
    cdef Py_ssize_t n = len(S), n_clusters = len(ends), cluster, i, k, top, start = 0
    cdef list owned = []
    cdef double* sums = <double*>reserve(owned, n * sizeof(double), True)
    with nogil:
        for cluster in range(n_clusters):
            for i in range(start, stops[cluster]):
                for k in range(start, stops[cluster]):
                    sums[k] += values[rows[i] * n + rows[k]]
                checkpoint()
            top = start
            for k in range(start, stops[cluster]):
                top = k if sums[k] > sums[top] else top
            best[cluster], start = rows[top], stops[cluster]
