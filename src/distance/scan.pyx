"""Neighbour search by one pass over all rows.

A block of queries meets the rows a chunk at a time. For Euclidean distances, a screen (screen.pxd) rules
out most pairs in a register tile, and exact.pxd decides the rest. A block starts on the cheapest screen
and steps up, from bytes to floats to direct differences, once the pairs that a screen let through in vain
have cost more than the step would have. Other metrics go straight to direct differences (fold.pxd).

A pair that passes the byte screen only through its allowance for rounding is set aside. By the end of the pass
the limits have tightened, and rule out most of those pairs without a look at their rows.

Where the rows spread far along one direction, rows and queries are taken in the order of their heights
along it. A block then works outwards from its own height, and skips the chunks that are out of reach.
"""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int8_t, int32_t, uint64_t
from libc.string cimport memset

from distance.exact cimport prefetch_row, squared_between
from distance.fold cimport (
    GROUP, GROUP_VECTORS, SQUARED, Metric, fold_metric, lanes_within, mark_directionless, pack_group,
    store_group,
)
from distance.screen cimport (
    TINY, CodedQuery, Coding, byte_limit, byte_reach, coded_dot, coded_width, encode, float_slack,
    is_beyond, padded_width, to_frame,
)
from distance.tile cimport F_PANEL, PRODUCTS, TILE_SIZE, byte_tile, round_up, strided_tile
from fastml._native.codes cimport CodedRows, CodeSet
from fastml._native.collect cimport Collector, Neighbors, Sink, close_collector, offer, open_collector
from fastml._native.pool cimport checkpoint, parallel_for
from fastml._native.rows cimport Axes, Frame, Rows, RowSet, read_row
from runtime.arrays cimport address
from runtime.atomic cimport fetch_add
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport (
    BYTE_TILE_ROWS, F_LANES, TILE_ROWS, TILE_VECTORS, lowest_bit, vd, vf, vf_fma, vf_le, vf_load, vf_min,
    vf_splat, vi, vi_bits, vi_load, vi_to_vf,
)

QUERY_STEP = F_PANEL

cdef enum:
    CHUNK_BYTES = 96 << 10  # a chunk of rows stays in the second-level cache while the panels pass
    PRECHECK_WIDTH = 96  # columns from which a float32 look saves most float64 ones
    PAIR_CHUNK = 1024
    MOST_DOUBTS = 1 << 19  # per block
    FEW_QUERIES = 3  # up to here, a panel would be so empty that pairs are taken one by one

cdef enum Screen:
    BYTES, FLOATS, DIRECT

cdef struct Job:
    const RowSet* rows
    const RowSet* queries
    const CodeSet* coded
    Axes axes
    Metric metric
    Sink* sink
    Py_ssize_t block_size
    Py_ssize_t n_parts
    const Py_ssize_t* order  # of the rows, or NULL
    const Py_ssize_t* sequence  # of the queries, likewise
    const double* heights  # of the queries, then their margins
    Py_ssize_t n_exact

# A walk through the rows from `begin` to `end`: those from `below` to `above` are done, `start` to `stop` last.
cdef struct Sweep:
    Py_ssize_t begin, end, below, above, start, stop

# A pair that is set aside, and the left side of its byte test. Tighter limits could only raise that.
cdef struct Doubt:
    Py_ssize_t position
    int32_t q
    float bound

# One block of queries. Arrays of one value per query are padded to whole panels.
cdef struct Block:
    const Job* job
    Scratch scratch
    Py_ssize_t first
    Py_ssize_t size
    Collector* collectors
    Screen screen
    void* panels
    float* limits  # the right side of the screen's test
    double* squares  # floats: |q|^2
    CodedQuery* coded  # bytes: the queries, and their fields again, side by side
    float* reaches
    float* minus_steps
    int32_t* excesses
    Doubt* doubts
    Py_ssize_t n_doubts
    Py_ssize_t room_for_doubts
    Py_ssize_t n_exact
    Py_ssize_t n_vain


cdef inline Py_ssize_t query_at(const Block* block, Py_ssize_t q) noexcept nogil:
    return block.job.sequence[block.first + q] if block.job.sequence else block.first + q


cdef inline Py_ssize_t row_at(const Job* job, Py_ssize_t position) noexcept nogil:
    return job.order[position] if job.order else position


