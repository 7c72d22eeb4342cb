"""Holds checked matrices for the distance kernels."""

import numpy as np
from scipy.sparse import csr_array

cimport cython
from libc.math cimport fabs, frexp, ldexp, sqrt
from libc.string cimport memcpy

from fastml._native.pool cimport parallel_for
from runtime.arrays cimport address

cdef enum:
    BLOCK = 256


cdef gather(const RowSet* rows, const Py_ssize_t[::1] positions):
    """Some rows of a CSR matrix. SciPy's indexing costs as much as a mini-batch's own work."""
    cdef Py_ssize_t i, first, count, n = positions.shape[0], size = 4 if rows.single else 8
    cdef int64_t[::1] indptr = np.zeros(n + 1, np.int64)
    for i in range(n):
        if not 0 <= positions[i] < rows.n:
            raise IndexError(f"There is no row {positions[i]} among {rows.n}.")
        indptr[i + 1] = indptr[i] + rows.indptr[positions[i] + 1] - rows.indptr[positions[i]]
    parts = np.empty(indptr[n], f"f{size}"), np.empty(indptr[n], np.int64), indptr.base
    cdef char* values = <char*>address(parts[0])
    cdef int64_t* indices = <int64_t*>address(parts[1])
    for i in range(n):
        first, count = rows.indptr[positions[i]], indptr[i + 1] - indptr[i]
        memcpy(values + indptr[i] * size, <const char*>rows.values + first * size, count * size)
        memcpy(indices + indptr[i], rows.indices + first, count * sizeof(int64_t))
    return csr_array(parts, (n, rows.d))


cdef class Rows:
    """A checked dense or CSR matrix. With `scale`, each row counts as multiplied by its entry."""

    @cython.boundscheck(False)  # takes the address of an array that may be empty
    def __cinit__(self, matrix, const double[::1] scale=None):
        cdef const float[:, ::1] floats
        cdef const double[:, ::1] doubles
        cdef const int64_t[::1] indices, indptr
        self.matrix = values = matrix
        self.view.n, self.view.d = matrix.shape
        if scale is not None:
            self.scale, self.view.scale = scale.base, &scale[0]
        if not isinstance(matrix, np.ndarray):
            values = matrix.data[None]
            indices, indptr = self.parts = [np.asarray(part, np.int64) for part in (matrix.indices, matrix.indptr)]
            self.view.indices, self.view.indptr = &indices[0], &indptr[0]
        self.view.single = values.itemsize == 4
        if self.view.single:
            floats = values
            self.view.values = &floats[0, 0]
        else:
            doubles = values
            self.view.values = &doubles[0, 0]

    def __len__(self):
        return self.view.n

    @property
    def width(self):
        return self.view.d

    @property
    def sparse(self):
        return self.view.indptr != NULL

    def take(self, index):
        """The rows at a slice or an array of positions."""
        gathered = self.sparse and not isinstance(index, slice)
        matrix = gather(&self.view, np.ascontiguousarray(index, np.intp)) if gathered else self.matrix[index]
        return Rows(matrix, None if self.scale is None else self.scale[index])

    def read(self, const Py_ssize_t[::1] positions):
        """The rows at `positions`, dense, scaled and in float64."""
        result = np.empty((positions.shape[0], self.view.d))
        cdef double[:, ::1] out = result
        cdef Py_ssize_t i
        for i in range(positions.shape[0]):
            read_row(&self.view, positions[i], &out[i, 0], 1)
        return result

    def equal_to(self, Py_ssize_t row, const Py_ssize_t[::1] positions):
        """Those of `positions` whose rows equal this one."""
        cdef double[:, ::1] pair = np.empty((2, self.view.d))
        cdef Py_ssize_t[::1] equal = np.empty(positions.shape[0], np.intp)
        cdef Py_ssize_t i, j, count = 0
        read_row(&self.view, row, &pair[0, 0], 1)
        for i in range(positions.shape[0]):
            read_row(&self.view, positions[i], &pair[1, 0], 1)
            for j in range(self.view.d):
                if pair[0, j] != pair[1, j]:
                    break
            else:
                equal[count] = positions[i]
                count += 1
        return equal.base[:count]


cdef class Frame:
    def __cinit__(self, const double[::1] origin, double unit):
        self.origin = origin.base
        self.axes = Axes(&origin[0], unit)

    @property
    def unit(self):
        return self.axes.unit


cdef struct LengthJob:
    const RowSet* rows
    double* inverse


cdef inline double sum_of_squares(
    const RowSet* rows, Py_ssize_t start, Py_ssize_t stop, double factor
) noexcept nogil:
    """In eight strands by column, so that a sparse row and its dense twin give the same bits."""
    cdef double strands[8]
    cdef double value, total = 0
    cdef Py_ssize_t s, at = start
    for s in range(8):
        strands[s] = 0
    while not rows.indptr and at + 8 <= stop:
        for s in range(8):
            value = stored(rows, at + s) * factor
            strands[s] += value * value
        at += 8
    for at in range(at, stop):
        value = stored(rows, at) * factor
        strands[(rows.indices[at] if rows.indptr else at - start) & 7] += value * value
    for s in range(8):
        total += strands[s]
    return total


cdef int invert_lengths(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef LengthJob* job = <LengthJob*>context
    cdef const RowSet* rows = job.rows
    cdef Py_ssize_t i, at, start, stop
    cdef double total, factor, largest
    cdef int exponent
    for i in range(block * BLOCK, min((block + 1) * BLOCK, rows.n)):
        start = rows.indptr[i] if rows.indptr else i * rows.d
        stop = rows.indptr[i + 1] if rows.indptr else start + rows.d
        factor, total = 1, sum_of_squares(rows, start, stop, 1)
        if not 1e-200 < total < 1e200:
            largest = 0
            for at in range(start, stop):
                largest = max(largest, fabs(stored(rows, at)))
            frexp(largest, &exponent)
            factor = ldexp(1, min(-exponent, 1000))
            total = sum_of_squares(rows, start, stop, factor)
        job.inverse[i] = min(factor / sqrt(total), 1e308) if total else 0
    return 0


def unit_rows(matrix, int n_threads):
    """The rows scaled to length 1, without a copy. A row of zeros gets scale 0."""
    cdef Rows plain = Rows(matrix)
    scale = np.empty(len(plain))
    cdef double[::1] inverse = scale
    cdef LengthJob job = LengthJob(&plain.view, &inverse[0])
    with nogil:
        parallel_for(invert_lengths, &job, (plain.view.n + BLOCK - 1) // BLOCK, n_threads)
    return Rows(matrix, scale)
