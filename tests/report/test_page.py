import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import striate
from striate.evaluation.image_selection import draw_patches
from striate.models.pixel_likelihood import compute_pixel_log_likelihood
from striate.physiology.stimuli import compute_energy_responses, sample_gabors
from striate.report.examples import choose_examples
from striate.report.filters import choose_montage_columns
from striate.report.page import Page, Section
from striate.report.references import get_model_references
from striate.report.table import Table

MARKUP = '<img src=x onerror="document.title=1"> & $x^$'


@pytest.fixture(scope="module")
def study(fitted, photographs):
    return striate.study_model(fitted, photographs)


@pytest.fixture(scope="module")
def page(study):
    return striate.model_page(study)


def get_section(page, name):
    [section] = [section for section in page.sections if section.name == name]
    return section


def fit_small_model(estimator, photographs, size=6):
    return striate.ImageModel(estimator.set_params(n_steps=20, random_state=0), size).fit(photographs[:6])


def test_user_text_is_escaped():
    section = Section("s", MARKUP, MARKUP, table=Table("t", [MARKUP], [(MARKUP,)]), references=[MARKUP])
    html = Page(MARKUP, [MARKUP], [section], subtitle=MARKUP).to_html()
    assert "<img" not in html
    assert html.count("&lt;img") == 10


def test_page_opens_with_figures_and_three_findings(page, study):
    kinds = ["table" if section.table else "figure" for section in page.sections]
    assert kinds == sorted(kinds)
    assert page.sections[0].name == "overview"
    bases, phase, scores = page.lead
    assert f"{study.bases.gabors.good.mean():.0%} of the 64 bases" in bases
    assert f"{study.units.tuning.phase_minimum:.2f} of its peak" in phase
    assert "learned from shifted views" in phase
    for population in study.v1_scores.values():
        expected = "is {:.2f}, against {:.2f} with shuffled weights and {:.2f} with random bases"
        assert expected.format(*(result.score for result in vars(population).values())) in scores
    assert "8 images used in training" in page.subtitle


def test_flat_filters_give_a_page_without_warnings():
    page = striate.model_page(striate.study_model(np.zeros((2, 3, 3))))
    assert "0% of the 2 filters fit a Gabor" in page.to_html()
    assert page.lead[2].startswith("The V1 score of the units is 0.00")


def test_examples_are_the_best_units_and_a_disjoint_random_sample():
    units, titles = zip(*choose_examples(np.array([1, 9, np.nan, 3, 8, 2, 0]), 2, "best"), strict=True)
    assert units[:2] == (1, 4)
    assert len(set(units)) == 4
    assert [title.split(":")[0] for title in titles] == ["best", "best", "random", "random"]
    assert choose_examples(np.ones(1), 3, "best") == [(0, "best: unit 0")]


def test_csv_angles_are_in_degrees_and_name_their_unit(page, study):
    tables = {
        table.name: dict(zip(table.columns, zip(*table.rows, strict=True), strict=True)) for table in page.measurements
    }
    for name in ("basis-images", "units"):
        angles = [
            column
            for column in tables[name]
            if re.search("orientation|half_width|(^|preferred_)phase(?!_ratio)", column)
        ]
        assert len(angles) == 4
        assert all(column.endswith("_degrees") for column in angles)
    np.testing.assert_allclose(
        tables["basis-images"]["orientation_degrees"], np.degrees(study.bases.gabors.orientation)
    )
    assert len(tables["v1-properties"]["score"]) == 2 * 3 * 15


def test_even_units_report_the_second_harmonic_and_held_out_likelihood(photographs):
    study = striate.study_model(fit_small_model(striate.HSBL(n_units=4), photographs), photographs)
    page = striate.model_page(study)
    rows = {row[0].split()[0]: row[1] for row in get_section(page, "findings").table.rows}
    assert "F1/F0" not in rows
    assert rows["F2/F0"] == pytest.approx(np.median(study.units.tuning.f2_f0[~study.units.tuning.silent]))
    [table] = [table for table in page.measurements if table.name == "units"]
    assert np.isnan([row[table.columns.index("f1_f0")] for row in table.rows]).all()
    assert f"On 2 held-out images, the model gains at least {study.coding.likelihood.mean:.3f} ±" in page.lead[1]
    assert get_section(page, "images").table.rows == [("image 6", "no"), ("image 7", "no")]
    assert f"{study.coding.likelihood.mean_nats:.1f} nats per patch" in page.lead[1]

    # Samples and natural patches share one scale, so that a wrong contrast is visible.
    axes = get_section(page, "samples").create_figure().axes
    drawn = [ax.images[0].get_array()[:6, :6] for ax in axes]
    gains = [tile.std() / patches[0].std() for tile, patches in zip(drawn, study.samples.values(), strict=True)]
    assert gains[0] == pytest.approx(gains[1], rel=1e-3)


