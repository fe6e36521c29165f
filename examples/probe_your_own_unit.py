"""Run `probe` on your own function of patches: a simple cell and a complex cell built from one pair of Gabors."""

import numpy as np

import striate

y, x = np.indices((16, 16)) - 7.5
quadrature_pair = np.exp(-(x**2 + y**2) / 18 + 2j * np.pi * 0.2 * x)


def compute_responses(patches: np.ndarray) -> np.ndarray:
    linear_response = np.tensordot(patches, quadrature_pair)
    return np.stack([np.maximum(linear_response.real, 0), np.abs(linear_response)], axis=1)


tuning = striate.probe(compute_responses, size=16)
for name, modulation, width in zip(("simple", "complex"), tuning.f1_f0, tuning.half_width, strict=True):
    print(f"{name} cell: F1/F0 {modulation:.1f}, half-width {width:.0f} degrees")
