"""Seeded mutations of whole files, behind right checksums. Each is read, or gets a clear error."""

import io
import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import fastml
from fastml.graphical import BayesianNetwork

FOLDER = Path(__file__).with_name("format_1")
ROUNDS = int(os.environ.get("FASTML_MUTATIONS", "20"))  # per file
TOKENS = re.compile(r'"[^"]*"|[-+.\w]+|\s+|.')
NUMBERS = ("0", "-1", "1", "2", "7", "1e999", "NaN", "4294967297", "9" * 5000, "null", "[]")


def mutated(text, rng):
    """One or two words become an odd number or another word of the text, or any token goes or is doubled."""
    tokens = TOKENS.findall(text)
    words = [i for i, token in enumerate(tokens) if token[-1].isalnum() or token[0] == '"']
    for _ in range(rng.integers(1, 3)):
        at, other = rng.choice(words, 2)
        if rng.random() < 0.15:
            tokens[rng.integers(len(tokens))] *= int(rng.choice([0, 2]))
        else:
            tokens[at] = NUMBERS[rng.integers(len(NUMBERS))] if rng.random() < 0.5 else tokens[other]
    return "".join(tokens)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.fastml")), ids=lambda path: path.stem)
def test_model_files(path):
    with zipfile.ZipFile(path) as archive, np.load(path.with_suffix(".npz")) as answers:
        description, arrays = archive.read("model.json").decode(), archive.read("arrays.bin")
        queries, methods = answers["queries"], answers.files[1:]
    rng, n_refused = np.random.default_rng(0), 0
    for turn in range(ROUNDS):
        content = np.frombuffer(arrays, np.uint8).copy()
        if turn % 2:
            content[rng.integers(len(content), size=4)] = rng.integers(256, size=4)
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            archive.writestr("model.json", description if turn % 2 else mutated(description, rng))
            archive.writestr("arrays.bin", content.tobytes())
        try:
            model = fastml.load(file)
        except (ValueError, MemoryError):
            n_refused += 1
            continue
        for method in methods:
            with suppress(Exception):
                getattr(model, method)(queries)
    assert 0 < n_refused < ROUNDS


def test_bif_files():
    text, rng = fastml.load(FOLDER / "network.fastml").to_bif(), np.random.default_rng(0)
    for _ in range(20 * ROUNDS):
        try:
            network = BayesianNetwork.from_bif(io.StringIO(mutated(text, rng)))
        except ValueError as error:
            message = str(error)
        else:
            message = None
            assert all(sum(shares.values()) == pytest.approx(1) for shares in network.marginals().values())
        assert message is None or message.startswith("BIF, line ")
