"""Copies a column-major matrix, such as a frame's, into row-major order. NumPy's copy steps value by value."""

from libc.stdint cimport uint32_t, uint64_t

from fastml._native.pool cimport parallel_for
from runtime.arrays cimport address

cdef enum:
    COLUMNS = 8  # read side by side
    BLOCK_VALUES = 1 << 14
    FEWEST_ROWS = 64  # in a block, so that whole cache lines are read

ctypedef fused word:
    uint32_t
    uint64_t

cdef struct Job:
    const void* source
    void* target
    Py_ssize_t n, d, block_rows
    bint single


cdef inline void copy_columns(
    const word* source, Py_ssize_t stride, int count, word* target, Py_ssize_t d, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(count):
            target[i * d + j] = source[j * stride + i]


cdef void copy_block(const Job* job, const word* source, word* target, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j = 0, d = job.d, stride = job.n
    while j + COLUMNS <= d:
        copy_columns(source + j * stride, stride, COLUMNS, target + j, d, n)
        j += COLUMNS
    for j in range(j, d):
        copy_columns(source + j * stride, stride, 1, target + j, d, n)


cdef int run_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t first = block * job.block_rows, n = min(job.block_rows, job.n - first)
    if job.single:
        copy_block(job, <const uint32_t*>job.source + first, <uint32_t*>job.target + first * job.d, n)
    else:
        copy_block(job, <const uint64_t*>job.source + first, <uint64_t*>job.target + first * job.d, n)
    return 0


def transpose(X, out, int n_threads):
    """out = X, for an aligned Fortran-ordered X of 4- or 8-byte values, and a C-ordered `out` like it."""
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], block_rows = max(BLOCK_VALUES // d, <Py_ssize_t>FEWEST_ROWS)
    cdef Job job = Job(address(X.T), address(out), n, d, block_rows, X.itemsize == 4)
    with nogil:
        parallel_for(run_block, &job, (n + block_rows - 1) // block_rows, n_threads)
