"""Fanning an experiment out over a pool, and gathering a record of every run."""

import json
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from ..envs.task import normalised
from .experiment import AgentEntry, Experiment, TaskEntry
from .jobs import Cell, DataSummary, Outcome, Training, make_data, run_stack
from .pool import JobLost, Pool
from .store import Store, run_key

_STACK_MEMBERS = 12
_STACK_ROWS = 2_000_000
_JOBS_PER_WORKER = 3  # queued ahead, which bounds the data that is held at once

Record = dict[str, Any]
#: Told how many runs have just finished, and whether they were found in the store.
Advance = Callable[[int, bool], None]
Warn = Callable[[str], None]


@dataclass(frozen=True)
class _Block:
    """Cells whose data is made together, and on which each agent trains as one stack."""

    task: TaskEntry
    cells: list[Cell]
    shared_task: Any
    reference: tuple[float, float] | None


def run_experiment(
    experiment: Experiment, pool: Pool, store: Store, device: str, advance: Advance, warn: Warn
) -> list[Record]:
    return _Runner(experiment, pool, store, device, advance, warn).run()


def stacks_of(cells: Sequence[Cell], whole_log: int | None) -> list[list[Cell]]:
    """Cells of a whole log share its rows, which stacking them with others would copy."""
    stacks = []
    for shared in (False, True):
        if group := sorted(cell for cell in cells if (cell.size == whole_log) == shared):
            room = _STACK_MEMBERS if shared else max(_STACK_ROWS // group[-1].size, 1)
            parts = math.ceil(len(group) / min(_STACK_MEMBERS, room))
            edges = [k * len(group) // parts for k in range(parts + 1)]
            stacks += [group[first:end] for first, end in pairwise(edges)]
    return stacks


@dataclass
class _Runner:
    experiment: Experiment
    pool: Pool
    store: Store
    device: str
    advance: Advance
    warn: Warn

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
        for entry in self.experiment.tasks:
            if any(agent.runs_on(entry) for agent in self.experiment.agents):
                blocks = self._blocks_of(entry)
                found += [((k + 0.5) / len(blocks), block) for k, block in enumerate(blocks)]
        # Tasks take turns, so that the pace so far is a fair guide to the time left.
        return (block for _, block in sorted(found, key=lambda item: item[0]))

    def _blocks_of(self, entry: TaskEntry) -> list[_Block]:
        task = entry.open()
        for warning in task.log.warnings if task.log else ():
            self.warn(f"{entry.label}: {warning}")
        reference = task.reference  # solved once here, and not again in every job
        levels = {task.levels(*level) for level in entry.levels}
        cells = [Cell(*level, seed) for level in levels for seed in self.experiment.seeds]
        shared = self.pool.share(task)
        stacks = stacks_of(cells, len(task.log) if task.log else None)
        return [_Block(entry, stack, shared, reference) for stack in stacks]

    def _start_agents(self, block: _Block, datasets: Any, handle: Any) -> None:
        summaries: list[DataSummary] = self.pool.result(handle)
        device, curves = self.device, self.experiment.curves
        for agent in self.experiment.agents:
            if not agent.runs_on(block.task):
                continue
            missing: dict[int, str] = {}
            for place, (cell, summary) in enumerate(zip(block.cells, summaries, strict=True)):
                key = run_key(block.task, agent.agent, summary.data_hash, cell.seed, device, curves)
                if (outcome := self.store.load(key)) is None:
                    missing[place] = key
                else:
                    self._records.append(_record(block, agent, cell, summary, outcome))
                    self.advance(1, True)
            if missing:
                seeds = {place: block.cells[place].seed for place in missing}
                training = Training(device, curves, self.store.stack_folder(missing.values()))
                job = self.pool.submit(
                    run_stack,
                    *(block.shared_task, datasets, agent.agent, seeds, training),
                    gpu=device != "cpu" and agent.agent.uses_device,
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
            self._records.append(_record(block, agent, cell, summary, outcome))
        if all(outcome.status != "failed" for outcome in outcomes):
            self.store.drop_stack(keys.values())
        self.advance(len(keys), False)


def _record(
    block: _Block, agent: AgentEntry, cell: Cell, summary: DataSummary, outcome: Outcome
) -> Record:
    score = partial(normalised, reference=block.reference)
    return {
        **cell._asdict(),
        **summary._asdict(),
        **asdict(outcome),
        "task": block.task.label,
        "gamma": block.task.task.gamma,
        "agent": agent.label,
        "method": agent.agent.name,
        "params": json.dumps(agent.agent.model_dump(mode="json", exclude_defaults=True)),
        "message": " ".join(outcome.message.split()),
        "return": outcome.episode_return,
        "score": score(outcome.episode_return),
        "behavior_score": score(summary.behavior_return),
        "curve": [point | {"score": score(point["return"])} for point in outcome.curve],
    }
