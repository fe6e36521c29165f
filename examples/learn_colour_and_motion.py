"""Learn opponent bases from colour photographs, and moving bases from pans across grey ones."""

import matplotlib.pyplot as plt
import numpy as np

import striate

estimator = striate.SparseCoding(n_bases=100, n_steps=200, batch_size=500, random_state=0)
colour = striate.ImageModel(estimator, patch_size=8, color=True).fit(striate.sample_images(color=True))
bases = colour.basis_images_  # (100, 8, 8, 3)
chroma = bases.var(axis=3).mean(axis=(1, 2)) / bases.var(axis=(1, 2, 3))
print(f"{np.sum(chroma > 0.25)} of {len(bases)} bases are chromatic")

# Each clip moves one pixel a frame. To use your own videos, pass their paths to `fit`.
velocities = [(0, 1), (1, 0), (0, -1), (-1, 0)]
clips = [
    np.stack([np.roll(image[100:260, 150:310], np.multiply(velocity, time), axis=(0, 1)) for time in range(4)])
    for image in striate.sample_images()
    for velocity in velocities
]
motion = striate.ImageModel(estimator, patch_size=6, n_frames=4).fit(clips)
print(f"The maps of a clip have shape {motion.encode(clips[0], stride=8).shape}")


def tile_patches(grid: np.ndarray) -> np.ndarray:
    """Join patches of shape (rows, columns, size, size, 3), with values in [-1, 1], into one picture."""
    padded = np.pad(grid / 2 + 0.5, ((0, 0), (0, 0), (0, 1), (0, 1), (0, 0)), constant_values=1)
    return np.hstack(np.hstack(padded))


def scale_bases(bases: np.ndarray) -> np.ndarray:
    return np.array([basis / np.abs(basis).max() for basis in bases])


frames = np.repeat(scale_bases(motion.basis_images_[:20])[..., None], 3, axis=-1)
figure, (left, right) = plt.subplots(1, 2, figsize=(7, 3.9), width_ratios=(10, 8), layout="constrained")
left.imshow(tile_patches(scale_bases(bases[np.argsort(chroma)]).reshape(10, 10, 8, 8, 3)), interpolation="nearest")
left.set_title("Colour bases, sorted by chroma")
right.imshow(tile_patches(frames.reshape(10, 8, 6, 6, 3)), interpolation="nearest")
right.set_title("Two bases a row, four frames each")
for ax in (left, right):
    ax.set_axis_off()
figure.savefig("colour-and-video.png", dpi=100)
plt.close(figure)
