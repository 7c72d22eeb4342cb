# Offsets of a k-d node's fields, each of which has one entry per child. kd_build.pyx describes them.

cdef enum:
    FAN = 16
    N_FIELDS = 4
    FIRST = 0
    SIZE = 16
    INNER = 32
    LOWEST = 48
