"""Checks the pattern of a CSR or CSC matrix in one pass."""

from libc.stdint cimport int32_t, int64_t

ctypedef fused index_t:
    int32_t
    int64_t


def is_canonical(const index_t[::1] indptr, const index_t[::1] indices, Py_ssize_t n_minor):
    """Whether the offsets cover the indices in order, and each line's indices ascend within range.

    They ascend if the only places where they do not rise are the starts of lines. That count vectorises.
    """
    cdef Py_ssize_t line, at, start, stop, n_lines = indptr.shape[0] - 1
    cdef index_t n_falls = 0
    cdef bint faulty = n_lines < 0 or indptr[0] != 0 or indptr[n_lines] != indices.shape[0]
    with nogil:
        for line in range(n_lines):
            start, stop = indptr[line], indptr[line + 1]
            if faulty or not start <= stop <= indices.shape[0]:
                faulty = True
                break
            if start < stop:
                faulty = (indices[start] < 0) | (indices[stop - 1] >= n_minor)
                n_falls -= start > 0 and indices[start - 1] >= indices[start]
        for at in range(1, indices.shape[0]):
            n_falls += indices[at - 1] >= indices[at]
    return not (faulty or n_falls)
