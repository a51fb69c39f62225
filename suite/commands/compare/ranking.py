"""Train on some episodes, choose pessimistically on others, and test the choice on the rest."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gymnasium.spaces import Discrete

from ....algorithms import Agent
from ....algorithms.distillation import distil
from ....algorithms.guards import Masked
from ....envs.data.dataset import Dataset
from ....envs.data.subsets import joined, split_episodes
from ....envs.errors import InputError
from ....envs.policy import Policy
from ....envs.storable import to_safetensors
from ....envs.streams import stream
from ....envs.types import Array
from ...execution.conditions import job_conditions
from ...execution.pool import JobLost, Pool
from ...ope.assessment import Assessment, Assessor, behavior_value
from ...ope.fqe import ONE_SIDED
from ...ope.horizon import longest_episode
from ...ope.selectors import acts_soundly

#: Linear agents hold 2 kB for each row of vectors. The rest of a larger log is held out.
MOST_TRAINING_VECTORS = 50_000


class Candidate(NamedTuple):
    name: str
    policy: Policy
    #: On the episodes that it is chosen on.
    estimate: Assessment


@dataclass(frozen=True)
class Comparison:
    train: Dataset
    select: Dataset
    test: Dataset
    #: The agents' policies. The chosen one comes first.
    candidates: list[Candidate]
    failures: dict[str, str]
    #: On the whole log, since the behaviour was not chosen by it.
    behavior: Assessment
    #: The chosen policy as it is saved, and its estimate on episodes used for nothing else.
    saved: Policy
    final: Assessment
    #: Whether the chosen policy is code, so that a network which copies it is saved.
    is_copy: bool
    #: The user's own rules, each with its estimate on the test episodes too.
    rules: list[tuple[Candidate, Assessment]]
    tester: Assessor

    @property
    def least_gain(self) -> float | None:
        """A 95% lower bound on the saved policy's value less the behaviour's, if there is one."""
        return self.least_gain_of(self.final)

    def least_gain_of(self, tested: Assessment) -> float | None:
        if tested.caveat or self.behavior.caveat:
            return None
        if tested.gain:
            return tested.gain.lower_bound
        error = math.hypot(tested.standard_error, self.behavior.standard_error)
        return tested.floor - self.behavior.value - ONE_SIDED * error


def compare(
    data: Dataset,
    agents: Mapping[str, Agent],
    gamma: float,
    seed: int,
    pool: Pool,
    say: Callable[[str], None] = lambda _: None,
    *,
    rules: Mapping[str, Policy] | None = None,
    masks_at: Callable[[Array], Array] | None = None,
) -> Comparison:
    """`masks_at` gives the actions that are allowed at each of a batch of observations."""
    is_numbered = isinstance(data.observation_space, Discrete)
    share = 0.5 if is_numbered else min(0.5, MOST_TRAINING_VECTORS / len(data))
    shares = share, (1 - share) / 2, (1 - share) / 2
    train, select, test = split_episodes(data, shares, stream(seed, "comparison"))
    # Agents need a discount. This one takes at most a tenth off the longest episode's last reward.
    discount = gamma if gamma < 1 else 1 - 0.1 / longest_episode(data)
    trained, failures = _trained(train, agents, discount, seed, pool, say)

    def masked(policy: Policy) -> Policy:
        return Masked(policy, masks_at) if masks_at else policy

    with job_conditions():
        chooser = Assessor(select, train, gamma, seed)
        candidates = [
            Candidate(n, masked(p), chooser.assess(masked(p))) for n, p in trained.items()
        ]
        candidates.sort(key=lambda candidate: (-candidate.estimate.lower_bound, candidate.name))
        own_rules = [Candidate(n, rule, chooser.assess(rule)) for n, rule in (rules or {}).items()]
        del chooser  # so that only one pair of forests is held at a time
        saved = trained[candidates[0].name]
        is_copy = not (is_numbered or _is_data(saved))
        if is_numbered or is_copy:
            saved = distil(candidates[0].policy, train, seed)
        tester = Assessor(test, joined([train, select]), gamma, seed)
        return Comparison(
            *(train, select, test, candidates, failures),
            behavior=behavior_value(data, gamma, seed),
            saved=saved,
            final=tester.assess(masked(saved)),
            is_copy=is_copy,
            rules=[(rule, tester.assess(rule.policy)) for rule in own_rules],
            tester=tester,
        )


def _trained(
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
    if len(failures) == len(results):
        raise InputError(f"no agent could learn from this log: {next(iter(failures.values()))}")
    return {name: found for name, found in results.items() if isinstance(found, Policy)}, failures


def _fit(data: Dataset, agent: Agent, gamma: float, seed: int) -> Policy | str:
    try:
        with job_conditions():
            policy = agent.fit(data, gamma=gamma, seed=seed)
            if not isinstance(policy, Policy):
                return "it gives a mixture of policies, which can't be saved as one"
            return policy if acts_soundly(policy, data) else "it diverged"
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _is_data(policy: Policy) -> bool:
    try:
        return bool(to_safetensors(policy))
    except InputError:
        return False
