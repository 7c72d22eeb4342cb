"""Reads and writes the Bayesian Interchange Format.

    network NAME { property ...; }
    variable NAME { type discrete [ 2 ] { STATE, STATE }; }
    probability ( CHILD | PARENT, PARENT ) { ( STATE, STATE ) 0.1, 0.9; default 0.5, 0.5; }

`table` gives all of a variable's numbers at once: the child's state changes slowest, and the last parent's
fastest. Commas and the bar are optional, blocks come in any order, and comments are those of C++.
"""

import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array
from fastml.graphical._dag import find_cycle
from fastml.graphical._names import listing

SUM_TOLERANCE = 0.0101  # admits 0.33, 0.33, 0.33

_BLANK = r"(?:\s+|//[^\r\n]*|/\*.*?\*/)*+"
_QUOTED = r'"(?:[^"\\\r\n]|\\.)*+"'
_WORD = r'(?:[^\s{}()\[\],;|"/]|/(?![/*]))++'
_TOKEN = re.compile(rf"{_BLANK}({_QUOTED}|{_WORD}|/\*|.|\Z)", re.DOTALL)
_PROPERTY = re.compile(rf"(?:{_QUOTED}|[^;{{}}]|\{{[^{{}}]*\}})*+;")
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|-0\.?0*")
_LINE_END = re.compile(r"\r\n?|\n")
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9]+")
_KEYWORDS = {"network", "variable", "probability", "property", "type", "discrete", "table", "default"}
_PUNCTUATION = {*'{}()[],;|"', "/*", ""}
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"}
_UNESCAPED = {escape: character for character, escape in _ESCAPES.items()}


@dataclass
class _Block:
    """One `probability` block. Every `at` is an offset in the text."""

    at: int
    head: list[str]  # the child, and in a file without bars its parents too
    parents: list[str] = field(default_factory=list)
    rows: list[tuple[int, str | list[str], list[float]]] = field(default_factory=list)  # at, which, numbers


