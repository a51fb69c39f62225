"""The hyperparameters of an agent whose actor has SAC's entropy term."""

from typing import Annotated, Any

from pydantic import Field

from ....envs.types import Finite, Positive
from ...run import Run
from ..agent import CriticAgent
from ..hyperparameters import AFTER_WARM_START
from ..training.soft_actor import TEMPERATURE, TEMPERATURE_RATE

_SLOW_RATIO = 0.1  # a faster actor exploits the critics' errors before they can be corrected

Temperature = Annotated[
    Positive,
    Field(description="The initial temperature, which weights the entropy in the actor's loss."),
]
TemperatureRate = Annotated[
    Positive,
    AFTER_WARM_START,
    Field(description="The learning rate of the temperature's logarithm."),
]
TargetEntropy = Annotated[
    Finite | None,
    AFTER_WARM_START,
    Field(
        description="The entropy toward which the temperature is tuned. By default it is 0.1 log A "
        "for A discrete actions, and −d for d continuous ones in [−1, 1]."
    ),
]
LowTargetEntropy = Annotated[
    TargetEntropy,
    Field(
        description="The entropy toward which the temperature is tuned. By default it is 0.1 log A "
        "for A discrete actions, and −2d for d continuous ones in [−1, 1]."
    ),
]
SlowActorRate = Annotated[
    Positive | None,
    AFTER_WARM_START,
    Field(
        description="The actor's learning rate after the warm start. By default it is "
        "`learning_rate`, or a tenth of that with continuous actions."
    ),
]


class SoftAgent(CriticAgent):
    """The base class of the agents that train a `SoftActor`.

    Departures from the paper:
        - The temperature starts at 0.01, where the authors start at 1 (`temperature`).
        - With continuous actions, any cloning is by squared error, and not by maximum likelihood.
    """

    temperature: Temperature = TEMPERATURE
    temperature_rate: TemperatureRate = TEMPERATURE_RATE
    target_entropy: TargetEntropy = None


def slow_actor_rate(run: Run, settings: dict[str, Any]) -> float:
    """The default of a `SlowActorRate`."""
    return float(settings["learning_rate"] * (_SLOW_RATIO if run.kind == "control" else 1))


def low_target_entropy(run: Run, given: float | None) -> float | None:
    """Resolve a `LowTargetEntropy`. None leaves a discrete actor its own default."""
    return -2.0 * run.data.actions.shape[1] if given is None and run.kind == "control" else given
