"""The built-in structured SVM: a linear score for each row's label, plus one for each pair of neighbours.

    score(y) = sum over t of coef[y[t]] . x[t] + intercept[y[t]] + transition[y[t], y[t + 1]]

The loss is the number of wrong labels. The weights travel as one vector: coef, intercept and, for a chain,
transition. fastml/structured/_frank_wolfe.py states the problem and the step.

An example's dual variables are the few outputs that it has been given, each with its share. A step is pairwise
(Lacoste-Julien and Jaggi 2015): it moves share from the worst of them to the output just decoded, so it touches
only the rows on which those two differ. A small batch of examples is decoded on all threads. Its steps follow
one by one, each measured against the weights as they then are, so the dual never falls.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove

from chain.linear_paths cimport DOT_LABELS, Examples, Model, best_path, path_score, score_rows
from chain.recursion cimport Moves
from distance.tile cimport round_up
from fastml._native.pool cimport parallel_for
from runtime.arrays cimport address, reserve
from runtime.scratch cimport Scratch, release, take
from simd.lanes cimport get, put
from simd.vector cimport D_LANES, prefetch, vd, vd_fma, vd_load, vd_splat, vd_sum

cdef enum:
    BLOCK_WORK = 1 << 19  # multiply-adds in one block of a decoding
    PREFETCHED_LINES = 128  # of an example's rows, which come in random order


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
        cdef Py_ssize_t span = round_up(n_features, 2 * D_LANES) // D_LANES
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


cdef struct Support:  # one example's distribution over its outputs
    Py_ssize_t size, capacity
    double* shares
    int32_t* paths
    Py_ssize_t changed_in  # the last batch that did


cdef struct Proposal:  # to move weight from one output to another
    Py_ssize_t away, toward  # places in the support. `toward` is its size for a path that it lacks
    Py_ssize_t* path
    double gap


cdef int make_room(Support* support, Py_ssize_t n_rows) except -1 nogil:
    cdef Py_ssize_t capacity = support.capacity + support.capacity // 2 + 2
    cdef double* shares = <double*>malloc(capacity * (sizeof(double) + n_rows * sizeof(int32_t)))
    if shares == NULL:
        with gil:
            raise MemoryError("Could not allocate memory for the dual variables.")
    if support.size:
        memcpy(shares, support.shares, support.size * sizeof(double))
        memcpy(shares + capacity, support.paths, support.size * n_rows * sizeof(int32_t))
    free(support.shares)
    support.shares, support.paths, support.capacity = shares, <int32_t*>(shares + capacity), capacity
    return 0


cdef int add_output(Support* support, const Py_ssize_t* path, Py_ssize_t n_rows, double share) except -1 nogil:
    cdef Py_ssize_t t
    if support.size == support.capacity:
        make_room(support, n_rows)
    for t in range(n_rows):
        support.paths[support.size * n_rows + t] = path[t]
    support.shares[support.size] = share
    support.size += 1
    return 0


cdef void drop_output(Support* support, Py_ssize_t place, Py_ssize_t n_rows) noexcept nogil:
    support.size -= 1
    support.shares[place] = support.shares[support.size]
    memmove(support.paths + place * n_rows, support.paths + support.size * n_rows, n_rows * sizeof(int32_t))


cdef inline bint same_path(const int32_t* known, const Py_ssize_t* path, Py_ssize_t n_rows) noexcept nogil:
    cdef Py_ssize_t t
    for t in range(n_rows):
        if known[t] != path[t]:
            return False
    return True


cdef inline void bump(vd* row, Py_ssize_t k, double amount) noexcept nogil:
    put(row, k, get(row, k) + amount)


cdef inline void transfer_row(const double* x, Py_ssize_t n_features, vd* gains, vd* loses) noexcept nogil:
    cdef Py_ssize_t v, j
    for v in range(n_features // D_LANES):
        gains[v] += vd_load(x + v * D_LANES)
        loses[v] -= vd_load(x + v * D_LANES)
    for j in range(n_features - n_features % D_LANES, n_features):
        bump(gains, j, x[j])
        bump(loses, j, -x[j])


cdef struct Line:  # the dual along a direction
    double slope
    double curvature


cdef inline void measure_row(const vd* direction, const vd* weights, Py_ssize_t span, Line* line) noexcept nogil:
    cdef vd products[2]
    cdef vd squares[2]
    cdef Py_ssize_t v, half
    products[0] = products[1] = squares[0] = squares[1] = vd_splat(0)
    for v in range(0, span, 2):
        for half in range(2):
            products[half] = vd_fma(direction[v + half], weights[v + half], products[half])
            squares[half] = vd_fma(direction[v + half], direction[v + half], squares[half])
    line.slope -= vd_sum(products[0] + products[1])
    line.curvature += vd_sum(squares[0] + squares[1])


@cython.final
@cython.no_gc_clear
cdef class Trainer(Decoder):
    """Starts from zero weights. A step's direction is f(away) - f(toward), and is zero between steps."""

    cdef Examples data
    cdef const double* costs
    cdef double unit  # the value of the intercept's feature
    cdef Py_ssize_t n_examples, longest, batch_size, n_batches
    cdef readonly Py_ssize_t n_bytes  # of the supports
    cdef int n_threads
    cdef Support* supports
    cdef Proposal* proposals
    cdef const Py_ssize_t* batch
    cdef vd* lattices  # for each thread, 3 rows per row of the longest example
    cdef Model direction
    cdef uint8_t* touched  # the labels on which the two outputs differ: as flags, and as a list
    cdef Py_ssize_t* changed
    cdef Py_ssize_t n_changed

    def __init__(
        self, X, edges, labels, costs, Py_ssize_t n_labels, bint is_chain, bint fit_intercept, Py_ssize_t batch_size,
        int n_threads,
    ):
        cdef Py_ssize_t i, d = X.shape[1]
        Decoder.__init__(self, np.zeros(n_labels * (d + 1 + n_labels * is_chain)), n_labels, d, is_chain)
        cdef Py_ssize_t width = self.model.moves.width
        self.memory += [X, edges, labels, costs]
        self.data = Examples(<double*>address(X), <Py_ssize_t*>address(edges), <Py_ssize_t*>address(labels))
        self.costs, self.unit, self.longest = <double*>address(costs), fit_intercept, np.diff(edges).max()
        self.batch_size, self.n_threads = batch_size, min(n_threads, batch_size)
        self.lattices = self.zeros(self.n_threads * 3 * self.longest * width)
        self.proposals = <Proposal*>reserve(self.memory, batch_size * sizeof(Proposal), True)
        for i in range(batch_size):
            self.proposals[i].path = <Py_ssize_t*>reserve(self.memory, self.longest * sizeof(Py_ssize_t), False)
        self.direction.coef, self.direction.intercept = self.zeros(n_labels * self.model.span), self.zeros(width)
        self.direction.moves.logs = self.zeros(is_chain * n_labels * width)
        self.touched, self.changed = <uint8_t*>self.zeros(width), <Py_ssize_t*>self.zeros(width + 1)
        self.supports = <Support*>reserve(self.memory, len(costs) * sizeof(Support), True)
        self.n_examples = len(costs)
        for i in range(self.n_examples):
            add_output(self.supports + i, self.data.labels + self.data.edges[i], self.length(i), 1)

    def __dealloc__(self):
        for i in range(self.n_examples):
            free(self.supports[i].shares)

    cdef inline Py_ssize_t length(self, Py_ssize_t i) noexcept nogil:
        return self.data.edges[i + 1] - self.data.edges[i]

    cdef int propose(self, Py_ssize_t place, int worker) except -1 nogil:
        """From the support's worst output to the best of all. It changes nothing but the proposal."""
        cdef Py_ssize_t a, i = self.batch[place], n_rows = self.length(i), width = self.model.moves.width
        cdef const Support* support = self.supports + i
        cdef Proposal* proposal = self.proposals + place
        cdef vd* scores = self.lattices + worker * 3 * self.longest * width
        prefetch(support.shares)
        prefetch(support.paths)
        for a in range(min(n_rows * self.model.n_features // 8, <Py_ssize_t>PREFETCHED_LINES)):
            prefetch(self.data.X + self.data.edges[i] * self.model.n_features + 8 * a)
        score_rows(&self.model, &self.data, self.data.edges[i], n_rows, scores)
        best_path(&self.model, scores, n_rows, scores + n_rows * width, proposal.path)
        cdef double score, gap = 0, worst = INFINITY, best = path_score(&self.model, scores, n_rows, proposal.path)
        proposal.away, proposal.toward = 0, support.size
        for a in range(support.size):
            score = path_score(&self.model, scores, n_rows, support.paths + a * n_rows)
            gap += support.shares[a] * (best - score)
            if score < worst:
                proposal.away, worst = a, score
            if score == best and same_path(support.paths + a * n_rows, proposal.path, n_rows):
                proposal.toward = a
        proposal.gap = gap if gap > 0 else 0
        return 0

    cdef inline void touch(self, Py_ssize_t k, double amount) noexcept nogil:
        self.changed[self.n_changed] = k
        self.n_changed += not self.touched[k]
        self.touched[k] = True
        bump(self.direction.intercept, k, amount * self.unit)

    cdef inline void count_pair(self, Py_ssize_t i, Py_ssize_t k, double amount, Line* line) noexcept nogil:
        cdef vd* counts = self.direction.moves.logs + i * self.model.moves.width
        line.slope -= amount * get(self.model.moves.logs + i * self.model.moves.width, k)
        line.curvature += 2 * amount * get(counts, k) + 1
        bump(counts, k, amount)

    cdef inline void settle_pair(self, Py_ssize_t i, Py_ssize_t k, double length) noexcept nogil:
        cdef vd* counts = self.direction.moves.logs + i * self.model.moves.width
        bump(self.model.moves.logs + i * self.model.moves.width, k, length * get(counts, k))
        put(counts, k, 0)

    cdef Line aim(self, Py_ssize_t i, const int32_t* away, const Py_ssize_t* toward) noexcept nogil:
        """Sets the direction, and measures it against the present weights. The loss is left out."""
        cdef Py_ssize_t t, c, k, span = self.model.span, d = self.model.n_features
        cdef const double* X = self.data.X + self.data.edges[i] * d
        cdef vd* coef = self.direction.coef
        cdef Line line = Line(0, 0)
        self.n_changed = 0
        for t in range(self.length(i)):
            if away[t] != toward[t]:
                transfer_row(X + t * d, d, coef + away[t] * span, coef + toward[t] * span)
                self.touch(away[t], 1)
                self.touch(toward[t], -1)
            if t:
                self.count_pair(away[t - 1], away[t], 1, &line)
                self.count_pair(toward[t - 1], toward[t], -1, &line)
        for c in range(self.n_changed):
            k = self.changed[c]
            measure_row(coef + k * span, self.model.coef + k * span, span, &line)
            line.slope -= get(self.direction.intercept, k) * get(self.model.intercept, k)
            line.curvature += get(self.direction.intercept, k) * get(self.direction.intercept, k)
        return line

    cdef void advance(self, Py_ssize_t i, const int32_t* away, const Py_ssize_t* toward, double length) noexcept nogil:
        """Adds a multiple of the direction to the weights, and clears it."""
        cdef Py_ssize_t t, c, k, v, span = self.model.span
        cdef vd* coef = self.model.coef
        cdef vd* direction = self.direction.coef
        for c in range(self.n_changed):
            k = self.changed[c]
            for v in range(k * span, (k + 1) * span):
                if length:
                    coef[v] = vd_fma(vd_splat(length), direction[v], coef[v])
                direction[v] = vd_splat(0)
            bump(self.model.intercept, k, length * get(self.direction.intercept, k))
            put(self.direction.intercept, k, 0)
            self.touched[k] = False
        for t in range(1, self.length(i)):
            self.settle_pair(away[t - 1], away[t], length)
            self.settle_pair(toward[t - 1], toward[t], length)

    cdef int step(self, Py_ssize_t i, const Proposal* proposal, double* loss) except -1 nogil:
        cdef Py_ssize_t t, more_errors = 0, n_rows = self.length(i)
        cdef Support* support = self.supports + i
        cdef const int32_t* away = support.paths + proposal.away * n_rows
        cdef const Py_ssize_t* truth = self.data.labels + self.data.edges[i]
        for t in range(n_rows):
            more_errors += <int>(away[t] == truth[t]) - <int>(proposal.path[t] == truth[t])
        cdef Line line = self.aim(i, away, proposal.path)
        cdef double share = 0, slope = line.slope + more_errors
        if slope > 0:
            share = min(support.shares[proposal.away], slope / (self.costs[i] * line.curvature))
        self.advance(i, away, proposal.path, share * self.costs[i])
        if share > 0:
            loss[0] += share * more_errors
            self.n_bytes -= support.size * (8 + 4 * n_rows)
            if proposal.toward == support.size:
                add_output(support, proposal.path, n_rows, 0)
            support.shares[proposal.toward] += share
            support.shares[proposal.away] -= share
            if support.shares[proposal.away] <= 0:
                drop_output(support, proposal.away, n_rows)
            self.n_bytes += support.size * (8 + 4 * n_rows)
            support.changed_in = self.n_batches
        return 0

    def run(self, const Py_ssize_t[::1] order, double[::1] gaps, double[::1] losses):
        """A step on each example in `order`. Records its gap before the step, and updates its expected loss."""
        cdef Py_ssize_t place, i, size, done = 0
        with nogil:
            while done < order.shape[0]:
                self.batch, size = &order[done], min(self.batch_size, order.shape[0] - done)
                self.n_batches += 1
                parallel_for(propose_block, <void*>self, size, self.n_threads)
                for place in range(size):
                    i = self.batch[place]
                    if self.supports[i].changed_in == self.n_batches:  # it was drawn twice
                        self.propose(place, 0)
                    gaps[i] = self.costs[i] * self.proposals[place].gap
                    if gaps[i] > 0:
                        self.step(i, self.proposals + place, &losses[i])
                done += size


cdef int propose_block(void* job, Py_ssize_t place, int worker) except -1 nogil:
    return (<Trainer>job).propose(place, worker)
