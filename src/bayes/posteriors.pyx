"""Between counts, logarithms and probabilities, in place, on C-ordered float64 tables."""

from libc.float cimport DBL_MAX, DBL_MIN
from libc.math cimport INFINITY, log

from fastml._native.pool cimport parallel_for
from runtime.scratch cimport Scratch, release, take
from simd.elementary cimport vd_exp, vd_log1p
from simd.logarithm cimport vd_log
from simd.vector cimport (
    D_LANES, vd, vd_abs, vd_eq, vd_le, vd_load, vd_lt, vd_max, vd_select, vd_splat, vd_store, vl_bits,
)

cdef enum:
    BLOCK_VALUES = 1 << 13
    GROUP_VECTORS = 4  # independent chains of work
    GROUP = GROUP_VECTORS * D_LANES

cdef struct Job:
    double* table
    Py_ssize_t n, k, block_rows
    bint logs
    bint undefined
    Py_ssize_t* winners


cdef bint normalise_lanes(vd* cells, Py_ssize_t k, bint logs) noexcept nogil:
    """A row in each lane, with classes GROUP_VECTORS apart. False if one has NaN, or no finite maximum."""
    cdef vd gap, odds, zero = vd_splat(0), one = vd_splat(1), top = vd_splat(-INFINITY)
    cdef vd ties = -one, rest = zero  # kept apart from the winner's 1, so that its logarithm keeps its digits
    cdef Py_ssize_t c
    for c in range(k):
        top = vd_max(top, cells[c * GROUP_VECTORS])
    for c in range(k):
        gap = vd_select(vd_eq(cells[c * GROUP_VECTORS], top), zero, cells[c * GROUP_VECTORS] - top)
        odds = vd_exp(gap)
        rest = rest + vd_select(vd_lt(gap, zero), odds, gap)
        ties = ties + vd_select(vd_lt(gap, zero), zero, one)
        cells[c * GROUP_VECTORS] = gap if logs else odds
    rest = rest + ties
    odds = vd_log1p(rest) if logs else one / (one + rest)
    for c in range(k):
        cells[c * GROUP_VECTORS] = cells[c * GROUP_VECTORS] - odds if logs else cells[c * GROUP_VECTORS] * odds
    return not vl_bits(~(vd_le(zero, rest) & vd_lt(vd_abs(top), vd_splat(INFINITY))))


cdef int normalise_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t r, c, v, n, k = job.k, i = block * job.block_rows, end = min(i + job.block_rows, job.n)
    cdef Scratch scratch = Scratch(NULL)
    cdef double* cells = <double*>take(&scratch, 8 * k * GROUP)
    while i < end:
        n = min(<Py_ssize_t>GROUP, end - i)
        for c in range(k):
            for r in range(GROUP):
                cells[c * GROUP + r] = job.table[(i + min(r, n - 1)) * k + c]
        for v in range((n + D_LANES - 1) // D_LANES):
            if not normalise_lanes(<vd*>cells + v, k, job.logs):
                job.undefined = True
        for c in range(k):
            for r in range(n):
                job.table[(i + r) * k + c] = cells[c * GROUP + r]
        i += n
    release(&scratch)
    return 0


def normalise(double[:, ::1] table, bint logs, int n_threads):
    """Turns each row of scores into probabilities, or their logarithms.

    False if a row has NaN, or its largest score is infinite. Equal infinite scores share their row.
    """
    cdef Py_ssize_t n = table.shape[0], k = table.shape[1]
    cdef Job job = Job(&table[0, 0], n, k, GROUP * (1 + BLOCK_VALUES // (GROUP * k)), logs, False, NULL)
    with nogil:
        parallel_for(normalise_block, &job, (n + job.block_rows - 1) // job.block_rows, n_threads)
    return not job.undefined


cdef int choose_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t i, c, best, k = job.k
    cdef double top, score
    for i in range(block * job.block_rows, min((block + 1) * job.block_rows, job.n)):
        best, top = 0, job.table[i * k]
        for c in range(1, k):
            score = job.table[i * k + c]
            best, top = best + (score > top) * (c - best), max(top, score)
        job.winners[i] = best
    return 0


def choose(double[:, ::1] table, Py_ssize_t[::1] winners, int n_threads):
    """Writes the position of each row's first largest score."""
    cdef Py_ssize_t n = table.shape[0], k = table.shape[1]
    cdef Job job = Job(&table[0, 0], n, k, 1 + 4 * BLOCK_VALUES // k, False, False, &winners[0])
    with nogil:
        parallel_for(choose_block, &job, (n + job.block_rows - 1) // job.block_rows, n_threads)


cdef int log_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef double* values = job.table + block * BLOCK_VALUES
    cdef Py_ssize_t j, at = 0, count = min(<Py_ssize_t>BLOCK_VALUES, job.n - block * BLOCK_VALUES)
    cdef vd x
    while at + D_LANES <= count:
        x = vd_load(values + at)
        if vl_bits(~(vd_le(vd_splat(DBL_MIN), x) & vd_le(x, vd_splat(DBL_MAX)))):
            for j in range(at, at + D_LANES):
                values[j] = log(values[j])
        else:
            vd_store(values + at, vd_log(x))
        at += D_LANES
    for j in range(at, count):
        values[j] = log(values[j])
    return 0


def take_logs(double[:, ::1] table, int n_threads):
    """The logarithm of each entry."""
    cdef Job job = Job(&table[0, 0], table.shape[0] * table.shape[1], 1, 0, True, False, NULL)
    with nogil:
        parallel_for(log_block, &job, (job.n + BLOCK_VALUES - 1) // BLOCK_VALUES, n_threads)
