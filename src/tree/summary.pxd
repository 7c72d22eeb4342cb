# The first stage at a node: gathers its rows' weights, amounts and channels, and totals them.
#
# Those arrays are padded to whole vectors with rows of weight 0, so no loop over them has a remainder.

from libc.math cimport fabs, frexp, ldexp, log
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy

from simd.vector cimport (
    D_LANES, vd, vd_abs, vd_eq, vd_lane, vd_load, vd_load_ints, vd_max, vd_select, vd_splat, vd_store, vd_sum,
)
from tree.sorting cimport argsort
from tree.state cimport ABSOLUTE_ERROR, GINI, POISSON, Problem, Search, Summary, Task


cdef inline double safe_unit(double size) noexcept nogil:
    """1, unless fourth powers of `size` could leave the range of doubles: then a power of two near it."""
    cdef int exponent
    if 1e-30 < size < 1e30:
        return 1
    frexp(size, &exponent)
    return ldexp(1, max(exponent - 1, -1000))


cdef inline void divide(double* values, Py_ssize_t n, double unit) noexcept nogil:
    cdef Py_ssize_t i
    if unit != 1:
        for i in range(n):
            values[i] /= unit


cdef inline double highest_lane(vd values) noexcept nogil:
    cdef double highest = vd_lane(values, 0)
    cdef int lane
    for lane in range(1, D_LANES):
        highest = max(vd_lane(values, lane), highest)
    return highest


