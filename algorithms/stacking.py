"""Training several settings of one method at once, where the method gains by that."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

from ..envs.data.dataset import Dataset
from ..envs.policy import Mixture, Policy
from .adapters import adapted
from .agent import Agent, Callback, Run, bypasses

#: The agent, dataset and seed of each run.
Members = Sequence[tuple[Agent, Dataset, int]]


def stackable_groups(agents: Sequence[Agent]) -> list[list[int]]:
    """The agents' indices, in groups that can be trained together."""
    groups: list[list[int]] = []
    for k, agent in enumerate(agents):
        if group := next((g for g in groups if _can_stack(agents[g[0]], agent)), None):
            group.append(k)
        else:
            groups.append([k])
    return groups


def sharing_work(members: Members, *, gamma: float, device: str) -> list[list[int]]:
    """The indices of a stack's runs, split wherever they would be trained one after another."""
    parts: dict[Hashable, list[int]] = defaultdict(list)
    for k, (agent, data, seed) in enumerate(members):
        key = agent.stack_key(Run(data=data.centred, gamma=gamma, seed=seed, device=device))
        parts[k if key is None else (key,)].append(k)
    return list(parts.values())


def fit_stack(
    members: Members,
    *,
    gamma: float,
    device: str,
    callback: Callback | None = None,
    checkpoints: Path | None = None,
) -> list[Policy | Mixture]:
    """A policy for each agent, dataset and seed. The agents are one of `stackable_groups`."""
    agents, datasets, seeds = zip(*members, strict=True)
    options = {"gamma": gamma, "device": device, "callback": callback, "checkpoints": checkpoints}
    if all(agent == agents[0] for agent in agents):
        return list(agents[0].fit_many(datasets, seeds=seeds, **options))
    runs = [
        Run(data=data.centred, logged=data, seed=seed, member=k, **options)  # type: ignore[arg-type]
        for k, (_, data, seed) in enumerate(members)
    ]
    policies = type(agents[0]).train_together(agents, runs)
    return [*map(adapted, policies, datasets)]


def _can_stack(agent: Agent, other: Agent) -> bool:
    if any(bypasses(agent, "train_together", name) for name in ("train", "train_many")):
        return agent == other
    return agent.stacks_with(other)
