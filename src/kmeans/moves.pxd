# The rows whose label changed in one assignment pass. Block b lists its own from position b * block_size.

from libc.stdint cimport int32_t, uint16_t

cdef struct Moves:
    Py_ssize_t block_size
    Py_ssize_t n_blocks
    int32_t* counts  # per block
    uint16_t* offsets  # the row, within its block
    int32_t* previous  # its former label, or -1
