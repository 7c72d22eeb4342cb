"""The scores X W' + b of a linear model, or the position of each row's largest.

X is read once, where it lies. A NaN or an infinity in a row reaches that row's scores, so nothing else has
to look for them. The offsets and indices of a CSR matrix are checked just before their use, and need not be
sorted. A row's bits do not depend on its position, on the other rows or on X's memory order.
"""

import numpy as np

from libc.math cimport INFINITY, exp, fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from distance.tile cimport PRODUCTS, tile
from fastml._native.pool cimport parallel_for
from moments.sparse_row cimport sparse_index, times_column, times_matrix, transpose_columns
from moments.table cimport Layout, Table, describe, padded, read_rows, row_address
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take
from simd.elementary cimport vd_exp
from simd.lanes cimport spread_largest
from simd.vector cimport (
    D_LANES, TILE_ROWS, TILE_VECTORS, lowest_bit, prefetch, real, vd, vd_abs, vd_eq, vd_fma, vd_lane, vd_load,
    vd_load_real, vd_lt, vd_max, vd_splat, vd_store, vd_sum, vl, vl_bits, vl_splat,
)

cdef enum:
    FEWEST_TILED = 4  # with fewer outputs, lanes run along a row; from here on, across the outputs
    BLOCK_PRODUCTS = 1 << 16
    CHUNK_VALUES = 3072  # copied at a time, where rows cannot be used in place: they stay in L1
    MOST_CHUNK_TILES = 32
    AHEAD_BYTES = 2048
    STREAMS = 4  # columns of a column-major X that are read side by side
    STREAM_ROWS = 1024  # and for how many rows
    FEWEST_BLOCKS = 8
    SPARSE_PRODUCT_COST = 4  # in dense ones
    PACKED_FROM = 2  # stored values per column that repay transposing the coefficients
    PACKED_COLUMNS = 128  # per task
    PLAIN_EXPONENT = 700  # the range of vd_exp

cpdef enum Output:
    SCORES
    WINNERS
    EXPONENTIALS  # of the scores

