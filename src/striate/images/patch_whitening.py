"""Fitting a whitener to patches, so that it keeps their colour and their motion."""

import numpy as np
from scipy.linalg import helmert
from sklearn.base import clone

from striate.images.patch_format import PatchFormat
from striate.images.whitening import NULL_VARIANCE_FRACTION, Whitener, compute_principal_axes

_NOISE_FLOOR_FRACTION = 0.1


def _split_mean(length: int) -> list[np.ndarray]:
    """Return orthonormal rows that span the constant vectors, and, if there are any, rows that span the rest."""
    rows = helmert(length, full=True)
    return [part for part in (rows[:1], rows[1:]) if len(part)]


def _count_components(variances: np.ndarray, fraction: float) -> int:
    return min(len(variances), int(np.searchsorted(np.cumsum(variances), fraction * variances.sum())) + 1)


def select_subspace(factor: np.ndarray, patch_format: PatchFormat, fraction: float) -> np.ndarray:
    """Return orthonormal rows that span what to keep of patches with covariance `factor.T @ factor`.

    The rows of `factor` are the scaled principal axes. Nearly all the variance is achromatic and static, so each of
    the subspaces {static, changing} × {achromatic, chromatic} is reduced by itself. It keeps the components that are
    as strong as the weakest one that plain PCA would keep. It keeps further ones towards `fraction` of its own
    variance, unless they are likely to be noise. They must be a tenth as strong as its strongest component, or be in
    its first quarter, which chroma subsampling preserves, and a tenth as strong as plain PCA requires.
    """
    variances = np.square(factor).sum(axis=1)
    weakest_variance = variances[_count_components(variances, fraction) - 1]
    kept = []
    for temporal in _split_mean(patch_format.n_frames):
        for chromatic in _split_mean(patch_format.n_channels):
            basis = np.kron(temporal, np.kron(np.eye(patch_format.size**2), chromatic))
            projected = factor @ basis.T
            variances, axes = compute_principal_axes(projected.T @ projected)
            ranks = np.arange(len(variances))
            is_needed = ranks < _count_components(np.maximum(variances, 0), fraction)
            reference = np.where(4 * ranks < len(ranks), min(weakest_variance, variances[0]), variances[0])
            is_signal = variances >= _NOISE_FLOOR_FRACTION * reference
            kept.append(axes[(variances >= weakest_variance) | (is_needed & is_signal)] @ basis)
    return np.concatenate(kept)


def fit_patch_whitener(template: Whitener, patches: np.ndarray, patch_format: PatchFormat) -> Whitener:
    """Fit a clone of `template` to `patches`, after subtracting their means in place."""
    patches -= patch_format.compute_means(patches)
    rows = patches.reshape(len(patches), -1)
    # Without centring, a flat patch maps exactly to zero, and a negated patch to the negated row.
    whitener = clone(template).set_params(center=False)
    if len(patch_format.shape) == 2 or whitener.n_components is not None or whitener.variance == 1:
        return whitener.fit(rows)
    factor = whitener.set_params(n_components=rows.shape[1]).fit(rows).dewhitening_
    subspace = select_subspace(factor, patch_format, whitener.variance)
    projected = factor @ subspace.T
    variances, axes = compute_principal_axes(projected.T @ projected)
    whitener.n_components_ = rank = int(np.sum(variances > NULL_VARIANCE_FRACTION * variances[0]))
    whitener.components_ = axes[:rank] @ subspace
    whitener.explained_variance_ = variances[:rank]
    return whitener.set_params(n_components=None)
