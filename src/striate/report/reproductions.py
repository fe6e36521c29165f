"""The pages that `striate reproduce` writes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from striate.evaluation.coding import LassoComparison, compute_sparsity_index
from striate.evaluation.protocols import HasCouplings
from striate.report.coding import (
    build_component_section,
    build_coupling_section,
    build_dependence_section,
    build_posterior_section,
)
from striate.report.comparison import build_comparison_summary
from striate.report.filters import (
    build_filter_summary,
    build_filter_table,
    build_first_layer_section,
    build_histogram_section,
)
from striate.report.images import build_image_section, describe_images
from striate.report.model import build_history_section, build_region_section, build_settings_section, get_filter_stacks
from striate.report.page import Page, Section
from striate.report.references import GARRIGUES, QI_HU
from striate.report.table import Table
from striate.report.units import (
    build_eigenvector_section,
    build_pooling_section,
    build_tuning_section,
    build_unit_summary,
    build_unit_table,
)
from striate.report.v1_score import build_property_section, build_score_summary
from striate.reproductions import garrigues, qi_hu
from striate.reproductions.protocol import Claim


def _build_claims_section(claims: Sequence[Claim], source: str) -> Section:
    columns = ["claim", "source", "measure", "published recipe", "test", "verdict", "default recipe"]
    rows = [
        (
            claim.statement,
            claim.published,
            claim.measure,
            claim.value,
            claim.criterion.description,
            "reproduced" if claim.reproduced else "NOT reproduced",
            claim.default_value,
        )
        for claim in claims
    ]
    caption = (
        "The verdict is on the published recipe. The source gives few numbers, so each test is striate's own reading "
        "of the claim, and the source's values are model-read from its plots. Shapes are those of basis images."
    )
    return Section("claims", "The claims", caption, table=Table("claims", columns, rows), references=(source,))


def summarize_claims(claims: Sequence[Claim]) -> str:
    """Return the number of reproduced claims, and list the others."""
    failed = ", ".join(f"“{claim.statement}”" for claim in claims if not claim.reproduced)
    count = f"{sum(claim.reproduced for claim in claims)} of {len(claims)} claims are reproduced."
    return f"{count} Not reproduced: {failed}." if failed else count


def _build_accuracy_section(result: qi_hu.QiHu) -> Section:
    by_texture = qi_hu.collect_accuracy(result.texture_separations)
    by_quarter = qi_hu.collect_accuracy(result.quarter_separations)
    rows = [
        (name, *(reduce(accuracy[name]) for accuracy in (by_texture, by_quarter) for reduce in (np.mean, min, max)))
        for name in by_texture
    ]
    columns = [f"{kind}: {statistic}" for kind in ("textures", "quarters") for statistic in ("mean", "min", "max")]
    caption = (
        f"Accuracy on four regions of each of {len(result.texture_separations)} held-out photographs; chance is 0.25. "
        "“Textures” are the tiles whose training halves differ most in their power spectra, equalised in mean and "
        "contrast. That choice favours codes of energy, as the paper's choice of distinct textures does. “Quarters” "
        "are the photograph's four quarters, as they are."
    )
    table = Table("region-accuracy", ["representation", *columns], rows)
    return Section("region-accuracy", "Region separation on held-out photographs", caption, table=table)


def build_qi_hu_page(result: qi_hu.QiHu) -> Page:
    """Build the table of claims, then the paper's six figures from the published recipe."""
    study = result.paper
    units = qi_hu.get_units(study)
    bases = qi_hu.get_bases(study)
    stacks = get_filter_stacks(study)
    assert units.pooling is not None
    assert units.eigenfeatures is not None
    paper_figures = [
        build_first_layer_section("bases", bases, "basis images"),
        build_histogram_section(stacks),
        build_pooling_section(bases, units.pooling, units.tuning),
        build_tuning_section(units),
        build_region_section(result.texture_separations[0]),
        build_eigenvector_section(units.eigenfeatures, units.tuning),
    ]
    scores = {
        f"{recipe} recipe: {name}": score
        for recipe, measured in (("published", study), ("default", result.default))
        for name, score in measured.v1_scores.items()
    }
    sections = [
        _build_claims_section(result.claims, QI_HU),
        *(
            replace(section, name=f"figure-{number}", title=f"Figure {number}: {section.title}")
            for number, section in enumerate(paper_figures, 1)
        ),
        build_property_section({name: score.model for name, score in study.v1_scores.items()}),
        build_history_section(result.paper_model),
        _build_accuracy_section(result),
        build_score_summary(scores),
        build_unit_summary(units),
        build_filter_summary(stacks),
        build_image_section(study.images),
        build_settings_section(result.paper_model),
    ]
    tables = [build_filter_table("basis-images", bases), build_unit_table(units.tuning, study.unit_indices)]
    subtitle = f"Every model was trained on the same {result.n_training} images. {describe_images(study.images)}"
    return Page("Reproduction of Qi & Hu (2014)", [summarize_claims(result.claims)], sections, tables, subtitle)


