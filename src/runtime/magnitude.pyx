"""The largest magnitude in an array, in one threaded pass that also finds NaN and infinity.

Without the sign bit, floats sort as their bits do, with infinity and then NaN last. The top 16 bits hold
the whole exponent, and every CPU level has a fast 16-bit maximum, so only those are compared.
"""

cimport cython
from libc.stdint cimport int16_t, int32_t, int64_t

from fastml._native.pool cimport parallel_for
from runtime.atomic cimport compare_and_swap, load

cdef enum:
    BLOCK_BYTES = 1 << 18
    GROUP = 32  # 16-bit pieces per step: whole floats, and enough for the compiler to vectorise

cdef union Single:
    float value
    int32_t bits

cdef union Double:
    double value
    int64_t bits

cdef struct Job:
    const int16_t* pieces
    Py_ssize_t n_pieces
    int pieces_per_value
    Py_ssize_t top


cdef int scan_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef const int16_t* pieces = job.pieces + block * (BLOCK_BYTES // 2)
    cdef Py_ssize_t size = min(<Py_ssize_t>BLOCK_BYTES // 2, job.n_pieces - block * (BLOCK_BYTES // 2))
    cdef Py_ssize_t i, lane, seen, step = job.pieces_per_value, whole = size - size % GROUP
    cdef int16_t tops[GROUP]
    cdef int16_t top = 0
    for lane in range(GROUP):
        tops[lane] = 0
    for i in range(whole // GROUP):
        for lane in range(GROUP):
            tops[lane] = max(tops[lane], <int16_t>(pieces[i * GROUP + lane] & 0x7FFF))
    for i in range(size - whole):
        tops[i] = max(tops[i], <int16_t>(pieces[whole + i] & 0x7FFF))
    for i in range(GROUP // step):
        top = max(top, tops[i * step + step - 1])  # little-endian: a value's top piece comes last
    seen = load(&job.top)
    while top > seen and not compare_and_swap(&job.top, seen, top):
        seen = load(&job.top)
    return 0


@cython.boundscheck(False)  # takes the address of an array that may be empty
def largest_magnitude(const unsigned char[::1] raw, int itemsize, int n_threads):
    """max |x| over the bytes of a float32 or float64 array, rounded down by at most 1/16 if it is normal.

    The result is infinite or NaN exactly when some value is.
    """
    cdef Job job = Job(<const int16_t*>&raw[0], raw.shape[0] // 2, itemsize // 2, 0)
    cdef Single single
    cdef Double double_
    with nogil:
        parallel_for(scan_block, &job, (raw.shape[0] + BLOCK_BYTES - 1) // BLOCK_BYTES, n_threads)
    single.bits, double_.bits = <int32_t>job.top << 16, <int64_t>job.top << 48
    return single.value if itemsize == 4 else double_.value
