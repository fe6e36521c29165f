"""Random integers that are a function of a seed and of counters, and are equal in NumPy and on every device.

A stateful generator would differ between devices and would depend on how a batch is split. This one applies the
mixing function of SplitMix64 (Steele, Lea and Flood 2014) in 64-bit integers, whose products wrap around.
"""

import numpy as np

from striate.runtime.arrays import Array

_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def mix_bits(values: Array) -> Array:
    """Return SplitMix64's output for each int64 state. The mask makes the signed shift a logical one."""
    for shift, factor in _ROUNDS:
        values = (values ^ ((values >> shift) & (2 ** (64 - shift) - 1))) * factor
    return values


def draw_integers(seed: int, step_index: int | Array, counters: Array) -> Array:
    """Return an integer in [0, 2⁶³) for each of the int64 `counters`, independently for each seed, step and counter.

    `step_index` may be a scalar tensor on the device of `counters`. Take the remainder for a smaller range.
    """
    key = int(np.random.SeedSequence(seed).generate_state(1, np.uint64).view(np.int64)[0])
    return mix_bits(mix_bits(counters * _INCREMENT + key) + step_index) & (2**63 - 1)
