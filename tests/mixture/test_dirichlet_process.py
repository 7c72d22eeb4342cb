"""The collapsed Gibbs sampler, against exact enumeration."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import mixture as oracle
from scipy.special import softmax

from fastml.mixture import DirichletProcessMixture

SIX = np.array([[0, 0], [0.4, 0.3], [1.5, 1], [2, 2.2], [-1, 2], [2.4, 1.7]])


def prior_of(model):
    names = ("weight_concentration", "mean", "mean_precision", "degrees_of_freedom", "covariance")
    return [getattr(model, f"{name}_prior_") for name in names]


@pytest.mark.parametrize("n_split_merge", [0, 10])
@pytest.mark.parametrize("scale", [1, 1e-7])
def test_partition_frequencies_are_the_exact_posterior(n_split_merge, scale):
    model = DirichletProcessMixture(
        weight_concentration_prior=1.5,
        mean_precision_prior=0.3,
        degrees_of_freedom_prior=3 if scale == 1 else 1.05,
        covariance_prior=scale * np.array([[1, 0.3], [0.3, 0.7]]),
        n_sweeps=30_000,
        n_draws=30_000,
        n_split_merge=n_split_merge,
        random_state=0,
    ).fit(SIX)
    partitions = oracle.partitions(6)
    joints = np.array([oracle.log_joint(SIX, labels, *prior_of(model)) for labels in partitions])
    seen = Counter(map(tuple, model.draws_.tolist()))
    frequencies = np.array([seen[labels] for labels in partitions]) / len(model.draws_)
    assert abs(frequencies - softmax(joints)).sum() / 2 < 0.035
    assert model.log_joints_.max() == pytest.approx(joints.max())


def test_the_predictive_density_is_a_ratio_of_joints():
    model = DirichletProcessMixture(
        covariance_prior=np.eye(2) / 5, mean_precision_prior=0.2, random_state=0
    ).fit(SIX)
    query, prior = np.array([[1.0, 0.2]]), prior_of(model)
    joints = [
        oracle.log_joint(np.vstack([SIX, query]), [*model.labels_, c], *prior)
        for c in range(model.n_components_ + 1)
    ]
    expected = np.logaddexp.reduce(joints) - oracle.log_joint(SIX, model.labels_, *prior)
    assert model.score(query) == pytest.approx(expected)
    assert_allclose(model.predict_proba(query)[0], softmax(joints[:-1]))


def test_it_finds_the_clusters_beside_redundant_columns():
    rng = np.random.default_rng(0)
    labels = np.arange(1200) % 12
    X = 15 * rng.normal(size=(12, 5))[labels] + rng.normal(size=(1200, 5))
    model = DirichletProcessMixture(n_sweeps=60, random_state=0)
    found = model.fit_predict(X)
    assert model.n_components_ == len(set(zip(found, labels, strict=True))) == 12
    padded = np.c_[np.full(1200, 3.0), X, X.sum(axis=1)] * 1e6
    assert_array_equal(model.fit(padded).predict(padded), found)
    drawn, origins = model.sample(2000)
    assert (model.predict(drawn) == origins).mean() > 0.98


def test_there_is_no_cap_on_the_clusters():
    X = np.random.default_rng(0).normal(size=(200, 2))
    assert DirichletProcessMixture(weight_concentration_prior=1e9, n_sweeps=3).fit(X).n_components_ > 190


def test_old_faithful(data_dir):
    model = DirichletProcessMixture(random_state=0).fit(np.load(data_dir / "old_faithful.npz")["X"])
    assert_allclose(model.weights_, [0.644, 0.356], atol=0.01)


@pytest.mark.parametrize(("n_columns", "k"), [(2, 9), (30, 6), (80, 1)])
def test_a_few_sweeps_do_as_well_as_the_true_partition(n_columns, k):
    rng, truth = np.random.default_rng(0), np.arange(1800) % k
    X = rng.uniform(-60, 60, (k, n_columns))[truth] + rng.normal(size=(len(truth), n_columns))
    model = DirichletProcessMixture(n_sweeps=3, random_state=0).fit(X)
    assert model.log_joints_.max() > oracle.log_joint(X, truth, *prior_of(model)) - 1e-3
