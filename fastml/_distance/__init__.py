"""Drivers of the distance engine: metrics, neighbour search and distance matrices."""
