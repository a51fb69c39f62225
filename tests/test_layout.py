"""The layout that docs/architecture.md describes, and the documentation of what is public."""

import importlib
import inspect
import re
import subprocess
import sys

import pytest

from cases import ROOT
from pessibench.algorithms.provenance.imports import SOURCES, imports_of
from pessibench.algorithms.provenance.user_code import is_ours
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import moves
from pessibench.envs.tasks.task import Evaluation, Task

LAYERS = ["envs", "algorithms", "suite"]
PACKAGES = [
    importlib.import_module(f"pessibench.{layer}") for layer in [*LAYERS, "algorithms.neural"]
]
PUBLIC = [getattr(package, name) for package in PACKAGES for name in package.__all__]


def test_no_source_folder_is_crowded():
    folders = {path.parent for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    assert [folder for folder in folders if len(list(folder.glob("[!_]*.py"))) > 15] == []


def test_imports_run_one_way():
    for name, source in SOURCES.items():
        allowed = LAYERS[: LAYERS.index(name.split(".")[1]) + 1]
        assert {module.split(".")[1] for module, _ in imports_of(name, source)} <= set(allowed), (
            name
        )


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


def test_every_old_path_forwards_to_what_it_held():
    for old, new in moves.MODULES.items():
        shim, module = (importlib.import_module(f"pessibench.{path}") for path in (old, new))
        own = {
            n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        } - {"__annotate__"}  # which Python 3.14 adds
        assert all(getattr(shim, name) is getattr(module, name) for name in own), old
    for old, new in moves.NAMES.items():
        (was, name), (home, renamed) = (f"pessibench.{path}".rsplit(".", 1) for path in (old, new))
        assert getattr(importlib.import_module(was), name) is getattr(sys.modules[home], renamed)


def test_an_old_path_can_be_the_first_import_and_help_loads_no_library():
    first = "from pessibench.suite.cluster import on_loopback; from pessibench.envs import bodies"
    assert subprocess.run([sys.executable, "-c", f"{first}; bodies.Hopper"]).returncode == 0
    light = "import sys, pessibench.suite.cli; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", light]).returncode == 0
