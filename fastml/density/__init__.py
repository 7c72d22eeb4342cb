"""Density estimates without a parametric form. The kernel estimate is `fastml.neighbors.KernelDensity`."""

from fastml.density._histogram import HistogramDensity
from fastml.density._neighbors import KNeighborsDensity

__all__ = ["HistogramDensity", "KNeighborsDensity"]
