"""What `pessibench compare` does."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from io import StringIO
from pathlib import Path
from textwrap import fill
from typing import Any

from gymnasium.spaces import Discrete

from ...algorithms import Agent, Policy
from ...algorithms.provenance.user_code import UserCode, code_of
from ...envs.data.dataset import Dataset
from ...envs.errors import InputError, naming
from ...envs.io.loading import read_arrays
from ...envs.io.tables.files import Dialect, is_table
from ...envs.io.tables.log import MOST_ACTIONS, read_table
from ...envs.io.tables.roles import Roles
from ...envs.simulator import Evaluation
from ..estimators.horizon import last_rows
from ..execution.conditions import job_conditions
from ..execution.pool import open_pool
from ..storage.output_folder import OutputFolder, writing_to
from ..storage.results import csv_text
from .agents import agents_for
from .columns import refuse_outcomes
from .copies import without_copies
from .log import Log
from .page import comparison_page
from .ranking import Comparison, Result, compare
from .rules import Rule
from .summary import assumed, conclusion, describe_log, ranking_table, unit_of, verdict
from .truth import Truth

_FORMAT_VERSION = 1
_POLICY, _TABLE = "policy.safetensors", "comparison.csv"
_PRINTED = [
    "policy",
    "estimate",
    "lower_bound",
    "gain",
    "least_gain",
    "true_return",
]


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
    #: The command line, for the page.
    command: str = ""


def compare_log(request: Request) -> int:
    """Rank policies on the log, write the answer, and return the exit status."""
    truth = _truth(request)
    log, rules = read_log(request.log, request.roles, request.dialect, _declared(request, truth))
    if truth is not None:
        log = replace(log, clock=None)  # an environment's observations don't tell the step
        if log.encoding:
            truth.check(log.data, log.encoding)
    _check(log.data, request.gamma)
    agents = agents_for(log.data, request.agents, grids=request.grids)
    with writing_to(request.out) as output:
        output.require_free([_POLICY, _TABLE])
        warnings = [f"Warning: {warning}" for warning in log.data.warnings]
        if warnings:  # before any training, so that a misreading can be stopped
            print(_filled(warnings), file=sys.stderr)
        found = _compared(request, log, agents, rules)
        with job_conditions():
            files = _answer(request, found, [*describe_log(log), *warnings], truth)
        # The files come first, so that a closed pipe loses nothing. The verdict is still first.
        with redirect_stdout(StringIO()) as notes:
            _write(output, files)
    print(files["summary.txt"].decode() + notes.getvalue(), end="")
    return int(bool(found.failures))


def read_log(
    source: str, roles: Roles, dialect: Dialect, declared: Mapping[str, Any]
) -> tuple[Log, dict[str, Policy]]:
    """The log, checked and without copies, and the user's rules."""
    rules: dict[str, Policy] = {}
    if is_table(Path(source)):
        limits = {key: declared.get(key) for key in ("reward_range", "max_episode_steps")}
        table = read_table(Path(source), roles, dialect, **limits)
        log = Log(table.data, table.encoding, table.clock, table.is_dated)
        log = replace(log, are_features_guessed=not roles.features, order_column=table.order_column)
        rules = {name: Rule(name, *rows) for name, rows in table.rules.items()}
    else:
        data = read_arrays(source, roles, dialect, **declared)
        log = Log(replace(data, own_actions=None), own_actions=data.own_actions)
    low, high = log.data.reward_range
    # The rewards of rows that were dropped count in the range too.
    is_met = log.data.dropped or (low, high) == (log.data.rewards.min(), log.data.rewards.max())
    is_observed = declared.get("reward_range") is None and bool(is_met)
    log = replace(log, data=without_copies(log.data), is_range_observed=is_observed)
    with naming(source):
        refuse_outcomes(log)
    return log, rules


