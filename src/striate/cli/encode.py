"""`striate encode`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter


def encode(
    model: Path,
    image: Path,
    *,
    out: Path = Path("maps.npy"),
    stride: int = 1,
    layer: Literal["code", "linear", "energy"] = "code",
    standardize: Annotated[bool, Parameter(negative="--no-standardize")] = True,
    variable: str | None = None,
    axes: str | None = None,
    jobs: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write a model's response maps for one image, as rows × columns × responses.

    A space-time model takes one clip, and its maps have a first axis of time.

    Parameters
    ----------
    model
        A model file written by `striate fit`, or a pretrained model: outer-product, hsbl or sparse-coding.
    image
        One image file. For a space-time model, a video, a stack or a directory of numbered frames.
    out
        A .npy file, or a .mat file with the variable `maps`.
    stride
        The distance between adjacent patches, in pixels.
    layer
        The inferred code, the signed responses of the first-layer filters, or their pooled energy.
    standardize
        Scale the image to zero mean and unit variance, like a training image. Otherwise floating-point files are
        used as stored, and integer files on a scale of 0 to 1.
    variable
        The array to read from a .mat or .npz image.
    axes
        The axes of an array in a .npy, .npz or .mat file, such as YX or YXS.
    jobs
        The number of threads. The default is every usable CPU, up to OMP_NUM_THREADS.
    device
        A PyTorch device, such as cuda. Requires the torch extra.
    overwrite
        Replace the output if it exists.
    """
    from striate.cli.models import load_image_model
    from striate.cli.output_directory import lock_output_file
    from striate.images.datasets import read_image, read_images
    from striate.persistence.exports import export_maps

    with lock_output_file(out, overwrite, inputs=(model, image)):
        image_model = load_image_model(model, jobs, device)
        if image_model.n_frames > 1:
            pixels: Any = read_images(image, variable=variable, axes=axes, color=image_model.color, videos=True)
        else:
            pixels = read_image(image, variable, axes, image_model.color)
        export_maps(image_model, pixels, out, stride, layer, standardize)
    print(out)
