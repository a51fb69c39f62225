"""What workers do: make a block's datasets, and train and score agents on them."""

import ctypes
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ..algorithms import Agent
from ..envs.dataset import Dataset
from ..envs.levels import Level
from ..envs.policy import DiscretePolicy, Mixture, Policy, members_of
from ..envs.task import Task
from .curves import Point, Recorder
from .selectors import held_out_scores, split_for_selection

_ROWS_CHECKED = 2000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


class Cell(NamedTuple):
    level: Level
    seed: int


class DataSummary(NamedTuple):
    data_hash: str
    transitions: int
    behavior_return: float
    coverage: dict[str, float]


class Training(NamedTuple):
    device: str
    curves: bool
    #: The stack's own, for what lets it resume.
    folder: Path


@dataclass(frozen=True)
class Outcome:
    status: Literal["ok", "diverged", "failed", "skipped"]
    message: str = ""
    function_class: str = ""
    scored: str = ""
    episode_return: float | None = None
    true_value: float | None = None
    value_estimate: float | None = None
    audited_value: float | None = None
    train_seconds: float = 0.0
    evaluate_seconds: float = 0.0
    curve: list[Point] = field(default_factory=list)


def make_data(task: Task, cells: Sequence[Cell]) -> tuple[list[Dataset | None], list[DataSummary]]:
    """None stands for the task's whole log, which a node already holds, and shouldn't twice."""
    with job_conditions():
        datasets = [task.dataset_at(*cell) for cell in cells]
        returns = {level: task.level_return(level) for level in {cell.level for cell in cells}}
        coverage = {data: task.coverage(data) for data in set(datasets)}
    return [None if data is task.log else data for data in datasets], [
        DataSummary(data.content_hash, len(data), returns[cell.level], coverage[data])
        for data, cell in zip(datasets, cells, strict=True)
    ]


def run_stack(
    task: Task,
    datasets: Sequence[Dataset | None],
    agent: Agent,
    seeds: dict[int, int],
    training: Training,
) -> list[Outcome]:
    """An outcome for each item of `seeds`, which maps a dataset's place to its seed."""
    chosen = [datasets[place] or task.dataset() for place in seeds]
    if reason := agent.refusal(chosen[0]):
        return [Outcome("skipped", reason)] * len(seeds)
    # A node that can't see the results folder saves no state.
    folder = training.folder if training.folder.parent.is_dir() else None
    with job_conditions():
        recorder = Recorder(task, list(seeds.values()), folder and folder / "curves.json")
        began = time.perf_counter()
        policies = agent.fit_many(
            chosen,
            gamma=task.gamma,
            seeds=seeds.values(),
            device=training.device,
            callback=recorder.record if training.curves else None,
            checkpoints=folder,
        )
        share = (time.perf_counter() - began - recorder.seconds) / len(seeds)
        return [
            replace(
                _score(task, data, policy, seed),
                function_class=agent.function_class(data),
                train_seconds=share,
                curve=curve,
            )
            for data, policy, seed, curve in zip(
                chosen, policies, seeds.values(), recorder.curves, strict=True
            )
        ]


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


def _score(task: Task, data: Dataset, policy: Policy | Mixture, seed: int) -> Outcome:
    began = time.perf_counter()
    peak = float(np.max([_highest_value(member, data) for member in members_of(policy)]))
    if np.isnan(peak):
        return Outcome("diverged", "the policy's outputs are not finite")
    evaluation = task.evaluate(policy, seed)
    low, high = data.value_range(task.gamma)
    # Values far below the range are pessimism. Far above it, they can only have run away.
    ran_away = peak > high + max(high - low, abs(high))
    return Outcome(
        status="diverged" if ran_away else "ok",
        message=f"Q reached {peak:.3g}, but no value can pass {high:.3g}" if ran_away else "",
        scored="sampled" if policy.sampled else "greedy",
        episode_return=evaluation.episode_return,
        true_value=evaluation.true_value,
        value_estimate=policy.value_estimate,
        audited_value=task.value_from(policy, data.initial_observations),
        evaluate_seconds=time.perf_counter() - began,
    )


def _highest_value(policy: Policy, data: Dataset) -> float:
    """The policy's highest Q at logged pairs: −∞ if it has none, NaN if its numbers have broken."""
    rows = slice(None, None, 1 + len(data) // _ROWS_CHECKED)
    observations, actions = data.observations[rows], data.actions[rows]
    try:
        q = policy.action_values(observations, actions)
    except NotImplementedError:
        outputs = policy.probs if isinstance(policy, DiscretePolicy) else policy.act
        return -np.inf if np.isfinite(outputs(observations)).all() else np.nan
    finite = np.isfinite(q).all() and np.isfinite(policy.act(observations)).all()
    return float(q.max()) if finite else np.nan


def _keep_freed_memory() -> None:
    """Or else every step's large tensors go back to the system, to be faulted in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 512 << 20)


@contextmanager
def job_conditions() -> Iterator[None]:
    """One thread, so that sums have one order, and results don't depend on where a job runs."""
    _keep_freed_memory()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)
