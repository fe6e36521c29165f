"""The examples directory, and the code, commands and links in the documentation."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from support import skip_if_torch_is_missing

from striate.cli import app
from striate.cli.arguments import normalize_tokens

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXPECTED_OUTPUT = {
    "add_a_model": r"([6-9]\d|100)% of the bases",
    "choose_sparsity": r"Best sparsity: 1",
    "classify_textures": r"on new swatches: 100%",
    "compare_likelihoods": r"hsbl-mixture: at least \d+\.\d nats",
    "denoise_a_photograph": r"about (29|30|31); PSNR rose from 19\.\d to 3\d\.\d",
    "find_unit_stimuli": r"optimal stimulus drives unit 0 \d+\.\d times",
    "inpaint_a_photograph": r"HSBL reaches 3\d\.\d dB, (0\.[5-9]|1\.\d) dB above",
    "learn_and_measure": r"([6-9]\d|100)% of the bases .* is 0\.[5-9]",
    "learn_colour_and_motion": r"[1-4]\d of 100 bases are chromatic\n.*\(1, 20, 20, 100\)",
    "measure_color_filters": r"\['luminance', 'colour', 'colour'\]\n.*direction index 1\.0.*speed 1\.0",
    "probe_your_own_unit": r"simple cell: F1/F0 1\.6.*\ncomplex cell: F1/F0 0\.0",
    "synthesise_with_plenoptic": r"by 1?\d% in its energies and by ([5-9]\d|1\d\d)% in its pixels",
    "use_a_pretrained_model": r"100 maps of 124×124 responses",
}


def find_code_blocks(page, language):
    """Return each fenced block of `language`, preceded by blank lines so that its line numbers match the page's."""
    text = page.read_text(encoding="utf-8")
    blocks = re.finditer(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


def select_pages(language):
    return [page for page in PAGES if find_code_blocks(page, language)]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example_prints_expected_output(example, tmp_path, monkeypatch, capsys):
    if example.stem == "synthesise_with_plenoptic":
        pytest.importorskip("plenoptic")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    assert re.search(EXPECTED_OUTPUT[example.stem], capsys.readouterr().out)


@pytest.mark.parametrize("page", select_pages("python"), ids=lambda path: path.name)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in find_code_blocks(page, "python"):
        try:
            exec(compile(block, str(page), "exec"), namespace)
        except Exception as error:
            skip_if_torch_is_missing(error)
            raise


@pytest.mark.parametrize("page", select_pages("sh"), ids=lambda path: path.name)
def test_shell_commands_parse(page, monkeypatch):
    monkeypatch.setattr(app, "config", [normalize_tokens])  # The files that the pages name do not exist.
    script = "".join(find_code_blocks(page, "sh")).replace("\\\n", " ")
    for arguments in re.findall(r"^striate (.*)", script, re.MULTILINE):
        app.parse_args(shlex.split(arguments, comments=True), exit_on_error=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_relative_links_exist(page):
    targets = re.findall(r"\]\(([^):#]+)[)#]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_site_is_self_contained():
    """The site's navigation lists every page, and no page links to a file outside the docs directory."""
    pages = sorted(ROOT.glob("docs/*.md"))
    navigation = re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"))
    assert sorted(navigation) == [page.name for page in pages]
    assert [page.name for page in pages if "](../" in page.read_text(encoding="utf-8")] == []