cdef inline void gather_doubles(const Summary* node, const double* by_row, double* out,
                                double padding) noexcept nogil:
    cdef const int32_t* rows = node.rows
    cdef Py_ssize_t i, n = node.n
    for i in range(n // 2):
        out[2 * i], out[2 * i + 1] = by_row[rows[2 * i]], by_row[rows[2 * i + 1]]
    out[n - 1] = by_row[rows[n - 1]]
    vd_store(out + n, vd_splat(padding))


cdef inline void gather_weights(const Problem* p, Summary* node) noexcept nogil:
    cdef double* weights = node.weights
    cdef vd total = vd_splat(0)
    cdef Py_ssize_t k
    node.totals[0], node.weight_unit = node.n, 1
    if p.row_weights == NULL:
        for k in range(node.n_vectors):
            vd_store(weights + k * D_LANES, vd_splat(1))
        vd_store(weights + node.n, vd_splat(0))
        return
    gather_doubles(node, p.row_weights, weights, 0)
    for k in range(node.n_vectors):
        total = total + vd_load(weights + k * D_LANES)
    node.totals[0] = vd_sum(total)
    node.weight_unit = safe_unit(node.totals[0])
    divide(weights, node.n, node.weight_unit)
    divide(node.totals, 1, node.weight_unit)


cdef inline void assign_channels(Search* s, Py_ssize_t output) noexcept nogil:
    """Gives each class that is present the next channel."""
    cdef Py_ssize_t i, n_sums = s.node.n_sums
    cdef const int32_t* rows = s.node.rows
    cdef const int32_t* labels = s.problem.labels + output * s.problem.data.n_rows
    cdef int32_t* channels = s.node.channels + output * s.node.span
    cdef int32_t* channel_of_class = s.channel_of_class
    cdef int32_t label, channel
    for i in range(s.node.n):
        label = labels[rows[i]]
        channel = channel_of_class[label]
        if channel == 0:
            n_sums += 1
            channel = n_sums * D_LANES
            channel_of_class[label], s.class_of_channel[n_sums] = channel, label
        channels[i] = channel
    for i in range(D_LANES):
        channels[s.node.n + i] = D_LANES
    s.node.n_sums = n_sums


cdef inline void assign_two_channels(Search* s) noexcept nogil:
    """As assign_channels, without its table, where the whole problem has two classes."""
    cdef const int32_t* rows = s.node.rows
    cdef const int32_t* labels = s.problem.labels
    cdef int32_t* channels = s.node.channels
    cdef Py_ssize_t i, n = s.node.n, n_second = 0
    cdef int32_t label
    for i in range(n):
        label = labels[rows[i]]
        channels[i], n_second = (1 + label) * D_LANES, n_second + label
    s.node.n_sums = 1 + (0 < n_second < n)
    s.class_of_channel[1], s.class_of_channel[2] = n_second == n, 1
    s.channel_of_class[1] = s.node.n_sums * D_LANES if n_second else 0


cdef inline void total_two_classes(Summary* node) noexcept nogil:
    """Also leaves the weights of the second channel's rows in `amounts`."""
    cdef vd first = vd_splat(0), second = vd_splat(0), channel = vd_splat(2 * D_LANES), weight, amount
    cdef const double* weights = node.weights
    cdef const int32_t* channels = node.channels
    cdef double* amounts = node.amounts
    cdef Py_ssize_t k
    for k in range(node.n_vectors):
        weight = vd_load(weights + k * D_LANES)
        amount = vd_select(vd_eq(vd_load_ints(channels + k * D_LANES), channel), weight, vd_splat(0))
        vd_store(amounts + k * D_LANES, amount)
        first, second = first + (weight - amount), second + amount
    node.totals[1], node.totals[2] = vd_sum(first), vd_sum(second)


cdef inline void total_classes(Summary* node, Py_ssize_t n_outputs, double* partial) noexcept nogil:
    """Neighbouring rows add to different cells, so that no addition waits for the one before."""
    cdef const double* weights = node.weights
    cdef const int32_t* channels
    cdef Py_ssize_t c, k, lane, output
    for c in range(1, node.n_sums + 1):
        vd_store(partial + c * D_LANES, vd_splat(0))
    for output in range(n_outputs):
        channels = node.channels + output * node.span
        for k in range(node.n_vectors):
            for lane in range(D_LANES):
                partial[channels[k * D_LANES + lane] + lane] += weights[k * D_LANES + lane]
    for c in range(1, node.n_sums + 1):
        node.totals[c] = 0
        for lane in range(D_LANES):
            node.totals[c] += partial[c * D_LANES + lane]


cdef inline void summarise_classes(Search* s, double* value) noexcept nogil:
    cdef Summary* node = &s.node
    cdef Py_ssize_t c, output, n_outputs = s.problem.n_outputs
    cdef double share, weight = node.totals[0]
    node.n_sums, node.reach = 0, 1
    if s.problem.n_classes == 2 and n_outputs == 1:
        assign_two_channels(s)
    else:
        for output in range(n_outputs):
            assign_channels(s, output)
    node.positive_channel = s.channel_of_class[1] // D_LANES
    node.pure, node.two_sums = node.n_sums == n_outputs, node.n_sums == 2 and n_outputs == 1
    for c in range(1, node.n_sums + 1):
        s.channel_of_class[s.class_of_channel[c]] = 0
    if node.pure:
        value[0] = node.positive_channel > 0
        return
    if node.two_sums:
        total_two_classes(node)
    else:
        total_classes(node, n_outputs, s.lane_totals)
    for c in range(1, node.n_sums + 1):
        share = node.totals[c] / weight
        if 0 < share < 1:
            node.loss += node.totals[c] * (1 - share if s.problem.rules.criterion == GINI else -log(share))
    value[0] = node.totals[node.positive_channel] / weight if node.positive_channel else 0


cdef inline double gather_targets(const Problem* p, Summary* node, Py_ssize_t output) noexcept nogil:
    """Puts one output's targets into `amounts`, and returns their largest distance from the first."""
    cdef const double* targets = p.targets + output * p.data.n_rows
    cdef double* amounts = node.amounts + output * node.span
    cdef double first = targets[node.rows[0]]
    cdef vd spread = vd_splat(0)
    cdef Py_ssize_t k
    gather_doubles(node, targets, amounts, first)
    for k in range(node.n_vectors):
        spread = vd_max(vd_abs(vd_load(amounts + k * D_LANES) - vd_splat(first)), spread)
    return highest_lane(spread)


cdef inline double centre_on_mean(Summary* node, Py_ssize_t output) noexcept nogil:
    """Turns targets into weighted deviations, the negative ones in a channel of their own."""
    cdef const double* weights = node.weights
    cdef double* amounts = node.amounts + output * node.span
    cdef int32_t* channels = node.channels + output * node.span
    cdef vd first = vd_splat(amounts[0]), shift = vd_splat(0), loss = shift, reach = shift, deviation, amount
    cdef int32_t channel = (1 + 2 * output) * D_LANES
    cdef Py_ssize_t k, n_vectors = node.n_vectors
    for k in range(n_vectors):
        shift = shift + vd_load(weights + k * D_LANES) * (vd_load(amounts + k * D_LANES) - first)
    shift = vd_splat(vd_sum(shift) / node.totals[0])
    for k in range(n_vectors):
        deviation = (vd_load(amounts + k * D_LANES) - first) - shift
        amount = vd_load(weights + k * D_LANES) * deviation
        vd_store(amounts + k * D_LANES, amount)
        loss, reach = loss + amount * deviation, vd_max(vd_abs(deviation), reach)
    for k in range(n_vectors * D_LANES):
        channels[k] = channel + D_LANES * (amounts[k] < 0)
    node.loss, node.reach = node.loss + vd_sum(loss), max(node.reach, highest_lane(reach))
    return vd_lane(first + shift, 0)


cdef inline double weigh_counts(Summary* node, Py_ssize_t output) noexcept nogil:
    """Poisson: the amounts are the weighted targets, and the loss is half the deviance."""
    cdef const double* weights = node.weights
    cdef double* amounts = node.amounts + output * node.span
    cdef int32_t* channels = node.channels + output * node.span
    cdef double mean = 0, ratio
    cdef Py_ssize_t i
    for i in range(node.n):
        mean += weights[i] * amounts[i]
    node.totals[1 + 2 * output] = mean
    mean /= node.totals[0]
    for i in range(node.n):
        ratio = amounts[i] / mean
        amounts[i], channels[i] = weights[i] * amounts[i], (1 + 2 * output) * D_LANES
        node.loss += weights[i] * mean * ((ratio * log(ratio) if ratio > 0 else 0) - (ratio - 1))
    vd_store(amounts + node.n, vd_splat(0))
    return mean


cdef inline double centre_on_median(Search* s, Py_ssize_t output) noexcept nogil:
    """Absolute error: also ranks the targets. The median is a midpoint where the weight halves exactly."""
    cdef Summary* node = &s.node
    cdef Py_ssize_t i, k = 0, n = node.n, offset = output * node.span
    cdef const double* weights = node.weights
    cdef double* amounts = node.amounts + offset
    cdef double half = node.totals[0] / 2, median
    argsort(amounts, n, s.items, s.spare)
    cdef double below = weights[s.items[0]]
    while k < n - 1 and below < half * (1 - 1e-13):
        k += 1
        below += weights[s.items[k]]
    median = amounts[s.items[k]]
    if k < n - 1 and below <= half * (1 + 1e-13):
        median += (amounts[s.items[k + 1]] - median) / 2
    for k in range(n):
        i = s.items[k]
        node.channels[offset + i], node.sorted_targets[offset + k] = k, amounts[i] - median
        amounts[i] = weights[i] * (amounts[i] - median)
        node.loss += fabs(amounts[i])
    return median


cdef inline void summarise_targets(Search* s, double* value) noexcept nogil:
    cdef const Problem* p = s.problem
    cdef Summary* node = &s.node
    cdef double spread = 0
    cdef Py_ssize_t output
    for output in range(p.n_outputs if node.n > 1 else 0):
        spread = max(spread, gather_targets(p, node, output))
    node.n_sums, node.two_sums, node.pure, node.reach = 2 * p.n_outputs, p.n_outputs == 1, spread == 0, 0
    if node.pure:
        for output in range(p.n_outputs):
            value[output] = p.targets[output * p.data.n_rows + node.rows[0]]
        return
    node.target_unit = safe_unit(spread)
    for output in range(p.n_outputs):
        node.totals[1 + 2 * output] = node.totals[2 + 2 * output] = 0
        divide(node.amounts + output * node.span, node.span, node.target_unit)
        if p.rules.criterion == POISSON:
            value[output] = weigh_counts(node, output) * node.target_unit
        elif p.rules.criterion == ABSOLUTE_ERROR:
            value[output] = centre_on_median(s, output) * node.target_unit
        else:
            value[output] = centre_on_mean(node, output) * node.target_unit


cdef inline double rounder_for(double loss) noexcept nogil:
    """2^14 times the power of two below `loss`: a sum with it keeps 38 bits of the loss."""
    cdef uint64_t bits
    memcpy(&bits, &loss, 8)
    bits = ((bits >> 52) + 14) << 52
    memcpy(&loss, &bits, 8)
    return loss


cdef inline void summarise(Search* s, const Task* task, double* value) noexcept nogil:
    """Fills s.node. `value` gets the prediction of each output, or for classes the share of the second."""
    cdef const Problem* p = s.problem
    cdef Summary* node = &s.node
    node.task, node.n, node.rows = task[0], task.end - task.start, p.rows + task.start
    node.n_vectors, node.span = (<size_t>node.n + D_LANES - 1) // D_LANES, node.n + D_LANES
    node.totals, node.weights, node.channels = s.totals, s.gathered, s.channels
    node.amounts = node.weights + node.span
    node.sorted_targets = node.amounts + p.n_outputs * node.span
    node.loss, node.target_unit = 0, 1
    gather_weights(p, node)
    if p.n_classes:
        summarise_classes(s, value)
    else:
        summarise_targets(s, value)
    node.centre = 0 if p.n_classes or p.rules.criterion == POISSON else value[0]
    node.totals[node.n_sums + 1] = node.n
    node.stride = (1 + node.n_sums + (p.rules.min_leaf > 1)) * D_LANES
    node.rounder = rounder_for(node.loss)
