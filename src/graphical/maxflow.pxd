# Maximum flow on a grid, by two search trees that survive each augmentation (Boykov and Kolmogorov 2004).
#
# Arcs are implicit: arc d of a node leads `steps[d]` nodes on, and d ^ 1 leads back. Arcs that would leave
# the grid have no capacity either way. A node of a plane, with its four arcs, is one cache line.
#
# A search sees only a range of nodes. Its flow and its trees stay valid in any larger range, so strips are
# solved apart, and then joined by waking the nodes along their seams (as in Liu and Sun 2010).

from libc.stdint cimport INT32_MAX, int8_t, int32_t, int64_t

from fastml._native.pool cimport checkpoint

cdef enum:
    FREE = 0
    SOURCE = 1
    SINK = -1

cdef enum:  # parents other than an arc
    ROOT = 8
    ORPHAN = 16

cdef enum:  # links of a queue other than a node
    UNLISTED = -1
    END = -2

cdef struct PlaneNode:
    double residual[4]
    double excess  # what is left of the arc from the source, or if negative of the arc to the sink
    int64_t stamp  # when `depth` was last known to be right
    int32_t depth, next_active, next_orphan
    int8_t tree, parent

cdef struct SpaceNode:
    double residual[6]
    double excess
    int64_t stamp
    int32_t depth, next_active, next_orphan
    int8_t tree, parent

ctypedef fused Node:
    PlaneNode
    SpaceNode

cdef struct Search:
    Py_ssize_t first, stop
    Py_ssize_t steps[6]
    int32_t first_active, last_active, first_orphan, last_orphan
    int64_t clock  # counts augmentations


cdef inline int n_arcs(Node* nodes) noexcept nogil:
    return sizeof(nodes.residual) // sizeof(double)


cdef inline bint sees(const Search* search, Py_ssize_t p) noexcept nogil:
    return <size_t>(p - search.first) < <size_t>(search.stop - search.first)


cdef inline double* outward(Node* nodes, Py_ssize_t p, Py_ssize_t q, int d, int tree) noexcept nogil:
    """The residual that lets p be the parent of its neighbour q, along arc d, in `tree`."""
    return &nodes[p].residual[d] if tree == SOURCE else &nodes[q].residual[d ^ 1]


cdef inline void activate(Node* nodes, Search* search, Py_ssize_t p) noexcept nogil:
    if nodes[p].next_active == UNLISTED:
        nodes[p].next_active = END
        if search.first_active == END:
            search.first_active = p
        else:
            nodes[search.last_active].next_active = p
        search.last_active = p


cdef inline void orphan(Node* nodes, Search* search, Py_ssize_t p, bint urgent) noexcept nogil:
    nodes[p].parent, nodes[p].next_orphan = ORPHAN, END
    if search.first_orphan == END:
        search.first_orphan = search.last_orphan = p
    elif urgent:
        nodes[p].next_orphan, search.first_orphan = search.first_orphan, p
    else:
        nodes[search.last_orphan].next_orphan = p
        search.last_orphan = p


cdef inline void plant(Node* nodes, Search* search) noexcept nogil:
    """Pushes what flow it can between neighbours, with no trees to repair, and then roots the trees."""
    cdef Py_ssize_t p, q
    cdef int d
    cdef double flow
    for p in range(search.first, search.stop):
        if nodes[p].excess > 0:
            for d in range(n_arcs(nodes)):
                q = p + search.steps[d]
                if sees(search, q):
                    flow = max(min(nodes[p].excess, -nodes[q].excess, nodes[p].residual[d]), 0.0)
                    nodes[p].excess -= flow
                    nodes[q].excess += flow
                    nodes[p].residual[d] -= flow
                    nodes[q].residual[d ^ 1] += flow
    for p in range(search.first, search.stop):
        nodes[p].tree, nodes[p].parent = (nodes[p].excess > 0) - (nodes[p].excess < 0), ROOT
        nodes[p].stamp, nodes[p].depth, nodes[p].next_active = 0, 1, UNLISTED
    wake(nodes, search, search.first, search.stop)


