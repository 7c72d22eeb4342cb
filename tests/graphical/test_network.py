import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import graphical as oracle
from scipy.special import logsumexp

from fastml import thread_limit
from fastml._runtime.counters import counting
from fastml.graphical import BayesianNetwork, TooWideError


def random_network(seed, n=8, most_states=4, zeros=True):
    rng = np.random.default_rng(seed)
    sizes, order = rng.integers(1 + seed % 2, most_states + 1, n).tolist(), rng.permutation(n).tolist()
    parents, tables = {}, {}
    for k, v in enumerate(order):
        parents[v] = rng.permutation(order[:k])[: rng.integers(4)].tolist()
        table = rng.random([sizes[u] for u in (*parents[v], v)]) ** 3
        if zeros:
            table[(rng.random(table.shape) < 0.2) & (table < table.max(axis=-1, keepdims=True))] = 0
        tables[v] = table / table.sum(axis=-1, keepdims=True)
    return BayesianNetwork(dict(enumerate(sizes)), parents, tables)


def enumerated(network, evidence):
    with np.errstate(divide="ignore"):
        factors = [([*own, v], np.log(network.tables[v])) for v, own in network.parents.items()]
    return oracle.log_product([len(own) for own in network.states.values()], factors, evidence)


def weather():
    states = {"rain": ["no", "yes"], "grass": ["dry", "wet"]}
    return BayesianNetwork(states, {"grass": ["rain"]}, {"rain": [0.8, 0.2], "grass": [[0.75, 0.25], [0, 1]]})


@pytest.mark.parametrize("seed", range(40))
def test_queries_match_enumeration(seed):
    network, rng = random_network(seed), np.random.default_rng(seed)
    for n_observed in (0, 1, 3, 3, 8):
        evidence = {v: rng.integers(len(network.states[v])) for v in rng.permutation(8)[:n_observed]}
        logs, asked = enumerated(network, evidence), rng.permutation(8)[:3].tolist()
        assert network.log_probability(evidence) == pytest.approx(logsumexp(logs), abs=1e-12)
        if logs.max() == -np.inf:
            for query in (network.marginals, network.most_probable_explanation):
                with pytest.raises(ValueError, match="impossible"):
                    query(evidence)
            with pytest.raises(ValueError, match="impossible"):
                network.joint(asked, evidence)
            with pytest.raises(ValueError, match="impossible"):
                network.sample(1, evidence)
            continue
        whole, some = network.marginals(evidence), network.marginals(evidence, asked)
        assert (list(whole), list(some)) == (list(range(8)), asked)
        for v, marginal in (*whole.items(), *some.items()):
            np.testing.assert_allclose(list(marginal.values()), oracle.posterior(logs, [v]), atol=1e-13)
        expected = dict(np.ndenumerate(oracle.posterior(logs, asked)))
        assert network.joint(asked, evidence) == pytest.approx(expected, abs=1e-13)
        best = network.most_probable_explanation(evidence)
        assert logs[tuple(best.values())] == pytest.approx(logs.max())


@pytest.mark.parametrize("name", ["asia", "alarm", "hepar2", "andes"])
def test_marginals_match_pyagrum(data_dir, name):
    gum = pytest.importorskip("pyagrum")
    network, theirs = (
        BayesianNetwork.from_bif(data_dir / f"{name}.bif"),
        gum.loadBN(str(data_dir / f"{name}.bif")),
    )
    case = network.sample(random_state=0).iloc[0].to_dict()
    for evidence in ({}, dict(list(case.items())[2::5])):
        engine = gum.LazyPropagation(theirs)
        engine.setEvidence(evidence)
        for variable, marginal in network.marginals(evidence).items():
            np.testing.assert_allclose(
                list(marginal.values()), engine.posterior(variable).tolist(), atol=1e-6, rtol=0
            )


