"""k-medoids by swaps: minimises the sum of w_o * (the distance from row o to its nearest medoid).

With n_o and s_o the distances to o's nearest and second medoids, let e = w_o (min(d(o, c), s_o) - n_o).
Swapping medoid m for candidate c changes the cost by

    the sum over all rows of min(e, 0)   +   the sum over m's rows of max(e, 0)

so one pass scores c against every medoid (FasterPAM: Schubert and Rousseeuw, arXiv 2008.05171). Here the
lanes are candidates, PANEL of them per task, which leaves the pass without a branch or a scatter. A round
scores some panels and makes their best swap, corrects the scores for the rows that it affected, and repeats.
A swap's gain is measured afresh before it is made. The search ends when no panel has one that gains.

Distances are read from a matrix, or for narrow rows computed on the way, which is faster than fetching them.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from distance.fold cimport (
    GROUP, GROUP_VECTORS, MANHATTAN, SQUARED, Absolute, FusedSquare, Largest, fold, pack_group,
    store_group,
)
from fastml._native.pool cimport checkpoint, parallel_for
from fastml._native.rows cimport Rows, RowSet, bytes_of, doubles_of, floats_of, stored
from runtime.arrays cimport address, reserve
from simd.vector cimport (
    D_LANES, prefetch, vd, vd_load, vd_load_floats, vd_max, vd_min, vd_splat, vd_sqrt, vd_store,
)

cdef enum:
    PANEL = 32
    MOST_PANELS = 64  # in a round
    SCORES_PER_ROUND = 1 << 21
    AHEAD = 12  # rows of the matrix to prefetch
    THREADED_FROM = 1 << 14  # pairs
    MATRIX = -1  # in place of a metric's kind

cdef double DRIFT = 1e-9  # a false gain above this share of the cost is more than a tie

PANEL_WIDTH = PANEL

# Where a row stands. A negative weight takes back what the row had added to the scores.
cdef struct Standing:
    double near
    double second
    double weight
    int row
    int medoid

cdef struct Offer:
    double change
    Py_ssize_t lane
    Py_ssize_t medoid

cdef struct Search:
    RowSet rows  # the matrix, or the float64 rows themselves
    const double* groups  # the rows again, side by side
    int kind
    bint root
    Py_ssize_t k
    Py_ssize_t* medoids
    double* to_medoids  # k x stride
    Py_ssize_t stride
    double* column  # every row's distance to one candidate
    Standing* standings
    Standing* changes
    # The round:
    const Py_ssize_t* panels
    double* scores  # per panel, PANEL for each medoid, and PANEL that all share
    Offer offers[MOST_PANELS]
    const Standing* pending
    Py_ssize_t n_pending


cdef inline void measure(const Search* search, Py_ssize_t row, Py_ssize_t first, vd* out) noexcept nogil:
    """The distances from a row to GROUP candidates. Lanes past the last row repeat it."""
    cdef const RowSet* rows = &search.rows
    cdef const double* group = search.groups + first * rows.d
    cdef double values[GROUP]
    cdef Py_ssize_t v
    if search.kind == SQUARED:
        fold(<FusedSquare*>NULL, doubles_of(rows, row), group, GROUP, rows.d, 1, out)
        for v in range(GROUP_VECTORS):
            out[v] = vd_sqrt(out[v]) if search.root else out[v]
    elif search.kind == MANHATTAN:
        fold(<Absolute*>NULL, doubles_of(rows, row), group, GROUP, rows.d, 1, out)
    elif search.kind != MATRIX:
        fold(<Largest*>NULL, doubles_of(rows, row), group, GROUP, rows.d, 1, out)
    elif first + GROUP > rows.n:
        for v in range(GROUP):
            values[v] = stored(rows, row * rows.n + min(first + v, rows.n - 1))
        for v in range(GROUP_VECTORS):
            out[v] = vd_load(values + v * D_LANES)
    elif rows.single:
        for v in range(GROUP_VECTORS):
            out[v] = vd_load_floats(floats_of(rows, row) + first + v * D_LANES)
    else:
        for v in range(GROUP_VECTORS):
            out[v] = vd_load(doubles_of(rows, row) + first + v * D_LANES)


cdef void measure_column(const Search* search, Py_ssize_t candidate, double* column) noexcept nogil:
    cdef vd distances[GROUP_VECTORS]
    cdef Py_ssize_t i, n = search.rows.n
    if search.kind == MATRIX:
        for i in range(n):
            column[i] = stored(&search.rows, i * n + candidate)
        return
    for i in range((n + GROUP - 1) // GROUP):
        measure(search, candidate, i * GROUP, distances)
        store_group(distances, column + i * GROUP)


cdef Offer best_offer(const double* scores, Py_ssize_t k) noexcept nogil:
    cdef const double* shared = scores + k * PANEL
    cdef double cheapest[PANEL]
    cdef Offer best = Offer(0, 0, 0)
    cdef Py_ssize_t m, lane, v
    cdef vd least
    for v in range(PANEL // D_LANES):
        least = vd_splat(INFINITY)
        for m in range(k):
            least = vd_min(vd_load(scores + m * PANEL + v * D_LANES), least)
        vd_store(cheapest + v * D_LANES, least)
    for lane in range(PANEL):
        if shared[lane] + cheapest[lane] < best.change:
            best.change, best.lane = shared[lane] + cheapest[lane], lane
    while best.medoid < k - 1 and scores[best.medoid * PANEL + best.lane] != cheapest[best.lane]:
        best.medoid += 1
    return best


cdef int score_panel(void* context, Py_ssize_t slot, int worker) except -1 nogil:
    """Adds the pending rows to one panel's scores, and finds its best swap."""
    cdef Search* search = <Search*>context
    cdef double* scores = search.scores + slot * (search.k + 1) * PANEL
    cdef vd* shared = <vd*>(scores + search.k * PANEL)
    cdef vd* own
    cdef vd distances[GROUP_VECTORS]
    cdef vd e, zero = vd_splat(0)
    cdef Standing row
    cdef Py_ssize_t i, group, v, at, first = search.panels[slot] * PANEL, size = 4 if search.rows.single else 8
    cdef const char* ahead
    if search.pending == search.standings:
        memset(scores, 0, (search.k + 1) * PANEL * sizeof(double))
    for i in range(search.n_pending):
        row = search.pending[i]
        own = <vd*>(scores + <Py_ssize_t>row.medoid * PANEL)
        if search.kind == MATRIX:
            ahead = bytes_of(&search.rows, search.pending[min(i + AHEAD, search.n_pending - 1)].row) + first * size
            for at in range(PANEL * size // 64 + 1):
                prefetch(ahead + 64 * at)
        for group in range(PANEL // GROUP):
            measure(search, row.row, first + group * GROUP, distances)
            for v in range(GROUP_VECTORS):
                at, e = group * GROUP_VECTORS + v, vd_min(distances[v], vd_splat(row.second)) - vd_splat(row.near)
                shared[at] = shared[at] + vd_min(e, zero) * vd_splat(row.weight)
                own[at] = own[at] + vd_max(e, zero) * vd_splat(row.weight)
    search.offers[slot] = best_offer(scores, search.k)
    return 0


cdef inline void rank_medoid(Standing* row, Py_ssize_t medoid, double distance) noexcept nogil:
    row.medoid = medoid if distance < row.near else row.medoid
    row.second = min(row.second, max(distance, row.near))
    row.near = min(row.near, distance)


cdef bint gains(const Search* search, Py_ssize_t medoid) noexcept nogil:
    """Whether swapping a medoid for the candidate in `column` lowers the cost by more than rounding."""
    cdef double term, change = 0, size = 0
    cdef const Standing* row
    cdef Py_ssize_t i
    for i in range(search.rows.n):
        row = search.standings + i
        term = row.weight * (min(search.column[i], row.second if row.medoid == medoid else row.near) - row.near)
        change += term
        size += fabs(term)
    return change < -search.rows.n * DBL_EPSILON * size


cdef Py_ssize_t swap(Search* search, Py_ssize_t medoid, Py_ssize_t candidate) noexcept nogil:
    """Lists each affected row's old and new standing in `changes`. Returns the list's length."""
    cdef double* distances = search.to_medoids + medoid * search.stride
    cdef double before
    cdef Standing* row
    cdef Py_ssize_t i, m, count = 0
    search.medoids[medoid] = candidate
    for i in range(search.rows.n):
        row, before = search.standings + i, distances[i]
        distances[i] = search.column[i]
        if min(before, distances[i]) > row.second:
            continue
        search.changes[count] = row[0]
        search.changes[count].weight = -row.weight
        if before <= row.second:
            row.near = row.second = INFINITY
            for m in range(search.k):
                rank_medoid(row, m, search.to_medoids[m * search.stride + i])
        else:
            rank_medoid(row, medoid, distances[i])
        search.changes[count + 1] = row[0]
        count += 2
    return count


cdef int rescore(Search* search, Py_ssize_t n_panels, Py_ssize_t n_changes, int n_threads) except -1 nogil:
    """Applies the listed changes, or scores all rows anew where that is less work."""
    search.pending = search.changes if n_changes < search.rows.n else search.standings
    search.n_pending = min(n_changes, search.rows.n)
    return parallel_for(
        score_panel, search, n_panels, n_threads if search.n_pending * n_panels * PANEL >= THREADED_FROM else 1
    )


cdef Py_ssize_t play_round(Search* search, Py_ssize_t n_panels, int n_threads) except -1 nogil:
    """Makes swaps from the first n_panels of `panels` until none gains. Returns how many."""
    cdef Py_ssize_t slot, best, candidate, n_swaps = 0
    cdef Offer offer
    rescore(search, n_panels, search.rows.n, n_threads)
    while True:
        best = 0
        for slot in range(n_panels):
            best = slot if search.offers[slot].change < search.offers[best].change else best
        offer = search.offers[best]
        if not offer.change < 0:
            return n_swaps
        candidate = min(search.panels[best] * PANEL + offer.lane, search.rows.n - 1)
        measure_column(search, candidate, search.column)
        if gains(search, offer.medoid):
            rescore(search, n_panels, swap(search, offer.medoid, candidate), n_threads)
            n_swaps += 1
        elif search.pending == search.changes and offer.change < -DRIFT * cost(search):
            rescore(search, n_panels, search.rows.n, n_threads)  # the corrections have cancelled
        else:
            search.offers[best].change = 0


cdef double cost(const Search* search) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(search.rows.n):
        total += search.standings[i].weight * search.standings[i].near
    return total


cdef Py_ssize_t draw(const Search* search, Py_ssize_t n_chosen, double uniform) noexcept nogil:
    """A row that is no medoid yet, with odds in proportion to its cost; the first, to its weight."""
    cdef double* odds = search.column
    cdef double total = 0
    cdef Py_ssize_t i, last = 0
    for i in range(search.rows.n):
        odds[i] = max(search.standings[i].weight * (search.standings[i].near if n_chosen else 1), 0.0)
    for i in range(n_chosen):
        odds[search.medoids[i]] = -1
    for i in range(search.rows.n):
        total += max(odds[i], 0.0)
    total *= uniform
    for i in range(search.rows.n):
        if odds[i] != -1:
            last, total = i, total - odds[i]
            if total < 0:
                break
    return last


cdef class Swaps:
    """A search among `rows`: float64 rows under a norm of this kind, or with kind -1 a square matrix.

    Entry (o, c) of a matrix is what row o pays if c is its medoid. `medoids` (intp) is updated in place.
    """

    cdef Search search
    cdef list owned
    cdef Py_ssize_t n_panels, most_panels, round_size, n_quiet
    cdef readonly Py_ssize_t n_swaps, n_scored

    def __cinit__(self, Rows rows, int kind, bint root, weights, medoids):
        cdef Search* search = &self.search
        cdef const double* weighed = <double*>address(weights)
        cdef Py_ssize_t i, n = rows.view.n, d = rows.view.d, k = len(medoids)
        cdef double* groups
        self.owned = [rows, medoids]
        self.n_panels, self.round_size = (n + PANEL - 1) // PANEL, 1
        self.most_panels = max(1, min(<Py_ssize_t>MOST_PANELS, SCORES_PER_ROUND // (k * PANEL), self.n_panels))
        search.rows, search.kind, search.root, search.k = rows.view, kind, root, k
        search.medoids, search.stride = <Py_ssize_t*>address(medoids), self.n_panels * PANEL + 8
        search.column = <double*>reserve(self.owned, (k + 1) * search.stride * sizeof(double), False)
        search.to_medoids = search.column + search.stride
        search.standings = <Standing*>reserve(self.owned, 3 * n * sizeof(Standing), False)
        search.changes = search.standings + n
        search.scores = <double*>reserve(self.owned, self.most_panels * (k + 1) * PANEL * sizeof(double), False)
        for i in range(n):
            search.standings[i] = Standing(INFINITY, INFINITY, weighed[i] if weighed else 1, i, 0)
        if kind != MATRIX:
            search.groups = groups = <double*>reserve(self.owned, search.stride * d * sizeof(double), False)
            for i in range(self.n_panels * PANEL // GROUP):
                pack_group(&search.rows, NULL, i * GROUP, groups + i * GROUP * d)

    def start(self, uniforms):
        """Takes the medoids as they are, or given k numbers in [0, 1), draws them as k-means++ would."""
        cdef Search* search = &self.search
        cdef const double* draws = <double*>address(uniforms)
        cdef double* distances
        cdef Py_ssize_t m, i
        with nogil:
            for m in range(search.k):
                if draws:
                    search.medoids[m] = draw(search, m, draws[m])
                distances = search.to_medoids + m * search.stride
                measure_column(search, search.medoids[m], distances)
                for i in range(search.rows.n):
                    rank_medoid(search.standings + i, m, distances[i])
                checkpoint()

    def sweep(self, order, int n_threads):
        """One pass over the panels, in an order (intp) that must not change. Returns whether the search has ended.

        Rounds grow while they find nothing, and shrink when they make many swaps, each of which rescores them.
        """
        cdef const Py_ssize_t* panels = <Py_ssize_t*>address(order)
        cdef Py_ssize_t size, n_swaps, done = 0
        with nogil:
            while done < self.n_panels and self.n_quiet < self.n_panels:
                size = min(self.round_size, self.n_panels - done, self.n_panels - self.n_quiet)
                self.search.panels = panels + done
                n_swaps = play_round(&self.search, size, n_threads)
                done += size
                self.n_quiet = 0 if n_swaps else self.n_quiet + size
                self.n_swaps += n_swaps
                self.n_scored += size * PANEL
                if n_swaps == 0 or self.round_size == 1:
                    self.round_size = min(2 * self.round_size, self.most_panels)
                elif 4 * n_swaps > self.search.k and self.round_size > 2:
                    self.round_size //= 2
        return self.n_quiet == self.n_panels

    def cost(self):
        return cost(&self.search)
