"""The choice of units to show: those that best illustrate a claim, beside a random sample."""

import numpy as np


def choose_examples(
    merits: np.ndarray, count: int, best_label: str, indices: np.ndarray | None = None
) -> list[tuple[int, str]]:
    """Return (unit, title) for the `count` units of highest merit, then for `count` others chosen at random.

    If `merits` are those of a sample, its `indices` give the numbers in the titles.
    """
    count = min(count, -(-len(merits) // 2))
    order = np.argsort(-np.nan_to_num(merits, nan=-np.inf), kind="stable")
    sample = np.random.default_rng(0).permutation(np.sort(order[count:]))[:count]
    return [
        (int(unit), f"{label}: unit {unit if indices is None else indices[unit]}")
        for label, units in ((best_label, order[:count]), ("random", sample))
        for unit in units
    ]
