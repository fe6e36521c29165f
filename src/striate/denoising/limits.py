"""Upper limits on an estimated noise table, for the images in which the network would take signal for noise.

Each function takes and returns deviations of shape `(knots, bands, planes)`. Too low an estimate leaves some noise,
while too high a one destroys detail.
"""

import numpy as np

from striate.denoising.noise_network import KNOT_COUNT

_MIN_KNOT_SAMPLES = 30
_MAX_ROBUST_RATIO = 1.5
_MIN_PIXEL_FRACTION = 0.01
_MEDIAN_MAGNITUDE = 0.6745  # Of a standard normal variable.
_TEXTURE_CONTRASTS = (1.2, 2.5)
_TEXTURE_SPECTRUM_RATIOS = (1.5, 2.2)


def limit_to_median_detail(deviation: np.ndarray, details: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Keep each knot near the median magnitude of its pixels' fine details, which bright point sources cannot raise.

    `details` holds Haar coefficients of the second band, and `position` the intensity of each, in knots.
    """
    limited = deviation.copy()
    knots = np.rint(position)
    for knot in range(KNOT_COUNT):
        magnitudes = np.abs(details[knots == knot])
        if len(magnitudes) >= _MIN_KNOT_SAMPLES and np.count_nonzero(magnitudes) > 0.8 * len(magnitudes):
            limited[knot] *= min(
                1, _MAX_ROBUST_RATIO * np.median(magnitudes) / _MEDIAN_MAGNITUDE / deviation[knot, 1, 0]
            )
    return limited


def limit_extrapolation(deviation: np.ndarray, pixel_fraction: np.ndarray) -> np.ndarray:
    """Let noise grow no faster than photon noise above the brightest knot that has enough pixels to measure it."""
    last = np.flatnonzero(pixel_fraction >= _MIN_PIXEL_FRACTION)[-1]
    growth = (np.arange(last, KNOT_COUNT) + 1) / (last + 1)
    return np.concatenate([deviation[:last], np.minimum(deviation[last:], growth[:, None, None] * deviation[last])])


def limit_on_texture(deviation: np.ndarray, by_band: np.ndarray, relative_contrast: float) -> np.ndarray:
    """Reduce correlated noise to weak white noise in an image that is one uniform texture.

    Such an image has no plain area in which to tell the two apart. `by_band` is the deviation in each
    band, and `relative_contrast` is the deviation of the cells' means over that of the noise.
    """
    is_uniform = np.interp(relative_contrast, _TEXTURE_CONTRASTS, (1, 0))
    weight = is_uniform * np.interp(by_band[3] / by_band[0], _TEXTURE_SPECTRUM_RATIOS, (0, 1))
    return deviation ** (1 - weight) * (deviation[:, :1] / 2) ** weight
