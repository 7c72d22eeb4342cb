# Lower bounds on all n x n distances, in 16 bits each.
#
# Distances are scaled so that a typical one is near 2^-30. A code is then bits 13 to 28 of the float32: 6 of its
# exponent and 10 of its mantissa, which cover 2^-63 to 2. Cutting off the rest rounds down. Only distances below
# the least code are overstated, by at most LEAST.
#
#     words[(panel * n_padded + row) * WORDS + j]   from `row` to candidates j (low half) and WORDS + j of the panel

from libc.stdint cimport int32_t, uint16_t

from simd.vector cimport F_LANES, vf, vf_as_vi, vf_load, vf_max, vf_min, vf_splat, vi, vi_as_vf, vi_splat, vi_store

cdef enum:
    PANEL = 32
    WORDS = 16
    EXPONENT_BASE = 0x20000000
    CODE_BITS = 0x1FFFE000


cdef extern from *:
    const float LEAST "0x1p-63f"


cdef inline vi code_bits(const float* distances) noexcept nogil:
    return vf_as_vi(vf_min(vf_max(vf_load(distances), vf_splat(LEAST)), vf_splat(1))) & vi_splat(CODE_BITS)


cdef inline void encode(const float* distances, int32_t* words) noexcept nogil:
    """PANEL scaled distances. A negative one, or NaN, gets the least code."""
    cdef Py_ssize_t v
    for v in range(WORDS // F_LANES):
        vi_store(
            words + v * F_LANES,
            code_bits(distances + v * F_LANES) >> vi_splat(13)
            | code_bits(distances + WORDS + v * F_LANES) << vi_splat(3),
        )


cdef inline vf decode(vi words, bint high) noexcept nogil:
    words = words >> vi_splat(3) if high else words << vi_splat(13)
    return vi_as_vf(words & vi_splat(CODE_BITS) | vi_splat(EXPONENT_BASE))


cdef inline Py_ssize_t half_of(Py_ssize_t lane) noexcept nogil:
    """Where a candidate's code lies among a row's, on a little-endian CPU."""
    return 2 * (lane % WORDS) + lane // WORDS


cdef inline float decode_one(uint16_t code) noexcept nogil:
    cdef int32_t bits = <int32_t>code << 13 | EXPONENT_BASE
    return (<float*>&bits)[0]
