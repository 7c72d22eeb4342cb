"""Alters a model's stored state as a forged file could, and finds the alterations that crash a call."""

import mmap
import os
import re
import signal
import sys
import traceback
import warnings
from enum import Enum
from functools import partial
from itertools import combinations

import numpy as np
from promises.catalog import exit_code_in_fork
from scipy.sparse import issparse

ABSENT = object()
FAR = 2**30 + 100  # beyond any array, and not small as a byte either
TRIAL_SECONDS = 60
MOST_REPORTED = 5


class Forged:
    """An object of the class of `original` with another state. Building it may raise, as loading may."""

    def __init__(self, original, state):
        self.kind, self.state = type(original), state

    def build(self):
        state = {name: built(value) for name, value in self.state.items() if value is not ABSENT}
        if issubclass(self.kind, tuple):
            return self.kind(**state)
        value = self.kind.__new__(self.kind)
        getattr(value, "__setstate__", vars(value).update)(state)
        return value


class Within:
    """A copy of a container with one item replaced."""

    def __init__(self, container, place, item):
        self.container, self.place, self.item = container, place, item

    def build(self):
        changed = list(self.container) if type(self.container) is tuple else self.container.copy()
        changed[self.place] = built(self.item)
        return tuple(changed) if type(self.container) is tuple else changed


def built(value):
    return value.build() if isinstance(value, Forged | Within) else value


def state_of(value):
    state = value._asdict() if isinstance(value, tuple) else value.__getstate__() or {}
    return {name: item for name, item in state.items() if name != "_format"}


def _other_arrays(array):
    yield from (array[:0], array[:1], np.concatenate([array, array]), array[..., None])
    if array.ndim > 1:
        yield from (
            array[..., :0],
            array[..., :1],
            np.concatenate([array, array], -1),
            array.T,
            array.ravel(),
        )
    if array.dtype.kind in "iuf":
        yield from (array.astype(np.int8), np.full(array.shape, np.nan, np.float32))
        yield from (np.full(array.shape, value).astype(array.dtype) for value in (0, FAR, -FAR))


def _other_values(value):
    if isinstance(value, bool | np.bool_):
        yield not value
    elif isinstance(value, Enum):
        yield from type(value)
    elif isinstance(value, int | np.integer):
        yield from (0, int(value) + 1, 100, -100, np.full((9, 1), value))
    elif isinstance(value, float | np.floating):
        yield from (0.0, -100.0, np.nan, np.full((9, 1), value))
    elif issparse(value):
        yield from (value[:1], value[:, :1], value.T, value.tocsc(), value.astype(np.int8), value.toarray())
    elif isinstance(value, np.ndarray) and value.ndim and value.dtype != object:
        yield from _other_arrays(value)
    elif type(value) in (list, tuple) or isinstance(value, np.ndarray):
        yield from (value[:0], value[1:], value[:-1])
        yield np.concatenate([value, value]) if isinstance(value, np.ndarray) else value + value


def _places(value):
    """Of a list or a dict, only the first item changes."""
    if type(value) in (list, tuple):
        return range(len(value))[: 1 if type(value) is list else 3]
    if isinstance(value, np.ndarray) and value.dtype == object and value.size:
        return [(0,) * value.ndim]
    return list(value)[:1] if type(value) is dict else []


def altered(value, donor, path):
    """(where, the value with one thing changed inside). `donor` is its like in a model of other sizes."""
    yield from ((path, other) for other in _other_values(value))
    if donor is not ABSENT and np.any(_sketch(donor) != _sketch(value)):
        yield path, donor
    for place in _places(value):
        theirs = donor[place] if place in _places(donor) else ABSENT
        for where, other in altered(value[place], theirs, f"{path}[{place!r}]"):
            yield where, Within(value, place, other)
    is_member = type(value).__name__ == "Tree" and "[" in path  # single trees are altered in full
    if type(value).__module__.startswith("fastml.") and not isinstance(value, Enum) and not is_member:
        state, theirs = state_of(value), state_of(donor) if type(donor) is type(value) else {}
        for name in sorted(state.keys() - _unchecked_parameters(value)):
            for where, other in altered(state[name], theirs.get(name, ABSENT), f"{path}.{name}"):
                yield where, Forged(value, state | {name: other})


def _unchecked_parameters(member):
    """An ensemble reads only the fitted state of its members, which the members' own tests alter in full."""
    return set(getattr(member, "_rules", ())) if hasattr(member, "tree_") else set()


def _sketch(value):
    """Equal for values that could stand in for each other without changing any size."""
    if value is None or np.isscalar(value):
        return None if isinstance(value, float | np.floating) else repr(value)
    return repr(getattr(value, "shape", id(value)))


class Tripwire:
    """Stands in for a value, and fails any call that looks at it."""

    def _trip(self, *_):
        raise RuntimeError("read")

    __bool__ = __eq__ = __hash__ = __len__ = __array__ = _trip


def _works(call, forged):
    try:
        call(forged.build())
    except Exception as error:
        if "Out of bounds on buffer access" in str(error):  # only a build with bounds checks says so
            traceback.print_exc()
            os.abort()
        return False
    return True


def _choices(model, name):
    rule = getattr(model, "_rules", {}).get(name)
    return re.findall(r"'(\S+)'", rule.description if rule else "")[:6]


def trials(model, calls, donor, donor_calls):
    """(where, call, forged model). A field is tried only with the calls that read it."""
    state, theirs = state_of(model), state_of(donor)
    readers = {}
    for name in state:
        tripped = Forged(model, state | {name: Tripwire()})
        readers[name] = {method for method, call in calls.items() if not _works(call, tripped)}

    def with_readers(where, changes):
        forged = Forged(model, state | changes)
        for method in sorted(set().union(*(readers[name] for name in changes))):
            yield f"{method} with {where}", calls[method], forged
            if "n_features_in_" in changes and method in donor_calls:
                yield f"{method} of other columns with {where}", donor_calls[method], forged

    for name in filter(readers.get, state):
        for other in (ABSENT, None, *_choices(model, name)):
            yield from with_readers(name, {name: other})
        for where, other in altered(state[name], theirs.get(name, ABSENT), name):
            yield from with_readers(where, {name: other})
    differing = [n for n in state if readers[n] and n in theirs and _sketch(state[n]) != _sketch(theirs[n])]
    for names in (*combinations(differing, 2), *combinations(differing, max(len(differing) - 1, 0))):
        yield from with_readers(f"another model's {names}", {name: theirs[name] for name in names})


def crashes(model, calls, donor, donor_calls):
    """The alterations on which a process dies or hangs. After each, a new process takes up the rest."""
    current, found = mmap.mmap(-1, 1024), []
    for call in calls.values():  # or every trial would pass by raising
        call(Forged(model, state_of(model)).build())

    def attempt(where, call, forged):
        current[:] = where.encode().ljust(len(current))
        signal.alarm(TRIAL_SECONDS)
        _works(call, forged)

    def attempt_all(known):
        warnings.simplefilter("ignore")
        sys.stderr = sys.__stderr__
        sys.unraisablehook = lambda failure: (sys.__unraisablehook__(failure), os.abort())
        for where, call, forged in trials(model, calls, donor, donor_calls):
            if where not in known:
                attempt(where, call, forged)

    while len(found) < MOST_REPORTED and exit_code_in_fork(partial(attempt_all, found)):
        found.append(current[:].decode().strip("\0 "))
    return found
