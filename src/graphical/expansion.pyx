"""Alpha-expansion on a grid of two or three axes (Boykov, Veksler and Zabih 2001).

    E(x) = sum_p unary[p, x_p] + sum_(p, q) w_pq pairwise[x_p, x_q],        q one step after p along an axis.

A move lets any set of pixels take the label alpha. The best set is the source's side of a minimum cut, and
what is left of the source's arcs is the fall in energy. With two labels, one move from all 0 is exact.
Strips have a fixed size and join in a fixed order, so the number of threads does not change the result.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from fastml._native.pool cimport parallel_for
from graphical.maxflow cimport END, SOURCE, Node, PlaneNode, Search, SpaceNode, n_arcs, plant, saturate, wake
from runtime.arrays cimport address, reserve

cdef enum:
    STRIP_NODES = 1 << 14  # solved while they are in the cache
    STRIP_LAYERS = 16  # the least thickness, since each seam is searched again

cdef struct End:  # one pixel's part of an edge of weight 1
    double gain, capacity

cdef struct Strip:
    Search search
    int64_t n_augmentations
    double gain  # the largest that one root has left

cdef struct Grid:
    int n_axes
    Py_ssize_t shape[3]
    Py_ssize_t steps[6]
    Py_ssize_t n_pixels, n_labels, strip_length, n_strips
    const double* unary
    const double* pairwise
    const double* weights  # [axis, p] for the edge from p onwards; NULL for all 1
    const int32_t* evidence  # a label or -1; NULL for none
    int32_t* labels
    int32_t alpha
    End* ends  # [whether the neighbour comes first, own label, neighbour's label]
    void* nodes
    Strip* strips
    Py_ssize_t width  # strips on each side of the seams being joined


cdef void split_edges(Grid* grid) noexcept nogil:
    """Writes each pair's four energies as gains and capacities, as evenly as keeps the capacities positive."""
    cdef Py_ssize_t a, b, n = grid.n_labels, alpha = grid.alpha
    cdef double neither, first, second, both = grid.pairwise[alpha * n + alpha], cost
    for a in range(n):
        for b in range(n):
            neither = grid.pairwise[a * n + b]
            first, second = grid.pairwise[alpha * n + b], grid.pairwise[a * n + alpha]
            cost = min(max((both - neither) / 2, both - second), first - neither)  # of the first pixel's switch
            grid.ends[a * n + b] = End(-cost, max(first - neither - cost, 0.0))
            grid.ends[(n + b) * n + a] = End(cost - (both - neither), max(cost - (both - second), 0.0))