def test_andes_is_triangulated_well(data_dir):
    with counting() as work:
        BayesianNetwork.from_bif(data_dir / "andes.bif").marginals()
    assert work["junction tree entries"] < 800_000


@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize("error", [0.01, 2.0**-8])
def test_much_evidence_loses_no_state(copies, error):
    """The first 400 witnesses make one state less likely than any float, and the other 401 bring it back."""
    n, noisy = 801, [[1 - error, error], [error, 1 - error]]
    parents, tables = {}, {("cause", 0): [0.5, 0.5]}
    for k in range(n):
        if copies and k:
            parents["cause", k], tables["cause", k] = [("cause", k - 1)], np.eye(2)
        parents[k], tables[k] = [("cause", k * copies)], noisy
    network = BayesianNetwork(dict.fromkeys(tables, 2), parents, tables)
    evidence = {k: int(k >= 400) for k in range(n)}
    assert network.marginals(evidence)["cause", 0][0] == pytest.approx(error, rel=1e-9)
    assert network.log_probability(evidence) == pytest.approx(400 * np.log(error * (1 - error)) + np.log(0.5))
    assert network.most_probable_explanation(evidence)["cause", 0] == 1


def test_a_wide_network_still_answers_narrow_questions():
    pairs = list(combinations(range(32), 2))
    either = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    tables = {v: [0.9, 0.1] for v in range(32)} | dict.fromkeys(pairs, either)
    network = BayesianNetwork(dict.fromkeys(tables, 2), {pair: list(pair) for pair in pairs}, tables)
    assert BayesianNetwork(network.states, network.parents, network.tables).arcs == network.arcs
    marginals = network.marginals({(0, 1): 1})
    assert marginals[5, 6][1] == pytest.approx(0.19)
    assert marginals[0][1] == pytest.approx(0.1 / 0.19)
    assert network.sample(3, {(0, 1): 0}, as_frame=False)[:, :2].max() == 0
    for query in (network.marginals, network.most_probable_explanation):
        with pytest.raises(TooWideError, match="tree width"):
            query(dict.fromkeys(pairs, 1))


@pytest.mark.parametrize(("seed", "most_states"), [(1, 3), (2, 3), (3, 3), (4, 3)])
@pytest.mark.parametrize("n_observed", [0, 2])
def test_samples_follow_the_posterior(seed, most_states, n_observed):
    network = random_network(seed, 6, most_states)
    evidence = dict(list(network.most_probable_explanation().items())[:n_observed])
    expected = oracle.posterior(enumerated(network, evidence), range(6))
    rows = network.sample(40_001, evidence, random_state=0, as_frame=False)
    shares = np.zeros(expected.shape)
    np.add.at(shares, tuple(rows.T), 1 / len(rows))
    assert (abs(shares - expected) <= 5 * np.sqrt(expected / len(rows)) + 1e-4 * (expected > 0)).all()
    with thread_limit(1):
        np.testing.assert_array_equal(
            network.sample(1025, evidence, random_state=0, as_frame=False), rows[:1025]
        )


def test_hundreds_of_states():
    shift = np.roll(np.eye(300), 1, axis=1)
    network = BayesianNetwork({"a": 300, "b": 300}, {"b": "a"}, {"a": np.full(300, 1 / 300), "b": shift})
    assert network.marginals({"b": 0})["a"][299] == pytest.approx(1)
    frame = network.sample(5000, random_state=0)
    assert (frame["b"].astype(int) == (frame["a"].astype(int) + 1) % 300).all()
    np.testing.assert_array_equal(BayesianNetwork.from_data(frame, {"b": "a"}).tables["b"], shift)
    learnt = BayesianNetwork.from_data(frame.assign(odd=frame["a"].astype(int) % 2))
    assert {frozenset(arc) for arc in learnt.arcs} == {frozenset(["a", "odd"]), frozenset(["b", "odd"])}


