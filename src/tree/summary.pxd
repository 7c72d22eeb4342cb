# The first stage at a node: gathers its rows' weights, amounts and channels, and totals them.

from libc.math cimport fabs, frexp, ldexp, log
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy

from simd.vector cimport D_LANES, vd_load, vd_splat, vd_store, vd_sum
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


cdef inline double total(const double* values, Py_ssize_t n) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t i
    for i in range(n // 4):
        a, b, c, d = a + values[4 * i], b + values[4 * i + 1], c + values[4 * i + 2], d + values[4 * i + 3]
    for i in range(n - n % 4, n):
        a += values[i]
    return (a + b) + (c + d)


cdef inline void gather_weights(Problem* p, Summary* node) noexcept nogil:
    cdef const int32_t* rows = p.rows + node.task.start
    cdef const double* row_weights = p.row_weights
    cdef double* weights = p.weights + node.task.start
    cdef Py_ssize_t i, n = node.n
    node.totals[0], node.weight_unit = n, 1
    if row_weights != NULL:  # otherwise `weights` is all ones already
        for i in range(n):
            weights[i] = row_weights[rows[i]]
        node.totals[0] = total(weights, n)
        node.weight_unit = safe_unit(node.totals[0])
        divide(weights, n, node.weight_unit)
        divide(node.totals, 1, node.weight_unit)


cdef inline void tally_classes(Search* s, Py_ssize_t output) noexcept nogil:
    """Gives each class that is present the next channel."""
    cdef Problem* p = s.problem
    cdef Py_ssize_t i, n = s.node.n, n_sums = s.node.n_sums, start = s.node.task.start
    cdef const int32_t* rows = p.rows + start
    cdef const int32_t* labels = p.labels + output * p.data.n_rows
    cdef const double* weights = p.weights + start
    cdef int32_t* channels = p.channels + output * p.data.n_rows + start
    cdef int32_t* channel_of_class = s.channel_of_class
    cdef double* lane_totals = s.lane_totals
    cdef int32_t label, channel
    for i in range(n):
        label = labels[rows[i]]
        channel = channel_of_class[label]
        if channel == 0:
            n_sums += 1
            channel = n_sums * D_LANES
            channel_of_class[label], s.class_of_channel[n_sums] = channel, label
            vd_store(lane_totals + channel, vd_splat(0))
        channels[i] = channel
        lane_totals[channel + (i & (D_LANES - 1))] += weights[i]  # no addition waits for the one before
    s.node.n_sums = n_sums


cdef inline void summarise_classes(Search* s, double* value) noexcept nogil:
    cdef Summary* node = &s.node
    cdef Py_ssize_t c, output
    cdef double share, weight = node.totals[0]
    node.n_sums = 0
    for output in range(s.problem.n_outputs):
        tally_classes(s, output)
    node.positive_channel = s.channel_of_class[1] // D_LANES
    node.pure = node.n_sums == s.problem.n_outputs
    for c in range(1, node.n_sums + 1):
        s.channel_of_class[s.class_of_channel[c]] = 0
        node.totals[c] = vd_sum(vd_load(s.lane_totals + c * D_LANES))
        share = node.totals[c] / weight
        if not node.pure and 0 < share < 1:
            node.loss += node.totals[c] * (1 - share if s.problem.rules.criterion == GINI else -log(share))
    node.reach = 1
    value[0] = node.totals[node.positive_channel] / weight if node.positive_channel else 0


cdef inline double gather_targets(Problem* p, Summary* node, Py_ssize_t output) noexcept nogil:
    """Puts one output's targets into `amounts`, and returns their largest distance from the first."""
    cdef const int32_t* rows = p.rows + node.task.start
    cdef const double* targets = p.targets + output * p.data.n_rows
    cdef double* amounts = p.amounts + output * p.data.n_rows + node.task.start
    cdef double target, first = targets[rows[0]], spread = 0
    cdef Py_ssize_t i
    for i in range(node.n):
        target = targets[rows[i]]
        amounts[i], spread = target, max(fabs(target - first), spread)
    return spread


cdef inline double centre_on_mean(Problem* p, Summary* node, Py_ssize_t output) noexcept nogil:
    """Turns targets into weighted deviations, the negative ones in a channel of their own."""
    cdef const double* weights = p.weights + node.task.start
    cdef double* amounts = p.amounts + output * p.data.n_rows + node.task.start
    cdef int32_t* channels = p.channels + output * p.data.n_rows + node.task.start
    cdef double first = amounts[0], shift = 0, loss = 0, reach = node.reach, deviation, amount
    cdef Py_ssize_t i, n = node.n
    for i in range(n):
        shift += weights[i] * (amounts[i] - first)
    shift /= node.totals[0]
    for i in range(n):
        deviation = (amounts[i] - first) - shift
        amount = weights[i] * deviation
        amounts[i], channels[i] = amount, (1 + 2 * output + (deviation < 0)) * D_LANES
        loss, reach = loss + amount * deviation, max(fabs(deviation), reach)
    node.loss, node.reach = node.loss + loss, reach
    return first + shift


cdef inline double weigh_counts(Problem* p, Summary* node, Py_ssize_t output) noexcept nogil:
    """Poisson: the amounts are the weighted targets, and the loss is half the deviance."""
    cdef const double* weights = p.weights + node.task.start
    cdef double* amounts = p.amounts + output * p.data.n_rows + node.task.start
    cdef int32_t* channels = p.channels + output * p.data.n_rows + node.task.start
    cdef double mean = 0, target
    cdef Py_ssize_t i
    for i in range(node.n):
        mean += weights[i] * amounts[i]
    node.totals[1 + 2 * output] = mean
    mean /= node.totals[0]
    for i in range(node.n):
        target = amounts[i]
        amounts[i], channels[i] = weights[i] * target, (1 + 2 * output) * D_LANES
        node.loss += weights[i] * max(0.0, (target * log(target / mean) if target > 0 else 0) - target + mean)
    return mean


cdef inline double centre_on_median(Search* s, Py_ssize_t output) noexcept nogil:
    """Absolute error: also ranks the targets. The median is a midpoint where the weight halves exactly."""
    cdef Problem* p = s.problem
    cdef Py_ssize_t i, k = 0, n = s.node.n, offset = output * p.data.n_rows + s.node.task.start
    cdef const double* weights = p.weights + s.node.task.start
    cdef double* amounts = p.amounts + offset
    cdef double half = s.node.totals[0] / 2, median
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
        p.channels[offset + i], p.sorted_targets[offset + k] = k, amounts[i] - median
        amounts[i] = weights[i] * (amounts[i] - median)
        s.node.loss += fabs(amounts[i])
    return median


cdef inline void summarise_targets(Search* s, double* value) noexcept nogil:
    cdef Problem* p = s.problem
    cdef Summary* node = &s.node
    cdef double spread = 0
    cdef double* amounts
    cdef Py_ssize_t output
    for output in range(p.n_outputs):
        spread = max(spread, gather_targets(p, node, output))
    node.n_sums, node.pure, node.reach = 2 * p.n_outputs, spread == 0, 0
    node.target_unit = 1 if node.pure else safe_unit(spread)
    for output in range(p.n_outputs):
        amounts = p.amounts + output * p.data.n_rows + node.task.start
        node.totals[1 + 2 * output] = node.totals[2 + 2 * output] = 0
        divide(amounts, node.n, node.target_unit)
        if node.pure:
            value[output] = amounts[0]
        elif p.rules.criterion == POISSON:
            value[output] = weigh_counts(p, node, output) * node.target_unit
        elif p.rules.criterion == ABSOLUTE_ERROR:
            value[output] = centre_on_median(s, output) * node.target_unit
        else:
            value[output] = centre_on_mean(p, node, output) * node.target_unit


cdef inline double rounder_for(double loss) noexcept nogil:
    """2^14 times the power of two below `loss`: a sum with it keeps 38 bits of the loss."""
    cdef uint64_t bits
    memcpy(&bits, &loss, 8)
    bits = ((bits >> 52) + 14) << 52
    memcpy(&loss, &bits, 8)
    return loss


cdef inline void summarise(Search* s, const Task* task, double* value) noexcept nogil:
    """Fills s.node. `value` gets the prediction of each output, or for classes the share of the second."""
    cdef Problem* p = s.problem
    cdef Summary* node = &s.node
    node.task, node.n, node.totals = task[0], task.end - task.start, s.totals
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
