"""Fills the table of floors.pxd, from a matrix of distances or straight from rows.

Rows are centred, scaled, pulled into a ball, which can only bring them closer, and rounded to float32 or to
16-bit integers. If that last step moves row x by e_x, then |x - y| >= |rounded x - rounded y| - e_x - e_y.
"""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int16_t, int32_t, uint16_t
from libc.string cimport memset

from distance.tile cimport DIFFERENCES, SHORT_PRODUCTS, tile
from exemplars.floors cimport PANEL, WORDS, encode, half_of
from fastml._native.pool cimport checkpoint, parallel_for
from fastml._native.rows cimport Rows, RowSet, doubles_of, floats_of, read_row, stored
from runtime.arrays cimport address, reserve
from runtime.atomic cimport exchange
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport (
    D_LANES, F_LANES, FAST_SHORT_DOT, TILE_ROWS, vd, vd_fma, vd_load, vd_load_floats, vd_lt, vd_min, vd_splat,
    vd_store_floats, vd_sum, vf, vf_fma, vf_load, vf_max, vf_splat, vf_sqrt, vl_bits,
)


cdef extern from *:
    enum:
        STRIP_VECTORS "(TILE_VECTORS * F_LANES < 32 ? TILE_VECTORS : 32 / F_LANES)"  # a tile's share of a panel

cdef enum:
    MATRIX_ROWS = 8  # per task: as many streams as a prefetcher follows

cdef double SHORT_RADIUS = 32000  # products of such rows fit in 32 bits
cdef double FLOAT_RADIUS = 2.0**50
cdef double ROUNDING = 2.0**-23
cdef double ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number

PANEL_WIDTH = PANEL
HAS_SHORTS = FAST_SHORT_DOT != 0

cdef struct Job:
    RowSet rows
    int32_t* words
    Py_ssize_t n_padded
    double factor
    Py_ssize_t negative
    # For rows:
    const double* origin
    double unit
    bint root
    bint shorts
    Py_ssize_t width  # of a rounded row, in floats or pairs of integers
    float* rounded
    float* errors
    float* squares