def _compared(
    request: Request, log: Log, agents: Mapping[str, Agent], rules: Mapping[str, Policy]
) -> Comparison:
    code = UserCode.joined(code_of(type(agent)) for agent in agents.values())
    with open_pool(request.workers, None, code) as pool:
        say = partial(print, file=sys.stderr)
        return compare(log, agents, request.gamma, request.seed, pool, say, rules)


def _answer(
    request: Request, found: Comparison, about_log: list[str], truth: Truth | None
) -> dict[str, bytes]:
    """The content of each file."""

    @cache
    def true_returns(result: Result) -> Evaluation:
        assert truth is not None
        return truth.of(result.candidate.policy, result.log.encoding)

    table = ranking_table(found, true_returns if truth else None)
    unit = unit_of(found, f'"{request.roles.reward}"' if request.roles.reward else "reward")
    brief = table[table["episodes"] != "test"].filter(_PRINTED)
    summary = [
        verdict(found),
        _filled(conclusion(found, unit)),
        brief.to_string(index=False, na_rep="", float_format="{:.4g}".format),
        _filled(["These are estimates. They assume that:", *(f"- {x}" for x in assumed(found))]),
        _filled(about_log),
    ]
    record, name = _record(request, found.evidence.data), Path(request.log).name
    page = comparison_page(found, table, name=name, unit=unit, about_log=about_log, record=record)
    return {
        _POLICY: found.chosen.stored().to_bytes(),
        _TABLE: csv_text(table.assign(format_version=_FORMAT_VERSION), digits=6).encode(),
        "summary.txt": ("\n\n".join(summary) + "\n").encode(),
        "comparison.html": page.encode(),
    }


def _truth(request: Request) -> Truth | None:
    if not 0 <= request.gamma <= 1:
        raise InputError(f"--gamma must be from 0 to 1, not {request.gamma}")
    if request.env is None:
        return None
    if request.roles.allowed:
        raise InputError("--env can't go with --allowed, since an environment shows no such column")
    return Truth(request.env, request.max_episode_steps, request.gamma, request.seed)


def _declared(request: Request, truth: Truth | None) -> dict[str, Any]:
    declared = {"max_episode_steps": request.max_episode_steps}
    if truth is not None and not is_table(Path(request.log)):
        declared = truth.declared
    return declared | {"reward_range": request.reward_range}


def _check(data: Dataset, gamma: float) -> None:
    if isinstance(data.action_space, Discrete) and data.action_space.n > MOST_ACTIONS:
        raise InputError(f"it has {data.action_space.n:,} actions, but the limit is {MOST_ACTIONS}")
    if data.episodes < 3:
        raise InputError(
            f"it takes 3 episodes to hold some out, but the log has {data.episodes}. To cut up a "
            "run that never ends, give --max-episode-steps, and --cut-short for a table"
        )
    if gamma == 1 and (unended := int((~data.terminals[last_rows(data)]).sum())):
        raise InputError(
            f"--gamma must be under 1 unless every episode ends, but {unended:,} are cut short"
        )


def _filled(paragraphs: Iterable[str]) -> str:
    return "\n".join(fill(paragraph, width=100, break_on_hyphens=False) for paragraph in paragraphs)


def _record(request: Request, data: Dataset) -> dict[str, str]:
    return {
        "Log": f"{request.log}, whose transitions have the hash {data.content_hash}",
        "Command": request.command,
        "Discount and seed": f"{request.gamma:g} and {request.seed}",
        "Made by": f"pessibench {version('pessibench')}",
    }


def _write(output: OutputFolder, files: Mapping[str, bytes]) -> None:
    output.require_free([_POLICY, _TABLE])
    # The page records the command, which can differ while the answer doesn't.
    answer = [name for name in files if not name.endswith(".html")]
    if any(output.holds(n) and (output.path / n).read_bytes() != files[n] for n in answer):
        output.keep_copy()
    *others, last = (output.write(name, content).name for name, content in files.items())
    print(f"Wrote {', '.join(others)} and {last} in {output.path}")
