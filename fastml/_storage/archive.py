"""The container: an uncompressed ZIP file of a JSON description and the bytes of the arrays."""

import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array

DESCRIPTION, ARRAYS = "model.json", "arrays.bin"
ALIGNMENT = 64  # of each array's start
BYTES_PER_CHARACTER = 40  # that parsed JSON can take
CHUNK = 1 << 18


def padded(n_bytes: int) -> int:
    return -(-n_bytes // ALIGNMENT) * ALIGNMENT


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `path` only once it is whole and on disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file, so it cannot be replaced by a model file.")
    draft = target.with_name(f".{secrets.token_hex(8)}.fastml-draft")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write(file: IO[bytes], description: dict[str, Any], arrays: list[Array]) -> None:
    """`arrays` are flat and contiguous. No date is written, so equal models give equal files."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(
            zipfile.ZipInfo(DESCRIPTION), json.dumps(description, separators=(",", ":"), check_circular=False)
        )
        with archive.open(zipfile.ZipInfo(ARRAYS), "w", force_zip64=True) as member:
            gathered = bytearray()
            for array in arrays:
                if array.nbytes < CHUNK // 8:
                    gathered += array.tobytes()
                else:
                    member.write(gathered)
                    member.write(array.view(np.uint8).data)
                    gathered.clear()
                gathered += bytes(padded(array.nbytes) - array.nbytes)
            member.write(gathered)


def check_members(archive: zipfile.ZipFile, file_size: int) -> None:
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("its contents are compressed, so their size cannot be known before they are read")
    if (claimed := sum(member.file_size for member in members)) > file_size:
        raise ValueError(f"it claims {claimed:,} bytes of contents, but has {file_size:,}")


def read(file: IO[bytes]) -> tuple[Any, Array]:
    """The description, and the bytes of all arrays. Both have passed their checksums."""
    with zipfile.ZipFile(file) as archive:
        check_members(archive, file.seek(0, os.SEEK_END))
        if archive.namelist() != [DESCRIPTION, ARRAYS]:
            raise ValueError("it is a ZIP file with other contents")
        n_characters, n_bytes = (member.file_size for member in archive.infolist())
        require_memory(BYTES_PER_CHARACTER * n_characters + n_bytes, "The model in this file")
        description, memory = json.loads(archive.read(DESCRIPTION)), np.empty(n_bytes + ALIGNMENT, np.uint8)
        content = memory[-memory.ctypes.data % ALIGNMENT :][:n_bytes]
        with archive.open(ARRAYS) as member:
            for start in range(0, n_bytes, CHUNK):
                content[start : start + CHUNK] = np.frombuffer(member.read(CHUNK), np.uint8)
    return description, content
