# The caller's matrix where it lies, with target columns and weights beside it, and the one way to read it.

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t

from runtime.arrays cimport address
from simd.vector cimport D_LANES, prefetch, real, vd_load, vd_load_real, vd_splat, vd_store

cdef struct Table:
    const void* values
    bint single
    Py_ssize_t n, d
    Py_ssize_t row_stride, column_stride  # in values, if dense
    const void* indices  # CSR if set
    const void* indptr
    bint wide_indices
    const double* targets  # n x n_targets, read as the columns after the matrix's own
    Py_ssize_t n_targets
    const double* weights  # or NULL


cdef inline Py_ssize_t padded(Py_ssize_t n_columns) noexcept nogil:
    return (n_columns + D_LANES - 1) // D_LANES * D_LANES


cdef inline int describe(Table* table, X, targets, weights) except -1:
    """X is a checked matrix of any strides, or CSR. The others are None, or C-ordered float64 with X's rows."""
    cdef Py_buffer view
    cdef bint dense = hasattr(X, "strides")
    PyObject_GetBuffer(X if dense else X.data, &view, PyBUF_STRIDES)
    table.values, table.single, table.indices, table.indptr = view.buf, view.itemsize == 4, NULL, NULL
    if dense:
        table.row_stride, table.column_stride = view.strides[0] // view.itemsize, view.strides[1] // view.itemsize
    PyBuffer_Release(&view)
    if not dense:
        table.indices, table.indptr = address(X.indices), address(X.indptr)
        table.wide_indices, table.row_stride, table.column_stride = X.indices.itemsize == 8, 0, 0
    table.n, table.d = X.shape
    table.targets, table.n_targets = <double*>address(targets), 0 if targets is None else targets.shape[1]
    table.weights = <double*>address(weights)
    return 0


cdef inline Py_ssize_t index_at(const Table* table, const void* array, Py_ssize_t k) noexcept nogil:
    return (<const int64_t*>array)[k] if table.wide_indices else (<const int32_t*>array)[k]


cdef inline double value_at(const Table* table, Py_ssize_t k) noexcept nogil:
    return (<const float*>table.values)[k] if table.single else (<const double*>table.values)[k]


cdef inline const char* row_address(const Table* table, Py_ssize_t i) noexcept nogil:
    return <const char*>table.values + i * table.row_stride * (4 if table.single else 8)


cdef struct Layout:  # where a copy goes: column j of its row i is at `place(layout, j)[i * row_step]`
    double* values
    Py_ssize_t row_step
    Py_ssize_t vector_step


cdef inline double* place(Layout layout, size_t j) noexcept nogil:
    return layout.values + j // D_LANES * layout.vector_step + j % D_LANES


cdef inline void prefetch_column(const real* column, const Py_ssize_t* rows, Py_ssize_t n) noexcept nogil:
    """The next n values, since there may be too many columns for the hardware to follow."""
    cdef Py_ssize_t i
    for i in range((n + 7) // 8):
        prefetch(column + rows[n - 1] + 1 + 8 * i)


cdef inline void read_column(
    const real* column, Py_ssize_t stride, const Py_ssize_t* rows, Py_ssize_t n, double* out, Py_ssize_t step
) noexcept nogil:
    cdef Py_ssize_t i
    if stride == 1:
        prefetch_column(column, rows, n)
    for i in range(n):
        out[i * step] = column[rows[i] * stride]


cdef inline void read_columns(
    Table table, const real* first, const Py_ssize_t* rows, Py_ssize_t n, double* out, Py_ssize_t step
) noexcept nogil:
    """D_LANES columns at once, so that the stores are whole vectors."""
    cdef double lanes[D_LANES]
    cdef Py_ssize_t i, j
    for j in range(D_LANES if table.row_stride == 1 else 0):
        prefetch_column(first + j * table.column_stride, rows, n)
    for i in range(n):
        for j in range(D_LANES):
            lanes[j] = first[rows[i] * table.row_stride + j * table.column_stride]
        vd_store(out + i * step, vd_load(lanes))


cdef inline void read_dense(
    Table table, const real* values, const Py_ssize_t* rows, Py_ssize_t n, Layout out
) noexcept nogil:
    cdef Py_ssize_t i, j, v, whole = table.d - table.d % D_LANES
    cdef const real* row
    if table.column_stride == 1:
        for i in range(n):
            row = values + rows[i] * table.row_stride
            for v in range(whole // D_LANES):
                vd_store(out.values + i * out.row_step + v * out.vector_step, vd_load_real(row + v * D_LANES))
    else:
        for v in range(whole // D_LANES):
            j = v * D_LANES
            read_columns(table, values + j * table.column_stride, rows, n, place(out, j), out.row_step)
    for j in range(whole, table.d):
        read_column(values + j * table.column_stride, table.row_stride, rows, n, place(out, j), out.row_step)


cdef inline void read_sparse(const Table* table, const Py_ssize_t* rows, Py_ssize_t n, Layout out) noexcept nogil:
    cdef Py_ssize_t i, k, v
    for v in range(padded(table.d) // D_LANES):
        for i in range(n):
            vd_store(out.values + i * out.row_step + v * out.vector_step, vd_splat(0))
    for i in range(n):
        for k in range(index_at(table, table.indptr, rows[i]), index_at(table, table.indptr, rows[i] + 1)):
            place(out, index_at(table, table.indices, k))[i * out.row_step] = value_at(table, k)


cdef inline void read_rows(const Table* table, const Py_ssize_t* rows, Py_ssize_t n, Layout out) noexcept nogil:
    """Copies n > 0 rows and their targets, as doubles. The padding after the last column must be zero already."""
    cdef Py_ssize_t j
    if table.indptr:
        read_sparse(table, rows, n, out)
    elif table.single:
        read_dense(table[0], <const float*>table.values, rows, n, out)
    else:
        read_dense(table[0], <const double*>table.values, rows, n, out)
    for j in range(table.n_targets):
        read_column(table.targets + j, table.n_targets, rows, n, place(out, table.d + j), out.row_step)
