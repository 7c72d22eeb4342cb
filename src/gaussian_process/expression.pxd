# A covariance function as a list of nodes, children first, evaluated on one patch of pairs at a time.
#
# A patch is up to TILE_ROWS rows against up to STRIP packed columns, and every buffer holds one value per
# pair, row after row. `evaluate` runs the nodes forwards. `differentiate` runs them backwards from a weight
# per pair, as in reverse-mode differentiation, so its cost per hyperparameter is one product and one sum.

from libc.string cimport memcpy

from distance.tile cimport DIFFERENCES, PRODUCTS, Operation, inlined_void, tile
from gaussian_process.profiles cimport (
    gaussian_mixture, matern, periodic, raise_to, rational_quadratic, squared_exponential,
)
from simd.vector cimport D_LANES, TILE_ROWS, TILE_VECTORS, vd, vd_fma, vd_min, vd_splat, vd_sum

cdef enum:
    STRIP = 64  # whole panels at every level
    BUFFER = TILE_ROWS * STRIP

cdef enum Kind:  # as in fastml/gaussian_process/_program.py
    CONSTANT, WHITE, DOT, SUM, PRODUCT, POWER, PERIODIC, RBF, MATERN, MIXTURE, RATIONAL

cdef enum Role:
    VALUE, SLOPE, OTHER_SLOPE, SCALED_SQUARES, WEIGHT, N_ROLES

cdef struct Node:
    int kind
    int at  # the position of its first number
    int size  # how many length scales start there
    int a  # operators: the operands. MATERN: 2 nu. MIXTURE: the position and count of its terms.
    int b  # RATIONAL and PERIODIC: `a` is the position of alpha or of the period

cdef struct Expression:
    const Node* nodes
    Py_ssize_t n_nodes
    const double* numbers
    const int* slots  # for each number, its position in the gradient, or -1

cdef struct Patch:
    const vd* rows[TILE_ROWS]  # the last is repeated to fill the tile
    const vd* panels
    const double* known  # the squared distances of the patch, `known_stride` to a row, or NULL
    Py_ssize_t known_stride
    Py_ssize_t d, n_rows, n_columns
    Py_ssize_t width  # vectors per row, in whole panels
    Py_ssize_t diagonal  # the column in which row 0 meets itself, which may be far outside the patch
    double* buffers
    double* gradient  # receives the sums over pairs, or with `n_slots` each pair's own derivatives
    Py_ssize_t n_slots, gradient_stride


cdef inline vd* buffer(const Patch* patch, Py_ssize_t node, Role role) noexcept nogil:
    """Node -1 holds what all share."""
    return <vd*>(patch.buffers + ((node + 1) * N_ROLES + <int>role) * BUFFER)


