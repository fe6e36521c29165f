"""Measure colour filters stored as a convolutional network stores them, and a filter that detects motion."""

import numpy as np

import striate

t, y, x = np.mgrid[-4:5, -5:6, -5:6]
drifting_gabor = np.exp(-(x**2 + y**2 + 2 * t**2) / 14) * np.sin(2 * np.pi * 0.2 * (x - t))

colors = np.array([[1, 1, 1], [1, -1, 0], [-1, -1, 2]])
weights = colors[:, :, None, None] * drifting_gabor[4]  # (n_filters, 3, 11, 11), like Conv2d.weight
study = striate.study_model(weights)
striate.model_page(study).save("filters.html")
print(study.color["units"].classes.tolist())

motion = striate.probe_motion(lambda clips: np.tensordot(clips, drifting_gabor, 3), size=11, n_frames=9)
print(f"direction index {motion.direction_index[0]:.1f}, speed {motion.preferred_speed[0]:.1f} pixels per frame")
