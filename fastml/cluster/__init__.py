"""Clustering."""

from fastml.cluster._affinity import AffinityPropagation, affinity_propagation
from fastml.cluster._kmeans import KMeans, k_means
from fastml.cluster._kmedoids import KMedoids
from fastml.cluster._mean_shift import MeanShift, estimate_bandwidth, get_bin_seeds, mean_shift
from fastml.cluster._minibatch import MiniBatchKMeans
from fastml.cluster._seeding import kmeans_plusplus
from fastml.cluster._spectral import SpectralClustering, spectral_clustering

__all__ = [
    "AffinityPropagation",
    "KMeans",
    "KMedoids",
    "MeanShift",
    "MiniBatchKMeans",
    "SpectralClustering",
    "affinity_propagation",
    "estimate_bandwidth",
    "get_bin_seeds",
    "k_means",
    "kmeans_plusplus",
    "mean_shift",
    "spectral_clustering",
]
