import numpy as np
import pytest
from scipy.stats import chisquare

from striate.runtime.counters import draw_integers, mix_bits


def test_mix_bits_matches_the_published_sequence():
    states = np.arange(1, 4, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    expected = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert mix_bits(states.view(np.int64)).view(np.uint64).tolist() == expected


@pytest.mark.parametrize(("seed", "step_index", "offset"), [(1, 0, 0), (0, 1, 0), (0, 0, 1)])
def test_neighbouring_seeds_steps_and_counters_are_independent(seed, step_index, offset):
    counters = np.arange(20_000)
    pairs = draw_integers(0, 0, counters) % 8 * 7 + draw_integers(seed, step_index, counters + offset) % 7
    assert chisquare(np.bincount(pairs, minlength=56)).pvalue > 1e-3


def test_pytorch_draws_the_same_integers():
    torch = pytest.importorskip("torch")
    expected = draw_integers(2**70, 5, np.arange(100))
    assert expected.min() >= 0
    np.testing.assert_array_equal(draw_integers(2**70, torch.tensor(5), torch.arange(100)), expected)
