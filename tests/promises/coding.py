"""SparseCoder behind a dictionary that suits any number of columns, since this suite varies that."""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml.decomposition import SparseCoder


class CosineSparseCoder(SparseCoder):
    transform_algorithm, transform_n_nonzero_coefs, transform_max_iter = "lasso_lars", None, 1000
    split_sign = positive_code = False

    def __init__(self, transform_alpha=None, n_jobs=None):
        self.transform_alpha, self.n_jobs = transform_alpha, n_jobs

    @property
    def dictionary(self):
        check_is_fitted(self)
        return np.cos(np.outer(np.arange(4), np.arange(self.n_features_in_) + 0.5))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.requires_fit = True
        return tags


ADAPTERS = {SparseCoder: CosineSparseCoder}
