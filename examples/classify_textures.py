"""Train on swatches from the top of three photographs, then label and segment swatches from the bottom."""

import numpy as np
from skimage import data

import striate

photographs = {"brick": data.brick(), "grass": data.grass(), "gravel": data.gravel()}
lefts = range(0, 512, 128)
labels = [name for name in photographs for _ in lefts]
training_images = [image[:128, left : left + 128] for image in photographs.values() for left in lefts]
test_images = [image[-128:, left : left + 128] for image in photographs.values() for left in lefts]

classifier = striate.TextureClassifier().fit(training_images, labels)
print(f"Cross-validated: {classifier.cv_accuracy_:.0%}; on new swatches: {classifier.score(test_images, labels):.0%}")
print("A blank image is unknown:", classifier.predict_novelty([np.zeros((128, 128))])[0])

pixel_labels = classifier.segment(np.hstack([test_images[0], test_images[4]]))
print(f"Brick beside grass: {np.mean(pixel_labels == 'brick'):.0%} of the pixels are labelled brick")
