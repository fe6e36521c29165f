"""Sampling from  p(z) ∝ exp(½zᵀJz + hᵀz)  given the number of ones in z, by exchanges of a one with a zero."""

import numpy as np

from striate.runtime.compilation import compile_kernel
from striate.runtime.threads import map_rows

_SWEEP_COUNT = 30
_BLOCK_ROWS = 64


@compile_kernel
def _run_exchanges(
    J: np.ndarray, fields: np.ndarray, orders: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> None:
    """Run Metropolis chains in place. The first `counts[n]` entries of `orders[n]` index the ones of row n."""
    m = len(J)
    for n, count in enumerate(counts):
        field = fields[n]
        order = orders[n]
        for _ in range(_SWEEP_COUNT * m if 0 < count < m else 0):
            one = int(count * rng.random())
            zero = count + int((m - count) * rng.random())
            i = order[one]
            j = order[zero]
            if field[j] - field[i] - J[i, j] > -rng.standard_exponential():
                order[one] = j
                order[zero] = i
                for unit in range(m):
                    field[unit] += J[j, unit] - J[i, unit]


def draw_supports(J: np.ndarray, h: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one boolean z for each of `counts`. J is symmetric with a zero diagonal."""
    seed = rng.integers(2**63)

    def draw_block(indices: np.ndarray) -> np.ndarray:
        block_rng = np.random.default_rng([seed, indices[0]])
        orders = block_rng.permuted(np.tile(np.arange(len(h)), (len(indices), 1)), axis=1)
        fields = (orders.argsort(axis=1) < counts[indices, None]) @ J + h
        _run_exchanges(np.ascontiguousarray(J), fields, orders, counts[indices], block_rng)
        return orders.argsort(axis=1) < counts[indices, None]

    return map_rows(draw_block, np.arange(len(counts)), _BLOCK_ROWS)
