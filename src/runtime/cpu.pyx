"""What the CPU and the operating system support."""

cdef extern from "vector.h":
    int cpu_level()


def best_level():
    return cpu_level()
