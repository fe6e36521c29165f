"""The starting point of inference in models whose causes set log variances."""

from striate.runtime.arrays import Array, get_namespace
from striate.solvers.linalg import mask_argmax


def initialize_contrast_cause(levels: Array, sums: Array, squared_norms: Array) -> Array:
    """Return causes in which only the most uniform component is non-zero, fitted to each row's contrast.

    `levels`, shape (n_rows,), is the required change of every log variance. `sums` and `squared_norms`, shape
    (n_causes,), are each component's inner products with a uniform change and with itself.
    """
    xp = get_namespace(levels)
    is_most_uniform = mask_argmax(sums * sums / squared_norms)
    return levels[:, None] * xp.where(is_most_uniform, sums / squared_norms, xp.zeros_like(sums))
