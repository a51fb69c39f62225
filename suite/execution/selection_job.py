"""The job that scores the points of a grid on held-out episodes, for the offline protocol."""

from collections.abc import Sequence

from ...algorithms import Agent
from ...envs.data.dataset import Dataset
from ...envs.tasks.task import Task
from ..ope.selectors import held_out_scores, split_for_selection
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
    chosen = [datasets[place] or task.dataset() for place in seeds]
    if candidates[0].refusal(chosen[0]):
        return [[{} for _ in candidates] for _ in seeds]
    with job_conditions():
        parts = list(map(split_for_selection, chosen, seeds.values()))
        training = [train for train, _ in parts]
        trained = [
            agent.fit_many(training, gamma=task.gamma, seeds=seeds.values(), device=device)
            for agent in candidates
        ]
        return [
            held_out_scores(policies, held_out, task.gamma, seed)
            for (_, held_out), seed, *policies in zip(parts, seeds.values(), *trained, strict=True)
        ]
