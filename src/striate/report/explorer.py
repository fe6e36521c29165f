"""The data of the page's interactive unit explorer, which `templates/explorer.js` draws."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from striate.evaluation.color_and_motion import UNITS
from striate.evaluation.response_model import LinearUnits, ResponseModel, get_patch_format
from striate.evaluation.study import Study
from striate.evaluation.units import UnitStudy
from striate.figures.filters import compute_needle_ends
from striate.figures.montage import encode_montages, scale_clips, tile_images
from striate.figures.units import CURVES, find_strongest, get_curve_axis
from striate.images.patch_format import PatchFormat
from striate.physiology.filter_stack import reshape_to_clips
from striate.physiology.measures import FilterMeasures
from striate.physiology.stimuli import compute_distances, create_gratings
from striate.physiology.tuning import Tuning
from striate.report.color_and_motion import summarize_color, summarize_motion
from striate.report.page import Section, encode_data_uri

# These limits keep the page under 10 MB for a model of any size.
_MAX_VALUES = 3_000_000
_MAX_UNITS = 1000
_MAX_NEEDLES = 150


@dataclass(frozen=True)
class _TileGroup:
    """A row of patches in the view of each unit."""

    heading: str
    patches: np.ndarray
    """Shape (n_units, n_tiles, ...)."""
    labels: np.ndarray | None = None
    """A number under each tile, shape (n_units, n_tiles)."""


def _convert_to_percentages(values: np.ndarray) -> list[int]:
    return np.rint(100 * values / (np.abs(values).max() or 1)).astype(int).tolist()


def _encode_sprites(groups: list[_TileGroup], n_units: int, patch_format: PatchFormat) -> str:
    """Encode one PNG with a row for each unit, which holds every frame of every tile in turn."""
    shape = (patch_format.n_frames, patch_format.size, patch_format.size, patch_format.n_channels)
    tiles = np.hstack([group.patches[:n_units].reshape(n_units, -1, *shape) for group in groups], dtype=np.float32)
    frames = scale_clips(reshape_to_clips(tiles, patch_format)).reshape(-1, *shape[1:])
    return encode_data_uri("image/png", encode_montages([tile_images(frames, len(frames) // n_units, gap=0)]))


def create_best_stimuli(tuning: Tuning, size: int, units: Any = slice(None)) -> np.ndarray:
    """Return the best grating of each of `units`, in the smallest window that gives 95% of its peak response."""
    radii = tuning.radii[(tuning.size[units] >= 0.95).argmax(axis=1)]
    windows = compute_distances(size, *tuning.centre[units].T) <= radii[:, None, None]
    parameters = tuning.preferred_orientation[units], tuning.preferred_frequency[units], tuning.preferred_phase[units]
    return create_gratings(size, *parameters) * windows * ~tuning.silent[units, None, None]


def _summarize_gratings(tuning: Tuning, unit: int, noun: str) -> str:
    if tuning.silent[unit]:
        return f"Silent to every {noun}."
    limit_note = " (the end of the probed range)" if tuning.frequency_at_limit[unit] else ""
    return (
        f"Best {noun}: {np.degrees(tuning.preferred_orientation[unit]):.0f}°, {tuning.preferred_frequency[unit]:.2f} "
        f"cycles/pixel{limit_note}."
    )


def _summarize_units(study: Study, tuning: Tuning, n_units: int) -> list[str]:
    noun = "static " * bool(study.motion) + "grey " * bool(study.color) + "grating"
    summaries = []
    indices = zip(tuning.half_width, tuning.phase_ratio, tuning.suppression_index, strict=True)
    for unit, (width, ratio, suppression) in zip(range(n_units), indices, strict=False):
        sentences = [_summarize_gratings(tuning, unit, noun)]
        if not tuning.silent[unit]:
            sentences.append(
                f"Half-width {width:.0f}°, minimum / maximum across phase {ratio:.2f}, suppression index "
                f"{suppression:.2f}."
            )
        sentences += [summarize_color(study.color[UNITS], unit)] if study.color else []
        sentences += [summarize_motion(study.motion[UNITS], unit)] if study.motion else []
        summaries.append(" ".join(filter(None, sentences)))
    return summaries


def _list_charts(study: Study, units: UnitStudy) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Return the label, the x values and every unit's curve, for each chart."""
    tuning = units.tuning
    charts = [(label, get_curve_axis(tuning, name), getattr(tuning, name)) for name, (_, label) in CURVES.items()]
    if color := study.color.get(UNITS):
        charts.append(("hue (degrees)", np.degrees(color.hues), color.hue))
        charts.append(("elevation (degrees; 90 is grey)", np.degrees(color.elevations), color.elevation))
    if motion := study.motion.get(UNITS):
        charts.append(("direction from best (degrees)", np.degrees(motion.offsets), motion.direction))
        charts.append(("drift (cycles/frame)", motion.temporal_frequencies, motion.temporal_frequency))
    if features := units.eigenfeatures:
        charts.append(("eigenvalues, by rank", 1 + np.arange(features.values.shape[1]), features.values))
    return charts


