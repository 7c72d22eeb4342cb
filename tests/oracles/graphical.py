"""Graphical models by enumeration, and minimum cuts by SciPy's integer maximum flow."""

from collections import Counter
from itertools import permutations, product

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow
from scipy.special import logsumexp


def log_product(sizes, factors, evidence=None):
    """The sum of (scope, logarithms) at every assignment, with -inf where it contradicts the evidence."""
    grid = np.indices(sizes)
    total = np.zeros(sizes)
    for scope, logs in factors:
        total += logs[tuple(grid[list(scope)])]
    for v, state in (evidence or {}).items():
        total[grid[v] != state] = -np.inf
    return total


def posterior(logs, variables):
    joint = np.exp(logs - logsumexp(logs))
    return np.einsum(joint, range(joint.ndim), list(variables))


def ancestors(parents, variables):
    found = set(variables)
    for _ in parents:
        found |= {parent for v in found for parent in parents[v]}
    return found


def d_separated(parents, a, b, given):
    """Separation in the moral graph of the ancestors."""
    families = [{v, *parents[v]} - set(given) for v in ancestors(parents, [a, b, *given])]
    reached = {a}
    for _ in parents:
        reached = reached.union(*(family for family in families if family & reached))
    return b not in reached


def bic(rows, sizes, parents):
    total = 0.0
    for v, own in parents.items():
        outer = Counter(map(tuple, rows[:, list(own)].tolist()))
        inner = Counter(map(tuple, rows[:, [*own, v]].tolist()))
        total += sum(n * np.log(n / outer[key[:-1]]) for key, n in inner.items())
        total -= np.log(len(rows)) / 2 * (sizes[v] - 1) * np.prod([sizes[u] for u in own])
    return total


def neighbouring_graphs(parents):
    """Every acyclic graph that is one addition, removal or reversal away."""
    for a, b in permutations(parents, 2):
        toggled = parents | {b: sorted(set(parents[b]) ^ {a})}
        for graph in [toggled, *[toggled | {a: [*parents[a], b]}] * (a in parents[b])]:
            if not any(v in ancestors(graph, graph[v]) for v in graph):
                yield graph


def grid_edges(shape, weights=None):
    """(pixel, pixel, weight), with pixels numbered in C order."""
    index = np.arange(np.prod(shape)).reshape(shape)
    for axis, n in enumerate(shape):
        first, second = index.take(range(n - 1), axis), index.take(range(1, n), axis)
        yield (
            first.ravel(),
            second.ravel(),
            np.broadcast_to(1 if weights is None else weights[axis], first.shape).ravel(),
        )


def grid_factors(unary, pairwise, weights=None):
    factors = [([p], -row) for p, row in enumerate(unary.reshape(-1, unary.shape[-1]))]
    for edges in grid_edges(unary.shape[:-1], weights):
        factors += [([p, q], -w * pairwise) for p, q, w in zip(*edges, strict=True)]
    return factors


def best_expansion(unary, pairwise, weights, labels, alpha):
    """The least energy after any pixels take the label alpha. Energies are whole numbers."""
    costs, labels = unary.reshape(labels.size, -1), labels.ravel()
    n = len(labels)
    constant = costs[np.arange(n), labels].sum()
    switch = costs[:, alpha] - costs[np.arange(n), labels]
    arcs = []
    for p, q, w in grid_edges(unary.shape[:-1], weights):
        A, B, C, D = (w * pairwise[a, b] for a, b in product((labels[p], alpha), (labels[q], alpha)))
        constant += A.sum()
        switch[p] += C - A
        switch[q] += D - C
        arcs.append((p, q, B + C - A - D))
    arcs += [
        (np.full(n, n), np.arange(n), switch.clip(0)),
        (np.arange(n), np.full(n, n + 1), (-switch).clip(0)),
    ]
    tails, heads, capacities = (np.concatenate(part).astype(np.int32) for part in zip(*arcs, strict=True))
    network = csr_array((capacities, (tails, heads)), shape=(n + 2, n + 2))
    return constant + switch.clip(None, 0).sum() + maximum_flow(network, n, n + 1).flow_value
