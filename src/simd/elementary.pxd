# Elementary functions of vectors, good to about one unit in the last place.
#
# Adding 1.5 * 2^(mantissa bits) rounds a number to an integer and leaves that integer in the low bits,
# from where a shift moves it into the exponent.

from simd.vector cimport (
    vd, vd_as_vl, vd_fma, vd_lt, vd_select, vd_splat, vf, vf_as_vi, vf_fma, vf_max, vf_splat, vi_as_vf,
    vi_splat, vl, vl_as_vd, vl_splat,
)


cdef extern from "vector.h":
    ctypedef unsigned int vu


cdef inline vf vf_exp2(vf x) noexcept nogil:
    """2^x for x <= 126. It never falls below 2^-100, which keeps later products clear of subnormals."""
    x = vf_max(vf_splat(-100), x)
    cdef vf rounded = x + vf_splat(12582912)
    cdef vf f = x - (rounded - vf_splat(12582912))
    cdef vf p = vf_fma(vf_splat(1.5461448e-4), f, vf_splat(1.3390867e-3))  # a Chebyshev fit on |f| <= 1/2
    p = vf_fma(p, f, vf_splat(9.618057e-3))
    p = vf_fma(p, f, vf_splat(5.550357e-2))
    p = vf_fma(p, f, vf_splat(0.24022651))
    p = vf_fma(p, f, vf_splat(0.69314718))
    p = vf_fma(p, f, vf_splat(1))
    return vi_as_vf(vf_as_vi(p) + (vf_as_vi(rounded) << vi_splat(23)))


cdef inline vd vd_exp(vd x) noexcept nogil:
    """e^x for x <= 709, and 0 below -700."""
    cdef vd rounded = vd_fma(x, vd_splat(1.4426950408889634), vd_splat(6755399441055744.0))
    cdef vd n = rounded - vd_splat(6755399441055744.0)
    cdef vd r = vd_fma(n, vd_splat(-1.9082149292705877e-10), vd_fma(n, vd_splat(-0.6931471803691238), x))
    cdef vd square = r * r
    # Taylor's series from r^2 / 2! on, with its even and odd terms in separate chains.
    cdef vd even = vd_fma(vd_splat(1.0 / 479001600), square, vd_splat(1.0 / 3628800))
    cdef vd odd = vd_fma(vd_splat(1.0 / 6227020800.0), square, vd_splat(1.0 / 39916800))
    even, odd = vd_fma(even, square, vd_splat(1.0 / 40320)), vd_fma(odd, square, vd_splat(1.0 / 362880))
    even, odd = vd_fma(even, square, vd_splat(1.0 / 720)), vd_fma(odd, square, vd_splat(1.0 / 5040))
    even, odd = vd_fma(even, square, vd_splat(1.0 / 24)), vd_fma(odd, square, vd_splat(1.0 / 120))
    even, odd = vd_fma(even, square, vd_splat(1.0 / 2)), vd_fma(odd, square, vd_splat(1.0 / 6))
    cdef vd p = vd_splat(1) + vd_fma(vd_fma(odd, r, even), square, r)
    # Unsigned, since the sum may wrap in lanes that are dropped. The lower half of each lane gains nothing.
    p = vl_as_vd(<vl>(<vu>vd_as_vl(p) + <vu>(vd_as_vl(rounded) << vl_splat(52))))
    return vd_select(vd_lt(x, vd_splat(-700)), vd_splat(0), p)


cdef inline vd vd_logistic(vd x) noexcept nogil:
    """1 / (1 + e^-x), for any x."""
    cdef vd clipped = vd_select(vd_lt(x, vd_splat(-700)), vd_splat(-700), x)
    return vd_splat(1) / (vd_splat(1) + vd_exp(-clipped))


cdef inline vd vd_log1p(vd x) noexcept nogil:
    """log(1 + x) for 0 <= x < 2^1022, to a few units in the last place.

    With 1 + x = 2^k (1 + f) and 1 + f within a factor sqrt(2) of 1, it is k log 2 + 2 atanh(f / (2 + f)).
    """
    cdef vd one = vd_splat(1), shifter = vd_splat(4503599627370496.0)  # 2^52: its low bits hold an integer
    cdef vl exponent = vd_as_vl((one + x) * vd_splat(1.4142135623730951)) & vl_splat(0x7FF0000000000000)
    cdef vd k = vl_as_vd(vd_as_vl(shifter) | exponent >> vl_splat(52)) - shifter - vd_splat(1023)
    cdef vd shrink = vl_as_vd(vl_splat(0x7FE0000000000000) - exponent)  # 2^-k
    cdef vd f = vd_fma(x, shrink, shrink - one), s = f / (vd_splat(2) + f)
    cdef vd square = s * s, fourth = square * square, even = vd_splat(2.0 / 17), odd = vd_splat(2.0 / 19)
    cdef int power
    for power in range(13, 0, -4):  # two short chains instead of one long one
        even = vd_fma(even, fourth, vd_splat(2.0 / power))
        odd = vd_fma(odd, fourth, vd_splat(2.0 / (power + 2)))
    return vd_fma(k, vd_splat(0.6931471805599453), s * vd_fma(odd, square, even))
