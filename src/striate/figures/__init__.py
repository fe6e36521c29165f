"""Plot functions. Each takes its axes first and returns them; pass None or omit them to get a new figure.

Qi & Hu's figures 1 to 6 are `plot_first_layer`, `plot_filter_histograms`, `plot_pooling_unit`, `plot_tuning`,
`plot_regions` and `plot_eigenfeatures`.
"""

from striate.figures.coding import (
    plot_component,
    plot_couplings,
    plot_dependence,
    plot_posterior,
    plot_scales,
    plot_sparsity,
)
from striate.figures.color_and_motion import plot_color_tuning, plot_motion_tuning
from striate.figures.filters import (
    plot_filter_histograms,
    plot_first_layer,
    plot_frequency_plane,
    plot_histogram,
    plot_needles,
    plot_patches,
)
from striate.figures.noise import plot_noise_model
from striate.figures.regions import plot_regions
from striate.figures.segmentation import plot_segmentation
from striate.figures.training import plot_history
from striate.figures.units import plot_curve, plot_eigenfeatures, plot_pooling_unit, plot_tuning, plot_tuning_comparison
from striate.figures.v1_score import plot_v1_properties, plot_v1_scores

__all__ = [
    "plot_color_tuning",
    "plot_component",
    "plot_couplings",
    "plot_curve",
    "plot_dependence",
    "plot_eigenfeatures",
    "plot_filter_histograms",
    "plot_first_layer",
    "plot_frequency_plane",
    "plot_histogram",
    "plot_history",
    "plot_motion_tuning",
    "plot_needles",
    "plot_noise_model",
    "plot_patches",
    "plot_pooling_unit",
    "plot_posterior",
    "plot_regions",
    "plot_scales",
    "plot_segmentation",
    "plot_sparsity",
    "plot_tuning",
    "plot_tuning_comparison",
    "plot_v1_properties",
    "plot_v1_scores",
]
