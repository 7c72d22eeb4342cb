"""Mergeable weighted moments: the sufficient statistics of linear and Gaussian models.

X = fit_input(self, X, sparse="csr", in_place=True)  # neither copied nor scanned
summary = moments(X, weights, y)  # refuses NaN and infinity
summary.merge(moments(more_X, None, more_y)).covariance(ddof=1)
"""

from fastml._moments.gather import class_moments, factored_moments, moments
from fastml._moments.summary import Form, Moments

__all__ = ["Form", "Moments", "class_moments", "factored_moments", "moments"]
