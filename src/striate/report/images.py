"""The statements of what a page was measured on."""

from striate.evaluation.budget import count_inference_steps
from striate.evaluation.image_selection import ImageSelection
from striate.evaluation.response_model import ResponseModel
from striate.models.image_model import ImageModel
from striate.report.page import Section
from striate.report.references import BUILT_IN_PHOTOGRAPHS
from striate.report.table import Table


def describe_images(images: ImageSelection) -> str:
    """Return the sentences for a page's subtitle."""
    if not images.names:
        return "No video was given, so the measurements on natural patches are omitted."
    return f"Natural patches come from {images.description}. {images.overlap_note}".strip()


def describe_inference(label: str, model: ImageModel | ResponseModel) -> str:
    """Return the sentence for the subtitle if the model's inference was truncated, and otherwise ""."""
    n_steps = count_inference_steps(model)
    note = f" Inference for {label} stops after {n_steps} steps, so its responses only approximate the converged ones."
    return note if n_steps else ""


def build_image_section(images: ImageSelection) -> Section:
    """List the images, and state whether they overlap with the training images."""
    caption = f"{describe_images(images)} Each supplies the same number of patches."
    if images.are_segments:
        caption += " Segments of one video resemble each other, so the errors and any held-out result are optimistic."
    if not images.is_verified and not images.in_training.any():
        caption += " No record of the training images was available, so an overlap with them cannot be excluded."
    status = "yes" if images.in_training.any() else "no" if images.is_verified else "unknown"
    table = Table("images", ["image", "used in training"], [(name, status) for name in images.names])
    references = (BUILT_IN_PHOTOGRAPHS,) if images.is_built_in else ()
    return Section("images", "Images", caption, table=table, references=references)
