"""The ways in which users hold an array."""

import numpy as np
import pandas as pd
import polars as pl


def names(X):
    return [f"x{j}" for j in range(X.shape[1])]


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


LAYOUTS = {
    "list": np.ndarray.tolist,
    "column-major": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "unaligned and read-only": unaligned,
    "pandas": lambda a: pd.DataFrame(a, columns=names(a)) if a.ndim == 2 else pd.Series(a),
    "polars": lambda a: pl.DataFrame(a, names(a), orient="row") if a.ndim == 2 else pl.Series(a),
}
