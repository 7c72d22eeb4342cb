# The ways to fill a table of left sums from the lanes' keys.
#
#   all pairs   few rows: every key is a cut, and every row is compared with it. No sort and no branch.
#   histogram   rows are counted into bins of 2^shift keys. The ends of the bins are cuts.
#   sorted      the rows of the bins that bounds.pxd leaves open, or the non-zeros of a sparse column.

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from simd.vector cimport (
    D_LANES, F_LANES, lowest_bit, vd, vd_fma, vd_le, vd_load, vd_load_ints, vd_select, vd_splat, vd_store,
    vd_sum, vi, vi_bits, vi_le, vi_load, vi_splat, vl,
)
from tree.bounds cimport open_bins
from tree.criteria cimport consider
from tree.keys cimport stored_items
from tree.sorting cimport bit_length, sort_items
from tree.state cimport MAX_BINS, MAX_LANES, Lane, Problem, Search

cdef enum:
    PAIRS_ROWS = 24  # the most rows for all pairs
    BINS_PER_ROOT = 4  # n rows get up to 4 sqrt(n) bins, and over half as many: then few stay open by chance
    COARSE_BINS = 1024
    FINE_ROWS = 16  # rows of the table of cuts between sorted rows
    CHUNK = 256  # rows whose cells are worked out together
    CUT_SHIFT = 30  # keys are below 2^30, so this makes two bins