class _Reader:
    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        self.token, self.at, self.end, self.previous_end = "", 0, 0, 0
        self.states: dict[str, list[str]] = {}
        self.declared_at: dict[str, int] = {}
        self.unresolved: list[_Block] = []
        self.blocks: dict[str, _Block] = {}
        self.advance()

    def error(self, message: str, at: int | None = None) -> ValueError:
        line = 1 + len(_LINE_END.findall(self.text, 0, self.at if at is None else at))
        return ValueError(f"{self.source}, line {line}: {message}.")

    def unexpected(self, wanted: str) -> ValueError:
        odd = {"": "the end of the file", "/*": "a comment that never ends", '"': "a quote that never ends"}
        at = self.previous_end if not self.token or wanted.endswith("';'") else self.at
        return self.error(f"expected {wanted}, but found {odd.get(self.token) or repr(self.token[:40])}", at)

    def advance(self) -> str:
        """Moves to the next token, and returns the one passed."""
        match = _TOKEN.match(self.text, self.end)
        assert match is not None
        passed, self.previous_end = self.token, self.end
        self.token, (self.at, self.end) = match[1], match.span(1)
        return passed

    def accept(self, token: str) -> bool:
        return self.token.lower() == token and bool(self.advance())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def name(self) -> str:
        if self.token in _PUNCTUATION:
            raise self.unexpected("a name")
        token = self.advance()
        return re.sub(r"\\.", lambda m: _UNESCAPED.get(m[0], m[0]), token[1:-1]) if token[0] == '"' else token

    def words(self) -> list[str]:
        words = [self.name()]
        while self.token not in _PUNCTUATION:
            words.append(self.name())
        return words

    def names(self) -> list[str]:
        """Names between commas may hold spaces. Without commas, spaces divide them."""
        groups = [self.words()]
        while self.accept(",") and self.token not in ("}", ")"):
            groups.append(self.words())
        return groups[0] if len(groups) == 1 else [" ".join(group) for group in groups]

    def numbers(self) -> list[float]:
        numbers = []
        while _NUMBER.fullmatch(self.token):
            numbers.append(float(self.advance()))
            self.accept(",")
        if not self.accept(";"):
            raise self.unexpected("a probability" + " or ';'" * (self.token in _PUNCTUATION))
        return numbers

    def statements(self) -> Iterator[int]:
        """Stops at each statement between braces, but for properties."""
        self.expect("{")
        while not self.accept("}"):
            if self.token.lower() == "property":
                if not (match := _PROPERTY.match(self.text, self.end)):
                    raise self.error("this property does not end in ';'")
                self.end = match.end()
                self.advance()
            elif not self.accept(";"):
                yield self.at

    def read(self) -> None:
        while self.token:
            at = self.at
            if self.accept("network"):
                while self.token not in ("{", "}", ";", ""):
                    self.advance()
                for _ in self.statements():
                    raise self.unexpected("'property' or '}'")
            elif self.accept("variable"):
                self.read_variable(at)
            elif self.accept("probability"):
                self.read_probability(at)
            elif not self.accept(";"):
                raise self.unexpected("'network', 'variable' or 'probability'")
        if not self.states:
            raise self.error("the file declares no variable")

    def read_variable(self, at: int) -> None:
        name = " ".join(self.words())
        for type_at in self.statements():
            for token in ("type", "discrete", "["):
                self.expect(token)
            if not self.token.isdecimal() or len(self.token) > 18:
                raise self.unexpected("the number of states")
            n_states = int(self.advance())
            self.expect("]")
            self.expect("{")
            states = self.names()
            self.expect("}")
            if name in self.states:
                raise self.error(f"{name!r} is declared twice", at)
            if not n_states == len(states) == len(set(states)):
                raise self.error(
                    f"{name!r} should have {n_states} distinct states, not {listing(states)}", type_at
                )
            self.states[name], self.declared_at[name] = states, at
        if name not in self.states:
            raise self.error(f"{name!r} has no type", at)

    def read_probability(self, at: int) -> None:
        self.expect("(")
        block = _Block(at, self.names())
        if self.accept("|"):
            block.head, block.parents = [" ".join(block.head)], [] if self.token == ")" else self.names()
        self.expect(")")
        self.unresolved.append(block)
        for row_at in self.statements():
            which: str | list[str]
            if self.accept("("):
                which = [] if self.token == ")" else self.names()
                self.expect(")")
            elif self.token.lower() in ("table", "default"):
                which = self.advance().lower()
            elif _NUMBER.fullmatch(self.token):
                which = "table"
            else:
                raise self.unexpected("'(', 'table', 'default' or '}'")
            block.rows.append((row_at, which, self.numbers()))

    def variables(self, words: list[str], at: int) -> list[str]:
        """The words name a variable each, or failing that one variable together."""
        unknown = [word for word in words if word not in self.states]
        if unknown and " ".join(words) not in self.states:
            raise self.error(f"the variable {unknown[0]!r} is not declared", at)
        return [" ".join(words)] if unknown else words

    def resolve_graph(self) -> None:
        for block in self.unresolved:
            child, *block.parents = self.variables(block.head, block.at) + self.variables(
                block.parents, block.at
            )
            if self.blocks.setdefault(child, block) is not block:
                raise self.error(f"{child!r} has a second probability block", block.at)
            if len(set(block.parents)) < len(block.parents):
                raise self.error(f"a parent of {child!r} is repeated", block.at)
        for name, at in self.declared_at.items():
            if name not in self.blocks:
                raise self.error(f"{name!r} has no probability block", at)
        names, index = list(self.states), {name: v for v, name in enumerate(self.states)}
        if cycle := find_cycle([[index[parent] for parent in self.blocks[name].parents] for name in names]):
            path = " -> ".join(repr(names[v]) for v in cycle)
            raise self.error(f"the arcs form a cycle, {path}", self.blocks[names[cycle[0]]].at)

    def row_number(self, parents: list[str], states: list[str], at: int) -> int:
        states = [" ".join(states)] if len(parents) == 1 else states
        if len(states) != len(parents):
            raise self.error(f"this row names {len(states)} states, for {len(parents)} parents", at)
        number = 0
        for parent, state in zip(parents, states, strict=True):
            known = self.states[parent]
            if state not in known:
                raise self.error(f"{parent!r} has no state {state!r}, only {listing(known)}", at)
            number = number * len(known) + known.index(state)
        return number

    def table(self, child: str) -> Array:
        block, n_states = self.blocks[child], len(self.states[child])
        shape = [len(self.states[parent]) for parent in block.parents]
        n_rows = math.prod(shape)
        require_memory(32 * n_rows * n_states, f"The table of {child!r}")
        rows: dict[int | None, list[float]] = {}  # None is the default
        for at, which, numbers in block.rows:
            wanted = n_states * (n_rows if which == "table" else 1)
            if len(numbers) != wanted:
                raise self.error(
                    f"expected {wanted} probabilities of {child!r}, but found {len(numbers)}", at
                )
            new: dict[int | None, list[float]]
            if which == "table":
                new = {row: numbers[row::n_rows] for row in range(n_rows)}
            else:
                new = {None if isinstance(which, str) else self.row_number(block.parents, which, at): numbers}
            for row, values in new.items():
                if row in rows:
                    raise self.error(f"these probabilities of {child!r} were already given", at)
                if abs(sum(values) - 1) > SUM_TOLERANCE:
                    hint = " (in a table, the child's state changes slowest)" * (len(new) > 1)
                    raise self.error(
                        f"the probabilities of {child!r} sum to {sum(values):g}, not 1{hint}", at
                    )
            rows |= new
        if None not in rows and len(rows) < n_rows:
            combinations = product(*(self.states[parent] for parent in block.parents))
            absent = next(states for row, states in enumerate(combinations) if row not in rows)
            raise self.error(
                f"{child!r} has no probabilities" + f" for ({listing(absent)})" * bool(absent), block.at
            )
        return np.array([rows.get(row) or rows[None] for row in range(n_rows)]).reshape(*shape, n_states)