def _build_lasso_section(lassos: Mapping[str, LassoComparison]) -> Section:
    rows = [
        (
            name,
            comparison.error,
            *(np.count_nonzero(code, axis=1).mean() for code in (comparison.code, comparison.lasso)),
            *(compute_sparsity_index(code).mean() for code in (comparison.code, comparison.lasso)),
        )
        for name, comparison in lassos.items()
    ]
    columns = ["code", "relative error", "non-zeros", "lasso's non-zeros", "sparsity index", "lasso's index"]
    caption = (
        "Each code beside the lasso's on the same bases, with the lasso's penalty set to give the same mean squared "
        "error on held-out patches. Posterior means are rarely exactly zero, so compare them by the index."
    )
    return Section("lasso", "Sparsity at equal error", caption, table=Table("lasso", columns, rows, digits=3))


def build_garrigues_page(result: garrigues.Garrigues) -> Page:
    """Build the table of claims, the slides' figures, and the tables that compare the models."""
    entries = result.entries
    corrected = entries[garrigues.CORRECTED]
    mrf = result.models[garrigues.MRF].estimator_
    assert corrected.coding.posterior is not None
    assert isinstance(mrf, HasCouplings)
    variants = {
        garrigues.SLIDES: "the slides' rule",
        garrigues.CORRECTED: "the corrected rule",
        garrigues.OVERCOMPLETE: "twice overcomplete",
        garrigues.DEFAULT: "the default recipe",
    }
    components = [
        replace(
            build_component_section(garrigues.get_bases(entries[name]), result.models[name].estimator_.pooling_, name),
            title=f"Density components, {label}",
        )
        for name, label in variants.items()
    ]
    sparsity_indices = {name: entries[name].coding.sparsity for name in (garrigues.ICA_LAPLACE, *variants)}
    sections = [
        _build_claims_section(result.claims, GARRIGUES),
        build_first_layer_section("ica-bases", garrigues.get_bases(corrected), "basis images of orthogonal ICA"),
        build_dependence_section(corrected.coding, sparsity_indices),
        *components,
        build_posterior_section(corrected.coding.posterior),
        build_coupling_section(garrigues.get_bases(entries[garrigues.MRF]), mrf.couplings_),
        build_comparison_summary(entries),
        _build_lasso_section(result.lassos),
        build_image_section(corrected.images),
        build_settings_section(result.models[garrigues.SLIDES]),
    ]
    lead = [
        summarize_claims(result.claims),
        f"{garrigues.SLIDES} and {garrigues.CORRECTED} differ only in the learning rule. They and "
        f"{garrigues.OVERCOMPLETE} assume a noise variance of 0.1, which makes codes sparse and lowers the likelihood. "
        f"{garrigues.DEFAULT} has the default settings: less noise and fewer units.",
    ]
    subtitle = (
        f"Every model was trained on the same {result.n_training} images, with the same whitener. "
        f"{describe_images(corrected.images)}"
    )
    return Page("Reproduction of Garrigues' hierarchical sparse Bayesian learning", lead, sections, subtitle=subtitle)