cdef inline void wake(Node* nodes, Search* search, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """Activates those of these nodes that lie on the edge of their tree."""
    cdef Py_ssize_t p, q
    cdef int d, differences
    for p in range(first, stop):
        differences = 0
        for d in range(n_arcs(nodes)):
            q = p + search.steps[d]
            if sees(search, q):
                differences |= nodes[q].tree ^ nodes[p].tree
        if differences and nodes[p].tree != FREE:
            activate(nodes, search, p)


cdef inline int grow(Node* nodes, Search* search, Py_ssize_t p) noexcept nogil:
    """Adds p's free neighbours to its tree. Returns an open arc to the other tree, or -1."""
    cdef int d, tree = nodes[p].tree
    cdef Py_ssize_t q
    for d in range(n_arcs(nodes)):
        q = p + search.steps[d]
        if not sees(search, q) or outward(nodes, p, q, d, tree)[0] <= 0:
            continue
        if nodes[q].tree == -tree:
            return d
        if nodes[q].tree == FREE:
            nodes[q].tree = tree
            activate(nodes, search, q)
        elif nodes[q].stamp > nodes[p].stamp or nodes[q].depth <= nodes[p].depth + 1:
            continue  # its own path is no longer
        nodes[q].parent, nodes[q].stamp, nodes[q].depth = d ^ 1, nodes[p].stamp, nodes[p].depth + 1
    return -1


cdef inline double bottleneck(Node* nodes, const Search* search, Py_ssize_t p, int tree, double flow) noexcept nogil:
    cdef int d
    while nodes[p].parent != ROOT:
        d = nodes[p].parent
        flow = min(flow, outward(nodes, p + search.steps[d], p, d ^ 1, tree)[0])
        p += search.steps[d]
    return min(flow, tree * nodes[p].excess)


cdef inline void push(Node* nodes, Search* search, Py_ssize_t p, int tree, double flow) noexcept nogil:
    """Sends flow between p and its root, and orphans the nodes below the arcs that this fills."""
    cdef Py_ssize_t q
    cdef int d
    while nodes[p].parent != ROOT:
        d = nodes[p].parent
        q = p + search.steps[d]
        outward(nodes, p, q, d, tree)[0] += flow
        outward(nodes, q, p, d ^ 1, tree)[0] -= flow
        if outward(nodes, q, p, d ^ 1, tree)[0] <= 0:
            orphan(nodes, search, p, True)
        p = q
    nodes[p].excess -= tree * flow
    if nodes[p].excess == 0:
        orphan(nodes, search, p, True)


cdef inline void augment(Node* nodes, Search* search, Py_ssize_t p, int d) noexcept nogil:
    """Along the path through arc d of p, a node of the source's tree."""
    cdef Py_ssize_t q = p + search.steps[d]
    cdef double flow = bottleneck(nodes, search, q, SINK, bottleneck(nodes, search, p, SOURCE, nodes[p].residual[d]))
    nodes[p].residual[d] -= flow
    nodes[q].residual[d ^ 1] += flow
    push(nodes, search, p, SOURCE, flow)
    push(nodes, search, q, SINK, flow)


cdef inline int32_t rooted_depth(Node* nodes, const Search* search, Py_ssize_t start) noexcept nogil:
    """The depth of a node, or INT32_MAX if its path ends at an orphan. Stamps the depths along a good path."""
    cdef Py_ssize_t p = start
    cdef int32_t length = 0
    while nodes[p].stamp != search.clock:
        if nodes[p].parent == ORPHAN:
            return INT32_MAX
        if nodes[p].parent == ROOT:
            nodes[p].stamp, nodes[p].depth = search.clock, 1
            break
        p, length = p + search.steps[nodes[p].parent], length + 1
    cdef int32_t depth = nodes[p].depth + length
    while start != p:
        nodes[start].stamp, nodes[start].depth = search.clock, nodes[p].depth + length
        start, length = start + search.steps[nodes[start].parent], length - 1
    return depth


cdef inline void adopt(Node* nodes, Search* search, Py_ssize_t p) noexcept nogil:
    """Gives an orphan the shallowest parent that it can have, or frees it and orphans its children."""
    cdef int d, tree = nodes[p].tree, parent = ORPHAN
    cdef int32_t depth, least = INT32_MAX
    cdef Py_ssize_t q
    for d in range(n_arcs(nodes)):
        q = p + search.steps[d]
        if sees(search, q) and nodes[q].tree == tree and outward(nodes, q, p, d ^ 1, tree)[0] > 0:
            depth = rooted_depth(nodes, search, q)
            if depth < least:
                least, parent = depth, d
    if parent != ORPHAN:
        nodes[p].parent, nodes[p].stamp, nodes[p].depth = parent, search.clock, least + 1
        return
    nodes[p].tree = FREE
    for d in range(n_arcs(nodes)):
        q = p + search.steps[d]
        if sees(search, q) and nodes[q].tree == tree:
            if outward(nodes, q, p, d ^ 1, tree)[0] > 0:
                activate(nodes, search, q)
            if nodes[q].parent == d ^ 1:
                orphan(nodes, search, q, False)


cdef inline int saturate(Node* nodes, Search* search) except -1 nogil:
    """Augments until no node is active. The source's tree is then the smallest side of a minimum cut."""
    cdef Py_ssize_t p, q
    cdef int d
    while search.first_active != END:
        p = search.first_active
        d = grow(nodes, search, p) if nodes[p].tree != FREE else -1
        if d < 0:
            search.first_active, nodes[p].next_active = nodes[p].next_active, UNLISTED
            continue
        search.clock += 1
        if nodes[p].tree == SINK:
            p, d = p + search.steps[d], d ^ 1
        augment(nodes, search, p, d)
        while search.first_orphan != END:
            q = search.first_orphan
            search.first_orphan = nodes[q].next_orphan
            adopt(nodes, search, q)
        if search.clock % 256 == 0:
            checkpoint()
    return 0