def test_density_without_a_code_reports_only_its_likelihood(photographs):
    model = fit_small_model(striate.HSBLMixture(n_classes=2), photographs, size=3)
    page = striate.model_page(striate.study_model(model, photographs[6:]))
    assert "nats per patch, over 8 dimensions" in page.lead[1]
    assert "dependence" not in [section.name for section in page.sections]
    assert not any("sparsity" in row[0] for row in get_section(page, "coding").table.rows)


def test_likelihoods_in_pixel_space_are_compared_only_within_one_subspace(photographs):
    def fit_mixture(images, n_components):
        estimator = striate.ScaleMixture(n_steps=10, random_state=0)
        return striate.ImageModel(estimator, 3, striate.Whitener(n_components=n_components)).fit(images)

    settings = {"first": (photographs[:1], 8), "other whitener": (photographs[1:2], 8), "fewer": (photographs[:1], 5)}
    models = {name: fit_mixture(*arguments) for name, arguments in settings.items()}
    entries = striate.compare_models(models, photographs[2:3], physiology=False)
    page = striate.comparison_page(entries)
    rows = get_section(page, "likelihoods").table.rows
    assert [row[4:] for row in rows] == [[8, "yes"], [8, "yes"], [5, "no: other dimensions"]]
    assert "The likelihood of fewer cannot be compared with that of first" in page.lead[1]
    assert not entries["other whitener"].comparable
    patches = draw_patches(entries["first"].images, 3, False, 2000).patches
    assert rows[0][1] == pytest.approx(compute_pixel_log_likelihood(models["first"], patches).mean(), abs=1e-3)


def test_montage_follows_the_topographic_grid(photographs):
    model = fit_small_model(striate.TopographicICA(), photographs)
    pooling = model.estimator_.pooling_
    section = get_section(striate.model_page(striate.study_model(model, photographs)), "bases")
    columns = (section.create_figure().axes[0].images[0].get_array().shape[1] + 1) // 7
    assert np.flatnonzero(pooling[10]).tolist() == [10 + i * columns + j for i in (-1, 0, 1) for j in (-1, 0, 1)]


@pytest.mark.parametrize(("n_filters", "pool_size"), [(122, 4), (85, 3), (30, 16)])
def test_subspace_pools_do_not_wrap_across_rows(n_filters, pool_size):
    pooling = np.arange(n_filters) // pool_size == np.arange(-(-n_filters // pool_size))[:, None]
    columns, actual_size, _ = choose_montage_columns(n_filters, pooling.astype(float))
    assert (columns % pool_size, actual_size) == (0, pool_size)


def test_references_are_those_of_the_data_that_was_used(page):
    def list_first_authors(references):
        return {re.split(r",| &| \(", reference)[0] for reference in references}

    assert {"Qi", "Marques", "Ringach", "Cavanaugh", "Movshon", "Bonds"} <= list_first_authors(page.references)
    assert sum(reference.startswith("Qi") for reference in page.references) == 1
    assert "Garrigues" not in " ".join(page.references)
    simple = striate.model_page(striate.study_model(sample_gabors(4, 8)))
    assert not {"Movshon", "Bonds"} & list_first_authors(simple.references)


def test_model_is_cited_through_its_docstring():
    class Model:
        """Summary.

        References
        ----------
        First (2001). A title
        on two lines.

        Second (2002).

        Examples
        --------
        None.
        """

    assert get_model_references(Model()) == ["First (2001). A title on two lines.", "Second (2002)."]
    assert get_model_references(striate.OuterProduct())[0].startswith("Qi")


