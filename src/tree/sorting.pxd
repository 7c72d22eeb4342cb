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
    return <uint64_t>(bits ^ (bits >> 63)) ^ (<uint64_t>(bits >= 0) << 63)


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


cdef inline void argsort(const double* values, Py_ssize_t n, uint64_t* order, uint64_t* spare) noexcept nogil:
    """The stable order of values without NaN. Bits that do not fit beside the index get a second sort."""
    cdef int index_bits = bit_length(n)
    cdef uint64_t low = ordered_bits(values[0]), high = low, one = 1, prefix, rest
    cdef uint64_t index_mask = (one << index_bits) - 1
    cdef Py_ssize_t i, start = 0, end
    for i in range(n):
        order[i] = ordered_bits(values[i])
        low, high = min(low, order[i]), max(high, order[i])
    cdef int dropped = max(0, bit_length(high - low) + index_bits - 64)
    for i in range(n):
        order[i] = (order[i] - low) >> dropped << index_bits | i
    sort_items(order, spare, n, index_bits)
    while dropped and start < n:
        prefix, end = order[start] >> index_bits, start + 1
        while end < n and order[end] >> index_bits == prefix:
            end += 1
        if end - start > 1:
            for i in range(start, end):
                rest = (ordered_bits(values[order[i] & index_mask]) - low) & ((one << dropped) - 1)
                order[i] = rest << index_bits | (order[i] & index_mask)
            sort_items(order + start, spare, end - start, index_bits)
        start = end
    for i in range(n):
        order[i] &= index_mask
