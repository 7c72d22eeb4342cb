"""Checks the pattern of a CSR or CSC matrix in one pass."""

from libc.stdint cimport int32_t, int64_t

ctypedef fused index_t:
    int32_t
    int64_t


def is_canonical(const index_t[::1] indptr, const index_t[::1] indices, Py_ssize_t n_minor):
    """Whether the offsets cover the indices in order, and each line's indices ascend within range."""
    cdef Py_ssize_t line, at, start, stop, n_lines = indptr.shape[0] - 1
    cdef bint faulty = n_lines < 0 or indptr[0] != 0 or indptr[n_lines] != indices.shape[0]
    with nogil:
        for line in range(n_lines):
            start, stop = indptr[line], indptr[line + 1]
            faulty |= not start <= stop <= indices.shape[0]
            if faulty:
                break
            if start < stop:
                faulty = indices[start] < 0 or indices[stop - 1] >= n_minor
            for at in range(start + 1, stop):
                faulty |= indices[at - 1] >= indices[at]
    return not faulty
