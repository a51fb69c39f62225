"""For one kind of action: the networks that make a learner, and the policy that it leaves."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ....envs.policy import Policy
from ....envs.spaces import as_batch, count
from ....envs.streams import stream
from ....envs.types import Array, Space
from ...agent import Run
from ...policies import SoftmaxPolicy
from ..base import NeuralAgent
from ..training.config import Plan
from ..training.replay import Batch
from .actors import Chooser, DeterministicActor, GaussianActor, SoftmaxActor
from .critics import Critics, DiscreteCritics
from .networks import Network, Perceptron, as_stack
from .q_learning import in_reward_units
from .scaling import Scaling, one_hot
from .values import ValueScale

_START_STATES = 1000  # at most, for the value estimate


class ContinuousKit:
    def __init__(self, runs: Sequence[Run], plan: Plan) -> None:
        self.runs, self.plan, self.device = runs, plan, torch.device(runs[0].device)
        self.scaling = Scaling(runs)
        self.state_width, self.action_width = self.scaling.state_width, self.scaling.action_width

    def network(
        self, role: str, inputs: int, outputs: int, hidden: Sequence[int] | None = None
    ) -> Network:
        widths = [inputs, *(self.plan.hidden if hidden is None else hidden), outputs]
        rngs = [stream(run.seed, "weights", role) for run in self.runs]
        return Perceptron(widths, rngs, self.device)

    def deterministic_actor(self) -> DeterministicActor:
        return DeterministicActor(self.network("actor", self.state_width, self.action_width))

    def stochastic_actor(self) -> GaussianActor:
        network = self.network("actor", self.state_width, 2 * self.action_width)
        return GaussianActor(network, self.action_width)

    def critics(self, number: int, role: str = "critic") -> Critics:
        inputs = self.state_width + self.action_width
        networks = [self.network(f"{role} {k}", inputs, 1) for k in range(number)]
        return Critics(networks, ValueScale(self.runs, self.plan), self.plan.target_rate)

    def states(self, observations: Tensor) -> Tensor:
        return self.scaling.states(observations)

    def prepared(self, batch: Batch) -> Batch:
        return batch._replace(
            observations=self.states(batch.observations),
            actions=self.scaling.actions(batch.actions),
            next_observations=self.states(batch.next_observations),
        )

    def policy(self, member: int, chooser: Chooser, critics: Critics | None) -> Policy:
        data = self.runs[member].data
        policy = _ContinuousPolicy(
            data.observation_space,
            self.scaling.member(member),
            chooser.member(member),
            None if critics is None else critics.member(member),
        )
        if critics is not None:
            starts = data.initial_observations
            starts = starts[:: 1 + len(starts) // _START_STATES]
            policy.value_estimate = float(policy.action_values(starts, policy.act(starts)).mean())
        return policy


class DiscreteKit:
    """Lets an actor-critic method run on discrete actions, in the function classes of `cql`."""

    def __init__(self, agent: NeuralAgent, runs: Sequence[Run], plan: Plan) -> None:
        self.runs, self.plan, self.device = runs, plan, torch.device(runs[0].device)
        self._agent = agent
        self._actions = count(runs[0].data.action_space)

    def stochastic_actor(self) -> SoftmaxActor:
        return SoftmaxActor(self._agent.scorer(self.runs, self.plan, "actor"), self._actions)

    def critics(self, number: int, role: str = "critic") -> Critics:
        networks = [self._agent.scorer(self.runs, self.plan, f"{role} {k}") for k in range(number)]
        return DiscreteCritics(networks, ValueScale(self.runs, self.plan), self.plan.target_rate)

    def states(self, observations: Tensor) -> Tensor:
        return observations

    def prepared(self, batch: Batch) -> Batch:
        return batch._replace(actions=one_hot(batch.actions, self._actions))

    def policy(self, member: int, chooser: Chooser, critics: Critics) -> Policy:
        assert isinstance(chooser, SoftmaxActor)
        data, logits = self.runs[member].data, chooser.network.member(member).predict
        q = in_reward_units(critics.networks[0].member(member), critics.scale.member(member))
        policy = SoftmaxPolicy(data.observation_space, logits, q, sampled=False)
        starts = data.initial_observations
        policy.value_estimate = float(policy.action_values(starts, policy.act(starts)).mean())
        return policy


class _ContinuousPolicy(Policy):
    def __init__(
        self, space: Space, scaling: Scaling, chooser: Chooser, critics: Critics | None
    ) -> None:
        self._space, self._scaling, self._chooser, self._critics = space, scaling, chooser, critics

    def act(self, observations: ArrayLike, rng: np.random.Generator | None = None) -> Array:
        states = self._states(observations)
        noise = None
        if rng is not None:
            noise = as_stack(rng.standard_normal((states.shape[1], self._chooser.noise_width)))
        return self._scaling.restored(self._chooser.choose(states, noise))[0].numpy()

    def action_values(self, observations: ArrayLike, actions: ArrayLike) -> Array:
        """The lowest of the critics' values."""
        if self._critics is None:
            return super().action_values(observations, actions)
        states = self._states(observations)
        taken = self._scaling.actions(as_stack(np.reshape(actions, (states.shape[1], -1))))
        values = self._critics.lowest(states, taken) * self._critics.scale.unit
        return values[0].double().numpy()

    def _states(self, observations: ArrayLike) -> Tensor:
        return self._scaling.states(as_stack(as_batch(observations, self._space)))
