"""Zoomed copies of the training images, which make a classifier tolerate a change of scale."""

import math
from dataclasses import dataclass

import numpy as np

from striate.texture.planes import crop_planes, rotate_plane, zoom_plane

_MAX_VIEWS_PER_CLASS = 20  # Of each kind: enlarged, reduced or rotated.
_MAX_VIEWS_PER_IMAGE = 2
_ZOOM_EXPONENTS = (0.6, 1.1)  # The range of log(zoom) / log(max_zoom), for enlarged and for reduced views.
_SIDES = (64, 160)  # The range of the side of a view, in pixels.


@dataclass(frozen=True)
class View:
    """A zoomed or rotated square of one training image.

    Attributes
    ----------
    source : int
        The index of the image.
    zoom : float
    side : float
        The requested side after zooming, in pixels. A small image gives a smaller view.
    position : (float, float)
        The top and left of the square, as fractions of their possible ranges.
    degrees : float
        The rotation.
    """

    source: int
    zoom: float
    side: float
    position: tuple[float, float]
    degrees: float

    def render_planes(self, planes: np.ndarray, min_side: int) -> np.ndarray:
        """Cut this view from the planes of its image. Zoom and rotation are limited so as to leave `min_side`."""
        _, height, width = planes.shape
        # The corners of a rotated square are empty, so a larger square is rotated and its centre is kept.
        margin = abs(math.cos(math.radians(self.degrees))) + abs(math.sin(math.radians(self.degrees)))
        side = min(math.ceil(max(self.side / self.zoom, min_side) * margin) + 2, height, width)
        top = round(self.position[0] * (height - side))
        left = round(self.position[1] * (width - side))
        square = crop_planes(planes, top, left, side)
        if self.degrees and (inner_side := int(side / margin) - 2) >= min_side:
            offset = (side - inner_side) // 2
            rotated = np.array([rotate_plane(plane, self.degrees) for plane in square])
            square = crop_planes(rotated, offset, offset, inner_side)
        zoom = max(self.zoom, min(1, min_side / square.shape[1]))
        zoomed = np.array([zoom_plane(plane, zoom) for plane in square])
        return crop_planes(zoomed, 0, 0, zoomed.shape[1])


def draw_views(targets: np.ndarray, max_zoom: float, rotate: bool, rng: np.random.Generator) -> list[View]:
    """Draw a bounded number of views for each class, alternately enlarged and reduced.

    With `rotate`, every third view is rotated instead, which exposes the classifier to the blur of interpolation.
    """
    zoom_signs = (1, -1, 0) if rotate else (1, -1)
    views = []
    for target in np.unique(targets):
        members = rng.permutation(np.flatnonzero(targets == target))
        view_count = len(zoom_signs) * min(_MAX_VIEWS_PER_CLASS, _MAX_VIEWS_PER_IMAGE * len(members))
        for index in range(view_count):
            sign = zoom_signs[index % len(zoom_signs)]
            views.append(
                View(
                    source=int(members[index * len(members) // view_count]),
                    zoom=max_zoom ** (sign * rng.uniform(*_ZOOM_EXPONENTS)),
                    side=math.exp(rng.uniform(*np.log(_SIDES))),
                    position=(rng.random(), rng.random()),
                    degrees=0.0 if sign else rng.uniform(0, 90),
                )
            )
    return views
