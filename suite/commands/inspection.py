"""What a log holds, for `pessibench inspect`."""

from typing import Any

from ...envs import load_dataset
from ...envs.tasks.logged import describe_env, named_simulator


def inspect_data(
    source: str, env: str | None, max_episode_steps: int | None, terminals_end_episodes: bool | None
) -> dict[str, Any]:
    declared: dict[str, Any] = {"max_episode_steps": max_episode_steps}
    if env is not None:
        declared = describe_env(named_simulator(env, max_episode_steps))
    data = load_dataset(source, **declared, terminals_end_episodes=terminals_end_episodes)
    return {
        "transitions": len(data),
        "episodes": data.episodes,
        "fragments": int((~data.whole_episodes).sum()),
        "dropped": data.dropped,
        "terminals": int(data.terminals.sum()),
        "timeouts": int(data.timeouts.sum()),
        "mean_return": data.mean_return,
        "reward_range": list(data.reward_range),
        "observation_space": " ".join(str(data.observation_space).split()),
        "action_space": " ".join(str(data.action_space).split()),
        "data_hash": data.content_hash,
        "warnings": list(data.warnings),
    }
