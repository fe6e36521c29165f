"""The outer-product model (Qi & Hu 2014).

    minimise  ½‖xxᵀ − Bᵀ diag(Wᵀy) B‖²_F + γΣy     over y ≥ 0, W ≥ 0, with unit rows in B and W

B, shape (K, D), holds the bases and W, shape (J, K), the pooling weights. A single layer has W = I. Given several
views of a patch, xxᵀ is their mean outer product. No D×D matrix is formed: with G = BBᵀ, P = XBᵀ, E the mean of
P∘P over the views, and U = YW,

    y minimises ½yᵀAy + bᵀy,   A = W(G∘G)Wᵀ,   b = γ − We
    ∇B = 2[(G∘UᵀU)B − (P∘U)ᵀX]        ∇W = (YᵀY)W(G∘G) − YᵀE

At the minimising y, the objective differs by ½bᵀy from its value at y = 0. The default recipe weights each patch's term
of the gradients by `compute_patch_weights`, and keeps the bases apart with `separate_bases`.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from array_api_compat import device

from striate._validation import check_choice, check_count, check_positive
from striate.exceptions import InvalidInputError
from striate.io.fitted_state import ArraySpec
from striate.models.base import BaseModel, RowFunction, get_inference_tolerance
from striate.models.image_source import normalise_contrast
from striate.models.mixins import PartialFitMixin
from striate.models.registry import Preset
from striate.models.sparse_coding import initialize_random_bases
from striate.models.stages.reinitialization import CANDIDATE_ROWS, reinitialize_dead_unit, select_replacement
from striate.runtime.arrays import Array, asarray_like, compute_gram_matrix, get_namespace, map_blocks, matmul, multiply
from striate.solvers.linalg import dot_rows, normalize_rows, project_to_tangent, step_on_sphere
from striate.solvers.qp import create_qp_solver
from striate.training import Metrics, RowSource, Shifts, State, Step, TrainingStage

_TRAINING_TOL = 1e-2
_DUPLICATE_SQUARED_COSINE = 0.96
_MAX_COHERENCE = 0.95
_MOMENTUM = 0.5
_JOINT_STEP_COUNT = 520
_STEP_COUNT = 2500
_LATTICE_SIZE = 34
_LATTICE_GENERATOR = 21  # The Fibonacci number that precedes the size.


@dataclass(frozen=True)
class Inference:
    """The quantities of the module's formulas for a batch."""

    P: Array
    E: Array
    b: Array
    Y: Array


def compute_explained_fractions(X: Array, linear_terms: Array) -> Array:
    """Return the decrease of each patch's objective relative to its squared energy. `linear_terms` holds bᵀy."""
    xp = get_namespace(X)
    energy = xp.mean(dot_rows(X, X), axis=1) + xp.finfo(X.dtype).tiny ** 0.5
    return xp.abs(linear_terms) / energy**2


def compute_patch_weights(explained: Array, scale: Array) -> Array:
    """Return the Geman-McClure weight of each patch, which falls with the fraction of it that the model explains.

    A few units explain nearly all of a long, straight edge. Without weights such patches dominate the gradient,
    and the bases grow as long as the patch. `scale` is a typical fraction.
    """
    tiny = get_namespace(explained).finfo(explained.dtype).tiny
    return (1 + explained / (scale + tiny)) ** -2


def separate_bases(B: Array, G: Array, max_length: float) -> Array:
    """Rotate each basis away from its nearest neighbour, until the cosine of the pair is `_MAX_COHERENCE`.

    The objective rewards copies of a basis, because a unit row of W gives n copies a total weight of √n.
    G holds the cosines between the rows of B, and `max_length` bounds the length of a step.
    """
    xp = get_namespace(B)
    indices = xp.arange(len(B), device=device(B))

    def separate_block(rows: slice) -> Array:
        cosines = xp.abs(G[rows])
        block_indices = indices[: len(cosines)]
        cosines[block_indices, indices[rows]] *= 0
        neighbor_indices = xp.argmax(cosines, axis=1)
        neighbors = B[neighbor_indices]
        angles = xp.acos(xp.clip(cosines[block_indices, neighbor_indices], 0, 1))
        # One clip with a number and a tensor as bounds would copy the number from the host.
        lengths = xp.clip(xp.clip((math.acos(_MAX_COHERENCE) - angles) / 2, 0, None), None, max_length)
        return step_on_sphere(B[rows], dot_rows(B[rows], neighbors)[:, None] * neighbors, lengths[:, None])

    return map_blocks(separate_block, B)


