/* The vector types, and the one-line operations that Cython cannot spell. No algorithm lives here.
 *
 * vf: floats   vd: doubles   vi: 32-bit integers   vl: 64-bit integers   vb: bytes.   All are VECTOR_BYTES wide.
 * Each operation has a portable form; an intrinsic replaces it only where that is faster.
 */
#ifndef FASTML_VECTOR_H
#define FASTML_VECTOR_H

#include <stdint.h>
#include <string.h>

#define OP static inline __attribute__((always_inline, unused))

#if defined(__AVX512VNNI__)
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
typedef long long x86_int __attribute__((vector_size(64)));
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
typedef long long x86_int __attribute__((vector_size(32)));
#elif defined(__SSE2__)
#define VECTOR_BYTES 16
#define X86(name) _mm_##name
typedef long long x86_int __attribute__((vector_size(16)));
#else
#define VECTOR_BYTES 16
#endif

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

enum {
    F_LANES = VECTOR_BYTES / 4,
    D_LANES = VECTOR_BYTES / 8,
    /* A tile of TILE_ROWS x TILE_VECTORS accumulators fills the register file (16 or 32 registers). */
    TILE_ROWS = 6,
#if VECTOR_BYTES == 64 || defined(__aarch64__)
    TILE_VECTORS = 4,
#else
    TILE_VECTORS = 2,
#endif
    /* vi_dot8 is exact for signed bytes within +-BYTE_RANGE and unsigned ones up to 2 BYTE_RANGE + 1. */
#if VECTOR_BYTES == 32
    BYTE_RANGE = 63,
    BYTE_TILE_ROWS = 4,
#else
    BYTE_RANGE = 127,
    BYTE_TILE_ROWS = 6,
#endif
    FAST_BYTE_DOT = VECTOR_BYTES >= 32,
#if defined(__AVX2__) || defined(__aarch64__)
    FAST_BYTE_SHUFFLE = 1,
#else
    FAST_BYTE_SHUFFLE = 0,
#endif
};

typedef float vf __attribute__((vector_size(VECTOR_BYTES)));
typedef double vd __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t vl __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t vb __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu __attribute__((vector_size(VECTOR_BYTES)));
typedef float half_vf __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef int8_t quarter_vb __attribute__((vector_size(VECTOR_BYTES / 4)));

/* V holds scalars T; comparing two gives a mask M, whose lanes are all ones or all zeros. */
#define COMMON_OPS(V, T, M)                                                                  \
    OP V V##_load(const T *p) { V v; memcpy(&v, p, sizeof v); return v; }                    \
    OP void V##_store(T *p, V v) { memcpy(p, &v, sizeof v); }                                \
    OP V V##_splat(T x) { return x - (V){0}; }                                               \
    OP T V##_lane(V v, int lane) { return v[lane]; }                                         \
    OP M V##_lt(V a, V b) { return (M)(a < b); }                                             \
    OP M V##_le(V a, V b) { return (M)(a <= b); }                                            \
    OP M V##_eq(V a, V b) { return (M)(a == b); }                                            \
    OP V V##_select(M m, V yes, V no) { return (V)((m & (M)yes) | (~m & (M)no)); }
COMMON_OPS(vf, float, vi)
COMMON_OPS(vd, double, vl)
COMMON_OPS(vi, int32_t, vi)
COMMON_OPS(vl, int64_t, vl)
COMMON_OPS(vb, int8_t, vb)

/* Two lanes at every level, for the cells of a histogram. */
typedef double vd2 __attribute__((vector_size(16)));
typedef int64_t vl2 __attribute__((vector_size(16)));
COMMON_OPS(vd2, double, vl2)
COMMON_OPS(vl2, int64_t, vl2)
OP vl2 vd2_as_vl2(vd2 v) { return (vl2)v; }

#define LANEWISE(V, value) { V r; for (unsigned i = 0; i < sizeof r / sizeof r[0]; i++) r[i] = value; return r; }
OP vi vi_iota(void) LANEWISE(vi, i)
OP vl vl_iota(void) LANEWISE(vl, i)

OP vi vf_as_vi(vf v) { return (vi)v; }
OP vf vi_as_vf(vi v) { return (vf)v; }
OP vl vd_as_vl(vd v) { return (vl)v; }
OP vd vl_as_vd(vl v) { return (vd)v; }
OP vf vi_to_vf(vi v) { return __builtin_convertvector(v, vf); }
OP vi vf_to_vi(vf v) { return __builtin_convertvector(v, vi); }
OP vf vf_abs(vf v) { return (vf)((vi)v & INT32_MAX); }
OP vd vd_abs(vd v) { return (vd)((vl)v & INT64_MAX); }
OP void vd_store_floats(float *p, vd v) { half_vf h = __builtin_convertvector(v, half_vf); memcpy(p, &h, sizeof h); }
OP void vi_store_bytes(int8_t *p, vi v) { quarter_vb b = __builtin_convertvector(v, quarter_vb); memcpy(p, &b, sizeof b); }

