"""Fanning an experiment out over a pool, and gathering a record of every run."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from ...envs.tasks.task import normalised
from ..config.experiment import AgentEntry, Experiment
from .cell_groups import CellGroup, Warn, cell_groups
from .jobs import DataSummary, RunResult, Training, make_data, run_stack
from .keys import RunKeys
from .pool import Pool
from .scheduler import Failure, Keys, Scheduler, Stack
from .selection_job import score_candidates
from .store import Store

_JOBS_PER_WORKER = 3  # queued ahead, which bounds the data that is held at once

Record = dict[str, Any]
#: Told how many runs have just finished, and whether they were found in the store.
Advance = Callable[[int, bool], None]


def run_experiment(
    experiment: Experiment,
    pool: Pool,
    store: Store,
    keys: RunKeys,
    device: str,
    advance: Advance,
    warn: Warn,
) -> list[Record]:
    return _Runner(experiment, pool, store, keys, device, advance, warn).run()


@dataclass(frozen=True)
class _Ready:
    """A group whose data has been made. The datasets stay with the workers."""

    group: CellGroup
    datasets: Any
    summaries: list[DataSummary]


@dataclass
class _Runner:
    experiment: Experiment
    pool: Pool
    store: Store
    keys: RunKeys
    device: str
    advance: Advance
    warn: Warn

    def run(self) -> list[Record]:
        self._records: dict[tuple[Any, ...], Record] = defaultdict(dict)
        self._jobs = Scheduler(self.pool)
        self._seconds_a_run: dict[tuple[str, str], float] = {}
        groups = deque(cell_groups(self.experiment, self.pool, self.warn))
        while groups or self._jobs:
            while groups and len(self._jobs) < _JOBS_PER_WORKER * self.pool.workers:
                group = groups.popleft()
                datasets, summaries = self.pool.submit_pair(
                    make_data, group.shared_task, group.cells
                )
                self._jobs.watch(summaries, partial(self._start_agents, group, datasets))
            self._jobs.finish_one()
        return list(self._records.values())

    def _start_agents(self, group: CellGroup, datasets: Any, handle: Any) -> None:
        ready, grids = _Ready(group, datasets, self.pool.result(handle)), defaultdict(list)
        # The longest stacks go first, so that none is left to run alone at the end.
        agents = [agent for agent in self.experiment.agents if agent.runs_on(group.task)]
        agents.sort(
            key=lambda entry: (
                -self._seconds_a_run.get((group.task.label, entry.label), _guess(entry))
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
        stored, missing = self._look_up(run_stack, ready, [agent], curves)
        for place, result in stored.items():
            self._add_run(ready, agent, place, RunResult(**result))
        self.advance(len(stored), True)

        def training(keys: Keys) -> Training:
            return Training(self.device, curves, self.store.stack_folder(keys.values()))

        finish = partial(self._finish_runs, ready, agent)
        self._start(run_stack, ready, [agent], missing, training, finish)

    def _finish_runs(
        self, ready: _Ready, agent: AgentEntry, keys: Keys, results: list[RunResult | Failure]
    ) -> None:
        for (place, key), result in zip(keys.items(), results, strict=True):
            if isinstance(result, Failure):  # not stored: its cause may have passed by next time
                self._add_run(ready, agent, place, RunResult("failed", result.cause))
            else:
                self.store.save(key, asdict(result))
                self._add_run(ready, agent, place, result)
        if not isinstance(results[0], Failure):
            self.store.drop_stack(keys.values())
        self.advance(len(keys), False)

    def _start_selection(self, ready: _Ready, grid: list[AgentEntry]) -> None:
        stored, missing = self._look_up(score_candidates, ready, grid)
        for place, scores in stored.items():
            self._add_scores(ready, grid, place, scores)
        finish = partial(self._finish_selection, ready, grid)
        self._start(score_candidates, ready, grid, missing, lambda _: self.device, finish)

    def _finish_selection(
        self, ready: _Ready, grid: list[AgentEntry], keys: Keys, answers: list[Any]
    ) -> None:
        for (place, key), scores in zip(keys.items(), answers, strict=True):
            if isinstance(scores, Failure):
                subject = f"{grid[0].label} on {ready.group.task.label}"
                self.warn(f"{subject}: no selection: {scores.cause}")
            else:
                self.store.save(key, scores)
                self._add_scores(ready, grid, place, scores)

    def _look_up(
        self,
        job: Callable[..., Any],
        ready: _Ready,
        entries: Sequence[AgentEntry],
        *options: object,
    ) -> tuple[dict[int, Any], Keys]:
        """The stored results, and the keys of the missing ones, each by its cell's index."""
        agents, stored, missing = [entry.agent for entry in entries], {}, {}
        for place, cell in enumerate(ready.group.cells):
            given = ready.summaries[place].digest, cell.seed, self.device
            key = self.keys.of_job(job, ready.group.task, agents, *given, *options)
            if (content := self.store.load(key)) is None:
                missing[place] = key
            else:
                stored[place] = content
        return stored, missing

    def _start(
        self,
        job: Callable[..., Any],
        ready: _Ready,
        entries: Sequence[AgentEntry],
        keys: Keys,
        conditions: Callable[[Keys], object],
        finish: Callable[[Keys, list[Any]], None],
    ) -> None:
        agents, limit = [entry.agent for entry in entries], self.experiment.time_limit

        def arguments(keys: Keys) -> tuple[Any, ...]:
            seeds = {place: ready.group.cells[place].seed for place in keys}
            trained = agents[0] if job is run_stack else agents
            return ready.group.shared_task, ready.datasets, trained, seeds, conditions(keys)

        if keys:
            gpu = self.device != "cpu" and agents[0].uses_device
            seconds = limit and limit * len(agents)
            self._jobs.start(
                Stack(
                    keys=keys, job=job, arguments=arguments, finish=finish, gpu=gpu, seconds=seconds
                )
            )

    def _add_run(self, ready: _Ready, agent: AgentEntry, place: int, result: RunResult) -> None:
        self._seconds_a_run[ready.group.task.label, agent.label] = result.train_seconds
        self._record(ready, agent, place).update(_run_record(ready, agent, place, result))

    def _add_scores(
        self, ready: _Ready, grid: list[AgentEntry], place: int, scores: list[dict[str, float]]
    ) -> None:
        for agent, own in zip(grid, scores, strict=True):
            self._record(ready, agent, place).update(own)

    def _record(self, ready: _Ready, agent: AgentEntry, place: int) -> Record:
        group = ready.group
        return self._records[group.task.label, group.cells[place], agent.label, agent.setting]


def _guess(entry: AgentEntry) -> float:
    """Seconds, for an agent that has not yet run on a task."""
    return 10.0 if entry.agent.uses_device else 0.1


def _run_record(ready: _Ready, agent: AgentEntry, place: int, result: RunResult) -> Record:
    group, summary = ready.group, ready.summaries[place]
    score = partial(normalised, reference=group.reference)
    return {
        **group.cells[place].level._asdict(),
        **summary._asdict(),
        **summary.coverage,
        **vars(result),
        "seed": group.cells[place].seed,
        "task": group.task.label,
        "gamma": group.task.task.gamma,
        "agent": agent.label,
        "setting": agent.setting,
        "method": agent.agent.name,
        "params": json.dumps(agent.agent.model_dump(mode="json", exclude_defaults=True)),
        "message": " ".join(result.message.split()),
        "return": result.episode_return,
        "score": score(result.episode_return),
        "behavior_score": score(summary.behavior_return),
        "curve": [point | {"score": score(point["return"])} for point in result.curve],
    }