class Layers:
    """B and W, with the products that all patches share. W is None for a single layer.

    With `explained_scale`, the gradients weight each patch by `compute_patch_weights`.
    """

    def __init__(self, B: Array, W: Array | None, sparsity: float, explained_scale: Array | None = None) -> None:
        self.B = B
        self.W = W
        self.sparsity = sparsity
        self.explained_scale = explained_scale
        self.G = G = compute_gram_matrix(B)
        if W is None:
            self.A = self.pooled_overlap = multiply(G, G)
        else:
            self.pooled_overlap = map_blocks(lambda rows: multiply(G[rows], G[rows]) @ W.T, B).T
            self.A = self.pooled_overlap @ W.T
        self.solver = create_qp_solver(self.A)

    def infer_responses(self, X: Array, tol: float, approximate: bool = False) -> Inference:
        """Solve for y on each patch of X, shape (n_patches, n_views, D). An approximate y is not verified."""
        n_patches, n_views, D = X.shape
        P = matmul(X.reshape(-1, D), self.B.T).reshape(n_patches, n_views, -1)
        E = multiply(P[:, 0], P[:, 0]) if n_views == 1 else get_namespace(X).einsum("nvk,nvk->nk", P, P) / n_views
        b = self.sparsity - (E if self.W is None else E @ self.W.T)
        return Inference(P, E, b, (self.solver.solve_approximately if approximate else self.solver.solve)(b, tol))

    def compute_objective(self, X: Array, tol: float) -> Array:
        """Return the minimum of the objective for each patch."""
        inference = self.infer_responses(X, tol)
        view_products = X @ X.mT
        objective_at_zero = 0.5 * get_namespace(X).mean(view_products * view_products, axis=(1, 2))
        return objective_at_zero + dot_rows(inference.Y, 0.5 * inference.Y @ self.A + inference.b)

    def compute_statistics(self, X: Array, tol: float, learns_bases: bool = True, shard: int = 0) -> State:
        """Return the sums over patches that the objective and the gradients need.

        "replacement" is the row that would replace a dead unit: a patch for B, or squared energies that are poorly
        explained for W.
        """
        from striate.solvers.sparse_product import multiply_sparse_transpose

        xp = get_namespace(X)
        inference = self.infer_responses(X, tol, approximate=True)
        Y = weighted = inference.Y
        n_views = X.shape[1]
        linear_terms = dot_rows(inference.b, Y)
        explained = compute_explained_fractions(X, linear_terms)
        if self.explained_scale is not None:
            weighted = Y * compute_patch_weights(explained, self.explained_scale)[:, None]
        sums = {
            "YY": multiply_sparse_transpose(weighted, Y),
            "objective": 0.5 * xp.sum(linear_terms),
            "active": asarray_like(xp.sum(Y > 0, axis=0), Y),
            "root_explained": xp.sum(xp.sqrt(explained)),
        }
        if self.W is None:
            sums["replacement"] = X[0, 0] * (shard == 0)
        else:
            unexplained = xp.clip(inference.E[CANDIDATE_ROWS] - Y[CANDIDATE_ROWS] @ self.pooled_overlap, 0, None) ** 2
            sums["replacement"] = select_replacement(unexplained, xp.sum(unexplained, axis=1), shard)
            sums["YE"] = weighted.T @ inference.E
        if learns_bases:
            PU = inference.P
            PU *= (weighted if self.W is None else matmul(weighted / n_views, self.W, parallel=False))[:, None]
            PU = PU.reshape(-1, len(self.B))
            rows = X.reshape(-1, X.shape[2])
            sums["PUX"] = multiply_sparse_transpose(PU, rows / n_views) if self.W is None else matmul(PU.T, rows)
        return sums

    def compute_bases_gradient(self, sums: State) -> Array:
        """Return ∇B, shape (K, D)."""
        return map_blocks(lambda rows: self.compute_bases_gradient_block(sums, rows), self.B)

    def compute_bases_gradient_block(self, sums: State, rows: slice) -> Array:
        """Return the given rows of ∇B."""
        UU = sums["YY"][rows] if self.W is None else matmul(self.W.T[rows] @ sums["YY"], self.W, parallel=False)
        return 2 * (matmul(multiply(self.G[rows], UU), self.B, parallel=False) - sums["PUX"][rows])

    def compute_pooling_gradient(self, sums: State) -> Array:
        """Return ∇W, shape (J, K)."""
        return sums["YY"] @ self.pooled_overlap - sums["YE"]


