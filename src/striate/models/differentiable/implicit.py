"""Implicit differentiation of a sparse optimum, for each row:  v(d) = argmin f(d, v) + λ‖v‖₁.

On the active set S of v, ∇f + λ·sign(v) = 0. S and the signs are locally constant, so with H = ∂²f/∂v² on S,

    ∂v/∂d = −H⁻¹ ∂²f/∂v∂d

The backward pass is itself differentiable, so derivatives of every order are exact. No solver is unrolled.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.func import grad, vjp

from striate.solvers.qp import warn_unconverged_rows

TensorFunction = Callable[[Tensor], Tensor]

_RIDGE_EPSILONS = 16  # Keeps the metric positive definite when duplicate units are both active.
_MAX_FACTOR_ELEMENTS = 4_000_000
_REFINEMENT_TOL = 1e-10
_MAX_NEWTON_STEPS = 100
_MAX_BACKTRACKING_STEPS = 40


class SparseProblem(ABC):
    """A family of problems with a positive semidefinite `metric` that equals or approximates H."""

    def __init__(self, metric: Tensor, penalty: float, max_block_size: int = 256) -> None:
        self.metric = metric
        self.penalty = penalty
        self.max_block_size = max_block_size

    @abstractmethod
    def compute_gradient(self, data: Tensor, v: Tensor) -> Tensor:
        """Return ∇f with respect to v, as a differentiable function of both arguments."""

    @abstractmethod
    def solve_hessian(self, data: Tensor, v: Tensor, support: Tensor, right_side: Tensor) -> Tensor:
        """Return H⁻¹·right_side on the boolean `support`, and zero elsewhere."""

    @abstractmethod
    def refine_optimum(self, data: Tensor, v: Tensor) -> Tensor:
        """Return the optimum near v to float64 precision, as finite differences require."""

    def factor_metric(self, support: Tensor) -> TensorFunction:
        """Return the function that applies the inverse of the metric, restricted to each row's `support`."""
        size = max(1, int(support.sum(dim=1).max()))
        indices = support.to(torch.uint8).argsort(dim=1, descending=True, stable=True)[:, :size]
        is_active = support.gather(1, indices)
        blocks = self.metric[indices[:, :, None], indices[:, None, :]]
        blocks *= is_active[:, :, None] & is_active[:, None, :]
        ridge = _RIDGE_EPSILONS * torch.finfo(blocks.dtype).eps * size**0.5
        diagonal = blocks.diagonal(dim1=1, dim2=2)
        diagonal.copy_(torch.where(diagonal > 0, diagonal * (1 + ridge), 1.0))
        factors = torch.linalg.cholesky(blocks)

        def apply_inverse(right_side: Tensor) -> Tensor:
            gathered = right_side.gather(1, indices) * is_active
            solution = torch.cholesky_solve(gathered[:, :, None], factors)[:, :, 0]
            return torch.zeros_like(right_side).scatter(1, indices, solution)

        return apply_inverse

    def attach_derivative(self, data: Tensor, v: Tensor) -> Tensor:
        """Return the solver's result v as a differentiable function of `data`. float64 is also refined."""
        counts, order = (v != 0).sum(dim=1).sort()  # Rows with similar counts need little padding.
        block_size = max(1, min(self.max_block_size, _MAX_FACTOR_ELEMENTS // (int(counts[-1]) + 1) ** 2))
        blocks = zip(data[order].split(block_size), v[order].split(block_size), strict=True)
        return torch.cat([_Optimum.apply(*block, self) for block in blocks])[order.argsort()]


class QuadraticProblem(SparseProblem):
    """f = ½vᵀ·metric·v + dᵀv."""

    def compute_gradient(self, data: Tensor, v: Tensor) -> Tensor:
        return v @ self.metric + data

    def solve_hessian(self, data: Tensor, v: Tensor, support: Tensor, right_side: Tensor) -> Tensor:
        return self.factor_metric(support)(right_side)

    def refine_optimum(self, data: Tensor, v: Tensor) -> Tensor:
        return v - self.solve_hessian(data, v, v != 0, self.compute_gradient(data, v) + self.penalty * v.sign())


class SmoothProblem(SparseProblem):
    """f = compute_cost(d, v), with signed v. The metric preconditions conjugate gradients."""

    def __init__(
        self,
        compute_cost: Callable[[Tensor, Tensor], Tensor],
        metric: Tensor,
        penalty: float,
        max_block_size: int = 256,
    ) -> None:
        super().__init__(metric + 1e-3 * torch.diag(metric.diagonal() + 1e-6), penalty, max_block_size)
        self.compute_cost = compute_cost

    def compute_gradient(self, data: Tensor, v: Tensor) -> Tensor:
        return grad(lambda point: self.compute_cost(data, point).sum())(v)

    def solve_hessian(
        self, data: Tensor, v: Tensor, support: Tensor, right_side: Tensor, tol: float | None = None
    ) -> Tensor:
        tol = tol or torch.finfo(v.dtype).eps ** 0.5
        precondition = self.factor_metric(support)
        multiply_hessian = vjp(partial(self.compute_gradient, data), v)[1]
        # Rescaling keeps the squared norms of a tiny or huge cotangent in range.
        scale = (right_side * support).abs().amax(dim=1, keepdim=True).clamp(min=torch.finfo(v.dtype).tiny)
        residual = right_side * support / scale
        solution = torch.zeros_like(residual)
        direction = precondition(residual)
        squared_norm = _dot_rows(residual, direction)
        threshold = tol**2 * squared_norm
        is_running = squared_norm > threshold
        for iteration in range(4 * int(support.sum(dim=1).max())):
            if not is_running.any():
                break
            product = multiply_hessian(direction)[0] * support
            curvature = _dot_rows(direction, product)
            # Away from a minimum H may be indefinite. Such a row stops, and uses the metric if it has not yet moved.
            step = torch.where(curvature > 0, squared_norm / curvature, float(iteration == 0))
            solution = torch.where(is_running, solution + step * direction, solution)
            residual = residual - step * product
            preconditioned = precondition(residual)
            previous_norm = squared_norm
            squared_norm = _dot_rows(residual, preconditioned)
            is_running = is_running & (curvature > 0) & (squared_norm > threshold)
            direction = torch.where(is_running, preconditioned + squared_norm / previous_norm * direction, 0.0)
        return solution * scale

    def refine_optimum(self, data: Tensor, v: Tensor) -> Tensor:
        v = v.clone()
        violation = torch.zeros_like(v[:, 0])
        indices = torch.arange(len(v), device=v.device)
        for _ in range(_MAX_NEWTON_STEPS):
            gradient = self.compute_gradient(data[indices], v[indices])
            signs = torch.where(v[indices] != 0, v[indices].sign(), -gradient.sign() * (gradient.abs() > self.penalty))
            residual = (gradient + self.penalty * signs) * (signs != 0)
            violation[indices] = (residual.abs() * self.metric.diagonal().rsqrt()).amax(dim=1)
            is_running = violation[indices] > _REFINEMENT_TOL
            indices = indices[is_running]
            if not len(indices):
                break
            signs = signs[is_running]
            step = -self.solve_hessian(data[indices], v[indices], signs != 0, residual[is_running], tol=1e-3)
            v[indices] = self._search_line(data[indices], v[indices], step, signs)
        warn_unconverged_rows(violation.cpu().numpy(), _REFINEMENT_TOL)
        return v

    def _search_line(self, data: Tensor, v: Tensor, step: Tensor, signs: Tensor) -> Tensor:
        """Backtrack along `step`, projected on the orthant of `signs`, until the objective does not increase."""

        def compute_objective(rows: Tensor, point: Tensor) -> Tensor:
            return self.compute_cost(data[rows], point) + self.penalty * point.abs().sum(dim=1)

        indices = torch.arange(len(v), device=v.device)
        bound = compute_objective(indices, v)
        bound += 1e-11 * (bound.abs() + 1)  # The last steps change the objective by less than its rounding error.
        # Trying the first zero crossing keeps a coordinate from approaching zero without ever reaching it.
        crossings = torch.where(v * step < 0, -v / step * (1 + 1e-9), torch.inf).amin(dim=1)
        lengths = torch.ones_like(crossings)
        result = v.clone()
        for _ in range(_MAX_BACKTRACKING_STEPS):
            trial = v[indices] + lengths[indices, None] * step[indices]
            trial = torch.where(trial * signs[indices] > 0, trial, 0.0)
            is_accepted = compute_objective(indices, trial) <= bound[indices]
            result[indices[is_accepted]] = trial[is_accepted]
            indices = indices[~is_accepted]
            if not len(indices):
                break
            lengths = torch.where(lengths > crossings, torch.maximum(lengths / 4, crossings), lengths / 4)
        return result


def _dot_rows(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(dim=1, keepdim=True)


class _Optimum(torch.autograd.Function):
    """v(d), given the solver's result."""

    @staticmethod
    def forward(data: Tensor, v: Tensor, problem: SparseProblem) -> Tensor:
        return problem.refine_optimum(data.detach(), v) if v.dtype == torch.float64 else v.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], output)
        ctx.problem = inputs[2]

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        data, v = ctx.saved_tensors
        adjoint = _HessianSolution.apply(data, v, cotangent, ctx.problem)
        return -vjp(lambda point: ctx.problem.compute_gradient(point, v), data)[1](adjoint)[0], None, None


class _HessianSolution(torch.autograd.Function):
    """u = H(d, v)⁻¹r on the active set, with  du = H⁻¹(dr − dH·u)."""

    @staticmethod
    def forward(data: Tensor, v: Tensor, right_side: Tensor, problem: SparseProblem) -> Tensor:
        return problem.solve_hessian(data.detach(), v.detach(), v != 0, right_side.detach())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2], output)
        ctx.problem = inputs[3]

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor, None]:
        data, v, solution = ctx.saved_tensors
        adjoint = _HessianSolution.apply(data, v, cotangent, ctx.problem)
        if isinstance(ctx.problem, QuadraticProblem):  # H is constant.
            return None, None, adjoint, None

        def multiply_hessian(data: Tensor, v: Tensor) -> Tensor:
            return vjp(partial(ctx.problem.compute_gradient, data), v)[1](solution)[0]

        data_gradient, v_gradient = vjp(multiply_hessian, data, v)[1](-adjoint)
        return data_gradient, v_gradient, adjoint, None
