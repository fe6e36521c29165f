"""`striate export`."""

from pathlib import Path


def export(model: Path, *, out: Path = Path("model.mat"), overwrite: bool = False) -> None:
    """Write a model's bases, filters and weights for MATLAB.

    Parameters
    ----------
    model
        A model file written by `striate fit`, or a pretrained model: outer-product, hsbl or sparse-coding.
    out
        A .mat file.
    overwrite
        Replace the output if it exists.
    """
    from striate.cli.models import load_image_model
    from striate.cli.output_directory import lock_output_file
    from striate.persistence.exports import export_model

    with lock_output_file(out, overwrite, inputs=(model,)):
        export_model(load_image_model(model), out)
    print(out)
