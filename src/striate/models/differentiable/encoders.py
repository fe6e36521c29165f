"""The code of each model as a differentiable function of its rows, by the model's `code_form`.

An inferred code is found by the estimator's own solver, on the CPU. The objectives here, which omit the terms that
do not depend on the code, only supply its derivatives.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from striate._validation import check_finite
from striate.models.base import get_block_size
from striate.models.differentiable.implicit import QuadraticProblem, SmoothProblem, SparseProblem, TensorFunction
from striate.models.inference.hierarchy import MAX_LOG_LEVEL
from striate.runtime.devices import to_host
from striate.runtime.threads import limit_threads, map_rows
from striate.solvers.linalg import ORTHOGONALITY_TOLERANCE

TensorState = dict[str, Tensor]

_MAX_BLOCK_ELEMENTS = 1_000_000
# These equal the constants of the models' own inference. The tests compare the optima.
_MIN_COEFFICIENT_FRACTION = 1e-4
_VARIANCE_FLOOR = 1e-3


def compute_root(squares: Tensor, exponent: float = 0.5) -> Tensor:
    """Return squares**exponent, with zero derivatives where `squares` is zero, as for a flat patch."""
    is_positive = squares > torch.finfo(squares.dtype).tiny ** 0.3
    return torch.where(is_positive, squares, 1.0) ** exponent * is_positive


def _build_implicit_encoder(estimator: Any, problem: SparseProblem, summarize_rows: TensorFunction) -> TensorFunction:
    """Return the estimator's encoder, with the derivative of `problem` whose data are `summarize_rows(rows)`."""
    dtype = np.float64 if problem.metric.dtype == torch.float64 else np.float32
    with limit_threads(estimator.n_jobs):
        infer_codes = estimator.build_encoder(estimator.get_state(dtype))

    class Inference(torch.autograd.Function):
        """Unlike a plain call, a Function receives tensors with storage under the transforms of `torch.func`."""

        @staticmethod
        def forward(rows: Tensor) -> Tensor:
            # A trial step of inference may overflow. The solver then rejects that step.
            with limit_threads(estimator.n_jobs), np.errstate(over="ignore", invalid="ignore"):
                codes = map_rows(infer_codes, check_finite("images", to_host(rows)), get_block_size(None))
            return torch.from_numpy(codes).to(rows)

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
            ctx.mark_non_differentiable(output)

    return lambda rows: problem.attach_derivative(summarize_rows(rows), Inference.apply(rows.detach()))


def _build_source_encoder(estimator: Any, state: TensorState) -> TensorFunction:
    return lambda rows: (rows - state.get("mean", 0.0)) @ state["unmixing"].T


def _build_pool_norm_encoder(estimator: Any, state: TensorState) -> TensorFunction:
    compute_sources = _build_source_encoder(estimator, state)
    return lambda rows: compute_root(compute_sources(rows).square() @ state["pooling"].T)


def _build_scale_normalising_encoder(estimator: Any, state: TensorState) -> TensorFunction:
    z = state["multipliers"]
    log_priors = state["weights"].log() - 0.5 * len(state["variances"]) * z.log()

    def divide_by_scale(rows: Tensor) -> Tensor:
        distances = (rows @ state["bases"].T).square() @ state["variances"].reciprocal()
        return rows / (torch.softmax(log_priors - 0.5 * distances[:, None] / z, dim=1) @ z.sqrt())[:, None]

    return divide_by_scale


def _build_lasso_encoder(estimator: Any, state: TensorState) -> TensorFunction:
    B = state["bases"]
    return _build_implicit_encoder(estimator, QuadraticProblem(B @ B.T, estimator.sparsity), lambda rows: -rows @ B.T)


def _compute_unit_overlap(state: TensorState) -> Tensor:
    """Return W(G∘G), or G∘G for a single layer."""
    overlap = (state["bases"] @ state["bases"].T).square()
    return state["pooling"] @ overlap if "pooling" in state else overlap


