# A checked matrix as compiled code sees it.

from libc.stdint cimport int32_t, int64_t

from linear.rows cimport Rows
from runtime.arrays cimport address


cdef inline Rows as_rows(X, double bias, list owner) except *:
    """X is C-ordered or CSR. The result is valid for as long as `owner` lives."""
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1]
    cdef bint single = X.dtype.itemsize == 4
    if not hasattr(X, "indptr"):
        owner.append(X)
        return Rows(address(X), NULL, NULL, n, d, single, bias)
    if d >> 31:
        raise ValueError(f"X has {d} columns; this model takes fewer than 2**31.")
    parts = X.data, X.indices.astype("i4", copy=False), X.indptr.astype("i8", copy=False)
    owner.append(parts)
    return Rows(address(parts[0]), <int32_t*>address(parts[1]), <int64_t*>address(parts[2]), n, d, single, bias)
