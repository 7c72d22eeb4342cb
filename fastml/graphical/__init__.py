"""Discrete graphical models: Bayesian networks and Markov random fields."""

from fastml.graphical._field import MarkovRandomField
from fastml.graphical._grid import MarkovGrid
from fastml.graphical._junction import TooWideError
from fastml.graphical._network import BayesianNetwork

__all__ = ["BayesianNetwork", "MarkovGrid", "MarkovRandomField", "TooWideError"]
