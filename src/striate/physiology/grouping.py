"""Whether a unit's weights follow the position, orientation or scale of the bases that they multiply."""

from dataclasses import dataclass

import numpy as np

from striate.physiology.gabors import Gabors

_N_SHUFFLES = 50


@dataclass(frozen=True)
class Grouping:
    """The result of `measure_grouping`, keyed by "position", "orientation" and "scale"."""

    r2: dict[str, np.ndarray]
    """For each unit, the fraction of its weights' variance that the property explains."""
    chance: dict[str, float]
    """The R² that one shuffled unit in a thousand reaches."""

    def compute_fraction(self, name: str | None = None) -> float:
        """Return the fraction of units above chance for the property `name`, or for any property."""
        names = [name] if name else self.r2
        return float(np.mean(np.any([self.r2[key] > self.chance[key] for key in names], axis=0)))


def measure_grouping(weights: np.ndarray, gabors: Gabors) -> Grouping:
    """Regress each row of `weights`, shape (n_units, n_bases), on smooth functions of each property of the bases."""
    x, y, scale = (
        (values - values.mean()) / (values.std() or 1) for values in (gabors.x, gabors.y, np.log(gabors.frequency))
    )
    regressors = {
        "position": [x**i * y**j for i in range(4) for j in range(4 - i)],
        "orientation": [x**0, *(function(k * gabors.orientation) for k in (2, 4) for function in (np.cos, np.sin))],
        "scale": [scale**i for i in range(4)],
    }
    centered = weights - weights.mean(axis=1, keepdims=True)
    shuffled = np.random.default_rng(0).permuted(np.repeat(centered, _N_SHUFFLES, axis=0), axis=1)

    def compute_r2(rows: np.ndarray, name: str) -> np.ndarray:
        orthonormal_basis = np.linalg.qr(np.transpose(regressors[name]))[0]
        return np.sum((rows @ orthonormal_basis) ** 2, axis=1) / (np.sum(rows**2, axis=1) + 1e-30)

    return Grouping(
        {name: compute_r2(centered, name) for name in regressors},
        {name: float(np.quantile(compute_r2(shuffled, name), 0.999)) + 1e-9 for name in regressors},
    )
