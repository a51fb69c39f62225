"""Fanning an experiment out over a pool, and gathering a record of every run."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from ..envs.task import normalised
from .blocks import Block, Warn, blocks_of
from .experiment import AgentEntry, Experiment
from .jobs import DataSummary, Outcome, Training, make_data, run_stack, score_candidates
from .pool import JobLost, Pool
from .store import Store, training_key

_JOBS_PER_WORKER = 3  # queued ahead, which bounds the data that is held at once

Record = dict[str, Any]
#: Told how many runs have just finished, and whether they were found in the store.
Advance = Callable[[int, bool], None]


def run_experiment(
    experiment: Experiment, pool: Pool, store: Store, device: str, advance: Advance, warn: Warn
) -> list[Record]:
    return _Runner(experiment, pool, store, device, advance, warn).run()


@dataclass(frozen=True)
class _Ready:
    """A block whose data has been made. The datasets stay with the workers."""

    block: Block
    datasets: Any
    summaries: list[DataSummary]


@dataclass
class _Runner:
    experiment: Experiment
    pool: Pool
    store: Store
    device: str
    advance: Advance
    warn: Warn

    def run(self) -> list[Record]:
        self._records: dict[tuple[Any, ...], Record] = defaultdict(dict)
        self._waiting: dict[Any, Callable[[Any], None]] = {}
        self._seconds_a_run: dict[tuple[str, str], float] = {}
        blocks = deque(blocks_of(self.experiment, self.pool, self.warn))
        while blocks or self._waiting:
            while blocks and len(self._waiting) < _JOBS_PER_WORKER * self.pool.workers:
                block = blocks.popleft()
                datasets, summaries = self.pool.submit_pair(
                    make_data, block.shared_task, block.cells
                )
                self._waiting[summaries] = partial(self._start_agents, block, datasets)
            finished = self.pool.first_finished(list(self._waiting))
            self._waiting.pop(finished)(finished)
        return list(self._records.values())

    def _start_agents(self, block: Block, datasets: Any, handle: Any) -> None:
        ready, grids = _Ready(block, datasets, self.pool.result(handle)), defaultdict(list)
        # The longest stacks go first, so that none is left to run alone at the end.
        agents = [agent for agent in self.experiment.agents if agent.runs_on(block.task)]
        agents.sort(
            key=lambda entry: (
                -self._seconds_a_run.get((block.task.label, entry.label), _guess(entry))
            )
        )
        for agent in agents:
            if agent.setting and self.experiment.protocols:
                grids[agent.label].append(agent)
        for grid in grids.values():
            self._start_selection(ready, grid)
        for agent in agents:
            self._start_runs(ready, agent)

    def _start_runs(self, ready: _Ready, agent: AgentEntry) -> None:
        curves = self.experiment.curves and not agent.setting
        stored, missing = self._look_up(ready, [agent], "run", curves)
        for place, outcome in stored.items():
            self._add_run(ready, agent, place, Outcome(**outcome))
        self.advance(len(stored), True)
        if missing:
            training = Training(self.device, curves, self.store.stack_folder(missing.values()))
            job = self._submit(run_stack, ready, agent.agent, missing, training, like=agent)
            self._waiting[job] = partial(self._finish_runs, ready, agent, missing)

    def _finish_runs(
        self, ready: _Ready, agent: AgentEntry, keys: dict[int, str], handle: Any
    ) -> None:
        try:
            outcomes: list[Outcome] = self.pool.result(handle)
        except JobLost as error:
            outcomes = [Outcome("failed", str(error))] * len(keys)
        for (place, key), outcome in zip(keys.items(), outcomes, strict=True):
            if outcome.status != "failed":  # its cause may pass, so it is tried again next time
                self.store.save(key, asdict(outcome))
            self._add_run(ready, agent, place, outcome)
        if all(outcome.status != "failed" for outcome in outcomes):
            self.store.drop_stack(keys.values())
        self.advance(len(keys), False)

    def _start_selection(self, ready: _Ready, grid: list[AgentEntry]) -> None:
        stored, missing = self._look_up(ready, grid, "selection")
        for place, scores in stored.items():
            self._add_scores(ready, grid, place, scores)
        if missing:
            agents = [entry.agent for entry in grid]
            job = self._submit(score_candidates, ready, agents, missing, self.device, like=grid[0])
            self._waiting[job] = partial(self._finish_selection, ready, grid, missing)

    def _finish_selection(
        self, ready: _Ready, grid: list[AgentEntry], keys: dict[int, str], handle: Any
    ) -> None:
        try:
            answers = self.pool.result(handle)
        except JobLost as error:
            answers = [str(error)] * len(keys)
        for (place, key), scores in zip(keys.items(), answers, strict=True):
            if isinstance(scores, str):
                self.warn(f"{grid[0].label} on {ready.block.task.label}: no selection: {scores}")
            else:
                self.store.save(key, scores)
                self._add_scores(ready, grid, place, scores)

    def _look_up(
        self, ready: _Ready, entries: Sequence[AgentEntry], *purpose: object
    ) -> tuple[dict[int, Any], dict[int, str]]:
        """By their places in the block: what is stored, and the keys of what isn't."""
        agents, stored, missing = [entry.agent for entry in entries], {}, {}
        for place, cell in enumerate(ready.block.cells):
            given = ready.summaries[place].data_hash, cell.seed, self.device
            key = training_key(ready.block.task, agents, *given, *purpose)
            if (content := self.store.load(key)) is None:
                missing[place] = key
            else:
                stored[place] = content
        return stored, missing

    def _submit(
        self,
        job: Callable[..., Any],
        ready: _Ready,
        agents: object,
        keys: dict[int, str],
        conditions: object,
        *,
        like: AgentEntry,
    ) -> Any:
        seeds = {place: ready.block.cells[place].seed for place in keys}
        arguments = ready.block.shared_task, ready.datasets, agents, seeds, conditions
        return self.pool.submit(
            job, *arguments, gpu=self.device != "cpu" and like.agent.uses_device
        )

    def _add_run(self, ready: _Ready, agent: AgentEntry, place: int, outcome: Outcome) -> None:
        self._seconds_a_run[ready.block.task.label, agent.label] = outcome.train_seconds
        self._record(ready, agent, place).update(_run_record(ready, agent, place, outcome))

    def _add_scores(
        self, ready: _Ready, grid: list[AgentEntry], place: int, scores: list[dict[str, float]]
    ) -> None:
        for agent, own in zip(grid, scores, strict=True):
            self._record(ready, agent, place).update(own)

    def _record(self, ready: _Ready, agent: AgentEntry, place: int) -> Record:
        block = ready.block
        return self._records[block.task.label, block.cells[place], agent.label, agent.setting]


def _guess(entry: AgentEntry) -> float:
    """Seconds, for an agent that has not yet run on a task."""
    return 10.0 if entry.agent.uses_device else 0.1


def _run_record(ready: _Ready, agent: AgentEntry, place: int, outcome: Outcome) -> Record:
    block, summary = ready.block, ready.summaries[place]
    score = partial(normalised, reference=block.reference)
    return {
        **block.cells[place].level._asdict(),
        **summary._asdict(),
        **summary.coverage,
        **vars(outcome),
        "seed": block.cells[place].seed,
        "task": block.task.label,
        "gamma": block.task.task.gamma,
        "agent": agent.label,
        "setting": agent.setting,
        "method": agent.agent.name,
        "params": json.dumps(agent.agent.model_dump(mode="json", exclude_defaults=True)),
        "message": " ".join(outcome.message.split()),
        "return": outcome.episode_return,
        "score": score(outcome.episode_return),
        "behavior_score": score(summary.behavior_return),
        "curve": [point | {"score": score(point["return"])} for point in outcome.curve],
    }
