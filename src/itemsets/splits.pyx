"""Splits itemsets into an antecedent and a consequent, and finds both among the itemsets.

A consequent is a bit mask over its itemset's items, and grows one item at a time. Confidence can only fall
as it grows, so a split under `min_confidence` ends its branch (Agrawal and Srikant, 1994). An itemset is
found by the sum of its items' random keys, and then compared in full.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t

from fastml._native.pool cimport checkpoint

cdef enum:
    ABSENT = -1
    CHECK_MASK = 0xFFFFF

cdef struct Frame:  # a consequent whose extensions are being tried
    uint64_t mask, key
    Py_ssize_t next_item


cdef class Splitter:
    """Itemset s is items[starts[s]:starts[s + 1]], ascending and shorter than 64."""

    cdef const int64_t[::1] starts
    cdef const int32_t[::1] items
    cdef const double[::1] supports
    cdef uint64_t[::1] item_keys, keys
    cdef int64_t[::1] slots
    cdef double min_confidence
    cdef Py_ssize_t itemset, depth
    cdef Frame stack[64]

    def __init__(self, starts, items, supports, Py_ssize_t n_items, double min_confidence):
        self.starts, self.items, self.supports, self.min_confidence = starts, items, supports, min_confidence
        self.item_keys = np.random.default_rng(0).integers(2**64, size=n_items, dtype=np.uint64)
        self.keys = np.zeros(len(supports), np.uint64)
        self.slots = np.full(4 << len(supports).bit_length(), ABSENT, np.int64)
        self.itemset, self.depth = -1, -1
        cdef Py_ssize_t s, k, slot
        for s in range(self.keys.shape[0]):
            for k in range(self.starts[s], self.starts[s + 1]):
                self.keys[s] += self.item_keys[self.items[k]]
            slot = self.slot_of(s, <uint64_t>-1, self.keys[s])
            if self.slots[slot] == ABSENT:
                self.slots[slot] = s

    cdef bint is_part(self, Py_ssize_t part, Py_ssize_t whole, uint64_t mask) noexcept nogil:
        cdef Py_ssize_t k, at = self.starts[part]
        for k in range(self.starts[whole + 1] - self.starts[whole]):
            if mask >> k & 1:
                if at == self.starts[part + 1] or self.items[at] != self.items[self.starts[whole] + k]:
                    return False
                at += 1
        return at == self.starts[part + 1]

    cdef Py_ssize_t slot_of(self, Py_ssize_t whole, uint64_t mask, uint64_t key) noexcept nogil:
        """Where the table has, or would have, the masked items of an itemset."""
        cdef Py_ssize_t wrap = self.slots.shape[0] - 1, slot = key & wrap
        while self.slots[slot] != ABSENT and not (
            self.keys[self.slots[slot]] == key and self.is_part(self.slots[slot], whole, mask)
        ):
            slot = (slot + 1) & wrap
        return slot

    cdef bint next_itemset(self) noexcept nogil:
        """Moves on, past any itemset that is listed again."""
        while self.itemset + 1 < self.keys.shape[0]:
            self.itemset += 1
            if self.slots[self.slot_of(self.itemset, <uint64_t>-1, self.keys[self.itemset])] == self.itemset:
                self.depth, self.stack[0] = 0, Frame(0, 0, 0)
                return True
        return False

    def fill(self, int64_t[:, ::1] out):
        """Writes the next splits, as columns of (itemset, antecedent, consequent, mask). Returns how many.

        A part that is not among the itemsets is -1.
        """
        cdef Py_ssize_t s, k, length, antecedent, n = 0, n_tried = 0
        cdef uint64_t mask, key
        with nogil:
            while n < out.shape[1] and (self.depth >= 0 or self.next_itemset()):
                s, k = self.itemset, self.stack[self.depth].next_item
                length = self.starts[s + 1] - self.starts[s]
                if k == length or self.depth + 1 == length:
                    self.depth -= 1
                    continue
                self.stack[self.depth].next_item += 1
                mask = self.stack[self.depth].mask | <uint64_t>1 << k
                key = self.stack[self.depth].key + self.item_keys[self.items[self.starts[s] + k]]
                antecedent = self.slots[self.slot_of(s, ~mask, self.keys[s] - key)]
                if antecedent == ABSENT or self.supports[s] >= self.min_confidence * self.supports[antecedent]:
                    out[0, n], out[1, n], out[3, n] = s, antecedent, mask
                    out[2, n] = self.slots[self.slot_of(s, mask, key)]
                    n, self.depth = n + 1, self.depth + 1
                    self.stack[self.depth] = Frame(mask, key, k + 1)
                n_tried += 1
                if not n_tried & CHECK_MASK:
                    checkpoint()
        return n
