# Each loss of a target y and a raw prediction r, with its first two derivatives in r, for a vector of rows.
# Terms that do not depend on r are left out. A loss with no curvature reports 1, so that a Newton step is a
# gradient step.
#
# The one exponential that a loss needs is a step of its own, `power`, and its logarithm is left to the
# caller. A loop over many rows can then keep those long chains of operations apart, so that they overlap.

from libc.math cimport INFINITY

from simd.elementary cimport vd_exp
from simd.vector cimport vd, vd_abs, vd_le, vd_lt, vd_max, vd_min, vd_select, vd_splat, vl


cdef enum:  # the same numbers as fastml._loss.Formula. Those from POISSON on need a power.
    SQUARED, ABSOLUTE, PINBALL, HUBER, POISSON, GAMMA, LOGISTIC, EXPONENTIAL, MULTINOMIAL

cdef enum:  # those of `margin_terms`, whose class labels are -1 and 1
    HINGE = MULTINOMIAL + 1
    SQUARED_HINGE, MODIFIED_HUBER, INSENSITIVE, SQUARED_INSENSITIVE


cdef struct Terms:
    vd value  # for LOGISTIC, add log1p(power)
    vd gradient
    vd hessian


cdef inline vd power(int formula, vd y, vd r) noexcept nogil:
    if formula == LOGISTIC:
        return vd_exp(-vd_abs(r))
    if formula == SQUARED_HINGE:
        return r
    if formula == GAMMA:
        r = -r
    elif formula == EXPONENTIAL:
        r = (vd_splat(1) - y - y) * r
    return vd_select(vd_lt(vd_splat(709), r), vd_splat(INFINITY), vd_exp(r))


cdef inline Terms pinball(vd y, vd r, double under, double over) noexcept nogil:
    """A unit of error costs `under` if r is below y, and `over` if above."""
    cdef vd slope = vd_select(vd_lt(y, r), vd_splat(over), vd_splat(-under))
    return Terms(slope * (r - y), slope, vd_splat(1))


cdef inline Terms huber(vd y, vd r, double delta) noexcept nogil:
    cdef vd slope = vd_max(vd_min(r - y, vd_splat(delta)), vd_splat(-delta))
    return Terms(
        slope * (r - y - vd_splat(0.5) * slope),
        slope,
        vd_select(vd_le(vd_abs(r - y), vd_splat(delta)), vd_splat(1), vd_splat(0)),
    )


cdef inline Terms logistic(vd y, vd r, vd odds) noexcept nogil:
    """log(1 + e^r) - y r, from the odds of the less likely class, which neither overflow nor cancel."""
    cdef vd one = vd_splat(1), likely = one / (one + odds), rare = odds * likely
    cdef vl positive = vd_lt(vd_splat(0), r)
    cdef vd miss = vd_select(positive, one - y, -y)
    return Terms(miss * r, miss + vd_select(positive, -rare, rare), rare * likely)


cdef inline Terms squared_hinge(vd y, vd r) noexcept nogil:
    """For y in {0, 1}, and with its true curvature, which `margin_terms` only bounds."""
    cdef vd zero = vd_splat(0), two = vd_splat(2), slope = vd_splat(1) - y - y
    cdef vd excess = vd_max(zero, vd_splat(1) + slope * r)
    return Terms(excess * excess, two * excess * slope, vd_select(vd_lt(zero, excess), two, zero))


cdef inline Terms terms(int formula, double parameter, vd y, vd r, vd power) noexcept nogil:
    """Any loss of one output."""
    if formula == LOGISTIC:
        return logistic(y, r, power)
    if formula == SQUARED:
        return Terms(vd_splat(0.5) * (r - y) * (r - y), r - y, vd_splat(1))
    if formula == ABSOLUTE:
        return pinball(y, r, 1, 1)
    if formula == PINBALL:
        return pinball(y, r, parameter, 1 - parameter)
    if formula == HUBER:
        return huber(y, r, parameter)
    if formula == POISSON:
        return Terms(power - y * r, power - y, power)
    if formula == GAMMA:
        return Terms(r + y * power, vd_splat(1) - y * power, y * power)
    if formula == SQUARED_HINGE:
        return squared_hinge(y, r)
    return Terms(power, (vd_splat(1) - y - y) * power, power)  # EXPONENTIAL, for y in {0, 1}


cdef inline Terms margin_terms(int formula, double parameter, vd y, vd r) noexcept nogil:
    """The losses from HINGE on. `parameter` is the margin that costs nothing, or the error that does not."""
    cdef vd zero = vd_splat(0), one = vd_splat(1), two = vd_splat(2), excess, slope
    if formula >= INSENSITIVE:
        excess, slope = vd_abs(r - y) - vd_splat(parameter), vd_select(vd_lt(y, r), one, -one)
    else:
        excess, slope = vd_splat(parameter) - y * r, -y
    if formula == HINGE:  # a row exactly on the margin pushes, or a perceptron could never leave 0
        return Terms(vd_max(zero, excess), vd_select(vd_le(zero, excess), slope, zero), one)
    excess = vd_max(zero, excess)
    if formula == INSENSITIVE:
        return Terms(excess, vd_select(vd_lt(zero, excess), slope, zero), one)
    cdef vd curved = vd_min(two, excess) if formula == MODIFIED_HUBER else excess
    return Terms(curved * (two * excess - curved), two * curved * slope, two)
