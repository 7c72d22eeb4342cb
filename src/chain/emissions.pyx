"""What the states of a hidden Markov model emit: symbols, counts, or rows from mixtures of Gaussians.

fastml/_native/emissions.pxd has the interface. NaN is a missing value. Shapes and ranges are checked in
fastml/hmm, which builds these objects.
"""

import numpy as np

from libc.math cimport INFINITY, isnan, lgamma, log
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from chain.gaps cimport Bells, GappedRow, add_expected_moments, find_gaps, observed_density
from chain.recursion cimport LOWEST, TINY, level
from distance.tile cimport inlined_void, round_up
from fastml._native.gaussians cimport (
    BLOCK_ROWS, Block, Components, Tally, add_block, load_block, log_densities, open_block,
)
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, take
from simd.elementary cimport vd_exp
from simd.logarithm cimport vd_log
from simd.vector cimport D_LANES, vd, vd_fma, vd_lane, vd_load, vd_lt, vd_max, vd_select, vd_splat

LANES = D_LANES
LOG_OF_ZERO = -1e290  # for a rate: times a count of 0, it must give 0

cdef enum:
    N_FACTORIALS = 1024

cdef double log_factorials[N_FACTORIALS]
for count in range(N_FACTORIALS):
    log_factorials[count] = lgamma(count + 1)


def largest_count(const double[:, ::1] X):
    """Of the values that are not NaN; or -1 if one is not a whole number from 0 to 2^53."""
    cdef const double* x = &X[0, 0]
    cdef int64_t whole, top = 0
    cdef Py_ssize_t i
    with nogil:
        for i in range(X.shape[0] * X.shape[1]):
            if 0 <= x[i] <= 9007199254740992.0:
                whole = <int64_t>x[i]
                top = max(top, whole)
                if whole == x[i]:
                    continue
            if not isnan(x[i]):
                top = -1
                break
    return top


cdef class Emissions:
    def __init__(self, X, Py_ssize_t n_states, *owned):
        self.X, self.n_rows, self.n_columns, self.owned = <double*>address(X), len(X), X.shape[1], (X, owned)
        self.n_states, self.stride = n_states, round_up(n_states, D_LANES)

    cdef void* open(self, Scratch* scratch, Py_ssize_t n_rows) except NULL nogil:
        return take(scratch, 0)

    cdef double weigh(
        self, Py_ssize_t start, Py_ssize_t n_rows, double* logs, double* evidence, void* work
    ) noexcept nogil:
        return -INFINITY

    cdef void tally(
        self, Py_ssize_t start, Py_ssize_t n_rows, const double* posteriors, double* sums, void* work
    ) noexcept nogil:
        pass


