"""The normal-Wishart prior of a component, and the posterior that statistics turn it into."""

from typing import Any, NamedTuple

import numpy as np

from fastml._gaussian import covariance_shape, factors_of_precisions
from fastml._runtime.parameters import ARRAY_LIKE, NONE, real
from fastml._runtime.tables import finite_table
from fastml._runtime.types import Array
from fastml.mixture._rows import TrainingRows

POSITIVE = real(0, ends="()")
PRIOR_RULES = {
    "weight_concentration_prior": NONE | POSITIVE,
    "mean_precision_prior": NONE | POSITIVE,
    "mean_prior": NONE | ARRAY_LIKE,
    "degrees_of_freedom_prior": NONE | POSITIVE,
    "covariance_prior": NONE | POSITIVE | ARRAY_LIKE,
}


class Prior(NamedTuple):
    """The precision is Wishart with `nu` degrees of freedom and scale 1 / `scatter`. Given the precision, the mean
    is normal around `mean`, with `kappa` times that precision. `alpha` is the concentration of the weights."""

    alpha: float
    kappa: float
    mean: Array
    nu: float
    scatter: Any

    @classmethod
    def resolve(cls, model: Any, rows: TrainingRows, alpha: float, kappa: float, nu: float) -> "Prior":
        """From the model's parameters, or else from these defaults and the moments of the rows."""
        nu = model.degrees_of_freedom_prior or nu
        if nu <= rows.d - 1:
            raise ValueError(f"degrees_of_freedom_prior must exceed n_features - 1 = {rows.d - 1}; got {nu}.")
        if model.mean_prior is None:
            mean = rows.whole.means[0]
        else:
            mean = finite_table(model.mean_prior, "mean_prior", (rows.d,))
        if model.covariance_prior is None:
            scatter = rows.sample_covariance()
        else:
            shape = covariance_shape(rows.form, 1, rows.d)[rows.form != "tied" :]
            scatter = finite_table(model.covariance_prior, "covariance_prior", shape)[()]
            factors_of_precisions(rows.form, scatter, "covariance_prior")
        return cls(
            model.weight_concentration_prior or alpha, model.mean_precision_prior or kappa, mean, nu, scatter
        )

    @classmethod
    def of(cls, model: Any) -> "Prior":
        return cls(*(getattr(model, f"{name}_") for name in PRIOR_RULES))

    def attributes(self) -> dict[str, Any]:
        return {f"{name}_": value for name, value in zip(PRIOR_RULES, self, strict=True)}

    def update(self, form: str, counts: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
        """The posterior means and scatters. A tied scatter gains the average over the components."""
        gaps, pull = means - self.mean, (self.kappa / (self.kappa + counts))[:, None]
        apart, sizes = gaps * np.sqrt(pull), counts[:, None]
        if form == "full":
            gain = sizes[:, None] * (covariances + apart[:, :, None] * apart[:, None, :])
        elif form == "tied":
            apart *= np.sqrt(sizes)
            gain = (counts.sum() * covariances + np.einsum("ka,kb->ab", apart, apart)) / len(counts)
        elif form == "diag":
            gain = sizes * (covariances + apart**2)
        else:
            gain = counts * (covariances + (apart**2).mean(axis=1))
        return means - pull * gaps, self.scatter + gain
