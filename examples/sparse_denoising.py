"""Removes noise from a picture with a dictionary that is learnt from its own noisy patches."""

import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastml.decomposition import MiniBatchDictionaryLearning

SIZE, PATCH, GRID, NOISE = 256, 8, 10, 0.12

y, x = np.mgrid[0 : 1 : SIZE * 1j, 0 : 1 : SIZE * 1j]
clean = 0.25 + 0.4 * y
clean = np.where(np.hypot(x - 0.3, y - 0.3) < 0.22, 0.5 + 0.35 * np.sin(130 * (x + y)), clean)
clean = np.where((abs(x - 0.72) < 0.2) & (abs(y - 0.7) < 0.2), 0.5 + 0.35 * np.sin(150 * x), clean)
clean = np.where(abs(x - 0.76) + abs(y - 0.24) < 0.17, 0.9, clean)
clean = np.where(abs(np.hypot(x - 0.25, y - 0.76) - 0.13) < 0.035, 0.1, clean)
noisy = clean + np.random.default_rng(0).normal(0, NOISE, clean.shape)

patches = sliding_window_view(noisy, (PATCH, PATCH)).reshape(-1, PATCH**2)
brightness = patches.mean(axis=1, keepdims=True)
model = MiniBatchDictionaryLearning(GRID**2, alpha=3.5 * NOISE, transform_n_nonzero_coefs=3, random_state=0)
codes = model.fit(patches - brightness).transform(patches - brightness)
codes[abs(codes) < 3.5 * NOISE] = 0  # noise alone rarely gets this far

# Each pixel becomes the mean of the rebuilt patches that cover it.
span = SIZE - PATCH + 1
rebuilt = (model.inverse_transform(codes) + brightness).reshape(span, span, PATCH, PATCH)
total, cover = np.zeros((2, SIZE, SIZE))
for row, column in np.ndindex(PATCH, PATCH):
    total[row : row + span, column : column + span] += rebuilt[:, :, row, column]
    cover[row : row + span, column : column + span] += 1

figure, axes = plt.subplots(1, 4, figsize=(14, 3.9), layout="constrained")
for axis, (title, picture) in zip(
    axes, {"Clean": clean, "Noisy": noisy, "Denoised": total / cover}.items(), strict=False
):
    error = np.sqrt(np.mean((picture - clean) ** 2))
    axis.imshow(picture, cmap="gray", vmin=0, vmax=1)
    axis.set_title(f"{title}: RMS error {error:.3f}" if error else title)
tiles = np.pad(
    model.components_.reshape(GRID, GRID, PATCH, PATCH),
    [(0, 0), (0, 0), (0, 1), (0, 1)],
    constant_values=np.nan,
)
axes[3].imshow(np.block([list(row) for row in tiles]), cmap="gray")
axes[3].set_title("The learnt atoms")
for axis in axes:
    axis.axis("off")
plt.show()
