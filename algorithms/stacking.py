"""Training several settings of one method at once, where the method gains by that."""

from collections.abc import Sequence
from pathlib import Path

from ..envs.data.dataset import Dataset
from ..envs.policy import Mixture, Policy
from .agent import Agent, Callback, Run


def stackable_groups(agents: Sequence[Agent]) -> list[list[int]]:
    """The agents' indices, in groups that can be trained together."""
    groups: list[list[int]] = []
    for k, agent in enumerate(agents):
        if group := next((g for g in groups if agents[g[0]].stacks_with(agent)), None):
            group.append(k)
        else:
            groups.append([k])
    return groups


def fit_stack(
    members: Sequence[tuple[Agent, Dataset, int]],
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
        Run(data=data, seed=seed, member=k, **options)  # type: ignore[arg-type]
        for k, (_, data, seed) in enumerate(members)
    ]
    return list(type(agents[0]).train_together(agents, runs))
