"""Fanning an experiment out over a pool, and gathering a record of every run."""

import json
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from .experiment import AgentEntry, Experiment, TaskEntry
from .jobs import Cell, DataSummary, Outcome, make_data, run_stack
from .pool import JobLost, Pool
from .store import Store, run_key

_STACK_MEMBERS = 12
_STACK_ROWS = 2_000_000
_JOBS_PER_WORKER = 3  # queued ahead, which bounds the data that is held at once

Record = dict[str, Any]
#: Told how many runs have just finished, and whether they were found in the store.
Advance = Callable[[int, bool], None]


@dataclass(frozen=True)
class _Block:
    """Cells whose data is made together, and on which each agent trains as one stack."""

    task: TaskEntry
    cells: list[Cell]
    shared_task: Any


def run_experiment(
    experiment: Experiment, pool: Pool, store: Store, device: str, advance: Advance
) -> list[Record]:
    return _Runner(experiment, pool, store, device, advance).run()


@dataclass
class _Runner:
    experiment: Experiment
    pool: Pool
    store: Store
    device: str
    advance: Advance

    def run(self) -> list[Record]:
        self._records: list[Record] = []
        self._waiting: dict[Any, Callable[[Any], None]] = {}
        blocks = deque(self._blocks())
        while blocks or self._waiting:
            while blocks and len(self._waiting) < _JOBS_PER_WORKER * self.pool.workers:
                block = blocks.popleft()
                datasets, summaries = self.pool.submit_pair(
                    make_data, block.shared_task, block.cells
                )
                self._waiting[summaries] = partial(self._start_agents, block, datasets)
            finished = self.pool.first_finished(list(self._waiting))
            self._waiting.pop(finished)(finished)
        return self._records

    def _blocks(self) -> Iterator[_Block]:
        """The same blocks, whatever the number of workers."""
        found = []
        for task in self.experiment.tasks:
            if not any(agent.runs_on(task) for agent in self.experiment.agents):
                continue
            _ = task.task.reference  # solved once here, and not again in every job
            shared = self.pool.share(task.task)
            cells = [
                Cell(*level, seed)
                for level in sorted(task.levels)
                for seed in self.experiment.seeds
            ]
            members = min(_STACK_MEMBERS, max(_STACK_ROWS // cells[-1].size, 1))
            parts = math.ceil(len(cells) / members)
            for k in range(parts):
                part = cells[k * len(cells) // parts : (k + 1) * len(cells) // parts]
                found.append(((k + 0.5) / parts, _Block(task, part, shared)))
        # Tasks take turns, so that the pace so far is a fair guide to the time left.
        return (block for _, block in sorted(found, key=lambda item: item[0]))

    def _start_agents(self, block: _Block, datasets: Any, handle: Any) -> None:
        summaries: list[DataSummary] = self.pool.result(handle)
        for agent in self.experiment.agents:
            if not agent.runs_on(block.task):
                continue
            missing: dict[int, str] = {}
            for place, (cell, summary) in enumerate(zip(block.cells, summaries, strict=True)):
                key = run_key(block.task, agent.agent, summary.data_hash, cell.seed, self.device)
                if (outcome := self.store.load(key)) is None:
                    missing[place] = key
                else:
                    self._records.append(_record(block.task, agent, cell, summary, outcome))
                    self.advance(1, True)
            if missing:
                seeds = {place: block.cells[place].seed for place in missing}
                job = self.pool.submit(
                    run_stack,
                    *(block.shared_task, datasets, agent.agent, seeds, self.device),
                    gpu=self.device != "cpu" and agent.agent.uses_device,
                )
                self._waiting[job] = partial(self._finish, block, agent, summaries, missing)

    def _finish(
        self,
        block: _Block,
        agent: AgentEntry,
        summaries: list[DataSummary],
        keys: dict[int, str],
        handle: Any,
    ) -> None:
        try:
            outcomes: list[Outcome] = self.pool.result(handle)
        except JobLost as error:
            outcomes = [Outcome("failed", str(error))] * len(keys)
        for (place, key), outcome in zip(keys.items(), outcomes, strict=True):
            if outcome.status != "failed":  # its cause may pass, so it is tried again next time
                self.store.save(key, outcome)
            cell, summary = block.cells[place], summaries[place]
            self._records.append(_record(block.task, agent, cell, summary, outcome))
        self.advance(len(keys), False)


def _record(
    entry: TaskEntry, agent: AgentEntry, cell: Cell, summary: DataSummary, outcome: Outcome
) -> Record:
    task, earned = entry.task, outcome.episode_return
    return {
        **cell._asdict(),
        **summary._asdict(),
        **asdict(outcome),
        "task": entry.label,
        "gamma": task.gamma,
        "agent": agent.label,
        "method": agent.agent.name,
        "params": json.dumps(agent.agent.model_dump(mode="json", exclude_defaults=True)),
        "message": " ".join(outcome.message.split()),
        "return": earned,
        "score": None if earned is None else task.score(earned),
        "behavior_score": task.score(summary.behavior_return),
    }
