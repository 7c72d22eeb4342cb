"""Benchmarks: fastml against its peers, and against its own earlier revisions. See docs/benchmarks.md."""

import os

# Some hosts set these, and they halve the speed of every peer that calls OpenBLAS.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)