/* min and max give b where either is NaN. */
#ifdef X86
OP vf vf_min(vf a, vf b) { return X86(min_ps)(a, b); }
OP vf vf_max(vf a, vf b) { return X86(max_ps)(a, b); }
OP vd vd_min(vd a, vd b) { return X86(min_pd)(a, b); }
OP vd vd_max(vd a, vd b) { return X86(max_pd)(a, b); }
OP vf vf_sqrt(vf v) { return X86(sqrt_ps)(v); }
OP vd vd_sqrt(vd v) { return X86(sqrt_pd)(v); }
#else
OP vf vf_min(vf a, vf b) { return vf_select(vf_lt(a, b), a, b); }
OP vf vf_max(vf a, vf b) { return vf_select(vf_lt(b, a), a, b); }
OP vd vd_min(vd a, vd b) { return vd_select(vd_lt(a, b), a, b); }
OP vd vd_max(vd a, vd b) { return vd_select(vd_lt(b, a), a, b); }
OP vf vf_sqrt(vf v) LANEWISE(vf, __builtin_sqrtf(v[i]))
OP vd vd_sqrt(vd v) LANEWISE(vd, __builtin_sqrt(v[i]))
#endif

/* a * b + c, rounded once where the CPU can. */
#if defined(__AVX2__)
OP vf vf_fma(vf a, vf b, vf c) { return X86(fmadd_ps)(a, b, c); }
OP vd vd_fma(vd a, vd b, vd c) { return X86(fmadd_pd)(a, b, c); }
#elif defined(__aarch64__)
OP vf vf_fma(vf a, vf b, vf c) { return (vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b); }
OP vd vd_fma(vd a, vd b, vd c) { return (vd)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b); }
#else
OP vf vf_fma(vf a, vf b, vf c) { return a * b + c; }
OP vd vd_fma(vd a, vd b, vd c) { return a * b + c; }
#endif

/* bits: one bit per lane of a mask.   load_floats, load_ints: D_LANES of them, as doubles.   sum: across the lanes. */
#if VECTOR_BYTES == 64
OP unsigned vi_bits(vi m) { return _mm512_movepi32_mask((x86_int)m); }
OP unsigned vl_bits(vl m) { return _mm512_movepi64_mask((x86_int)m); }
OP vd vd_load_floats(const float *p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }
OP vd vd_load_ints(const int32_t *p) { return _mm512_cvtepi32_pd(_mm256_loadu_si256((const void *)p)); }
#elif VECTOR_BYTES == 32
OP unsigned vi_bits(vi m) { return _mm256_movemask_ps((vf)m); }
OP unsigned vl_bits(vl m) { return _mm256_movemask_pd((vd)m); }
OP vd vd_load_floats(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
OP vd vd_load_ints(const int32_t *p) { return _mm256_cvtepi32_pd(_mm_loadu_si128((const void *)p)); }
#else
#ifdef X86
OP unsigned vi_bits(vi m) { return _mm_movemask_ps((vf)m); }
OP unsigned vl_bits(vl m) { return _mm_movemask_pd((vd)m); }
#else
OP unsigned vi_bits(vi m) { return (m[0] & 1) | (m[1] & 2) | (m[2] & 4) | (m[3] & 8); }
OP unsigned vl_bits(vl m) { return (m[0] & 1) | (m[1] & 2); }
#endif
OP vd vd_load_floats(const float *p) { return (vd){p[0], p[1]}; }
OP vd vd_load_ints(const int32_t *p) { return (vd){p[0], p[1]}; }
#endif

/* to[i] = from[order[i]] for 16 bytes, where every order[i] is below 16. */
typedef uint8_t bytes16 __attribute__((vector_size(16)));
OP vl2 vl2_shuffle_bytes(vl2 from, const uint8_t *order) {
#if defined(__AVX2__)
    return (vl2)_mm_shuffle_epi8((__m128i)from, _mm_loadu_si128((const __m128i *)order));
#elif defined(__aarch64__)
    return (vl2)vqtbl1q_u8((uint8x16_t)from, vld1q_u8(order));
#else
    bytes16 to;
    for (int i = 0; i < 16; i++) to[i] = ((bytes16)from)[order[i]];
    return (vl2)to;
#endif
}

#define SUM_OP(V, T, TOTAL)                                                                  \
    OP T V##_sum(V v) {                                                                      \
        typedef T part __attribute__((vector_size(16)));                                     \
        union { V whole; part parts[VECTOR_BYTES / 16]; } u = {v};                           \
        part s = u.parts[0];                                                                 \
        for (int i = 1; i < VECTOR_BYTES / 16; i++) s += u.parts[i];                         \
        return TOTAL;                                                                        \
    }
