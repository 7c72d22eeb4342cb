"""Embeddings that follow the shape on which the rows lie."""

from fastml.manifold._isomap import Isomap
from fastml.manifold._locally_linear import LocallyLinearEmbedding, locally_linear_embedding
from fastml.manifold._spectral import SpectralEmbedding, spectral_embedding

__all__ = [
    "Isomap",
    "LocallyLinearEmbedding",
    "SpectralEmbedding",
    "locally_linear_embedding",
    "spectral_embedding",
]
