"""The scores X W' + b of a linear model, or the position of each row's largest.

X is read once, where it lies. A NaN or an infinity in a row reaches that row's scores, so nothing else has
to look for them. A row's bits do not depend on its position, on the other rows or on X's memory order.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memset

from distance.tile cimport PRODUCTS, tile
from fastml._native.pool cimport parallel_for
from moments.table cimport Layout, Table, describe, index_at, padded, read_rows, row_address, value_at
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take
from simd.lanes cimport spread_largest
from simd.vector cimport (
    D_LANES, TILE_ROWS, TILE_VECTORS, lowest_bit, prefetch, real, vd, vd_eq, vd_fma, vd_load, vd_load_real, vd_max,
    vd_splat, vd_store, vd_sum, vl_bits,
)

cdef enum:
    FEWEST_TILED = 4  # with fewer outputs, lanes run along a row; from here on, across the outputs
    BLOCK_PRODUCTS = 1 << 16
    CHUNK_VALUES = 3072  # copied at a time, where rows cannot be used in place: they stay in L1
    MOST_CHUNK_TILES = 32
    AHEAD_BYTES = 2048

cdef struct Job:
    Table table
    Py_ssize_t k, block_rows
    const double* coef  # k x d
    double* packed  # for dense rows, padded rows or panels; for sparse ones, the transpose or NULL
    double* intercept  # padded with -infinity
    double* scores  # n x k, or NULL
    Py_ssize_t* winners
    bint suspect


cdef inline Py_ssize_t winner(const Job* job, const double* products) noexcept nogil:
    cdef Py_ssize_t c
    cdef vd top = vd_splat(-INFINITY)
    cdef unsigned hits
    for c in range(padded(job.k) // D_LANES):
        top = vd_max(vd_load(products + c * D_LANES) + vd_load(job.intercept + c * D_LANES), top)
    top = spread_largest(top)
    for c in range(padded(job.k) // D_LANES):
        hits = vl_bits(vd_eq(vd_load(products + c * D_LANES) + vd_load(job.intercept + c * D_LANES), top))
        if hits:
            return min(c * D_LANES + lowest_bit(hits), job.k - 1)  # the padding wins if every score is NaN
    return 0


cdef void emit(Job* job, Py_ssize_t first, Py_ssize_t n, const double* products) noexcept nogil:
    """`products` has a padded row for each of n rows."""
    cdef Py_ssize_t i, c, whole, k = job.k, step = padded(k)
    cdef double* scores = job.scores + first * k if job.scores else NULL
    cdef const double* intercept = job.intercept
    cdef bint suspect = False
    for i in range(n):
        suspect |= products[i * step] - products[i * step] != 0
    if suspect:
        job.suspect = True
    if scores and k == 1:
        for i in range(n):
            scores[i] = products[i * step] + intercept[0]
    elif scores:
        whole = max(0, n - (step - 1) // k)  # these rows may spill into the next, which is written later
        for i in range(whole):
            for c in range(step // D_LANES):
                vd_store(
                    scores + i * k + c * D_LANES,
                    vd_load(products + i * step + c * D_LANES) + vd_load(intercept + c * D_LANES),
                )
        for i in range(whole, n):
            for c in range(k):
                scores[i * k + c] = products[i * step + c] + intercept[c]
    elif k == 1:
        for i in range(n):
            job.winners[first + i] = products[i * step] + intercept[0] > 0
    else:
        for i in range(n):
            job.winners[first + i] = winner(job, products + i * step)


cdef void dot_rows(const Job* job, const real* x, Py_ssize_t stride, Py_ssize_t n, double* out) noexcept nogil:
    """Reads on to the end of each row's last vector, where the weights are 0."""
    cdef Py_ssize_t i, c, r, v, width = padded(job.table.d), step = padded(job.k)
    cdef Py_ssize_t ahead = max(TILE_ROWS * stride, <Py_ssize_t>(AHEAD_BYTES // sizeof(real)))
    cdef const real* rows[TILE_ROWS]
    cdef vd sums[TILE_ROWS]
    for i in range((n + TILE_ROWS - 1) // TILE_ROWS):
        for c in range(job.k):
            for r in range(TILE_ROWS):
                rows[r], sums[r] = x + min(i * TILE_ROWS + r, n - 1) * stride, vd_splat(0)
            for v in range(width // D_LANES):
                for r in range(TILE_ROWS):
                    if r * D_LANES * sizeof(real) % 64 == 0:
                        prefetch(rows[0] + ahead + (v * TILE_ROWS + r) * D_LANES)
                    sums[r] = vd_fma(
                        vd_load_real(rows[r] + v * D_LANES), vd_load(job.packed + c * width + v * D_LANES), sums[r]
                    )
            for r in range(TILE_ROWS):
                out[(i * TILE_ROWS + r) * step + c] = vd_sum(sums[r])


cdef inline Py_ssize_t panel_vectors(Py_ssize_t n_left) noexcept nogil:
    return TILE_VECTORS if n_left >= TILE_VECTORS else min(n_left, 2)


cdef void tile_rows(const Job* job, const double* x, Py_ssize_t stride, Py_ssize_t n, double* out) noexcept nogil:
    cdef Py_ssize_t i, r, size, v = 0, d = job.table.d, n_vectors = padded(job.k) // D_LANES
    cdef const vd* rows[TILE_ROWS]
    cdef const vd* panel
    cdef vd* sums
    while v < n_vectors:
        size, panel = panel_vectors(n_vectors - v), <const vd*>job.packed + v * d
        for i in range((n + TILE_ROWS - 1) // TILE_ROWS):
            for r in range(TILE_ROWS):
                rows[r] = <const vd*>(x + min(i * TILE_ROWS + r, n - 1) * stride)
            for r in range(0, min(TILE_ROWS * d, <Py_ssize_t>AHEAD_BYTES // 4) if v == 0 else 0, 8):
                prefetch(x + (i + 2) * TILE_ROWS * stride + r)
            sums = <vd*>out + i * TILE_ROWS * n_vectors + v
            if size > 2:
                tile(rows, panel, d, TILE_VECTORS, PRODUCTS, sums, n_vectors)
            elif size > 1:
                tile(rows, panel, d, 2, PRODUCTS, sums, n_vectors)
            else:
                tile(rows, panel, d, 1, PRODUCTS, sums, n_vectors)
        v += size


cdef void dense_products(const Job* job, Py_ssize_t first, Py_ssize_t n, double* copy, double* out) noexcept nogil:
    cdef const Table* table = &job.table
    cdef Py_ssize_t rows[MOST_CHUNK_TILES * TILE_ROWS]
    cdef Py_ssize_t i, width = padded(table.d), stride = table.row_stride
    cdef const void* x = row_address(table, first)
    cdef bint tiled = job.k >= FEWEST_TILED, single = table.single
    cdef bint may_overrun = width == table.d or (stride == table.d and first + n + D_LANES <= table.n)
    if table.column_stride != 1 or (single if tiled else not may_overrun):
        for i in range(n):
            rows[i] = first + i
            vd_store(copy + (i + 1) * width - D_LANES, vd_splat(0))
        read_rows(table, rows, n, Layout(copy, width, D_LANES))
        x, stride, single = copy, width, False
    if tiled:
        tile_rows(job, <const double*>x, stride, n, out)
    elif single:
        dot_rows(job, <const float*>x, stride, n, out)
    else:
        dot_rows(job, <const double*>x, stride, n, out)


cdef void sparse_products(const Job* job, Py_ssize_t first, Py_ssize_t n, double* out) noexcept nogil:
    """Without FMA, so that the transpose changes no bit."""
    cdef Table table = job.table
    cdef Py_ssize_t i, c, at, begin, end, step = padded(job.k)
    cdef double total
    cdef vd totals
    for i in range(n):
        begin, end = index_at(&table, table.indptr, first + i), index_at(&table, table.indptr, first + i + 1)
        for c in range(0 if job.packed else job.k):
            total = 0
            for at in range(begin, end):
                total += value_at(&table, at) * job.coef[c * table.d + index_at(&table, table.indices, at)]
            out[i * step + c] = total
        for c in range(step // D_LANES if job.packed else 0):
            totals = vd_splat(0)
            for at in range(begin, end):
                totals += vd_splat(value_at(&table, at)) * vd_load(
                    job.packed + index_at(&table, table.indices, at) * step + c * D_LANES
                )
            vd_store(out + i * step + c * D_LANES, totals)


cdef int score_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t n, first = block * job.block_rows, end = min(first + job.block_rows, job.table.n)
    cdef Py_ssize_t width = 0 if job.table.indptr else padded(job.table.d), step = padded(job.k)
    cdef Py_ssize_t n_tiles = min(max(4, CHUNK_VALUES // TILE_ROWS // (width + step)), <Py_ssize_t>MOST_CHUNK_TILES)
    cdef Py_ssize_t chunk = min(n_tiles * TILE_ROWS, end - first), size = (chunk + TILE_ROWS) * step
    cdef Scratch scratch = Scratch(NULL)
    cdef double* products = <double*>take(&scratch, (size + chunk * width) * sizeof(double))
    memset(products, 0, size * sizeof(double))
    while first < end:
        n = min(chunk, end - first)
        if job.table.indptr:
            sparse_products(job, first, n, products)
        else:
            dense_products(job, first, n, products + size, products)
        emit(job, first, n, products)
        first += n
    release(&scratch)
    return 0


cdef int pack(Job* job, Scratch* scratch, Py_ssize_t n_values) except -1 nogil:
    cdef Py_ssize_t c, j, size, v = 0, k = job.k, d = job.table.d, n_vectors = padded(k) // D_LANES
    cdef bint sparse = job.table.indptr != NULL, along_rows = not sparse and k < FEWEST_TILED
    job.packed = NULL
    if sparse and (k == 1 or n_values < 2 * d):
        return 0
    size = (k * padded(d) if along_rows else padded(k) * d) * sizeof(double)
    job.packed = <double*>memset(take(scratch, size), 0, size)
    for c in range(k if along_rows else 0):
        for j in range(d):
            job.packed[c * padded(d) + j] = job.coef[c * d + j]
    while v < n_vectors and not along_rows:
        size = n_vectors if sparse else panel_vectors(n_vectors - v)
        for c in range(v * D_LANES, min(k, (v + size) * D_LANES)):
            for j in range(d):
                job.packed[(v * d + j * size - v) * D_LANES + c] = job.coef[c * d + j]
        v += size
    return 0


def apply(X, coef, intercept, bint choose, int n_threads):
    """The scores or their winners, and whether X is sure to be finite. A single score wins (1) if positive.

    `coef` is (d,) or (k, d) with k > 0, and `intercept` has 1 or k values. Both are C-ordered float64.
    """
    cdef Job job
    cdef Scratch scratch = Scratch(NULL)
    describe(&job.table, X, None, None)
    cdef Py_ssize_t c, n = job.table.n, step = intercept.size > 1
    cdef Py_ssize_t n_values = index_at(&job.table, job.table.indptr, n) if job.table.indptr else n * job.table.d
    cdef const double* given = <double*>address(intercept)
    job.k, job.coef, job.suspect = coef.size // job.table.d, <double*>address(coef), False
    job.block_rows = TILE_ROWS * max(4, BLOCK_PRODUCTS // TILE_ROWS // ((n_values // n + 4) * (1 + job.k // 8)))
    if choose:
        result = np.empty(n, np.intp)
        job.scores, job.winners = NULL, <Py_ssize_t*>address(result)
    else:
        result = np.empty(n) if coef.ndim == 1 else np.empty((n, job.k))
        job.scores = <double*>address(result)
    try:
        with nogil:
            job.intercept = <double*>take(&scratch, padded(job.k) * sizeof(double))
            for c in range(padded(job.k)):
                job.intercept[c] = given[c * step] if c < job.k else -INFINITY
            pack(&job, &scratch, n_values)
            parallel_for(score_block, &job, (n + job.block_rows - 1) // job.block_rows, n_threads)
    finally:
        release(&scratch)
    return result, not job.suspect
