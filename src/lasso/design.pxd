# The caller's matrix, read in place as the Z of quadratic.pxd: Z[i, j] = s_i (X[i, j] - mean_j), where
# s_i^2 are weights of sum 1. A sparse X is CSC. A dense one is column-major, or row-major with a list of
# the rows that count.

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastml._native.pool cimport checkpoint, parallel_for
from lasso.quadratic cimport Column
from linear.rows cimport dense_dot, sparse_dot
from simd.vector cimport D_LANES, real, vd, vd_fma, vd_load, vd_load_real, vd_splat, vd_sum

cdef enum:
    STRIP = 1024  # columns per task at most: their sums stay in the first-level cache
    CHECKPOINT_ROWS = 8192
    THREADED_ENTRIES = 100_000
    GROUP = 32  # columns that are copied together

cdef struct Design:
    const void* values
    bint single, centred
    Py_ssize_t n, p
    const Py_ssize_t* rows  # row-major
    const int32_t* indices  # sparse
    const int64_t* starts
    const double* roots  # s
    double* means
    double* norms
    int n_threads

cdef struct Pass:
    const Design* design
    const double* amounts  # one per row, or NULL to measure the means and norms
    double* out
    Py_ssize_t width


cdef inline int check_at_row(Py_ssize_t i) except -1 nogil:
    return checkpoint() if i and i % CHECKPOINT_ROWS == 0 else 0


cdef inline void record(const Design* d, Py_ssize_t j, double anchor, double offset, double square) noexcept nogil:
    """From sums about the column's first value, so that an offset costs no digits and a constant has norm 0."""
    offset = offset if d.centred else 0
    d.means[j], d.norms[j] = anchor + offset, sqrt(max(square - offset * offset, 1e-16 * square))


cdef inline int measure_rows(const Design* d, const real* X, Py_ssize_t first, Py_ssize_t width) except -1 nogil:
    cdef double anchor[STRIP]
    cdef double sums[STRIP]
    cdef double squares[STRIP]
    cdef const real* x
    cdef double weight, offset
    cdef Py_ssize_t i, j
    for j in range(width):
        anchor[j], sums[j], squares[j] = X[d.rows[0] * d.p + first + j] if d.centred else 0, 0, 0
    for i in range(d.n):
        x, weight = X + d.rows[i] * d.p + first, d.roots[i] * d.roots[i]
        for j in range(width):
            offset = x[j] - anchor[j]
            sums[j] += weight * offset
            squares[j] += weight * offset * offset
        check_at_row(i)
    for j in range(width):
        record(d, first + j, anchor[j], sums[j], squares[j])
    return 0


