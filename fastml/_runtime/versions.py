"""The version of a model's state, which model files and pickles share."""

from typing import Any

FORMAT = 1


def check_format(version: Any) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"The model's format version is {version!r}, which no release has written.")
    if version > FORMAT:
        raise ValueError(
            f"The model has format {version}, but this fastml reads up to {FORMAT}. Upgrade fastml."
        )
