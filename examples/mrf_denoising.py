"""Denoises two images with Markov random fields, and saves the results as mrf_denoising.png."""

import matplotlib.pyplot as plt
import numpy as np

from fastml.graphical import MarkovRandomField

rng = np.random.default_rng(0)
y, x = np.mgrid[-1:1:300j, -1:1:300j]
radius, angle = np.hypot(x, y), np.arctan2(y, x)
flower = radius < 0.68 + 0.22 * np.cos(7 * angle)

# Black and white, with a fifth of the pixels flipped. An energy is minus a log-likelihood.
binary = (flower & (radius > 0.2)).astype(int)
flipped = binary ^ (rng.random(binary.shape) < 0.2)
unary = -np.log(np.where(flipped[..., None] == [0, 1], 0.8, 0.2))
two_labels = MarkovRandomField.grid(unary, pairwise=1.0)

# Six grey levels under Gaussian noise. Truncating the pairwise energy keeps the edges sharp.
levels, noise = np.arange(6), 0.8
grey = np.where(flower, 5 - (radius < 0.4) - 2 * (radius < 0.2), (x + y > 0.4) + 2 * (x + y < -0.9))
noisy = grey + rng.normal(0, noise, grey.shape)
unary = (noisy[..., None] - levels) ** 2 / (2 * noise**2)
six_labels = MarkovRandomField.grid(unary, pairwise=np.minimum(abs(levels[:, None] - levels), 2))

figure, rows = plt.subplots(2, 4, figsize=(12, 6.6), layout="constrained")
for axes, truth, seen, field in zip(
    rows, (binary, grey), (flipped, noisy), (two_labels, six_labels), strict=True
):
    images = {
        "Original": truth,
        "Noisy": seen,
        "Graph cuts": field.graph_cut(),
        "Belief propagation": field.loopy_marginals(tol=0.01).argmax(axis=-1),
    }
    for ax, (title, image) in zip(axes, images.items(), strict=True):
        wrong = np.mean(image.round().clip(0, truth.max()) != truth)
        caption = title if image is truth else f"{title}: {wrong:.1%} wrong"
        ax.imshow(image, cmap="gray", vmin=0, vmax=truth.max())
        ax.set(title=caption, xticks=[], yticks=[])
        print(caption)
figure.savefig("mrf_denoising.png")