cdef inline void exponentiate(const double* logs, Py_ssize_t n_values, double* evidence) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(n_values // D_LANES):
        (<vd*>evidence)[v] = vd_exp((<const vd*>logs)[v])


def symbol_tables(const double[:, ::1] probabilities):
    """For Symbols: each symbol's logarithms and evidence, and the logarithm of what those were divided by."""
    cdef Py_ssize_t symbol, k, n_states = probabilities.shape[0], n_symbols = probabilities.shape[1]
    tables, shifts = np.empty((2, n_symbols + 1, round_up(n_states, D_LANES))), np.empty(n_symbols + 1)
    cdef double[:, :, ::1] out = tables
    cdef double* shift = <double*>address(shifts)
    cdef double top, share
    for symbol in range(n_symbols + 1):
        top = symbol == n_symbols
        for k in range(n_states if symbol < n_symbols else 0):
            top = max(top, probabilities[k, symbol])
        shift[symbol] = log(top)
        for k in range(out.shape[2]):
            share = 0 if k >= n_states or top == 0 else probabilities[k, symbol] / top if symbol < n_symbols else 1
            out[0, symbol, k], out[1, symbol, k] = log(share) if share else -INFINITY, share if share > TINY else 0
    return tables[0], tables[1], shifts


cdef struct Text:  # the symbols of some rows
    const void* values
    bint are_integers  # int64, or else float64
    Py_ssize_t n_rows, n_symbols


cdef inline Py_ssize_t symbol_at(Text text, Py_ssize_t t) noexcept nogil:
    if text.are_integers:
        return min((<const uint64_t*>text.values)[t], <uint64_t>text.n_symbols)
    cdef double x = (<const double*>text.values)[t]
    return <Py_ssize_t>x if 0 <= x < text.n_symbols else text.n_symbols


cdef inline inlined_void look_up(
    Text text, const double* const* tables, Py_ssize_t width, vd* logs, vd* evidence, double* total
) noexcept nogil:
    cdef const double* symbol_logs = tables[0]
    cdef const double* symbol_evidence = tables[1]
    cdef const double* shifts = tables[2]
    cdef Py_ssize_t t, v, symbol
    cdef double shift = 0
    for t in range(text.n_rows):
        symbol = symbol_at(text, t)
        shift += shifts[symbol]
        for v in range(width):
            logs[t * width + v] = vd_load(symbol_logs + (symbol * width + v) * D_LANES)
            if evidence:
                evidence[t * width + v] = vd_load(symbol_evidence + (symbol * width + v) * D_LANES)
    total[0] = shift


cdef class Symbols(Emissions):
    """The tables have a row for each symbol, and a last one for a missing symbol. So have the sums."""

    cdef const double* tables[3]
    cdef Py_ssize_t n_symbols
    cdef bint are_integers

    def __init__(self, X, Py_ssize_t n_states, tuple tables):
        Emissions.__init__(self, X, n_states, tables)
        for i in range(3):
            self.tables[i] = <double*>address(tables[i])
        self.n_symbols, self.are_integers = len(tables[0]) - 1, X.dtype.kind == "i"
        self.n_sums, self.row_cost = (self.n_symbols + 1) * self.stride, self.stride

    cdef double weigh(
        self, Py_ssize_t start, Py_ssize_t n_rows, double* logs, double* evidence, void* work
    ) noexcept nogil:
        cdef Text text = Text(self.X + start, self.are_integers, n_rows, self.n_symbols)
        cdef double total
        if self.stride == D_LANES:
            look_up(text, self.tables, 1, <vd*>logs, <vd*>evidence, &total)
        else:
            look_up(text, self.tables, self.stride // D_LANES, <vd*>logs, <vd*>evidence, &total)
        return total

    cdef void tally(
        self, Py_ssize_t start, Py_ssize_t n_rows, const double* posteriors, double* sums, void* work
    ) noexcept nogil:
        cdef Text text = Text(self.X + start, self.are_integers, n_rows, self.n_symbols)
        cdef Py_ssize_t t, v, symbol, width = self.stride // D_LANES
        for t in range(n_rows):
            symbol = symbol_at(text, t)
            for v in range(width):
                (<vd*>sums)[symbol * width + v] += (<const vd*>posteriors)[t * width + v]


cdef class Counts(Emissions):
    """Independent Poisson counts. The tables have a row for each column of X.

    The sums have two: of the posteriors where that column is observed, and of those times the count.
    """

    cdef const double* rates  # infinite in the spare lanes
    cdef const double* log_rates

    def __init__(self, X, Py_ssize_t n_states, rates, log_rates):
        Emissions.__init__(self, X, n_states, rates, log_rates)
        self.rates, self.log_rates = <double*>address(rates), <double*>address(log_rates)
        self.n_sums = self.row_cost = 2 * self.n_columns * self.stride

    cdef double weigh(
        self, Py_ssize_t start, Py_ssize_t n_rows, double* logs, double* evidence, void* work
    ) noexcept nogil:
        cdef Py_ssize_t t, j, v, at, d = self.n_columns, width = self.stride // D_LANES
        cdef const double* x
        cdef double factorials, total = 0
        cdef vd terms
        for t in range(n_rows):
            x, factorials = self.X + (start + t) * d, 0
            for j in range(d):
                if not isnan(x[j]):
                    factorials += log_factorials[<int>x[j]] if 0 <= x[j] < N_FACTORIALS else lgamma(x[j] + 1)
            for v in range(width):
                terms = vd_load(self.rates + v * D_LANES)
                terms = vd_select(vd_lt(terms, vd_splat(INFINITY)), vd_splat(0), -terms)
                for j in range(d):
                    if not isnan(x[j]):
                        at = (j * width + v) * D_LANES
                        terms += vd_fma(vd_splat(x[j]), vd_load(self.log_rates + at), -vd_load(self.rates + at))
                (<vd*>logs)[t * width + v] = vd_select(vd_lt(terms, vd_splat(-1e289)), vd_splat(-INFINITY), terms)
            total += level(<vd*>logs + t * width, width) - factorials
        if evidence:
            exponentiate(logs, n_rows * self.stride, evidence)
        return total

    cdef void tally(
        self, Py_ssize_t start, Py_ssize_t n_rows, const double* posteriors, double* sums, void* work
    ) noexcept nogil:
        cdef Py_ssize_t t, j, v, d = self.n_columns, width = self.stride // D_LANES
        cdef const vd* shares
        cdef vd* out
        cdef double x
        for t in range(n_rows):
            shares = <const vd*>posteriors + t * width
            for j in range(d):
                x, out = self.X[(start + t) * d + j], <vd*>sums + 2 * j * width
                for v in range(0 if isnan(x) else width):
                    out[v] += shares[v]
                    out[width + v] = vd_fma(vd_splat(x), shares[v], out[width + v])


cdef struct Tables:  # one thread's, for Gaussians. A table has BLOCK_ROWS values for each state or component
    Block block
    GappedRow row
    double* states
    double* weights
    double* shares  # a table for each block of rows: each component's share of its state's density
    double* filled  # a block of rows, with those that have gaps replaced


cdef inline void mix(vd* components, Py_ssize_t n_mix, vd* out) noexcept nogil:
    """For one vector of rows: sums one state's log-densities into `out`, and replaces them by their shares."""
    cdef Py_ssize_t m, step = BLOCK_ROWS // D_LANES
    cdef vd share, top = vd_splat(LOWEST), total = vd_splat(0)
    for m in range(n_mix):
        top = vd_max(components[m * step], top)
    for m in range(n_mix):
        components[m * step] = vd_exp(components[m * step] - top)
        total += components[m * step]
    out[0] = vd_select(vd_lt(total, vd_splat(0.5)), vd_splat(-INFINITY), top + vd_log(total))
    share = vd_splat(1) / vd_max(total, vd_splat(1))
    for m in range(n_mix):  # cut off, like the posteriors, so that their product is no subnormal
        total = components[m * step]
        components[m * step] = vd_select(vd_lt(total, vd_splat(1e-100)), vd_splat(0), total) * share


cdef inline inlined_void transpose_levelled(
    const double* table, Py_ssize_t n_states, Py_ssize_t n_rows, Py_ssize_t stride, double* logs, double* total
) noexcept nogil:
    """Turns a table into rows, less the largest of each. That is added to the total."""
    cdef Py_ssize_t i, k, lane, n_lanes
    cdef vd top, value
    for i in range((n_rows + D_LANES - 1) // D_LANES):
        top, n_lanes = vd_splat(-INFINITY), min(<Py_ssize_t>D_LANES, n_rows - i * D_LANES)
        for k in range(n_states):
            top = vd_max((<const vd*>(table + k * BLOCK_ROWS))[i], top)
        for lane in range(D_LANES):
            if lane < n_lanes:
                total[0] += vd_lane(top, lane)
                (<vd*>(logs + (i * D_LANES + lane + 1) * stride - D_LANES))[0] = vd_splat(-INFINITY)
        top = vd_max(top, vd_splat(LOWEST))
        for k in range(n_states):
            value = (<const vd*>(table + k * BLOCK_ROWS))[i] - top
            for lane in range(D_LANES):
                if lane < n_lanes:
                    logs[(i * D_LANES + lane) * stride + k] = vd_lane(value, lane)


cdef class Mixtures(Emissions):
    """n_mix Gaussians for each state. `bells` is needed if X has gaps: see gaps.pxd.

    The sums are the totals of `tally`, and then for each component those of the rows with gaps.
    """

    cdef Components components
    cdef Tally plan
    cdef Bells bells
    cdef Py_ssize_t n_mix, gapped_size
    cdef bint single

    def __init__(self, X, Py_ssize_t n_states, Components components, Tally tally, bells):
        Emissions.__init__(self, X, n_states, bells)
        cdef Py_ssize_t k = components.view.k, d = self.n_columns
        self.components, self.plan, self.n_mix, self.single = components, tally, k // n_states, X.itemsize == 4
        self.row_cost = k * (16 + d * (d // 2 + 2 if tally.view.order == 2 else 2))
        if bells is not None:
            self.bells = Bells(
                d, <double*>address(bells[0]), <double*>address(bells[1]), <double*>address(bells[2]),
                <double*>address(bells[3]), <double*>address(bells[4]),
            )
            self.gapped_size = 1 + d + (d * d if self.bells.precisions else d)
        self.n_sums = round_up(tally.size + k * self.gapped_size, self.stride)

    cdef void* open(self, Scratch* scratch, Py_ssize_t n_rows) except NULL nogil:
        cdef Tables* tables = <Tables*>take(scratch, sizeof(Tables))
        cdef Py_ssize_t d = self.n_columns, k = self.components.view.k
        open_block(&tables.block, scratch, d)
        tables.states = <double*>take(scratch, 8 * self.n_states * BLOCK_ROWS)
        tables.weights = <double*>take(scratch, 8 * k * BLOCK_ROWS)
        tables.shares = <double*>take(scratch, 8 * k * round_up(n_rows, BLOCK_ROWS) * (self.n_mix > 1))
        if self.gapped_size:
            tables.filled = <double*>take(scratch, 8 * d * BLOCK_ROWS)
            tables.row = GappedRow(
                NULL, 0, <Py_ssize_t*>take(scratch, 8 * d), <double*>take(scratch, 8 * d),
                <double*>take(scratch, 8 * self.gapped_size), <double*>take(scratch, 8 * d),
            )
        return tables

    cdef void load(self, Tables* tables, Py_ssize_t start, Py_ssize_t n_rows) noexcept nogil:
        cdef Py_ssize_t d = self.n_columns
        load_block(&tables.block, <const char*>self.X + start * d * (4 if self.single else 8), self.single, n_rows)

    cdef void weigh_gaps(self, Tables* tables, double* table) noexcept nogil:
        cdef Py_ssize_t i, c, d = self.n_columns
        cdef double value
        for i in range(tables.block.n):
            for c in range(self.components.view.k if find_gaps(&tables.row, tables.block.rows + i * d, d) else 0):
                value = observed_density(&self.bells, c, &tables.row)
                table[c * BLOCK_ROWS + i] = value if value > -INFINITY else -INFINITY

    cdef double weigh(
        self, Py_ssize_t start, Py_ssize_t n_rows, double* logs, double* evidence, void* work
    ) noexcept nogil:
        cdef Tables* tables = <Tables*>work
        cdef Py_ssize_t block, first, n, k, v
        cdef double* table
        cdef double total = 0
        for block in range((n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS):
            first = block * BLOCK_ROWS
            n = min(<Py_ssize_t>BLOCK_ROWS, n_rows - first)
            table = tables.states if self.n_mix == 1 else tables.shares + first * self.components.view.k
            self.load(tables, start + first, n)
            log_densities(&self.components.view, &tables.block, table)
            if self.gapped_size:
                self.weigh_gaps(tables, table)
            for k in range(self.n_states if self.n_mix > 1 else 0):
                for v in range((n + D_LANES - 1) // D_LANES):
                    mix(
                        <vd*>(table + k * self.n_mix * BLOCK_ROWS) + v, self.n_mix,
                        <vd*>(tables.states + k * BLOCK_ROWS) + v,
                    )
            transpose_levelled(tables.states, self.n_states, n, self.stride, logs + first * self.stride, &total)
            if evidence:
                exponentiate(logs + first * self.stride, n * self.stride, evidence + first * self.stride)
        return total

    cdef void tally_gaps(self, Tables* tables, double* sums) noexcept nogil:
        """Adds the rows with gaps, and reloads the block without them. A row that is all gaps says nothing."""
        cdef Py_ssize_t i, c, n_missing, d = self.n_columns
        cdef const double* origins = self.plan.view.origins
        cdef double* weight
        memcpy(tables.filled, tables.block.rows, 8 * d * tables.block.n)
        for i in range(tables.block.n):
            n_missing = find_gaps(&tables.row, tables.block.rows + i * d, d)
            if n_missing:
                memcpy(tables.filled + i * d, origins, 8 * d)
                for c in range(self.components.view.k):
                    weight = tables.weights + c * BLOCK_ROWS + i
                    if weight[0] > 0 and n_missing < d:
                        add_expected_moments(
                            &self.bells, c, &tables.row, origins + c * d, weight[0], sums + c * self.gapped_size
                        )
                    weight[0] = 0
        load_block(&tables.block, tables.filled, False, tables.block.n)

    cdef void tally(
        self, Py_ssize_t start, Py_ssize_t n_rows, const double* posteriors, double* sums, void* work
    ) noexcept nogil:
        cdef Tables* tables = <Tables*>work
        cdef Py_ssize_t block, first, n, c, i, k = self.components.view.k, stride = self.stride
        cdef const double* column
        cdef double* weights
        for block in range((n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS):
            first = block * BLOCK_ROWS
            n = min(<Py_ssize_t>BLOCK_ROWS, n_rows - first)
            for c in range(k):
                weights, column = tables.weights + c * BLOCK_ROWS, posteriors + first * stride + c // self.n_mix
                for i in range(n):
                    weights[i] = column[i * stride]
                for i in range(n if self.n_mix > 1 else 0):
                    weights[i] *= tables.shares[first * k + c * BLOCK_ROWS + i]
            self.load(tables, start + first, n)
            if self.gapped_size:
                self.tally_gaps(tables, sums + k * self.plan.view.size)
            add_block(&self.plan.view, &tables.block, tables.weights, 0, sums)
