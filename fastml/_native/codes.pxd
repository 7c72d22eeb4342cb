# Rows in 8 bits, for the byte screen of src/distance/screen.pxd. The class is in src/distance/codes.pyx.

from libc.stdint cimport uint8_t

from distance.screen cimport Coding

# Codes and codings run on for a whole tile past the last row. With `order`, they are in that order of the
# rows, which is that of their heights along one direction.
cdef struct CodeSet:
    uint8_t* codes
    Coding* codings
    Py_ssize_t stride
    const Py_ssize_t* order
    const double* heights


cdef class CodedRows:
    cdef CodeSet view
    cdef object storage
