"""k-medoids by swaps: minimises the sum of w_o * (the distance from row o to its nearest medoid).

With n_o and s_o the distances to o's nearest and second medoids, let e = w_o (min(d(o, c), s_o) - n_o).
Swapping medoid m for candidate c changes the cost by

    the sum over all rows of min(e, 0)   +   the sum over m's rows of max(e, 0)

so one pass scores c against every medoid (FasterPAM: Schubert and Rousseeuw, arXiv 2008.05171). Here the
lanes are candidates, PANEL of them per task, which leaves the pass without a branch or a scatter.

The change grows with every d, so scoring the 16-bit floors of floors.pxd bounds it from below. A round scores
some panels, and measures in float64 each candidate whose bound could beat the best so far. It makes the best
swap, corrects the scores for the rows that this affected, and repeats. The search ends when no panel, scored
afresh, has a swap that gains more than rounding.
"""

from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, uint16_t
from libc.string cimport memcpy, memset

from distance.exact cimport squared_between
from distance.fold cimport MANHATTAN, SQUARED
from exemplars.floors cimport LEAST, PANEL, WORDS, decode, decode_one, half_of
from fastml._native.pool cimport checkpoint, parallel_for
from fastml._native.rows cimport Rows, RowSet, stored
from runtime.arrays cimport address, reserve
from simd.vector cimport F_LANES, prefetch, vf, vf_fma, vf_min, vf_splat, vf_store, vi_load

cdef enum:
    MATRIX = -1  # in place of a metric's kind
    MOST_PANELS = 64  # in a round
    SCORES_PER_ROUND = 1 << 22
    THREADED_FROM = 1 << 15  # pairs to score, or values to measure
    MEASURED_BLOCK = 32  # rows
    AHEAD = 32  # rows of a panel to prefetch
    MOST_CORRECTIONS = 3  # per row, before the scores are made afresh

cdef struct Standing:
    double near
    double second
    double weight
    int medoid
    int runner_up

# A standing as the scores take it, rounded to their side. A negative weight takes back what the row had added.
cdef struct Entry:
    float near
    float second
    float weight
    int row
    int medoid

# A candidate, measured to the rows that may lie nearer to it than to their second medoids.
cdef struct Trial:
    Py_ssize_t candidate
    Py_ssize_t medoid  # the best to give up for it
    double change
    float* floors  # to all rows
    double* distances  # likewise, and infinite where not measured
    int* reached
    Py_ssize_t n_reached

cdef struct Search:
    RowSet rows  # a matrix of distances, or the rows themselves
    int kind
    bint root
    double factor
    const int32_t* words
    Py_ssize_t n_padded
    Py_ssize_t k
    Py_ssize_t* medoids
    float* to_medoids  # floors, k x (n_padded + WORDS)
    Standing* standings
    Entry* entries
    Entry* changes
    double* losses
    Trial trial
    Trial best
    int n_threads
    Py_ssize_t n_measured
    # The round:
    const Py_ssize_t* panels
    float* scores  # per panel, PANEL for each medoid, and PANEL that all share
    float* bounds  # per candidate
    const Entry* pending
    Py_ssize_t n_pending


cdef inline double distance(const Search* search, Py_ssize_t row, Py_ssize_t candidate) noexcept nogil:
    cdef const RowSet* rows = &search.rows
    cdef double gap, total = 0
    cdef Py_ssize_t j
    if search.kind == MATRIX:
        total = stored(rows, row * rows.n + candidate)
    elif search.kind == SQUARED:
        total = squared_between(rows, row, rows, candidate)
        total = sqrt(total) if search.root else total
    else:
        for j in range(rows.d):
            gap = fabs(stored(rows, row * rows.d + j) - stored(rows, candidate * rows.d + j))
            total = total + gap if search.kind == MANHATTAN else max(total, gap)
    return total * search.factor


cdef inline float* floors_to(const Search* search, Py_ssize_t medoid) noexcept nogil:
    return search.to_medoids + medoid * (search.n_padded + WORDS)


cdef inline Entry entry_of(const Search* search, Py_ssize_t i) noexcept nogil:
    cdef const Standing* row = search.standings + i
    cdef float near = <float>min(row.near * (1 + <double>FLT_EPSILON) + 2 * LEAST, 1e20)
    return Entry(near, <float>min(row.second * (1 - <double>FLT_EPSILON), 1e20), <float>row.weight, i, row.medoid)