cdef inline inlined_void tiles(const Patch* patch, Operation operation, vd* out) noexcept nogil:
    cdef Py_ssize_t p
    for p in range(patch.width // TILE_VECTORS):
        tile(
            <const vd**>patch.rows, patch.panels + p * TILE_VECTORS * patch.d, patch.d, TILE_VECTORS, operation,
            out + p * TILE_VECTORS, patch.width,
        )


cdef inline inlined_void column_squares(
    const Patch* patch, Py_ssize_t j, double length, bint add, vd* out
) noexcept nogil:
    """The squared differences in column j, in length scales. Subtracting first keeps them free of the origin."""
    cdef vd step, x, unit = vd_splat(1 / length)
    cdef Py_ssize_t r, p, v, at = 0
    for r in range(patch.n_rows):
        x = vd_splat((<const double*>patch.rows[r])[j])
        for p in range(patch.width // TILE_VECTORS):
            for v in range(TILE_VECTORS):
                step = (x - patch.panels[(p * patch.d + j) * TILE_VECTORS + v]) * unit
                out[at + v] = vd_fma(step, step, out[at + v]) if add else step * step
            at += TILE_VECTORS


cdef inline void fill(vd* out, Py_ssize_t count, double number) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(count):
        out[v] = vd_splat(number)


cdef inline void measure(const Patch* patch, vd* squares) noexcept nogil:
    cdef Py_ssize_t r
    if not patch.known:
        tiles(patch, DIFFERENCES, squares)
        return
    for r in range(patch.n_rows):
        fill(squares + (r + 1) * patch.width - TILE_VECTORS, TILE_VECTORS, 0)
        memcpy(squares + r * patch.width, patch.known + r * patch.known_stride, patch.n_columns * sizeof(double))


cdef inline void multiply(const vd* a, const vd* b, Py_ssize_t count, vd* out) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(count):
        out[v] = a[v] * b[v]


cdef inline void evaluate_radial(const Expression* e, const Patch* patch, Py_ssize_t at, bint slopes) noexcept nogil:
    cdef Node node = e.nodes[at]
    cdef Py_ssize_t j, v, count = patch.n_rows * patch.width
    cdef vd* value = buffer(patch, at, VALUE)
    cdef vd* slope = buffer(patch, at, SLOPE) if slopes else NULL
    cdef vd* s = buffer(patch, at, SCALED_SQUARES)
    cdef const vd* squares = buffer(patch, -1, VALUE)
    cdef vd unit = vd_splat(1 / e.numbers[node.at])
    if node.size > 1:
        column_squares(patch, 0, e.numbers[node.at], False, s)
        for j in range(1, node.size):
            column_squares(patch, j, e.numbers[node.at + j], True, s)
        squares, unit = s, vd_splat(1)
    for v in range(count):
        s[v] = vd_min(squares[v] * unit * unit, vd_splat(1e300))
    if node.kind == RBF:
        squared_exponential(s, count, value, slope)
    elif node.kind == MATERN:
        matern(s, count, node.a, value, slope)
    elif node.kind == MIXTURE:
        gaussian_mixture(s, count, e.numbers + node.a, node.b, value, slope)
    else:
        rational_quadratic(s, count, e.numbers[node.a], value, slope, buffer(patch, at, OTHER_SLOPE))


cdef inline const vd* evaluate(const Expression* e, const Patch* patch, bint slopes) noexcept nogil:
    """The covariances of the patch. `slopes` prepares for `differentiate`."""
    cdef Py_ssize_t at, v, count = patch.n_rows * patch.width
    cdef vd* squares = buffer(patch, -1, VALUE)
    cdef vd* value = NULL
    cdef bint measured = False
    cdef Node node
    for at in range(e.n_nodes):
        node, value = e.nodes[at], buffer(patch, at, VALUE)
        if node.kind >= PERIODIC and node.size == 1 and not measured:
            measure(patch, squares)
            measured = True
        if node.kind == CONSTANT:
            fill(value, count, e.numbers[node.at])
        elif node.kind == WHITE:
            fill(value, count, 0)
            for v in range(max(0, -patch.diagonal), min(patch.n_rows, patch.n_columns - patch.diagonal)):
                (<double*>(value + v * patch.width))[patch.diagonal + v] = e.numbers[node.at]
        elif node.kind == DOT:
            tiles(patch, PRODUCTS, value)
            for v in range(count):
                value[v] = value[v] + vd_splat(e.numbers[node.at] * e.numbers[node.at])
        elif node.kind == SUM:
            for v in range(count):
                value[v] = buffer(patch, node.a, VALUE)[v] + buffer(patch, node.b, VALUE)[v]
        elif node.kind == PRODUCT:
            multiply(buffer(patch, node.a, VALUE), buffer(patch, node.b, VALUE), count, value)
        elif node.kind == POWER:
            raise_to(buffer(patch, node.a, VALUE), count, e.numbers[node.at], value, buffer(patch, at, SLOPE))
        elif node.kind == PERIODIC:
            periodic(
                squares, count, e.numbers[node.at], e.numbers[node.a], value,
                buffer(patch, at, SLOPE) if slopes else NULL, buffer(patch, at, OTHER_SLOPE),
            )
        else:
            evaluate_radial(e, patch, at, slopes)
    return value


cdef inline void report(const Patch* patch, int slot, const vd* weight, const vd* slope) noexcept nogil:
    """Hands over the weighted derivatives by one hyperparameter."""
    cdef vd even = vd_splat(0), odd = even
    cdef Py_ssize_t r, j, at
    if slot < 0:
        return
    if patch.n_slots:
        for r in range(patch.n_rows):
            for j in range(patch.n_columns):
                at = r * patch.width * D_LANES + j
                patch.gradient[r * patch.gradient_stride + j * patch.n_slots + slot] = (
                    (<const double*>weight)[at] * (<const double*>slope)[at]
                )
        return
    for at in range(0, patch.n_rows * patch.width, 2):
        even, odd = vd_fma(weight[at], slope[at], even), vd_fma(weight[at + 1], slope[at + 1], odd)
    patch.gradient[slot] += vd_sum(even + odd)


cdef inline void differentiate_radial(const Expression* e, const Patch* patch, Py_ssize_t at) noexcept nogil:
    cdef Node node = e.nodes[at]
    cdef vd* weight = buffer(patch, at, WEIGHT)
    cdef vd* s = buffer(patch, at, SCALED_SQUARES)
    cdef Py_ssize_t j
    if node.kind == RATIONAL:
        report(patch, e.slots[node.a], weight, buffer(patch, at, OTHER_SLOPE))
    if e.slots[node.at] < 0:
        return
    multiply(weight, buffer(patch, at, SLOPE), patch.n_rows * patch.width, weight)
    for j in range(node.size):
        if node.size > 1:
            column_squares(patch, j, e.numbers[node.at + j], False, s)
        report(patch, e.slots[node.at + j], weight, s)


cdef inline void differentiate(const Expression* e, const Patch* patch) noexcept nogil:
    """Reports the derivatives by the log-hyperparameters, times the last node's WEIGHT."""
    cdef Py_ssize_t at, v, count = patch.n_rows * patch.width
    cdef vd* weight
    cdef Node node
    for at in range(e.n_nodes - 1, -1, -1):
        node, weight = e.nodes[at], buffer(patch, at, WEIGHT)
        if node.kind == CONSTANT or node.kind == WHITE:
            report(patch, e.slots[node.at], weight, buffer(patch, at, VALUE))
        elif node.kind == DOT:
            fill(buffer(patch, at, SLOPE), count, 2 * e.numbers[node.at] * e.numbers[node.at])
            report(patch, e.slots[node.at], weight, buffer(patch, at, SLOPE))
        elif node.kind == SUM:
            for v in range(count):
                buffer(patch, node.a, WEIGHT)[v] = buffer(patch, node.b, WEIGHT)[v] = weight[v]
        elif node.kind == PRODUCT:
            multiply(weight, buffer(patch, node.b, VALUE), count, buffer(patch, node.a, WEIGHT))
            multiply(weight, buffer(patch, node.a, VALUE), count, buffer(patch, node.b, WEIGHT))
        elif node.kind == POWER:
            multiply(weight, buffer(patch, at, SLOPE), count, buffer(patch, node.a, WEIGHT))
        elif node.kind == PERIODIC:
            report(patch, e.slots[node.at], weight, buffer(patch, at, SLOPE))
            report(patch, e.slots[node.a], weight, buffer(patch, at, OTHER_SLOPE))
        else:
            differentiate_radial(e, patch, at)
