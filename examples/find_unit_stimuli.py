"""Draw the optimal stimulus and the best natural patches of some units of the pretrained outer-product model."""

import numpy as np

import striate

model = striate.load_pretrained("outer-product")
optimal = striate.find_optimal_stimuli(model)
best = striate.find_best_patches(model, model.sample_patches(striate.sample_images(), 5000, random_state=0), n_best=7)

natural = best.patches - best.patches.mean(axis=(2, 3), keepdims=True)
rows = np.hstack([optimal.stimuli[:, None], natural])[:12]
ax = striate.figures.plot_patches(rows.swapaxes(0, 1).reshape(-1, *model.patch_shape), columns=len(rows))
ax.figure.savefig("unit-stimuli.png", dpi=150, bbox_inches="tight")
ratio = optimal.responses[0] / best.responses[0, 0]
print(f"The optimal stimulus drives unit 0 {ratio:.1f} times as much as its best natural patch.")
