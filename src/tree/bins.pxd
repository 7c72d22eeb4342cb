# Ranked columns as bytes, for shallow.pyx.
#
# A feature with few keys (its ranks, and one for missing) has a bin for each. Several such features share a
# byte column, as the digits of one code, and so cost one addition per row. Any other feature is coarse: a
# bin may mix keys, and the rows are also kept in sorted order. Coarse bins hold equal shares of the rows,
# but narrow near the ends, where a few rows can change the gain by much.

from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memset

from boosting.histogram cimport MAX_BINS
from fastml._native.pool cimport checkpoint
from runtime.scratch cimport Scratch, release, take
from tree.columns cimport Column, RankedData

cdef enum:
    PANEL_COLUMNS = 8  # their cells fill the first-level cache
    SPARE_COLUMNS = 4  # so few do not get a panel of their own
    TAPER_PERCENT = 10  # of the coarse bins, at each end

cdef struct Feature:
    const Column* ranked
    Py_ssize_t step  # its bin is code // step % n_bins
    Py_ssize_t n_bins  # the last holds the missing values, if there are any
    Py_ssize_t first_entry  # in a node's table
    uint32_t* order  # NULL unless coarse
    uint32_t starts[MAX_BINS + 1]  # of each bin, in `order`
    uint8_t mixed[MAX_BINS]

cdef struct Bins:
    const RankedData* data
    Feature* features
    const int32_t* members  # the features, byte column after byte column
    const int32_t* first_member  # by byte column
    Py_ssize_t n_columns, n_panels, n_entries
    uint8_t* codes  # [panel][row][column of the panel]


cdef inline uint32_t key_of(const Column* column, Py_ssize_t row) noexcept nogil:
    if column.width == 1:
        return (<const uint8_t*>column.ranks)[row]
    return (<const uint16_t*>column.ranks)[row] if column.width == 2 else (<const uint32_t*>column.ranks)[row]


cdef inline Py_ssize_t panel_width(const Bins* bins, Py_ssize_t panel) noexcept nogil:
    return <Py_ssize_t>PANEL_COLUMNS if panel < bins.n_panels - 1 else bins.n_columns - panel * PANEL_COLUMNS


cdef inline uint8_t* panel_codes(const Bins* bins, Py_ssize_t panel) noexcept nogil:
    return bins.codes + panel * PANEL_COLUMNS * bins.data.n_rows


cdef inline double share_before(double fraction) noexcept nogil:
    """Of the rows, in this fraction of the coarse bins. In the taper a width grows as sqrt(W_L), like a skew."""
    cdef double taper = TAPER_PERCENT / 100.0, near = min(fraction, 1 - fraction)
    cdef double share = (near * near / (2 * taper) if near < taper else near - taper / 2) / (1 - taper)
    return share if fraction < 0.5 else 1 - share


cdef inline void group_keys(Feature* feature, const uint32_t* key_starts, uint8_t* bin_of_key) noexcept nogil:
    """A bin ends before the key that would carry it past its mark, which leaves a common key alone in one."""
    cdef Py_ssize_t key, bin_ = -1, passed = 0, n_levels = feature.ranked.n_levels
    cdef Py_ssize_t n_marks = feature.n_bins - feature.ranked.has_missing
    cdef double mark = 0
    for key in range(n_levels + feature.ranked.has_missing):
        if key == n_levels or (key_starts[key + 1] > mark and passed < n_marks):
            bin_ += 1
            feature.starts[bin_], feature.mixed[bin_], mark = key_starts[key], False, 0
            while mark <= key_starts[key] and passed < n_marks:
                passed += 1
                mark = key_starts[n_levels] * share_before(<double>passed / n_marks)
        else:
            feature.mixed[bin_] = True
        bin_of_key[key] = bin_
    feature.n_bins = bin_ + 1
    feature.starts[bin_ + 1] = key_starts[n_levels + 1]


cdef inline void sort_and_group(Feature* feature, Py_ssize_t n_rows, uint32_t* key_starts,
                                uint8_t* bin_of_key) noexcept nogil:
    cdef Column ranked = feature.ranked[0]
    cdef Py_ssize_t row, key
    memset(key_starts, 0, (ranked.n_levels + 2) * sizeof(uint32_t))
    for row in range(n_rows):
        key_starts[key_of(&ranked, row) + 1] += 1
    for key in range(ranked.n_levels + 1):
        key_starts[key + 1] += key_starts[key]
    group_keys(feature, key_starts, bin_of_key)
    for row in range(n_rows):
        key = key_of(&ranked, row)
        feature.order[key_starts[key]] = row
        key_starts[key] += 1


cdef inline void add_digits(Feature* feature, Py_ssize_t n_rows, uint8_t* codes, Py_ssize_t stride,
                            uint32_t* key_starts) noexcept nogil:
    """Bins one feature. `key_starts` is scratch, with 5 bytes for each of n_rows + 2 keys."""
    cdef uint8_t* digits = <uint8_t*>(key_starts + n_rows + 2)  # by key
    cdef Column ranked = feature.ranked[0]
    cdef Py_ssize_t key, row
    if feature.order != NULL:
        sort_and_group(feature, n_rows, key_starts, digits)
    else:
        for key in range(feature.n_bins):
            digits[key] = key * feature.step
    for row in range(n_rows):
        codes[row * stride] += digits[key_of(&ranked, row)]


cdef inline int code_panel(void* context, Py_ssize_t panel, int worker) except -1 nogil:
    cdef const Bins* bins = <Bins*>context
    cdef Py_ssize_t c, k, n_rows = bins.data.n_rows, width = panel_width(bins, panel)
    cdef const int32_t* first_member = bins.first_member + panel * PANEL_COLUMNS
    cdef Scratch scratch = Scratch(NULL)
    cdef uint32_t* key_starts = <uint32_t*>take(&scratch, 5 * (n_rows + 2))
    try:
        for c in range(width):
            for k in range(first_member[c], first_member[c + 1]):
                add_digits(bins.features + bins.members[k], n_rows, panel_codes(bins, panel) + c, width, key_starts)
                checkpoint()
    finally:
        release(&scratch)
    return 0
