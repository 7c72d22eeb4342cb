# Reads a matrix of counts as it lies, a chunk of rows at a time, and checks it on the way.
#
# A chunk's values become float64 in a buffer that stays in cache, so the loops that use them exist once for
# all types. Dense category codes become the columns of a one-hot matrix, and are then used like sparse rows.

from libc.float cimport DBL_MAX
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from runtime.arrays cimport address
from runtime.scratch cimport Scratch, take
from simd.vector cimport (
    D_LANES, TILE_ROWS, real, vd, vd_le, vd_load_real, vd_lt, vd_select, vd_splat, vd_store, vl, vl_bits, vl_splat,
)

cdef enum:
    CHUNK_VALUES = 1024
    CHUNK_ROWS = 16 * TILE_ROWS

ctypedef fused whole:
    uint8_t
    int32_t
    int64_t

cdef struct Entries:
    const void* values
    const void* indices  # NULL if dense
    const void* indptr
    bint floating, wide_indices
    int itemsize
    Py_ssize_t n, d, size
    Py_ssize_t longest  # row
    double lowest, highest  # of the values that are allowed
    double threshold  # values above it count as 1 and the others as 0, unless it is negative
    const int64_t* first_columns  # of each feature's categories, and then their total; or NULL for counts

cdef struct Chunk:
    Py_ssize_t first, n_rows
    Py_ssize_t starts[CHUNK_ROWS + 1]
    double* values
    int64_t* columns  # NULL if the rows are dense counts
    int64_t* last_row  # in which each column appeared. Made when a row is first out of order.


cdef inline Py_ssize_t start_of(const Entries* e, Py_ssize_t i) noexcept nogil:
    if e.indptr == NULL:
        return i * e.d
    return (<const int64_t*>e.indptr)[i] if e.wide_indices else (<const int32_t*>e.indptr)[i]


cdef inline bint describe(Entries* e, X, reading) except -1:
    """False if a sparse X has bad offsets. `reading` is a fastml.naive_bayes._entries.Reading."""
    cdef Py_ssize_t i, length
    cdef bint sparse = hasattr(X, "indptr")
    values = X.data if sparse else X
    e.n, e.d = X.shape
    e.values, e.size, e.itemsize, e.floating = address(values), values.size, values.itemsize, values.dtype.kind == "f"
    e.lowest, e.highest = max(<double>reading.lowest, -DBL_MAX), min(<double>reading.highest, DBL_MAX)
    e.threshold = -1 if reading.threshold is None else reading.threshold
    e.first_columns = <const int64_t*>address(reading.first_columns)
    e.indices, e.indptr, e.longest = NULL, NULL, e.d
    if not sparse:
        return True
    e.indices, e.indptr, e.wide_indices, e.longest = address(X.indices), address(X.indptr), X.indptr.itemsize == 8, 0
    for i in range(e.n):
        length = start_of(e, i + 1) - start_of(e, i) if 0 <= start_of(e, i + 1) <= e.size else -1
        if length < 0:
            return False
        e.longest = max(e.longest, length)
    return start_of(e, 0) == 0


cdef inline int open_chunk(const Entries* e, Chunk* chunk, Py_ssize_t first, Scratch* scratch) except -1 nogil:
    cdef Py_ssize_t capacity = CHUNK_VALUES + e.longest * (1 if e.indptr else TILE_ROWS)
    chunk.first, chunk.n_rows, chunk.last_row = first, 0, NULL
    chunk.values = <double*>take(scratch, 8 * capacity)
    chunk.columns = <int64_t*>take(scratch, 8 * capacity) if e.indptr or e.first_columns else NULL
    return 0


