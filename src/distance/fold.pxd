# Distances by direct differences in float64, from one row to GROUP rows that lie side by side:
#
#     columns[j * stride + lane] = feature j of row `lane`
#
# A metric folds one term over the features, or divides one such fold by another. Results are "reduced":
# SQUARED is left without its root, and MISMATCHES undivided. NaN becomes infinity.

from libc.math cimport INFINITY, floor

from distance.exact cimport STRANDS
from fastml._native.rows cimport RowSet, read_row
from simd.elementary cimport vd_exp
from simd.logarithm cimport vd_log
from simd.vector cimport (
    D_LANES, real, vd, vd_abs, vd_eq, vd_fma, vd_lane, vd_le, vd_load, vd_load_real, vd_lt, vd_max, vd_min,
    vd_select, vd_splat, vd_store, vl_bits, vl_eq, vl_iota, vl_splat,
)

cdef enum:
    GROUP = 16


cdef extern from *:
    enum:
        GROUP_VECTORS "(16 / D_LANES)"

# In the order of fastml._distance.metrics.Kind.
cdef enum:
    SQUARED, MANHATTAN, CHEBYSHEV, MINKOWSKI, MISMATCHES, JACCARD, NAN_SQUARED, CANBERRA, BRAY_CURTIS
    CHI_SQUARED, PRODUCT

cdef struct Metric:
    int kind
    double p

# The terms. Each is a type, so that the loop in `fold` is compiled for it.
cdef struct Square:
    char unused
cdef struct FusedSquare:  # faster, but not the bits of exact.pxd
    char unused
cdef struct Absolute:
    char unused
cdef struct Largest:
    char unused
cdef struct Unequal:
    char unused
cdef struct EitherSet:
    char unused
cdef struct PresentSquare:
    char unused
cdef struct BothPresent:
    char unused
cdef struct Relative:
    char unused
cdef struct RelativeSquare:
    char unused
cdef struct AbsoluteSum:
    char unused

ctypedef fused Term:
    Square
    FusedSquare
    Absolute
    Largest
    Unequal
    EitherSet
    PresentSquare
    BothPresent
    Relative
    RelativeSquare
    AbsoluteSum


cdef inline vd add_term(Term* term, vd acc, vd a, vd b) noexcept nogil:
    cdef vd gap = a - b, zero = vd_splat(0), one = vd_splat(1)
    if Term is Square:
        return acc + gap * gap
    elif Term is FusedSquare:
        return vd_fma(gap, gap, acc)
    elif Term is Absolute:
        return acc + vd_abs(gap)
    elif Term is Largest:
        return vd_max(acc, vd_abs(gap))
    elif Term is Unequal:
        return acc + vd_select(vd_eq(a, b), zero, one)
    elif Term is EitherSet:  # on zeros and ones
        return acc + vd_max(a, b)
    elif Term is PresentSquare:
        return acc + vd_max(gap * gap, zero)
    elif Term is BothPresent:
        return acc + vd_select(vd_eq(gap, gap), one, zero)
    elif Term is Relative:
        return acc + vd_max(vd_abs(gap) / (vd_abs(a) + vd_abs(b)), zero)
    elif Term is RelativeSquare:
        return acc + vd_max(gap * gap / (a + b), zero)
    else:
        return acc + vd_abs(a + b)


cdef inline void fold(
    Term* term, const double* row, const real* columns, Py_ssize_t stride, Py_ssize_t d, Py_ssize_t step, vd* out
) noexcept nogil:
    """Folds features 0, step, 2 step, ... below d."""
    cdef vd acc[GROUP_VECTORS]
    cdef Py_ssize_t v, j = 0
    for v in range(GROUP_VECTORS):
        acc[v] = vd_splat(0)
    while j < d:
        for v in range(GROUP_VECTORS):
            acc[v] = add_term(term, acc[v], vd_splat(row[j]), vd_load_real(columns + j * stride + v * D_LANES))
        j += step
    for v in range(GROUP_VECTORS):
        out[v] = acc[v]


cdef inline void fold_squares(
    const double* row, const real* columns, Py_ssize_t stride, Py_ssize_t d, vd* out
) noexcept nogil:
    """The bits of exact.pxd's squared distance."""
    cdef vd strand[GROUP_VECTORS]
    cdef vd total[GROUP_VECTORS]
    cdef Py_ssize_t s, v
    if d <= STRANDS:
        fold(<Square*>NULL, row, columns, stride, d, 1, out)
        return
    for v in range(GROUP_VECTORS):
        total[v] = vd_splat(0)
    for s in range(STRANDS):
        fold(<Square*>NULL, row + s, columns + s * stride, stride, d - s, STRANDS, strand)
        for v in range(GROUP_VECTORS):
            total[v] = total[v] + strand[v]
    for v in range(GROUP_VECTORS):
        out[v] = total[v]


cdef inline vd power(vd x, double p, int whole_p) noexcept nogil:
    """x^p for x >= 0. whole_p is p if that is a small integer, or else 0."""
    cdef vd result = vd_splat(1)
    if not whole_p:
        result = vd_splat(p) * vd_log(x)
        result = vd_select(vd_lt(result, vd_splat(709)), vd_exp(result), vd_splat(INFINITY))
        return vd_select(vd_eq(x, vd_splat(0)), x, result)
    while whole_p > 1:
        if whole_p & 1:
            result = result * x
        x, whole_p = x * x, whole_p >> 1
    return result * x


