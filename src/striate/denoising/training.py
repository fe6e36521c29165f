"""The denoiser's source of clean tiles, and its stage on the shared training loop."""

import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from striate.denoising.initialization import PLANE_COUNTS
from striate.denoising.network import select_weights
from striate.exceptions import InvalidInputError
from striate.images.datasets import as_images, get_image_name
from striate.images.grey import to_color
from striate.runtime.devices import to_device
from striate.runtime.threads import parallel_map
from striate.training import BatchSource, State, Step, TrainingStage

MIN_IMAGE_SIDE = 64
_TILE_SIDE = 320
_MAX_TILE_COUNT = 1024  # 630 MB.
_WARM_UP_STEPS = 100


def _cut_tiles(image: np.ndarray, max_count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return up to `max_count` tiles of an RGB image, `(3, side, side)` in [0, 1]. A small image is mirrored."""
    low = image.min()
    span = image.max() - low
    if min(image.shape[:2]) < MIN_IMAGE_SIDE or not span:
        return []
    image = np.pad(image, [(0, max(0, _TILE_SIDE - side)) for side in image.shape[:2]] + [(0, 0)], "reflect")
    tops, lefts = (
        np.linspace(0, side - _TILE_SIDE, round(side / _TILE_SIDE + 0.25), dtype=int) for side in image.shape[:2]
    )
    corners = rng.permutation([(top, left) for top in tops for left in lefts])[:max_count]
    crops = (image[top : top + _TILE_SIDE, left : left + _TILE_SIDE] for top, left in corners)
    return [((crop - low) / span).transpose(2, 0, 1).astype(np.float16, order="C") for crop in crops]


class TileSource(BatchSource):
    """Tiles of clean images, by the network that learns from them. The colour network sees no grey image."""

    device = None  # A shard is only a seed. Each network draws its crops on the device, in a graph of its own.
    is_capturable = False

    def __init__(self, images: Any) -> None:
        images = as_images(images, color=True)
        max_count = max(1, _MAX_TILE_COUNT // len(images))

        def read_tiles(index: int) -> list[np.ndarray]:
            image = to_color(np.asarray(images[index]), get_image_name(images, index))
            return _cut_tiles(image, max_count, np.random.default_rng(index))

        indices = np.linspace(0, len(images) - 1, min(len(images), _MAX_TILE_COUNT), dtype=int).tolist()
        tiles = [tile for image_tiles in parallel_map(read_tiles, indices) for tile in image_tiles]
        if not tiles:
            raise InvalidInputError(
                f"Every image is constant or smaller than {MIN_IMAGE_SIDE}×{MIN_IMAGE_SIDE} pixels "
                f"({get_image_name(images, 0)} is the first); add larger images."
            )
        self.tiles = {"grey": np.stack(tiles)}
        is_colour = np.array([(tile[1:] != tile[:1]).any() for tile in tiles])
        if is_colour.any():
            self.tiles["colour"] = self.tiles["grey"] if is_colour.all() else self.tiles["grey"][is_colour]

    @cached_property
    def digest(self) -> int:
        return zlib.crc32(self.tiles["grey"].data)

    def split_batch(self, stage: TrainingStage) -> list[slice]:
        """Return one shard of one row: the stage reports means, and draws its own crops on the device."""
        return [slice(0, 1)]

    def prefetch(self, step: Step) -> None:
        """Do nothing, since the tiles are in memory."""

    def draw_shard(self, step: Step, shard: int, rows: slice) -> int:
        """Return the seed of the step's batch."""
        return int(step.create_rng(0).integers(2**62))


@dataclass(frozen=True, kw_only=True)
class DenoisingStage(TrainingStage):
    """Trains each network that has tiles. The networks run side by side: on CPU threads, or on CUDA streams."""

    updates_in_place = True
    tiles: dict[str, np.ndarray]
    crop_size: int
    device: Any
    learners: dict[str, Any] = field(default_factory=dict)

    def prepare(self, state: State, step: Step) -> dict[str, Any]:
        """Return the learner of each network, which is created at the first step of a call."""
        from striate.denoising.learner import NetworkLearner

        for network in self.tiles.keys() - self.learners.keys():
            tiles = to_device(self.tiles[network], self.device)
            weights = select_weights(state, network)
            self.learners[network] = NetworkLearner(
                weights, tiles, PLANE_COUNTS[network], self.batch_size, self.crop_size
            )
        return self.learners

    def compute_statistics(self, shared: dict[str, Any], batch: int, step: Step, shard: int) -> State:
        """Step each network on the batch of seed `batch`, and return its two losses."""
        rate = step.learning_rate * min(1, (step.index + 1) / min(_WARM_UP_STEPS, step.stage_length / 4))
        if next(iter(shared.values())).tiles.is_cuda:
            for learner in shared.values():
                learner.start_step(batch, rate)
        else:
            parallel_map(lambda learner: learner.start_step(batch, rate), shared.values())
        return {network: shared[network].collect_losses() for network in self.tiles}

    def update(self, state: State, shared: dict[str, Any], means: State, step: Step) -> tuple[State, dict[str, Any]]:
        """Return the live state, and the mean denoising loss with each network's two losses."""
        metrics = {"objective": sum(losses[0] for losses in means.values()) / len(means)}
        for network, losses in means.items():
            state = state | {f"{network}/{name}": array for name, array in shared[network].state.items()}
            metrics |= {f"{network}_denoising": losses[0], f"{network}_estimation": losses[1]}
        return state, metrics
