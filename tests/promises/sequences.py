"""Hidden Markov models behind the calls that this suite makes: `fit(X, y)` and `score(X, y)`.

Their own second argument is `lengths`, so here y is dropped and X is one sequence. The discrete models check X
as usual, and then read its values as whole numbers.
"""

import numpy as np

from fastml import hmm
from fastml._storage.classes import PARTS


class OneSequence:
    def fit(self, X, y=None):
        return super().fit(X)

    def score(self, X, y=None):
        return super().score(X)

    def score_samples(self, X):
        return super().score_samples(X)[1]


class WholeNumbers(OneSequence):
    def _read(self, X):
        return np.floor(abs(X) % 16)

    def _prepare(self, X, *rest):
        return super()._prepare(self._read(X), *rest)

    def _checked(self, emitter, X):
        return super()._checked(emitter, self._read(X))


class CategoricalHMM(WholeNumbers, hmm.CategoricalHMM):
    def _read(self, X):
        return super()._read(X[:, :1])


class PoissonHMM(WholeNumbers, hmm.PoissonHMM):
    pass


class GaussianHMM(OneSequence, hmm.GaussianHMM):
    pass


class GMMHMM(OneSequence, hmm.GMMHMM):
    pass


ADAPTERS = {getattr(hmm, kind.__name__): kind for kind in (CategoricalHMM, PoissonHMM, GaussianHMM, GMMHMM)}
PARTS.update(
    {f"test.{kind.__name__}": f"{__name__}:{kind.__name__}" for kind in ADAPTERS.values()}
)  # to be saved
