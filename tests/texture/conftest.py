import numpy as np
import pytest
from skimage import data

import striate


@pytest.fixture(scope="session")
def cut_swatches():
    """A function that cuts `count` squares from one row of each of three photographs, and returns their labels."""
    photographs = {name: getattr(data, name)() for name in ("brick", "grass", "gravel")}

    def cut(top, count, side=100):
        lefts = np.linspace(0, 512 - side, count, dtype=int)
        images = [image[top : top + side, left : left + side] for image in photographs.values() for left in lefts]
        return images, np.repeat(list(photographs), count)

    return cut


@pytest.fixture(scope="session")
def classifier(cut_swatches):
    """Trained on the top 100 rows of the photographs. Tests must not change it."""
    return striate.TextureClassifier().fit(*cut_swatches(0, 5))


@pytest.fixture(scope="session")
def texture_model(classifier):
    return classifier.features_.model_