SUM_OP(vf, float, (s[0] + s[2]) + (s[1] + s[3]))
SUM_OP(vi, int32_t, (s[0] + s[2]) + (s[1] + s[3]))
SUM_OP(vd, double, s[0] + s[1])

/* Each lane of u0, u1 holds four unsigned bytes, and of s0, s1 four signed ones: acc + u0.s0 + u1.s1. */
#if VECTOR_BYTES == 64
OP vi vi_dot4(vi acc, vi u, vi s) { return (vi)_mm512_dpbusd_epi32((x86_int)acc, (x86_int)u, (x86_int)s); }
OP vi vi_dot8(vi acc, vi u0, vi s0, vi u1, vi s1) { return vi_dot4(vi_dot4(acc, u0, s0), u1, s1); }
#elif VECTOR_BYTES == 32
OP x86_int byte_pairs(vi u, vi s) { return _mm256_maddubs_epi16((x86_int)u, (x86_int)s); }
OP vi vi_dot8(vi acc, vi u0, vi s0, vi u1, vi s1) {
    return acc + (vi)_mm256_madd_epi16(_mm256_add_epi16(byte_pairs(u0, s0), byte_pairs(u1, s1)), _mm256_set1_epi16(1));
}
#else
OP vi byte_product(vi u, vi s, int at) { return (u >> at & 255) * ((vi)((vu)s << (24 - at)) >> 24); }
OP vi vi_dot4(vi u, vi s) { return byte_product(u, s, 0) + byte_product(u, s, 8) + byte_product(u, s, 16) + byte_product(u, s, 24); }
OP vi vi_dot8(vi acc, vi u0, vi s0, vi u1, vi s1) { return acc + vi_dot4(u0, s0) + vi_dot4(u1, s1); }
#endif

/* Each lane of a and b holds two signed 16-bit integers: acc + a.b. Where it is fast, it outruns vf_fma. */
#if VECTOR_BYTES == 64
OP vi vi_dot2(vi acc, vi a, vi b) { return (vi)_mm512_dpwssd_epi32((x86_int)acc, (x86_int)a, (x86_int)b); }
#elif defined(X86)
OP vi vi_dot2(vi acc, vi a, vi b) { return (vi)((vu)acc + (vu)X86(madd_epi16)((x86_int)a, (x86_int)b)); }
#else
OP vi low_short(vi v) { return (vi)((vu)v << 16) >> 16; }
OP vi vi_dot2(vi acc, vi a, vi b) { return (vi)((vu)acc + (vu)(low_short(a) * low_short(b)) + (vu)((a >> 16) * (b >> 16))); }
#endif
#ifdef X86
enum { FAST_SHORT_DOT = 1 };
#else
enum { FAST_SHORT_DOT = 0 };
#endif

/* cpu_level: 0 baseline, 1 AVX2, 2 AVX-512, as far as the CPU and the OS go.   cpu_relax: inside a spin. */
#if defined(__x86_64__)
/* Asked directly: __builtin_cpu_supports needs a library that Microsoft's linker does not have. */
typedef struct { uint32_t a, b, c, d; } cpu_leaf;
OP cpu_leaf cpu_identify(uint32_t leaf) { cpu_leaf r; __asm__("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(0)); return r; }
OP uint32_t saved_registers(void) { uint32_t low; __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx"); return low; }
OP int all_set(uint32_t word, uint32_t bits) { return (word & bits) == bits; }
OP int cpu_level(void) {
    const uint32_t fma = 1 << 12, popcnt = 1 << 23, xgetbv = 1 << 27, avx = 1 << 28;            /* leaf 1, c */
    const uint32_t bmi = 1 << 3, avx2 = 1 << 5, bmi2 = 1 << 8;                                  /* leaf 7, b */
    const uint32_t avx512_f_dq_bw_vl = 1 << 16 | 1 << 17 | 1 << 30 | 1u << 31, vnni = 1 << 11;  /* leaf 7, b and c */
    const uint32_t ymm = 0x06, zmm = 0xe6;
    if (cpu_identify(0).a < 7 || !all_set(cpu_identify(1).c, fma | popcnt | xgetbv | avx)) return 0;
    cpu_leaf more = cpu_identify(7);
    if (!all_set(saved_registers(), ymm) || !all_set(more.b, bmi | avx2 | bmi2)) return 0;
    return 1 + (all_set(saved_registers(), zmm) && all_set(more.b, avx512_f_dq_bw_vl) && all_set(more.c, vnni));
}
OP void cpu_relax(void) { _mm_pause(); }
#else
OP int cpu_level(void) { return 0; }
OP void cpu_relax(void) { __asm__ volatile("yield"); }
#endif

#endif
