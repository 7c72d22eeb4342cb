"""Saving and loading."""

import io
import os
import zipfile
from contextlib import nullcontext
from typing import IO, Any

import fastml
from fastml._runtime.versions import FORMAT, check_format
from fastml._storage import archive
from fastml._storage.decoding import Decoder
from fastml._storage.encoding import Encoder

Place = str | os.PathLike[str] | IO[bytes]


def _check_place(place: Place, method: str) -> None:
    is_binary_file = hasattr(place, method) and not isinstance(place, io.TextIOBase)
    if not (is_binary_file or isinstance(place, str | os.PathLike)):
        raise TypeError(
            f"path must be a path or a file that is open in binary mode; got {type(place).__name__}."
        )


def save(model: Any, path: Place) -> None:
    """Write a model to a file of plain arrays, which every later release of fastml will open.

    `model` is any fastml model, or a scikit-learn `Pipeline` of them and of preprocessing steps. One that holds a
    function is refused with a `TypeError` that names the parameter. A file already at `path` is replaced only
    once the new one is complete. `path` may also be a file that is open for writing bytes.
    """
    _check_place(path, "write")
    encoder = Encoder()
    description = {"format": FORMAT, "written_by": fastml.__version__, "model": encoder.encode(model)}
    with archive.replacing(path) if isinstance(path, str | os.PathLike) else nullcontext(path) as file:
        archive.write(file, description, encoder.arrays)


def load(path: Place) -> Any:
    """Read a model that `save` wrote. No code in the file is run.

    A file that is truncated, damaged, of another kind or from a newer release gets a `ValueError`, and one that
    would not fit in memory a `MemoryError`. `path` may also be a seekable file that is open for reading bytes.
    """
    _check_place(path, "read")
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else "The file"
    with open(path, "rb") if isinstance(path, str | os.PathLike) else nullcontext(path) as file:
        try:
            description, content = archive.read(file)
            check_format(description["format"])
            decoder = Decoder(content)
            model = decoder.decode(description["model"])
            if not decoder.is_finished:
                raise ValueError("it has more array bytes than it describes")
        except (MemoryError, ImportError):
            raise
        except zipfile.BadZipFile as error:
            raise ValueError(f"{name} is truncated, damaged, or not from fastml.save: {error}") from error
        except Exception as error:
            cause = error if type(error) is ValueError else f"it is malformed ({error!r})"
            raise ValueError(f"{name} cannot be loaded: {cause}") from error
    return model