def _list_tile_groups(study: Study, units: UnitStudy, bases: FilterMeasures | None) -> list[_TileGroup]:
    """Return the rows of patches. The first also represents the unit in the list."""
    patch_format = get_patch_format(study.model)
    optimal = study.optimal_stimuli
    groups = []
    if bases is not None and units.pooling is not None:
        count = int(np.clip(np.count_nonzero(units.pooling, axis=1).max(), 1, 5))
        strongest = find_strongest(units.pooling, count)
        weights = np.take_along_axis(units.pooling, strongest, axis=1)
        groups.append(_TileGroup("Strongest bases and their weights", bases.clips[strongest], weights))
    elif bases is not None:
        groups.append(_TileGroup("Basis or filter", bases.clips[study.unit_indices, None]))
    elif optimal is None:
        gratings = create_best_stimuli(units.tuning, patch_format.size)[:, None, None, :, :, None]
        patches = np.tile(gratings, (1, 1, patch_format.n_frames, 1, 1, patch_format.n_channels))
        groups.append(_TileGroup("Best grating, in its best window", patches))
    if optimal:
        heading = "Optimal stimulus and its response"
        groups.append(_TileGroup(heading, optimal.stimuli[:, None], optimal.responses[:, None]))
    if best := study.best_patches:
        patches = best.patches.reshape(-1, *patch_format.shape)
        # In double precision the mean of a flat patch is exact, so no rounding error is scaled up for display.
        patches = (patches - patch_format.compute_means(patches.astype(float))).reshape(*best.responses.shape, -1)
        heading = "Best natural patches and their responses"
        groups.append(_TileGroup(heading, patches * (best.responses > 0)[..., None], best.responses))
    if features := units.eigenfeatures:
        heading = "First and last eigenvectors, with their eigenvalues"
        groups.append(_TileGroup(heading, features.images, features.values[:, features.ranks]))
    return groups


def _list_needles(pooling: np.ndarray | None, unit: int, index: int) -> list[Any]:
    """Return the index and the relative weight of the unit's bases, the strongest last."""
    if pooling is None:
        return [(index, 100)]
    order = find_strongest(pooling[unit], _MAX_NEEDLES)[::-1]
    needles = zip(order.tolist(), _convert_to_percentages(pooling[unit, order]), strict=True)
    return [needle for needle in needles if needle[1]]


def _format_labels(group: _TileGroup, unit: int) -> list[str]:
    if group.labels is None:
        return [""] * group.patches.shape[1]
    return [f"{value:z.2f}" if abs(value) < 100 else f"{value:.3g}" for value in group.labels[unit]]


def build_explorer_section(study: Study) -> Section:
    """Build the list of the measured units."""
    model, units, indices = study.model, study.units, study.unit_indices
    assert units is not None
    assert indices is not None
    patch_format = get_patch_format(model)
    has_own_filters = not isinstance(model, ResponseModel) or isinstance(model.respond, LinearUnits)
    bases = study.bases if has_own_filters else None
    groups = _list_tile_groups(study, units, bases)
    charts = _list_charts(study, units)
    values_per_unit = patch_format.n_values * sum(group.patches.shape[1] for group in groups)
    n_shown = min(len(indices), _MAX_UNITS, max(1, _MAX_VALUES // values_per_unit))
    records = [
        {
            "index": int(indices[unit]),
            "summary": summary,
            "labels": [_format_labels(group, unit) for group in groups],
            "needles": _list_needles(units.pooling, unit, int(indices[unit])),
            "curves": [_convert_to_percentages(curves[unit]) for _, _, curves in charts],
        }
        for unit, summary in enumerate(_summarize_units(study, units.tuning, n_shown))
    ]
    needle_ends = []
    if bases is not None:
        ends = np.round(compute_needle_ends(bases.gabors).reshape(-1, 4), 1).tolist()
        needle_ends = [end if is_good else None for end, is_good in zip(ends, bases.gabors.good, strict=True)]
    data = {
        "size": patch_format.size,
        "frameCount": patch_format.n_frames,
        "sprites": _encode_sprites(groups, n_shown, patch_format),
        "headings": [group.heading for group in groups],
        "needles": needle_ends,
        "axes": [[label, f"{x[0]:.3g}", f"{x[-1]:.3g}"] for label, x, _ in charts],
        "units": records,
    }
    caption = (
        "Each entry is one unit. Click it to see its tuning curves, each from zero to its own peak, and any weights "
        "(as needles: red is positive and blue is negative) and eigenvectors. Each patch is on its own scale."
    )
    if study.optimal_stimuli:
        caption += " The optimal stimulus is a local optimum among patches of average contrast."
    if study.best_patches and units.natural_responses is not None:
        caption += (
            f" The natural patches are the best of {len(units.natural_responses)}; one of higher contrast can give a "
            "larger response."
        )
    if n_shown < len(indices):
        caption += f" These are the first {n_shown} of {len(indices)} units; the CSV file has them all."
    return Section("units", "Every unit", caption, explorer=data)
