"""Every release opens the files of format 1, and answers as the release that wrote them did.

If this fails, convert the old state as it is loaded. The files are never written again.
"""

from pathlib import Path

import numpy as np
import pytest

import fastml
from fastml._storage.classes import PACKAGES

FILES = sorted(Path(__file__).with_name("format_1").glob("*.fastml"))


@pytest.mark.kernel
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_answers_are_the_same(path):
    with np.load(path.with_suffix(".npz")) as file:
        answers = dict(file)
    model, queries = fastml.load(path), answers.pop("queries")
    if queries.dtype.names:  # evidence, by variable
        queries = dict(zip(queries.dtype.names, queries.item(), strict=True))
    assert answers
    for method, expected in answers.items():
        np.testing.assert_allclose(getattr(model, method)(queries), expected, 1e-9, 1e-11, err_msg=method)


def test_every_family_has_a_file():
    families = {type(fastml.load(path)).__module__.split(".")[1] for path in FILES}
    assert families == {package.partition(".")[0] for package in PACKAGES}