cdef void bound_candidates(const Search* search, const vf* scores, float* bounds) noexcept nogil:
    """Each candidate's least change over all medoids, less what the float32 sums can have lost."""
    cdef vf least, shared, slack = vf_splat((MOST_CORRECTIONS + 1) * (search.rows.n + 4) * FLT_EPSILON / 2)
    cdef Py_ssize_t m, v
    for v in range(PANEL // F_LANES):
        least, shared = vf_splat(INFINITY), scores[search.k * (PANEL // F_LANES) + v]
        for m in range(search.k):
            least = vf_min(scores[m * (PANEL // F_LANES) + v], least)
        vf_store(bounds + v * F_LANES, shared + least - (least - shared) * slack - vf_splat(LEAST))


cdef int score_panel(void* context, Py_ssize_t slot, int worker) except -1 nogil:
    """Adds the pending rows to one panel's scores."""
    cdef const Search* search = <Search*>context
    cdef vf* scores = <vf*>(search.scores + slot * (search.k + 1) * PANEL)
    cdef const int32_t* panel = search.words + search.panels[slot] * search.n_padded * WORDS
    cdef const int32_t* words
    cdef const Entry* pending = search.pending
    cdef vf* own
    cdef vf shared[WORDS]
    cdef vf e, gain, near, second, weight
    cdef Py_ssize_t i, v, n_pending = search.n_pending, n_vectors = PANEL // F_LANES, half = WORDS // F_LANES
    if pending == search.entries:
        memset(scores, 0, (search.k + 1) * PANEL * sizeof(float))
    for v in range(n_vectors):
        shared[v] = scores[search.k * n_vectors + v]
    for i in range(n_pending):
        prefetch(panel + <Py_ssize_t>pending[min(i + AHEAD, n_pending - 1)].row * WORDS)
        words, own = panel + <Py_ssize_t>pending[i].row * WORDS, scores + pending[i].medoid * n_vectors
        near, second, weight = vf_splat(pending[i].near), vf_splat(pending[i].second), vf_splat(pending[i].weight)
        for v in range(n_vectors):
            e = vf_min(decode(vi_load(words + v % half * F_LANES), v >= half), second) - near
            gain = vf_min(e, vf_splat(0))
            shared[v], own[v] = vf_fma(gain, weight, shared[v]), vf_fma(e - gain, weight, own[v])
    for v in range(n_vectors):
        scores[search.k * n_vectors + v] = shared[v]
    bound_candidates(search, scores, search.bounds + slot * PANEL)
    return 0


cdef int rescore(Search* search, Py_ssize_t n_panels, const Entry* pending, Py_ssize_t n_pending) except -1 nogil:
    search.pending, search.n_pending = pending, n_pending
    cdef bint threaded = n_pending * n_panels * PANEL >= THREADED_FROM
    return parallel_for(score_panel, search, n_panels, search.n_threads if threaded else 1)


cdef int measure_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Search* search = <Search*>context
    cdef const Trial* trial = &search.trial
    cdef Py_ssize_t at
    for at in range(block * MEASURED_BLOCK, min((block + 1) * MEASURED_BLOCK, trial.n_reached)):
        trial.distances[trial.reached[at]] = distance(search, trial.reached[at], trial.candidate)
    return 0


cdef int measure(Search* search, Py_ssize_t candidate) except -1 nogil:
    """Opens `trial` for a candidate."""
    cdef Trial* trial = &search.trial
    cdef const uint16_t* codes = <uint16_t*>(search.words + candidate // PANEL * search.n_padded * WORDS)
    cdef const Standing* standings = search.standings
    cdef float* floors = trial.floors
    cdef int* reached = trial.reached
    cdef Py_ssize_t i, count = 0, n_blocks
    codes += half_of(candidate % PANEL)
    for i in range(trial.n_reached):
        trial.distances[reached[i]] = INFINITY
    for i in range(search.rows.n):
        floors[i], reached[count] = decode_one(codes[i * PANEL]) - LEAST, i
        count += floors[i] < standings[i].second
    trial.candidate, trial.n_reached, n_blocks = candidate, count, (count + MEASURED_BLOCK - 1) // MEASURED_BLOCK
    search.n_measured += count
    if count * (16 if search.kind == MATRIX else search.rows.d) >= THREADED_FROM:
        return parallel_for(measure_block, search, n_blocks, search.n_threads)
    for i in range(n_blocks):
        measure_block(search, i, 0)
    return checkpoint()


cdef void judge(Search* search) noexcept nogil:
    """Finds the medoid that `trial` would best replace, and the change: 0 unless it gains more than rounding."""
    cdef Trial* trial = &search.trial
    cdef const Standing* row
    cdef double* losses = search.losses
    cdef double gain = 0, loss
    cdef Py_ssize_t i
    memset(losses, 0, search.k * sizeof(double))
    for i in range(search.rows.n):
        row = search.standings + i
        losses[row.medoid] += row.weight * (max(min(trial.distances[i], row.second), row.near) - row.near)
    for i in range(trial.n_reached):
        row = search.standings + trial.reached[i]
        gain += row.weight * (row.near - min(trial.distances[trial.reached[i]], row.near))
    trial.medoid = 0
    for i in range(search.k):
        trial.medoid = i if losses[i] < losses[trial.medoid] else trial.medoid
    loss = losses[trial.medoid]
    trial.change = loss - gain if loss < gain * (1 - 2 * search.rows.n * DBL_EPSILON) else 0


cdef int consider(Search* search, Py_ssize_t at) except -1 nogil:
    """Keeps the round's candidate number `at` in `best` if it is better, or as good and a lower row."""
    cdef Py_ssize_t candidate = search.panels[at // PANEL] * PANEL + at % PANEL
    if candidate >= search.rows.n or search.medoids[search.standings[candidate].medoid] == candidate:
        return 0
    if search.kind != MATRIX and search.standings[candidate].near == 0:  # a copy of a medoid
        return 0
    measure(search, candidate)
    judge(search)
    if search.trial.change < search.best.change or (
        search.trial.change == search.best.change and candidate < search.best.candidate
    ):
        search.trial, search.best = search.best, search.trial
    return 0


cdef int find_best(Search* search, Py_ssize_t n_candidates) except -1 nogil:
    cdef Py_ssize_t at, lowest = 0
    search.best.change, search.best.candidate = 0, -1
    for at in range(n_candidates):
        lowest = at if search.bounds[at] < search.bounds[lowest] else lowest
    if not search.bounds[lowest] > 0:
        consider(search, lowest)
    for at in range(n_candidates):
        if at != lowest and not search.bounds[at] > search.best.change:
            consider(search, at)
    return 0


cdef inline void rank_medoid(Standing* row, int medoid, double to_medoid) noexcept nogil:
    if to_medoid < row.near:
        row.second, row.runner_up, row.near, row.medoid = row.near, row.medoid, to_medoid, medoid
    elif to_medoid < row.second:
        row.second, row.runner_up = to_medoid, medoid


cdef void find_second(Search* search, Py_ssize_t i) noexcept nogil:
    """Measures the medoid of the lowest floor, and then any whose floor is below the result."""
    cdef Standing* row = search.standings + i
    cdef float floor, least = INFINITY, next_least = INFINITY
    cdef int m, lowest = 0, nearest = row.medoid
    for m in range(search.k):
        floor = INFINITY if m == nearest else floors_to(search, m)[i]
        lowest = m if floor < least else lowest
        least, next_least = min(least, floor), min(next_least, max(least, floor))
    rank_medoid(row, lowest, distance(search, i, search.medoids[lowest]))
    for m in range(search.k if next_least < row.second else 0):
        if m != nearest and m != lowest and floors_to(search, m)[i] < row.second:
            rank_medoid(row, m, distance(search, i, search.medoids[m]))


cdef Py_ssize_t swap(Search* search) except -1 nogil:
    """Makes the `best` swap, and lists each affected row's old and new entry in `changes`. Returns how many."""
    cdef const Trial* best = &search.best
    cdef Standing* row
    cdef Py_ssize_t i, count = 0
    cdef int leaving = best.medoid
    cdef bint bereft, replaced
    search.medoids[leaving] = best.candidate
    memcpy(floors_to(search, leaving), best.floors, search.rows.n * sizeof(float))
    for i in range(search.rows.n):
        row = search.standings + i
        bereft, replaced = (row.medoid == leaving) | (row.runner_up == leaving), best.distances[i] < row.second
        if not bereft | replaced:
            continue
        if row.medoid == leaving:
            row.near, row.medoid = row.second, row.runner_up
        if bereft:
            row.second = INFINITY
        if replaced:
            rank_medoid(row, leaving, best.distances[i])
        elif search.k > 1:
            find_second(search, i)
        search.changes[count] = search.entries[i]
        search.changes[count].weight *= -1
        search.entries[i] = search.changes[count + 1] = entry_of(search, i)
        count += 2
    return count


cdef Py_ssize_t play_round(Search* search, Py_ssize_t n_panels) except -1 nogil:
    """Makes swaps from the first n_panels of `panels` until none gains. Returns how many."""
    cdef Py_ssize_t n_changes, n_swaps = 0, n_corrections = 0, n = search.rows.n
    rescore(search, n_panels, search.entries, n)
    while True:
        find_best(search, n_panels * PANEL)
        if not search.best.change < 0:
            return n_swaps
        n_changes, n_swaps = swap(search), n_swaps + 1
        n_corrections += n_changes
        if n_changes < n and n_corrections < MOST_CORRECTIONS * n:
            rescore(search, n_panels, search.changes, n_changes)
        else:
            n_corrections = 0
            rescore(search, n_panels, search.entries, n)


cdef Py_ssize_t draw(const Search* search, Py_ssize_t n_chosen, double uniform) noexcept nogil:
    """A row that is no medoid yet, with odds in proportion to its cost; the first, to its weight."""
    cdef double* odds = <double*>search.changes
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


cdef int open_trial(Trial* trial, Py_ssize_t n, list owner) except -1:
    cdef Py_ssize_t i
    trial.distances = <double*>reserve(owner, n * (sizeof(double) + sizeof(float) + sizeof(int)), False)
    trial.floors = <float*>(trial.distances + n)
    trial.reached = <int*>(trial.floors + n)
    for i in range(n):
        trial.distances[i] = INFINITY
    return 0


cdef class Swaps:
    """A search over `words`, the floors of `factor` times the distances. It updates `medoids` (intp) in place.

    With kind -1, entry (o, c) of `rows` is what row o pays if c is its medoid. Otherwise the rows are dense,
    and the kind is SQUARED (with or without its `root`), MANHATTAN or CHEBYSHEV. No weight may exceed 1.
    """

    cdef Search search
    cdef list owned
    cdef Py_ssize_t n_panels, most_panels, round_size, n_quiet
    cdef readonly Py_ssize_t n_swaps, n_scored

    def __cinit__(self, Rows rows, int kind, bint root, double factor, words, weights, medoids, int n_threads):
        cdef Search* search = &self.search
        cdef const double* weighed = <double*>address(weights)
        cdef Py_ssize_t i, n = rows.view.n, k = len(medoids)
        self.owned = owned = [rows, words, medoids]
        self.n_panels, self.round_size = (n + PANEL - 1) // PANEL, 2
        self.most_panels = max(2, min(<Py_ssize_t>MOST_PANELS, SCORES_PER_ROUND // (k * PANEL), self.n_panels))
        search.rows, search.kind, search.root, search.factor = rows.view, kind, root, factor
        search.words, search.n_padded = <int32_t*>address(words), self.n_panels * PANEL
        search.k, search.medoids, search.n_threads = k, <Py_ssize_t*>address(medoids), n_threads
        search.to_medoids = <float*>reserve(owned, k * (search.n_padded + WORDS) * sizeof(float), False)
        search.standings = <Standing*>reserve(owned, n * sizeof(Standing), False)
        search.changes = <Entry*>reserve(owned, 3 * n * sizeof(Entry), False)
        search.entries = search.changes + 2 * n
        search.losses = <double*>reserve(owned, k * sizeof(double), False)
        search.bounds = <float*>reserve(owned, self.most_panels * (k + 2) * PANEL * sizeof(float), False)
        search.scores = search.bounds + self.most_panels * PANEL
        open_trial(&search.trial, n, owned)
        open_trial(&search.best, n, owned)
        for i in range(n):
            search.standings[i] = Standing(INFINITY, INFINITY, weighed[i] if weighed else 1, 0, 0)

    def start(self, uniforms):
        """Takes the medoids as they are, or given k numbers in [0, 1), draws them as k-means++ would."""
        cdef Search* search = &self.search
        cdef const double* draws = <double*>address(uniforms)
        cdef Py_ssize_t m, i, at
        with nogil:
            for m in range(search.k):
                if draws:
                    search.medoids[m] = draw(search, m, draws[m])
                measure(search, search.medoids[m])
                memcpy(floors_to(search, m), search.trial.floors, search.rows.n * sizeof(float))
                for at in range(search.trial.n_reached):
                    i = search.trial.reached[at]
                    rank_medoid(search.standings + i, m, search.trial.distances[i])
            for i in range(search.rows.n):
                search.entries[i] = entry_of(search, i)

    def sweep(self, order):
        """One pass over the panels, in an order (intp) that must not change. Returns whether the search has ended.

        Rounds grow while they find nothing, and shrink when they make many swaps, each of which rescores them.
        """
        cdef const Py_ssize_t* panels = <Py_ssize_t*>address(order)
        cdef Py_ssize_t size, n_swaps, done = 0
        with nogil:
            while done < self.n_panels and self.n_quiet < self.n_panels:
                size = min(self.round_size, self.n_panels - done, self.n_panels - self.n_quiet)
                self.search.panels = panels + done
                n_swaps = play_round(&self.search, size)
                done += size
                self.n_quiet = 0 if n_swaps else self.n_quiet + size
                self.n_swaps += n_swaps
                self.n_scored += size * PANEL
                if n_swaps == 0:
                    self.round_size = min(2 * self.round_size, self.most_panels)
                elif 4 * n_swaps > self.search.k:
                    self.round_size = max(2, self.round_size // 2)
        return self.n_quiet == self.n_panels

    @property
    def n_measured(self):
        return self.search.n_measured
