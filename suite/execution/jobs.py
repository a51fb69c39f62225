"""What workers do: make a group's datasets, and train and score agents on them."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from ...algorithms.neural.model.fitting import SPARED_SECONDS
from ...algorithms.provenance.fingerprint import code_in_folder_name, data_digest
from ...algorithms.provenance.reads import Reads, recorded, watching
from ...algorithms.solvers.linear.function_class import forget_regressions
from ...algorithms.stacking import fit_stack
from ...envs.coverage.levels import Level
from ...envs.data.dataset import Dataset
from ...envs.errors import InputError
from ...envs.policy import DiscretePolicy, Mixture, Policy, greedy, members_of, scored_by, tabulated
from ...envs.spaces import Kind, count, kind_of
from ...envs.storable import to_safetensors
from ...envs.streams import stream
from ...envs.tasks.task import Task
from .conditions import job_conditions
from .learning_curves import Member, Point, Recorder

_ROWS_CHECKED, _ROWS_SAMPLED = 2000, 20


class Cell(NamedTuple):
    level: Level
    seed: int


class DataSummary(NamedTuple):
    data_hash: str
    #: Covers the episodes' returns too, for the keys of stored runs.
    digest: str
    transitions: int
    behavior_return: float
    coverage: dict[str, float]
    kind: Kind


class Training(NamedTuple):
    device: str
    #: The folder in which this stack keeps its checkpoints and curves, to resume from.
    folder: Path
    save_policies: bool = False


@dataclass(frozen=True)
class RunResult:
    status: Literal["ok", "diverged", "failed", "skipped"]
    message: str = ""
    function_class: str = ""
    scored: str = ""
    episode_return: float | None = None
    #: The same, from its likeliest actions and from sampled ones, if it has both.
    greedy_return: float | None = None
    sampled_return: float | None = None
    true_value: float | None = None
    value_estimate: float | None = None
    audited_value: float | None = None
    train_seconds: float = 0.0
    evaluate_seconds: float = 0.0
    curve: list[Point] = field(default_factory=list)
    #: Its policy's file in the results folder: empty if it can't be saved, None if never asked.
    policy: str | None = None


class JobAnswer(NamedTuple):
    result: RunResult
    #: If it was asked for, the policy's file, which is empty for one that can't be saved.
    policy_file: bytes | None = None
    #: Warnings for the driver to say.
    notices: tuple[str, ...] = ()


class Watched(NamedTuple):
    """One of a job's answers, and what the user's code had read by its end."""

    answer: Any
    #: None if there is no such code.
    reads: Reads | None


def watched(job: Callable[..., list[Any]], has_user_code: bool, *arguments: Any) -> list[Watched]:
    with watching(has_user_code):
        answers = job(*arguments)
    reads = recorded() if has_user_code else None
    return [Watched(answer, reads) for answer in answers]


def make_data(
    task: Task, cells: Sequence[Cell], has_user_code: bool = False
) -> tuple[list[Dataset | None], list[DataSummary]]:
    """Each cell's dataset, and its summary.

    None stands for the task's whole log, so that a node needn't hold a second copy of it.
    """
    with job_conditions(), watching(has_user_code):
        datasets = [task.dataset_at(*cell) for cell in cells]
        returns = {level: task.level_return(level) for level in {cell.level for cell in cells}}
        coverage = {data: task.coverage(data) for data in set(datasets)}
    return [None if data is task.log else data for data in datasets], [
        DataSummary(
            data.content_hash,
            data_digest(data),
            len(data),
            returns[cell.level],
            coverage[data],
            kind_of(data.observation_space, data.action_space),
        )
        for data, cell in zip(datasets, cells, strict=True)
    ]


def run_stack(
    task: Task, datasets: Sequence[Dataset | None], members: Sequence[Member], training: Training
) -> list[JobAnswer]:
    """Train and score each member."""
    chosen = [datasets[member.place] or task.dataset() for member in members]
    reasons = [member.agent.refusal(data) for member, data in zip(members, chosen, strict=True)]
    able = [k for k, reason in enumerate(reasons) if not reason]
    answers = _trained(task, [chosen[k] for k in able], [members[k] for k in able], training)
    return [JobAnswer(RunResult("skipped", why)) if why else answers.pop(0) for why in reasons]


def _trained(
    task: Task, datasets: Sequence[Dataset], members: Sequence[Member], training: Training
) -> list[JobAnswer]:
    if not members:
        return []
    # A node that can't see the results folder saves no state.
    folder = training.folder if training.folder.parent.is_dir() else None
    recorder = Recorder(task, members, folder and folder / "curves.json")
    forget_regressions()  # or an agent's time would depend on who came before it
    SPARED_SECONDS.clear()
    with job_conditions() as notices, code_in_folder_name(), closing(recorder.board):
        began = time.perf_counter()
        policies = fit_stack(
            [(m.agent, data, m.seed) for m, data in zip(members, datasets, strict=True)],
            gamma=task.gamma,
            device=training.device,
            callback=recorder.record if any(member.is_watched for member in members) else None,
            checkpoints=folder,
        )
        seconds = time.perf_counter() - began - recorder.seconds + sum(SPARED_SECONDS)
        answers = []
        for member, data, policy, curve in zip(
            members, datasets, policies, recorder.curves, strict=True
        ):
            result = replace(
                _score(task, data, policy, member.seed),
                function_class=member.agent.function_class(data),
                train_seconds=seconds / len(members),
                curve=curve,
            )
            file = _policy_file(policy, data) if training.save_policies else None
            answers.append(JobAnswer(result, file, tuple(notices)))
        return answers


def _policy_file(policy: Policy | Mixture, data: Dataset) -> bytes:
    """A user's policy may be code. It is then saved as its table or, failing that, not at all."""
    try:
        return to_safetensors(policy)
    except InputError:
        if kind_of(data.observation_space, data.action_space) != "finite":
            return b""
    sizes = count(data.observation_space), count(data.action_space)
    tables = [tabulated(member, *sizes) for member in members_of(policy)]
    return to_safetensors(Mixture(tables) if isinstance(policy, Mixture) else tables[0])


