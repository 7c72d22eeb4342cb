"""The storage of coefficients that are mostly 0."""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn.utils.validation import check_is_fitted


class SparseCoefficients:
    coef_: Any

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which saves memory after an l1 fit."""
        check_is_fitted(self)
        self.coef_ = csr_matrix(self.coef_ if issparse(self.coef_) else np.atleast_2d(self.coef_))
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        check_is_fitted(self)
        if issparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self
