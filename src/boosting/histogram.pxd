# Histograms of gradients, hessians and counts over binned rows.
#
# Derivatives are summed in fixed point. A cell is two 64-bit integers, and one vector addition updates it:
#
#     lane 0: sum of gradients        lane 1: count << count_shift | sum of hessians
#
# Integer sums are exact, so neither their order nor the number of threads matters, and a histogram got by
# subtraction equals one got by counting. The scales put the sum of magnitudes over all rows just below
# 2^50 (for hessians, below 2^(count_shift - 1) too), so every partial sum is also exact as a double.

from libc.math cimport frexp, ldexp
from libc.stdint cimport int64_t, uint8_t, uint16_t
from libc.string cimport memcpy

from simd.vector cimport (
    prefetch, vd2, vd2_as_vl2, vd2_load, vd2_splat, vl2, vl2_load, vl2_splat, vl2_store,
)


cdef enum:
    MAX_BINS = 256
    CELL_STRIDE = 2 * (MAX_BINS + 20)  # integers per feature; the slack staggers features over cache sets
    PANEL_WIDTH = 16  # most features counted in one pass over the rows
    PANEL_BINS = 2048  # most cells touched in one pass: 32 kB, the first-level cache
    SLAB_PANELS = 4  # panels fetched together, with one cache miss per row
    BATCH_ROWS = 4096  # rows fetched before they are counted; the batch stays in the second-level cache
    PREFETCH_ROWS = 24
    SUM_BITS = 50


cdef struct FixedPoint:
    double scales[2]  # of gradients and hessians
    int64_t offsets[2]  # subtracted from the bits of a rounded pair, to leave a cell that counts one row
    int count_shift


cdef struct Rows:
    # Some rows of one shard. Row i has its bins at bins + index[i] * stride, and likewise its derivatives.
    const uint16_t* index
    Py_ssize_t count
    const uint8_t* bins
    Py_ssize_t stride
    const double* derivatives


cdef struct Batch:
    # Rows copied side by side, a panel at a time.
    Py_ssize_t count
    int64_t cells[2 * BATCH_ROWS]
    uint8_t bins[SLAB_PANELS][PANEL_WIDTH * (BATCH_ROWS + 12)]


cdef struct Sums:
    # In fixed-point units.
    double gradient
    double hessian
    double count


cdef struct Cumulative:
    # Entry b holds the sums over bins 0 .. b.
    double* gradient
    double* hessian
    double* count


cdef inline double rounder() noexcept nogil:
    """Adding this to |x| < 2^51 leaves round(x) in the low bits."""
    return 6755399441055744.0


cdef inline double scale_below(double total, int bits) noexcept nogil:
    cdef int exponent
    frexp(total, &exponent)
    return ldexp(1, min(bits - exponent, 1000))


cdef inline FixedPoint fixed_point(double gradients, double hessians, Py_ssize_t n_rows) noexcept nogil:
    """The format for rows whose absolute gradients and hessians have these sums."""
    cdef FixedPoint fixed
    cdef int count_bits
    cdef double bias = rounder()
    frexp(n_rows, &count_bits)
    fixed.count_shift = 63 - count_bits
    fixed.scales[0] = scale_below(gradients, SUM_BITS)
    fixed.scales[1] = scale_below(hessians, min(<int>SUM_BITS, fixed.count_shift - 1))
    memcpy(&fixed.offsets[0], &bias, sizeof(double))
    fixed.offsets[1] = fixed.offsets[0] - (<int64_t>1 << fixed.count_shift)
    return fixed


cdef inline vl2 cell_of(const double* derivatives, vd2 scales, vl2 offsets) noexcept nogil:
    return vd2_as_vl2(vd2_load(derivatives) * scales + vd2_splat(rounder())) - offsets


cdef inline void add_row(int64_t* cells, const uint8_t* bins, int width, vl2 cell) noexcept nogil:
    cdef int64_t* target
    cdef Py_ssize_t f
    for f in range(PANEL_WIDTH):
        if f < width:
            target = <int64_t*>(<char*>cells + (<size_t>bins[f] << 4)) + f * CELL_STRIDE
            vl2_store(target, vl2_load(target) + cell)


