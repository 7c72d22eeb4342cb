# The natural logarithm of a vector, good to a few units in the last place.

from simd.vector cimport vd, vd_as_vl, vd_fma, vd_splat, vl, vl_as_vd, vl_splat


cdef inline vd vd_log(vd x) noexcept nogil:
    """For positive normal x, written as 2^e m with m^2 in [1/2, 2). Then ln m = 2 artanh((m - 1) / (m + 1))."""
    cdef vd rounder = vd_splat(6755399441055744.0), one = vd_splat(1), series = vd_splat(1.0 / 21)
    cdef vl whole = (vd_as_vl(x) - vd_as_vl(vd_splat(0.7071067811865476))) >> vl_splat(52)
    cdef vd m = vl_as_vd(vd_as_vl(x) - (whole << vl_splat(52))), e = vl_as_vd(vd_as_vl(rounder) + whole) - rounder
    cdef vd s = (m - one) / (m + one)
    cdef int term
    for term in range(19, 0, -2):
        series = vd_fma(series, s * s, vd_splat(1.0 / term))
    return vd_fma(e, vd_splat(0.6931471805599453), (s + s) * series)