cdef struct Job:
    Table table
    Py_ssize_t k, block_rows, n_values
    const double* coef  # k x d
    double* packed  # for dense rows, padded rows or panels; for sparse ones, the transpose or NULL
    Py_ssize_t stride  # of that transpose
    double* intercept  # padded with -infinity
    double* scores  # n x k, or NULL
    Py_ssize_t* winners
    bint exponentiate, suspect, malformed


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
    cdef vl unusual = vl_splat(0)
    for i in range(n * step // D_LANES):
        unusual = unusual | ~vd_lt(vd_abs(vd_load(products + i * D_LANES)), vd_splat(INFINITY))
    if vl_bits(unusual):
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


cdef void exponentiate(double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i = 0
    cdef vd x
    while i < count:
        x = vd_load(values + i) if i + D_LANES <= count else vd_splat(INFINITY)
        if vl_bits(~vd_lt(vd_abs(x), vd_splat(PLAIN_EXPONENT))):
            values[i] = vd_lane(vd_exp(vd_splat(values[i])), 0) if fabs(values[i]) < PLAIN_EXPONENT else exp(values[i])
            i += 1
        else:
            vd_store(values + i, vd_exp(x))
            i += D_LANES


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


cdef inline void add_columns(
    const real* x, Py_ssize_t stride, const double* weights, int n_columns, Py_ssize_t n, double* sums
) noexcept nogil:
    """Adds every D_LANES-th column, times its weight, to the sums of n rows. They are a multiple of D_LANES."""
    cdef vd total
    cdef vd factors[STREAMS]
    cdef Py_ssize_t i, j
    for j in range(n_columns):
        factors[j] = vd_splat(weights[j * D_LANES])
    for i in range(n // D_LANES):
        total = vd_load(sums + i * D_LANES)
        for j in range(n_columns):
            total = vd_fma(vd_load_real(x + (j * stride + i) * D_LANES), factors[j], total)
        vd_store(sums + i * D_LANES, total)


cdef void dot_columns(const Job* job, const real* x, Py_ssize_t n, double* strands, double* out) noexcept nogil:
    """`dot_rows` for contiguous columns. What a lane sums there is a strand here, so the bits are the same."""
    cdef Py_ssize_t i, j, c, lane, count, d = job.table.d, stride = job.table.column_stride, step = padded(job.k)
    cdef const double* weights
    cdef double* sums
    cdef double lanes[D_LANES]
    memset(strands, 0, job.k * D_LANES * n * sizeof(double))
    for lane in range(D_LANES):
        j = lane
        while j < d:
            count = STREAMS if j + (STREAMS - 1) * D_LANES < d else 1
            for c in range(job.k):
                weights, sums = job.coef + c * d + j, strands + (c * D_LANES + lane) * n
                if count == STREAMS:
                    add_columns(x + j * stride, stride, weights, STREAMS, n, sums)
                else:
                    add_columns(x + j * stride, stride, weights, 1, n, sums)
            j += count * D_LANES
    for c in range(job.k):
        for i in range(n):
            for lane in range(D_LANES):
                lanes[lane] = strands[(c * D_LANES + lane) * n + i]
            out[i * step + c] = vd_sum(vd_load(lanes))


cdef inline bint by_columns(const Job* job) noexcept nogil:
    return job.k < FEWEST_TILED and job.table.row_stride == 1 and job.table.column_stride != 1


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


cdef inline bint is_within(
    const Job* job, const sparse_index* indices, const sparse_index* indptr, Py_ssize_t n
) noexcept nogil:
    """Whether n rows lie in order among the stored values, with their indices in range. Both loops vectorise."""
    cdef sparse_index lowest = 0, highest = 0, n_falls = 0
    cdef Py_ssize_t i
    for i in range(n):
        n_falls += indptr[i + 1] < indptr[i]
    if n_falls or indptr[0] < 0 or indptr[n] > job.n_values:
        return False
    for i in range(<Py_ssize_t>indptr[0], <Py_ssize_t>indptr[n]):
        lowest, highest = min(lowest, indices[i]), max(highest, indices[i])
    return lowest >= 0 and highest < job.table.d


cdef bint sparse_products(
    const Job* job, const real* values, const sparse_index* indices, Py_ssize_t first, Py_ssize_t n, double* out
) noexcept nogil:
    """False if the rows are malformed."""
    cdef const sparse_index* indptr = <const sparse_index*>job.table.indptr + first
    cdef Py_ssize_t i, c, at, step = padded(job.k)
    if not is_within(job, indices, indptr, n):
        return False
    for i in range(n if job.packed else 0):
        at = indptr[i]
        times_matrix(values + at, indices + at, indptr[i + 1] - at, job.packed, job.stride, job.k, out + i * step)
    for c in range(0 if job.packed else job.k):
        for i in range(n):
            at = indptr[i]
            out[i * step + c] = times_column(values + at, indices + at, indptr[i + 1] - at, job.coef + c * job.table.d)
    return True


cdef inline bint multiply_chunk(
    const Job* job, const real* values, Py_ssize_t first, Py_ssize_t n, double* spare, double* out
) noexcept nogil:
    if job.table.indptr and job.table.wide_indices:
        return sparse_products(job, values, <const int64_t*>job.table.indices, first, n, out)
    if job.table.indptr:
        return sparse_products(job, values, <const int32_t*>job.table.indices, first, n, out)
    if by_columns(job) and n >= D_LANES:
        dot_columns(job, values + first, n, spare, out)
    else:
        dense_products(job, first, n, spare, out)
    return True


cdef int score_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t n, first = block * job.block_rows, end = min(first + job.block_rows, job.table.n)
    cdef Py_ssize_t width = 0 if job.table.indptr else padded(job.table.d), step = padded(job.k)
    cdef Py_ssize_t n_tiles = min(max(4, CHUNK_VALUES // TILE_ROWS // (width + step)), <Py_ssize_t>MOST_CHUNK_TILES)
    cdef Py_ssize_t chunk = min(<Py_ssize_t>STREAM_ROWS if by_columns(job) else n_tiles * TILE_ROWS, end - first)
    cdef Py_ssize_t size = (chunk + TILE_ROWS) * step
    cdef Py_ssize_t n_spare = D_LANES * max(job.k * chunk, width) if by_columns(job) else chunk * width
    cdef bint valid = True
    cdef Scratch scratch = Scratch(NULL)
    cdef double* products = <double*>take(&scratch, (size + n_spare) * sizeof(double))
    memset(products, 0, size * sizeof(double))
    while first < end:
        n = min(chunk, end - first)
        if by_columns(job) and n > D_LANES:
            n -= n % D_LANES
        if job.table.single:
            valid = multiply_chunk(job, <const float*>job.table.values, first, n, products + size, products)
        else:
            valid = multiply_chunk(job, <const double*>job.table.values, first, n, products + size, products)
        if not valid:
            job.malformed = True
            break
        emit(job, first, n, products)
        if job.exponentiate:
            exponentiate(job.scores + first * job.k, n * job.k)
        first += n
    release(&scratch)
    return 0


cdef int transpose_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t first = block * PACKED_COLUMNS, d = job.table.d
    transpose_columns(job.coef, job.k, d, first, min(first + <Py_ssize_t>PACKED_COLUMNS, d), job.packed, job.stride)
    return 0


cdef int pack_for_sparse(Job* job, Scratch* scratch, int n_threads) except -1 nogil:
    cdef Py_ssize_t d = job.table.d
    if job.k == 1 or job.n_values < PACKED_FROM * d:
        return 0
    job.stride = padded(job.k)
    job.packed = <double*>take(scratch, d * job.stride * sizeof(double))
    n_threads = n_threads if SPARSE_PRODUCT_COST * d * job.stride > BLOCK_PRODUCTS else 1
    return parallel_for(transpose_block, job, (d + PACKED_COLUMNS - 1) // PACKED_COLUMNS, n_threads)


cdef int pack_for_dense(Job* job, Scratch* scratch) except -1 nogil:
    cdef Py_ssize_t c, j, size, v = 0, k = job.k, d = job.table.d, n_vectors = padded(k) // D_LANES
    cdef bint along_rows = k < FEWEST_TILED
    size = (k * padded(d) if along_rows else padded(k) * d) * sizeof(double)
    job.packed = <double*>memset(take(scratch, size), 0, size)
    for c in range(k if along_rows else 0):
        for j in range(d):
            job.packed[c * padded(d) + j] = job.coef[c * d + j]
    while v < n_vectors and not along_rows:
        size = panel_vectors(n_vectors - v)
        for c in range(v * D_LANES, min(k, (v + size) * D_LANES)):
            for j in range(d):
                job.packed[(v * d + j * size - v) * D_LANES + c] = job.coef[c * d + j]
        v += size
    return 0


cdef Py_ssize_t rows_per_block(const Job* job) noexcept nogil:
    cdef Py_ssize_t per_row = (job.n_values // job.table.n + 4) * (1 + job.k // 8)
    if job.table.indptr:
        return 1 + BLOCK_PRODUCTS // SPARSE_PRODUCT_COST // per_row
    if by_columns(job):  # long runs of each column, unless that leaves too few blocks to share
        return padded(max(min(<Py_ssize_t>STREAM_ROWS, job.table.n // FEWEST_BLOCKS + 1), BLOCK_PRODUCTS // per_row))
    return TILE_ROWS * max(4, BLOCK_PRODUCTS // TILE_ROWS // per_row)


cdef int run(Job* job, X, intercept, int n_threads) except -1:
    """The job has its k, its coefficients in either form, and its output. The rest is zero."""
    cdef Scratch scratch = Scratch(NULL)
    cdef Py_ssize_t c, step = intercept.size > 1
    cdef const double* given = <double*>address(intercept)
    describe(&job.table, X, None, None)
    job.n_values = X.data.size if job.table.indptr else job.table.n * job.table.d
    job.block_rows = rows_per_block(job)
    try:
        with nogil:
            job.intercept = <double*>take(&scratch, padded(job.k) * sizeof(double))
            for c in range(padded(job.k)):
                job.intercept[c] = given[c * step] if c < job.k else -INFINITY
            if not job.table.indptr:
                pack_for_dense(job, &scratch)
            elif not job.packed:
                pack_for_sparse(job, &scratch, n_threads)
            parallel_for(score_block, job, (job.table.n + job.block_rows - 1) // job.block_rows, n_threads)
    finally:
        release(&scratch)
    if job.malformed:
        raise ValueError("X is a malformed sparse matrix: an offset in indptr, or an index, is out of range.")
    return 0


def apply(X, coef, intercept, Output output, int n_threads):
    """The output, and whether X is sure to be finite. A single score wins (1) if positive.

    `coef` is (d,) or (k, d) with k > 0, and `intercept` has 1 or k values. Both are C-ordered float64.
    """
    cdef Job job
    memset(&job, 0, sizeof(job))
    n, d = X.shape
    job.k, job.coef, job.exponentiate = coef.size // d, <double*>address(coef), output == EXPONENTIALS
    if output == WINNERS:
        result = np.empty(n, np.intp)
        job.winners = <Py_ssize_t*>address(result)
    else:
        result = np.empty(n) if coef.ndim == 1 else np.empty((n, job.k))
        job.scores = <double*>address(result)
    run(&job, X, intercept, n_threads)
    return result, not job.suspect


def multiply(X, right, intercept, out, int n_threads):
    """out = X right + intercept, for a CSR matrix. Returns whether that is sure to be finite.

    `right` is C-ordered float64, and readable for a vector past its end.
    """
    cdef Job job
    memset(&job, 0, sizeof(job))
    job.k = job.stride = right.shape[1]
    job.coef, job.scores = <double*>address(right), <double*>address(out)
    job.packed = <double*>job.coef if job.k > 1 else NULL
    if out.size:
        run(&job, X, intercept, n_threads)
    return not job.suspect
