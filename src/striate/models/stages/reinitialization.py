"""Reinitialization of units that have stopped responding."""

from striate.runtime.arrays import Array, asarray_like, get_namespace
from striate.solvers.linalg import dot_rows, mask_argmax, normalize_rows
from striate.training import Step

_ACTIVITY_MOMENTUM = 0.9
_DEAD_ACTIVITY_FRACTION = 0.02  # Of the mean activity.
_MIN_POSITION = 10
_MAX_STAGE_FRACTION = 0.7  # A unit that is replaced later would not converge before the stage ends.

CANDIDATE_ROWS = slice(16)
"""The rows of a batch's first shard that may supply a replacement. They are the same however the batch is split."""


def select_replacement(candidates: Array, scores: Array, shard: int) -> Array:
    """Return a shard's term of the replacement: the candidate of highest score, or zeros after the first shard."""
    return asarray_like(mask_argmax(scores) & (shard == 0), candidates) @ candidates


def reinitialize_dead_unit(
    rows: Array, activity: Array, batch_activity: Array, replacement: Array, step: Step
) -> tuple[Array, Array]:
    """Update the running activity of each unit, and replace the least active unit if it is dead.

    `rows`, shape (n_units, length), holds the units' weights. `batch_activity`, shape (n_units,), is the fraction
    of the batch that each unit responded to, and `activity` is its running mean. Returns the new rows and activity.
    """
    xp = get_namespace(rows)
    if step.is_first:
        activity = batch_activity
    else:
        activity = _ACTIVITY_MOMENTUM * activity + (1 - _ACTIVITY_MOMENTUM) * batch_activity
    is_allowed = (step.position >= _MIN_POSITION) & (step.position < _MAX_STAGE_FRACTION * step.stage_length)
    mean_activity = xp.mean(activity)
    is_dead = mask_argmax(-activity) & (activity <= _DEAD_ACTIVITY_FRACTION * mean_activity)
    is_replaced = is_allowed & is_dead & (dot_rows(replacement, replacement) > 0)
    rows = xp.where(is_replaced[:, None], normalize_rows(replacement), rows)
    return rows, xp.where(is_replaced, mean_activity, activity)
