# Vector operations for code written once over both precisions.
#
# Such code keeps its arrays aligned and typed `vec*`, so that indexing loads a vector. An argument named
# `like` only chooses the precision.

from simd.vector cimport (
    D_LANES, F_LANES, vd, vd_as_vl, vd_fma, vd_lane, vd_max, vd_splat, vf, vf_as_vi, vf_fma, vf_lane, vf_max,
    vf_splat, vi_as_vf, vi_iota, vi_lane, vi_splat, vl_as_vd, vl_iota, vl_lane, vl_splat,
)

ctypedef fused vec:
    vf
    vd

cdef enum:
    TAG_MASK = 1023  # `tagged` can tell this many positions apart, and one more


cdef inline Py_ssize_t lanes(const vec* like) noexcept nogil:
    return F_LANES if vec is vf else D_LANES


cdef inline double get(const vec* array, Py_ssize_t i) noexcept nogil:
    if vec is vf:
        return (<const float*>array)[i]
    else:
        return (<const double*>array)[i]


cdef inline void put(vec* array, Py_ssize_t i, double value) noexcept nogil:
    if vec is vf:
        (<float*>array)[i] = <float>value
    else:
        (<double*>array)[i] = value


cdef inline void copy_value(vec* array, Py_ssize_t i, const vec* source, Py_ssize_t j) noexcept nogil:
    """Bit for bit."""
    if vec is vf:
        (<float*>array)[i] = (<const float*>source)[j]
    else:
        (<double*>array)[i] = (<const double*>source)[j]


cdef inline vec splat(double value, const vec* like) noexcept nogil:
    if vec is vf:
        return vf_splat(<float>value)
    else:
        return vd_splat(value)


cdef inline vec splat_from(const vec* array, Py_ssize_t i) noexcept nogil:
    if vec is vf:
        return vf_splat((<const float*>array)[i])
    else:
        return vd_splat((<const double*>array)[i])


cdef inline vec fused_add(vec a, vec b, vec c) noexcept nogil:
    """a * b + c."""
    if vec is vf:
        return vf_fma(a, b, c)
    else:
        return vd_fma(a, b, c)


cdef inline vec larger(vec a, vec b) noexcept nogil:
    if vec is vf:
        return vf_max(a, b)
    else:
        return vd_max(a, b)


cdef inline vec tagged(vec v, Py_ssize_t index) noexcept nogil:
    """Vector `index` of an array, with each value's position in its lowest bits: a maximum finds both."""
    if vec is vf:
        return vi_as_vf(vf_as_vi(v) & vi_splat(~TAG_MASK) | (vi_iota() + vi_splat(<int>index * F_LANES)))
    else:
        return vl_as_vd(vd_as_vl(v) & vl_splat(~TAG_MASK) | (vl_iota() + vl_splat(index * D_LANES)))


cdef inline vec spread_largest(vec v) noexcept nogil:
    """The largest lane, in every lane."""
    cdef vec top = v
    cdef int lane
    if vec is vf:
        for lane in range(F_LANES):
            top = vf_max(top, vf_splat(vf_lane(v, lane)))
    else:
        for lane in range(D_LANES):
            top = vd_max(top, vd_splat(vd_lane(v, lane)))
    return top


cdef inline double largest(vec v) noexcept nogil:
    if vec is vf:
        return vf_lane(spread_largest(v), 0)
    else:
        return vd_lane(spread_largest(v), 0)


cdef inline Py_ssize_t tag_of_largest(vec v) noexcept nogil:
    if vec is vf:
        return vi_lane(vf_as_vi(spread_largest(v)), 0) & TAG_MASK
    else:
        return vl_lane(vd_as_vl(spread_largest(v)), 0) & TAG_MASK
