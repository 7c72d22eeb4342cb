import numpy as np
import pytest

from fastml.hmm import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM

FORMS = ("diag", "spherical", "full", "tied")
KINDS = ("categorical", "poisson", *(f"{name} {form}" for name in ("gaussian", "mixture") for form in FORMS))


def random_model(kind, k, d=3, seed=0, **parameters):
    """A model whose attributes are set by hand, and that a fit starts from."""
    rng, (name, _, form) = np.random.default_rng(seed), kind.partition(" ")
    parameters |= {"n_components": k, "init_params": "", "random_state": seed}
    if name == "categorical":
        model = CategoricalHMM(**parameters)
        model.emissionprob_ = rng.dirichlet(np.ones(d + 1), k)
    elif name == "poisson":
        model = PoissonHMM(**parameters)
        model.lambdas_ = rng.uniform(0.5, 9, (k, d))
    else:
        mixed = name == "mixture"
        model = GMMHMM(n_mix=2, **parameters) if mixed else GaussianHMM(**parameters)
        axes = (k, 2) if mixed else (k,)
        roots = rng.normal(size=(*(axes[:-1] if form == "tied" else axes), d, d))
        full = roots @ roots.swapaxes(-1, -2) / d + np.eye(d) / 2
        model.covariance_type, model.means_ = form, 1.5 * rng.normal(size=(*axes, d))
        model.covars_ = {"diag": full.diagonal(0, -1, -2), "spherical": full[..., 0, 0]}.get(form, full)
        if mixed:
            model.weights_ = rng.dirichlet([4, 4], k)
    model.startprob_, model.transmat_ = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), k)
    return model


@pytest.fixture(name="random_model")
def random_model_fixture():
    return random_model


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param
