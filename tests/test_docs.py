"""The examples in the manual and the notebooks run."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC_MODULES = ["hbtorch", "hbtorch.integrations.optuna", "hbtorch.panel"]
PUBLIC_MODULES += ["hbtorch.plots", "hbtorch.problems"]
# The methods of these classes serve the optimiser, and not its users.
SPACE_CLASSES = {"Categorical", "Float", "Integer", "LinearConstraint", "Pool"}
# Members that only BoTorch, GPyTorch or hbtorch itself calls.
HOOKS = {"assemble", "check_points", "covar_module", "custom_fit", "dim", "prediction_strategy"}
HOOKS |= {"train_inputs", "weights"}


def get_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if get_examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in get_examples(page):
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def iterate_public_objects():
    """The exported names, and the members of their classes that override nothing of a library."""
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            yield name, (value := getattr(module, name))
            if not inspect.isclass(value) or name in SPACE_CLASSES:
                continue
            own = [base for base in value.__mro__ if base.__module__.startswith("hbtorch")]
            inherited = {n for base in value.__mro__ if base not in own for n in vars(base)}
            excluded = inherited | HOOKS | set(getattr(value, "_fields", ()))
            for member in sorted({n for base in own for n in vars(base)} - excluded):
                if not member.startswith("_"):
                    yield f"{name}.{member}", getattr(value, member)


def is_documented(name, value, spans):
    """Whether a code span has the name, with exactly the parameter names of a callable.

    ``...`` may stand for parameters that another span has.
    """
    matches = [re.fullmatch(rf"(?:\w+\.)*{name}(?:\((.*)\))?", span) for span in spans]
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseException)):
        return any(matches)
    expected = [each for each in inspect.signature(value).parameters if each != "self"]
    for text in (match[1] for match in matches if match and match[1] is not None):
        listed = re.findall(r"(?:^|, )\**(\w+)", re.sub(r"\(.*?\)", "", text))
        elsewhere = set(re.findall(r"\w+", " ".join(spans))) if "..." in text else set()
        if listed == [each for each in expected if each in listed or each not in elsewhere]:
            return True
    return False


def test_the_reference_has_every_public_name_and_parameter():
    spans = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"))
    missing = [
        name
        for name, value in iterate_public_objects()
        if not is_documented(name.rpartition(".")[2], value, spans)
    ]
    assert missing == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run(path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=path.parent, timeout=300)
    assert any(cell.get("outputs") for cell in notebook.cells)
