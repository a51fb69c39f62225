"""Learning curves: a quick score of each snapshot that an agent reports."""

import json
import math
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...algorithms import Agent, Progress
from ...algorithms.timing import charge
from ...envs.errors import ConvergenceWarning
from ...envs.files import write_atomically
from ...envs.tasks.task import Task
from .board import Board

Point = dict[str, float | None]


def finite(number: float | None) -> float | None:
    """None for NaN and the infinities, which a results table can't hold."""
    return number if number is not None and math.isfinite(number) else None


class Member(NamedTuple):
    """One run of a stack, and how it is watched."""

    #: The index of its dataset in the group.
    place: int
    agent: Agent
    seed: int
    #: Whether its curve is kept.
    curves: bool = False
    #: Its folder for TensorBoard.
    board: Path | None = None

    @property
    def is_watched(self) -> bool:
        return self.curves or self.board is not None


class Recorder:
    """Scores each snapshot that a stack reports.

    Points are kept in `file` too, since a resumed stack doesn't report its early steps again.
    """

    def __init__(self, task: Task, members: Sequence[Member], file: Path | None) -> None:
        self._task, self._members, self._file = task, members, file
        self.curves: list[list[Point]] = [[] for _ in members]
        if file and file.exists():
            self.curves = json.loads(file.read_bytes())
        self.board = Board()

    def record(self, progress: Progress) -> None:
        member, began, earned = self._members[progress.member], time.perf_counter(), None
        if not member.is_watched:
            return
        if all(map(math.isfinite, progress.metrics.values())):  # NaN actions break simulators
            # A run's status must not depend on whether its curve is kept.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                earned = finite(self._task.glance(progress.policy, member.seed).episode_return)
        point = {name: float(value) for name, value in progress.metrics.items()} | {
            "step": progress.step,
            "return": earned,
            "value_estimate": progress.policy.value_estimate,
        }
        if member.board:
            score = None if earned is None else self._task.score(earned)
            self.board.add(member.board, point | {"score": score})
        if member.curves:
            earlier = [p for p in self.curves[progress.member] if p["step"] != progress.step]
            self.curves[progress.member] = [*earlier, point]
            if self._file:
                self._file.parent.mkdir(exist_ok=True)
                write_atomically(self._file, json.dumps(self.curves))
        charge(began - time.perf_counter())
