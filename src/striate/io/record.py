"""The image record: a stored array and everything that gives its values a meaning."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from striate.io.axes import PLANE_AXES

Photometric = Literal["minisblack", "miniswhite", "rgb", "palette", "cmyk"]
ExtraSample = Literal["data", "premultiplied", "straight"]
"""A sample after the grey or colour samples: another measurement, or one of the two kinds of alpha."""

COLOR_SAMPLE_COUNTS = {"minisblack": 1, "miniswhite": 1, "palette": 1, "rgb": 3, "cmyk": 4}


@dataclass(frozen=True)
class ImageMetadata:
    """The metadata that can be carried into another format. A copy in the same format keeps everything else too."""

    exif: bytes | None = None
    """A TIFF structure, without the `Exif` prefix of JPEG."""
    icc_profile: bytes | None = None
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None


@dataclass(frozen=True)
class RecordHeader:
    """What a file's header says of one record. Reading it decodes no pixels."""

    shape: tuple[int, ...]
    axes: str
    dtype: np.dtype
    images_per_plane: int = 1
    """More than 1 if the samples of a grey plane are separate measurements."""

    @property
    def plane_count(self) -> int:
        """The number of positions along the axes other than Y, X and S."""
        return math.prod(length for length, axis in zip(self.shape, self.axes, strict=True) if axis not in PLANE_AXES)


@dataclass(frozen=True, eq=False)
class ImageRecord:
    """One image, stack or hyperstack of a file, as stored: not scaled, inverted, rotated or colour-mapped."""

    pixels: np.ndarray
    axes: str
    """One of tifffile's letters for each axis of `pixels`."""
    photometric: Photometric = "minisblack"
    extra_samples: tuple[ExtraSample, ...] = ()
    max_value: int | None = None
    """The largest valid value if it is below the limit of the dtype: 4095 for 12 bits, or a PNM file's maxval."""
    palette: np.ndarray | None = None
    """The RGB or RGBA colour of each value, shape (n, 3 or 4), if `photometric` is "palette"."""
    palette_is_lookup_table: bool = False
    """True if the file declares that its values are intensities and the palette only displays them."""
    nodata: float | None = None
    """The value of samples that hold no measurement."""
    transparent_color: tuple[int, ...] | None = None
    """The samples of pixels that are fully transparent."""
    orientation: int = 1
    """The EXIF orientation, 1 to 8."""
    metadata: ImageMetadata = field(default_factory=ImageMetadata)
    has_stored_axes: bool = True
    """False for a bare array, whose axes were inferred or given by the user."""

    @classmethod
    def from_array(cls, pixels: np.ndarray, axes: str | None = None) -> Self:
        """Build a record whose S axis is grey, grey and alpha, RGB or RGBA. The default axes are YX or YXS."""
        axes = axes or PLANE_AXES[: pixels.ndim]
        sample_count = pixels.shape[axes.index("S")] if "S" in axes else 1
        extra_samples: tuple[ExtraSample, ...] = ("straight",) if sample_count in (2, 4) else ()
        return cls(pixels, axes, "rgb" if sample_count > 2 else "minisblack", extra_samples)

    @property
    def header(self) -> RecordHeader:
        """The shape, axes and dtype."""
        return RecordHeader(self.pixels.shape, self.axes, self.pixels.dtype, len(self.image_samples))

    @property
    def color_sample_count(self) -> int:
        """The number of samples before the extra ones."""
        return COLOR_SAMPLE_COUNTS[self.photometric]

    @property
    def sample_count(self) -> int:
        """The length of the S axis, or 1 without one."""
        return self.color_sample_count + len(self.extra_samples)

    @property
    def data_samples(self) -> list[int]:
        """The indices along S of the extra samples that are not alpha."""
        return [index for index, kind in enumerate(self.extra_samples, self.color_sample_count) if kind == "data"]

    @property
    def alpha_sample(self) -> int | None:
        """The index along S of the first alpha sample."""
        kinds = enumerate(self.extra_samples, self.color_sample_count)
        return next((index for index, kind in kinds if kind != "data"), None)

    @property
    def image_samples(self) -> list[int]:
        """The index along S at which each image of a plane starts: one for colour, one a measurement for grey."""
        return [0, *self.data_samples] if self.photometric in ("minisblack", "miniswhite") else [0]

    @property
    def value_range(self) -> tuple[int, int] | None:
        """The smallest and largest valid value, or None for floats."""
        if self.pixels.dtype.kind == "f":
            return None
        if self.pixels.dtype.kind == "b":
            return 0, 1
        limits = np.iinfo(self.pixels.dtype)
        return limits.min, self.max_value or limits.max

    def compute_mask(self) -> np.ndarray | None:
        """Return an array that is True at valid samples, or None if the file declares no invalid value."""
        if self.nodata is not None:
            if math.isnan(self.nodata):
                return ~np.isnan(self.pixels)
            with np.errstate(over="ignore"):
                return self.pixels != self.nodata
        if self.transparent_color is None:
            return None
        if "S" not in self.axes:
            return self.pixels != self.transparent_color[0]
        axis = self.axes.index("S")
        is_opaque = (np.moveaxis(self.pixels, axis, -1) != self.transparent_color).any(axis=-1)
        return np.broadcast_to(np.expand_dims(is_opaque, axis), self.pixels.shape)

    def transpose(self, last_axes: str = PLANE_AXES) -> Self:
        """Return a view that ends with those of `last_axes` that exist. The other axes keep their order."""
        order = sorted(range(len(self.axes)), key=lambda index: last_axes.find(self.axes[index]))
        return replace(self, pixels=self.pixels.transpose(order), axes="".join(self.axes[index] for index in order))

    def select_plane(self, index: int) -> Self:
        """Return a view of plane `index`, counted in C order, with axes YX or YXS."""
        if self.axes == PLANE_AXES[: 2 + (self.sample_count > 1)]:
            return self
        record = self.transpose()
        leading_count = record.axes.index("Y")
        position = np.unravel_index(index, record.pixels.shape[:leading_count]) if leading_count else ()
        pixels = record.pixels[position]
        pixels = pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels
        return replace(self, pixels=pixels, axes=PLANE_AXES[: pixels.ndim])