@pytest.mark.parametrize("seed", range(10))
def test_d_separation(seed):
    network, rng = random_network(seed), np.random.default_rng(seed)
    for _ in range(60):
        a, b, *given = rng.permutation(8)[: rng.integers(2, 6)].tolist()
        assert network.d_separated(a, [b], given) == oracle.d_separated(network.parents, a, b, given)


RAIN, GRASS = ["no", "no", "no", "yes"], ["wet", "dry", "dry", "wet"]


@pytest.mark.parametrize(
    "data",
    [
        {"grass": GRASS, "rain": RAIN, "other": [0.5] * 4},
        pd.DataFrame({"grass": GRASS, "rain": RAIN}),
        pd.DataFrame({"grass": pd.Categorical(GRASS, ["wet", "unused", "dry"]), "rain": RAIN}),
        pl.DataFrame({"grass": GRASS, "rain": RAIN}),
        np.array([RAIN, GRASS]).T,
        list(zip(RAIN, GRASS, strict=True)),
    ],
)
def test_parameters_from_any_frame(data):
    np.testing.assert_allclose(weather().fit(data).tables["grass"], [[2 / 3, 1 / 3], [0, 1]])
    np.testing.assert_allclose(weather().fit(data, prior=1).tables["grass"], [[3 / 5, 2 / 5], [1 / 3, 2 / 3]])
    assert weather().log_likelihood(data) == pytest.approx(np.log(0.2 * 0.6 * 0.6 * 0.2))


def test_values_match_the_states_that_a_csv_reader_made_them_from():
    network = BayesianNetwork({"a": ["TRUE", "FALSE"], "b": ["2", "1"]}, {}, {"a": [1, 0], "b": [1, 0]})
    network.fit(pd.DataFrame({"a": [True, False, False, False], "b": [1.0, 2.0, 2.0, 2.0]}))
    assert network.marginals() == {"a": {"TRUE": 0.25, "FALSE": 0.75}, "b": {"2": 0.75, "1": 0.25}}


def test_a_prior_for_one_table():
    data = {"rain": RAIN, "grass": GRASS}
    network = weather().fit(data, prior={"grass": [[0, 1], [3, 0]]})
    np.testing.assert_allclose(network.tables["grass"], [[0.5, 0.5], [0.75, 0.25]])
    np.testing.assert_allclose(network.tables["rain"], [0.75, 0.25])
    for bad in (-1, {"snow": 1}, {"rain": -1}, {"grass": [1, 1]}):
        with pytest.raises(ValueError, match=r"prior|no variable"):
            network.fit(data, prior=bad)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.Categorical(["x", "y"], ["y", "z", "x"])),
        pl.Series(["x", "y"], dtype=pl.Enum(["y", "z", "x"])),
    ],
)
def test_categories_are_the_states(column):
    marginal = BayesianNetwork.from_data({"a": column}).marginals()["a"]
    assert list(marginal.items()) == [("y", 0.5), ("z", 0), ("x", 0.5)]


def test_unseen_parent_states_get_uniform_rows():
    network = BayesianNetwork.from_data({"a": [0, 0], "b": [5, 7]}, {"b": "a"}, states={"a": 2})
    assert network.states["b"] == (5, 7)
    np.testing.assert_array_equal(network.tables["b"], 0.5)


@pytest.mark.parametrize(
    ("grass", "message"),
    [
        (["wet", None], "missing"),
        (pd.Series(["wet", None]), "missing"),
        (pd.array(["wet", pd.NA], "string"), "missing"),
        (pd.Categorical(["wet", None]), "missing"),
        (pl.Series(["wet", None]), "missing"),
        (np.array([0.0, np.nan]), "missing"),
        (["wet", "soaked"], "'soaked'"),
        (["wet"], "one length"),
    ],
)
def test_bad_data_leaves_the_network_as_it_was(grass, message):
    network = weather()
    with pytest.raises(ValueError, match=message):
        network.fit({"rain": ["no", "no"], "grass": grass})
    assert network.to_bif() == weather().to_bif()