def test_comparison_shows_preprocessing_and_the_energy_control(fitted, photographs):
    models = {
        "normalized": fitted,
        "raw": fit_small_model(striate.ICA(), photographs),
        "$f^$": compute_energy_responses,
    }
    page = striate.comparison_page(striate.compare_models(models, photographs, size=10))
    rows = get_section(page, "comparison").table.rows
    assert [row[2:5] for row in rows] == [[8, "yes", "up to 6 pixels"], [6, "no", "no"], [10, None, None]]
    table = get_section(page, "comparison-tuning").table
    normalized, raw, _ = (row[table.columns.index("masking, energy unit")] for row in table.rows)
    assert normalized < 0.7 < 0.9 < raw
    assert "differ in patch size" in page.lead[-1]
    legend = get_section(page, "tuning").create_figure().axes[-1].get_legend()
    assert [text.get_text() for text in legend.texts][:3] == list(models)


@pytest.mark.parametrize(("width", "millimeters"), [("single", 89), ("double", 183)])
def test_exported_figures_have_column_widths_and_truetype_fonts(width, millimeters, page, tmp_path):
    short = Page("title", [], [get_section(page, "tuning")])
    for suffix in ("pdf", "png"):
        short.save_figures(tmp_path, suffix, width)
    pdf = (tmp_path / "tuning.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) * 25.4 / 72 == pytest.approx(millimeters)
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    with Image.open(tmp_path / "tuning.png") as image:
        assert (image.width, image.info["Software"]) == (int(millimeters / 25.4 * 300), "striate")


def test_every_figure_fits_a_single_column(page, tmp_path):
    for path, figure in page.figure_files(tmp_path, width="single").items():
        figure.draw_without_rendering()  # A layout that does not fit warns.
        assert figure.get_figheight() < 12, path.name
        label_ends = [ax.xaxis.label.get_window_extent().x1 for ax in figure.axes if ax.axison]
        assert max(label_ends) <= figure.bbox.x1, path.name


@pytest.fixture(scope="module")
def browser():
    browser_path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser_path is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium or Chrome on PATH")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser_path, args=flags)


def test_page_in_a_notebook_is_isolated_and_interactive(browser, page, tmp_path):
    short = Page(MARKUP, [], [get_section(page, "units"), get_section(page, "settings")])
    notebook = f"<style>h1 {{ display: none }}</style><p>cell</p>{short._repr_html_()}"
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{notebook}', encoding="utf-8")
    with browser.new_page(offline=True) as tab:
        tab.goto((tmp_path / "notebook.html").as_uri())
        frame = tab.frame_locator("iframe")
        frame.get_by_role("link", name="Settings").click()
        frame.get_by_role("button", name="Unit 5").click()
        assert frame.locator("#unit-detail h3").inner_text() == "Unit 5"
        assert frame.locator("h1").is_visible()
        assert frame.locator("h1").inner_text() == MARKUP
        assert tab.evaluate("getComputedStyle(document.body).maxWidth") == "none"


def test_page_works_offline_in_a_browser(browser, page, fitted, tmp_path):
    page.save(tmp_path / "report.html")
    errors = []
    with browser.new_page(offline=True) as tab:
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request))
        tab.goto((tmp_path / "report.html").as_uri())
        tab.get_by_role("button", name="Unit 5").click()
        detail = tab.locator("#unit-detail")
        assert detail.locator("h3").inner_text() == "Unit 5"
        assert f"{fitted.estimator_.pooling_[5].max():.2f}" in detail.locator(".tiles").first.inner_text()
        assert (detail.locator("polyline").count(), detail.locator("canvas").count()) == (8, 5 + 1 + 6 + 10)
        assert detail.locator("line").count() > 3
        pixels = detail.locator("canvas").first.evaluate("c => [...c.getContext('2d').getImageData(0, 0, 8, 8).data]")
        strongest = fitted.basis_images_[fitted.estimator_.pooling_[5].argmax()]
        assert np.corrcoef(pixels[::4], strongest.ravel())[0, 1] > 0.99
        widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
        captions = tab.locator("figcaption").all_inner_texts()
        assert tab.locator(".lead p").all_inner_texts() == page.lead
    assert len(widths) == sum(section.draw is not None for section in page.sections) > 8
    assert min(widths) > 500
    assert captions == [section.caption for section in page.sections]
    assert min(map(len, captions)) > 40
    assert not errors
