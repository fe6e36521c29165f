"""`striate denoise-fit`."""

from pathlib import Path


def denoise_fit(
    *paths: Path,
    out: Path = Path("denoiser.npz"),
    steps: int = 10_000,
    pretrained: bool = False,
    batch_size: int = 8,
    crop_size: int = 64,
    seed: int = 0,
    variable: str | None = None,
    axes: str | None = None,
    jobs: int | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> None:
    """Train a denoiser on your own clean images, for `striate denoise --model`. Needs the torch extra.

    Parameters
    ----------
    paths
        Clean image files and directories.
    out
        The model file.
    steps
        The number of training steps.
    pretrained
        Start from the shipped weights. Without a GPU this is far quicker than training from the start.
    batch_size
        The number of crops in a step, at least 4.
    crop_size
        The side of a crop in pixels, a multiple of 16.
    seed
        The seed of the initial weights, the crops and the simulated noise.
    variable
        The array to read from .mat and .npz files.
    axes
        The axes of arrays whose file does not name them, such as ZYX or YXC.
    jobs
        The number of threads. The default is all cores.
    device
        A PyTorch device, such as cuda.
    resume
        Continue from the checkpoint beside the model file.
    overwrite
        Replace the model file if it exists.
    """
    from striate.cli.inputs import read_input_images
    from striate.cli.models import fit_with_progress
    from striate.cli.output_directory import open_training_run
    from striate.denoising.denoiser import Denoiser

    images = read_input_images(paths, variable, axes, default_to_samples=False)
    checkpoint = out.with_name(f"{out.stem}.checkpoint.npz")
    model = Denoiser(steps, seed, jobs, device, batch_size, crop_size, pretrained)
    with open_training_run(
        out.parent, [out], [checkpoint], resume=resume, overwrite=overwrite, inputs=paths, lock_name=out.name
    ) as run:
        run.fit_model(
            out,
            checkpoint,
            lambda resume_checkpoint: fit_with_progress("denoiser", model, images, checkpoint, resume_checkpoint),
            lambda saved: model.is_same_run(saved, images),
        )
    print(out)
