"""The agents that `compare` trains on a log."""

from collections.abc import Callable, Mapping, Sequence

from ...algorithms import Agent, make_agent
from ...algorithms.methods.adaptive.auto import Auto
from ...algorithms.registry import agent_names
from ...algorithms.settings import pessimism_grid
from ...algorithms.solvers.actor_critic import LinearActorCritic
from ...envs.data.dataset import Dataset
from ...envs.errors import InputError
from ...envs.files import StorageError
from ...envs.policy import Policy
from ...envs.spaces import count, kind_of
from ..estimators.registry import acts_soundly
from ..execution.conditions import job_conditions
from ..execution.pool import JobLost, Pool

# A critic that is pessimistic at the start couples every action's features, at a cubic cost.
_MOST_COUPLED_FEATURES, _FEWEST_FEATURES = 384, 4


def agents_for(data: Dataset, names: Sequence[str], *, grids: bool) -> dict[str, Agent]:
    """The named agents or, with no names, all that fit the log. `grids` adds their grids."""
    agents, kind = {}, kind_of(data.observation_space, data.action_space)
    for name in names or agent_names():
        agent, settings = make_agent(name), {}
        if (reason := agent.refusal(data)) and names:
            raise InputError(reason)
        # A stand-in runs anyway, under its own name.
        is_spare = agent.is_costly or (isinstance(agent, Auto) and agent.stand_in(data))
        if reason or (is_spare and not names):
            continue
        if isinstance(agent, LinearActorCritic) and kind == "vectors":
            room = max(_MOST_COUPLED_FEATURES // count(data.action_space), _FEWEST_FEATURES)
            settings = {"fourier_features": min(room, agent.fourier_features)}
        agents[name] = make_agent(name, **settings)
        if grids and agent.pessimism:
            grid = pessimism_grid(type(agent), settings, kind)
            agents |= {f"{name}({setting})": point for setting, point in grid.items()}
    return agents


def trained(
    data: Dataset,
    agents: Mapping[str, Agent],
    gamma: float,
    seed: int,
    pool: Pool,
    say: Callable[[str], None],
) -> tuple[dict[str, Policy], dict[str, str]]:
    """Each agent's policy, or else the cause of its failure."""
    shared = pool.share(data)
    waiting = {pool.submit(_fit, shared, agent, gamma, seed): n for n, agent in agents.items()}
    results: dict[str, Policy | str] = {}
    while waiting:
        name = waiting.pop(finished := pool.first_finished(list(waiting)))
        try:
            results[name] = pool.result(finished)
        except JobLost as error:
            results[name] = str(error)
        say(f"trained {name} ({len(results)}/{len(agents)})")
    failures = {name: cause for name, cause in sorted(results.items()) if isinstance(cause, str)}
    return {name: found for name, found in results.items() if isinstance(found, Policy)}, failures


def _fit(data: Dataset, agent: Agent, gamma: float, seed: int) -> Policy | str:
    try:
        with job_conditions():
            policy = agent.fit(data, gamma=gamma, seed=seed)
            if not isinstance(policy, Policy):
                return "it gives a mixture of policies, which can't be saved as one"
            return policy if acts_soundly(policy, data) else "it diverged"
    except StorageError:
        raise
    except Exception as error:
        return f"{type(error).__name__}: {error}"