cdef void build(Node* nodes, const Grid* grid, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t place[3]
    cdef Py_ssize_t p, q, label, n = grid.n_labels
    cdef int d, axis
    cdef const End* end
    cdef double excess, weight
    place[0], place[1], place[2] = first // grid.steps[0], 0, 0
    for p in range(first, stop):
        label = grid.labels[p]
        excess = grid.unary[p * n + label] - grid.unary[p * n + grid.alpha]
        if grid.evidence and grid.evidence[p] >= 0:
            excess = INFINITY if grid.evidence[p] == grid.alpha != label else -INFINITY
        for d in range(n_arcs(nodes)):
            axis, q = d // 2, p + grid.steps[d]
            if place[axis] == (0 if d % 2 else grid.shape[axis] - 1):
                nodes[p].residual[d] = 0
                continue
            end = grid.ends + (d % 2 * n + label) * n + grid.labels[q]
            weight = grid.weights[axis * grid.n_pixels + (q if d % 2 else p)] if grid.weights else 1
            excess += weight * end.gain
            nodes[p].residual[d] = weight * end.capacity
        nodes[p].excess = -INFINITY if label == grid.alpha else excess  # which keeps it out of every search
        axis = n_arcs(nodes) // 2 - 1
        while axis and place[axis] == grid.shape[axis] - 1:
            place[axis] = 0
            axis -= 1
        place[axis] += 1


cdef int solve(Node* nodes, Grid* grid, Py_ssize_t k) except -1 nogil:
    """Solves strip k if `width` is 0, and otherwise joins the k-th pair of solved ranges."""
    cdef Strip* strip = grid.strips + (2 * k * grid.width if grid.width else k)
    cdef Search search = strip.search
    cdef Py_ssize_t seam = search.stop
    if grid.width:
        search.stop, search.clock = strip[grid.width].search.stop, max(search.clock, strip[grid.width].search.clock)
        wake(nodes, &search, seam - grid.steps[0], seam + grid.steps[0])
    else:
        search.first, search.stop = k * grid.strip_length, min((k + 1) * grid.strip_length, grid.n_pixels)
        search.steps, search.first_active, search.first_orphan, search.clock = grid.steps, END, END, 0
        build(nodes, grid, search.first, search.stop)
        plant(nodes, &search)
    strip.n_augmentations -= search.clock
    saturate(nodes, &search)
    strip.n_augmentations += search.clock
    strip.search = search
    return 0


cdef void relabel(Node* nodes, Grid* grid, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t p
    cdef double gain = 0
    cdef int32_t alpha = grid.alpha
    for p in range(k * grid.strip_length, min((k + 1) * grid.strip_length, grid.n_pixels)):
        grid.labels[p] = alpha if nodes[p].tree == SOURCE else grid.labels[p]
        gain = max(gain, nodes[p].excess)
    grid.strips[k].gain = gain


cdef int solve_block(void* context, Py_ssize_t k, int worker) except -1 nogil:
    cdef Grid* grid = <Grid*>context
    return solve(<PlaneNode*>grid.nodes, grid, k) if grid.n_axes == 2 else solve(<SpaceNode*>grid.nodes, grid, k)


cdef int relabel_block(void* context, Py_ssize_t k, int worker) except -1 nogil:
    cdef Grid* grid = <Grid*>context
    if grid.n_axes == 2:
        relabel(<PlaneNode*>grid.nodes, grid, k)
    else:
        relabel(<SpaceNode*>grid.nodes, grid, k)
    return 0


cdef double move(Grid* grid, int32_t alpha, int n_threads) except -1 nogil:
    """Makes the best move. Returns a lower bound on the fall in energy, which is 0 only if there is none."""
    cdef Py_ssize_t k
    cdef double gain = 0
    grid.alpha, grid.width = alpha, 0
    split_edges(grid)
    parallel_for(solve_block, grid, grid.n_strips, n_threads)
    grid.width = 1
    while grid.width < grid.n_strips:
        parallel_for(solve_block, grid, (grid.n_strips + grid.width - 1) // (2 * grid.width), n_threads)
        grid.width *= 2
    parallel_for(relabel_block, grid, grid.n_strips, n_threads)
    for k in range(grid.n_strips):
        gain = max(gain, grid.strips[k].gain)
    return gain


cdef int lay_out(Grid* grid, shape, list owner) except -1:
    cdef int axis
    grid.n_axes, grid.n_pixels = len(shape), 1
    for axis in range(grid.n_axes - 1, -1, -1):
        grid.shape[axis], grid.steps[2 * axis], grid.steps[2 * axis + 1] = shape[axis], grid.n_pixels, -grid.n_pixels
        grid.n_pixels *= grid.shape[axis]
    grid.strip_length = grid.steps[0] * max(STRIP_NODES // grid.steps[0], <Py_ssize_t>STRIP_LAYERS)
    grid.n_strips = (grid.n_pixels + grid.strip_length - 1) // grid.strip_length
    grid.strips = <Strip*>reserve(owner, grid.n_strips * sizeof(Strip), True)
    grid.ends = <End*>reserve(owner, 2 * grid.n_labels * grid.n_labels * sizeof(End), False)
    grid.nodes = reserve(owner, grid.n_pixels * (sizeof(PlaneNode) if grid.n_axes == 2 else sizeof(SpaceNode)), False)
    return 0


def expand(shape, unary, pairwise, weights, evidence, labels, Py_ssize_t first_label, Py_ssize_t max_moves,
           double negligible, int n_threads):
    """Improves `labels` by a move for each label in turn, until none gains more than `negligible`.

    Returns whether that point was reached, and the numbers of moves and of augmenting paths.
    """
    cdef Grid grid
    cdef list owner = []
    cdef Py_ssize_t k, n_moves = 0, n_settled = 0, n_augmentations = 0
    grid.n_labels, grid.labels = len(pairwise), <int32_t*>address(labels)
    grid.unary, grid.pairwise = <const double*>address(unary), <const double*>address(pairwise)
    grid.weights, grid.evidence = <const double*>address(weights), <const int32_t*>address(evidence)
    lay_out(&grid, shape, owner)
    with nogil:
        while n_moves < max_moves and n_settled < grid.n_labels:
            if move(&grid, (first_label + n_moves) % grid.n_labels, n_threads) > negligible:
                n_settled = 0
            n_moves, n_settled = n_moves + 1, n_settled + 1
        for k in range(grid.n_strips):
            n_augmentations += grid.strips[k].n_augmentations
    return n_settled == grid.n_labels, n_moves, n_augmentations
