# The state of a tree that shallow.pyx is growing, level by level. That file defines the words.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from boosting.histogram cimport CELL_STRIDE
from tree.bin_search cimport Cut, Members, Scan, Sums, Units
from tree.bins cimport Bins, Feature
from tree.row_passes cimport MAX_NODES, Derivatives, Moments, Shard, add_moments
from tree.state cimport Rules
from tree.summary cimport rounder_for

cdef enum State:
    ABSENT, LEAF, OPEN, SPLIT

cdef struct Node:
    State state
    uint64_t seed
    Sums sums
    double loss
    double source  # the sum of squares that `loss` is a remainder of
    uint8_t tag  # that its rows bear. The larger child inherits its parent's
    Cut cut
    double threshold
    uint32_t last_left  # rank
    bint missing_left

cdef struct Growth:
    Bins bins
    Rules rules
    Units units
    Derivatives rows
    double lightest  # weight
    int n_threads  # for passes over the rows
    int search_threads  # and over the features
    Py_ssize_t n_planes, n_shards, most_counted
    Shard* shards
    uint8_t* tags  # by row
    int64_t* cells  # [plane][row], with an empty cell before each plane
    int64_t* counts  # [worker][counted node][plane][byte column][code], all zero between levels
    int64_t* tables  # [node][plane][entry]
    double* bounds  # [node of the level][entry]
    Cut* cuts  # [node of the level][feature]; the feature is -1 unless drawn
    int32_t* draws  # [node of the level][draw]
    Node nodes[MAX_NODES]
    Py_ssize_t level  # its first node, and so its width
    Py_ssize_t counted[MAX_NODES]  # the nodes of the level that are counted
    Py_ssize_t n_counted, rows_counted, rows_refined
    double by_node[MAX_NODES]  # what add_to_rows adds
    double* sums  # and to what


cdef inline double centre_of(const Growth* g, const Node* node) noexcept nogil:
    return node.sums.amount * g.units.amount / (node.sums.weight * g.units.weight)


cdef inline double gain_of(const Node* node) noexcept nogil:
    return node.cut.score - rounder_for(node.loss)


cdef inline int64_t* cells_of(const Growth* g, Py_ssize_t plane) noexcept nogil:
    return g.cells + 2 * (plane * (g.bins.data.n_rows + 1) + 1)


cdef inline int64_t* counts_of(const Growth* g, int worker, Py_ssize_t slot, Py_ssize_t plane) noexcept nogil:
    return g.counts + ((worker * g.most_counted + slot) * g.n_planes + plane) * g.bins.n_columns * CELL_STRIDE


cdef inline int64_t* table_of(const Growth* g, Py_ssize_t node, Py_ssize_t plane, Py_ssize_t j) noexcept nogil:
    return g.tables + 2 * (((node - 1) * g.n_planes + plane) * g.bins.n_entries + g.bins.features[j].first_entry)


cdef inline Scan scan_of(const Growth* g, Py_ssize_t node, Py_ssize_t j) noexcept nogil:
    cdef const Feature* feature = g.bins.features + j
    return Scan(
        feature, &g.units, table_of(g, node, 0, j), table_of(g, node, g.n_planes - 1, j),
        g.bounds + (node - g.level) * g.bins.n_entries + feature.first_entry, rounder_for(g.nodes[node].loss),
        g.cuts + (node - g.level) * g.bins.data.n_features + j,
    )


cdef inline Members members_of(const Growth* g, Py_ssize_t node) noexcept nogil:
    return Members(g.tags, g.nodes[node].tag, cells_of(g, 0), cells_of(g, g.n_planes - 1))


cdef inline Moments moments_of(const Growth* g, Py_ssize_t node) noexcept nogil:
    cdef Moments sums = Moments(0, 0, 0, 0)
    cdef Py_ssize_t k
    for k in range(g.n_shards):
        add_moments(&sums, g.shards[k].moments[node])
    return sums


cdef inline double loss_of(Moments sums) noexcept nogil:
    cdef double loss = sums.square - sums.deviation / sums.weight * sums.deviation
    return loss if loss > 1e-12 * sums.square else 0