cdef inline void measure_column(const Design* d, const real* x, Py_ssize_t j) noexcept nogil:
    cdef double anchor = x[0] if d.centred else 0, term
    cdef vd root, terms, sums = vd_splat(0), squares = vd_splat(0)
    cdef Py_ssize_t i
    for i in range(d.n // D_LANES):
        root = vd_load(d.roots + i * D_LANES)
        terms = root * (vd_load_real(x + i * D_LANES) - vd_splat(anchor))
        sums, squares = vd_fma(root, terms, sums), vd_fma(terms, terms, squares)
    cdef double offset = vd_sum(sums), square = vd_sum(squares)
    for i in range(d.n - d.n % D_LANES, d.n):
        term = d.roots[i] * (x[i] - anchor)
        offset, square = offset + d.roots[i] * term, square + term * term
    record(d, j, anchor, offset, square)


cdef inline double centred_dot(const real* x, double mean, const double* amounts, Py_ssize_t n) noexcept nogil:
    cdef vd sums[4]
    cdef double tail = 0
    cdef Py_ssize_t v, i = 0
    for v in range(4):
        sums[v] = vd_splat(0)
    while i + 4 * D_LANES <= n:
        for v in range(4):
            sums[v] = vd_fma(vd_load_real(x + i) - vd_splat(mean), vd_load(amounts + i), sums[v])
            i += D_LANES
    for v in range(i, n):
        tail += (x[v] - mean) * amounts[v]
    return vd_sum((sums[0] + sums[1]) + (sums[2] + sums[3])) + tail


cdef inline void measure_sparse(const Design* d, const real* X, Py_ssize_t j, double n_weighted) noexcept nogil:
    cdef double weight, anchor = 0, mean = 0, square = 0, covered = 0, n_covered = 0
    cdef Py_ssize_t k
    for k in range(d.starts[j], d.starts[j + 1] if d.centred else 0):
        weight = d.roots[d.indices[k]] * d.roots[d.indices[k]]
        if weight > 0:
            anchor = anchor if n_covered else X[k]
            mean, covered, n_covered = mean + weight * (X[k] - anchor), covered + weight, n_covered + 1
    if n_covered == n_weighted:
        covered = 1
    mean += anchor * covered
    for k in range(d.starts[j], d.starts[j + 1]):
        weight = d.roots[d.indices[k]] * (X[k] - mean)
        square += weight * weight
    d.means[j], d.norms[j] = mean, sqrt(square + max(1 - covered, 0) * mean * mean)


cdef inline int correlate_rows(const Pass* job, const real* X, Py_ssize_t first, Py_ssize_t width) except -1 nogil:
    cdef const Design* d = job.design
    cdef const double* means = d.means + first
    cdef const real* x[4]
    cdef double a[4]
    cdef double sums[STRIP]
    cdef Py_ssize_t i, j, r
    memset(sums, 0, width * sizeof(double))
    for i in range(0, d.n, 4):
        for r in range(4):
            x[r], a[r] = X + d.rows[min(i + r, d.n - 1)] * d.p + first, job.amounts[i + r] if i + r < d.n else 0
        for j in range(width):
            sums[j] += (a[0] * (x[0][j] - means[j]) + a[1] * (x[1][j] - means[j])) + (
                a[2] * (x[2][j] - means[j]) + a[3] * (x[3][j] - means[j])
            )
        check_at_row(i)
    for j in range(width):
        job.out[first + j] = sums[j]
    return 0


cdef inline int pass_strip(const Pass* job, const real* X, Py_ssize_t first, Py_ssize_t width) except -1 nogil:
    cdef const Design* d = job.design
    cdef Py_ssize_t j
    if d.rows and job.amounts:
        correlate_rows(job, X, first, width)
    elif d.rows:
        measure_rows(d, X, first, width)
    elif not d.starts:
        for j in range(first, first + width):
            if job.amounts:
                job.out[j] = centred_dot(X + j * d.n, d.means[j], job.amounts, d.n)
            else:
                measure_column(d, X + j * d.n, j)
            if d.n > CHECKPOINT_ROWS:
                checkpoint()
    elif job.amounts:
        for j in range(first, first + width):
            job.out[j] = -d.means[j] * job.amounts[d.n] + sparse_dot(
                X + d.starts[j], d.indices + d.starts[j], d.starts[j + 1] - d.starts[j], job.amounts
            )
    else:
        for j in range(first, first + width):
            measure_sparse(d, X, j, job.out[0])
    return 0


cdef inline int pass_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef const Pass* job = <Pass*>context
    cdef Py_ssize_t first = task * job.width, width = min(job.width, job.design.p - first)
    if job.design.single:
        pass_strip(job, <const float*>job.design.values, first, width)
    else:
        pass_strip(job, <const double*>job.design.values, first, width)
    return 0


cdef inline int run_pass(const Design* d, const double* amounts, double* out) except -1 nogil:
    """Each column is summed by one task, in order, so the strips' width does not change a bit."""
    cdef int n_threads = d.n_threads if (d.starts[d.p] if d.starts else d.n * d.p) > THREADED_ENTRIES else 1
    cdef Py_ssize_t n_strips = ((d.p - 1) // (STRIP * n_threads) + 1) * n_threads
    cdef Pass job = Pass(d, amounts, out, (d.p - 1) // n_strips + 1)
    return parallel_for(pass_task, &job, (d.p - 1) // job.width + 1, n_threads)


cdef inline int measure(const Design* d) except -1 nogil:
    """Fills in the means and the norms."""
    cdef double n_weighted = 0
    cdef Py_ssize_t i
    for i in range(d.n):
        n_weighted += d.roots[i] > 0
    return run_pass(d, NULL, &n_weighted)


cdef inline int correlate(const Design* d, double* state, double* slopes) except -1 nogil:
    """The slopes of all columns, from a state in column form, which is overwritten."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(d.n):
        state[i] = d.roots[i] * (state[i] + state[d.n] * d.roots[i])
        total += state[i]
    state[d.n] = total
    return run_pass(d, state, slopes)


cdef inline Column outline(const Design* d, Py_ssize_t j) noexcept nogil:
    """Column j without its values. One whose mean exceeds its spread is mostly non-zero, and is made dense."""
    if not d.starts or d.means[j] * d.means[j] > d.norms[j] * d.norms[j]:
        return Column(NULL, NULL, d.n, 0)
    return Column(NULL, d.indices + d.starts[j], d.starts[j + 1] - d.starts[j], d.means[j])


cdef inline int copy_from_rows(
    const Design* d, const real* X, const Py_ssize_t* features, Column* columns, Py_ssize_t count
) except -1 nogil:
    cdef Py_ssize_t i, a, first
    cdef double mean
    cdef double* values
    for first in range(0, d.n, 16):  # few enough rows to stay cached from one column to the next
        for a in range(count):
            values, mean = <double*>columns[a].values, d.means[features[a]]
            for i in range(first, min(first + 16, d.n)):
                values[i] = d.roots[i] * (X[d.rows[i] * d.p + features[a]] - mean)
        check_at_row(first)
    return 0


cdef inline void copy_column(const Design* d, const real* X, Py_ssize_t j, Column* column) noexcept nogil:
    cdef double* values = <double*>column.values
    cdef double mean = d.means[j]
    cdef Py_ssize_t k
    if column.rows:
        for k in range(column.length):
            values[k] = d.roots[column.rows[k]] * X[d.starts[j] + k]
    elif d.starts:
        for k in range(d.n):
            values[k] = -d.roots[k] * mean
        for k in range(d.starts[j], d.starts[j + 1]):
            values[d.indices[k]] = d.roots[d.indices[k]] * (X[k] - mean)
    else:
        for k in range(d.n):
            values[k] = d.roots[k] * (X[j * d.n + k] - mean)


cdef inline int copy_as(
    const Design* d, const real* X, const Py_ssize_t* features, Column* columns, Py_ssize_t count
) except -1 nogil:
    cdef Py_ssize_t a
    if d.rows:
        return copy_from_rows(d, X, features, columns, count)
    for a in range(count):
        copy_column(d, X, features[a], columns + a)
    return 0


cdef inline int copy_columns(
    const Design* d, const Py_ssize_t* features, Column* columns, Py_ssize_t count
) except -1 nogil:
    """Fills in the values of outlined columns, and the mean that rounding leaves in a dense one."""
    cdef Py_ssize_t a
    if d.single:
        copy_as(d, <const float*>d.values, features, columns, count)
    else:
        copy_as(d, <const double*>d.values, features, columns, count)
    for a in range(count):
        if d.centred and not columns[a].rows:
            columns[a].mean = dense_dot(columns[a].values, d.roots, d.n)
    return 0