@dataclass(frozen=True, kw_only=True)
class OuterProductStage(TrainingStage):
    """The statistics of the model. A subclass supplies the step that they lead to."""

    is_capturable = True
    sparsity: float
    learns_bases: bool = True
    learns_pooling: bool = False
    """If false, inference uses the first layer alone."""
    uses_single_view: bool = False
    """Whether each step takes one of the views that the data has."""
    normalises_contrast: bool = False
    weights_patches: bool = False
    """Whether to weight the patches. The scale is the previous batch's, so that it does not depend on the shards."""

    def prepare(self, state: State, step: Step) -> Layers:
        W = state["pooling"] if self.learns_pooling else None
        return Layers(state["bases"], W, self.sparsity, state.get("explained_scale") if self.weights_patches else None)

    def compute_statistics(self, shared: Layers, batch: Array, step: Step, shard: int) -> State:
        if self.uses_single_view and batch.shape[1] > 1:
            batch = batch[:, step.index % batch.shape[1], None]
        if self.normalises_contrast:
            batch = normalise_contrast(batch)
        return shared.compute_statistics(batch, _TRAINING_TOL, self.learns_bases, shard)

    def update(self, state: State, shared: Layers, means: State, step: Step) -> tuple[State, Metrics]:
        metrics = {"objective": means["objective"], "active": get_namespace(shared.B).sum(means["active"])}
        if self.weights_patches:  # Unlike the mean, the squared mean root is insensitive to the outliers.
            state = state | {"explained_scale": means["root_explained"] ** 2}
        return state | self.update_parameters(state, shared, means, step), metrics

    @abstractmethod
    def update_parameters(self, state: State, layers: Layers, means: State, step: Step) -> State:
        """Return the entries of the state that change."""


class SphericalStage(OuterProductStage):
    """The default rule: steps of fixed length along the unit sphere, and reinitialization of dead units."""

    def update_bases(self, state: State, layers: Layers, means: State, step: Step) -> State:
        """Return "bases" after one step, and any other entry of the state that the step changes."""

        def move_block(rows: slice) -> Array:
            return step_on_sphere(layers.B[rows], layers.compute_bases_gradient_block(means, rows), step.learning_rate)

        return {"bases": map_blocks(move_block, layers.B)}

    def update_parameters(self, state: State, layers: Layers, means: State, step: Step) -> State:
        updated = self.update_bases(state, layers, means, step) if self.learns_bases else {}
        if layers.W is None:
            updated["bases"], updated["basis_activity"] = reinitialize_dead_unit(
                updated["bases"], state["basis_activity"], means["active"], means["replacement"], step
            )
            return updated
        xp = get_namespace(layers.W)
        gradient = project_to_tangent(layers.compute_pooling_gradient(means), layers.W)
        # A weight that the constraint holds at zero must not count towards the step length.
        free_gradient = xp.where((layers.W > 0) | (gradient < 0), gradient, xp.zeros_like(gradient))
        W = _take_nonnegative_step(layers.W, step.learning_rate * normalize_rows(free_gradient))
        # A duplicate of an earlier unit adds nothing, so it is treated as dead.
        squared_norms = xp.linalg.diagonal(layers.A)
        is_similar = _DUPLICATE_SQUARED_COSINE * squared_norms[:, None] * squared_norms < layers.A**2
        is_unique = ~xp.any(xp.tril(is_similar, k=-1), axis=1)
        updated["pooling"], updated["unit_activity"] = reinitialize_dead_unit(
            W, is_unique * state["unit_activity"], is_unique * means["active"], means["replacement"], step
        )
        return updated


