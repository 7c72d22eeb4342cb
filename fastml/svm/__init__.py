"""Support vector machines for classification, regression and the detection of outliers."""

from fastml.svm._classifiers import SVC, NuSVC
from fastml.svm._linear import LinearSVC, LinearSVR, l1_min_c
from fastml.svm._regressors import SVR, NuSVR, OneClassSVM
from fastml.svm._search import SVCCV

__all__ = ["SVC", "SVCCV", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM", "l1_min_c"]
