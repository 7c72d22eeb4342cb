"""One step of a three-term recurrence in a sparse matrix: Z <- a S X + b X + c Z, for blocks of columns."""

from libc.stdint cimport int32_t, int64_t

from fastml._native.pool cimport parallel_for
from simd.vector cimport D_LANES, vd, vd_fma, vd_load, vd_splat, vd_store

cdef enum:
    WIDTH = 8  # columns at a time: one cache line of each row
    BLOCK_ENTRIES = 1 << 13  # at least

BLOCK_WIDTH = WIDTH

cdef struct Step:
    Py_ssize_t n, n_columns, block_rows
    const int64_t* starts
    const int32_t* indices
    const double* values
    const double* X
    double* Z
    double a, b, c


cdef inline void step_row(const Step* job, Py_ssize_t i, Py_ssize_t column) noexcept nogil:
    cdef vd sums[WIDTH]  # of the even entries, and then of the odd ones
    cdef Py_ssize_t v, at, n_vectors = WIDTH // D_LANES, entry = job.starts[i], stop = job.starts[i + 1]
    cdef const double* X = job.X + column
    for v in range(2 * n_vectors):
        sums[v] = vd_splat(0)
    while entry + 1 < stop:
        for v in range(2 * n_vectors):
            at = job.indices[entry + v // n_vectors] * job.n_columns + v % n_vectors * D_LANES
            sums[v] = vd_fma(vd_splat(job.values[entry + v // n_vectors]), vd_load(X + at), sums[v])
        entry += 2
    if entry < stop:
        for v in range(n_vectors):
            at = job.indices[entry] * job.n_columns + v * D_LANES
            sums[v] = vd_fma(vd_splat(job.values[entry]), vd_load(X + at), sums[v])
    for v in range(n_vectors):
        at = i * job.n_columns + column + v * D_LANES
        vd_store(
            job.Z + at,
            vd_splat(job.a) * (sums[v] + sums[n_vectors + v])
            + (vd_splat(job.b) * vd_load(job.X + at) + vd_splat(job.c) * vd_load(job.Z + at)),
        )


cdef int step_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Step job = (<Step*>context)[0]
    cdef Py_ssize_t i, column
    for i in range(task * job.block_rows, min((task + 1) * job.block_rows, job.n)):
        for column in range(job.n_columns // WIDTH):
            step_row(&job, i, column * WIDTH)
    return 0


def step(
    const int64_t[::1] starts, const int32_t[::1] indices, const double[::1] values, const double[:, ::1] X,
    double[:, ::1] Z, double a, double b, double c, int n_threads,
):
    """X and Z have a multiple of BLOCK_WIDTH columns. Each thread takes one run of rows, which stays in its cache."""
    cdef Py_ssize_t n = X.shape[0], block_rows = 1 + max(n // n_threads, BLOCK_ENTRIES * n // (values.shape[0] + n))
    cdef Step job = Step(n, X.shape[1], block_rows, &starts[0], &indices[0], &values[0], &X[0, 0], &Z[0, 0], a, b, c)
    with nogil:
        parallel_for(step_task, &job, (n + block_rows - 1) // block_rows, n_threads)
