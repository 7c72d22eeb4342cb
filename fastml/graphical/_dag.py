"""Directed graphs, given as the list of each vertex's parents."""

from collections.abc import Iterable, Sequence

Parents = Sequence[Sequence[int]]


def children_of(parents: Parents) -> list[list[int]]:
    children: list[list[int]] = [[] for _ in parents]
    for v, own in enumerate(parents):
        for parent in own:
            children[parent].append(v)
    return children


def topological_order(parents: Parents) -> list[int]:
    """Parents before their children. Vertices on or below a cycle are left out."""
    children, waiting = children_of(parents), [len(own) for own in parents]
    order = [v for v, n in enumerate(waiting) if not n]
    for v in order:
        for child in children[v]:
            waiting[child] -= 1
            if not waiting[child]:
                order.append(child)
    return order


def find_cycle(parents: Parents) -> list[int]:
    """A directed cycle, with its first vertex repeated at the end, or an empty list."""
    stuck = set(range(len(parents))).difference(topological_order(parents))
    if not stuck:
        return []
    v = min(stuck)
    path: dict[int, int] = {}
    while v not in path:
        path[v] = len(path)
        v = next(parent for parent in parents[v] if parent in stuck)
    return [v, *reversed(list(path)[path[v] :])]


def with_ancestors(parents: Parents, vertices: Iterable[int]) -> set[int]:
    found = set(vertices)
    pending = list(found)
    for v in pending:
        for parent in parents[v]:
            if parent not in found:
                found.add(parent)
                pending.append(parent)
    return found


def d_connected(parents: Parents, sources: Iterable[int], given: set[int]) -> set[int]:
    """The unobserved vertices that an active trail reaches, by Shachter's Bayes ball (1998)."""
    children = children_of(parents)
    seen = {(v, True) for v in sources}  # a vertex, and whether the ball came from a child
    pending = list(seen)
    for v, from_child in pending:
        onward = [(child, False) for child in children[v]] if v not in given else []
        if from_child != (v in given):
            onward += [(parent, True) for parent in parents[v]]
        for step in onward:
            if step not in seen:
                seen.add(step)
                pending.append(step)
    return {v for v, _ in seen} - given
