import numpy as np
import pytest

from fastml.density import HistogramDensity
from fastml.mixture import GaussianMixture
from fastml.neighbors import KernelDensity


@pytest.mark.parametrize("kind", [HistogramDensity, KernelDensity, GaussianMixture])
@pytest.mark.parametrize("n_samples", [2**61, np.int64(2**61)])
def test_too_many_draws_are_refused_before_any_is_made(kind, n_samples):
    with pytest.raises(MemoryError, match="samples would need"):
        kind().fit(np.arange(20.0).reshape(10, 2)).sample(n_samples)
