"""Learning curves: a quick score of each snapshot that an agent reports."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path

from ...algorithms import Progress
from ...envs.files import write_atomically
from ...envs.tasks.task import Task

Point = dict[str, float | None]


class Recorder:
    """Scores each snapshot that a stack reports.

    Points are kept in `file` too, since a resumed stack doesn't report its early steps again.
    """

    def __init__(self, task: Task, seeds: Sequence[int], file: Path | None) -> None:
        self._task, self._seeds, self._file = task, seeds, file
        self.curves: list[list[Point]] = [[] for _ in seeds]
        if file and file.exists():
            self.curves = json.loads(file.read_bytes())
        self.seconds = 0.0

    def record(self, progress: Progress) -> None:
        began = time.perf_counter()
        earned = None
        if all(map(math.isfinite, progress.metrics.values())):  # NaN actions break simulators
            earned = self._task.glance(progress.policy, self._seeds[progress.member]).episode_return
        point = {name: float(value) for name, value in progress.metrics.items()} | {
            "step": progress.step,
            "return": earned,
            "value_estimate": progress.policy.value_estimate,
        }
        earlier = [p for p in self.curves[progress.member] if p["step"] != progress.step]
        self.curves[progress.member] = [*earlier, point]
        if self._file:
            self._file.parent.mkdir(exist_ok=True)
            write_atomically(self._file, json.dumps(self.curves))
        self.seconds += time.perf_counter() - began
