"""The hyperparameters that several gradient-trained agents declare, as annotated types."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from ...envs.types import Count, Positive, Probability
from ..hyperparameters import Default, UsedIf

HIDDEN = Default(finite=(), vectors=(64, 64))
AFTER_WARM_START = UsedIf(
    lambda agent, _: agent.warm_start < 1, "the warm start takes all of the steps"
)
LINEAR_ON_VECTORS = UsedIf(
    lambda agent, kind: kind == "vectors" and agent.hidden == (),
    "only hidden=() on continuous observations with discrete actions has Fourier features",
)

Widths = tuple[Annotated[Count, Field(le=8192)], ...]
RewardScale = Annotated[
    Positive | Literal["returns"] | None,
    Field(
        description='A factor that multiplies the rewards, or "returns" for 1000 divided by the '
        "range of the episodes' returns, as in IQL. By default rewards are divided by their range. "
        "With continuous actions they are instead divided by σH/100, where σ is the standard "
        "deviation of the behaviour policy's TD errors, and H is the effective horizon, or 10 if "
        "that is more. Setting this disables that division, and any clipping of TD targets."
    ),
]
LayerNorm = Annotated[
    StrictBool,
    UsedIf(
        lambda agent, kind: bool(HIDDEN.on(kind) if agent.hidden is None else agent.hidden),
        "it has no hidden layer",
    ),
    Field(description="Whether the critics have layer normalisation after each ReLU."),
]
WarmStart = Annotated[
    Probability,
    Field(
        description="The fraction of the steps, at the start, in which the actor is trained by "
        "behaviour cloning."
    ),
]
ActorRate = Annotated[
    Positive | None,
    AFTER_WARM_START,
    Field(
        description="The actor's learning rate after the warm start. By default it is "
        "`learning_rate`."
    ),
]
Standardize = Annotated[
    StrictBool,
    UsedIf(lambda _, kind: kind != "finite", "the states are tabular"),
    Field(description="Whether each component of an observation is standardised."),
]


def actor_rate_ratio(steps: int) -> float:
    """The learning rate of a slow continuous actor, as a fraction of its critics'.

    The distance that such an actor can move is part of what keeps it near the data. So a longer run
    takes smaller steps, down to ATAC's ratio of 0.001.
    """
    return min(max(120 / steps, 0.001), 0.1)
