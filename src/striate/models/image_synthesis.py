"""The methods of `ImageModel` that lead from codes back to pixels."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from striate._validation import check_count, check_memory, import_extra
from striate.models.capabilities import check_capability
from striate.models.layers import count_responses

if TYPE_CHECKING:
    import torch

_SAMPLING_BYTES_PER_VALUE = 48  # Six float64 temporaries.


class ImageSynthesisMixin:
    """Sampling, reconstruction and the differentiable module of an `ImageModel`."""

    def sample(self: Any, n: int, random_state: Any = None) -> np.ndarray:
        """Draw patches from a generative model.

        The model describes neither the mean of a patch nor the components that the whitener drops, so both are zero.

        Parameters
        ----------
        n : int
            The number of patches.
        random_state : int or generator, optional
            The seed.

        Returns
        -------
        float32 ndarray of shape (n, patch_size, patch_size)
            In the units of `sample_patches`. A colour or space-time model gives the axes of `basis_images_`.

        Raises
        ------
        InvalidInputError
            If the estimator has no density. The message names the models that have one.

        Examples
        --------
        >>> import striate
        >>> model = striate.ImageModel(striate.ScaleMixture(n_steps=5), patch_size=4).fit(striate.sample_images()[:1])
        >>> model.sample(10, random_state=0).shape
        (10, 4, 4)
        """
        check_is_fitted(self, "estimator_")
        check_capability(self.estimator_, "sample", "draw samples, because it has no normalised density")
        n = check_count("n", n)
        check_memory(f"{n} samples", _SAMPLING_BYTES_PER_VALUE * n * self.whitener_.components_.shape[1], "reduce n")
        return self.draw_rows(self.estimator_.sample(n, random_state))

    def reconstruct(self: Any, image: Any, mask: Any = None, *, stride: int | None = None) -> np.ndarray:
        """Rebuild an image from the codes of its patches, or infer its missing pixels.

        Without `mask`, each patch is decoded from its first-layer coefficients, its mean and contrast are restored,
        and overlapping patches are averaged. The outer-product code describes xxᵀ and has no signs or phases, so
        that model multiplies each patch by the matrix that its code describes.

        With `mask`, the valid pixels are returned unchanged, and the others take their most probable values under
        the model. A hole wider than a patch is filled smoothly, without texture.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, 1 to 4)
            In any units. A space-time model requires a leading axis of frames. A grey model processes each colour
            channel separately. Alpha is copied.
        mask : array-like of bool, optional
            True at valid pixels. It has the shape of `image`, or that shape without channels or frames. The values
            of `image` where it is false are ignored, and may be NaN.
        stride : int, optional
            The distance between adjacent patches, from 1 to `patch_size`. The default is a third of `patch_size`.
            Time is proportional to the number of patches.

        Returns
        -------
        ndarray
            The shape, dtype and units of `image`, clipped to the range of its valid values. Integers are rounded.

        Examples
        --------
        >>> import striate
        >>> import numpy as np
        >>> image = striate.sample_images()[0][100:164, 200:264]
        >>> model = striate.ImageModel(striate.HSBL(n_units=4, n_steps=20, random_state=0), patch_size=6).fit(image)
        >>> mask = np.random.default_rng(0).random(image.shape) < 0.5
        >>> bool(np.std(model.reconstruct(np.where(mask, image, np.nan), mask) - image) < 0.2 * image.std())
        True
        """
        from striate.models.reconstruction.arrays import Reconstructor

        check_is_fitted(self, "estimator_")
        return Reconstructor(self, stride, has_mask=mask is not None).process_image(image, mask)

    def to_torch(self: Any, layer: str = "code", stride: int = 1) -> "torch.nn.Module":
        """Build a differentiable PyTorch module from images to response maps, preprocessing included.

        The maps equal those of `encode(image, stride, layer, standardize=False)`. An inferred code is differentiated
        implicitly on its active set, to any order. It is solved on the CPU, and in float64 to rounding error.

        Parameters
        ----------
        layer : {"code", "linear", "energy"}
            The inferred code, the signed responses of the filters, or their pooled energy. See `transform`.
        stride : int
            The distance between adjacent patches, in pixels.

        Returns
        -------
        torch.nn.Module
            Maps shape (n, channels, height, width), in the units of `sample_patches`, to (n, units, rows, columns),
            with the input's dtype and device. A colour model takes 3 channels. A space-time model maps
            (n, channels, frames, height, width) to (n, units, frames - n_frames + 1, rows, columns), and also takes
            exactly `n_frames` frames concatenated along the channel axis. The module is a copy of the model.

        Examples
        --------
        >>> import striate
        >>> import torch
        >>> model = striate.ImageModel(striate.SparseCoding(n_bases=20, n_steps=5), patch_size=4)
        >>> module = model.fit(striate.sample_images()[:1]).to_torch(stride=2)
        >>> module(torch.randn(3, 1, 16, 16)).shape
        torch.Size([3, 20, 7, 7])
        """
        check_is_fitted(self, "estimator_")
        count_responses(self.estimator_, layer)
        stride = check_count("stride", stride)
        if layer == "code":
            check_capability(self.estimator_, "code_form", "differentiate layer='code', only layer='linear'")
        import_extra("torch", "torch", "to_torch")
        from striate.models.differentiable.module import ResponseMaps

        return ResponseMaps(self, layer, stride)
