"""Gibbs sampling of the supports z in a spike-and-slab model, with the coefficients integrated out.

    p(z) ∝ exp(½zᵀJz + hᵀz)     sᵢ ~ N(0, σᵢ²) if zᵢ else 0     x = Aᵀs + noise of variance σ²

With C the covariance of x given z, Sᵢ = aᵢᵀC⁻¹aᵢ and qᵢ = aᵢᵀC⁻¹x, flipping unit i by Δ = ±1 has

    log odds = ½a·qᵢ²/(1 + aSᵢ) − ½log(1 + aSᵢ) + Δ(Jᵢ·z + hᵢ),     a = Δσᵢ²

S, q and the field Jz + h are kept current, so a rejected flip costs O(1). An accepted one needs AC⁻¹aᵢ,
which comes from P = (σ²/σᵢ² + AAᵀ)⁻¹ over the k active units alone, in O(mk).
"""

from dataclasses import dataclass

import numpy as np

from striate.runtime.compilation import compile_strict_kernel
from striate.runtime.threads import parallel_map, split_range
from striate.solvers.linalg import ORTHOGONALITY_TOLERANCE

_VECTOR_WIDTH = 32  # Rows of P are padded to a whole number of vectorized loop iterations.
_MAX_CONDITION_NUMBER = 100  # Up to this, float32 updates of P stay accurate over a whole chain.
_TASK_COUNT = 4  # Each call is split, so that a small batch of slow rows still uses several threads.


@dataclass(frozen=True)
class Chains:
    """The final state and the averages of each row's chain. Arrays have shape (n, m) unless stated otherwise."""

    support: np.ndarray
    """The last z."""
    code: np.ndarray
    """E[s | x, z] at the last z."""
    cost: np.ndarray
    """`(n,)`: −log p(x | z) at the last z."""
    covariance: np.ndarray
    """`(m, m)`: the sum over rows of Cov[s | x, z] at the last z."""
    mean_support: np.ndarray
    """The mean of z over the sweeps after the burn-in."""
    mean_code: np.ndarray
    """The mean of E[s | x, z] over the same sweeps: the posterior mean."""