def _build_outer_product_encoder(estimator: Any, state: TensorState) -> TensorFunction:
    def pool_energies(energies: Tensor) -> Tensor:
        return energies @ state["pooling"].T if "pooling" in state else energies

    problem = QuadraticProblem(pool_energies(_compute_unit_overlap(state)), estimator.sparsity)
    return _build_implicit_encoder(estimator, problem, lambda rows: -pool_energies((rows @ state["bases"].T).square()))


def _build_spike_slab_encoder(estimator: Any, state: TensorState) -> TensorFunction:
    """Given the support, the code is a ridge regression."""
    A = state["bases"]
    problem = QuadraticProblem(A @ A.T + torch.diag(state["noise_variance"] / state["slab_variances"]), 0.0)
    return _build_implicit_encoder(estimator, problem, lambda rows: -rows @ A.T)


def _build_gaussian_level_encoder(estimator: Any, state: TensorState) -> TensorFunction:
    A = state["bases"]
    B = state["pooling"]
    identity = torch.eye(A.shape[1], dtype=A.dtype, device=A.device)

    def compute_variances(v: Tensor) -> Tensor:
        if estimator.link == "exp":
            return torch.exp((v @ B).clamp(-MAX_LOG_LEVEL, MAX_LOG_LEVEL) + state["bias"])
        return torch.nn.functional.softplus((v @ B).clamp(min=-MAX_LOG_LEVEL) + state["bias"], threshold=40)

    def compute_diagonal_cost(energies: Tensor, v: Tensor) -> Tensor:
        variances = compute_variances(v) + state["noise_variance"]
        return 0.5 * (variances.log() + energies / variances).sum(dim=1)

    def compute_dense_cost(rows: Tensor, v: Tensor) -> Tensor:
        variances = compute_variances(v)
        # Noise below the rounding error of the covariance could not keep it positive definite.
        noise = (8 * torch.finfo(A.dtype).eps * variances @ A.square().sum(dim=1)).clamp(min=state["noise_variance"])
        factors = torch.linalg.cholesky((A.T * variances[:, None, :]) @ A + noise[:, None, None] * identity)
        whitened = torch.linalg.solve_triangular(factors, rows[:, :, None], upper=False)[:, :, 0]
        return (factors.diagonal(dim1=1, dim2=2).log() + 0.5 * whitened.square()).sum(dim=1)

    metric = 0.5 * B @ B.T
    if A.shape == identity.shape and (A @ A.T - identity).abs().max() < ORTHOGONALITY_TOLERANCE:
        problem = SmoothProblem(compute_diagonal_cost, metric, estimator.sparsity)
        return _build_implicit_encoder(estimator, problem, lambda rows: (rows @ A.T).square())
    block_size = max(1, _MAX_BLOCK_ELEMENTS // A.numel())
    return _build_implicit_encoder(
        estimator, SmoothProblem(compute_dense_cost, metric, estimator.sparsity, block_size), torch.clone
    )


def _build_generalised_gaussian_level_encoder(estimator: Any, state: TensorState) -> TensorFunction:
    B = state["pooling"]
    q = float(estimator.shape)
    filters = torch.tensor(estimator.filters_).to(B)
    min_energy = (_MIN_COEFFICIENT_FRACTION * state["power"].sqrt()) ** q

    def compute_cost(energies: Tensor, v: Tensor) -> Tensor:
        z = (v @ B).clamp(-MAX_LOG_LEVEL, MAX_LOG_LEVEL) + state["bias"]
        return (z + energies * torch.exp(-q * z)).sum(dim=1)

    return _build_implicit_encoder(
        estimator,
        SmoothProblem(compute_cost, q * B @ B.T, estimator.sparsity),
        lambda rows: compute_root((rows @ filters.T).square(), q / 2) + min_energy,
    )


def _compute_exponential_energy(B: Tensor, U: Tensor, X: Tensor, depth: int) -> Tensor:
    """Return xᵀexp(−Bᵀdiag(u)B)x by Lanczos quadrature.

    Unlike `solvers.lanczos`, this takes no eigendecomposition, whose derivative is infinite at repeated eigenvalues.
    """
    squared_norms = X.square().sum(dim=1, keepdim=True)
    vectors = (X * compute_root(squared_norms, -0.5))[:, None]
    breakdown_threshold = (100 * torch.finfo(X.dtype).eps * U.detach().abs().amax(dim=1, keepdim=True)) ** 2
    diagonal = []
    off_diagonal = []
    for _ in range(min(depth, X.shape[1])):
        product = (vectors[:, -1] @ B.T * U) @ B
        projections = (vectors * product[:, None]).sum(dim=2, keepdim=True)
        residual = product - (projections * vectors).sum(dim=1)
        squared_residuals = residual.square().sum(dim=1, keepdim=True)
        inverse_norms = compute_root(squared_residuals * (squared_residuals > breakdown_threshold), -0.5)
        diagonal.append(projections[:, -1])
        off_diagonal.append(squared_residuals * inverse_norms)
        vectors = torch.cat([vectors, (residual * inverse_norms)[:, None]], dim=1)
    upper = torch.diag_embed(torch.cat(off_diagonal, dim=1)[:, :-1], offset=1)
    tridiagonal = torch.diag_embed(torch.cat(diagonal, dim=1)) + upper + upper.mT
    return squared_norms[:, 0] * torch.linalg.matrix_exp(-tridiagonal)[:, 0, 0]


def _build_log_covariance_encoder(estimator: Any, state: TensorState) -> TensorFunction:
    B = state["bases"]
    W = state["pooling"]
    overlap = _compute_unit_overlap(state)
    traces = W @ B.square().sum(dim=1)

    def compute_cost(rows: Tensor, y: Tensor) -> Tensor:
        barrier = _VARIANCE_FLOOR * B.shape[1] / len(B) * torch.exp((-y @ overlap).clamp(max=40)).sum(dim=1)
        return 0.5 * (y @ traces + _compute_exponential_energy(B, y @ W, rows, estimator.depth) + barrier)

    block_size = max(1, _MAX_BLOCK_ELEMENTS // (estimator.depth * sum(B.shape)))
    problem = SmoothProblem(compute_cost, 0.5 * overlap @ W.T, estimator.sparsity, block_size)
    return _build_implicit_encoder(estimator, problem, torch.clone)


ENCODERS: dict[str, Callable[[Any, TensorState], TensorFunction]] = {
    "sources": _build_source_encoder,
    "pool-norms": _build_pool_norm_encoder,
    "scale-normalised": _build_scale_normalising_encoder,
    "lasso": _build_lasso_encoder,
    "outer-product": _build_outer_product_encoder,
    "spike-slab": _build_spike_slab_encoder,
    "gaussian-levels": _build_gaussian_level_encoder,
    "generalised-gaussian-levels": _build_generalised_gaussian_level_encoder,
    "log-covariance": _build_log_covariance_encoder,
}
"""The builder of the encoder for each `code_form`. It takes the estimator and its state as tensors."""


def build_layer_encoder(estimator: Any, layer: str, dtype: torch.dtype, device: torch.device) -> TensorFunction:
    """Return the differentiable function from rows of this `dtype` and `device` to the responses of `layer`."""

    def convert_array(array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=dtype, device=device)

    state = {name: convert_array(array) for name, array in estimator.get_state().items()}
    if layer == "code":
        return ENCODERS[estimator.code_form](estimator, state)
    filters = convert_array(estimator.filters_)
    if layer == "linear":
        return lambda rows: rows @ filters.T
    return lambda rows: compute_root((rows @ filters.T).square() @ state["pooling"].T)
