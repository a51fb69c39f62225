"""The module paths of earlier releases, which keep importing.

Programs name them, and so do stored files: 1.0's Minari datasets build `pessibench.envs.bodies`.
"""

import importlib
import sys
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PREFIX = "pessibench."

#: From each released module's path to its present one.
MODULES = {
    "algorithms.chains": "algorithms.markov_chain",
    "algorithms.copying": "algorithms.distillation",
    "algorithms.features": "algorithms.linear.features",
    "algorithms.neural.actors": "algorithms.neural.modules.actors",
    "algorithms.neural.checkpoint": "algorithms.neural.training.checkpoint",
    "algorithms.neural.critics": "algorithms.neural.modules.critics",
    "algorithms.neural.ensemble": "algorithms.neural.dynamics",
    "algorithms.neural.game": "algorithms.neural.adversarial",
    "algorithms.neural.kits": "algorithms.neural.training.stack",
    "algorithms.neural.layers": "algorithms.neural.modules.layers",
    "algorithms.neural.networks": "algorithms.neural.modules.mlp",
    "algorithms.neural.optimiser": "algorithms.neural.training.train_state",
    "algorithms.neural.parts": "algorithms.neural.modules.module",
    "algorithms.neural.plan": "algorithms.neural.training.config",
    "algorithms.neural.q_learning": "algorithms.neural.modules.critics",
    "algorithms.neural.replay": "algorithms.neural.training.replay",
    "algorithms.neural.scaling": "algorithms.neural.modules.scaling",
    "algorithms.neural.scorers": "algorithms.neural.modules.linear",
    "algorithms.neural.soft_actor": "algorithms.neural.training.soft_actor",
    "algorithms.neural.trainer": "algorithms.neural.training.trainer",
    "algorithms.neural.values": "algorithms.neural.modules.scaling",
    "algorithms.own_code": "algorithms.provenance.user_code",
    "envs.array_task": "envs.tasks.array_task",
    "envs.bodies": "envs.tasks.d4rl_mujoco",
    "envs.catalog": "envs.tasks.registry",
    "envs.cells": "envs.io.tables.reader",
    "envs.coding": "envs.io.tables.encoding",
    "envs.columns": "envs.data.columns",
    "envs.control": "envs.tasks.built_in.control",
    "envs.coverage": "envs.coverage.measures",
    "envs.d4rl": "envs.io.d4rl",
    "envs.dataset": "envs.data.dataset",
    "envs.declarations": "envs.io.metadata",
    "envs.episodes": "envs.data.episodes",
    "envs.exact": "envs.tasks.exact",
    "envs.gridworld": "envs.tasks.built_in.gridworld",
    "envs.levels": "envs.coverage.levels",
    "envs.loading": "envs.io.loading",
    "envs.logged": "envs.tasks.logged",
    "envs.mdp": "envs.tasks.mdp",
    "envs.minari_source": "envs.io.minari_source",
    "envs.readers": "envs.io.readers",
    "envs.removals": "envs.coverage.removals",
    "envs.sepsis": "envs.tasks.built_in.sepsis",
    "envs.simulator": "envs.tasks.simulator",
    "envs.sources": "envs.io.sources",
    "envs.stored_actor": "envs.io.stored_actor",
    "envs.subsets": "envs.data.subsets",
    "envs.sweeps": "envs.coverage.sweeps",
    "envs.synthetic": "envs.tasks.built_in.synthetic",
    "envs.table_log": "envs.io.tables.log",
    "envs.task": "envs.tasks.task",
    "envs.writers": "envs.io.writers",
    "suite.audit": "suite.analysis.audit",
    "suite.beside": "suite.analysis.earlier_runs",
    "suite.blocks": "suite.execution.cell_groups",
    "suite.cluster": "suite.execution.cluster",
    "suite.collection": "suite.commands.collection",
    "suite.commands": "suite.commands.running",
    "suite.compare": "suite.commands.compare",
    "suite.compare.account": "suite.commands.compare.summary",
    "suite.compare.command": "suite.commands.compare.command",
    "suite.compare.ranking": "suite.commands.compare.ranking",
    "suite.compare.truth": "suite.commands.compare.truth",
    "suite.curves": "suite.execution.learning_curves",
    "suite.documents": "suite.reporting.documents",
    "suite.estimate": "suite.commands.dry_run",
    "suite.experiment": "suite.config.experiment",
    "suite.experiment_file": "suite.config.experiment_file",
    "suite.figures": "suite.reporting.figures",
    "suite.inspection": "suite.commands.inspection",
    "suite.janitor": "suite.execution.janitor",
    "suite.jobs": "suite.execution.jobs",
    "suite.labels": "suite.config.labels",
    "suite.leaderboard": "suite.analysis.leaderboard",
    "suite.off_policy": "suite.ope.fqe",
    "suite.pool": "suite.execution.pool",
    "suite.protocols": "suite.analysis.protocols",
    "suite.report": "suite.reporting.report",
    "suite.results": "suite.storage.results",
    "suite.runner": "suite.execution.runner",
    "suite.scheduler": "suite.execution.scheduler",
    "suite.scores": "suite.analysis.scores",
    "suite.selectors": "suite.ope.selectors",
    "suite.statistics": "suite.analysis.statistics",
    "suite.store": "suite.execution.store",
    "suite.style": "suite.reporting.style",
    "suite.sweep_curves": "suite.analysis.sweep_curves",
    "suite.table_figures": "suite.reporting.table_figures",
}
#: The names in those modules that were changed, or went to another module than the rest.
NAMES = {
    "algorithms.copying.array_copy": "algorithms.distillation.distil",
    "algorithms.own_code.OwnCode": "algorithms.provenance.user_code.UserCode",
    "envs.cells.Cells": "envs.io.tables.reader.TextTable",
    "envs.coding.Coding": "envs.io.tables.encoding.TableEncoding",
    "envs.readers.read_file": "envs.io.layouts.read_file",
    "envs.readers.read_mapping": "envs.io.layouts.read_mapping",
    "envs.declarations.declarations": "envs.io.metadata.metadata_json",
    "envs.declarations.declared_arguments": "envs.io.metadata.arguments_from_metadata",
    "envs.logged.UnreadLog": "envs.tasks.logged.UnloadedTask",
    "envs.logged.unread_log": "envs.tasks.logged.logged_task",
    "suite.blocks.Block": "suite.execution.cell_groups.CellGroup",
    "suite.blocks.blocks_of": "suite.execution.cell_groups.cell_groups",
    "suite.jobs.Outcome": "suite.execution.jobs.RunResult",
    "suite.jobs.job_conditions": "suite.execution.conditions.job_conditions",
    "suite.jobs.score_candidates": "suite.execution.selection_job.score_candidates",
}


