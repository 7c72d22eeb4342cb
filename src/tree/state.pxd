# What the stages of the grower share. grower.pyx defines the words.

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t

from tree.columns cimport RankedData

cdef enum Criterion:
    GINI, ENTROPY, SQUARED_ERROR, POISSON, ABSOLUTE_ERROR

cdef enum:
    MAX_LANES = 8
    MAX_CATEGORIES = 1024
    MAX_BINS = 2048

cdef struct Rules:
    int criterion
    bint random_cuts
    Py_ssize_t max_depth
    Py_ssize_t max_leaves  # 0 for depth-first growth
    Py_ssize_t max_features
    Py_ssize_t min_split
    Py_ssize_t min_leaf
    double min_leaf_weight
    double min_decrease  # of weight times impurity

cdef struct Problem:
    const RankedData* data
    Rules rules
    const int8_t* monotonic  # by feature, or NULL
    Py_ssize_t n_outputs
    Py_ssize_t n_classes  # of all outputs together, numbered through; 0 for regression
    Py_ssize_t table_size  # doubles
    # By row, one output after another:
    const double* row_weights  # NULL for all ones
    const double* targets
    const int32_t* labels
    int32_t* positions  # sparse data only: the inverse of `rows`, or -1
    int32_t* rows  # each node owns a range of positions, in which the rows increase

cdef struct Task:  # a node that is still to be split
    uint64_t seed
    uint64_t constant  # a bit for each of the first 64 features that an ancestor found constant
    double lower, upper  # monotonic constraints keep its value between these
    int32_t node, start, end, depth

cdef struct Summary:  # the node being searched
    Task task
    Py_ssize_t n
    int32_t* rows
    double* weights  # this and the next three are by row of the node, one output every `span` entries
    double* amounts  # regression: what the row adds to its channel. For classes, it adds its weight
    int32_t* channels  # that channel times D_LANES
    double* sorted_targets  # absolute error only, where `channels` holds positions in this
    Py_ssize_t span, n_vectors
    Py_ssize_t n_sums  # channels 1 .. n_sums hold sums of amounts
    Py_ssize_t stride  # doubles in a row of a table
    double* totals  # by channel
    double loss  # weight times impurity, summed over the outputs: no gain is larger
    double rounder  # adding it to a gain rounds away the noise of summation, so that ties are ties
    double reach  # the largest |amount / weight|
    double weight_unit, target_unit  # powers of two that keep products within range
    double centre  # the first output's value, from which its amounts are measured
    int positive_channel  # of the second class
    bint pure
    bint two_sums  # one target or two classes: `weights` and `amounts` tell all

cdef struct Lane:  # one way to order the node's rows
    int64_t priority  # among equal scores the lowest wins
    double threshold  # of a random cut
    int32_t feature, variant, low, high, cut

cdef struct Choice:
    double score  # gain + rounder
    Lane lane  # keys up to lane.cut go left

cdef struct Categories:  # by rank
    double weights[MAX_CATEGORIES + 1]
    double sums[MAX_CATEGORIES + 1]
    int32_t keys[MAX_CATEGORIES + 1]
    int32_t present[MAX_CATEGORIES + 1]
    int n_present

cdef struct Search:  # one thread's workspace
    Problem* problem
    Summary node
    Choice best
    bint varies  # some feature is not constant on the node
    int n_lanes
    Lane lanes[MAX_LANES]
    double limits[MAX_LANES]  # each lane's highest key, or -1
    int32_t* keys  # [lane][position in the node]
    uint64_t* items
    uint64_t* spare
    double* table  # [cut][channel][lane]
    double* cuts  # [cut][lane]
    double* fine_table  # the same two, for cuts between sorted rows
    double* fine_cuts
    Py_ssize_t n_fine
    double* scores  # [cut][lane]
    double* left_losses  # [cut][lane], entropy only
    double* running  # by channel
    double* totals  # this and the next two are what `node` points to, unless another thread owns the node
    double* gathered
    int32_t* channels
    double* lane_totals  # [channel][lane]
    double* medians  # absolute error only
    int32_t* channel_of_class
    int32_t* class_of_channel
    int32_t* features  # a permutation, the identity between nodes
    int32_t* picks
    uint32_t* seen_at  # sparse data, by feature: the last `visit` at which a node's row stored it
    uint32_t visit
    bint marked
    Categories* categories
    uint8_t open_lanes[MAX_BINS + 2]  # by bin: the lanes in which a cut inside it could win
    Py_ssize_t next_node, last_node, n_splits
    int64_t rows_scanned, unchecked_work
    char own_cache_line[64]

cdef struct Node:
    double threshold  # NaN for a set of categories
    double weight
    double impurity
    int32_t start, end
    int32_t left  # the right child follows it; 0 in a leaf
    int32_t feature
    int32_t missing_left  # or -1 if no row was missing: then the heavier child takes them
    int32_t n_classes  # present

cdef struct Outcome:  # of splitting a node
    double decrease  # of weight times impurity
    double boundary  # between the children's values, under a monotonic constraint
    int32_t middle  # the first position on the right, or 0 for no split
