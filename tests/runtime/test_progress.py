import builtins
import sys
from types import SimpleNamespace

import pytest

import striate
from striate.runtime.progress import show_progress


def fit_small_model(photographs, **options):
    estimator = striate.SparseCoding(8, n_steps=4, batch_size=20)
    return striate.ImageModel(estimator, 3).fit([photographs[0][:30, :30]], **options)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "120")


def test_fit_is_silent_outside_a_terminal(photographs, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    fit_small_model(photographs)
    assert tuple(capsys.readouterr()) == ("", "")


def test_fit_draws_a_bar_in_a_terminal_unless_it_has_a_callback(photographs, terminal, capsys):
    fit_small_model(photographs)
    output = capsys.readouterr()
    assert "100% step 4/4" in output.err
    assert not output.out
    fit_small_model(photographs, callback=lambda progress: None)
    assert tuple(capsys.readouterr()) == ("", "")


def test_only_the_outer_bar_is_drawn_and_standard_output_is_not_redirected(terminal, capsys):
    with show_progress("outer") as outer, show_progress("inner") as inner:
        print("result")
    assert outer is not None
    assert inner is None
    assert capsys.readouterr().out == "result\n"


def test_a_notebook_gets_one_display_with_escaped_text(monkeypatch):
    bundles = []

    def display_bundle(bundle, raw, display_id=None):
        bundles.append((display_id, bundle["text/html"]))
        return SimpleNamespace(update=display_bundle)

    monkeypatch.setattr(builtins, "get_ipython", type("ZMQInteractiveShell", (), {}), raising=False)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display_bundle))
    with show_progress("<b>") as update_progress:
        update_progress(1.0, "done")
    assert [display_id for display_id, _ in bundles] == [True, None]
    assert bundles[-1][1] == '&lt;b&gt; <progress value="1.000"></progress> 100% done'
