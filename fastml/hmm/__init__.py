"""Hidden Markov models, with hmmlearn's interface."""

from fastml.hmm._discrete import CategoricalHMM, PoissonHMM
from fastml.hmm._gaussian import GMMHMM, GaussianHMM

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "PoissonHMM"]
