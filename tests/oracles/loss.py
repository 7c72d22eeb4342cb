"""Each loss by its definition, in extended precision. Derivatives are taken numerically."""

import numpy as np


def row_losses(name, y, raw, parameter=None):
    """raw is (outputs, rows)."""
    y, raw = np.asarray(y, np.longdouble), np.asarray(raw, np.longdouble)
    r, miss = raw[0], y - raw[0]
    return {
        "squared": lambda: miss**2 / 2,
        "absolute": lambda: abs(miss),
        "pinball": lambda: np.where(miss >= 0, parameter * miss, (parameter - 1) * miss),
        "huber": lambda: np.where(
            abs(miss) <= parameter, miss**2 / 2, parameter * (abs(miss) - parameter / 2)
        ),
        "poisson": lambda: np.exp(r) - y * r,
        "gamma": lambda: r + y * np.exp(-r),
        "logistic": lambda: np.log1p(np.exp(np.where(y == 1, -r, r))),
        "exponential": lambda: np.exp(np.where(y == 1, -r, r)),
        "multinomial": lambda: np.log(np.exp(raw).sum(axis=0)) - raw[y.astype(int), np.arange(len(y))],
    }[name]()


def row_derivatives(name, y, raw, parameter=None, step=1e-5):
    """(outputs, rows, 2): central differences of the first and second order."""
    raw = np.asarray(raw, np.longdouble)
    here, derivatives = row_losses(name, y, raw, parameter), []
    for nudge in step * np.eye(len(raw))[:, :, None]:
        up, down = row_losses(name, y, raw + nudge, parameter), row_losses(name, y, raw - nudge, parameter)
        derivatives.append(np.c_[(up - down) / (2 * step), (up - 2 * here + down) / step**2])
    return np.array(derivatives, float)
