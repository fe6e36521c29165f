"""What `striate denoise` prints and draws about the noise of one file."""

from pathlib import Path
from typing import TYPE_CHECKING

from striate.cli.figure_files import save_figure
from striate.cli.progress import print_status
from striate.exceptions import InvalidInputError

if TYPE_CHECKING:
    from striate.denoising.image import DenoisingResult
    from striate.denoising.noise_model import NoiseModel

_PLOT_SUFFIXES = (".png", ".pdf", ".svg")
_MAX_CHANNELS = 16
_MIN_PIXEL_FRACTION = 0.02


def check_plot_request(plot: Path, source: Path, target: Path, sigma: float | None) -> None:
    """Raise InvalidInputError unless `--plot` can be drawn for these arguments."""
    if plot.suffix.lower() not in _PLOT_SUFFIXES or plot.resolve() == target.resolve():
        raise InvalidInputError(f"--plot must be a {', '.join(_PLOT_SUFFIXES)} file other than the target, got {plot}.")
    if source.is_dir() or sigma is not None:
        raise InvalidInputError("--plot draws the estimated noise of one file; give a source file, and omit --sigma.")


def describe_noise(noise: "NoiseModel") -> str:
    """Return the deviation of one channel's noise, and its variation with intensity and with frequency."""
    if not noise.sigma:
        return "no noise"
    populated = noise.pixel_fraction >= _MIN_PIXEL_FRACTION
    by_intensity = (noise.sigma_by_intensity[populated] ** 2).mean(axis=1) ** 0.5
    by_band = (noise.sigma_by_band**2).mean(axis=1) ** 0.5
    return (
        f"noise {noise.sigma:.3g} (dark to bright {by_intensity[0]:.3g} to {by_intensity[-1]:.3g}; "
        f"fine to coarse {by_band[0]:.3g} to {by_band[-1]:.3g})"
    )


class NoiseSummary:
    """The noise models and the hot pixel count of the channels of one file."""

    def __init__(self, is_estimated: bool) -> None:
        self.is_estimated = is_estimated
        self.noise_models: list[NoiseModel] = []
        self.hot_pixel_count = 0

    def clear(self) -> None:
        """Start another file."""
        self.noise_models = []
        self.hot_pixel_count = 0

    def add_result(self, result: "DenoisingResult") -> None:
        """Add the channels of one array."""
        self.noise_models += result.noise_models if self.is_estimated else []
        self.hot_pixel_count += result.hot_pixel_count

    def print_lines(self, path: Path) -> None:
        """Print one line for each channel, and the number of hot pixels."""
        for index, noise in enumerate(self.noise_models):
            channel = f", channel {index}" if len(self.noise_models) > 1 else ""
            print_status(f"{path}{channel}: {describe_noise(noise)}")
        if self.noise_models or self.hot_pixel_count:
            print_status(f"{path}: {self.hot_pixel_count} hot pixel(s) removed")

    def save_plot(self, path: Path) -> None:
        """Draw one row for each of the first `_MAX_CHANNELS` channels."""
        from matplotlib.figure import Figure

        from striate.figures.noise import plot_noise_model

        noise_models = self.noise_models[:_MAX_CHANNELS]
        figure = Figure(figsize=(8, 3 * max(1, len(noise_models))), layout="constrained")
        for index, noise in enumerate(noise_models):
            axes = [figure.add_subplot(len(noise_models), 2, 2 * index + column) for column in (1, 2)]
            plot_noise_model(axes, noise)
            axes[0].set_title(f"channel {index}", loc="left", fontsize="medium")
        save_figure(figure, path)
        print(path)
