"""What `pessibench compare` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from textwrap import fill

from rich.console import Console

from ....algorithms import Agent, Policy, make_agent
from ....algorithms.distillation import distil
from ....algorithms.neural.ensembles.base import EnsembleAgent
from ....algorithms.provenance.user_code import UserCode, code_of
from ....algorithms.registry import agent_names
from ....algorithms.settings import pessimism_grid
from ....algorithms.stored_policy import StoredPolicy
from ....envs import load_dataset
from ....envs.data.dataset import Dataset
from ....envs.errors import InputError
from ....envs.io.encoding import TableEncoding
from ....envs.io.table_log import Roles, read_table_log
from ....envs.io.table_reader import SUFFIXES, Dialect
from ....envs.spaces import kind_of
from ....envs.tasks.task import Evaluation
from ...execution.pool import open_pool
from ...storage.output_folder import OutputFolder
from ...storage.results import csv_text
from .ranking import compare
from .summary import conclusion, describe_log, ranking_table
from .truth import Truth

_FORMAT_VERSION = 1
_POLICY, _TABLE = "policy.safetensors", "comparison.csv"


@dataclass(frozen=True, kw_only=True)
class Request:
    log: str
    out: Path
    roles: Roles
    dialect: Dialect
    agents: Sequence[str]
    grids: bool
    gamma: float
    seed: int
    env: str | None
    max_episode_steps: int | None
    reward_range: tuple[float, float] | None
    workers: int | None


def compare_log(request: Request) -> int:
    """Rank agents on the log, write the answer, and return the exit status."""
    gamma, seed, out = request.gamma, request.seed, request.out
    if not 0 <= gamma < 1:
        raise InputError(f"--gamma must be at least 0 and under 1, not {gamma}")
    truth = (
        None if request.env is None else Truth(request.env, request.max_episode_steps, gamma, seed)
    )
    data, encoding = _read(request, truth)
    agents = _agents(request, data)
    OutputFolder(out).require_free([_POLICY, _TABLE])
    out.mkdir(parents=True, exist_ok=True)
    print(
        opening := "\n".join(map(partial(fill, width=100), describe_log(data, encoding))),
        flush=True,
    )
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    code = UserCode.joined(code_of(type(agent)) for agent in agents.values())
    with open_pool(request.workers, None, code) as pool:
        found = compare(data, agents, gamma, seed, pool, console.print)

    def true_returns(policy: Policy) -> Evaluation:
        assert truth is not None
        numbered = encoding is not None and encoding.states is not None
        # Only a copy knows what to do in a state that the log lacks.
        return truth.of(distil(policy, found.train, seed) if numbered else policy, encoding)

    table = ranking_table(found, true_returns if truth else None)
    shown = table.to_string(index=False, na_rep="", float_format="{:.4g}".format)
    closing = "\n".join(["", shown, "", *map(partial(fill, width=100), conclusion(found, gamma))])
    print(closing)
    _write(
        OutputFolder(out),
        {
            _POLICY: StoredPolicy(found.saved, found.candidates[0].name, encoding).to_bytes(),
            _TABLE: csv_text(table.assign(format_version=_FORMAT_VERSION), digits=6).encode(),
            "summary.txt": f"{opening}\n{closing}\n".encode(),
        },
    )
    return int(bool(found.failures))


def _write(output: OutputFolder, files: dict[str, bytes]) -> None:
    output.require_free([_POLICY, _TABLE])
    if any(output.holds(n) and (output.path / n).read_bytes() != files[n] for n in files):
        output.keep_copy()
    policy, table, summary = (output.write(name, content).name for name, content in files.items())
    print(f"Wrote {policy}, {table} and {summary} in {output.path}")


def _read(request: Request, truth: Truth | None) -> tuple[Dataset, TableEncoding | None]:
    path, reward_range = Path(request.log), request.reward_range
    if path.suffix.lower() in SUFFIXES:
        data, encoding = read_table_log(
            path, request.roles, request.dialect, reward_range=reward_range
        )
        if truth is not None:
            truth.check(data, encoding)
        return data, encoding
    if (request.roles, request.dialect) != (Roles(), Dialect()):
        raise InputError(f"options about columns are for {', '.join(SUFFIXES)} files, not {path}")
    declared = truth.declared if truth else {"max_episode_steps": request.max_episode_steps}
    return load_dataset(request.log, **declared, reward_range=reward_range), None


def _agents(request: Request, data: Dataset) -> dict[str, Agent]:
    agents = {}
    for name in request.agents or agent_names():
        agent = make_agent(name)
        if (reason := agent.refusal(data)) and request.agents:
            raise InputError(reason)
        if isinstance(agent, EnsembleAgent) and not request.agents:
            continue  # each takes about as long as all the rest together
        if reason is None:
            agents[name] = agent
        if reason is None and request.grids and agent.pessimism:
            kind = kind_of(data.observation_space, data.action_space)
            grid = pessimism_grid(type(agent), {}, kind)
            agents |= {f"{name}({setting})": point for setting, point in grid.items()}
    return agents
