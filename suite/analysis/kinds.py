"""The kinds of pessimism, and which one a run had."""

from ...algorithms import Agent
from ...algorithms.methods.baselines.fqi import FQI
from ...algorithms.registry import AGENTS

FLOOR = "floor prior"
#: In the order in which they are shown.
KINDS = {
    "adaptive": "measures in the log how far to trust the behaviour, and how large a bonus to take",
    "start state": "makes the policy look as bad as the data allows, at the start state alone",
    "pointwise bonus": "takes a measure of uncertainty off every value",
    "ensemble": "trusts a lower bound over many critics",
    "value penalty": "pushes down the values of actions that the data lacks",
    "policy constraint": "keeps the policy close to the logged actions, or copies them",
    "occupancy": "keeps the policy's visits to states and actions close to the log's",
    "model": "plans in a learnt model that punishes what it doesn't know",
    FLOOR: "only values unseen actions at the lowest possible value",
    "none": "is a baseline, with no pessimism",
}


def run_kind(method: type[Agent], params: str) -> str:
    """The kind of a method with these changed settings, as JSON. A floor is pessimism in itself."""
    return FLOOR if method is FQI and '"prior": "floor"' in params else method.pessimism_kind


def kind_by_name(method: str, params: str) -> str:
    """For results from before runs.csv had the column `kind`."""
    return run_kind(AGENTS.get(method, Agent), params)


def in_order(kinds: set[str]) -> list[str]:
    return sorted(kinds, key=lambda kind: ([*KINDS, kind].index(kind), kind))