def parse(text: str, source: str) -> tuple[dict[str, list[str]], dict[str, list[str]], dict[str, Array]]:
    """The states, parents and table of each variable. `source` names the text in errors."""
    reader = _Reader(text.removeprefix("\ufeff"), source)
    reader.read()
    reader.resolve_graph()
    parents = {name: reader.blocks[name].parents for name in reader.states}
    return reader.states, parents, {name: reader.table(name) for name in reader.states}


def _spell(names: Sequence[Hashable]) -> list[str]:
    """Each name as one token, whatever it holds."""
    texts = list(map(str, names))
    if len(set(texts)) < len(texts):
        raise ValueError(f"BIF holds names as text, in which some of these are the same: {listing(names)}.")
    escapes = str.maketrans(_ESCAPES)
    return [
        text
        if _PLAIN_NAME.fullmatch(text) and text.lower() not in _KEYWORDS
        else f'"{text.translate(escapes)}"'
        for text in texts
    ]


def write(
    states: Mapping[Hashable, Sequence[Hashable]],
    parents: Mapping[Hashable, Sequence[Hashable]],
    tables: Mapping[Hashable, Array],
) -> str:
    names = dict(zip(states, _spell(list(states)), strict=True))
    spelt = {variable: _spell(own) for variable, own in states.items()}
    lines = ["network unknown {", "}"]
    for variable, own in spelt.items():
        lines += [
            f"variable {names[variable]} {{",
            f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};",
            "}",
        ]
    for variable, table in tables.items():
        given = ", ".join(names[parent] for parent in parents[variable])
        lines.append(f"probability ( {names[variable]}{given and ' | '}{given} ) {{")
        combinations = product(*(spelt[parent] for parent in parents[variable]))
        for combination, row in zip(combinations, table.reshape(-1, table.shape[-1]).tolist(), strict=True):
            lines.append(
                f"  {'(' + ', '.join(combination) + ')' if given else 'table'} {', '.join(map(repr, row))};"
            )
        lines.append("}")
    return "\n".join(lines) + "\n"
