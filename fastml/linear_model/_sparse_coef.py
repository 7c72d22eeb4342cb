"""The storage of coefficients that are mostly 0."""

from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted

from fastml._runtime.formats import dense, public_csr


class SparseCoefficients:
    coef_: Any

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which saves memory after an l1 fit."""
        check_is_fitted(self)
        self.coef_ = public_csr(self.coef_ if issparse(self.coef_) else np.atleast_2d(self.coef_))
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = dense(self.coef_)
        return self
