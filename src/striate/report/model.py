"""The report on one model."""

from matplotlib.figure import Figure

from striate import figures
from striate.evaluation.color_and_motion import UNITS
from striate.evaluation.protocols import HasCouplings, HasScaleDistribution, get_energy_pooling, get_pooling
from striate.evaluation.regions import Separation
from striate.evaluation.response_model import ResponseModel, get_patch_format
from striate.evaluation.study import Study
from striate.figures.training import get_stage_names
from striate.models.image_model import ImageModel
from striate.models.registry import get_model_name
from striate.physiology.measures import FilterMeasures
from striate.report.coding import (
    build_coding_summary,
    build_component_section,
    build_coupling_section,
    build_dependence_section,
    build_posterior_section,
    build_sample_section,
    build_scale_section,
)
from striate.report.color_and_motion import (
    add_stimulus_notes,
    build_color_section,
    build_color_summary,
    build_motion_section,
    build_motion_summary,
    build_tuning_table,
)
from striate.report.explorer import build_explorer_section
from striate.report.filters import (
    build_filter_summary,
    build_filter_table,
    build_first_layer_section,
    build_histogram_section,
)
from striate.report.images import build_image_section, describe_images, describe_inference
from striate.report.layout import Layout
from striate.report.overview import build_overview_section, list_findings
from striate.report.page import Page, Section
from striate.report.references import QI_HU, get_model_references
from striate.report.table import Table
from striate.report.units import (
    build_distribution_section,
    build_eigenvector_section,
    build_pooling_section,
    build_tuning_section,
    build_unit_summary,
    build_unit_table,
)
from striate.report.v1_score import (
    build_interval_section,
    build_property_section,
    build_property_table,
    build_score_summary,
)


def get_filter_stacks(study: Study) -> dict[str, FilterMeasures]:
    """Return the stacks of filters that a study measured, by label."""
    stacks = {
        "filters" if isinstance(study.model, ResponseModel) else "basis images": study.bases,
        "filter images": study.filters,
        "ICA basis images": study.ica_bases,
    }
    return {label: stack for label, stack in stacks.items() if stack}


def build_region_section(separation: Separation) -> Section:
    """Build Qi & Hu's figure 5."""
    n_panels = len(separation.projections) + 1

    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(n_panels, 5 if n_panels == 5 else 4, 1)
        figures.plot_regions(axes, separation)
        return figure

    caption = (
        "Linear discriminant analysis (LDA) is fitted to patches from one half of each outlined region. The dots are "
        "patches from the other half, on its first two axes, and each title gives the accuracy on them; chance is "
        f"{1 / len(separation.regions):.0%}. Separate clusters mean that the representation discriminates the regions. "
        "Signed codes fail because a patch and its negative are equally likely. Regions of the same texture give "
        "chance for every representation; the options --photograph and --region choose others."
    )
    return Section("regions", "Region separation", caption, draw, references=(QI_HU,))


def build_history_section(model: ImageModel) -> Section:
    """Build the learning curve."""
    history = model.estimator_.history_
    n_stages = len(get_stage_names(history))

    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(n_stages, max(n_stages, 2), 0.55)
        figures.plot_history(axes, history)
        return figure

    caption = (
        "The objective on each step's new patches (pale) and its running mean; lower is better. Each stage minimises "
        "its own objective, so compare only within a panel."
    )
    return Section("learning", "Learning curve", caption, draw)


def build_settings_section(model: ImageModel) -> Section:
    """Tabulate the settings that reproduce the model."""
    settings = model.estimator_.get_params() | {"random_state": model.estimator_.seed_}
    rows = [
        ("model", get_model_name(model.estimator_)),
        *(
            (name, f"array {value.shape}" if getattr(value, "ndim", 0) else str(value))
            for name, value in settings.items()
        ),
        ("patch_size", model.patch_size),
        ("color", model.color),
        ("n_frames", model.n_frames),
        ("frame_views", model.frame_views),
        ("dimensions after whitening", model.whitener_.n_components_),
        ("contrast normalisation", model.contrast_),
        ("log", model.log),
        ("training frames" if model.n_frames > 1 else "training images", model.n_images_),
    ]
    caption = "The same images, settings and seed give the same model."
    table = Table("settings", ["setting", "value"], rows)
    return Section("settings", "Settings", caption, table=table, references=get_model_references(model.estimator_))


