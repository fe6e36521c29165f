"""The record that describes an image's noise."""

from dataclasses import dataclass

import numpy as np

from striate._records import Record
from striate.denoising.network import BAND_COUNT
from striate.denoising.noise_network import KNOT_COUNT

_BAND_SHARES = np.array([16, 32, 12, 3, 1]) / 64  # Of the Haar coefficients. The last band extends to zero frequency.


@dataclass(frozen=True, eq=False, repr=False)
class NoiseModel(Record):
    """The standard deviation of noise by intensity, frequency band and colour plane, in the image's own units.

    `estimate_noise` returns one, and `denoise` accepts it as `sigma`. An image with independent channels adds one
    leading axis to each attribute for each channel axis.

    Attributes
    ----------
    deviation : ndarray of shape (..., 8, 5, n_planes)
        The deviation of an orthonormal Haar coefficient at each intensity and in each band. The bands are the finest
        diagonal details, the other finest details, and three coarser octaves. The planes are grey, or luminance,
        red-blue and green-magenta. For white noise every entry is the deviation of a pixel.
    intensity : ndarray of shape (..., 8)
        The local mean of the pixels that each row of `deviation` applies to.
    pixel_fraction : ndarray of shape (..., 8)
        The fraction of the image near each intensity. A row with a fraction near zero is an extrapolation.

    Examples
    --------
    >>> import numpy as np
    >>> import striate
    >>> noise = striate.estimate_noise(np.random.default_rng(0).normal(100, 10, (128, 128)))
    >>> noise.deviation.shape, round(noise.sigma)
    ((8, 5, 1), 10)
    """

    deviation: np.ndarray
    intensity: np.ndarray
    pixel_fraction: np.ndarray

    @property
    def sigma_by_intensity(self) -> np.ndarray:
        """The deviation of a pixel at each intensity, of shape `(..., 8, n_planes)`."""
        return np.hypot.reduce(np.sqrt(_BAND_SHARES)[:, None] * self.deviation, axis=-2)

    @property
    def sigma_by_band(self) -> np.ndarray:
        """The deviation in each band over the whole image, of shape `(..., 5, n_planes)`."""
        return np.hypot.reduce(np.sqrt(self.pixel_fraction)[..., None, None] * self.deviation, axis=-3)

    @property
    def sigma(self) -> float | np.ndarray:
        """The root mean square of the noise over the whole image: a float, or an array with one for each channel."""
        sigma = np.hypot.reduce(np.sqrt(_BAND_SHARES)[:, None] * self.sigma_by_band, axis=-2)
        sigma = np.hypot.reduce(sigma, axis=-1) / np.sqrt(sigma.shape[-1])
        return sigma if sigma.ndim else float(sigma)

    def to_table(self) -> dict[str, np.ndarray]:
        """Convert the model to columns, with a row for each entry of `deviation`.

        Returns
        -------
        dict of str to ndarray
            "channel" (an index over all the channel axes), "plane", "band", "intensity", "pixel_fraction" and
            "deviation".
        """
        shape = (self.intensity.size // KNOT_COUNT, *self.deviation.shape[-3:])
        channel, knot, band, plane = np.indices(shape).reshape(4, -1)
        by_knot = {"intensity": self.intensity, "pixel_fraction": self.pixel_fraction}
        columns = {name: values.reshape(shape[:2])[channel, knot] for name, values in by_knot.items()}
        return {"channel": channel, "plane": plane, "band": band, **columns, "deviation": self.deviation.flatten()}

    def __repr__(self) -> str:
        return f"NoiseModel(sigma={np.array2string(np.array(self.sigma), precision=3)}, shape={self.deviation.shape})"


def compute_knot_intensities(low: float, high: float) -> np.ndarray:
    """Return the intensity of each knot: the inverse of `locate_knots`."""
    return low + (high - low) * np.linspace(0, 1, KNOT_COUNT) ** 2


def create_white_noise_model(levels: np.ndarray, low: float = 0.0, high: float = 1.0) -> NoiseModel:
    """Return the model of white noise with deviation `levels[p]` in plane p, for intensities from `low` to `high`."""
    deviation = np.tile(levels, (KNOT_COUNT, BAND_COUNT, 1))
    return NoiseModel(deviation, compute_knot_intensities(low, high), np.full(KNOT_COUNT, 1 / KNOT_COUNT))
