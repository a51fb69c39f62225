"""The table of all methods, from the agents' classes."""

import re

import pandas as pd

from pessibench.algorithms.agent import Agent, supported_kinds
from pessibench.algorithms.hyperparameters import KIND_NAMES
from pessibench.algorithms.registry import AGENTS
from pessibench.algorithms.settings import default_of
from pessibench.envs.spaces import Kind
from pessibench.suite.analysis.kinds import sorted_kinds

from .formatting import ROOT


def methods() -> pd.DataFrame:
    """Every method, with a link to its file and its default pessimism on each kind of task."""

    def link(method: type[Agent]) -> str:
        path = method.__module__.removeprefix("pessibench.").replace(".", "/")
        file = f"{path}/__init__.py" if (ROOT / path).is_dir() else f"{path}.py"
        return f"[`{method.name}`](../{file})"

    def default(method: type[Agent], kind: Kind) -> str:
        if kind not in supported_kinds(method()):
            return ""
        if method.pessimism is None:
            return "✓"
        parameter = method.pessimism.on(kind).parameter
        return f"`{parameter}={default_of(method, parameter, kind):g}`"

    kinds = sorted_kinds({method.pessimism_kind for method in AGENTS.values()})
    ours = sorted(AGENTS.values(), key=lambda m: (kinds.index(m.pessimism_kind), m.name))
    return pd.DataFrame(
        {"method": link(m), "kind": m.pessimism_kind}
        | {"paper": re.sub(r",.* (?=\d{4})", " et al. ", m.paper)}
        | {name: default(m, kind) for kind, name in KIND_NAMES.items()}
        for m in ours
    )


TABLES = {
    "methods": methods,
}
