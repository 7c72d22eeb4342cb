# A stable partition of 16-bit row numbers by a test on each row's key, eight rows at a time.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from simd.vector cimport FAST_BYTE_SHUFFLE, count_bits, vl2, vl2_load, vl2_shuffle_bytes, vl2_store
from tree.columns cimport rank_t

cdef struct Picks:
    uint8_t by_mask[256][16]  # the bytes of the 16-bit lanes whose bits are set

cdef struct Listed:
    const uint8_t* goes_left  # by key

cdef struct UpTo:
    uint32_t last

cdef struct UpToOr:
    uint32_t last, also

ctypedef fused test_t:
    Listed
    UpTo
    UpToOr


cdef inline void fill_picks(Picks* picks) noexcept nogil:
    cdef int mask, lane, n
    for mask in range(256):
        n = 0
        for lane in range(8):
            picks.by_mask[mask][2 * n], picks.by_mask[mask][2 * n + 1] = 2 * lane, 2 * lane + 1
            n += mask >> lane & 1


cdef inline size_t goes_left(test_t test, uint32_t key) noexcept nogil:
    if test_t is Listed:
        return test.goes_left[key]
    elif test_t is UpTo:
        return key <= test.last
    else:
        return (key <= test.last) | (key == test.also)


cdef inline int partition_rows(uint16_t* rows, Py_ssize_t count, const rank_t* keys, test_t test, uint16_t* spare,
                               const Picks* picks) noexcept nogil:
    """Moves the rows that go left to the front, and returns their number."""
    cdef Py_ssize_t i = 0, n_left = 0, lane, row
    cdef size_t mask
    cdef vl2 eight
    while FAST_BYTE_SHUFFLE and i + 8 <= count:
        mask, eight = 0, vl2_load(<int64_t*>(rows + i))
        for lane in range(7, -1, -1):
            mask = 2 * mask + goes_left(test, keys[rows[i + lane]])
        vl2_store(<int64_t*>(rows + n_left), vl2_shuffle_bytes(eight, picks.by_mask[mask]))
        vl2_store(<int64_t*>(spare + i - n_left), vl2_shuffle_bytes(eight, picks.by_mask[255 - mask]))
        n_left += count_bits(mask)
        i += 8
    for i in range(i, count):
        row = rows[i]
        rows[n_left] = spare[i - n_left] = row
        n_left += goes_left(test, keys[row])
    memcpy(rows + n_left, spare, (count - n_left) * sizeof(uint16_t))
    return n_left
