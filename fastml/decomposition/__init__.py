"""Matrix decompositions."""

from fastml.decomposition._dictionary import (
    DictionaryLearning,
    MiniBatchDictionaryLearning,
    dict_learning,
    dict_learning_online,
)
from fastml.decomposition._fastica import FastICA, fastica
from fastml.decomposition._incremental_pca import IncrementalPCA
from fastml.decomposition._pca import PCA
from fastml.decomposition._sparse_coding import SparseCoder, sparse_encode
from fastml.decomposition._truncated_svd import TruncatedSVD

__all__ = [
    "PCA",
    "DictionaryLearning",
    "FastICA",
    "IncrementalPCA",
    "MiniBatchDictionaryLearning",
    "SparseCoder",
    "TruncatedSVD",
    "dict_learning",
    "dict_learning_online",
    "fastica",
    "sparse_encode",
]
