# Counter-based random numbers: the k-th draw from a seed needs no state, so no order of work can change it.

from libc.stdint cimport int32_t, uint64_t


cdef inline uint64_t random_bits(uint64_t seed, uint64_t k) noexcept nogil:
    """The k-th output of SplitMix64 (Steele, Lea and Flood 2014)."""
    cdef uint64_t z = seed + (k + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline double random_fraction(uint64_t seed, uint64_t k) noexcept nogil:
    """Uniform on [0, 1)."""
    return <long long>(random_bits(seed, k) >> 11) * (1.0 / 9007199254740992.0)


cdef inline Py_ssize_t random_below(uint64_t seed, uint64_t k, uint64_t n) noexcept nogil:
    """Uniform on 0 .. n - 1, for n below 2^32."""
    cdef uint64_t bits = random_bits(seed, k)
    return ((bits >> 32) * n + ((bits & 0xFFFFFFFFULL) * n >> 32)) >> 32


cdef inline Py_ssize_t shuffle_step(int32_t* items, Py_ssize_t n, uint64_t seed, Py_ssize_t draw) noexcept nogil:
    """Step `draw` of a Fisher-Yates shuffle. Returns the place of its pick. Draws 0 and 1 seed a node's children."""
    cdef Py_ssize_t pick = draw + random_below(seed, draw + 2, n - draw)
    items[draw], items[pick] = items[pick], items[draw]
    return pick
