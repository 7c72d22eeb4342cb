# Part of grower.pyx: copies a grown tree out in preorder.

cdef struct Output:
    int32_t* feature  # by node
    double* threshold  # by split
    uint8_t* missing_left
    uint64_t* sets  # by categorical split
    int32_t* count  # by record: one for each leaf, or for each node
    double* weight
    double* impurity
    double* value  # [record][output]; or, for classes, by entry
    int32_t* n_entries
    int32_t* column  # by entry


cdef Py_ssize_t list_in_preorder(const Growth* g, int32_t* order, Py_ssize_t n_nodes) noexcept nogil:
    """The waiting right children are stacked at the end of `order`. Counts the categorical splits."""
    cdef Py_ssize_t k, top = n_nodes, n_sets = 0
    cdef int32_t node = 0
    for k in range(n_nodes):
        order[k] = node
        if g.nodes[node].left:
            n_sets += isnan(g.nodes[node].threshold) != 0
            node, top = g.nodes[node].left, top - 1
            order[top] = node + 1
        elif top < n_nodes:
            node, top = order[top], top + 1
    return n_sets


cdef void write_split(const Growth* g, Py_ssize_t at, Output* out) noexcept nogil:
    cdef const Node* node = g.nodes + at
    cdef bint left_heavier = g.nodes[node.left].weight > g.nodes[node.left + 1].weight
    out.threshold[0] = node.threshold
    out.missing_left[0] = left_heavier if node.missing_left < 0 else node.missing_left
    out.threshold += 1
    out.missing_left += 1
    if isnan(node.threshold):
        memcpy(out.sets, g.sets + at * g.n_words, g.n_words * sizeof(uint64_t))
        out.sets += g.n_words


cdef void write_classes(Growth* g, const Node* node, Output* out) noexcept nogil:
    """One entry for each class that is present, with its share of the weight."""
    cdef Task task = Task(0, 0, 0, 0, 0, node.start, node.end, 0)
    cdef Problem* p = &g.problem
    cdef double unused
    cdef Py_ssize_t c
    if node.n_classes > p.n_outputs:
        summarise(g.team, &task, &unused)
    for c in range(node.n_classes):
        if node.n_classes > p.n_outputs:
            out.column[c] = g.team.class_of_channel[c + 1]
            out.value[c] = g.team.totals[c + 1] / g.team.totals[0]
        else:
            out.column[c], out.value[c] = p.labels[c * p.data.n_rows + p.rows[node.start]], 1
    out.n_entries[0] = node.n_classes
    out.n_entries += 1
    out.column += node.n_classes
    out.value += node.n_classes


cdef void write_record(Growth* g, Py_ssize_t at, Output* out) noexcept nogil:
    cdef const Node* node = g.nodes + at
    cdef Py_ssize_t output, n_outputs = g.problem.n_outputs
    out.count[0], out.weight[0], out.impurity[0] = node.end - node.start, node.weight, node.impurity
    out.count += 1
    out.weight += 1
    out.impurity += 1
    if out.column != NULL:
        write_classes(g, node, out)
    else:
        for output in range(n_outputs):
            out.value[output] = g.values[at * n_outputs + output]
        out.value += n_outputs


cdef void* new_array(dict arrays, str name, shape, dtype) except? NULL:
    arrays[name] = np.empty(shape, dtype)
    return address(arrays[name])


cdef dict write_records(Growth* g, bint every_node, int32_t[::1] leaf_of_row):
    cdef Py_ssize_t k, i, n_sets, n_splits = 0, n_entries = 0
    cdef bint by_class = g.problem.n_classes and not every_node, wants_leaves = leaf_of_row is not None
    cdef dict arrays = {}
    cdef const Node* node
    cdef Output out
    for k in range(g.n_threads):
        n_splits += g.team[k].n_splits
    cdef Py_ssize_t n_nodes = 2 * n_splits + 1, n_records = n_nodes if every_node else n_splits + 1
    out.feature = <int32_t*>new_array(arrays, "feature", n_nodes, np.int32)
    with nogil:
        n_sets = list_in_preorder(g, out.feature, n_nodes)
        for k in range(n_nodes if by_class else 0):
            node = g.nodes + out.feature[k]
            n_entries += node.n_classes * (node.left == 0)
    out.threshold = <double*>new_array(arrays, "threshold", n_splits, np.float64)
    out.missing_left = <uint8_t*>new_array(arrays, "missing_left", n_splits, np.uint8)
    out.sets = <uint64_t*>new_array(arrays, "left_sets", (n_sets, g.n_words), np.uint64)
    out.count = <int32_t*>new_array(arrays, "count", n_records, np.int32)
    out.weight = <double*>new_array(arrays, "weight", n_records, np.float64)
    out.impurity = <double*>new_array(arrays, "impurity", n_records, np.float64)
    out.column = NULL
    if by_class:
        out.n_entries = <int32_t*>new_array(arrays, "n_entries", n_records, np.int32)
        out.column = <int32_t*>new_array(arrays, "column", n_entries, np.int32)
        out.value = <double*>new_array(arrays, "value", n_entries, np.float64)
    else:
        out.value = <double*>new_array(arrays, "value", (n_records, g.problem.n_outputs), np.float64)
    with nogil:
        for k in range(n_nodes):
            node = g.nodes + out.feature[k]
            if node.left:
                write_split(g, out.feature[k], &out)
            if every_node or not node.left:
                write_record(g, out.feature[k], &out)
            if wants_leaves and not node.left:
                for i in range(node.start, node.end):
                    leaf_of_row[g.problem.rows[i]] = k
            out.feature[k] = node.feature if node.left else -2
    return arrays
