"""A CSR matrix times a dense one. A row's sums stay in registers, some vectors of columns at a time."""

from distance.tile cimport inlined_void
from fastml._native.pool cimport parallel_for
from moments.table cimport Table, describe, index_at, value_at
from runtime.arrays cimport address
from simd.vector cimport D_LANES, vd, vd_fma, vd_load, vd_splat, vd_store

cdef enum:
    TASK_WORK = 1 << 18  # multiply-adds
    WIDEST = 8  # vectors

cdef struct Job:
    Table X
    const double* right
    const double* shift
    double* out
    Py_ssize_t k, n_tasks


cdef inline inlined_void multiply_row(Job job, Py_ssize_t i, Py_ssize_t first, int n_vectors) noexcept nogil:
    cdef vd sums[WIDEST]
    cdef double spill[8 * WIDEST]
    cdef Py_ssize_t at, v
    cdef const double* row
    for v in range(n_vectors):
        sums[v] = vd_splat(0)
    for at in range(index_at(&job.X, job.X.indptr, i), index_at(&job.X, job.X.indptr, i + 1)):
        row = job.right + index_at(&job.X, job.X.indices, at) * job.k + first
        for v in range(n_vectors):
            sums[v] = vd_fma(vd_splat(value_at(&job.X, at)), vd_load(row + v * D_LANES), sums[v])
    for v in range(n_vectors):
        vd_store(spill + v * D_LANES, sums[v])
    for v in range(min(job.k - first, n_vectors * D_LANES)):
        job.out[i * job.k + first + v] = spill[v] - job.shift[first + v]


cdef int multiply_rows(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t i, first, left
    for i in range(job.X.n * task // job.n_tasks, job.X.n * (task + 1) // job.n_tasks):
        first = 0
        while first < job.k:
            left = (job.k - first + D_LANES - 1) // D_LANES
            if left >= WIDEST:
                multiply_row(job[0], i, first, WIDEST)
                first += WIDEST * D_LANES
            elif left >= 3:
                multiply_row(job[0], i, first, 4)
                first += 4 * D_LANES
            elif left == 2:
                multiply_row(job[0], i, first, 2)
                first = job.k
            else:
                multiply_row(job[0], i, first, 1)
                first = job.k
    return 0


def multiply(X, right, shift, out, int n_threads):
    """out = X right - shift, for a checked CSR matrix. `right` must be readable for 16 values past its end."""
    cdef Job job
    describe(&job.X, X, None, None)
    job.right, job.shift, job.out = <double*>address(right), <double*>address(shift), <double*>address(out)
    job.k = right.shape[1]
    job.n_tasks = min((len(X.data) + job.X.n) * (job.k + 8) // TASK_WORK + 1, job.X.n)
    with nogil:
        parallel_for(multiply_rows, &job, job.n_tasks, n_threads)
