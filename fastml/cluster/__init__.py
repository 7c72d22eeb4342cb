"""Clustering."""

from fastml.cluster._kmeans import KMeans, k_means
from fastml.cluster._minibatch import MiniBatchKMeans
from fastml.cluster._seeding import kmeans_plusplus
from fastml.cluster._spectral import SpectralClustering, spectral_clustering

__all__ = [
    "KMeans",
    "MiniBatchKMeans",
    "SpectralClustering",
    "k_means",
    "kmeans_plusplus",
    "spectral_clustering",
]
