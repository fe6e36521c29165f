"""Encode a photograph with a pretrained model, and draw the energy of four of its units."""

import numpy as np
from matplotlib.figure import Figure

import striate

model = striate.load_pretrained("outer-product")
image = striate.sample_images()[2]
maps = model.encode(image, stride=4, layer="energy")
print(f"{maps.shape[2]} maps of {maps.shape[0]}×{maps.shape[1]} responses")

# For each of four orientations, show the unit whose strongest basis is nearest to it.
bases = model.basis_images_[model.estimator_.pooling_.argmax(axis=1)]
orientations = striate.measure_spectra(bases).orientation
units = [np.cos(2 * (orientations - angle)).argmax() for angle in np.arange(4) * np.pi / 4]
figure = Figure(figsize=(8, 2.7), layout="constrained")
axes = figure.subplots(2, 5, height_ratios=[1, 2.5])
axes[1, 0].imshow(image, cmap="gray")
for unit, (basis_axes, map_axes) in zip(units, axes.T[1:], strict=True):
    basis = bases[unit]
    basis_axes.imshow(basis, cmap="gray", vmin=-abs(basis).max(), vmax=abs(basis).max())
    map_axes.imshow(maps[..., unit], cmap="magma")
for ax in axes.flat:
    ax.set_axis_off()
figure.savefig("pretrained.png", dpi=100)
