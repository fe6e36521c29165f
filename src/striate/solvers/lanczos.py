"""Functions of  M = Bᵀdiag(u)B  applied to x, for each row's own u and x, without forming M.

A few Lanczos steps from x give an orthonormal basis V and a tridiagonal T = VMVᵀ = QΘQᵀ, so that
f(M)x ≈ VᵀQ f(Θ) c with c = ‖x‖Qᵀe₁. Every product with B is shared by the whole batch.
"""

from dataclasses import dataclass

from array_api_compat import device

from striate.runtime.arrays import Array, get_namespace
from striate.solvers.linalg import dot_rows

_MAX_EXPONENT = 30.0


@dataclass(frozen=True)
class Krylov:
    """The Lanczos decomposition of each row. Shapes are for n rows, k steps, K bases and D dimensions."""

    V: Array
    """The orthonormal basis, shape (n, k, D)."""
    P: Array
    """VBᵀ, shape (n, k, K)."""
    theta: Array
    """The eigenvalues of T, shape (n, k)."""
    Q: Array
    """The eigenvectors of T, shape (n, k, k)."""
    c: Array
    """x in the eigenbasis, shape (n, k)."""

    def apply_exponential(self, power: float) -> Array:
        """Return exp(power·M)x, shape (n, D)."""
        weights = self.Q @ (get_namespace(self.c).exp(power * self.theta) * self.c)[:, :, None]
        return (weights.mT @ self.V)[:, 0]

    def compute_energy(self) -> Array:
        """Return xᵀexp(−M)x, shape (n,)."""
        return dot_rows(self.c * self.c, get_namespace(self.c).exp(-self.theta))

    def compute_sensitivity(self) -> Array:
        """Return H, shape (n, k, k), such that the energy's gradient with respect to M is −VᵀHV."""
        xp = get_namespace(self.c)
        theta = self.theta
        # exp(−(θᵢ + θⱼ)/2)·sinh(δ)/δ, written so that it neither overflows nor divides by zero.
        gap = xp.clip(xp.abs(theta[:, :, None] - theta[:, None, :]), 1e-20, None)
        divided_differences = xp.exp(-xp.minimum(theta[:, :, None], theta[:, None, :])) * -xp.expm1(-gap) / gap
        return self.Q @ (self.c[:, :, None] * self.c[:, None, :] * divided_differences) @ self.Q.mT


def run_lanczos(B: Array, U: Array, X: Array, depth: int) -> Krylov:
    """Run up to `depth` steps for each row of U, `(n, K)`, and of X, `(n, D)`.

    If a row's Krylov space has fewer dimensions, as at u = 0 or x = 0, its basis is padded with zero vectors.
    """
    xp = get_namespace(X)
    n, D = X.shape
    depth = min(depth, D)
    V, P, T = (xp.zeros((n, depth, width), dtype=X.dtype, device=device(X)) for width in (D, len(B), depth))
    norm = xp.sqrt(dot_rows(X, X))
    v = X / xp.where(norm > 0, norm, xp.ones_like(norm))[:, None]
    breakdown_threshold = 100 * xp.finfo(X.dtype).eps * xp.max(xp.abs(U), axis=1)
    for step in range(depth):
        V[:, step] = v
        P[:, step] = v @ B.T
        weighted = P[:, step] * U
        T[:, step, step] = dot_rows(weighted, P[:, step])
        if step + 1 < depth:
            w = weighted @ B - T[:, step, step, None] * v
            previous_vectors = V[:, : step + 1]
            w -= ((previous_vectors @ w[:, :, None]).mT @ previous_vectors)[:, 0]
            residual_norm = xp.sqrt(dot_rows(w, w))
            is_nonzero = residual_norm > breakdown_threshold
            T[:, step + 1, step] = T[:, step, step + 1] = xp.where(
                is_nonzero, residual_norm, xp.zeros_like(residual_norm)
            )
            v = w / xp.where(is_nonzero, residual_norm, xp.full_like(residual_norm, xp.inf))[:, None]
    theta, Q = xp.linalg.eigh(xp.where(xp.isfinite(T), T, xp.zeros_like(T)))
    return Krylov(V, P, xp.clip(theta, -_MAX_EXPONENT, _MAX_EXPONENT), Q, norm[:, None] * Q[:, 0])
