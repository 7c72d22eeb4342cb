"""The built-in structured SVM: a linear score for each row's label, plus one for each pair of neighbours.

    score(y) = sum over t of coef[y[t]] . x[t] + intercept[y[t]] + transition[y[t], y[t + 1]]

The loss is the number of wrong labels. The weights travel as one vector: coef, intercept and, for a chain,
transition. fastml/structured/_frank_wolfe.py states the problem and the step.

An example's dual variables are kept as marginals: a distribution over the labels of each row, and the
expected count of each pair. They are far smaller than its share of the weights, and they are zero for every
label that it was never given, so a step touches few rows of coef.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.string cimport memcpy

from chain.recursion cimport Moves, Walk, best_state, fill, trace, walk_best
from distance.tile cimport inlined_void, round_up
from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport address, reserve
from runtime.scratch cimport Scratch, release, take
from simd.lanes cimport get, put
from simd.vector cimport (
    D_LANES, lowest_bit, prefetch, vd, vd_fma, vd_load, vd_lt, vd_max, vd_select, vd_splat, vd_sum, vl_bits,
)

cdef enum:
    DOT_ROWS = 3
    DOT_LABELS = 4
    BLEND_VECTORS = 8
    BLOCK_WORK = 1 << 19  # multiply-adds in one block of a decoding
    CHECK_ROWS = 3 << 10  # between looks for Ctrl-C

cdef double FADED = 1e-20  # a smaller marginal is 0


cdef struct Model:
    Py_ssize_t n_labels, n_features, span  # span: vectors in a row of coef
    bint is_chain
    vd* coef
    vd* intercept
    Moves moves  # its `logs` are the transition scores


cdef struct Examples:
    const double* X
    const Py_ssize_t* edges  # example i is rows edges[i] to edges[i + 1]
    const Py_ssize_t* labels  # NULL for plain decoding


cdef inline inlined_void dot_tile(const Model* model, const double* x, int n_rows, vd* scores) noexcept nogil:
    """Lanes run along the features, so that a step can add a row of X to a row of coef."""
    cdef vd sums[DOT_ROWS * DOT_LABELS]
    cdef const vd* coef
    cdef Py_ssize_t group, r, c, j, k, d = model.n_features, whole = d // D_LANES
    cdef double total
    for group in range((model.n_labels + DOT_LABELS - 1) // DOT_LABELS):
        coef = model.coef + group * DOT_LABELS * model.span
        for c in range(n_rows * DOT_LABELS):
            sums[c] = vd_splat(0)
        for j in range(whole):
            for c in range(DOT_LABELS):
                for r in range(n_rows):
                    k = r * DOT_LABELS + c
                    sums[k] = vd_fma(vd_load(x + r * d + j * D_LANES), coef[c * model.span + j], sums[k])
        for c in range(DOT_LABELS):
            k = group * DOT_LABELS + c
            for r in range(n_rows if k < model.n_labels else 0):
                put(scores + r * model.moves.width, k, vd_sum(sums[r * DOT_LABELS + c]) + get(model.intercept, k))
    for j in range(whole * D_LANES, d):
        for r in range(n_rows):
            for k in range(model.n_labels):
                total = get(scores + r * model.moves.width, k) + x[r * d + j] * get(model.coef + k * model.span, j)
                put(scores + r * model.moves.width, k, total)


cdef int score_rows(
    const Model* model, const Examples* data, Py_ssize_t start, Py_ssize_t n_rows, vd* scores
) except -1 nogil:
    """With labels, 1 is taken from the right one's score: the loss, less a constant."""
    cdef Py_ssize_t t, group, width = model.moves.width
    cdef const double* x
    for t in range(n_rows):
        scores[(t + 1) * width - 1] = vd_splat(-INFINITY)
    for group in range((n_rows + DOT_ROWS - 1) // DOT_ROWS):
        t = group * DOT_ROWS
        x = data.X + (start + t) * model.n_features
        if n_rows - t >= DOT_ROWS:
            dot_tile(model, x, DOT_ROWS, scores + t * width)
        elif n_rows - t == 2:
            dot_tile(model, x, 2, scores + t * width)
        else:
            dot_tile(model, x, 1, scores + t * width)
        if t and t % CHECK_ROWS == 0:
            checkpoint()
    for t in range(n_rows if data.labels else 0):
        put(scores + t * width, data.labels[start + t], get(scores + t * width, data.labels[start + t]) - 1)
    return 0


cdef void best_path(
    const Model* model, const vd* scores, Py_ssize_t n_rows, vd* lattices, Py_ssize_t* path
) noexcept nogil:
    """`lattices` has room for 2 n_rows rows."""
    cdef Py_ssize_t width = model.moves.width
    cdef Walk walk = Walk(&model.moves, NULL, scores, NULL, lattices, lattices + n_rows * width, width, width, width, 0)
    if n_rows == 1:
        path[0] = best_state(scores, model.n_labels)
    else:
        walk_best(&walk, n_rows)
        trace(&walk, n_rows, best_state(walk.leaving + (n_rows - 1) * width, model.n_labels), path)


cdef double path_score(const Model* model, const vd* scores, Py_ssize_t n_rows, const Py_ssize_t* path) noexcept nogil:
    cdef Py_ssize_t t, width = model.moves.width
    cdef double total = get(scores, path[0])
    for t in range(1, n_rows):
        total += get(scores + t * width, path[t]) + get(model.moves.logs + path[t - 1] * width, path[t])
    return total


cdef struct Decoding:
    const Model* model
    Examples data
    Py_ssize_t n_examples, per_block
    Py_ssize_t* path
    double* hinges  # or NULL
    double* scores  # or NULL


cdef int decode_block(void* argument, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Decoding* job = <Decoding*>argument
    cdef const Py_ssize_t* edges = job.data.edges
    cdef Py_ssize_t i, n, width = job.model.moves.width, n_labels = job.model.n_labels
    cdef Py_ssize_t first = block * job.per_block, end = min(first + job.per_block, job.n_examples)
    cdef Py_ssize_t start = edges[first], n_rows = edges[end] - start
    cdef Scratch scratch = Scratch(NULL)
    cdef const vd* own
    cdef vd* scores
    try:
        scores = <vd*>take(&scratch, 3 * n_rows * width * sizeof(vd))
        score_rows(job.model, &job.data, start, n_rows, scores)
        for i in range(n_rows if job.scores else 0):
            memcpy(job.scores + (start + i) * n_labels, scores + i * width, n_labels * sizeof(double))
        for i in range(first, end):
            own, n = scores + (edges[i] - start) * width, edges[i + 1] - edges[i]
            best_path(job.model, own, n, scores + n_rows * width, job.path + edges[i])
            if job.hinges:
                job.hinges[i] = path_score(job.model, own, n, job.path + edges[i])
                job.hinges[i] -= path_score(job.model, own, n, job.data.labels + edges[i])
    finally:
        release(&scratch)
    return 0


cdef class Decoder:
    """Packed weights. Unless they are a chain's, every example must be one row."""

    cdef Model model
    cdef list memory

    def __init__(self, const double[::1] weights, Py_ssize_t n_labels, Py_ssize_t n_features, bint is_chain):
        cdef Py_ssize_t width = round_up(n_labels, D_LANES) // D_LANES
        cdef Py_ssize_t span = round_up(n_features, D_LANES) // D_LANES
        self.memory = []
        cdef vd* transition = self.zeros(is_chain * width * width * D_LANES)
        self.model = Model(
            n_labels, n_features, span, is_chain, self.zeros(round_up(n_labels, DOT_LABELS) * span), self.zeros(width),
            Moves(n_labels, width, NULL, transition, NULL, self.zeros(width), NULL, NULL),
        )
        self.transfer(<double*>&weights[0], True)

    cdef vd* zeros(self, Py_ssize_t n_vectors) except NULL:
        return <vd*>reserve(self.memory, n_vectors * sizeof(vd), True)

    cdef void transfer(self, double* weights, bint inward) noexcept:
        cdef Py_ssize_t r, size, n = self.model.n_labels
        cdef vd* row
        for r in range(n + 1 + n * self.model.is_chain):
            if r < n:
                row, size = self.model.coef + r * self.model.span, self.model.n_features
            elif r == n:
                row, size = self.model.intercept, n
            else:
                row, size = self.model.moves.logs + (r - n - 1) * self.model.moves.width, n
            memcpy(<void*>row if inward else weights, weights if inward else <void*>row, size * sizeof(double))
            weights += size

    def weights(self):
        cdef Py_ssize_t n = self.model.n_labels
        weights = np.empty(n * (self.model.n_features + 1 + n * self.model.is_chain))
        self.transfer(<double*>address(weights), False)
        return weights

    def decode(self, X, edges, int n_threads, labels=None, hinges=None, scores=None):
        """The best label of each row.

        Given the true `labels`, the loss is added to the score, and `hinges` gets each example's margin violation.
        `scores` gets each row's score for each label.
        """
        cdef Py_ssize_t n_rows = len(X), n = len(edges) - 1, k = self.model.n_labels
        cdef Py_ssize_t work = n_rows // n * (k + DOT_LABELS) * (self.model.n_features + k * self.model.is_chain + 16)
        path = np.empty(n_rows, np.intp)
        cdef Decoding job = Decoding(
            &self.model, Examples(<double*>address(X), <Py_ssize_t*>address(edges), <Py_ssize_t*>address(labels)),
            n, 1 + BLOCK_WORK // work, <Py_ssize_t*>address(path), <double*>address(hinges), <double*>address(scores),
        )
        with nogil:
            parallel_for(decode_block, &job, (n + job.per_block - 1) // job.per_block, n_threads)
        return path


cdef struct Blend:  # of rows of X
    Py_ssize_t size
    const double** rows
    double* shares


cdef inline inlined_void blend_vectors(
    const Blend* blend, Py_ssize_t first, int n_vectors, vd* out, vd* squares
) noexcept nogil:
    cdef vd sums[BLEND_VECTORS]
    cdef Py_ssize_t s, v
    for v in range(n_vectors):
        sums[v] = vd_splat(0)
    for s in range(blend.size):
        for v in range(n_vectors):
            sums[v] = vd_fma(vd_splat(blend.shares[s]), vd_load(blend.rows[s] + (first + v) * D_LANES), sums[v])
    for v in range(n_vectors):
        out[first + v] = sums[v]
        squares[v % 2] = vd_fma(sums[v], sums[v], squares[v % 2])


cdef double blend_rows(const Blend* blend, Py_ssize_t n_features, vd* out) noexcept nogil:
    """Writes the weighted sum of the rows, and returns its squared length."""
    cdef Py_ssize_t s, j, v = 0, whole = n_features // D_LANES
    cdef double total, square = 0
    cdef vd squares[2]
    squares[0] = squares[1] = vd_splat(0)
    while v + BLEND_VECTORS <= whole:
        blend_vectors(blend, v, BLEND_VECTORS, out, squares)
        v += BLEND_VECTORS
    for j in range(v, whole):
        blend_vectors(blend, j, 1, out, squares)
    for j in range(whole * D_LANES, n_features):
        total = 0
        for s in range(blend.size):
            total += blend.shares[s] * blend.rows[s][j]
        put(out, j, total)
        square += total * total
    return square + vd_sum(squares[0] + squares[1])


cdef inline void add_multiple(vd* row, double factor, const vd* other, Py_ssize_t n_vectors) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(n_vectors):
        row[v] = vd_fma(vd_splat(factor), other[v], row[v])


cdef inline void fade(vd* marginals, Py_ssize_t n_vectors, double kept) noexcept nogil:
    cdef Py_ssize_t v
    cdef vd value
    for v in range(n_vectors):
        value = marginals[v] * vd_splat(kept)
        marginals[v] = vd_select(vd_lt(value, vd_splat(FADED)), vd_splat(0), value)


cdef inline void bump(vd* row, Py_ssize_t k, double amount) noexcept nogil:
    put(row, k, get(row, k) + amount)


@cython.final
cdef class Trainer(Decoder):
    """Starts from zero weights. The direction of a step is E[features] - features(path), under the marginals."""

    cdef Examples data
    cdef const double* costs
    cdef double unit  # the value of the intercept's feature
    cdef vd* marginals
    cdef vd* pairs  # n_labels rows per example
    cdef vd* scores
    cdef vd* lattices
    cdef Py_ssize_t* path
    cdef Py_ssize_t* active  # the labels on the path, or with a marginal
    cdef Py_ssize_t n_active
    cdef Model direction
    cdef Blend blend

    def __init__(self, X, edges, labels, costs, Py_ssize_t n_labels, bint is_chain, bint fit_intercept):
        cdef Py_ssize_t i, d = X.shape[1], n = len(edges) - 1, longest = np.diff(edges).max()
        Decoder.__init__(self, np.zeros(n_labels * (d + 1 + n_labels * is_chain)), n_labels, d, is_chain)
        cdef Py_ssize_t width = self.model.moves.width
        self.memory += [X, edges, labels, costs]
        self.data = Examples(<double*>address(X), <Py_ssize_t*>address(edges), <Py_ssize_t*>address(labels))
        self.costs, self.unit = <double*>address(costs), fit_intercept
        self.marginals, self.pairs = self.zeros(len(X) * width), self.zeros(is_chain * n * n_labels * width)
        self.scores, self.lattices = self.zeros(longest * width), self.zeros(2 * longest * width)
        self.path, self.active = <Py_ssize_t*>self.zeros(longest), <Py_ssize_t*>self.zeros(width)
        self.blend = Blend(0, <const double**>self.zeros(longest), <double*>self.zeros(longest))
        self.direction.coef, self.direction.intercept = self.zeros(n_labels * self.model.span), self.zeros(width)
        self.direction.moves.logs = self.zeros(is_chain * n_labels * width)
        for i in range(n):
            self.add_path(i, self.data.labels + self.data.edges[i], 1)

    cdef inline vd* pairs_of(self, Py_ssize_t i) noexcept nogil:
        return self.pairs + i * self.model.n_labels * self.model.moves.width

    cdef void add_path(self, Py_ssize_t i, const Py_ssize_t* path, double share) noexcept nogil:
        cdef Py_ssize_t t, start = self.data.edges[i], width = self.model.moves.width
        for t in range(self.data.edges[i + 1] - start):
            bump(self.marginals + (start + t) * width, path[t], share)
            if t:
                bump(self.pairs_of(i) + path[t - 1] * width, path[t], share)

    cdef double find_active(self, const vd* marginals, Py_ssize_t n_rows) noexcept nogil:
        """Lists the active labels, and returns the expected score of the rows."""
        cdef Py_ssize_t t, v, k, width = self.model.moves.width
        cdef vd* largest = self.lattices
        cdef vd expected = vd_splat(0)
        cdef unsigned bits
        fill(largest, width, 0)
        for t in range(n_rows):
            for v in range(width):
                k = t * width + v
                largest[v] = vd_max(largest[v], marginals[k])
                expected += vd_select(vd_lt(vd_splat(0), marginals[k]), marginals[k] * self.scores[k], vd_splat(0))
        for t in range(n_rows):
            put(largest, self.path[t], 1)
        self.n_active = 0
        for v in range(width):
            bits = vl_bits(vd_lt(vd_splat(0), largest[v]))
            while bits:
                self.active[self.n_active] = v * D_LANES + lowest_bit(bits)
                self.n_active, bits = self.n_active + 1, bits & (bits - 1)
        return vd_sum(expected)

    cdef double expected_pair_score(self, const vd* pairs) noexcept nogil:
        """Also copies the active rows to the direction."""
        cdef Py_ssize_t a, v, width = self.model.moves.width
        cdef vd part, total = vd_splat(0)
        for a in range(self.n_active):
            part = vd_splat(0)
            for v in range(self.active[a] * width, (self.active[a] + 1) * width):
                self.direction.moves.logs[v] = pairs[v]
                part = vd_fma(pairs[v], self.model.moves.logs[v], part)
            total += part
        return vd_sum(total)

    cdef double aim(self, Py_ssize_t start, Py_ssize_t n_rows) noexcept nogil:
        """Completes the direction, and returns its squared length."""
        cdef Py_ssize_t a, k, t, v, size, width = self.model.moves.width, d = self.model.n_features
        cdef vd* pairs = self.direction.moves.logs
        cdef double share, total, square = 0
        cdef vd squares
        for t in range(1, n_rows):
            bump(pairs + self.path[t - 1] * width, self.path[t], -1)
        for a in range(self.n_active):
            k, size, total, squares = self.active[a], 0, 0, vd_splat(0)
            for t in range(n_rows):
                share = get(self.marginals + (start + t) * width, k) - (self.path[t] == k)
                self.blend.rows[size], self.blend.shares[size] = self.data.X + (start + t) * d, share
                size, total = size + (share != 0), total + share
            self.blend.size = size
            put(self.direction.intercept, k, total * self.unit)
            for v in range(k * width, (k + (n_rows > 1)) * width):
                squares = vd_fma(pairs[v], pairs[v], squares)
            square += blend_rows(&self.blend, d, self.direction.coef + k * self.model.span)
            square += total * total * self.unit + vd_sum(squares)
        return square

    cdef void move(self, Py_ssize_t i, Py_ssize_t n_rows, double step) noexcept nogil:
        cdef Py_ssize_t a, k, width = self.model.moves.width, span = self.model.span
        cdef double length = step * self.costs[i]
        for a in range(self.n_active):
            k = self.active[a]
            add_multiple(self.model.coef + k * span, length, self.direction.coef + k * span, span)
            bump(self.model.intercept, k, length * get(self.direction.intercept, k))
            if n_rows > 1:
                add_multiple(self.model.moves.logs + k * width, length, self.direction.moves.logs + k * width, width)
                fade(self.pairs_of(i) + k * width, width, 1 - step)
        fade(self.marginals + self.data.edges[i] * width, n_rows * width, 1 - step)
        self.add_path(i, self.path, step)

    cdef int visit(self, Py_ssize_t i, double* gap_out, double* loss) except -1 nogil:
        cdef Py_ssize_t t, start = self.data.edges[i], n_rows = self.data.edges[i + 1] - start
        cdef const vd* marginals = self.marginals + start * self.model.moves.width
        score_rows(&self.model, &self.data, start, n_rows, self.scores)
        best_path(&self.model, self.scores, n_rows, self.lattices, self.path)
        cdef double gap = path_score(&self.model, self.scores, n_rows, self.path) - self.find_active(marginals, n_rows)
        if n_rows > 1:
            gap -= self.expected_pair_score(self.pairs_of(i))
        gap_out[0] = self.costs[i] * gap if gap > 0 else 0
        if gap > 0:
            self.move(i, n_rows, gap / max(gap, self.costs[i] * self.aim(start, n_rows)))
            loss[0] = 0
            for t in range(n_rows):
                loss[0] += 1 - get(marginals + t * self.model.moves.width, self.data.labels[start + t])
        return 0

    def run(self, const Py_ssize_t[::1] order, double[::1] gaps, double[::1] losses):
        """A step on each example in `order`. Records its gap before the step, and its expected loss after."""
        cdef Py_ssize_t n, i, rows_done = 0
        with nogil:
            for n in range(order.shape[0]):
                if n + 1 < order.shape[0]:
                    prefetch(self.data.X + self.data.edges[order[n + 1]] * self.model.n_features)
                    prefetch(self.marginals + self.data.edges[order[n + 1]] * self.model.moves.width)
                i = order[n]
                self.visit(i, &gaps[i], &losses[i])
                rows_done += self.data.edges[i + 1] - self.data.edges[i]
                if rows_done * self.model.n_labels * self.model.span >= BLOCK_WORK:
                    rows_done = 0
                    checkpoint()
