"""Fit a small outer-product model, measure its bases and units, and write its report."""

import numpy as np

import striate

images = striate.sample_images()  # Or striate.read_images("photos/").
model = striate.ImageModel(striate.OuterProduct(n_bases=100, n_units=12, n_steps=400, random_state=0), patch_size=10)
model.fit(images)
striate.save(model, "model.npz")

gabors = striate.fit_gabors(model.basis_images_)
tuning = striate.probe(model.transform, size=model.patch_size)
print(f"{np.mean(gabors.r2 >= 0.7):.0%} of the bases are Gabors; the phase minimum is {tuning.phase_minimum:.2f}")

striate.model_page(striate.study_model(model, images)).save("report.html")
