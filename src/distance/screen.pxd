# Cheap lower bounds on the Euclidean distance, each with a proof. All lengths are in a frame's units.
#
# Floats. With q and x rounded to float32 and their dot product summed in float32,
#
#     |q - x|^2  >=  (1 - c) (|q|^2 + |x|^2) - 2 q.x - TINY,        c = float_slack(d),
#
# and the same with 1 + c and + TINY is an upper bound: the dot product errs by at most (d + 2) u |q| |x|,
# for u = 2^-24, and the rest of c covers the few operations around it.
#
# Bytes. A row is x = step * codes + r, with small integer codes and |r| <= error. By the triangle
# inequality, |q - x| <= radius is only possible if the coded rows q', x' lie within reach + error_x of
# each other, where reach = radius + error_q. Squared and rearranged, that is
#
#     (|x'|^2 - error_x^2) / 2 - q'.x' - reach error_x  <=  (reach^2 - |q'|^2) / 2.
#
# A row too large for float32 is "wild": it is stored as zeros, with -infinity for its square, so that
# no screen rules it out.

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int8_t, int32_t, uint8_t

from fastml._native.rows cimport Axes, RowSet, doubles_of, floats_of, scale_of
from simd.vector cimport (
    BYTE_RANGE, D_LANES, F_LANES, VECTOR_BYTES, real, vd, vd_load, vd_load_real, vd_splat,
    vd_store_floats, vd_sum, vf, vf_abs, vf_fma, vf_lane, vf_load, vf_max, vf_splat, vf_sum, vf_to_vi, vi,
    vi_dot8, vi_load, vi_splat, vi_store_bytes, vi_sum,
)


cdef extern from *:
    const double TINY "1e-30"  # more than underflow can lose
    const double WILD "1e30"
    const double BYTE_SLACK "2e-6"  # 32 u: the float32 arithmetic of the byte test

# What the byte test needs beside a row's codes.
cdef struct Coding:
    float step
    float error
    float half_square  # (|x'|^2 - error^2) / 2, rounded down

# A query for the byte test. Its codes are signed; stored rows have BYTE_RANGE + 1 added to theirs.
cdef struct CodedQuery:
    Coding coding
    int32_t excess  # what that addition contributes to each dot product


cdef inline double float_slack(Py_ssize_t d) noexcept nogil:
    cdef double first_order = (d + 16) * 2.0 ** -24
    return first_order * (1 + 2 * first_order)


cdef inline double shift_values(
    const real* x, double scale, Axes axes, Py_ssize_t d, float* out
) noexcept nogil:
    cdef vd value, squares = vd_splat(0)
    cdef double single, square
    cdef Py_ssize_t j = 0
    while j + D_LANES <= d:
        value = (vd_load_real(x + j) * vd_splat(scale) - vd_load(axes.origin + j)) * vd_splat(axes.unit)
        squares = squares + value * value
        vd_store_floats(out + j, value)
        j += D_LANES
    square = vd_sum(squares)
    for j in range(j, d):
        single = (x[j] * scale - axes.origin[j]) * axes.unit
        square += single * single
        out[j] = <float>single
    if square < WILD:
        return square
    for j in range(d):
        out[j] = 0
    return -INFINITY


cdef inline double to_frame(const RowSet* rows, Py_ssize_t i, Axes axes, float* out) noexcept nogil:
    """Writes dense row i in the frame, and returns its squared length."""
    if rows.single:
        return shift_values(floats_of(rows, i), scale_of(rows, i), axes, rows.d, out)
    return shift_values(doubles_of(rows, i), scale_of(rows, i), axes, rows.d, out)


cdef inline bint is_beyond(const RowSet* A, Py_ssize_t i, const RowSet* B, Py_ssize_t j, double limit) noexcept nogil:
    """Whether float32 differences prove two float32 rows' squared distance to exceed `limit`."""
    cdef const float* a = floats_of(A, i)
    cdef const float* b = floats_of(B, j)
    cdef double a_scale = scale_of(A, i), b_scale = scale_of(B, j), square
    cdef vf acc[4]
    cdef vf gap, a_factor = vf_splat(<float>a_scale), b_factor = vf_splat(<float>-b_scale)
    cdef Py_ssize_t v, at = 0
    for v in range(4):
        acc[v] = vf_splat(0)
    while at + 4 * F_LANES <= A.d:
        for v in range(4):
            gap = vf_fma(vf_load(b + at + v * F_LANES), b_factor, vf_load(a + at + v * F_LANES) * a_factor)
            acc[v] = vf_fma(gap, gap, acc[v])
        at += 4 * F_LANES
    while at + F_LANES <= A.d:
        gap = vf_fma(vf_load(b + at), b_factor, vf_load(a + at) * a_factor)
        acc[0], at = vf_fma(gap, gap, acc[0]), at + F_LANES
    square = vf_sum((acc[0] + acc[1]) + (acc[2] + acc[3])) * (1 - float_slack(A.d)) - TINY
    if A.scale:  # scaling moves each unit row by 2 u, if the factors are normal floats
        square = square - BYTE_SLACK if min(a_scale, b_scale) > TINY else 0
    return limit < square < WILD


