"""The job that scores the points of a grid on held-out episodes, for the offline protocol."""

from collections.abc import Sequence
from itertools import product

from ...algorithms import Agent
from ...algorithms.stacking import fit_stack, stackable_groups
from ...envs.data.dataset import Dataset
from ...envs.data.subsets import split_episodes
from ...envs.policy import Mixture, Policy
from ...envs.streams import stream
from ...envs.tasks.task import Task
from ..estimators import registry
from ..estimators.evidence import Evidence
from ..storage.results import SELECTORS
from .conditions import job_conditions


def score_candidates(
    task: Task,
    datasets: Sequence[Dataset | None],
    candidates: Sequence[Agent],
    seeds: dict[int, int],
    device: str,
) -> list[list[dict[str, float]]]:
    """For each of `seeds`: every candidate's scores on held-out episodes.

    The task gives its log and its discount. Nothing here evaluates a policy in it.
    """
    chosen = {place: datasets[place] or task.dataset() for place in seeds}
    able = [p for p in seeds if not any(agent.refusal(chosen[p]) for agent in candidates)]
    scores: dict[int, list[dict[str, float]]] = {p: [{} for _ in candidates] for p in seeds}
    with job_conditions():
        parts = {
            p: split_episodes(chosen[p], (0.5, 0.5), stream(seeds[p], "selection")) for p in able
        }
        policies: dict[tuple[int, int], Policy | Mixture] = {}
        for group in stackable_groups(candidates) if able else ():
            pairs = list(product(able, group))
            members = [(candidates[k], parts[place][0], seeds[place]) for place, k in pairs]
            trained = fit_stack(members, gamma=task.gamma, device=device)
            policies.update(zip(pairs, trained, strict=True))
        for place in able:
            own = [policies[place, k] for k in range(len(candidates))]
            evidence = Evidence(parts[place][1], task.gamma, seeds[place])
            scores[place] = registry.scores(SELECTORS, evidence, own)
    return list(scores.values())