cdef inline void pair_two_sums(const double* keys, Py_ssize_t n, const double* first, const double* second,
                               double* table, Py_ssize_t stride) noexcept nogil:
    """Two neighbouring channels, summed in registers for two cuts at a time."""
    cdef vd zero = vd_splat(0), one = vd_splat(1), cut0, cut1, in0, in1, a0, a1, b0, b1
    cdef Py_ssize_t k, i
    for k in range((n + 1) // 2):
        cut0, cut1 = vd_load(keys + 2 * k * D_LANES), vd_load(keys + (2 * k + 1) * D_LANES)
        a0, a1, b0, b1 = zero, zero, zero, zero
        for i in range(n):
            in0 = vd_select(vd_le(vd_load(keys + i * D_LANES), cut0), one, zero)
            in1 = vd_select(vd_le(vd_load(keys + i * D_LANES), cut1), one, zero)
            a0, a1 = vd_fma(in0, vd_splat(first[i]), a0), vd_fma(in1, vd_splat(first[i]), a1)
            b0, b1 = vd_fma(in0, vd_splat(second[i]), b0), vd_fma(in1, vd_splat(second[i]), b1)
        vd_store(table + 2 * k * stride, a0)
        vd_store(table + 2 * k * stride + D_LANES, b0)
        vd_store(table + (2 * k + 1) * stride, a1)
        vd_store(table + (2 * k + 1) * stride + D_LANES, b1)


cdef inline void pair_row(const double* keys, Py_ssize_t n, Py_ssize_t i, double amount, double* channel,
                          Py_ssize_t stride) noexcept nogil:
    """Adds row i's amount to one channel of every cut that it does not exceed."""
    cdef vd key = vd_load(keys + i * D_LANES), added = vd_splat(amount), zero = vd_splat(0)
    cdef Py_ssize_t k
    for k in range(n):
        vd_store(channel, vd_load(channel) + vd_select(vd_le(key, vd_load(keys + k * D_LANES)), added, zero))
        channel += stride


cdef inline void scan_pairs(Search* s) noexcept nogil:
    cdef Problem* p = s.problem
    cdef Py_ssize_t i, at, lane, output, n = s.node.n, stride = s.node.stride
    cdef const double* weights = s.node.weights
    cdef const double* amounts = s.node.amounts
    cdef const int32_t* keys = s.keys
    cdef double* cuts = s.cuts
    cdef double* table = s.table
    cdef double amount
    cdef double first[PAIRS_ROWS + MAX_LANES]
    for i in range(n):
        for lane in range(D_LANES):
            cuts[i * D_LANES + lane] = keys[lane * n + i]
    if s.node.two_sums and p.n_classes:
        for i in range(s.node.n_vectors):
            vd_store(first + i * D_LANES, vd_load(weights + i * D_LANES) - vd_load(amounts + i * D_LANES))
        pair_two_sums(cuts, n, first, amounts, table + D_LANES, stride)
    elif s.node.two_sums:
        pair_two_sums(cuts, n, weights, amounts, table, stride)
        for i in range(n):
            vd_store(table + i * stride + 2 * D_LANES, vd_splat(0))
    else:
        memset(table, 0, n * stride * sizeof(double))
        for i in range(n):
            if not p.n_classes:
                pair_row(cuts, n, i, weights[i], table, stride)
            for output in range(p.n_outputs):
                at = output * s.node.span + i
                amount = weights[i] if p.n_classes else amounts[at]
                pair_row(cuts, n, i, amount, table + s.node.channels[at], stride)
    if p.rules.min_leaf > 1:
        for i in range(n):
            vd_store(table + (i + 1) * stride - D_LANES, vd_splat(0))
        for i in range(n):
            pair_row(cuts, n, i, 1, table + stride - D_LANES, stride)
    consider(s, table, cuts, n, s.lanes, 1)


cdef inline void add_to_cells(double* table, const uint32_t* cells, Py_ssize_t n, int n_lanes,
                              const int32_t* channels, const double* amounts) noexcept nogil:
    """The lanes take turns, so that a run of equal keys does not wait on one cell."""
    cdef Py_ssize_t i, lane
    cdef double* channel = table
    cdef double amount = 1
    for i in range(n):
        if channels != NULL:
            channel = table + channels[i]
        if amounts != NULL:
            amount = amounts[i]
        if n_lanes == D_LANES:
            for lane in range(D_LANES):
                channel[cells[lane * CHUNK + i]] += amount
        else:
            for lane in range(D_LANES - 1):
                if lane < n_lanes:
                    channel[cells[lane * CHUNK + i]] += amount


cdef inline void add_weights_and_amounts(double* table, const uint32_t* cells, Py_ssize_t n, const double* weights,
                                         const int32_t* channels, const double* amounts) noexcept nogil:
    """add_to_cells twice over, for one target and a full set of lanes."""
    cdef Py_ssize_t i, lane
    cdef double weight, amount
    cdef double* channel
    cdef uint32_t cell
    for i in range(n):
        weight, amount, channel = weights[i], amounts[i], table + channels[i]
        for lane in range(D_LANES):
            cell = cells[lane * CHUNK + i]
            table[cell] += weight
            channel[cell] += amount


cdef inline void count_into_bins(Search* s, const int32_t* offsets, const int* shifts,
                                 Py_ssize_t n_bins) noexcept nogil:
    """A key's bin is (key - offset) >> shift."""
    cdef Problem* p = s.problem
    cdef uint32_t cells[MAX_LANES * CHUNK]
    cdef Py_ssize_t i, chunk, size, at, output, n = s.node.n
    cdef int32_t lane, offset, shift, stride = s.node.stride
    cdef const int32_t* keys
    memset(s.table, 0, n_bins * stride * sizeof(double))
    for chunk in range((n + CHUNK - 1) // CHUNK):
        size, at = min(<Py_ssize_t>CHUNK, n - chunk * CHUNK), chunk * CHUNK
        for lane in range(s.n_lanes):
            keys, offset, shift = s.keys + lane * n + chunk * CHUNK, offsets[lane], shifts[lane]
            for i in range((size + 7) // 8 * 8):  # whole vectors: the keys are padded
                cells[lane * CHUNK + i] = ((<uint32_t>keys[i] - offset) >> shift) * stride + lane
        if p.rules.min_leaf > 1:
            add_to_cells(s.table + stride - D_LANES, cells, size, s.n_lanes, NULL, NULL)
        if not p.n_classes and p.n_outputs == 1 and s.n_lanes == D_LANES:
            add_weights_and_amounts(s.table, cells, size, s.node.weights + at, s.node.channels + at,
                                    s.node.amounts + at)
            continue
        if not p.n_classes:
            add_to_cells(s.table, cells, size, s.n_lanes, NULL, s.node.weights + at)
        for output in range(p.n_outputs):
            i = output * s.node.span + at
            add_to_cells(s.table, cells, size, s.n_lanes, s.node.channels + i,
                         s.node.weights + at if p.n_classes else s.node.amounts + i)


cdef inline void cumulate(double* table, Py_ssize_t n_bins, Py_ssize_t stride) noexcept nogil:
    """Running sums over the bins, three channels at a time while that many are left."""
    cdef Py_ssize_t k, c = 0
    cdef vd first, second, third
    cdef double* cell
    while c < stride:
        first, second, third = vd_splat(0), vd_splat(0), vd_splat(0)
        for k in range(n_bins):
            cell = table + k * stride + c
            first = first + vd_load(cell)
            vd_store(cell, first)
            if c + 2 * D_LANES < stride:
                second, third = second + vd_load(cell + D_LANES), third + vd_load(cell + 2 * D_LANES)
                vd_store(cell + D_LANES, second)
                vd_store(cell + 2 * D_LANES, third)
        c += 3 * D_LANES if c + 2 * D_LANES < stride else D_LANES


cdef inline void flush_fine(Search* s, const Lane* lane) noexcept nogil:
    cdef Py_ssize_t k, n_rows = (s.n_fine + D_LANES - 1) // D_LANES
    if n_rows:
        for k in range(s.n_fine, n_rows * D_LANES):
            s.fine_cuts[k] = INFINITY
        consider(s, s.fine_table, s.fine_cuts, n_rows, lane, 0)
    s.n_fine = 0


cdef inline void add_fine_cut(Search* s, const Lane* lane, int32_t cut, bint wanted) noexcept nogil:
    """Notes s.running as the left sums of a cut. An unwanted one is overwritten, which takes no branch."""
    cdef size_t c, at = s.n_fine
    cdef double* column = s.fine_table + at // D_LANES * s.node.stride + at % D_LANES
    cdef const double* running = s.running
    for c in range(<size_t>s.node.stride // D_LANES):
        column[c * D_LANES] = running[c]
    s.fine_cuts[at] = cut
    s.n_fine += wanted
    if s.n_fine == FINE_ROWS * D_LANES:
        flush_fine(s, lane)


cdef inline void move_left(Search* s, uint32_t position, double sign) noexcept nogil:
    cdef Problem* p = s.problem
    cdef Py_ssize_t output, at
    cdef double weight = sign * s.node.weights[position], amount
    s.running[0] += weight
    s.running[s.node.n_sums + 1] += sign
    for output in range(p.n_outputs):
        at = output * s.node.span + position
        amount = weight if p.n_classes else sign * s.node.amounts[at]
        s.running[<size_t>s.node.channels[at] // D_LANES] += amount


cdef inline void cover_open_bins(const Search* s, int index, Py_ssize_t n_bins, int32_t* ends) noexcept nogil:
    """Two ranges of bins, ends[0 .. 1] and ends[2 .. 3], that leave out the widest gap between open ones."""
    cdef int32_t k, first = 1, last = n_bins - 1, previous
    while not s.open_lanes[first] >> index & 1:
        first += 1
    while not s.open_lanes[last] >> index & 1:
        last -= 1
    ends[0], ends[1], ends[2], ends[3], previous = first, first, first, last, first
    for k in range(first + 1, last + 1):
        if s.open_lanes[k] >> index & 1:
            if k - previous > ends[2] - ends[1]:
                ends[1], ends[2] = previous, k
            previous = k


cdef inline Py_ssize_t rows_of_open_bins(Search* s, int index, Py_ssize_t n_bins, int32_t offset,
                                         int shift) noexcept nogil:
    """Puts key << 32 | position into s.items. Vector comparisons rule out most rows, 64 at a time."""
    cdef const int32_t* keys = s.keys + index * s.node.n
    cdef int32_t ends[4]
    cdef Py_ssize_t block, k, i, n = s.node.n, n_items = 0
    cdef uint64_t near
    cdef vi bins
    cover_open_bins(s, index, n_bins, ends)
    cdef vi low = vi_splat(ends[0]), gap_low = vi_splat(ends[1])
    cdef vi gap_high = vi_splat(ends[2]), high = vi_splat(ends[3])
    for block in range((n + 63) // 64):
        near = 0
        for k in range(64 // F_LANES):
            bins = (vi_load(keys + 64 * block + k * F_LANES) - vi_splat(offset)) >> vi_splat(shift)
            near |= <uint64_t>vi_bits(
                vi_le(low, bins) & vi_le(bins, high) & (vi_le(bins, gap_low) | vi_le(gap_high, bins))
            ) << (k * F_LANES)
        near &= ~<uint64_t>0 >> max(0, 64 * block + 64 - n)
        while near:
            i = 64 * block + lowest_bit(near)
            near &= near - 1
            s.items[n_items] = <uint64_t>keys[i] << 32 | i
            n_items += s.open_lanes[(keys[i] - offset) >> shift] >> index & 1
    return n_items


cdef inline void refine(Search* s, int index, Py_ssize_t n_bins, int32_t offset, int shift) noexcept nogil:
    """Tries every cut inside one lane's open bins."""
    cdef uint64_t* items = s.items
    cdef Py_ssize_t i, c, n_items = rows_of_open_bins(s, index, n_bins, offset, shift)
    cdef int32_t key, following, bin_, current = 0
    sort_items(items, s.spare, n_items, 32)
    for i in range(n_items - 1):
        key, following = items[i] >> 32, items[i + 1] >> 32
        bin_ = (key - offset) >> shift
        if bin_ != current:
            current = bin_
            for c in range(s.node.stride // D_LANES):
                s.running[c] = s.table[(bin_ - 1) * s.node.stride + c * D_LANES + index]
        move_left(s, <uint32_t>items[i], 1)
        add_fine_cut(s, s.lanes + index, key, (following != key) & ((following - offset) >> shift == bin_))
    flush_fine(s, s.lanes + index)


cdef inline void scan_histogram(Search* s) noexcept nogil:
    cdef int32_t offsets[MAX_LANES]
    cdef int shifts[MAX_LANES]
    cdef double widths[MAX_LANES]
    cdef Py_ssize_t k, span, n_bins = 0, stride = s.node.stride
    cdef Py_ssize_t room = min(s.problem.table_size // stride - 2, <Py_ssize_t>MAX_BINS)
    cdef Py_ssize_t coarse = min(<Py_ssize_t>(BINS_PER_ROOT * sqrt(s.node.n)), <Py_ssize_t>COARSE_BINS, room)
    cdef Py_ssize_t exact = min(max(coarse, s.node.n * D_LANES // stride), room)
    cdef unsigned inexact = 0
    for k in range(D_LANES):
        span = s.lanes[k].high - s.lanes[k].low if k < s.n_lanes else 0
        shifts[k] = 0 if span <= exact else bit_length(<uint32_t>(span - 1) // <uint32_t>coarse)
        offsets[k] = s.lanes[k].low + 1 - (1 << shifts[k])  # the lowest key, often a common one, has bin 0
        s.cuts[k], widths[k] = s.lanes[k].low, 1 << shifts[k]
        n_bins = max(n_bins, ((span - 1) >> shifts[k]) + 2)
        inexact |= (shifts[k] > 0) << k
    count_into_bins(s, offsets, shifts, n_bins)
    cumulate(s.table, n_bins, stride)
    cdef vd cut = vd_load(s.cuts)
    for k in range(1, n_bins):
        cut = cut + vd_load(widths)
        vd_store(s.cuts + k * D_LANES, cut)
    consider(s, s.table, s.cuts, n_bins if inexact else n_bins - 1, s.lanes, 1)
    if inexact:
        inexact &= open_bins(s, n_bins)
    while inexact:
        k = lowest_bit(inexact)
        refine(s, k, n_bins, offsets[k], shifts[k])
        inexact &= inexact - 1


cdef inline void sum_up_to_cut(Search* s, int index) noexcept nogil:
    """One lane's column of a one-row table, for a node with two sums."""
    cdef const int32_t* keys = s.keys + index * s.node.n
    cdef vd cut = vd_splat(s.lanes[index].cut), zero = vd_splat(0), weight = zero, amount = zero
    cdef vl left
    cdef Py_ssize_t k
    for k in range(s.node.n_vectors):
        left = vd_le(vd_load_ints(keys + k * D_LANES), cut)
        weight = weight + vd_select(left, vd_load(s.node.weights + k * D_LANES), zero)
        amount = amount + vd_select(left, vd_load(s.node.amounts + k * D_LANES), zero)
    s.table[index] = vd_sum(weight)
    s.table[D_LANES + index] = vd_sum(weight - amount if s.problem.n_classes else amount)
    s.table[2 * D_LANES + index] = vd_sum(amount) if s.problem.n_classes else 0


cdef inline void scan_given_cuts(Search* s) noexcept nogil:
    """Rates the one cut that each lane holds."""
    cdef int32_t offsets[MAX_LANES]
    cdef int shifts[MAX_LANES]
    cdef int k
    for k in range(D_LANES):
        offsets[k], shifts[k], s.cuts[k] = s.lanes[k].cut + 1 - (1 << CUT_SHIFT), CUT_SHIFT, s.lanes[k].cut
    if s.node.two_sums and s.problem.rules.min_leaf == 1:
        for k in range(s.n_lanes):
            sum_up_to_cut(s, k)
    else:
        count_into_bins(s, offsets, shifts, 2)
    consider(s, s.table, s.cuts, 1, s.lanes, 1)


cdef inline void scan_sparse(Search* s, Lane* lane) noexcept nogil:
    """Tries every cut of a sparse column. The zeros are never visited: their sums are what is left over."""
    cdef int32_t zero
    cdef Py_ssize_t i, c, n_negative = 0, n_items = stored_items(s, lane.feature, &zero)
    cdef bint has_zeros = n_items < s.node.n
    cdef uint64_t* items = s.items
    if n_items == 0:
        return
    sort_items(items, s.spare, n_items, 32)
    if not has_zeros and items[0] >> 32 == items[n_items - 1] >> 32:
        return
    s.varies = True
    lane.high = max(<int32_t>(items[n_items - 1] >> 32), zero if has_zeros else 0)
    items[n_items] = <uint64_t>zero << 32
    memset(s.running, 0, (s.node.n_sums + 2) * sizeof(double))
    while <int32_t>(items[n_negative] >> 32) < zero:
        move_left(s, <uint32_t>items[n_negative], 1)
        add_fine_cut(s, lane, items[n_negative] >> 32, items[n_negative] >> 32 != items[n_negative + 1] >> 32)
        n_negative += 1
    for c in range(s.node.n_sums + 2):
        s.running[c] = s.node.totals[c]
    for i in range(n_items - 1, n_negative - 1, -1):
        move_left(s, <uint32_t>items[i], -1)
        if i > n_negative:
            add_fine_cut(s, lane, items[i - 1] >> 32, items[i - 1] >> 32 != items[i] >> 32)
        elif has_zeros:
            add_fine_cut(s, lane, zero, True)
    flush_fine(s, lane)
