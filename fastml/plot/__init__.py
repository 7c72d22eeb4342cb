"""Pictures of fastml's own models. They need Matplotlib, which is in the `plot` extra."""

from fastml.plot._band import plot_band
from fastml.plot._mixture import plot_mixture
from fastml.plot._network import plot_network

__all__ = ["plot_band", "plot_mixture", "plot_network"]
