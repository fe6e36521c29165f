"""A complete new model: spherical k-means, which codes each row by its single best basis.

minimise  ½‖x − sbₖ‖²  over k and s,  with unit bases
"""

from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

import striate
from striate.models import BaseModel, Metrics, PartialFitMixin, RowFunction, RowSource, State, Step, TrainingStage


def compute_codes(X: np.ndarray, bases: np.ndarray) -> np.ndarray:
    projections = X @ bases.T
    return projections * (np.arange(len(bases)) == np.abs(projections).argmax(axis=1)[:, None])


def compute_costs(X: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return 0.5 * (np.sum(X**2, axis=1) - np.sum(codes**2, axis=1))


class KMeansStage(TrainingStage):
    def compute_statistics(self, shared: State, batch: np.ndarray, step: Step, shard: int) -> State:
        X = batch[:, 0]
        codes = compute_codes(X, shared["bases"])
        return {"centroids": codes.T @ X, "objective": compute_costs(X, codes).sum()}

    def update(self, state: State, shared: State, means: State, step: Step) -> tuple[State, Metrics]:
        bases = normalize(state["bases"] + step.learning_rate * normalize(means["centroids"]))
        return {"bases": bases}, {"objective": means["objective"]}


class SphericalKMeans(PartialFitMixin, BaseModel):
    rectify = "half"

    def __init__(self, n_bases: int = 400, n_steps: int = 300, random_state: Any = None, n_jobs: Any = None) -> None:
        self.n_bases = n_bases
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        return [KMeansStage(name="bases", batch_size=2000, learning_rate=0.3)]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        return {"bases": normalize(rng.standard_normal((self.n_bases, source.n_features)))}

    def build_encoder(self, state: State) -> RowFunction:
        return lambda X: compute_codes(X, state["bases"])

    def build_scorer(self, state: State) -> RowFunction:
        return lambda X: -compute_costs(X, compute_codes(X, state["bases"]))


model = striate.ImageModel(SphericalKMeans(64, random_state=0), patch_size=8).fit(striate.sample_images())
print(f"{np.mean(striate.fit_gabors(model.basis_images_).r2 >= 0.7):.0%} of the bases are Gabors")