cdef inline bint screen(const Entries* e, const real* source, Py_ssize_t count, double* out) noexcept nogil:
    """Converts and thresholds. Returns whether every value is allowed, which NaN never is."""
    cdef vd x, low = vd_splat(e.lowest), high = vd_splat(e.highest), threshold = vd_splat(e.threshold)
    cdef vl allowed = vl_splat(-1)
    cdef bint binary = e.threshold >= 0, rest_allowed = True
    cdef Py_ssize_t j
    for j in range(count // D_LANES):
        x = vd_load_real(source + j * D_LANES)
        allowed = allowed & vd_le(low, x) & vd_le(x, high)
        vd_store(out + j * D_LANES, vd_select(vd_lt(threshold, x), vd_splat(1), vd_splat(0)) if binary else x)
    for j in range(count - count % D_LANES, count):
        rest_allowed &= e.lowest <= source[j] <= e.highest
        out[j] = <double>(source[j] > e.threshold) if binary else source[j]
    return rest_allowed and not vl_bits(~allowed)


cdef inline void widen(const whole* source, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t j
    cdef unsigned long long bits = 0
    for j in range(count):  # only 32-bit integers convert in vectors at every level
        bits |= <unsigned long long>source[j]
        out[j] = <int32_t>source[j]
    for j in range(count if bits >> 31 else 0):
        out[j] = source[j]


cdef inline bint read_values(const Entries* e, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
    if e.floating and e.itemsize == 4:
        return screen(e, <const float*>e.values + start, count, out)
    if e.floating:
        return screen(e, <const double*>e.values + start, count, out)
    if e.itemsize == 1:
        widen(<const uint8_t*>e.values + start, count, out)
    elif e.itemsize == 4:
        widen(<const int32_t*>e.values + start, count, out)
    else:
        widen(<const int64_t*>e.values + start, count, out)
    return screen(e, <const double*>out, count, out)


cdef inline bint read_columns(const whole* source, Py_ssize_t count, Py_ssize_t d, int64_t* out) noexcept nogil:
    cdef int64_t signs = 0
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = source[j]
        signs |= out[j] | <int64_t>(<size_t>d - 1 - <size_t>out[j])
    return signs >= 0


cdef inline int has_repeats(const Entries* e, Chunk* chunk, Scratch* scratch) except -1 nogil:
    """Whether a row stores a column twice. Its parts would have to be added before the threshold."""
    cdef Py_ssize_t r, j, descents = 0, count = chunk.starts[chunk.n_rows]
    cdef const int64_t* columns = chunk.columns
    cdef bint repeated = False
    for j in range(1, count):
        descents += columns[j] <= columns[j - 1]
    for r in range(1, chunk.n_rows):  # the step from one row to the next does not count
        j = chunk.starts[r]
        descents -= 0 < j < chunk.starts[r + 1] and columns[j] <= columns[j - 1]
    if not descents:
        return False
    if chunk.last_row == NULL:
        chunk.last_row = <int64_t*>memset(take(scratch, 8 * e.d), -1, 8 * e.d)
    for r in range(chunk.n_rows):
        for j in range(chunk.starts[r], chunk.starts[r + 1]):
            repeated |= chunk.last_row[columns[j]] == chunk.first + r
            chunk.last_row[columns[j]] = chunk.first + r
    return repeated


cdef inline void encode_one_hot(const Entries* e, Chunk* chunk) noexcept nogil:
    """A feature's last column stands for every code that has none of its own."""
    cdef const int64_t* firsts = e.first_columns
    cdef Py_ssize_t r, j, d = e.d
    cdef double* values
    cdef int64_t* columns
    for r in range(chunk.n_rows):
        values, columns = chunk.values + r * d, chunk.columns + r * d
        for j in range(d):
            columns[j] = min(firsts[j] + <int32_t>min(values[j], 2147483647.0), firsts[j + 1] - 1)
            values[j] = 1


cdef inline int read_chunk(const Entries* e, Chunk* chunk, Py_ssize_t end, Scratch* scratch) except -1 nogil:
    """Moves on to the next rows before `end`. Returns whether they are valid."""
    cdef Py_ssize_t first = chunk.first + chunk.n_rows, start = start_of(e, first), n = 0, count = 0
    chunk.starts[0] = 0
    while first + n < end and n < CHUNK_ROWS and (count < CHUNK_VALUES or (n % TILE_ROWS and not e.indptr)):
        n += 1
        count = chunk.starts[n] = start_of(e, first + n) - start
    chunk.first, chunk.n_rows = first, n
    if not read_values(e, start, count, chunk.values):
        return False
    if e.indptr == NULL:
        if e.first_columns:
            encode_one_hot(e, chunk)
        return True
    if e.wide_indices:
        if not read_columns(<const int64_t*>e.indices + start, count, e.d, chunk.columns):
            return False
    elif not read_columns(<const int32_t*>e.indices + start, count, e.d, chunk.columns):
        return False
    return e.threshold < 0 or not has_repeats(e, chunk, scratch)