class JointStage(SphericalStage):
    """The default rule for both layers at once. The bases move with momentum, and are kept apart."""

    def update_bases(self, state: State, layers: Layers, means: State, step: Step) -> State:
        B = layers.B

        def compute_velocity(rows: slice) -> Array:
            direction = normalize_rows(project_to_tangent(layers.compute_bases_gradient_block(means, rows), B[rows]))
            return direction + _MOMENTUM * state["velocity"][rows] if "velocity" in state else direction

        velocity = map_blocks(compute_velocity, B)
        bases = map_blocks(lambda rows: step_on_sphere(B[rows], velocity[rows], step.learning_rate), B)
        # The bound exceeds the step, so the constraint prevails. It decays, so bases that cannot all be apart settle.
        return {"bases": separate_bases(bases, layers.G, 2 * step.learning_rate), "velocity": velocity}

    def update(self, state: State, shared: Layers, means: State, step: Step) -> tuple[State, Metrics]:
        state, metrics = super().update(state, shared, means, step)
        if step.is_last:
            del state["velocity"]  # It would double the size of a fitted model.
        return state, metrics


class PublishedStage(OuterProductStage):
    """The published rule: each row of ∇B is scaled to unit norm, and ∇W to a Frobenius norm of √J."""

    def update_parameters(self, state: State, layers: Layers, means: State, step: Step) -> State:
        updated = {}
        if self.learns_bases:
            direction = normalize_rows(layers.compute_bases_gradient(means))
            updated["bases"] = normalize_rows(layers.B - step.learning_rate * direction)
        if layers.W is not None:
            direction = normalize_rows(layers.compute_pooling_gradient(means).reshape(-1)).reshape(layers.W.shape)
            updated["pooling"] = _take_nonnegative_step(layers.W, step.learning_rate * len(layers.W) ** 0.5 * direction)
        return updated


