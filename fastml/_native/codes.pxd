# Rows in 8 bits, for the byte screen of src/distance/screen.pxd. The class is in src/distance/codes.pyx.

from libc.stdint cimport uint8_t

from distance.screen cimport Coding

# Both arrays run on for a whole tile past the last row.
cdef struct CodeSet:
    uint8_t* codes
    Coding* codings
    Py_ssize_t stride


cdef class CodedRows:
    cdef CodeSet view
    cdef object storage
