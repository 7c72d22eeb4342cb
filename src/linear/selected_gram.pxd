# Weighted sums of x x' over chosen coefficients, from a sample of the rows.
#
# A coefficient is a pair (output, column), where column d is the constant. The chosen ones are numbered output
# by output, in the order of their columns.

from libc.string cimport memset

from fastml._native.pool cimport checkpoint
from linear.normal_matrix cimport DEPTH, Symmetric, add_products
from linear.rows cimport Rows, stored_value
from simd.vector cimport D_LANES, count_bits, vd, vd_eq, vd_load, vd_load_floats, vd_splat, vd_store, vl_bits

cdef enum:
    SCATTER_RATIO = 4  # a row with fewer than one entry in so many is added entry by entry

cdef struct Selection:
    const Py_ssize_t* bounds  # output k has the numbers from bounds[k] up to bounds[k + 1]
    const Py_ssize_t* columns  # by number, for dense rows
    const int* numbers  # [output, column], or -1, for sparse rows
    const double* factors  # [output, row], which multiply that output's entries, or NULL
    Py_ssize_t first, stop  # the outputs in the matrix

cdef struct Entries:
    Py_ssize_t count
    Py_ssize_t* numbers
    double* values


cdef inline void gather(Rows rows, Py_ssize_t i, Selection chosen, Entries* entries) noexcept nogil:
    """The row's non-zero entries, numbered from the first output's."""
    cdef Py_ssize_t a, k, count = 0, base = chosen.bounds[chosen.first]
    cdef Py_ssize_t* numbers = entries.numbers
    cdef double* values = entries.values
    cdef const int* number_of
    cdef double x, factor
    for k in range(chosen.first, chosen.stop):
        factor = 1 if chosen.factors == NULL else chosen.factors[k * rows.n + i]
        if factor == 0:
            continue
        if rows.starts == NULL:
            for a in range(chosen.bounds[k], chosen.bounds[k + 1] - 1):
                x = stored_value(&rows, i * rows.d + chosen.columns[a])
                numbers[count], values[count] = a - base, factor * x
                count += x != 0
        else:
            number_of = chosen.numbers + k * (rows.d + 1)
            for a in range(rows.starts[i], rows.starts[i + 1]):
                numbers[count], values[count] = number_of[rows.indices[a]] - base, factor * stored_value(&rows, a)
                count += number_of[rows.indices[a]] >= 0
        numbers[count], values[count] = chosen.bounds[k + 1] - 1 - base, factor * rows.bias
        count += 1
    entries.count = count


cdef inline Py_ssize_t copy_row(const Rows* rows, Py_ssize_t i, double* out, Py_ssize_t stride) noexcept nogil:
    """A whole dense row, padded with zeros. Returns about how many of its values are not 0."""
    cdef Py_ssize_t j, d = rows.d, n_zeros = 0
    cdef vd x
    for j in range(d // D_LANES, stride // D_LANES):
        vd_store(out + j * D_LANES, vd_splat(0))
    for j in range(d // D_LANES):
        if rows.single:
            x = vd_load_floats(<const float*>rows.values + i * d + j * D_LANES)
        else:
            x = vd_load(<const double*>rows.values + i * d + j * D_LANES)
        vd_store(out + j * D_LANES, x)
        n_zeros += count_bits(vl_bits(vd_eq(x, vd_splat(0))))
    for j in range(d % D_LANES):
        out[d - 1 - j] = stored_value(rows, (i + 1) * d - 1 - j)
    out[d] = rows.bias
    return d + 1 - n_zeros


cdef inline void scatter(Symmetric* matrix, Entries entries, double weight) noexcept nogil:
    cdef Py_ssize_t a, b
    cdef double* line
    cdef double amount
    for a in range(entries.count):
        line, amount = matrix.values + entries.numbers[a] * matrix.stride, weight * entries.values[a]
        for b in range(a, entries.count):
            line[entries.numbers[b]] += amount * entries.values[b]


cdef inline int add_selected(
    Symmetric* matrix, const Rows* rows, const double* weights, Selection chosen, Entries entries
) except -1 nogil:
    """Every output's constant must be chosen. `entries` has room for one more than the matrix's size."""
    cdef Py_ssize_t a, i, depth = 0, stride = matrix.stride
    cdef bint whole = chosen.factors == NULL and rows.starts == NULL and matrix.size == rows.d + 1
    cdef double* right
    cdef vd weight
    for i in range(rows.n):
        if weights[i] != 0:
            right, weight = matrix.right + depth * stride, vd_splat(weights[i])
            if whole and SCATTER_RATIO * copy_row(rows, i, right, stride) >= matrix.size:
                entries.count = matrix.size
            else:
                gather(rows[0], i, chosen, &entries)
                if SCATTER_RATIO * entries.count >= matrix.size:
                    memset(right, 0, stride * sizeof(double))
                    for a in range(entries.count):
                        right[entries.numbers[a]] = entries.values[a]
            if SCATTER_RATIO * entries.count < matrix.size:
                scatter(matrix, entries, weights[i])
            else:
                for a in range(stride // D_LANES):
                    vd_store(matrix.left + depth * stride + a * D_LANES, weight * vd_load(right + a * D_LANES))
                depth += 1
        if depth == DEPTH or (depth and i == rows.n - 1):
            add_products(matrix, matrix.right, depth, 0)
            depth = 0
        if i & 1023 == 0:
            checkpoint()
    return 0


cdef inline double mass_of(const double* weights, const double* importance, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(n):
        total += weights[i] * importance[i]
    return total


cdef inline void thin(
    double* weights, const double* importance, Py_ssize_t n, double rate, double credit
) noexcept nogil:
    """Systematic sampling with chances of rate * weight * importance. The rows kept stand in for the others."""
    cdef Py_ssize_t i
    cdef double share
    for i in range(n):
        share = weights[i] * importance[i] * rate
        if share < 1:
            credit += share
            if credit >= 1:
                credit, weights[i] = credit - 1, weights[i] / share
            else:
                weights[i] = 0
