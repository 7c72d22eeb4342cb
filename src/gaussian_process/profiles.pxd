# Covariances as functions of distance, over `count` vectors.
#
# s is the squared distance in length scales. With `slope`, a radial profile also writes -2 dk/ds there:
# times a column's share of s, that is the derivative by the logarithm of the column's length scale.

from libc.math cimport M_PI, pow

from simd.elementary cimport vd_exp, vd_log1p
from simd.vector cimport (
    D_LANES, vd, vd_abs, vd_eq, vd_fma, vd_lt, vd_min, vd_select, vd_splat, vd_sqrt, vl, vl_bits,
)


cdef inline void squared_exponential(const vd* s, Py_ssize_t count, vd* value, vd* slope) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(count):
        value[v] = vd_exp(s[v] * vd_splat(-0.5))
        if slope:
            slope[v] = value[v]


cdef inline void matern(const vd* s, Py_ssize_t count, int twice_nu, vd* value, vd* slope) noexcept nogil:
    """The closed forms, for 2 nu = 1, 3 or 5."""
    cdef vd r, decay, one = vd_splat(1), zero = vd_splat(0)
    cdef vd linear = vd_splat(twice_nu > 1), quadratic = vd_splat(1.0 / 3 if twice_nu == 5 else 0)
    cdef Py_ssize_t v
    for v in range(count):  # apart from the exponentials, so that the long roots overlap
        value[v] = vd_sqrt(s[v] * vd_splat(twice_nu))
    for v in range(count):
        r = value[v]
        decay = vd_exp(-r)
        value[v] = vd_fma(vd_fma(quadratic, r, linear), r, one) * decay
        if slope and twice_nu == 1:
            slope[v] = vd_select(vd_eq(r, zero), zero, decay / r)
        elif slope:
            slope[v] = decay * (vd_splat(3) if twice_nu == 3 else (one + r) * vd_splat(5.0 / 3))


cdef inline void gaussian_mixture(
    const vd* s, Py_ssize_t count, const double* terms, Py_ssize_t n_terms, vd* value, vd* slope
) noexcept nogil:
    """The sum of weight * e^(-rate s), and 1 at s = 0. `terms` holds pairs (rate, weight) by rising rate."""
    cdef vd total, derivative, exponent, term, zero = vd_splat(0)
    cdef vl counts
    cdef Py_ssize_t v, t
    for v in range(count):
        total = derivative = zero
        for t in range(n_terms):
            exponent = s[v] * vd_splat(-terms[2 * t])
            counts = vd_lt(vd_splat(-45), exponent) & vd_lt(exponent, zero)
            if not vl_bits(counts):
                break
            term = vd_select(counts, vd_exp(exponent) * vd_splat(terms[2 * t + 1]), zero)
            total = total + term
            derivative = vd_fma(term, vd_splat(2 * terms[2 * t]), derivative)
        value[v] = vd_select(vd_eq(s[v], zero), vd_splat(1), total)
        if slope:
            slope[v] = vd_select(vd_eq(s[v], zero), zero, derivative)


cdef inline void rational_quadratic(
    const vd* s, Py_ssize_t count, double alpha, vd* value, vd* slope, vd* by_alpha
) noexcept nogil:
    cdef vd excess, rate = vd_splat(0.5 / alpha), limit = vd_splat(1e300)
    cdef Py_ssize_t v
    for v in range(count):
        by_alpha[v] = vd_log1p(vd_min(s[v] * rate, limit)) * vd_splat(-alpha)
    for v in range(count):
        value[v] = vd_exp(by_alpha[v])
        if slope:
            excess = s[v] * rate
            slope[v] = value[v] / (vd_splat(1) + excess)
            by_alpha[v] = vd_fma(by_alpha[v], value[v], slope[v] * s[v] * vd_splat(0.5))


cdef inline vd sine_of_half_turns(vd x) noexcept nogil:
    """sin(pi x) for |x| <= 1/2, by Taylor's series."""
    cdef vd angle = x * vd_splat(M_PI), square = angle * angle, series = vd_splat(0)
    cdef double coefficient = 1 / 51090942171709440000.0  # 1 / 21!
    cdef int power
    for power in range(21, 1, -2):
        series = vd_fma(series, square, vd_splat(coefficient))
        coefficient *= -power * (power - 1)
    return vd_fma(series * square, angle, angle)


cdef inline void periodic(
    const vd* squares, Py_ssize_t count, double length, double period, vd* value, vd* by_length, vd* by_period
) noexcept nogil:
    """From unscaled squares. Whole periods are taken off exactly, before the product with pi."""
    cdef vd turns, part, sine, rounder = vd_splat(4503599627370496.0), rate = vd_splat(-2 / (length * length))
    cdef Py_ssize_t v
    for v in range(count):
        turns = vd_min(vd_sqrt(squares[v]) / vd_splat(period), rounder)
        part = turns - ((turns + rounder) - rounder)
        sine = sine_of_half_turns(part)
        value[v] = rate * sine * sine
        if by_length:
            by_period[v] = rate * vd_splat(-2 * M_PI) * turns * sine * sine_of_half_turns(vd_splat(0.5) - vd_abs(part))
    for v in range(count):
        part = value[v]
        value[v] = vd_exp(part)
        if by_length:
            by_length[v], by_period[v] = vd_splat(-2) * part * value[v], by_period[v] * value[v]


cdef inline void raise_to(const vd* base, Py_ssize_t count, double exponent, vd* value, vd* slope) noexcept nogil:
    """`slope` is the derivative by the base. Where a base of 0 would make it infinite, it is 0."""
    cdef vd lower
    cdef double x
    cdef Py_ssize_t v
    if 1 <= exponent <= 16 and exponent == <int>exponent:
        for v in range(count):
            lower = vd_splat(1)
            for _ in range(<int>exponent - 1):
                lower = lower * base[v]
            value[v], slope[v] = lower * base[v], lower * vd_splat(exponent)
        return
    for v in range(count * D_LANES):
        x = (<const double*>base)[v]
        (<double*>value)[v] = pow(x, exponent)
        (<double*>slope)[v] = exponent * (<double*>value)[v] / x if x else 0