cdef bint out_of_reach(
    const Block* block, Py_ssize_t q, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Whether heights alone rule out a chunk of rows for `count` queries."""
    cdef const Job* job = block.job
    cdef Py_ssize_t query
    cdef double gap
    for q in range(q, min(q + count, block.size) if job.order else q):
        query = query_at(block, q)
        gap = max(job.coded.heights[start] - job.heights[query], job.heights[query] - job.coded.heights[stop - 1])
        gap -= job.heights[job.queries.n + query]
        if not (gap > 0 and gap * gap * (1 - 1e-8) > block.collectors[q].limit + 1e-300):
            return False
    return job.order != NULL


cdef inline void update_limit(Block* block, Py_ssize_t q) noexcept nogil:
    cdef double unit = block.job.axes.unit, square = block.collectors[q].limit * unit * unit, slack
    if block.screen == BYTES:
        block.reaches[q] = byte_reach(&block.coded[q].coding, sqrt(square))
        block.limits[q] = byte_limit(&block.coded[q].coding, block.reaches[q])
    else:
        slack = float_slack(block.job.rows.d)
        block.limits[q] = <float>(((1 + slack) * square - (1 - slack) * block.squares[q] + TINY) / 2)


cdef inline int confirm(Block* block, Py_ssize_t q, Py_ssize_t position) except -1 nogil:
    cdef const Job* job = block.job
    cdef Py_ssize_t row = row_at(job, position)
    block.n_exact += 1
    if offer(&block.collectors[q], squared_between(job.queries, query_at(block, q), job.rows, row), row):
        update_limit(block, q)
    else:
        block.n_vain += 1
    return 0


cdef void drop_doubts(Block* block) noexcept nogil:
    """Keeps those that still pass the screen."""
    cdef Py_ssize_t at, n_kept = 0
    for at in range(block.n_doubts):
        block.doubts[n_kept] = block.doubts[at]
        n_kept += block.doubts[at].bound <= block.limits[block.doubts[at].q]
    block.n_doubts = n_kept


cdef int settle_doubts(Block* block) except -1 nogil:
    cdef const Job* job = block.job
    cdef bint precheck = job.rows.single and job.queries.single and job.rows.d >= PRECHECK_WIDTH
    cdef Doubt doubt
    cdef Py_ssize_t at
    drop_doubts(block)
    for at in range(block.n_doubts):
        prefetch_row(job.rows, row_at(job, block.doubts[min(at + 2, block.n_doubts - 1)].position))
        doubt = block.doubts[at]
        if precheck and is_beyond(
            job.queries, query_at(block, doubt.q), job.rows, row_at(job, doubt.position),
            block.collectors[doubt.q].limit,
        ):
            block.n_vain += 1
        else:
            confirm(block, doubt.q, doubt.position)
        if not at & 0xFFF:
            checkpoint()
    block.n_doubts = 0
    return 0


cdef inline int consider(Block* block, Py_ssize_t q, Py_ssize_t position, float bound) except -1 nogil:
    """Decides a pair that passed the screen, unless its codes, taken at face value, lie beyond the limit."""
    cdef float errors
    if block.screen != BYTES:
        return confirm(block, q, position)
    errors = block.job.coded.codings[position].error + block.coded[q].coding.error
    if not bound + block.reaches[q] * errors > block.limits[q]:
        return confirm(block, q, position)
    block.doubts[block.n_doubts] = Doubt(position, q, bound)
    block.n_doubts += 1
    if block.n_doubts == block.room_for_doubts:
        drop_doubts(block)
        if 4 * block.n_doubts > 3 * block.room_for_doubts:
            settle_doubts(block)
    return 0


cdef int confirm_tile(
    Block* block, const vf* bounds, Py_ssize_t panel, Py_ssize_t row, Py_ssize_t n_rows
) except -1 nogil:
    """Decides each pair of a tile whose bound is within its query's limit."""
    cdef uint64_t pairs = 0, lanes, real_lanes = <uint64_t>-1 >> (64 - min(<Py_ssize_t>F_PANEL, block.size - panel))
    cdef Py_ssize_t r, v, rows_per_word = 64 // F_PANEL
    for r in range(n_rows):
        lanes = 0
        for v in range(TILE_VECTORS):
            lanes |= <uint64_t>vi_bits(
                vf_le(bounds[r * TILE_VECTORS + v], vf_load(block.limits + panel + v * F_LANES))
            ) << (v * F_LANES)
        pairs |= (lanes & real_lanes) << (r % rows_per_word * F_PANEL)
        if (r + 1) % rows_per_word and r + 1 < n_rows:  # one loop per word mispredicts less than one per row
            continue
        while pairs:
            v, pairs = lowest_bit(pairs), pairs & (pairs - 1)
            v += (r - r % rows_per_word) * F_PANEL
            consider(block, panel + v % F_PANEL, row + v // F_PANEL, (<const float*>bounds)[v])
    return 0


cdef inline bint any_within(const vf* bounds, Py_ssize_t n_rows, const float* limits) noexcept nogil:
    cdef vf lowest
    cdef unsigned lanes = 0
    cdef Py_ssize_t r, v
    for v in range(TILE_VECTORS):
        lowest = bounds[v]
        for r in range(1, n_rows):
            lowest = vf_min(lowest, bounds[r * TILE_VECTORS + v])
        lanes |= vi_bits(vf_le(lowest, vf_load(limits + v * F_LANES)))
    return lanes != 0


cdef inline void* zeros(Block* block, Py_ssize_t words_per_query) except NULL nogil:
    cdef Py_ssize_t n_bytes = round_up(block.size, F_PANEL) * words_per_query * 4
    return memset(take(&block.scratch, n_bytes), 0, n_bytes)


cdef inline void place_in_panel(Block* block, Py_ssize_t q, const void* words, Py_ssize_t n_words) noexcept nogil:
    cdef int32_t* lane = <int32_t*>block.panels + (q - q % F_PANEL) * n_words + q % F_PANEL
    cdef Py_ssize_t j
    for j in range(n_words):
        lane[j * F_PANEL] = (<const int32_t*>words)[j]


cdef int prepare(Block* block, Screen screen) except -1 nogil:
    """Packs the queries for a screen."""
    cdef const Job* job = block.job
    cdef Py_ssize_t q, d = job.rows.d, n_words = coded_width(d) // 4 if screen == BYTES else d
    cdef float* work = <float*>take(&block.scratch, 5 * padded_width(d))
    cdef int8_t* codes = <int8_t*>(work + padded_width(d))
    settle_doubts(block)
    block.screen, block.n_vain = screen, 0
    if screen == BYTES:
        block.room_for_doubts = min(block.size * (64 + 12 * job.sink.k), <Py_ssize_t>MOST_DOUBTS)
        block.doubts = <Doubt*>take(&block.scratch, block.room_for_doubts * sizeof(Doubt))
    if screen == DIRECT:
        block.panels = zeros(block, 2 * d)
        for q in range(block.size):
            read_row(job.queries, query_at(block, q), <double*>block.panels + q * d, 1)
        return 0
    block.panels, block.limits = zeros(block, n_words), <float*>zeros(block, 1)
    block.squares, block.coded = <double*>zeros(block, 2), <CodedQuery*>zeros(block, sizeof(CodedQuery) // 4)
    block.reaches, block.minus_steps = <float*>zeros(block, 1), <float*>zeros(block, 1)
    block.excesses = <int32_t*>zeros(block, 1)
    for q in range(block.size):
        if screen == BYTES:
            block.coded[q] = encode(job.queries, query_at(block, q), job.axes, work, 0, codes)
            block.minus_steps[q], block.excesses[q] = -block.coded[q].coding.step, block.coded[q].excess
            place_in_panel(block, q, codes, n_words)
        else:
            block.squares[q] = to_frame(job.queries, query_at(block, q), job.axes, work)
            place_in_panel(block, q, work, n_words)
        update_limit(block, q)
    for q in range(block.size, round_up(block.size, F_PANEL)):
        block.limits[q] = -INFINITY
    return 0


cdef int screen_bytes(Block* block, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef const CodeSet* coded = block.job.coded
    cdef const Coding* coding
    cdef vi dots[TILE_SIZE]
    cdef vf bounds[TILE_SIZE]
    cdef vf bound
    cdef Py_ssize_t panel = 0, row, r, v, at, n_words = coded.stride // 4
    while panel < block.size:
        row = stop if out_of_reach(block, panel, F_PANEL, start, stop) else start
        while row < stop:
            byte_tile(
                <int32_t*>coded.codes + row * n_words, n_words, <int32_t*>block.panels + panel * n_words, n_words,
                TILE_VECTORS, dots,
            )
            for r in range(BYTE_TILE_ROWS):
                coding = &coded.codings[row + r]
                for v in range(TILE_VECTORS):
                    at = panel + v * F_LANES
                    bound = vi_to_vf(dots[r * TILE_VECTORS + v] - vi_load(block.excesses + at)) * vf_splat(coding.step)
                    bound = vf_fma(bound, vf_load(block.minus_steps + at), vf_splat(coding.half_square))
                    bounds[r * TILE_VECTORS + v] = bound - vf_load(block.reaches + at) * vf_splat(coding.error)
            if any_within(bounds, BYTE_TILE_ROWS, block.limits + panel):
                confirm_tile(block, bounds, panel, row, min(<Py_ssize_t>BYTE_TILE_ROWS, stop - row))
            row += BYTE_TILE_ROWS
        panel += F_PANEL
    return 0


cdef int screen_floats(Block* block, Py_ssize_t start, Py_ssize_t stop, float* chunk) except -1 nogil:
    cdef const Job* job = block.job
    cdef Py_ssize_t panel = 0, row, r, v, d = job.rows.d, size = round_up(stop - start, TILE_ROWS)
    cdef float* half_squares = chunk + size * d
    cdef double half = (1 - float_slack(d)) / 2
    cdef vf bounds[TILE_SIZE]
    for r in range(size):
        row = row_at(job, min(start + r, stop - 1))
        half_squares[r] = <float>(half * to_frame(job.rows, row, job.axes, chunk + r * d))
    while panel < block.size:
        row = 0
        while row < size:
            strided_tile(chunk + row * d, d, <float*>block.panels + panel * d, d, PRODUCTS, &bounds[0])
            for r in range(TILE_ROWS):
                for v in range(TILE_VECTORS):
                    bounds[r * TILE_VECTORS + v] = vf_splat(half_squares[row + r]) - bounds[r * TILE_VECTORS + v]
            if any_within(bounds, TILE_ROWS, block.limits + panel):
                confirm_tile(block, bounds, panel, start + row, min(<Py_ssize_t>TILE_ROWS, stop - start - row))
            row += TILE_ROWS
        panel += F_PANEL
    return 0


cdef int measure_directly(Block* block, Py_ssize_t start, Py_ssize_t stop, double* panel) except -1 nogil:
    cdef const Job* job = block.job
    cdef vd vectors[GROUP_VECTORS]
    cdef double values[GROUP]
    cdef Py_ssize_t q, count, d = job.rows.d
    cdef unsigned lanes
    block.n_exact += (stop - start) * block.size
    while start < stop:
        count = min(pack_group(job.rows, job.order, start, panel), stop - start)
        for q in range(block.size):
            fold_metric(job.metric, <double*>block.panels + q * d, panel, d, vectors)
            store_group(vectors, values)
            mark_directionless(job.queries, query_at(block, q), job.rows, start, count, values)
            lanes = lanes_within(values, block.collectors[q].limit, count)
            while lanes:
                offer(&block.collectors[q], values[lowest_bit(lanes)], row_at(job, start + lowest_bit(lanes)))
                lanes &= lanes - 1
        start += count
    return 0


cdef bint screen_is_losing(const Block* block, Py_ssize_t n_done, Py_ssize_t n_rows) noexcept nogil:
    """Costs are in cycles. Limits are loosest at the start, so the screen is advanced some credit."""
    cdef double d = block.job.rows.d, recheck = 50 + d / 2
    cdef double saving = (0.3 if block.screen == BYTES else 2.0) * d / F_LANES
    return block.n_vain * recheck > saving * block.size * (n_done + n_rows / 4 + 4096)


cdef Sweep start_sweep(const Block* block, Py_ssize_t q, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """From the height of query q, or without heights from the first row."""
    cdef const Job* job = block.job
    cdef Py_ssize_t middle, low = start, high = stop if job.order else start
    while low < high:
        middle = (low + high) // 2
        if job.coded.heights[middle] < job.heights[query_at(block, q)]:
            low = middle + 1
        else:
            high = middle
    return Sweep(start, stop, low, low, low, low)


cdef inline bint next_chunk(Sweep* sweep, Py_ssize_t size) noexcept nogil:
    """Extends the rows done, upwards and downwards by turns. Returns False once all are."""
    if sweep.above < sweep.end and (sweep.below == sweep.begin or sweep.start == sweep.below):
        sweep.start, sweep.stop = sweep.above, min(sweep.end, sweep.above + size)
        sweep.above = sweep.stop
    else:
        sweep.start, sweep.stop = max(sweep.begin, sweep.below - size), sweep.below
        sweep.below = sweep.start
    return sweep.start < sweep.stop


cdef int scan_tiles(Block* block, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef const Job* job = block.job
    cdef Py_ssize_t d = job.rows.d, chunk_rows = round_up(min(CHUNK_BYTES // (4 * d) + 1, 1024), 12)
    cdef void* work = take(&block.scratch, max(chunk_rows * (d + 1) * 4, GROUP * d * 8))
    cdef Sweep sweep = start_sweep(block, block.size // 2, start, stop)
    if job.metric.kind != SQUARED or float_slack(d) > 0.01:
        prepare(block, DIRECT)
    else:
        prepare(block, BYTES if job.coded else FLOATS)
    while next_chunk(&sweep, chunk_rows if block.screen == FLOATS else 4 * chunk_rows):
        if out_of_reach(block, 0, block.size, sweep.start, sweep.stop):
            continue
        if block.screen == BYTES:
            screen_bytes(block, sweep.start, sweep.stop)
        elif block.screen == FLOATS:
            screen_floats(block, sweep.start, sweep.stop, <float*>work)
        else:
            measure_directly(block, sweep.start, sweep.stop, <double*>work)
        if block.screen != DIRECT and screen_is_losing(block, sweep.above - sweep.below, stop - start):
            prepare(block, <Screen>(block.screen + 1))
        checkpoint()
    return settle_doubts(block)


cdef int scan_pairs(Block* block, Py_ssize_t q, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    """One query on its own, which reads the codes rather than the rows where there are any."""
    cdef const Job* job = block.job
    cdef Collector* collector = &block.collectors[q]
    cdef Py_ssize_t at, row, width = padded_width(job.rows.d)
    cdef float* work = <float*>take(&block.scratch, 5 * width)
    cdef int8_t* codes = <int8_t*>(work + width)
    cdef CodedQuery query = encode(job.queries, query_at(block, q), job.axes, work, 0, codes)
    cdef float reach = byte_reach(&query.coding, sqrt(collector.limit) * job.axes.unit)
    cdef float dot, limit = byte_limit(&query.coding, reach)
    cdef const Coding* coding
    cdef Sweep sweep = start_sweep(block, q, start, stop)
    while next_chunk(&sweep, PAIR_CHUNK):
        for at in range(sweep.start, sweep.start if out_of_reach(block, q, 1, sweep.start, sweep.stop) else sweep.stop):
            if job.coded:
                coding = &job.coded.codings[at]
                dot = coded_dot(&query, codes, coding, job.coded.codes + at * job.coded.stride, width)
                if coding.half_square - dot - reach * coding.error > limit:
                    continue
            row = row_at(job, at)
            block.n_exact += 1
            if offer(collector, squared_between(job.queries, query_at(block, q), job.rows, row), row):
                reach = byte_reach(&query.coding, sqrt(collector.limit) * job.axes.unit)
                limit = byte_limit(&query.coding, reach)
        checkpoint()
    return 0


cdef int scan_block(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t q, part = task % job.n_parts
    cdef Py_ssize_t start = job.rows.n * part // job.n_parts, stop = job.rows.n * (part + 1) // job.n_parts
    cdef Block block
    block.job, block.scratch, block.n_exact, block.n_doubts = job, Scratch(NULL), 0, 0
    block.first = task // job.n_parts * job.block_size
    block.size = min(job.block_size, job.queries.n - block.first)
    try:
        block.collectors = <Collector*>take(&block.scratch, block.size * sizeof(Collector))
        for q in range(block.size):
            open_collector(&block.collectors[q], job.sink, query_at(&block, q), part)
        if job.metric.kind == SQUARED and block.size <= FEW_QUERIES:
            for q in range(block.size):
                scan_pairs(&block, q, start, stop)
        else:
            scan_tiles(&block, start, stop)
        for q in range(block.size):
            close_collector(&block.collectors[q])
    finally:
        release(&block.scratch)
    fetch_add(&job.n_exact, block.n_exact)
    return 0


def search(
    Rows rows, Frame frame, CodedRows coded, Rows queries, int kind, double p, Neighbors found,
    Py_ssize_t block_size, int n_threads, sequence, heights,
):
    """Searches dense rows for dense queries. Returns the number of exact distances computed.

    If the codes are in order of height, `heights` is codes.heights of the queries, and `sequence` sorts them.
    """
    cdef Job job = Job(
        &rows.view, &queries.view, NULL, frame.axes, Metric(kind, p), &found.sink, block_size, found.n_parts,
        NULL, <Py_ssize_t*>address(sequence), <double*>address(heights), 0,
    )
    if coded is not None:
        job.coded, job.order = &coded.view, coded.view.order
    with nogil:
        parallel_for(scan_block, &job, (job.queries.n + block_size - 1) // block_size * job.n_parts, n_threads)
    return job.n_exact