cdef int encode_matrix_rows(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef const RowSet* D = &job.rows
    cdef Py_ssize_t panel, i, v, first
    cdef double last[PANEL]
    cdef float scaled[PANEL]
    cdef vd value, least = vd_splat(INFINITY), factor = vd_splat(job.factor)
    for panel in range(job.n_padded // PANEL):
        first = panel * PANEL
        for i in range(block * MATRIX_ROWS, min((block + 1) * MATRIX_ROWS, D.n)):
            for v in range(PANEL if first + PANEL > D.d else 0):
                last[v] = stored(D, i * D.d + min(first + v, D.d - 1))
            for v in range(PANEL // D_LANES):
                if first + PANEL > D.d:
                    value = vd_load(last + v * D_LANES)
                elif D.single:
                    value = vd_load_floats(floats_of(D, i) + first + v * D_LANES)
                else:
                    value = vd_load(doubles_of(D, i) + first + v * D_LANES)
                least = vd_min(value, least)
                vd_store_floats(scaled + v * D_LANES, value * factor)
            encode(scaled, job.words + (panel * job.n_padded + i) * WORDS)
    if vl_bits(vd_lt(least, vd_splat(0))):
        exchange(&job.negative, True)
    return 0


def from_matrix(Rows distances, Py_ssize_t first_row, double factor, words, int n_threads):
    """Codes factor * distances, which are those of some consecutive rows. Returns whether any is negative."""
    cdef Job job
    job.rows, job.words, job.n_padded = distances.view, <int32_t*>address(words), words.shape[1]
    job.words, job.factor, job.negative = job.words + first_row * WORDS, factor * (1 - ROUNDING), False
    with nogil:
        parallel_for(encode_matrix_rows, &job, (job.rows.n + MATRIX_ROWS - 1) // MATRIX_ROWS, n_threads)
    return job.negative != 0


cdef inline double length_of(const double* x, Py_ssize_t d) noexcept nogil:
    """x has zeros after it, up to a whole vector."""
    cdef vd total = vd_splat(0)
    cdef Py_ssize_t v
    for v in range((d + D_LANES - 1) // D_LANES):
        total = vd_fma(vd_load(x + v * D_LANES), vd_load(x + v * D_LANES), total)
    return sqrt(vd_sum(total))


cdef void round_row(const Job* job, Py_ssize_t i, double* x, double* gaps) noexcept nogil:
    cdef Py_ssize_t j, d = job.rows.d
    cdef float* floats = job.rounded + i * job.width
    cdef int16_t* shorts = <int16_t*>floats
    cdef double whole, length, shrink, unit = job.unit, radius = SHORT_RADIUS if job.shorts else FLOAT_RADIUS
    read_row(&job.rows, min(i, job.rows.n - 1), x, 1)
    for j in range(d):
        x[j] = (x[j] - job.origin[j]) * unit
    length = length_of(x, d)
    if not length < INFINITY:  # nothing is claimed of such a row
        memset(floats, 0, job.width * sizeof(float))
        job.errors[i], job.squares[i] = INFINITY, 0
        return
    shrink = radius / length if length > radius else 1
    if not job.shorts:
        for j in range(d):
            floats[j] = <float>(x[j] * shrink)
        job.errors[i] = <float>(length * shrink * ROUNDING)
        return
    floats[job.width - 1] = 0
    for j in range(d):
        whole = x[j] * shrink + ROUNDER - ROUNDER
        shorts[j], gaps[j], x[j] = <int16_t>whole, x[j] * shrink - whole, whole
    job.errors[i] = <float>(length_of(gaps, d) * (1 + ROUNDING) + ROUNDING)
    job.squares[i] = <float>(length_of(x, d) ** 2 * (1 - 8 * ROUNDING))  # covers the rounding of the expansion


cdef int round_panel(void* context, Py_ssize_t panel, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef Py_ssize_t i, room = job.rows.d + D_LANES
    cdef double* x = <double*>take(&scratch, 2 * room * sizeof(double))
    memset(x, 0, 2 * room * sizeof(double))
    for i in range(panel * PANEL, (panel + 1) * PANEL):
        round_row(job, i, x, x + room)
    release(&scratch)
    return 0


cdef inline void finish_row(const Job* job, Py_ssize_t panel, Py_ssize_t i, vf* values) noexcept nogil:
    """Codes one row's results from the tile."""
    cdef vf value, kept = vf_splat(<float>(1 - (job.width + 8) * ROUNDING)), zero = vf_splat(0)
    cdef Py_ssize_t v, at
    for v in range(PANEL // F_LANES):
        at, value = panel * PANEL + v * F_LANES, values[v]
        if job.shorts:
            value = vf_max(vf_fma(vf_splat(-2), value, vf_splat(job.squares[i]) + vf_load(job.squares + at)), zero)
        value = vf_max(vf_sqrt(value) * kept - (vf_splat(job.errors[i]) + vf_load(job.errors + at)), zero)
        values[v] = (value if job.root else value * value) * vf_splat(<float>job.factor)
    encode(<float*>values, job.words + (panel * job.n_padded + i) * WORDS)


cdef void mirror(const Job* job, Py_ssize_t panel, Py_ssize_t other) noexcept nogil:
    cdef const uint16_t* source = <uint16_t*>(job.words + (panel * job.n_padded + other * PANEL) * WORDS)
    cdef uint16_t* target = <uint16_t*>(job.words + (other * job.n_padded + panel * PANEL) * WORDS)
    cdef Py_ssize_t row, j
    for row in range(PANEL):
        for j in range(WORDS):
            target[row * PANEL + 2 * j] = source[j * PANEL + half_of(row)]
            target[row * PANEL + 2 * j + 1] = source[(WORDS + j) * PANEL + half_of(row)]


cdef int fill_panel(const Job* job, Py_ssize_t panel, int32_t* strips) except -1 nogil:
    """With integers, the rows before the panel's own are left to the mirror."""
    cdef Py_ssize_t r, j, strip, wide = STRIP_VECTORS * F_LANES, width = job.width, row_stride = PANEL // F_LANES
    cdef Py_ssize_t i = panel * PANEL if job.shorts else 0
    cdef const int32_t* own = <int32_t*>job.rounded + panel * PANEL * width
    cdef const vf* rows[TILE_ROWS]
    cdef const vf* packed
    cdef vf* values = <vf*>(strips + PANEL * width)
    for r in range(PANEL):
        for j in range(width):
            strips[(r - r % wide) * width + j * wide + r % wide] = own[r * width + j]
    while i < job.n_padded:
        for r in range(TILE_ROWS):
            rows[r] = <vf*>(job.rounded + min(i + r, job.n_padded - 1) * width)
        for strip in range(PANEL // wide):
            packed = <vf*>(strips + strip * wide * width)
            if job.shorts:
                tile(rows, packed, width, STRIP_VECTORS, SHORT_PRODUCTS, values + strip * STRIP_VECTORS, row_stride)
            else:
                tile(rows, packed, width, STRIP_VECTORS, DIFFERENCES, values + strip * STRIP_VECTORS, row_stride)
        for r in range(min(<Py_ssize_t>TILE_ROWS, job.n_padded - i)):
            finish_row(job, panel, i + r, values + r * row_stride)
        i += TILE_ROWS
        if width > 1024:
            checkpoint()
    for j in range(panel + 1, job.n_padded // PANEL if job.shorts else 0):
        mirror(job, panel, j)
    return 0


cdef int panel_task(void* context, Py_ssize_t panel, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    try:
        fill_panel(job, panel, <int32_t*>take(&scratch, PANEL * (job.width + TILE_ROWS) * sizeof(float)))
    finally:
        release(&scratch)
    return 0


def from_rows(Rows rows, origin, double unit, bint shorts, bint root, double factor, words, int n_threads):
    """Codes factor times the Euclidean distances, or their squares, among the dense rows (x - origin) * unit."""
    cdef Job job
    cdef list owned = []
    job.rows, job.words, job.n_padded = rows.view, <int32_t*>address(words), words.shape[1]
    job.origin, job.unit, job.factor, job.root, job.shorts = <double*>address(origin), unit, factor, root, shorts
    job.width = (job.rows.d + 1) // 2 if shorts else job.rows.d
    job.errors = <float*>reserve(owned, job.n_padded * (job.width + 2) * sizeof(float), False)
    job.squares, job.rounded = job.errors + job.n_padded, job.errors + 2 * job.n_padded
    with nogil:
        parallel_for(round_panel, &job, job.n_padded // PANEL, n_threads)
        parallel_for(panel_task, &job, job.n_padded // PANEL, n_threads)