cdef inline Py_ssize_t coded_width(Py_ssize_t d) noexcept nogil:
    """Bytes per stored row."""
    return (d + 7) // 8 * 8


cdef inline Py_ssize_t padded_width(Py_ssize_t d) noexcept nogil:
    """Bytes per query, and floats in encode's work space: whole pairs of vectors."""
    return (d + 2 * VECTOR_BYTES - 1) // (2 * VECTOR_BYTES) * (2 * VECTOR_BYTES)


cdef inline CodedQuery encode(
    const RowSet* rows, Py_ssize_t i, Axes axes, float* work, int shift, int8_t* codes
) noexcept nogil:
    """Writes padded_width(d) codes of row i, each plus `shift`."""
    cdef Py_ssize_t j, d = rows.d, width = padded_width(d)
    cdef double square = to_frame(rows, i, axes, work), error, coded_square
    cdef vf code, rest, top = vf_splat(1e-15), errors = vf_splat(0), rounder = vf_splat(12582912.0)
    cdef vi whole, total = vi_splat(0), squares = vi_splat(0)
    cdef float step = 0, inverse
    cdef CodedQuery result
    for j in range(d, width):
        work[j] = 0
    for j in range(width // F_LANES):
        top = vf_max(vf_abs(vf_load(work + j * F_LANES)), top)
    for j in range(F_LANES):
        step = max(step, vf_lane(top, j))
    inverse, step = <float>BYTE_RANGE / step, step / <float>BYTE_RANGE
    for j in range(width // F_LANES):
        code = (vf_load(work + j * F_LANES) * vf_splat(inverse) + rounder) - rounder
        rest = vf_fma(code, vf_splat(-step), vf_load(work + j * F_LANES))
        errors = vf_fma(rest, rest, errors)
        whole = vf_to_vi(code)
        total, squares = total + whole, squares + whole * whole
        vi_store_bytes(codes + j * F_LANES, whole + vi_splat(shift))
    coded_square = <double>step * step * vi_sum(squares)
    error = sqrt(vf_sum(errors)) * (1 + float_slack(d)) + BYTE_SLACK * sqrt(coded_square) + sqrt(TINY)
    result.coding.step, result.coding.error = step, <float>error
    result.coding.half_square = <float>((1 - BYTE_SLACK) * coded_square - (1 + BYTE_SLACK) * error * error) / 2
    if square < 0:
        result.coding.half_square = -INFINITY
    result.excess = (BYTE_RANGE + 1) * vi_sum(total)
    return result


cdef inline float byte_reach(const Coding* query, double radius) noexcept nogil:
    return <float>((radius + query.error) * (1 + BYTE_SLACK))


cdef inline float byte_limit(const Coding* query, double reach) noexcept nogil:
    """The right side of the byte test."""
    cdef double error = query.error
    return <float>((reach * reach * (1 + BYTE_SLACK) - error * error) / 2 - query.half_square)


cdef inline float coded_dot(
    const CodedQuery* query, const int8_t* codes, const Coding* row, const uint8_t* row_codes, Py_ssize_t width
) noexcept nogil:
    """q'.x' for one pair. It reads padded_width bytes of the row; the query is zero beyond d."""
    cdef const int32_t* u = <const int32_t*>row_codes
    cdef const int32_t* s = <const int32_t*>codes
    cdef vi acc = vi_splat(0)
    cdef Py_ssize_t j = 0
    while j < width // 4:
        acc = vi_dot8(acc, vi_load(u + j), vi_load(s + j), vi_load(u + j + F_LANES), vi_load(s + j + F_LANES))
        j += 2 * F_LANES
    return <float>(vi_sum(acc) - query.excess) * row.step * query.coding.step
