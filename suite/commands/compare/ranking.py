"""Train on some episodes, choose on others, and bound the choice on the rest."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ....algorithms import Agent
from ....algorithms.distillation import distil
from ....algorithms.stored_policy import ArrayPolicy
from ....envs.data.dataset import Dataset
from ....envs.data.subsets import split_episodes
from ....envs.errors import InputError
from ....envs.policy import Policy
from ....envs.streams import stream
from ...execution.conditions import job_conditions
from ...execution.pool import JobLost, Pool
from ...ope.fqe import ONE_SIDED, Estimate, Evaluator
from ...ope.selectors import acts_soundly

_SHARES = (0.5, 0.25, 0.25)


@dataclass(frozen=True)
class Candidate:
    name: str
    policy: Policy
    #: On the episodes that it is chosen on.
    estimate: Estimate


@dataclass(frozen=True)
class Comparison:
    train: Dataset
    select: Dataset
    test: Dataset
    #: The chosen one comes first.
    candidates: list[Candidate]
    failures: dict[str, str]
    #: On the whole log, since the behaviour was not chosen by it.
    behavior: Estimate
    #: The chosen policy as it is saved, and its estimate on episodes used for nothing else.
    saved: ArrayPolicy
    final: Estimate

    @property
    def least_gain(self) -> float:
        """A 95% lower bound on the saved policy's value less the behaviour's."""
        error = math.hypot(self.final.standard_error, self.behavior.standard_error)
        return self.final.floor - self.behavior.value - ONE_SIDED * error


def compare(
    data: Dataset,
    agents: Mapping[str, Agent],
    gamma: float,
    seed: int,
    pool: Pool,
    say: Callable[[str], None] = lambda _: None,
) -> Comparison:
    train, select, test = split_episodes(data, _SHARES, stream(seed, "comparison"))
    shared = pool.share(train), pool.share(select)
    waiting = {
        pool.submit(_candidate, *shared, *pair, gamma, seed): pair[0] for pair in agents.items()
    }
    results: dict[str, Candidate | str] = {}
    while waiting:
        name = waiting.pop(finished := pool.first_finished(list(waiting)))
        try:
            results[name] = pool.result(finished)
        except JobLost as error:
            results[name] = str(error)
        say(f"trained {name} ({len(results)}/{len(agents)})")
    failures = {name: cause for name, cause in results.items() if isinstance(cause, str)}
    candidates = [result for result in results.values() if isinstance(result, Candidate)]
    if not candidates:
        raise InputError(f"no agent could learn from this log: {next(iter(failures.values()))}")
    candidates.sort(key=lambda candidate: (-candidate.estimate.value, candidate.name))
    with job_conditions():
        saved = distil(candidates[0].policy, train, seed)
        return Comparison(
            *(train, select, test, candidates, dict(sorted(failures.items()))),
            behavior=Evaluator(data, gamma, seed).behavior(),
            saved=saved,
            final=Evaluator(test, gamma, seed).estimate(saved),
        )


def _candidate(
    train: Dataset, select: Dataset, name: str, agent: Agent, gamma: float, seed: int
) -> Candidate | str:
    try:
        with job_conditions():
            policy = agent.fit(train, gamma=gamma, seed=seed)
            if not isinstance(policy, Policy):
                return "it gives a mixture of policies, which can't be saved as one"
            if not acts_soundly(policy, select):
                return "it diverged"
            return Candidate(name, policy, Evaluator(select, gamma, seed).estimate(policy))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