@pytest.mark.parametrize(("seed", "n_rows"), [(0, 50), (1, 1023), (2, 1025), (3, 3000), (5, 2000), (7, 900)])
def test_hill_climbing_ends_at_a_local_maximum(seed, n_rows):
    rows = random_network(seed, 6, 3).sample(n_rows, random_state=0, as_frame=False)
    learnt = BayesianNetwork.from_data(rows)
    sizes, parents = [len(own) for own in learnt.states.values()], dict(learnt.parents)
    score = oracle.bic(rows, sizes, parents)
    assert learnt.bic(rows) == pytest.approx(score)
    assert max(oracle.bic(rows, sizes, graph) for graph in oracle.neighbouring_graphs(parents)) < score + 1e-7
    assert max(map(len, BayesianNetwork.from_data(rows, max_parents=1).parents.values())) == 1


def test_weights_repeat_and_drop_rows():
    rows = random_network(1).sample(9000, random_state=0, as_frame=False)
    weights = np.random.default_rng(0).integers(3, size=len(rows))
    rows[weights.argmin(), 0] = 9  # a state that only a dropped row has
    with thread_limit(1):
        repeated = BayesianNetwork.from_data(rows.repeat(weights, axis=0))
    assert BayesianNetwork.from_data(rows, sample_weight=weights).to_bif() == repeated.to_bif()
    with pytest.raises(ValueError, match="counts of rows"):
        BayesianNetwork.from_data(rows, sample_weight=weights / weights.sum())


@pytest.mark.parametrize(
    ("parents", "tables", "message"),
    [
        ({"a": "b", "b": "a"}, {}, "cycle: 'a' -> 'b' -> 'a'"),
        ({"a": ["c"]}, {}, "no variable 'c'"),
        ({"a": ["b", "b"]}, {}, "repeated"),
        ({}, {"c": [1]}, "differ in 'c'"),
        ({"a": "b"}, {}, r"shape \(2, 2\)"),
        ({"a": "b"}, {"a": [[0.9, 0.3], [0.1, 0.7]]}, "last axis"),
        ({}, {"a": [1.5, -0.5]}, "negative"),
        ({}, {"a": [np.nan, 1]}, "NaN"),
    ],
)
def test_bad_networks(parents, tables, message):
    with pytest.raises(ValueError, match=message):
        BayesianNetwork({"a": 2, "b": 2}, parents, {"a": [1, 0], "b": [1, 0]} | tables)


def test_bad_evidence():
    with pytest.raises(ValueError, match="no variable 'snow'"):
        weather().marginals({"snow": "yes"})
    with pytest.raises(ValueError, match="Its states are 'no', 'yes'"):
        weather().marginals({"rain": 1})
    with pytest.raises(TypeError, match="dict"):
        weather().marginals(["rain"])


def test_changes_reach_the_answers_and_not_the_copies():
    network = weather()
    assert network.marginals({"grass": "wet"})["rain"]["yes"] == pytest.approx(0.5)
    copies = [copy.copy(network), copy.deepcopy(network), pickle.loads(pickle.dumps(network))]
    assert vars(copies[2]).keys() == {"_states", "_parents", "_tables"}
    with pytest.raises(ValueError, match="read-only"):
        network.tables["rain"][0] = 1
    assert network.set_table("rain", [0.5, 0.5]).marginals({"grass": "wet"})["rain"]["yes"] == pytest.approx(
        0.8
    )
    assert [twin.marginals() for twin in copies] == [weather().marginals()] * 3


def test_damaged_state_is_refused():
    network = weather()
    network._tables = network._tables | {"grass": np.ones(1)}
    with pytest.raises(ValueError, match="shape"):
        network.marginals()


def test_concurrent_queries():
    network, cases = random_network(1, zeros=False), [{k % 8: k % 2, k // 8 % 8: 0} for k in range(200)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(network.marginals, cases)) == list(map(network.marginals, cases))
