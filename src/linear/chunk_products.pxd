# X W and X'R for a chunk of rows that fits in the cache.
#
# W and X'R are [feature, width], and X W and R are [row, width]. The width is 1, or the number of outputs
# padded to whole vectors. Rows and features are padded to multiples of PADDING: with zeros in W, and with
# room for rubbish in the results.

from distance.tile cimport inlined_void
from linear.rows cimport Rows, add_as, dot_as, row_start
from simd.vector cimport (
    D_LANES, prefetch, real, vd, vd_fma, vd_load, vd_load_real, vd_splat, vd_store, vd_sum,
)

cdef enum:
    LINES = 4  # rows or features in hand at a time
    SPAN = 3  # vectors of outputs likewise
    PADDING = 8

cdef struct Chunk:
    Rows rows
    Py_ssize_t n_grouped  # the leading rows that go LINES at a time, whose last vectors may overrun them


cdef inline Chunk chunk_of(const Rows* rows, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    cdef Chunk chunk = Chunk(rows[0], 0)
    chunk.rows.n = count
    if rows.starts != NULL:
        chunk.rows.starts += first
    else:
        chunk.rows.values = <const char*>rows.values + first * rows.d * (4 if rows.single else 8)
        chunk.n_grouped = max(min(count, rows.n - first - 1 - D_LANES // rows.d), 0) // LINES * LINES
    return chunk


cdef inline void copy_values(const real* x, Py_ssize_t count, bint squared, double* out) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        out[k] = <double>x[k] * x[k] if squared else x[k]
    vd_store(out + count, vd_splat(0))


cdef inline Chunk copied(Chunk chunk, bint squared, double* scratch) noexcept nogil:
    """The chunk or its squares, as doubles."""
    cdef Py_ssize_t first = row_start(&chunk.rows, 0), count = row_start(&chunk.rows, chunk.rows.n) - first
    if chunk.rows.single:
        copy_values(<const float*>chunk.rows.values + first, count, squared, scratch)
    else:
        copy_values(<const double*>chunk.rows.values + first, count, squared, scratch)
    chunk.rows.values, chunk.rows.single = scratch - first, False
    return chunk


# ---- One output

cdef inline void add_dots(const Chunk* chunk, const real* values, const double* w, double* out) noexcept nogil:
    cdef Py_ssize_t i, j, r, d = chunk.rows.d
    cdef vd sums[LINES]
    for i in range(0, chunk.n_grouped, 4):
        for r in range(LINES):
            sums[r] = vd_splat(0)
        j = 0
        while j < d:
            for r in range(LINES):
                sums[r] = vd_fma(vd_load_real(values + (i + r) * d + j), vd_load(w + j), sums[r])
            j += D_LANES
        for r in range(LINES):
            out[i + r] += vd_sum(sums[r])
    for i in range(chunk.n_grouped, chunk.rows.n):
        out[i] += dot_as(&chunk.rows, values, i, w)


cdef inline void add_multiples(
    const Chunk* chunk, const real* values, const double* amounts, double* out
) noexcept nogil:
    """Meanwhile it fetches the next chunk, so that the memory bus never rests."""
    cdef Py_ssize_t i, j, r, d = chunk.rows.d
    cdef const real* upcoming
    cdef vd factors[LINES]
    cdef vd total
    for i in range(0, chunk.n_grouped, 4):
        for r in range(LINES):
            factors[r] = vd_splat(amounts[i + r])
        j, upcoming = 0, values + (chunk.rows.n + i) * d
        while j < d:
            for r in range((LINES * D_LANES * sizeof(real) + 63) // 64):
                prefetch(<const char*>(upcoming + LINES * j) + 64 * r)
            total = factors[0] * vd_load_real(values + i * d + j)
            for r in range(1, LINES):
                total = vd_fma(factors[r], vd_load_real(values + (i + r) * d + j), total)
            vd_store(out + j, vd_load(out + j) + total)
            j += D_LANES
    for i in range(chunk.n_grouped, chunk.rows.n):
        add_as(&chunk.rows, values, i, amounts[i], out)


# ---- Several outputs, from doubles

cdef inline inlined_void add_tile(
    const double** lines, Py_ssize_t along, Py_ssize_t depth, const double* right, Py_ssize_t width,
    int n_vectors, double* out,
) noexcept nogil:
    cdef vd sums[LINES * SPAN]
    cdef Py_ssize_t r, t, v
    for r in range(LINES):
        for v in range(n_vectors):
            sums[r * SPAN + v] = vd_load(out + r * width + v * D_LANES)
    for t in range(depth):
        for r in range(LINES):
            for v in range(n_vectors):
                sums[r * SPAN + v] = vd_fma(
                    vd_splat(lines[r][t * along]), vd_load(right + t * width + v * D_LANES), sums[r * SPAN + v]
                )
    for r in range(LINES):
        for v in range(n_vectors):
            vd_store(out + r * width + v * D_LANES, sums[r * SPAN + v])


cdef inline void add_dense_product(
    const double* left, Py_ssize_t n_lines, Py_ssize_t across, Py_ssize_t depth, Py_ssize_t along,
    const double* right, Py_ssize_t width, double* out,
) noexcept nogil:
    """out[r] += sum_t left[r * across + t * along] right[t]"""
    cdef const double* lines[LINES]
    cdef Py_ssize_t first, r, k, n_vectors
    for first in range(0, n_lines, 4):
        for r in range(LINES):
            lines[r] = left + min(first + r, n_lines - 1) * across
        k = 0
        while k < width:
            n_vectors = (width - k) // D_LANES
            if n_vectors == 1:
                add_tile(lines, along, depth, right + k, width, 1, out + first * width + k)
            elif n_vectors == 2 or n_vectors == 4:
                n_vectors = 2
                add_tile(lines, along, depth, right + k, width, 2, out + first * width + k)
            else:
                n_vectors = SPAN
                add_tile(lines, along, depth, right + k, width, SPAN, out + first * width + k)
            k += n_vectors * D_LANES


cdef inline void add_sparse_product(
    const Rows* rows, const double* w, Py_ssize_t width, double* out
) noexcept nogil:
    cdef const double* x = <const double*>rows.values
    cdef Py_ssize_t i, v, k, stop
    cdef const double* column
    cdef vd even, odd
    for i in range(rows.n):
        for v in range(width // D_LANES):
            k, stop, column = rows.starts[i], rows.starts[i + 1], w + v * D_LANES
            even, odd = vd_load(out + i * width + v * D_LANES), vd_splat(0)
            while k + 1 < stop:
                even = vd_fma(vd_splat(x[k]), vd_load(column + rows.indices[k] * width), even)
                odd = vd_fma(vd_splat(x[k + 1]), vd_load(column + rows.indices[k + 1] * width), odd)
                k += 2
            if k < stop:
                even = vd_fma(vd_splat(x[k]), vd_load(column + rows.indices[k] * width), even)
            vd_store(out + i * width + v * D_LANES, even + odd)


cdef inline void add_sparse_transposed(
    Rows rows, const double* amounts, Py_ssize_t width, double* out
) noexcept nogil:
    cdef const double* x = <const double*>rows.values
    cdef Py_ssize_t i, v, k
    cdef double* target
    cdef vd amount
    for i in range(rows.n):
        for v in range(width // D_LANES):
            amount = vd_load(amounts + i * width + v * D_LANES)
            for k in range(rows.starts[i], rows.starts[i + 1]):
                target = out + rows.indices[k] * width + v * D_LANES
                vd_store(target, vd_fma(vd_splat(x[k]), amount, vd_load(target)))


# ---- Either. A chunk of floats needs a width of 1.

cdef inline void forward(const Chunk* chunk, const double* w, Py_ssize_t width, double* out) noexcept nogil:
    """out += X w"""
    cdef const Rows* rows = &chunk.rows
    if rows.single:
        add_dots(chunk, <const float*>rows.values, w, out)
    elif width == 1:
        add_dots(chunk, <const double*>rows.values, w, out)
    elif rows.starts != NULL:
        add_sparse_product(rows, w, width, out)
    else:
        add_dense_product(<const double*>rows.values, rows.n, rows.d, rows.d, 1, w, width, out)


cdef inline void backward(const Chunk* chunk, const double* amounts, Py_ssize_t width, double* out) noexcept nogil:
    """out += X' amounts"""
    cdef const Rows* rows = &chunk.rows
    if rows.single:
        add_multiples(chunk, <const float*>rows.values, amounts, out)
    elif width == 1:
        add_multiples(chunk, <const double*>rows.values, amounts, out)
    elif rows.starts != NULL:
        add_sparse_transposed(rows[0], amounts, width, out)
    else:
        add_dense_product(<const double*>rows.values, rows.d, 1, rows.n, rows.d, amounts, width, out)
