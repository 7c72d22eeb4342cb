"""Finds every itemset that at least `min_count` baskets hold, depth first (Eclat: Zaki, 2000).

A node is an itemset, the baskets that hold it, and the m items that extend it to a frequent one. Its child
j adds item j, and may be extended only by the items before j, which are the commoner ones. A node keeps
its baskets in whichever form makes its children cheaper to count:

    lists   for each item, the part of each of its baskets that precedes it (as in LCM: Uno et al., 2004)
    bits    for each item, one bit per basket; a count is an AND and a population count

The root's children run on the pool. The search ends early if the answer outgrows the memory.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free, qsort, realloc
from libc.string cimport memcpy, memset

from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport address, reserve
from runtime.atomic cimport fetch_add
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport count_bits, lowest_bit

cdef enum:
    LONGEST = 48  # an itemset of this length has more subsets than any memory holds
    PAIR_CYCLES = 4  # to start on a pair of bit sets, whose words then take a cycle each
    ENTRY_CYCLES = 4  # to count an entry of a list, or to move one bit
    NODE_CYCLES = 150  # to set up a child from lists
    UNASKED_BYTES = 1 << 25
    RANKED_BASKETS = 1024
    CHECKED_WORK = 1 << 22  # words or entries between looks at the budget and at Ctrl-C

cdef packed struct Slice:  # there is one for each entry of each basket
    const int32_t* items
    int32_t length

cdef struct Node:
    Py_ssize_t depth  # the length of its itemset
    const int32_t* itemset  # as ascending columns
    Py_ssize_t m
    int32_t* columns  # per item
    int32_t* counts  # per item
    Py_ssize_t n_words
    uint64_t* bits  # [item, word], or NULL if it has lists
    Slice** lists  # item j's run from lists[j] to lists[j + 1]

cdef struct Found:  # the itemsets of one length, as rows of a count and the columns
    int32_t* rows
    Py_ssize_t size, capacity

cdef struct Search:
    Py_ssize_t min_count, max_length
    Py_ssize_t budget, itemset_bytes, item_bytes
    Py_ssize_t spent
    void* room  # a Python function that gives the budget, once the answer is large enough to ask
    Node root
    void* miners

cdef struct Miner:  # one thread's state
    Search* search
    int32_t* tally  # per item, and 0 between uses
    Py_ssize_t unbilled, unchecked
    int64_t work
    Found found[LONGEST + 1]


class TooManyItemsets(MemoryError):
    pass


cdef int ask_for_room(Search* search, Py_ssize_t needed) except -1:
    if search.budget == UNASKED_BYTES:
        search.budget = (<object>search.room)()
    if needed > search.budget:
        raise TooManyItemsets()
    return 0


cdef inline int account(Miner* miner, Py_ssize_t work) except -1 nogil:
    miner.work += work
    miner.unchecked += work
    if miner.unchecked < CHECKED_WORK and miner.unbilled < CHECKED_WORK:
        return 0
    if fetch_add(&miner.search.spent, miner.unbilled) + miner.unbilled > miner.search.budget:
        with gil:
            ask_for_room(miner.search, miner.search.spent)
    miner.unchecked = miner.unbilled = 0
    return checkpoint()


cdef inline void insert(const int32_t* itemset, Py_ssize_t length, int32_t column, int32_t* out) noexcept nogil:
    cdef Py_ssize_t k, place = 0
    for k in range(length):
        out[k + (itemset[k] > column)] = itemset[k]
        place += itemset[k] < column
    out[place] = column


cdef int record(Miner* miner, const Node* node) except -1 nogil:
    """Adds the node's m extensions to the answer."""
    cdef Py_ssize_t j, length = node.depth + 1, width = length + 1
    cdef Found* found = &miner.found[length]
    cdef int32_t* rows = found.rows
    cdef Py_ssize_t subsets_bytes = (miner.search.itemset_bytes + length * miner.search.item_bytes // 2) << length
    if node.m and subsets_bytes > miner.search.budget:  # every subset of a frequent itemset is one too
        with gil:
            ask_for_room(miner.search, subsets_bytes)
    if found.size + node.m > found.capacity:
        rows = <int32_t*>realloc(rows, 2 * (found.size + node.m) * width * sizeof(int32_t))
        if rows == NULL or length == LONGEST:
            found.rows = rows if rows else found.rows
            with gil:
                raise TooManyItemsets()
        found.rows, found.capacity = rows, 2 * (found.size + node.m)
    rows += found.size * width
    for j in range(node.m):
        rows[j * width] = node.counts[j]
        insert(node.itemset, node.depth, node.columns[j], rows + j * width + 1)
    found.size += node.m
    miner.unbilled += node.m * (miner.search.itemset_bytes + length * miner.search.item_bytes)
    return 0


cdef inline bint has_children(const Miner* miner, const Node* node) noexcept nogil:
    return node.m > 1 and node.depth + 2 <= miner.search.max_length


# ---- Nodes from lists

cdef int ascending(const void* a, const void* b) noexcept nogil:
    return (<const int32_t*>a)[0] - (<const int32_t*>b)[0]


cdef Py_ssize_t tally_items(
    Miner* miner, const Slice* baskets, Py_ssize_t n, int32_t* seen, Py_ssize_t* n_seen
) noexcept nogil:
    """Counts into the tally, and lists the items met. Returns the number of entries."""
    cdef int32_t* tally = miner.tally
    cdef Py_ssize_t b, k, n_listed = 0, n_entries = 0
    cdef int32_t item
    for b in range(n):
        n_entries += baskets[b].length
        for k in range(baskets[b].length):
            item = seen[n_listed] = baskets[b].items[k]
            n_listed += tally[item] == 0
            tally[item] += 1
    n_seen[0] = n_listed
    return n_entries


cdef int fill_bits(
    Node* node, const Slice* baskets, Py_ssize_t n, const int32_t* place, Scratch* scratch
) except -1 nogil:
    """place[item] is 1 + its position in the node, or 0: a spare first row takes the rare items."""
    cdef Py_ssize_t b, k, n_words = (n + 63) // 64, size = (node.m + 1) * n_words * sizeof(uint64_t)
    cdef uint64_t* bits = <uint64_t*>memset(take(scratch, size), 0, size)
    for b in range(n):
        for k in range(baskets[b].length):
            bits[place[baskets[b].items[k]] * n_words + b // 64] |= <uint64_t>1 << (b & 63)
    node.bits, node.n_words = bits + n_words, n_words
    return 0


cdef int fill_lists(
    Node* node, const Slice* baskets, Py_ssize_t n, const int32_t* place, Py_ssize_t n_entries, Scratch* scratch
) except -1 nogil:
    """The root keeps every item under its own number, so its lists point into the baskets themselves."""
    cdef int32_t* items = <int32_t*>take(scratch, n_entries * sizeof(int32_t)) if node.depth else NULL
    cdef Slice** ends = <Slice**>take(scratch, (node.m + 1) * sizeof(Slice*))
    cdef Py_ssize_t b, k, length
    ends[0] = ends[1] = <Slice*>take(scratch, n_entries * sizeof(Slice))
    for k in range(1, node.m):
        ends[k + 1] = ends[k] + node.counts[k - 1]
    for b in range(n):
        if node.depth:
            length = 0
            for k in range(baskets[b].length):
                items[length] = place[baskets[b].items[k]] - 1
                length += items[length] >= 0
        else:
            items, length = <int32_t*>baskets[b].items, baskets[b].length
        for k in range(length):
            ends[items[k] + 1][0] = Slice(items, k)
            ends[items[k] + 1] += 1
        items += length
    node.bits, node.lists = NULL, ends
    return 0


cdef inline bint bits_are_cheaper(double m, Py_ssize_t n, double n_entries) noexcept nogil:
    """Bits meet every pair of items, and lists only the pairs within a basket."""
    cdef double with_lists = ENTRY_CYCLES * n_entries * (2 + n_entries / n / 2) + NODE_CYCLES * m
    return m * m / 2 * ((n + 63) // 64 + PAIR_CYCLES) < with_lists


cdef int from_lists(
    Miner* miner, Node* node, const Slice* baskets, Py_ssize_t n, const int32_t* columns, Py_ssize_t n_items,
    Scratch* scratch,
) except -1 nogil:
    """Completes a node from its baskets, whose items ascend and are below n_items."""
    cdef int32_t* seen = <int32_t*>take(scratch, 3 * (n_items + 1) * sizeof(int32_t))
    cdef int32_t* frequent = seen + n_items + 1
    cdef Py_ssize_t j, n_seen, m = 0, kept = 0
    cdef Py_ssize_t n_entries = tally_items(miner, baskets, n, seen, &n_seen)
    node.counts, node.columns = frequent + n_items + 1, seen
    for j in range(n_seen):
        frequent[m] = seen[j]
        if miner.tally[seen[j]] >= miner.search.min_count:
            m += 1
        else:
            miner.tally[seen[j]] = 0
    qsort(frequent, m, sizeof(int32_t), ascending)
    for j in range(m):
        node.columns[j], node.counts[j] = columns[frequent[j]], miner.tally[frequent[j]]
        miner.tally[frequent[j]] = j + 1
        kept += node.counts[j]
    node.m = m
    if has_children(miner, node):
        if bits_are_cheaper(m, n, kept):
            fill_bits(node, baskets, n, miner.tally, scratch)
        else:
            fill_lists(node, baskets, n, miner.tally, kept, scratch)
    for j in range(m):
        miner.tally[frequent[j]] = 0
    return account(miner, n_entries)


# ---- Nodes from bits

cdef void squeeze(Node* node, const uint64_t* mask, Py_ssize_t n_words) noexcept nogil:
    """Closes up, in place, the bits of the baskets that `mask` leaves out. n_words remain."""
    cdef Py_ssize_t j, w, offset, position, filled
    cdef uint64_t word, pending
    cdef uint64_t* out
    for j in range(node.m):
        out, offset, filled, pending = node.bits + j * n_words, 0, 0, 0
        for w in range(node.n_words):
            word = node.bits[j * node.n_words + w]
            while word:
                position = offset + count_bits(mask[w] & ~(<uint64_t>-1 << lowest_bit(word)))
                while filled < position // 64:
                    out[filled], pending = pending, 0
                    filled += 1
                pending |= <uint64_t>1 << (position & 63)
                word &= word - 1
            offset += count_bits(mask[w])
        while filled < n_words:
            out[filled], pending = pending, 0
            filled += 1
    node.n_words = n_words


cdef int from_bits(Miner* miner, Node* node, const Node* parent, Py_ssize_t item, Scratch* scratch) except -1 nogil:
    cdef Py_ssize_t j, w, count, m = 0, kept = 0, n_words = parent.n_words
    cdef const uint64_t* mask = parent.bits + item * n_words
    cdef const uint64_t* other
    cdef uint64_t* out
    node.bits = <uint64_t*>take(scratch, item * (n_words * sizeof(uint64_t) + 2 * sizeof(int32_t)))
    node.columns = <int32_t*>(node.bits + item * n_words)
    node.counts = node.columns + item
    for j in range(item):
        other, out, count = parent.bits + j * n_words, node.bits + m * n_words, 0
        for w in range(n_words):
            out[w] = mask[w] & other[w]
            count += count_bits(out[w])
        node.columns[m], node.counts[m] = parent.columns[j], count
        kept += count if count >= miner.search.min_count else 0
        m += count >= miner.search.min_count
    node.m, node.n_words = m, n_words
    cdef Py_ssize_t needed = (parent.counts[item] + 63) // 64
    if has_children(miner, node) and <double>m * m * (n_words - needed) > 2 * ENTRY_CYCLES * (kept + m * n_words):
        squeeze(node, mask, needed)
    return account(miner, item * n_words)


# ---- The search

cdef int explore(Miner* miner, const Node* parent, Py_ssize_t item) except -1 nogil:
    """Records everything below the parent's child `item`."""
    cdef int32_t itemset[LONGEST]
    cdef Scratch scratch = Scratch(NULL)
    cdef Node node
    cdef Py_ssize_t j
    insert(parent.itemset, parent.depth, parent.columns[item], itemset)
    node.depth, node.itemset = parent.depth + 1, itemset
    try:
        if parent.bits:
            from_bits(miner, &node, parent, item, &scratch)
        else:
            from_lists(miner, &node, parent.lists[item], parent.counts[item], parent.columns, item, &scratch)
        record(miner, &node)
        if has_children(miner, &node):
            for j in range(node.m - 1, 0, -1):
                explore(miner, &node, j)
    finally:
        release(&scratch)
    return 0


cdef int explore_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Search* search = <Search*>context
    return explore(<Miner*>search.miners + worker, &search.root, search.root.m - 1 - task)


cdef inline int32_t* list_bits(uint64_t word, int32_t first, int32_t* out) noexcept nogil:
    while word:
        out[0] = first + lowest_bit(word)
        out, word = out + 1, word & (word - 1)
    return out


cdef struct Ranking:
    const int64_t* starts
    int32_t* codes  # each basket's are replaced by its ranks
    const int32_t* ranks  # per code; n_items for a rare one
    Py_ssize_t n, n_items
    Slice* baskets


cdef int rank_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    """Sorts some baskets' ranks, and drops repeats, by setting bits. A bit of `summary` marks a word in use."""
    cdef Ranking job = (<Ranking*>context)[0]
    cdef Py_ssize_t b, k, w, n_summaries = job.n_items // 4096 + 1, size = 65 * n_summaries * sizeof(uint64_t)
    cdef Scratch scratch = Scratch(NULL)
    cdef uint64_t* summary = <uint64_t*>memset(take(&scratch, size), 0, size)
    cdef uint64_t* words = summary + n_summaries
    cdef uint64_t word
    cdef size_t rank
    cdef int32_t* out
    for b in range(task * RANKED_BASKETS, min((task + 1) * RANKED_BASKETS, job.n)):
        out, word = job.codes + job.starts[b], 0
        for k in range(job.starts[b], job.starts[b + 1]):
            rank = job.ranks[job.codes[k]]
            if job.n_items < 64:
                word |= <uint64_t>1 << rank
            else:
                words[rank // 64] |= <uint64_t>1 << rank % 64
                summary[rank // 4096] |= <uint64_t>1 << rank // 64 % 64
        out = list_bits(word, 0, out)
        for k in range(n_summaries):
            while summary[k]:
                w = 64 * k + lowest_bit(summary[k])
                out, words[w] = list_bits(words[w], 64 * w, out), 0
                summary[k] &= summary[k] - 1
        k = out - (job.codes + job.starts[b])
        job.baskets[b] = Slice(out - k, k - (k > 0 and (out - 1)[0] == job.n_items))
    release(&scratch)
    return 0


cdef object gather(Miner* miners, int n_miners, Py_ssize_t length):
    rows = np.empty((sum([miners[w].found[length].size for w in range(n_miners)]), length + 1), np.int32)
    cdef int32_t* out = <int32_t*>address(rows)
    cdef Found* found
    for w in range(n_miners):
        found = &miners[w].found[length]
        if found.size:
            memcpy(out, found.rows, found.size * (length + 1) * sizeof(int32_t))
            out += found.size * (length + 1)
    return rows


def mine(
    const int64_t[::1] starts, int32_t[::1] codes, const int32_t[::1] ranks, const int32_t[::1] columns,
    Py_ssize_t min_count, Py_ssize_t max_length, room, Py_ssize_t itemset_bytes, Py_ssize_t item_bytes,
    int n_threads,
):
    """Basket b is codes[starts[b]:starts[b + 1]]. The item of rank j, commonest first, is reported as columns[j].

    Returns, for each length, rows of a count and ascending columns, in no order; and the work done.
    `codes` is overwritten.
    """
    cdef list owner = []
    cdef Py_ssize_t length, n = starts.shape[0] - 1, n_items = columns.shape[0]
    cdef Slice* baskets = <Slice*>reserve(owner, n * sizeof(Slice), False)
    cdef Ranking ranking = Ranking(&starts[0], &codes[0], &ranks[0], n, n_items, baskets)
    cdef Miner* miners = <Miner*>reserve(owner, n_threads * sizeof(Miner), True)
    cdef Scratch scratch = Scratch(NULL)
    cdef Search search
    cdef int w
    search.min_count, search.max_length, search.miners = min_count, max_length, miners
    search.budget, search.itemset_bytes, search.item_bytes, search.spent = UNASKED_BYTES, itemset_bytes, item_bytes, 0
    search.root.depth, search.root.itemset, search.room = 0, NULL, <void*>room
    for w in range(n_threads):
        miners[w].search, miners[w].tally = &search, <int32_t*>reserve(owner, n_items * sizeof(int32_t), True)
    try:
        with nogil:
            parallel_for(rank_task, &ranking, (n + RANKED_BASKETS - 1) // RANKED_BASKETS, n_threads)
            from_lists(miners, &search.root, baskets, n, &columns[0], n_items, &scratch)
            record(miners, &search.root)
            if has_children(miners, &search.root):
                parallel_for(explore_task, &search, search.root.m - 1, n_threads)
        levels = []
        while len(rows := gather(miners, n_threads, len(levels) + 1)):
            levels.append(rows)
        return levels, sum([miners[w].work for w in range(n_threads)])
    finally:
        release(&scratch)
        for w in range(n_threads):
            for length in range(LONGEST + 1):
                free(miners[w].found[length].rows)
