# Scores of centres against rows, the brackets that they put on distances, and the exact decision.
#
# The score of centre c for row x is (1 - slack) |c|^2 / 2 - x.c, in the frame. As in screen.pxd, the squared
# distance then lies between 2 score + (1 - slack) |x|^2 and that plus 2 slack (|x|^2 + |c|^2).
#
# Narrow rows are scored in float32. Wide ones are scaled to length SHORT_NORM and rounded to 16-bit integers,
# two to a word, which multiply twice as fast. That moves a row by at most sqrt(d) / 2, and the slack grows to match.

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, uint16_t

from distance.exact cimport squared_to_point
from distance.screen cimport TINY, float_slack
from distance.tile cimport round_up
from fastml._native.assign cimport Assignment, Bounds
from simd.vector cimport (
    F_LANES, vf, vf_abs, vf_as_vi, vf_fma, vf_load, vf_max, vf_min, vf_splat, vf_sqrt, vi, vi_splat, vi_store,
)


cdef extern from *:
    const float ROUNDING "1e-6f"  # 16 u: covers the few float32 operations behind a stored bound
    const float FAR "1e18f"  # lower bounds stop here, to stay finite
    const double SHORT_NORM "32400.0"

# One block of rows, and its scratch space.
cdef struct Block:
    Assignment* state
    Py_ssize_t first
    Py_ssize_t n_moves
    float slack
    float* row  # one row in the frame, padded with zeros
    float* panel
    double* gathered  # a panel of narrow rows, before the frame
    float* scores  # padded k x F_PANEL
    int32_t* candidates
    int32_t* groups
    Py_ssize_t n_screened
    Py_ssize_t n_exact


cdef inline Py_ssize_t framed_width(Py_ssize_t d) noexcept nogil:
    return round_up(d, 2 * F_LANES)


cdef inline float score_slack(Py_ssize_t d, bint shorts) noexcept nogil:
    return <float>(float_slack(d) + shorts * 1.02 * sqrt(d) / SHORT_NORM)


cdef inline float to_shorts(float* row, Py_ssize_t width, double square) noexcept nogil:
    """Packs a framed row into the first half of its own room. Returns the length of one step."""
    cdef float scale = <float>(SHORT_NORM / sqrt(square)) if square > 1e-36 else 0
    cdef vf rounder = vf_splat(12582912)  # leaves the nearest integer in the low bits
    cdef vi low, high
    cdef Py_ssize_t v
    for v in range(width // (2 * F_LANES)):
        low = vf_as_vi(vf_fma(vf_load(row + 2 * v * F_LANES), vf_splat(scale), rounder))
        high = vf_as_vi(vf_fma(vf_load(row + (2 * v + 1) * F_LANES), vf_splat(scale), rounder))
        vi_store(<int32_t*>row + v * F_LANES, (low & vi_splat(0xFFFF)) | (high << vi_splat(16)))
    return 1 / scale if scale else 0


cdef inline vf lower_squares(vf scores, vf squares, float slack) noexcept nogil:
    return vf_fma(scores, vf_splat(2), vf_fma(squares, vf_splat(1 - slack), vf_splat(<float>-TINY)))


cdef inline vf upper_squares(vf scores, vf squares, vf centre_squares, float slack) noexcept nogil:
    """Infinite or NaN where the row or the centre is wild."""
    cdef vf spread = vf_fma(vf_abs(centre_squares), vf_splat(2 * slack), vf_splat(<float>TINY))
    return vf_fma(scores, vf_splat(2), vf_fma(vf_abs(squares), vf_splat(1 + slack), spread))


cdef inline vf lower_roots(vf squares) noexcept nogil:
    return vf_min(vf_sqrt(vf_max(squares, vf_splat(0))), vf_splat(FAR))


cdef inline float rounded_up(float x) noexcept nogil:
    return x + <float>fabs(x) * ROUNDING


cdef inline void record(Block* block, Py_ssize_t row, int32_t label, float upper, float lower) noexcept nogil:
    """Sets a row's label and its bounds. `lower` is to the second-nearest centre, and serves one group."""
    cdef Assignment* state = block.state
    cdef Bounds* bounds = &state.bounds
    cdef Py_ssize_t at = block.first + block.n_moves
    cdef int32_t previous = state.labels[row]
    cdef float travelled
    state.labels[row] = label
    if bounds.n_groups:
        travelled = bounds.travelled[label]
        block.n_moves += previous != label
        state.moves.offsets[at], state.moves.previous[at] = <uint16_t>(row - block.first), previous
        if bounds.n_groups == 1:
            bounds.upper[row] = (lower + travelled) * (1 - 2 * ROUNDING) - upper * (1 + ROUNDING)
        else:
            bounds.upper[row] = upper * (1 + ROUNDING) - travelled * (1 - 2 * ROUNDING)


cdef inline void record_exact(Block* block, Py_ssize_t row, int32_t label, double best, double second) noexcept nogil:
    """The same from squared distances outside the frame."""
    cdef double unit = block.state.axes.unit
    if block.state.bounds.n_groups:
        record(block, row, label, <float>(sqrt(best) * unit + TINY), <float>min(sqrt(second) * unit, FAR))
    else:
        block.state.labels[row] = label


cdef inline int32_t settle(
    Block* block, Py_ssize_t row, float square, const float* scores, Py_ssize_t step, const int32_t* centres,
    Py_ssize_t count, float ceiling,
) noexcept nogil:
    """Records the nearest of the centres whose brackets start under `ceiling`. NULL stands for 0 .. count - 1."""
    cdef Assignment* state = block.state
    cdef double value, best = INFINITY, second = INFINITY, unit = state.axes.unit
    cdef float floor, screened = INFINITY, offset = square * (1 - block.slack) - <float>TINY
    cdef int32_t centre, label = -1
    cdef Py_ssize_t i
    for i in range(count):
        floor = 2 * scores[i * step] + offset
        if floor > ceiling:
            screened = min(screened, floor)
            continue
        centre = centres[i] if centres else i
        value = squared_to_point(state.rows, row, state.centres.exact + centre * state.rows.d)
        block.n_exact += 1
        second = min(second, max(best, value))
        if label < 0 or value < best or (value == best and centre < label):
            best, label = value, centre
    record_exact(block, row, label, best, min(second, max(screened, 0) / unit / unit))
    return label