def _score(task: Task, data: Dataset, policy: Policy | Mixture, seed: int) -> RunResult:
    began = time.perf_counter()
    peak = float(np.max([_highest_value(member, data) for member in members_of(policy)]))
    if np.isnan(peak):
        return RunResult("diverged", "the policy's outputs are not finite")
    evaluation = task.evaluate(policy, seed)
    both: dict[bool, float] = {}
    if any(_has_both_forms(member, data) for member in members_of(policy)):
        other = task.evaluate(scored_by(policy, sampling=not policy.sampled), seed)
        both = {policy.sampled: evaluation.episode_return, not policy.sampled: other.episode_return}
    runaway = _runaway(policy, peak, data, task.gamma)
    return RunResult(
        status="diverged" if runaway else "ok",
        message=runaway,
        scored="sampled" if policy.sampled else "greedy",
        episode_return=evaluation.episode_return,
        greedy_return=both.get(False),
        sampled_return=both.get(True),
        true_value=evaluation.true_value,
        value_estimate=policy.value_estimate,
        audited_value=task.value_from(policy, data.initial_observations),
        evaluate_seconds=time.perf_counter() - began,
    )


def _runaway(policy: Policy | Mixture, peak: float, data: Dataset, gamma: float) -> str:
    """What shows that the policy's values have run away, if anything does."""
    low, high = data.value_range(gamma)
    # Values far below the range are pessimism. Far above it, they can only have run away.
    if peak > high + max(high - low, abs(high)):
        return f"Q reached {peak:.3g}, but no value can pass {high:.3g}"
    estimate = policy.value_estimate
    rounding = 1e-6 * max(abs(low), abs(high))
    if estimate is not None and not low - rounding <= estimate <= high + rounding:
        return f"its estimate is {estimate:.3g}, but values lie from {low:.3g} to {high:.3g}"
    return ""


def _has_both_forms(policy: Policy, data: Dataset) -> bool:
    """Whether sampling its actions differs from taking the likeliest, at some logged states."""
    observations = data.observations[:: 1 + len(data) // _ROWS_CHECKED]
    if not isinstance(data.action_space, Discrete):
        sample = policy.act(observations[:_ROWS_SAMPLED], stream(0, "forms"))
        return not np.array_equal(sample, policy.act(observations[:_ROWS_SAMPLED]))
    if not (policy.sampled or isinstance(policy, DiscretePolicy)):
        return False
    probs = policy.probs(observations)
    return not np.allclose(probs, greedy(probs), rtol=0, atol=1e-12)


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
