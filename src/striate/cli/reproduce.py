"""`striate reproduce`."""

from pathlib import Path
from typing import Any, Literal

from striate.cli.pages import Extras
from striate.exceptions import OutputExistsError


def reproduce(
    source: Literal["qi-hu-2014", "garrigues"],
    *paths: Path,
    out: Path = Path("reproduction"),
    quick: bool = False,
    seed: int = 0,
    log: bool = False,
    variable: str | None = None,
    axes: str | None = None,
    jobs: int | None = None,
    figure_format: Literal["pdf", "svg", "png"] = "pdf",
    figure_width: Literal["double", "single"] = "double",
    resume: bool = False,
    overwrite: bool = False,
) -> None:
    """Repeat a published study with its baselines, and test each of its claims.

    Parameters
    ----------
    source
        The study.
    paths
        Image files and directories. Every sixth image is held out. The default is the built-in photographs.
    out
        The output directory, for report.html, the models, the figures and the tables.
    quick
        Shrink every model, to try the procedure. The results then say little about the source.
    seed
        The seed of every fit.
    log
        Take the logarithm of each image.
    variable
        The array to read from .mat and .npz files.
    axes
        The axes of arrays whose file does not name them, such as ZYX or YXC.
    jobs
        Number of threads. The default is all cores.
    figure_format
        The format of the saved figures.
    figure_width
        The width of the saved figures: two journal columns (183 mm) or one (89 mm).
    resume
        Continue from the checkpoints and finished models in the output directory.
    overwrite
        Replace an earlier run in the output directory.
    """
    from striate.cli.inputs import read_input_images
    from striate.cli.models import fit_with_progress
    from striate.cli.output_directory import open_training_run
    from striate.report.reproductions import build_garrigues_page, build_qi_hu_page
    from striate.reproductions.garrigues import reproduce_garrigues
    from striate.reproductions.qi_hu import reproduce_qi_hu

    images = read_input_images(paths, variable, axes, default_to_samples=True)
    page_path = out / "report.html"
    checkpoints = sorted(out.glob("*.checkpoint.npz"))
    model_paths = sorted(set(out.glob("[!.]*.npz")) - set(checkpoints))
    if not (overwrite or checkpoints or (resume and model_paths)) and any(out.glob("[!.]*")):
        raise OutputExistsError(f"{out} is not empty; pass --resume or --overwrite, or choose another --out.")
    outputs = [*model_paths, page_path]
    with open_training_run(out, outputs, checkpoints, resume=resume, overwrite=overwrite, inputs=paths) as run:

        def fit(name: str, model: Any, training: Any) -> Any:
            checkpoint = out / f"{name}.checkpoint.npz"
            return run.fit_model(
                out / f"{name}.npz",
                checkpoint,
                fit=lambda resume: fit_with_progress(name, model, training, checkpoint, resume),
                is_same_run=lambda saved: model.is_same_run(saved, training),
            )

        settings = {"seed": seed, "n_jobs": jobs, "log": log}
        if source == "garrigues":
            page = build_garrigues_page(reproduce_garrigues(images, quick, fit, **settings))
        else:
            page = build_qi_hu_page(reproduce_qi_hu(images, quick, fit, **settings))
        extras = Extras(out / "figures", figure_format, figure_width, out / "tables", overwrite=True)
        extras.write_outputs(page, page_path, paths, jobs)
