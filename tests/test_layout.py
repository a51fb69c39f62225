"""The layout that docs/architecture.md describes, and the documentation of what is public."""

import ast
import importlib
import inspect
import re
import subprocess
import sys

import pytest

from cases import ROOT
from pessibench.algorithms.provenance.places import is_ours
from pessibench.algorithms.registry import AGENTS
from pessibench.envs.simulator import Evaluation
from pessibench.envs.tasks.task import Task

LAYERS = ["envs", "algorithms", "suite"]
PACKAGES = [
    importlib.import_module(f"pessibench.{layer}") for layer in [*LAYERS, "algorithms.neural"]
]
PUBLIC = [getattr(package, name) for package in PACKAGES for name in package.__all__]


def test_no_source_folder_is_crowded():
    folders = {path.parent for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    assert [folder for folder in folders if len(list(folder.glob("[!_]*.py"))) > 15] == []


def test_imports_run_one_way():
    for layer in LAYERS:
        later = set(LAYERS[LAYERS.index(layer) + 1 :])
        for path in (ROOT / layer).rglob("*.py"):
            nodes = ast.walk(ast.parse(path.read_bytes()))
            sources = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
            assert not later & {s.removeprefix("pessibench.").split(".")[0] for s in sources}, path


@pytest.mark.parametrize("public", [*PUBLIC, Task, Evaluation], ids=lambda public: public.__name__)
def test_what_is_public_has_docstrings(public):
    assert public.__doc__
    members = vars(public).items() if inspect.isclass(public) else ()
    for name, member in members:
        if not name.startswith(("_", "model_")) and (
            inspect.isroutine(member) or isinstance(member, property)
        ):
            assert inspect.getdoc(getattr(public, name)), name


@pytest.mark.parametrize("name", sorted(AGENTS))
def test_an_agent_links_to_its_paper_and_describes_each_setting(name):
    method = AGENTS[name]
    assert "https://" in method.__doc__
    source = "".join(inspect.getsource(c) for c in method.__mro__ if is_ours(c.__module__))
    assert [n for n in method.model_fields if not re.search(rf"#: .*\n    {n}: ", source)] == []


def test_help_loads_no_library():
    light = "import sys, pessibench.suite.cli; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", light]).returncode == 0