def present_path(path: str) -> str:
    """Where a released module, or a renamed part of one, is now. Other paths are left as given."""
    short = path.removeprefix(_PREFIX)
    moved = MODULES.get(short) or NAMES.get(short)
    return _PREFIX + moved if moved else path


def forward_old_names(module: str) -> None:
    """Let a loaded module or package answer for whatever its path held in an earlier release."""
    vars(sys.modules[module])["__getattr__"] = partial(_moved_attribute, module)


def _moved_attribute(module: str, name: str) -> Any:
    path = f"{module}.{name}"
    if path.removeprefix(_PREFIX) in MODULES:
        return importlib.import_module(path)
    if path.removeprefix(_PREFIX) in NAMES:
        home, _, new_name = present_path(path).rpartition(".")
        return getattr(importlib.import_module(home), new_name)
    if present_path(module) == module or (name.startswith("__") and name != "__all__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    successor = importlib.import_module(present_path(module))
    if name == "__all__":
        return [public for public in vars(successor) if not public.startswith("_")]
    return getattr(successor, name)


class OldPathImporter(MetaPathFinder, Loader):
    """Imports a released path as an empty module that forwards every name."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX) or name.removeprefix(_PREFIX) not in MODULES:
            return None
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        forward_old_names(module.__name__)


sys.meta_path.append(OldPathImporter())