cdef inline void fold_powers(
    double p, const double* row, const real* columns, Py_ssize_t stride, Py_ssize_t d, vd* out
) noexcept nogil:
    """Minkowski's distance. Dividing by the largest gap first keeps every power within range."""
    cdef vd totals[GROUP_VECTORS]
    cdef vd inverse[GROUP_VECTORS]
    cdef vd gap
    cdef int whole_p = <int>p if p < 64 and p == floor(p) else 0
    cdef Py_ssize_t j, v
    fold(<Largest*>NULL, row, columns, stride, d, 1, out)
    for v in range(GROUP_VECTORS):
        totals[v], inverse[v] = vd_splat(0), vd_splat(1) / vd_max(out[v], vd_splat(1e-300))
    for j in range(d):
        for v in range(GROUP_VECTORS):
            gap = vd_abs(vd_splat(row[j]) - vd_load_real(columns + j * stride + v * D_LANES))
            totals[v] = totals[v] + power(gap * inverse[v], p, whole_p)
    for v in range(GROUP_VECTORS):
        out[v] = vd_min(vd_max(out[v], vd_splat(1e-300)) * power(totals[v], 1 / p, 0), vd_splat(INFINITY))


cdef inline void fold_norm(
    Metric metric, const double* row, const real* columns, Py_ssize_t stride, Py_ssize_t d, vd* out
) noexcept nogil:
    """The metrics that grow with each coordinate's gap, so that a box bounds them."""
    if metric.kind == SQUARED:
        fold_squares(row, columns, stride, d, out)
    elif metric.kind == MANHATTAN:
        fold(<Absolute*>NULL, row, columns, stride, d, 1, out)
    elif metric.kind == CHEBYSHEV:
        fold(<Largest*>NULL, row, columns, stride, d, 1, out)
    else:
        fold_powers(metric.p, row, columns, stride, d, out)


cdef inline void fold_metric(
    Metric metric, const double* row, const double* panel, Py_ssize_t d, vd* out
) noexcept nogil:
    cdef vd divisor[GROUP_VECTORS]
    cdef vd undefined = vd_splat(0)
    cdef Py_ssize_t v
    if metric.kind <= MINKOWSKI:
        fold_norm(metric, row, panel, GROUP, d, out)
    elif metric.kind == MISMATCHES:
        fold(<Unequal*>NULL, row, panel, GROUP, d, 1, out)
    elif metric.kind == CANBERRA:
        fold(<Relative*>NULL, row, panel, GROUP, d, 1, out)
    elif metric.kind == CHI_SQUARED:
        fold(<RelativeSquare*>NULL, row, panel, GROUP, d, 1, out)
    else:
        if metric.kind == NAN_SQUARED:
            fold(<PresentSquare*>NULL, row, panel, GROUP, d, 1, out)
            fold(<BothPresent*>NULL, row, panel, GROUP, d, 1, divisor)
            undefined = vd_splat(INFINITY)
        else:
            fold(<Absolute*>NULL, row, panel, GROUP, d, 1, out)
            if metric.kind == JACCARD:
                fold(<EitherSet*>NULL, row, panel, GROUP, d, 1, divisor)
            else:
                fold(<AbsoluteSum*>NULL, row, panel, GROUP, d, 1, divisor)
        for v in range(GROUP_VECTORS):
            if metric.kind == NAN_SQUARED:
                out[v] = out[v] * vd_splat(d)
            out[v] = vd_select(vd_eq(out[v] + divisor[v], vd_splat(0)), undefined, out[v] / divisor[v])


cdef inline Py_ssize_t pack_group(
    const RowSet* rows, const Py_ssize_t* order, Py_ssize_t first, double* panel
) noexcept nogil:
    """Lays up to GROUP rows side by side, repeating the last to fill the panel. Returns how many."""
    cdef Py_ssize_t lane, at
    for lane in range(GROUP):
        at = min(first + lane, rows.n - 1)
        read_row(rows, order[at] if order else at, panel + lane, GROUP)
    return min(<Py_ssize_t>GROUP, rows.n - first)


cdef inline void mark_directionless(
    const RowSet* A, Py_ssize_t i, const RowSet* B, Py_ssize_t first, Py_ssize_t count, double* values
) noexcept nogil:
    """Applies exact.pxd's rule for rows of zeros among unit rows."""
    cdef Py_ssize_t lane
    for lane in range(count if A.scale else 0):
        if A.scale[i] == 0 or B.scale[first + lane] == 0:
            values[lane] = 2


cdef inline void store_group(const vd* vectors, double* values) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(GROUP_VECTORS):
        vd_store(values + v * D_LANES, vectors[v])


cdef inline double least_of_group(const vd* vectors) noexcept nogil:
    cdef vd least = vectors[0]
    cdef double result
    cdef Py_ssize_t v
    for v in range(1, GROUP_VECTORS):
        least = vd_min(least, vectors[v])
    result = vd_lane(least, 0)
    for v in range(1, D_LANES):
        result = min(result, vd_lane(least, v))
    return result


cdef inline void strike_lane(vd* vectors, Py_ssize_t lane) noexcept nogil:
    """Sets one of the group's values to infinity."""
    cdef Py_ssize_t v
    for v in range(GROUP_VECTORS):
        vectors[v] = vd_select(vl_eq(vl_iota() + vl_splat(v * D_LANES), vl_splat(lane)), vd_splat(INFINITY), vectors[v])


cdef inline unsigned lanes_within(const double* values, double limit, Py_ssize_t count) noexcept nogil:
    """A bit for each of the first `count` values that does not exceed `limit`."""
    cdef unsigned bits = 0
    cdef Py_ssize_t v
    for v in range(GROUP_VECTORS):
        bits |= vl_bits(vd_le(vd_load(values + v * D_LANES), vd_splat(limit))) << (v * D_LANES)
    return bits & ((1u << min(count, <Py_ssize_t>GROUP)) - 1)
