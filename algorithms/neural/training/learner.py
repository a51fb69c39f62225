"""What a neural method writes: its initial state, one pure step, and the policy that it leaves."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from torch import Tensor

from ....envs.errors import InputError
from ..modules.actors import Actor
from ..modules.critics import Critics
from .config import Settings
from .replay import Batch
from .stack import Stack

#: Named numbers to report, such as losses, each of shape (M,).
Metrics = dict[str, Tensor]
State = TypeVar("State")


class Learner(ABC, Generic[State]):
    """One method's rule for training M independent members at once.

    A learner holds nothing. All that changes, or that differs between members, is in its state: any
    nesting of dicts, tuples and dataclasses, whose tensors all have the members as their first
    axis. The trainer can then save that state, slice a member out of it, and compile the step.
    """

    #: The optional fields of `Batch` that it needs: "next_actions" and "initial_observations".
    extras: tuple[str, ...] = ()

    @abstractmethod
    def init(self, stack: Stack) -> State:
        """The state before the first step. `stack` builds networks, seeded for each member."""

    @abstractmethod
    def step(self, state: State, batch: Batch, settings: Settings) -> tuple[State, Metrics]:
        """The state after one update, with the same structure and shapes, and what to report.

        It must be a pure function of its arguments, since it is recorded once and replayed. So it
        changes no tensor of theirs in place, takes its random numbers from `batch.noise`, doesn't
        branch on a tensor's values, and never reduces over the members' axis.
        """

    def policy(self, state: Any) -> tuple[Actor, Critics | None]:
        """The actor to act with, and any critics by which to estimate its value.

        By default they are the state's fields or keys `actor` and, if it has one, `critics`.
        """
        part = state.get if isinstance(state, dict) else lambda name: getattr(state, name, None)
        actor, critics = (getattr(own, "frozen", own) for own in map(part, ("actor", "critics")))
        if actor is None:
            raise InputError(
                f"the state of {type(self).__name__} has no `actor`, so it must override `policy`"
            )
        return actor, critics

    def noise_width(self, stack: Stack) -> int:
        """How many standard normal draws `batch.noise` holds for each row."""
        return 0

    def phase(self, step: int, settings: Settings) -> str:
        """Which kind of step is due, counting from 1. `step` reads it as `settings.phase`.

        By default it is "warm" for the share of the steps that the agent's `warm_start` gives.
        """
        return "warm" if step <= settings.warm_steps else ""
