"""The public surface, the cost of importing it, and compatibility with Python 3.12."""

import ast
import importlib
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from support import run_python

import striate

PACKAGE_DIRECTORY = Path(striate.__file__).parent
SOURCE_FILES = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
RELEASED_NAMES = """
    CovarianceModel Denoiser DensityComponents HSBL ICA ImageModel OuterProduct ScaleMixture SparseCoding SpikeSlabMRF
    SubspaceICA TextureClassifier TextureFeatures TopographicICA Whitener __version__ compare_models compare_tuning
    denoise estimate_sigma export_maps export_model fit_gabors load measure_filters measure_spectra model_page probe
    read_image read_images sample_images sample_patches save separate_regions solve_nonnegative_qp
    sparse_bayesian_learning study_model
"""


def parse_source(path):
    return ast.parse(path.read_text(encoding="utf-8"), str(path), feature_version=(3, 12))


def normalize_distribution(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def test_public_names_resolve():
    assert {*RELEASED_NAMES.split(), "figures", "InputError"} <= set(striate.__all__)
    assert [name for name in dir(striate) if not hasattr(striate, name)] == []
    with pytest.raises(AttributeError, match="has no attribute 'absent'"):
        striate.absent  # noqa: B018


def test_registered_model_is_public_without_a_stub_entry():
    code = """
import importlib, striate, striate.models.ica, striate.models.registry
striate.models.ica.Added = type("Added", (), {})
striate.models.registry.MODELS["added"] = "ica.Added"
importlib.reload(striate)
print(striate.Added.__name__, "Added" in striate.__all__)"""
    assert run_python(code) == "Added True\n"


def test_import_and_help_load_no_numerical_library():
    code = "import sys, striate.cli; assert striate.cli.main(['fit', '--help']) == 0; print(*sys.modules)"
    assert not {"numpy", "scipy", "sklearn", "numba", "matplotlib", "joblib"} & set(run_python(code).split())


def test_kernels_run_without_a_writable_cache(tmp_path):
    (tmp_path / "file").touch()  # Not even root can create a directory under a file.
    code = """
import striate
from striate.solvers.coordinate import run_coordinate_descent
print(striate.solve_nonnegative_qp([[2.0]], [[-4.0]]), run_coordinate_descent.stats.cache_path)"""
    environment = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    assert run_python(code, **environment) == "[[2.]] None\n"


def test_imported_libraries_are_declared():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    requirements = [*project["dependencies"], *extras["torch"], *extras["dask"], *extras["video"]]
    declared = {normalize_distribution(re.match(r"[\w.-]+", requirement)[0]) for requirement in requirements}
    imported = set()
    for path in SOURCE_FILES:
        for node in ast.walk(parse_source(path)):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                imported.add(node.module.partition(".")[0])
    distributions = packages_distributions()
    undeclared = [
        module
        for module in imported - sys.stdlib_module_names - {"striate"}
        if not declared & set(map(normalize_distribution, distributions.get(module, [module])))
    ]
    assert undeclared == []


class EagerAnnotations(ast.NodeTransformer):
    """Rewrites a module so that it evaluates annotations when Python 3.12 does: at each definition."""

    def visit_FunctionDef(self, node):
        arguments = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs, node.args.vararg, node.args.kwarg]
        annotations = [argument.annotation for argument in arguments if argument] + [node.returns]
        expression = ast.Tuple([annotation for annotation in annotations if annotation], ast.Load())
        if node.type_params:
            parameters = ", ".join(f"{parameter.name}=object" for parameter in node.type_params)
            expression = ast.parse(f"(lambda {parameters}: {ast.unparse(expression)})()", mode="eval").body
        return [ast.Expr(expression), node]

    def visit_AnnAssign(self, node):
        return [ast.Expr(node.annotation), node]


def execute_eagerly(tree, namespace):
    exec(compile(ast.fix_missing_locations(EagerAnnotations().visit(tree)), "<eager>", "exec"), namespace)


@pytest.mark.parametrize("code", ["class A:\n def f(self) -> A: ...", "class A:\n x: B\nclass B: ..."])
def test_eager_evaluation_detects_forward_references(code):
    with pytest.raises(NameError):
        execute_eagerly(ast.parse(code), {})


def test_source_is_valid_on_python_3_12():
    """Every module parses as Python 3.12, and none relies on the deferred annotations of Python 3.14."""
    failures = []
    for path in SOURCE_FILES:
        tree = parse_source(path)
        if path.name in ("__init__.py", "__main__.py") or "from __future__ import annotations" in ast.unparse(tree):
            continue
        name = ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
        try:
            importlib.import_module(name)
            execute_eagerly(tree, {"__name__": name, "__file__": str(path)})
        except ModuleNotFoundError as error:
            if error.name != "torch":  # The test extra does not include PyTorch.
                raise
        except (NameError, TypeError) as error:
            failures.append(f"{name}: {error}")
    assert failures == []
