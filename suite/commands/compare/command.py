"""What `pessibench compare` does."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryFile
from textwrap import fill

import numpy as np
from gymnasium.spaces import Discrete
from rich.console import Console

from ....algorithms import Policy
from ....algorithms.distillation import distil
from ....algorithms.guards import Extent, Masked
from ....algorithms.provenance.user_code import UserCode, code_of
from ....algorithms.stored_policy import StoredPolicy
from ....envs import load_dataset
from ....envs.data.dataset import Dataset
from ....envs.errors import InputError
from ....envs.io.tables.encoding import TableEncoding
from ....envs.io.tables.log import MOST_ACTIONS, read_table
from ....envs.io.tables.reader import SUFFIXES, Dialect, is_table
from ....envs.io.tables.roles import Roles
from ....envs.tasks.task import Evaluation
from ...execution.conditions import job_conditions
from ...execution.pool import open_pool
from ...ope.horizon import last_rows
from ...storage.output_folder import OutputFolder
from ...storage.results import csv_text
from .candidates import agents_for
from .groups import Differences
from .page import comparison_page
from .ranking import compare
from .rules import Rule
from .summary import conclusion, describe_log, ranking_table, verdict
from .truth import Truth

_FORMAT_VERSION = 1
_POLICY, _TABLE = "policy.safetensors", "comparison.csv"
_IN_FILE_ONLY = ["direct", "importance_weighted", "doubly_robust", "unsupported"]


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
    """Rank agents on the log, write the answer, and return the exit status."""
    gamma, seed, out = request.gamma, request.seed, request.out
    truth = _truth(request)
    log, encoding, rules = _read(request, truth)
    _check(log, gamma)
    data = replace(log, own_actions=None)  # only the saved policy turns numbers back into those
    agents = agents_for(data, request.agents, grids=request.grids)
    _check_folder(out)
    about_log = list(describe_log(data, encoding))
    print(opening := _filled(about_log), flush=True)
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    masks_at = encoding.masks_at if encoding and encoding.allowed else None
    code = UserCode.joined(code_of(type(agent)) for agent in agents.values())
    with open_pool(request.workers, None, code) as pool:
        found = compare(
            data, agents, gamma, seed, pool, console.print, rules=rules, masks_at=masks_at
        )

    def true_returns(policy: Policy) -> Evaluation:
        assert truth is not None
        numbered = encoding is not None and encoding.states is not None
        # Only a copy knows what to do in a state that the log lacks.
        return truth.of(distil(policy, found.train, seed) if numbered else policy, encoding)

    table = ranking_table(found, true_returns if truth else None)
    reasons = list(conclusion(found, gamma))
    brief = table.drop(columns=_IN_FILE_ONLY).round({"effective_rows": 0})
    shown = brief.to_string(index=False, na_rep="", float_format="{:.4g}".format)
    print(closing := "\n".join(["", shown, "", _filled([verdict(found), *reasons])]))
    with job_conditions():
        states, acting = (
            data.observations,
            Masked(found.saved, masks_at) if masks_at else found.saved,
        )
        known = np.unique(states) if states.ndim == 1 else Extent.of(states)
        saved = StoredPolicy(
            found.saved, found.candidates[0].name, encoding, known, log.own_actions
        )
        page = comparison_page(
            name=Path(request.log).name,
            verdict=verdict(found),
            reasons=reasons,
            about_log=about_log,
            table=table,
            differences=Differences(found.test, acting, encoding, found.tester.weighted),
            record=_record(request, data),
        )
    files = {
        _POLICY: saved.to_bytes(),
        _TABLE: csv_text(table.assign(format_version=_FORMAT_VERSION), digits=6).encode(),
        "summary.txt": f"{opening}\n{closing}\n".encode(),
        "comparison.html": page.encode(),
    }
    _write(OutputFolder(out), files)
    return int(bool(found.failures))


def _truth(request: Request) -> Truth | None:
    if not 0 <= request.gamma <= 1:
        raise InputError(f"--gamma must be from 0 to 1, not {request.gamma}")
    if request.env is None:
        return None
    if request.roles.allowed:
        raise InputError("--env can't go with --allowed, since an environment shows no such column")
    return Truth(request.env, request.max_episode_steps, request.gamma, request.seed)


def _read(
    request: Request, truth: Truth | None
) -> tuple[Dataset, TableEncoding | None, dict[str, Policy]]:
    path, limit = Path(request.log), {"max_episode_steps": request.max_episode_steps}
    if is_table(path):
        data, encoding, rules = read_table(
            path, request.roles, request.dialect, reward_range=request.reward_range, **limit
        )
        if truth is not None:
            truth.check(data, encoding)
        return data, encoding, {name: Rule(name, *rows) for name, rows in rules.items()}
    if (request.roles, request.dialect) != (Roles(), Dialect()):
        raise InputError(f"options about columns are for {', '.join(SUFFIXES)} files, not {path}")
    declared = truth.declared if truth else limit
    return load_dataset(request.log, **declared, reward_range=request.reward_range), None, {}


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


def _check_folder(out: Path) -> None:
    """Find out before any training whether the answer can be written."""
    OutputFolder(out).require_free([_POLICY, _TABLE])
    try:
        out.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"can't write in {out}: {error.strerror}. Choose another --out") from error


def _filled(paragraphs: Iterable[str]) -> str:
    return "\n".join(fill(paragraph, width=100) for paragraph in paragraphs)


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
