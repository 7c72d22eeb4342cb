# Sorts 64-bit items that hold a key in their high bits and an index in their low bits.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(unsigned long long bits)

cdef enum:
    INSERTION_ITEMS = 20
    RADIX_BITS = 11


cdef inline int bit_length(uint64_t value) noexcept nogil:
    return 64 - leading_zeros(value) if value else 0


cdef inline uint64_t ordered_bits(double value) noexcept nogil:
    """An integer that sorts as the value does."""
    cdef int64_t bits
    value += 0.0  # minus zero becomes zero
    memcpy(&bits, &value, 8)
    return <uint64_t>bits ^ (<uint64_t>(bits >> 63) | <uint64_t>1 << 63)


cdef inline void group_by_radix(uint64_t* items, uint64_t* spare, Py_ssize_t n,
                                int index_bits) noexcept nogil:
    """A stable sort by key, most significant digit first, that leaves short runs unsorted."""
    cdef uint32_t ends[(1 << RADIX_BITS) + 1]
    cdef uint64_t low = items[0], high = items[0], digit
    cdef Py_ssize_t i, n_digits, start = 0
    for i in range(n):
        low, high = min(low, items[i]), max(high, items[i])
    low = low >> index_bits << index_bits
    if (high - low) >> index_bits == 0:
        return
    cdef int shift = max(index_bits, bit_length(high - low) - min(bit_length(n), <int>RADIX_BITS))
    n_digits = ((high - low) >> shift) + 1
    memset(ends, 0, (n_digits + 1) * sizeof(uint32_t))
    for i in range(n):
        ends[((items[i] - low) >> shift) + 1] += 1
    for i in range(n_digits):
        ends[i + 1] += ends[i]
    for i in range(n):
        digit = (items[i] - low) >> shift
        spare[ends[digit]] = items[i]
        ends[digit] += 1
    memcpy(items, spare, n * sizeof(uint64_t))
    if shift > index_bits:
        for i in range(n_digits):
            if ends[i] - start > INSERTION_ITEMS:
                group_by_radix(items + start, spare, ends[i] - start, index_bits)
            start = ends[i]


cdef inline void sort_items(uint64_t* items, uint64_t* spare, Py_ssize_t n, int index_bits) noexcept nogil:
    """Sorts items that arrive in order of index. `spare` has room for n more."""
    cdef Py_ssize_t i, j
    cdef uint64_t item, top, second
    if n > INSERTION_ITEMS:
        group_by_radix(items, spare, n, index_bits)
    if n < 2:
        return
    second, top = min(items[0], items[1]), max(items[0], items[1])
    items[0] = second
    for i in range(2, n):  # an insertion sort whose first step back takes no branch
        item, top = min(items[i], top), max(items[i], top)
        j = i - 1
        while j > 0 and items[j - 1] > item:
            items[j] = items[j - 1]
            j -= 1
        items[j] = item
    items[n - 1] = top


cdef inline void pack_values(const double* values, Py_ssize_t n, uint64_t* items) noexcept nogil:
    """Items whose keys are the leading bits of values without NaN."""
    cdef int index_bits = bit_length(n)
    cdef Py_ssize_t i
    for i in range(n):
        items[i] = ordered_bits(values[i]) >> index_bits << index_bits | i


cdef inline void unpack_order(const double* values, Py_ssize_t n, uint64_t* items,
                              uint64_t* spare) noexcept nogil:
    """Turns the sorted items of pack_values into indices. Equal keys are sorted by the bits left out."""
    cdef int index_bits = bit_length(n)
    cdef uint64_t mask = (<uint64_t>1 << index_bits) - 1
    cdef Py_ssize_t i, start = 0, end
    while start < n:
        end = start + 1
        while end < n and items[end] ^ items[start] <= mask:
            end += 1
        if end - start > 1:
            for i in range(start, end):
                items[i] = (ordered_bits(values[items[i] & mask]) & mask) << index_bits | (items[i] & mask)
            sort_items(items + start, spare, end - start, index_bits)
            for i in range(start + 1, end):
                items[i] &= mask
        items[start] &= mask
        start = end


cdef inline void argsort(const double* values, Py_ssize_t n, uint64_t* order, uint64_t* spare) noexcept nogil:
    """The stable order of values without NaN."""
    pack_values(values, n, order)
    sort_items(order, spare, n, bit_length(n))
    unpack_order(values, n, order, spare)
