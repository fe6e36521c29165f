import numpy as np
import pytest
from skimage import data


@pytest.fixture(scope="session")
def grey():
    return data.camera()[60:220, 150:350].astype(float)


@pytest.fixture(scope="session")
def colour():
    return data.astronaut()[20:212, 100:340].astype(float)


@pytest.fixture(scope="session")
def psnr():
    return lambda image, clean, peak=255: 10 * np.log10(peak**2 / (np.mean((np.float64(image) - clean) ** 2) + 1e-12))
