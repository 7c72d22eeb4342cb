# A k-d tree (kd_build.pyx) of float64 rows, for sums over rows. A cell is one child of a node. With `low` the
# least corner of its box, so that an offset in the data costs no digits:
#
#     moments[node, j, child]       the sum of w (x - low) in column j
#     moments[node, d, child]       the sum of w
#     moments[node, d + 1, child]   the sum of w |x - low|^2

from libc.stdint cimport int32_t

from distance.fold cimport GROUP_VECTORS
from distance.kd_layout cimport FAN, N_FIELDS, SIZE
from runtime.arrays cimport address
from simd.vector cimport (
    D_LANES, F_LANES, vd, vd_load, vd_lt, vd_max, vd_min, vd_select, vd_splat, vd_store, vi_bits, vi_load, vi_lt,
    vi_splat, vl, vl_iota, vl_lt, vl_splat,
)

cdef struct Cells:
    const int32_t* order
    const int32_t* nodes
    const double* boxes
    const double* leaves
    const double* weights  # in tree order, or NULL
    const double* moments
    Py_ssize_t n_nodes
    Py_ssize_t n
    Py_ssize_t d


cdef inline int view_cells(tree, Cells* cells) except -1:
    """Points into a fastml._distance.kdtree.Cells, which must outlive the view."""
    cells.order, cells.nodes = <int32_t*>address(tree.order), <int32_t*>address(tree.nodes)
    cells.boxes, cells.leaves = <double*>address(tree.boxes), <double*>address(tree.leaves)
    cells.weights, cells.moments = <double*>address(tree.weights), <double*>address(tree.moments)
    cells.n_nodes = len(tree.nodes)
    cells.n, cells.d = tree.shape
    return 0


cdef inline const int32_t* node_at(const Cells* cells, Py_ssize_t index) noexcept nogil:
    return cells.nodes + index * N_FIELDS * FAN


cdef inline const double* lows_at(const Cells* cells, Py_ssize_t index) noexcept nogil:
    return cells.boxes + index * 2 * cells.d * FAN


cdef inline const double* moments_at(const Cells* cells, Py_ssize_t index) noexcept nogil:
    return cells.moments + index * (cells.d + 2) * FAN


cdef inline unsigned find_corners(
    const Cells* cells, Py_ssize_t index, const double* query, double* nearest, double* farthest
) noexcept nogil:
    """Writes the nearest and the farthest point of each child's box, d x FAN. Returns a bit per child with rows."""
    cdef const double* box = lows_at(cells, index)
    cdef Py_ssize_t j, v, at
    cdef unsigned occupied = 0
    cdef vd low, high, q
    for j in range(cells.d):
        q = vd_splat(query[j])
        for v in range(GROUP_VECTORS):
            at = j * FAN + v * D_LANES
            low, high = vd_load(box + at), vd_load(box + cells.d * FAN + at)
            vd_store(nearest + at, vd_max(vd_min(q, high), low))
            vd_store(farthest + at, vd_select(vd_lt(q - low, high - q), high, low))
    for v in range(FAN // F_LANES):
        occupied |= vi_bits(vi_lt(vi_splat(0), vi_load(node_at(cells, index) + SIZE + v * F_LANES))) << (v * F_LANES)
    return occupied


cdef inline vl first_lanes(Py_ssize_t count) noexcept nogil:
    """A mask of the lanes below `count`, which may be of any size or sign."""
    return vl_lt(vl_iota(), vl_splat(count))
