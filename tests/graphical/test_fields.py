import copy
import pickle

import numpy as np
import pytest
from oracles import graphical as oracle
from scipy.ndimage import gaussian_filter
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning

from fastml import thread_limit
from fastml.graphical import MarkovRandomField, TooWideError

grid = MarkovRandomField.grid


def random_field(seed, scale=1.0, tree=False, forbidden=0.1):
    """The field, its sizes and its (scope, logarithms)."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1 + seed % 2, 5, 8).tolist()
    scopes = [rng.permutation(8)[: rng.integers(1, 4)].tolist() for _ in range(10)]
    if tree:
        scopes = [[1, 0, 2], [3, 2], [1, 4], [5, 4, 6], [0], [3], [3], [6]]
    field, factors = MarkovRandomField(dict(enumerate(sizes))), []
    for scope in scopes:
        logs = scale * rng.normal(size=[sizes[v] for v in scope])
        logs[(rng.random(logs.shape) < forbidden) & (logs < logs.max())] = -np.inf
        field.add_factor(scope, energies=-logs)
        factors.append((scope, logs))
    return field, sizes, factors


def assert_marginals(marginals, logs, tolerance):
    for v, marginal in marginals.items():
        np.testing.assert_allclose(
            list(marginal.values()), oracle.posterior(logs, [v]), atol=tolerance, rtol=0
        )


@pytest.mark.parametrize("scale", [1, 300, 1e4])
@pytest.mark.parametrize("seed", range(15))
def test_exact_queries_match_enumeration(seed, scale):
    field, sizes, factors = random_field(seed, scale)
    for evidence in ({}, {seed % 8: 0}, {1: 0, 4: sizes[4] - 1}):
        logs = oracle.log_product(sizes, factors, evidence)
        assert field.log_partition(evidence) == pytest.approx(logsumexp(logs))
        if logs.max() == -np.inf:
            with pytest.raises(ValueError, match="impossible"):
                field.marginals(evidence)
            continue
        assert_marginals(field.marginals(evidence), logs, 1e-10)
        assert field.joint([6, 1, 3], evidence) == pytest.approx(
            dict(np.ndenumerate(oracle.posterior(logs, [6, 1, 3])))
        )
        assert field.energy(field.most_probable_explanation(evidence)) == pytest.approx(-logs.max())
        assert field.log_probability(evidence) == pytest.approx(
            logsumexp(logs) - field.log_partition(), abs=1e-9
        )


@pytest.mark.parametrize("damping", [0, 0.4])
@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("seed", range(10))
def test_belief_propagation_is_exact_on_trees(seed, scale, damping):
    field, sizes, factors = random_field(seed, scale, tree=True)
    for evidence in ({}, {4: 0}):
        logs = oracle.log_product(sizes, factors, evidence)
        if logs.max() > -np.inf:
            assert_marginals(field.loopy_marginals(evidence, tol=1e-9, damping=damping), logs, 1e-7)
        else:
            with pytest.raises(ValueError, match="impossible"):
                field.loopy_marginals(evidence)


def test_belief_propagation_across_blocks_and_loops():
    rng = np.random.default_rng(0)
    chain = grid(rng.normal(size=(9000, 3)) + 1e9, rng.normal(size=(3, 3)), [rng.random(8999)])
    np.testing.assert_allclose(chain.loopy_marginals(), chain.marginals(), atol=1e-5)
    loopy = grid(rng.normal(size=(3500, 5, 2)), 0.4)
    np.testing.assert_allclose(beliefs := loopy.loopy_marginals(), loopy.marginals(), atol=0.005)
    with thread_limit(1):
        np.testing.assert_array_equal(loopy.loopy_marginals(), beliefs)
    with pytest.warns(ConvergenceWarning, match="damping"):
        loopy.loopy_marginals(max_iter=2)


@pytest.mark.parametrize("method", ["sample", "gibbs"])
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_samples_follow_the_posterior(seed, method):
    field, sizes, factors = random_field(seed, 0.6, forbidden=0.03)
    evidence = {2: field.most_probable_explanation()[2]}
    logs = oracle.log_product(sizes, factors, evidence)
    rows = getattr(field, method)(30_000, evidence, random_state=0).to_numpy(int)
    assert np.isfinite(logs[tuple(rows.T)]).all()
    for scope, table in factors:
        shares = np.zeros(table.shape)
        np.add.at(shares, tuple(rows[:, scope].T), 1 / len(rows))
        np.testing.assert_allclose(shares, oracle.posterior(logs, scope), atol=0.02)


def test_gibbs_on_a_grid_is_repeatable():
    field = grid(np.random.default_rng(0).normal(size=(3000, 4, 2)), 0.5)
    samples = field.gibbs(60, burn_in=10, random_state=0)
    assert abs(samples.mean(axis=0) - field.marginals()[..., 1]).mean() < 0.06
    with thread_limit(1):
        np.testing.assert_array_equal(field.gibbs(2, burn_in=10, thin=3, random_state=0), samples[[2, 5]])


def test_named_field_from_potentials():
    differ = [[0, 1], [1, 0]]
    field = MarkovRandomField(dict.fromkeys("abc", ("red", "blue")), {("a", "b"): differ, "a": [3, 1]})
    assert field.marginals()["b"] == pytest.approx({"red": 0.25, "blue": 0.75})
    twins = [copy.copy(field), pickle.loads(pickle.dumps(field))]
    field.add_factor(["b", "c"], differ).add_factor(["a", "c"], differ)
    assert field.log_partition() == -np.inf
    assert [twin.log_partition() for twin in twins] == pytest.approx([np.log(8)] * 2)
    with pytest.raises(ValueError, match="positive probability"):
        field.gibbs()


@pytest.mark.parametrize(
    ("variables", "table", "message"),
    [
        (["a", "a"], {"potentials": np.ones((2, 2))}, "repeated"),
        ([], {"potentials": 1}, "at least one"),
        ("a", {"potentials": [1, 2, 3]}, "shape"),
        ("a", {"potentials": [1, -1]}, "negative"),
        ("a", {"energies": [0, np.nan]}, "NaN"),
        ("a", {"energies": [0, -np.inf]}, "-inf"),
    ],
)
def test_bad_factors(variables, table, message):
    field = MarkovRandomField({"a": 2})
    with pytest.raises(ValueError, match=message):
        field.add_factor(variables, **table)
    assert field.factors == []


def random_grid(seed, shape, n_labels, weighted=True):
    """Whole-number energies, with regions large enough for long paths, and a pairwise table with no symmetry."""
    rng = np.random.default_rng(seed)
    smooth = gaussian_filter(rng.normal(size=(*shape, n_labels)), [4] * len(shape) + [0])
    unary = np.round(2 * smooth / smooth.std() + 6 * rng.normal(size=smooth.shape))
    steps = np.subtract.outer(range(n_labels), range(n_labels))
    pairwise = 2.0 * np.minimum(abs(steps), 2) + (steps > 0) + rng.integers(3, size=n_labels) - 2
    weights = [rng.integers(4, size=np.diff(unary[..., 0], axis=axis).shape) for axis in range(len(shape))]
    return unary, pairwise, weights if weighted else None


@pytest.mark.parametrize("shape", [(1,), (9,), (1, 7), (7, 1), (3, 4), (2, 2, 3), (3, 1, 3)])
@pytest.mark.parametrize("seed", range(6))
def test_small_grids_match_enumeration(shape, seed):
    unary, pairwise, weights = random_grid(seed, shape, 2, seed % 2)
    unary, pairwise, evidence = unary / 7, pairwise / 3, np.full(shape, -1)
    if seed > 1:
        unary.reshape(-1, 2)[0, seed // 4] = np.inf
        evidence.flat[-1] = 1 - seed // 4
    observed = {p: label for p, label in enumerate(evidence.flat) if label >= 0}
    logs = oracle.log_product([2] * evidence.size, oracle.grid_factors(unary, pairwise, weights), observed)
    field = grid(unary, pairwise, weights)
    expected = [oracle.posterior(logs, [p]) for p in range(evidence.size)]
    np.testing.assert_allclose(field.marginals(evidence), np.reshape(expected, unary.shape), atol=1e-12)
    for labels in (field.graph_cut(evidence), field.most_probable_explanation(evidence)):
        assert logs[tuple(labels.flat)] == pytest.approx(logs.max())
        assert field.energy(labels) == pytest.approx(-logs.max())


@pytest.mark.parametrize("shape", [(40, 30), (128, 128), (129, 128), (330, 200), (40_000,), (50, 30, 20)])
@pytest.mark.parametrize("weighted", [False, True])
def test_two_labels_reach_the_minimum_cut(shape, weighted):
    energies = random_grid(0, shape, 2, weighted)
    field = grid(*energies)
    labels = field.graph_cut()
    assert 0.05 < labels.mean() < 0.95
    assert field.energy(labels) == oracle.best_expansion(*energies, np.zeros(shape, int), 1)
    with thread_limit(1):
        np.testing.assert_array_equal(field.graph_cut(), labels)


@pytest.mark.parametrize(
    ("shape", "n_labels"), [((30, 40), 6), ((200, 90), 3), ((9, 10, 11), 4), ((300,), 4)]
)
def test_no_expansion_improves_the_result(shape, n_labels):
    energies = random_grid(1, shape, n_labels)
    field = grid(*energies)
    labels = field.graph_cut()
    assert {oracle.best_expansion(*energies, labels, alpha) for alpha in range(n_labels)} == {
        field.energy(labels)
    }
    np.testing.assert_array_equal(field.graph_cut(init=labels, max_iter=1), labels)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-200, 0.1, 1e200])
def test_expansion_ends_on_ties_in_any_units(unit):
    unary, pairwise, weights = random_grid(2, (40, 40), 4)
    field = grid(unary, pairwise, weights)
    labels = grid(unit * unary, unit * pairwise, weights).graph_cut()
    assert field.energy(labels) == pytest.approx(field.energy(field.graph_cut()), rel=0.005)


def test_expansion_keeps_evidence_and_avoids_forbidden_labels():
    unary, pairwise, _ = random_grid(3, (20, 20), 4)
    unary[:10, :, 0] = np.inf
    field = grid(unary, pairwise)
    labels = field.graph_cut({(3, 3): 1, (3, 4): 3, (15, 0): 0}, init=np.zeros((20, 20), int))
    assert (labels[3, 3], labels[3, 4], labels[15, 0]) == (1, 3, 0)
    assert labels[:10].min() > 0
    with pytest.raises(ValueError, match="impossible"):
        field.graph_cut({(0, 0): 0})
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        field.graph_cut(max_iter=1)


@pytest.mark.parametrize("pairwise", [np.eye(2), np.subtract.outer(range(3), range(3)) ** 2])
def test_cuts_refuse_energies_that_are_not_metric(pairwise):
    with pytest.raises(ValueError, match="metric"):
        grid(np.zeros((3, 3, len(pairwise))), pairwise).graph_cut()


def test_width_decides_what_is_exact():
    assert grid(np.zeros((12, 60, 2)), 0).log_partition() == pytest.approx(720 * np.log(2))
    wide, evidence = grid(np.zeros((60, 60, 2)), 0), np.full((60, 60), -1)
    with pytest.raises(TooWideError, match="graph_cut"):
        wide.marginals()
    scattered = np.random.default_rng(0).choice([-1, 0], (700, 700), p=[0.97, 0.03])
    with pytest.raises(TooWideError, match="graph_cut"):
        grid(np.zeros((700, 700, 2)), 0).marginals(scattered)
    evidence[::4] = 0
    assert wide.log_partition(evidence) == pytest.approx(45 * 60 * np.log(2))
    complete = [((a, b), np.ones((2, 2))) for a in range(30) for b in range(a)]
    with pytest.raises(TooWideError, match="loopy_marginals"):
        MarkovRandomField(dict.fromkeys(range(30), 2), complete).marginals()


@pytest.mark.parametrize(
    ("unary", "pairwise", "weights", "message"),
    [
        (np.zeros(3), 1, None, "axes"),
        (np.ma.masked_equal(np.eye(2), 0), 1, None, "masked"),
        (np.zeros((0, 3, 2)), 1, None, "axes"),
        (np.full((3, 2), np.nan), 1, None, "NaN"),
        (np.zeros((3, 2)), np.ones((3, 3)), None, "shape"),
        (np.zeros((3, 2)), np.inf, None, "finite"),
        (np.zeros((3, 3, 2)), 1, [1], "each of the 2 axes"),
        (np.zeros((3, 3, 2)), 1, [1, np.ones((3, 3))], r"shape \(3, 2\)"),
        (np.zeros((3, 3, 2)), 1, [1, -1], "negative"),
    ],
)
def test_bad_grids(unary, pairwise, weights, message):
    with pytest.raises(ValueError, match=message):
        grid(unary, pairwise, weights)


def test_a_grid_owns_its_arrays_and_checks_labels():
    unary = np.asfortranarray(random_grid(0, (5, 6), 3)[0], np.float32)
    field = grid(unary, 2)
    labels = field.graph_cut()
    unary[:] = 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(field)).graph_cut(), labels)
    assert list(field.marginals(variables=(1, 2))) == [(1, 2)]
    for bad in (labels + 3, labels.T, labels / 2, labels - 9, np.full((5, 6), -1), {(5, 0): 0}):
        with pytest.raises(ValueError, match=r"Labels must|no state|no variable"):
            field.graph_cut(init=bad)


@pytest.mark.parametrize("hard", [1e15, 1e30])
def test_hard_edges_do_not_end_alpha_expansion_early(hard):
    unary = np.random.RandomState(0).randn(20, 20, 5)

    def cut(weight):
        weights = [np.ones((19, 20)), np.ones((20, 19))]
        weights[0][3:6, 3:9] = weight
        return MarkovRandomField.grid(unary, 0.8, weights).graph_cut()

    np.testing.assert_array_equal(cut(hard), cut(1e4))
