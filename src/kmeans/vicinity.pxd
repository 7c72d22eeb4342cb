# Assigns one narrow row from the vicinity of a centre near it.
#
# A centre's vicinity is the GROUP centres nearest to it, itself among them, and its `reach` is the distance
# to the nearest of all the others. Those are then at least reach - |x - centre| from the row x. If the best
# of the vicinity is nearer than that, it is the best of all; if not, the search moves on to its vicinity.

from libc.math cimport sqrt
from libc.stdint cimport int32_t

from distance.fold cimport GROUP, GROUP_VECTORS, fold_squares, lanes_within, least_of_group, store_group, strike_lane
from fastml._native.assign cimport Vicinities
from fastml._native.rows cimport read_row
from kmeans.scoring cimport Block, record_exact
from simd.vector cimport lowest_bit, vd

cdef enum:
    MOST_HOPS = 8


cdef inline bint walk_row(Block* block, Py_ssize_t row, int32_t centre) noexcept nogil:
    """Returns False, having changed nothing, if no vicinity settles the row."""
    cdef const Vicinities* near = &block.state.vicinities
    cdef Py_ssize_t lane, _hop, d = block.state.rows.d
    cdef vd vectors[GROUP_VECTORS]
    cdef double values[GROUP]
    cdef double best, beyond
    cdef int32_t label
    read_row(block.state.rows, row, block.gathered, 1)
    for _hop in range(MOST_HOPS):
        fold_squares(block.gathered, near.panels + centre * d * GROUP, GROUP, d, vectors)
        store_group(vectors, values)
        block.n_exact += GROUP
        best = least_of_group(vectors)
        lane = lowest_bit(lanes_within(values, best, GROUP))  # members are in order of index
        label = near.members[centre * GROUP + lane]
        beyond = near.reaches[centre] * (1 - 1e-12) - sqrt(values[near.own_lanes[centre]]) * (1 + 1e-12)
        if beyond > 0 and best < beyond * beyond:
            strike_lane(vectors, lane)
            record_exact(block, row, label, best, min(least_of_group(vectors), beyond * beyond))
            return True
        if label == centre:
            break
        centre = label
    return False