class PublishedSubsetStage(PublishedStage):
    """The published rule for the first layer, applied to a random fifth of the bases at each step."""

    is_capturable = False

    @staticmethod
    def choose_subset(state: State, step: Step) -> np.ndarray:
        n_bases = len(state["bases"])
        return step.create_rng(1).choice(n_bases, max(1, n_bases // 5), replace=False)

    def prepare(self, state: State, step: Step) -> Layers:
        return Layers(state["bases"][self.choose_subset(state, step)], None, self.sparsity)

    def update_parameters(self, state: State, layers: Layers, means: State, step: Step) -> State:
        bases = get_namespace(layers.B).asarray(state["bases"], copy=True)
        bases[self.choose_subset(state, step)] = super().update_parameters(state, layers, means, step)["bases"]
        return {"bases": bases}


def _take_nonnegative_step(W: Array, change: Array) -> Array:
    """Subtract `change` and project onto non-negative unit rows. A row that would become zero is not changed."""
    xp = get_namespace(W)
    projected = normalize_rows(xp.clip(W - change, 0, None))
    return xp.where(xp.any(projected > 0, axis=1)[:, None], projected, W)


def compute_lattice_shifts(max_shift: int) -> Shifts:
    """Return up to 34 offsets on a Fibonacci lattice. On a square grid, some gratings have one phase in every view."""
    points = ((index, _LATTICE_GENERATOR * index % _LATTICE_SIZE) for index in range(_LATTICE_SIZE))
    side = max_shift + 1
    return tuple(sorted({(row * side // _LATTICE_SIZE, column * side // _LATTICE_SIZE) for row, column in points}))


class OuterProduct(PartialFitMixin, BaseModel):
    """Sparse, non-negative coding of each row's outer product with itself: a model of complex cells.

    The model minimises ½‖xxᵀ − Bᵀdiag(Wᵀy)B‖² + γΣy over y ≥ 0. `transform` returns the minimising y, and `score`
    is the negated objective. X may also have shape (n_rows, n_views, n_features), to fit the mean outer product
    of several views of each patch.

    Parameters
    ----------
    n_bases : int
        The number of first-layer bases.
    n_units : int or None
        The number of second-layer units. None fits the first layer alone, with one response per basis.
    sparsity : float
        γ, the weight of Σy.
    schedule : {"joint", "layer-wise", "joint-from-random"}
        "layer-wise" trains B and then W. "joint" follows that by training both together. "joint-from-random"
        trains both together from the first step.
    recipe : {"default", "paper"}
        "paper" is the published procedure: constant learning rates, a random fifth of the bases per step at
        first, equal weights for all rows, no bound on the similarity of bases, and no reinitialization of dead units.
    max_shift : int
        When fitted to images, the second layer is trained on up to 34 views of each patch, shifted down and
        right by at most this many pixels. This is the source of its phase invariance. 0 is the paper's single view.
        Larger shifts narrow the frequency bandwidth of the bases.
    batch_size : int
        The number of rows in a first-layer step.
    n_steps : int, optional
        The total number of training steps. The default is 520 if the default recipe trains both layers jointly, and
        otherwise 2500, because the first layer alone converges more slowly.
    random_state : int or generator, optional
        The seed. The same seed gives the same model.
    n_jobs : int, optional
        The number of threads; by default, every usable CPU. The result does not depend on it.
    device : str, optional
        A PyTorch device, such as "cuda", for `fit` and `transform`. Fitted attributes are always NumPy arrays.

    Attributes
    ----------
    bases_ : ndarray of shape (n_bases, n_features)
        B, with unit rows.
    pooling_ : ndarray of shape (n_units, n_bases)
        W, with non-negative unit rows. Absent if `n_units` is None.
    history_ : dict of ndarray
        "stage", "objective" (relative to its value at y = 0) and "active" (non-zero responses per row), with one
        entry per step.

    References
    ----------
    Qi, P. and Hu, X. (2014). Learning nonlinear statistical regularities in natural images by modeling the outer
    product of image intensities. Neural Computation 26.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.laplace(size=(500, 6))
    >>> model = striate.OuterProduct(n_bases=12, n_units=3, n_steps=20, random_state=0).fit(X)
    >>> model.pooling_.shape, model.transform(X).shape
    ((3, 12), (500, 3))
    """

    accepts_views = True
    has_coefficients = False
    code_form = "outer-product"
    array_specs: ClassVar = {
        "bases": ArraySpec(("n_bases", "n_features")),
        "basis_activity": ArraySpec(("n_bases",)),
        "velocity": ArraySpec(("n_bases", "n_features"), optional=True),
        "explained_scale": ArraySpec((), optional=True),
        "pooling": ArraySpec(("n_units", "n_bases"), optional=True),
        "unit_activity": ArraySpec(("n_units",), optional=True),
    }
    presets: ClassVar = {
        "default": Preset(),
        "quick": Preset({"n_bases": 200, "n_units": 24, "n_steps": 600, "batch_size": 500}, patch_size=12),
        "paper": Preset(
            {"schedule": "layer-wise", "recipe": "paper", "max_shift": 0, "n_steps": 6000},
            contrast=False,
        ),
    }

    def __init__(
        self,
        n_bases: int = 1000,
        n_units: int | None = 100,
        sparsity: float = 0.3,
        *,
        schedule: str = "joint",
        recipe: str = "default",
        max_shift: int = 4,
        batch_size: int = 1000,
        n_steps: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: Any = None,
    ) -> None:
        self.n_bases = n_bases
        self.n_units = n_units
        self.sparsity = sparsity
        self.schedule = schedule
        self.recipe = recipe
        self.max_shift = max_shift
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def check_parameters(self) -> None:
        check_count("n_bases", self.n_bases)
        if self.n_units is not None:
            check_count("n_units", self.n_units)
        check_positive("sparsity", self.sparsity, allow_zero=True)
        check_choice("schedule", self.schedule, ("joint", "layer-wise", "joint-from-random"))
        check_choice("recipe", self.recipe, ("default", "paper"))
        check_count("max_shift", self.max_shift, minimum=0)
        check_count("batch_size", self.batch_size)

    def _trains_jointly(self) -> bool:
        return self.n_units is not None and self.schedule != "layer-wise"

    def _count_steps(self) -> int:
        if self.n_steps is not None:
            return super()._count_steps()
        return _JOINT_STEP_COUNT if self.recipe == "default" and self._trains_jointly() else _STEP_COUNT

    def estimate_training_memory(self) -> float:
        return 4.0 * (self.n_bases + (self.n_units or 0)) ** 2 * (8 + self.batch_size / 500)

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        # In a two-layer model, only the second layer is trained on several views.
        first: dict[str, Any] = {
            "sparsity": self.sparsity,
            "batch_size": self.batch_size,
            "uses_single_view": self.n_units is not None,
        }
        second: dict[str, Any] = {
            "name": "pooling",
            "sparsity": self.sparsity,
            "learns_bases": False,
            "learns_pooling": True,
            "introduced_parameters": ("pooling", "unit_activity"),
            "shifts": compute_lattice_shifts(self.max_shift),
            "relative_cost": 0.6,
        }
        both: dict[str, Any] = {
            **second,
            "name": "joint",
            "learns_bases": True,
            "introduced_parameters": (),
            "relative_cost": 1.0,
        }
        first_layer: list[TrainingStage]
        pooling: OuterProductStage
        joint: OuterProductStage
        if self.recipe == "paper":
            first_layer = [
                PublishedSubsetStage(
                    name="some bases", share=4, learning_rate=0.1, decay=False, relative_cost=0.25, **first
                ),
                PublishedStage(name="bases", learning_rate=0.03, decay=False, **first),
            ]
            pooling = PublishedStage(batch_size=self.batch_size, learning_rate=0.03, decay=False, **second)
            joint = replace(pooling, **both)
        else:
            views: dict[str, Any] = {"batch_size": 3 * self.batch_size, "shard_size": 1500, "weights_patches": True}
            first_rate = 0.3 if self._trains_jointly() else 0.15  # Joint training needs only initial values.
            first_layer = [SphericalStage(name="bases", share=4, learning_rate=first_rate, **first)]
            pooling = SphericalStage(learning_rate=0.2, **views, **second)
            joint = JointStage(share=47, learning_rate=0.22, decay_fraction=0.5, **views, **both)
        if self.n_units is None:
            return first_layer
        if self.schedule == "joint-from-random":
            return [joint]
        return [*first_layer, pooling, joint] if self.schedule == "joint" else [*first_layer, pooling]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        state = initialize_random_bases(self.n_bases, source.n_features, rng)
        if self.n_units is not None:
            state["pooling"] = normalize_rows(rng.random((self.n_units, self.n_bases)))
            state["unit_activity"] = np.ones(self.n_units)
        return state

    def _check_fitted_state(self) -> None:
        super()._check_fitted_state()
        if hasattr(self, "pooling_") and self.pooling_.min() < 0:
            raise InvalidInputError(f"OuterProduct.pooling_ must be non-negative, got minimum {self.pooling_.min()}.")
        if self.n_units is not None and not hasattr(self, "pooling_"):
            raise InvalidInputError(f"OuterProduct.pooling_ is missing, although n_units={self.n_units}.")

    def build_encoder(self, state: State) -> RowFunction:
        layers = Layers(state["bases"], state.get("pooling"), self.sparsity)
        tol = get_inference_tolerance(state["bases"].dtype)
        return lambda X: layers.infer_responses(X if X.ndim == 3 else X[:, None], tol).Y

    def build_scorer(self, state: State) -> RowFunction:
        layers = Layers(state["bases"], state.get("pooling"), self.sparsity)
        tol = get_inference_tolerance(state["bases"].dtype)
        return lambda X: -layers.compute_objective(X if X.ndim == 3 else X[:, None], tol)