@compile_strict_kernel
def _draw_uniform(state: np.ndarray) -> float:
    """Draw from (0, 1) with SplitMix64, so that each row's draws depend only on its own seed."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52


@compile_strict_kernel
def _subtract_rows(total: np.ndarray, M: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> None:
    """total −= Σ weights[j]·M[rows[j]]. Unrolling by four rows avoids most of the stores."""
    unrolled_count = len(rows) // 4 * 4
    for j in range(0, unrolled_count, 4):
        a, b, c, d = M[rows[j]], M[rows[j + 1]], M[rows[j + 2]], M[rows[j + 3]]
        p, q, r, s = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
        for column in range(len(total)):
            total[column] -= p * a[column] + q * b[column] + r * c[column] + s * d[column]
    for j in range(unrolled_count, len(rows)):
        a, p = M[rows[j]], weights[j]
        for column in range(len(total)):
            total[column] -= p * a[column]


@compile_strict_kernel
def _flip_unit(G: np.ndarray, P: np.ndarray, active: np.ndarray, k: int, i: int, ridge: float, w: np.ndarray) -> int:
    """Write σ²AC⁻¹aᵢ into w, then add unit i to P, or remove it if it is active. Return the new k."""
    t = np.zeros(-(-k // _VECTOR_WIDTH) * _VECTOR_WIDTH, G.dtype)
    index = -1
    for j in range(k):
        index = j if active[j] == i else index
    if index >= 0:  # For an active unit the column is a row of P, multiplied by G.
        for j in range(k):
            t[j] = -ridge * P[index, j]
    else:
        for j in range(k):
            w[j] = -G[i, active[j]]
        _subtract_rows(t, P, np.arange(k, dtype=np.uint32), w)
        t[k:] = 0
    for unit in range(len(G)):
        w[unit] = G[i, unit] if index < 0 else 0.0
    _subtract_rows(w, G, active[:k], t)
    scale = 1 / (ridge + max(w[i], 0.0)) if index < 0 else 1 / (ridge * t[index])
    for j in range(k):
        weight, row = G.dtype.type(scale * t[j]), P[j]
        for column in range(len(t)):
            row[column] += weight * t[column]
    if index < 0:
        for j in range(k):
            P[j, k] = P[k, j] = -scale * t[j]
        P[k, k] = scale
        active[k] = i
        return k + 1
    last = k - 1
    for j in range(last):
        P[index, j] = P[j, index] = P[last, j]
    P[index, index] = P[last, last]
    active[index] = active[last]
    return last


@compile_strict_kernel
def _run_sweeps(
    G: np.ndarray,
    orthogonal: bool,
    projections: np.ndarray,
    slab: np.ndarray,
    noise: float,
    J: np.ndarray,
    h: np.ndarray,
    temperatures: np.ndarray,
    burn_in: int,
    seeds: np.ndarray,
    outputs: np.ndarray,
    log_ratios: np.ndarray,
    covariance: np.ndarray,
) -> None:
    """Run one chain per row.

    `outputs`, of shape (4, n, m), receives z, the code, and the sum of each over the sweeps after the burn-in.
    `log_ratios` receives log p(x|z)/p(x|0).
    """
    m = len(G)
    P = np.zeros((m, -(-m // _VECTOR_WIDTH) * _VECTOR_WIDTH), G.dtype)
    active = np.empty(m, np.uint32)
    state = np.empty(1, np.uint64)
    S = np.empty(m)
    q = np.empty(m)
    field = np.empty(m)
    w = np.empty(m, G.dtype)
    for n in range(len(projections)):
        z = outputs[0, n]
        k = 0
        state[0] = seeds[n]
        for i in range(m):
            S[i] = G[i, i] / noise
            q[i] = projections[n, i] / noise
            field[i] = h[i]
        for sweep, temperature in enumerate(temperatures):
            for i in range(m):
                change = 1 - 2 * z[i]
                a = change * slab[i]
                determinant_ratio = max(1 + a * S[i], 1e-300)
                log_ratio = 0.5 * (a * q[i] ** 2 / determinant_ratio - np.log(determinant_ratio))
                u = _draw_uniform(state)
                if not log_ratio + change * field[i] > temperature * np.log(u / (1 - u)):
                    continue
                z[i] += change
                log_ratios[n] += log_ratio
                for j in range(m):
                    field[j] += change * J[i, j]
                if orthogonal:
                    S[i], q[i] = S[i] / determinant_ratio, q[i] / determinant_ratio
                    continue
                k = _flip_unit(G, P, active, k, i, noise / slab[i], w)
                # Recomputed from the exact column; otherwise the error in S would double at each flip.
                determinant_ratio = 1 + a * w[i] / noise
                S[i] = w[i] / noise
                q_factor = a * q[i] / (determinant_ratio * noise)
                S_factor = a / (determinant_ratio * noise**2)
                for j in range(m):
                    q[j] -= q_factor * w[j]
                    S[j] -= S_factor * w[j] ** 2
            for i in range(m):
                outputs[1, n, i] = z[i] * slab[i] * q[i]
                if sweep >= burn_in:
                    outputs[2, n, i] += z[i]
                    outputs[3, n, i] += outputs[1, n, i]
        for i in range(m if orthogonal else 0):
            covariance[i, i] += z[i] * slab[i] * (1 - slab[i] * S[i])
        for i in range(k):
            for j in range(k):
                covariance[active[i], active[j]] += noise * P[i, j]


class GibbsSampler:
    """The sampler for one model: bases A, `(m, D)`, slab variances, noise variance, J and h."""

    def __init__(self, A: np.ndarray, slab: np.ndarray, noise: float, J: np.ndarray, h: np.ndarray) -> None:
        self.A, self.slab, self.J, self.h = (np.array(array, np.float64, order="C") for array in (A, slab, J, h))
        self.G = self.A @ self.A.T
        self.noise = float(noise)
        off_diagonal = np.abs(self.G - np.diag(self.G.diagonal()))
        self.orthogonal = bool(off_diagonal.max() <= ORTHOGONALITY_TOLERANCE * self.G.max())
        # Flips are bound by memory traffic, so single precision doubles their speed.
        allows_float32 = A.dtype == np.float32 and not self.orthogonal
        if (
            allows_float32
            and np.linalg.eigvalsh((self.A.T * self.slab) @ self.A)[-1] < _MAX_CONDITION_NUMBER * self.noise
        ):
            self.G = self.G.astype(np.float32)

    def run(self, X: np.ndarray, seeds: np.ndarray, temperatures: np.ndarray, burn_in: int = 0) -> Chains:
        """Run one chain per row of X from z = 0, with one sweep per temperature: 1 samples, and 0 maximizes."""
        n, D = X.shape
        m = len(self.A)
        rows = X.astype(np.float64)
        projections = rows @ self.A.T
        log_ratios = np.zeros(n)
        model = self.slab, self.noise, self.J, self.h, temperatures, burn_in

        def run_block(block: slice) -> tuple[np.ndarray, np.ndarray]:
            outputs = np.zeros((4, block.stop - block.start, m))
            covariance = np.zeros((m, m))
            _run_sweeps(
                self.G,
                self.orthogonal,
                projections[block],
                *model,
                seeds[block],
                outputs,
                log_ratios[block],
                covariance,
            )
            return outputs, covariance

        parts, covariances = zip(*parallel_map(run_block, split_range(n, -(-n // _TASK_COUNT))), strict=True)
        outputs = np.concatenate(parts, axis=1)
        covariance = np.sum(covariances, axis=0)
        outputs[2:] /= len(temperatures) - burn_in
        cost = 0.5 * (np.sum(rows * rows, axis=1) / self.noise + D * np.log(2 * np.pi * self.noise)) - log_ratios
        support, code, mean_support, mean_code = outputs.astype(X.dtype, copy=False)
        return Chains(support, code, cost, covariance.astype(X.dtype), mean_support, mean_code)