cdef inline void count_rows(int64_t* cells, Rows rows, int width, const FixedPoint* fixed) noexcept nogil:
    """Adds rows to the cells of one panel, straight from the table."""
    cdef vd2 scales = vd2_load(fixed.scales)
    cdef vl2 offsets = vl2_load(fixed.offsets)
    cdef Py_ssize_t i, row
    for i in range(rows.count):
        row = rows.index[i + PREFETCH_ROWS]
        prefetch(rows.bins + row * rows.stride)
        prefetch(rows.derivatives + 2 * row)
        row = rows.index[i]
        add_row(
            cells, rows.bins + row * rows.stride, width, cell_of(rows.derivatives + 2 * row, scales, offsets)
        )


cdef inline Py_ssize_t batch_stride(Py_ssize_t width) noexcept nogil:
    return 8 if width <= 8 else PANEL_WIDTH


cdef inline void fetch_rows(
    Batch* batch, Rows rows, const Py_ssize_t* edges, int n_panels, const FixedPoint* fixed
) noexcept nogil:
    """Appends rows to the batch. Panel p holds features edges[p] .. edges[p + 1] - 1."""
    cdef vd2 scales = vd2_load(fixed.scales)
    cdef vl2 offsets = vl2_load(fixed.offsets)
    cdef const uint8_t* bins
    cdef Py_ssize_t starts[SLAB_PANELS]
    cdef Py_ssize_t steps[SLAB_PANELS]
    cdef Py_ssize_t i, p, row, last = edges[n_panels] - 1, at = batch.count
    for p in range(SLAB_PANELS):  # an absent panel is copied too, onto one spot: cheaper than a test per row
        starts[p] = edges[p if p < n_panels else 0]
        steps[p] = batch_stride(edges[p + 1] - edges[p]) if p < n_panels else 0
    for i in range(rows.count):
        row = rows.index[i + PREFETCH_ROWS]
        prefetch(rows.bins + row * rows.stride + starts[0])
        prefetch(rows.bins + row * rows.stride + last)
        prefetch(rows.derivatives + 2 * row)
        row = rows.index[i]
        bins = rows.bins + row * rows.stride
        vl2_store(batch.cells + 2 * (at + i), cell_of(rows.derivatives + 2 * row, scales, offsets))
        for p in range(SLAB_PANELS):
            memcpy(&batch.bins[p][(at + i) * steps[p]], bins + starts[p], PANEL_WIDTH)
    batch.count += rows.count


cdef inline void count_batch(int64_t* cells, const Batch* batch, int panel, int width) noexcept nogil:
    cdef Py_ssize_t i, count = batch.count
    for i in range(count):
        add_row(cells, &batch.bins[panel][i * batch_stride(width)], width, vl2_load(batch.cells + 2 * i))


cdef inline void drain(int64_t* cells, int64_t* into, Py_ssize_t n_bins) noexcept nogil:
    """Moves one feature's counts into other cells."""
    cdef Py_ssize_t b
    for b in range(2 * n_bins):
        into[b] += cells[b]
        cells[b] = 0


cdef inline void cumulate(int64_t* cells, Py_ssize_t n_bins, int count_shift, Cumulative out) noexcept nogil:
    """Writes the running sums of one feature's cells, and clears the cells."""
    cdef int64_t gradient = 0, packed = 0, hessian_mask = (<int64_t>1 << count_shift) - 1
    cdef Py_ssize_t b
    for b in range(n_bins):
        gradient += cells[2 * b]
        packed += cells[2 * b + 1]
        vl2_store(cells + 2 * b, vl2_splat(0))
        out.gradient[b] = gradient
        out.hessian[b] = packed & hessian_mask
        out.count[b] = packed >> count_shift


cdef inline void subtract(Cumulative whole, Cumulative part, Py_ssize_t n_bins) noexcept nogil:
    cdef Py_ssize_t b
    for b in range(n_bins):
        whole.gradient[b] -= part.gradient[b]
    for b in range(n_bins):
        whole.hessian[b] -= part.hessian[b]
    for b in range(n_bins):
        whole.count[b] -= part.count[b]


cdef inline Sums up_to(Cumulative sums, Py_ssize_t b) noexcept nogil:
    return Sums(sums.gradient[b], sums.hessian[b], sums.count[b])


cdef inline Sums plus(Sums a, Sums b) noexcept nogil:
    return Sums(a.gradient + b.gradient, a.hessian + b.hessian, a.count + b.count)


cdef inline Sums minus(Sums a, Sums b) noexcept nogil:
    return Sums(a.gradient - b.gradient, a.hessian - b.hessian, a.count - b.count)


cdef inline Sums in_bin(Cumulative sums, Py_ssize_t b) noexcept nogil:
    return minus(up_to(sums, b), up_to(sums, b - 1)) if b else up_to(sums, 0)
