"""Polynomial curve fitting on noisy samples of sin(2 pi x): overfitting, weight decay and a Bayesian band.

python examples/curve_fitting.py [picture.png]
"""

import sys
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from fastml.linear_model import BayesianLinearRegression, PolynomialRegression
from fastml.plot import plot_band

NOISE = 0.3
GRID = np.linspace(0, 1, 300)[:, None]
Sample = tuple[NDArray[Any], NDArray[Any]]


def sample(x: NDArray[Any], rng: np.random.Generator) -> Sample:
    return x[:, None], np.sin(2 * np.pi * x) + rng.normal(0, NOISE, len(x))


def draw_data(axes: Any, title: str, data: Sample) -> None:
    axes.plot(GRID, np.sin(2 * np.pi * GRID), color="tab:green", label="sin(2πx)")
    axes.scatter(*data, facecolor="none", edgecolor="tab:blue", label="training points", zorder=3)
    axes.set(title=title, xlabel="x", xlim=(-0.05, 1.05), ylim=(-1.8, 1.8))


def draw_fit(axes: Any, title: str, data: Sample, fitted: NDArray[Any]) -> None:
    draw_data(axes, title, data)
    axes.plot(GRID, fitted, color="tab:red", label="fit")


def draw_errors(axes: Any, label: str, models: dict[int, Any], train: Sample, test: Sample) -> None:
    fitted = [model.fit(*train) for model in models.values()]
    for name, (X, y) in {"training": train, "test": test}.items():
        axes.plot(
            list(models), [np.mean((m.predict(X) - y) ** 2) ** 0.5 for m in fitted], "o-", ms=3, label=name
        )
    axes.set(title=f"RMS error against {label}", xlabel=label, ylim=(-0.02, 1))
    axes.legend()


def draw_band(axes: Any, data: Sample) -> None:
    model = BayesianLinearRegression(prior_covariance=2000.0, noise_variance=NOISE**2, fit_intercept=False)
    curve = make_pipeline(PolynomialFeatures(9), model).fit(*data)
    plot_band(curve, GRID, levels=0.68, color="tab:red", ax=axes)
    draw_data(axes, "Bayesian, degree 9, with 68% band", data)


def decayed(log_alpha: int) -> PolynomialRegression:
    return PolynomialRegression(9, alpha=np.exp(log_alpha), penalize_intercept=True)


def main() -> None:
    rng = np.random.default_rng(3)
    train, test = sample(np.linspace(0, 1, 10), rng), sample(rng.random(1000), rng)
    figure, (top, bottom) = plt.subplots(2, 4, figsize=(15, 7), layout="constrained")
    for axes, (degree, verdict) in zip(top, {1: "underfits", 3: "fits", 9: "overfits"}.items(), strict=False):
        draw_fit(
            axes, f"Degree {degree} {verdict}", train, PolynomialRegression(degree).fit(*train).predict(GRID)
        )
    top[0].legend()
    draw_errors(top[3], "degree", {m: PolynomialRegression(m) for m in range(10)}, train, test)
    for axes, log_alpha in zip(bottom, (-10, 0), strict=False):
        draw_fit(axes, f"Degree 9, ln λ = {log_alpha}", train, decayed(log_alpha).fit(*train).predict(GRID))
    draw_band(bottom[2], train)
    draw_errors(bottom[3], "ln λ", {k: decayed(k) for k in range(-38, 1, 2)}, train, test)
    if len(sys.argv) > 1:
        figure.savefig(sys.argv[1])
    else:
        plt.show()


if __name__ == "__main__":
    main()
