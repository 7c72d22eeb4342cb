# The passes of shallow.pyx over a run of consecutive rows, which each node's rows are a range of.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

from boosting.histogram cimport CELL_STRIDE, add_row
from boosting.partition cimport Picks, UpTo, UpToOr, partition_rows
from simd.vector cimport vl2_load
from tree.bins cimport PANEL_COLUMNS, Bins, panel_codes, panel_width
from tree.columns cimport Column, rank_t

cdef enum:
    MAX_NODES = 256  # numbered from 1, with children 2 k and 2 k + 1, so that a number fits a byte
    SHARD_ROWS = 1 << 14  # at most

cdef struct Span:
    int32_t start, end

cdef struct Moments:  # weighted sums over some rows
    double weight, deviation, square, hessian

cdef struct Shard:
    Py_ssize_t first, n_rows
    uint16_t* index  # rows, counted from `first`
    Span spans[MAX_NODES][2]  # of `index`: a node's rows of positive weight, and its others
    Moments moments[MAX_NODES]

cdef struct Derivatives:  # by row
    const double* gradients
    const double* hessians  # or NULL
    const double* weights  # or NULL for all ones


cdef inline void list_rows(Shard* shard, const double* weights) noexcept nogil:
    """Makes the root's two spans."""
    cdef uint16_t* index = shard.index
    cdef Py_ssize_t row, n = shard.n_rows, n_counted = 0
    if weights == NULL:
        for row in range(n):
            index[row] = row
        n_counted = n
    else:
        for row in range(n):
            index[n_counted] = index[n - 1 - (row - n_counted)] = row
            n_counted += weights[shard.first + row] > 0
    shard.spans[1][0], shard.spans[1][1] = Span(0, n_counted), Span(n_counted, n)


cdef inline Py_ssize_t move_left(uint16_t* index, Py_ssize_t n, const rank_t* keys, UpToOr test,
                                 const Picks* picks) noexcept nogil:
    cdef uint16_t spare[SHARD_ROWS]
    if test.also > test.last:
        return partition_rows(index, n, keys, test, &spare[0], picks)
    return partition_rows(index, n, keys, UpTo(test.last), &spare[0], picks)


cdef inline void divide_rows(Shard* shard, Py_ssize_t node, const Column* column, uint32_t last,
                             bint missing_left, const Picks* picks) noexcept nogil:
    cdef UpToOr test = UpToOr(last, column.n_levels if missing_left and column.has_missing else 0)
    cdef Py_ssize_t kind, n, middle
    cdef uint16_t* index
    cdef Span span
    for kind in range(2):
        span = shard.spans[node][kind]
        index, n, middle = shard.index + span.start, span.end - span.start, span.start
        if column.width == 1:
            middle += move_left(index, n, <const uint8_t*>column.ranks + shard.first, test, picks)
        elif column.width == 2:
            middle += move_left(index, n, <const uint16_t*>column.ranks + shard.first, test, picks)
        else:
            middle += move_left(index, n, <const uint32_t*>column.ranks + shard.first, test, picks)
        shard.spans[2 * node][kind] = Span(span.start, middle)
        shard.spans[2 * node + 1][kind] = Span(middle, span.end)


cdef inline void add_moments(Moments* sums, Moments more) noexcept nogil:
    sums.weight += more.weight
    sums.deviation += more.deviation
    sums.square += more.square
    sums.hessian += more.hessian


cdef inline Moments row_moments(Derivatives rows, Py_ssize_t row, double centre) noexcept nogil:
    cdef double weight = rows.weights[row] if rows.weights != NULL else 1, deviation = rows.gradients[row] - centre
    cdef double hessian = rows.hessians[row] if rows.hessians != NULL else 0
    return Moments(weight, weight * deviation, weight * deviation * deviation, weight * hessian)


cdef inline void take_moments(Shard* shard, Py_ssize_t node, Derivatives rows, double centre) noexcept nogil:
    cdef Span span = shard.spans[node][0]
    cdef const uint16_t* index = shard.index + span.start
    cdef Moments even = Moments(0, 0, 0, 0), odd = even
    cdef Py_ssize_t i, n = span.end - span.start
    for i in range(n // 2):
        add_moments(&even, row_moments(rows, shard.first + index[2 * i], centre))
        add_moments(&odd, row_moments(rows, shard.first + index[2 * i + 1], centre))
    if n % 2:
        add_moments(&even, row_moments(rows, shard.first + index[n - 1], centre))
    add_moments(&even, odd)
    shard.moments[node] = even


cdef inline void count_panel(int64_t* counts, const uint16_t* index, Py_ssize_t n, const uint8_t* codes, int width,
                             const int64_t* cells) noexcept nogil:
    cdef Py_ssize_t i, row
    for i in range(n):
        row = index[i]
        add_row(counts, codes + row * width, width, vl2_load(cells + 2 * row))


cdef inline void count_node(const Shard* shard, Py_ssize_t node, const Bins* bins, const int64_t* cells,
                            int64_t* counts) noexcept nogil:
    """Adds the cells of a node's rows to `counts`, which is [byte column][code]."""
    cdef Span span = shard.spans[node][0]
    cdef const uint16_t* index = shard.index + span.start
    cdef Py_ssize_t panel, width, n = span.end - span.start
    cdef const uint8_t* codes
    for panel in range(bins.n_panels):
        width = panel_width(bins, panel)
        codes = panel_codes(bins, panel) + shard.first * width
        if width == PANEL_COLUMNS:  # compiled without a test per column
            count_panel(counts, index, n, codes, PANEL_COLUMNS, cells + 2 * shard.first)
        else:
            count_panel(counts, index, n, codes, width, cells + 2 * shard.first)
        counts += PANEL_COLUMNS * CELL_STRIDE