def _build_prior_sections(study: Study) -> list[Section]:
    """Build the sections on whatever an `ImageModel` has beyond its bases."""
    if isinstance(study.model, ResponseModel) or study.bases is None:
        return []
    estimator = study.model.estimator_
    sections = []
    if get_energy_pooling(estimator) is not None and study.units and study.units.pooling is not None:
        sections.append(build_pooling_section(study.bases, study.units.pooling, study.units.tuning, study.unit_indices))
    elif (pooling := get_pooling(estimator)) is not None:
        sections.append(build_component_section(study.bases, pooling))
    if study.units and study.units.eigenfeatures:
        sections.append(build_eigenvector_section(study.units.eigenfeatures, study.units.tuning, study.unit_indices))
    if isinstance(estimator, HasCouplings):
        sections.append(build_coupling_section(study.bases, estimator.couplings_))
    if isinstance(estimator, HasScaleDistribution):
        sections.append(build_scale_section(estimator.multipliers_, estimator.weights_))
    if study.samples:
        sections.append(build_sample_section(study.samples, study.model.patch_format))
    if study.coding and study.has_coefficients:
        sections.append(build_dependence_section(study.coding, {"model": study.coding.sparsity}))
    if study.coding and study.coding.posterior:
        sections.append(build_posterior_section(study.coding.posterior))
    return sections


def _describe_model(study: Study) -> str:
    model = study.model
    shape = get_patch_format(model)
    patches = f"{shape.size}×{shape.size} {'colour ' * shape.color}patches"
    if shape.n_frames > 1:
        patches = f"{shape.n_frames}-frame {patches}"
    n_probed = study.n_units if study.unit_indices is None else len(study.unit_indices)
    sample = f" A random {n_probed} of the {study.n_units} units are probed." if n_probed < study.n_units else ""
    if isinstance(model, ResponseModel):
        return f"{study.n_units} units on {patches}.{sample}"
    noun = "frame" if shape.n_frames > 1 else "image"
    return f"Learned from {patches} of {model.n_images_} {noun}{'' if model.n_images_ == 1 else 's'}.{sample}"


def model_page(study: Study) -> Page:
    """Build the report on one model: an overview and three findings, the figures, then the tables.

    Parameters
    ----------
    study : Study
        The result of `study_model`.

    Returns
    -------
    Page
        The report. `Page.save` writes it as one HTML file.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> page = striate.model_page(striate.study_model(compute_energy_responses, size=12))
    >>> page.title
    'striate report: compute_energy_responses'
    """
    model = study.model
    units = study.units
    summarized = study.grey_static_units
    image_model = None if isinstance(model, ResponseModel) else model
    stacks = get_filter_stacks(study)
    sections = [build_overview_section(study)]
    tables = [build_filter_table(label.lower().replace(" ", "-"), stack) for label, stack in stacks.items()]
    if study.bases:
        name, kind = ("bases", "basis images") if image_model else ("filters", "filters")
        sections.append(build_first_layer_section(name, study.bases, kind, units.pooling if units else None))
    if study.color:
        sections.append(build_color_section(study.color, has_controls=image_model is not None))
    if study.motion:
        sections.append(build_motion_section(study.motion, has_controls=image_model is not None))
    if stacks:
        sections.append(build_histogram_section(stacks))
    sections += _build_prior_sections(study)
    if units and summarized and study.unit_indices is not None:
        sections.append(build_tuning_section(summarized))
        sections.append(build_distribution_section(summarized))
        sections.append(build_explorer_section(study))
        tables.append(build_unit_table(units.tuning, study.unit_indices))
        tables += [build_tuning_table("color", study.color[UNITS], study.unit_indices)] if study.color else []
        tables += [build_tuning_table("motion", study.motion[UNITS], study.unit_indices)] if study.motion else []
    sections.append(build_property_section({name: scores.model for name, scores in study.v1_scores.items()}))
    tables.append(build_property_table(study.v1_scores))
    if study.separation:
        sections.append(build_region_section(study.separation))
    if image_model:
        sections.append(build_history_section(image_model))
    sections += [build_color_summary(study.color)] if study.color else []
    sections += [build_motion_summary(study.motion)] if study.motion else []
    sections += [build_score_summary(study.v1_scores), build_interval_section(study.v1_scores)]
    if study.coding and (study.has_coefficients or study.coding.likelihood):
        sections.append(build_coding_summary(study.coding, study.images, study.has_coefficients))
    if summarized:
        sections.append(build_unit_summary(summarized))
    if stacks:
        sections.append(build_filter_summary(stacks))
    if study.images.names:
        sections.append(build_image_section(study.images))
    if image_model:
        sections.append(build_settings_section(image_model))
    count_note = f"It covers {len(summarized.tuning.peak)} of {len(units.tuning.peak)}." if units and summarized else ""
    sections = add_stimulus_notes(sections, [get_patch_format(model)], count_note)
    title = model.name if isinstance(model, ResponseModel) else get_model_name(model.estimator_)
    subtitle = f"{_describe_model(study)} {describe_images(study.images)}" + describe_inference("this model", model)
    return Page(f"striate report: {title}", list_findings(study), sections, tables, subtitle)
