# The vector types of vector.h. Cython takes them for scalars and passes + - * / & | ^ ~ << >> through to C.
# Never mix a vector with a scalar or compare with < or ==: splat constants, and use lt, le and eq.
# Vectors live in locals. Memory is read and written with load and store, which need no alignment.

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t


cdef extern from "vector.h" nogil:
    ctypedef float vf
    ctypedef double vd
    ctypedef int vi
    ctypedef long long vl
    ctypedef int vb

    enum:
        VECTOR_BYTES
        F_LANES
        D_LANES
        TILE_ROWS
        TILE_VECTORS
        BYTE_RANGE
        BYTE_TILE_ROWS
        FAST_BYTE_DOT
        FAST_SHORT_DOT
        FAST_BYTE_SHUFFLE

    vf vf_load(const float* p)
    void vf_store(float* p, vf v)
    vf vf_splat(float x)
    float vf_lane(vf v, int lane)
    vi vf_lt(vf a, vf b)
    vi vf_le(vf a, vf b)
    vi vf_eq(vf a, vf b)
    vf vf_select(vi mask, vf yes, vf no)
    vf vf_min(vf a, vf b)
    vf vf_max(vf a, vf b)
    vf vf_abs(vf v)
    vf vf_sqrt(vf v)
    vf vf_fma(vf a, vf b, vf c)
    float vf_sum(vf v)
    vi vf_as_vi(vf v)
    vi vf_to_vi(vf v)

    vd vd_load(const double* p)
    void vd_store(double* p, vd v)
    vd vd_splat(double x)
    double vd_lane(vd v, int lane)
    vl vd_lt(vd a, vd b)
    vl vd_le(vd a, vd b)
    vl vd_eq(vd a, vd b)
    vd vd_select(vl mask, vd yes, vd no)
    vd vd_min(vd a, vd b)
    vd vd_max(vd a, vd b)
    vd vd_abs(vd v)
    vd vd_sqrt(vd v)
    vd vd_fma(vd a, vd b, vd c)
    double vd_sum(vd v)
    vl vd_as_vl(vd v)
    vd vd_load_floats(const float* p)
    vd vd_load_ints(const int32_t* p)
    void vd_store_floats(float* p, vd v)

    vi vi_load(const int32_t* p)
    void vi_store(int32_t* p, vi v)
    vi vi_splat(int32_t x)
    int32_t vi_lane(vi v, int lane)
    vi vi_lt(vi a, vi b)
    vi vi_le(vi a, vi b)
    vi vi_eq(vi a, vi b)
    vi vi_select(vi mask, vi yes, vi no)
    vi vi_iota()
    unsigned vi_bits(vi mask)
    vf vi_as_vf(vi v)
    vf vi_to_vf(vi v)
    int32_t vi_sum(vi v)
    void vi_store_bytes(int8_t* p, vi v)
    vi vi_dot2(vi acc, vi a, vi b)
    vi vi_dot8(vi acc, vi u0, vi s0, vi u1, vi s1)

    vl vl_load(const int64_t* p)
    void vl_store(int64_t* p, vl v)
    vl vl_splat(int64_t x)
    int64_t vl_lane(vl v, int lane)
    vl vl_lt(vl a, vl b)
    vl vl_le(vl a, vl b)
    vl vl_eq(vl a, vl b)
    vl vl_select(vl mask, vl yes, vl no)
    vl vl_iota()
    unsigned vl_bits(vl mask)
    vd vl_as_vd(vl v)

    ctypedef double vd2
    ctypedef long long vl2
    vd2 vd2_load(const double* p)
    vd2 vd2_splat(double x)
    vl2 vd2_as_vl2(vd2 v)
    vl2 vl2_load(const int64_t* p)
    void vl2_store(int64_t* p, vl2 v)
    vl2 vl2_splat(int64_t x)
    vl2 vl2_shuffle_bytes(vl2 source, const uint8_t* order)

    vb vb_load(const int8_t* p)
    void vb_store(int8_t* p, vb v)
    vb vb_splat(int8_t x)
    vb vb_lt(vb a, vb b)
    vb vb_eq(vb a, vb b)

    int lowest_bit "__builtin_ctzll"(unsigned long long bits)
    int count_bits "__builtin_popcountll"(unsigned long long bits)
    void prefetch "__builtin_prefetch"(const void* p)
    bint unlikely(bint condition)


ctypedef fused real:
    float
    double


cdef inline vd vd_load_real(const real* p) noexcept nogil:
    """D_LANES values of either precision, as doubles."""
    if real is float:
        return vd_load_floats(p)
    else:
        return vd_load(p)
