"""All that a neural method is built from. docs/neural-methods.md shows how it fits together."""

from ..agent import Pessimism
from ..registry import register
from .agent import NeuralAgent
from .modules.actors import Actor, GreedyActor
from .modules.critics import Critics
from .modules.losses import td_loss
from .modules.module import Network
from .training.config import Settings
from .training.learner import Learner
from .training.replay import Batch
from .training.soft_actor import SoftActor
from .training.stack import Stack
from .training.train_state import TrainState, step_together

__all__ = [
    "Actor",
    "Batch",
    "Critics",
    "GreedyActor",
    "Learner",
    "Network",
    "NeuralAgent",
    "Pessimism",
    "Settings",
    "SoftActor",
    "Stack",
    "TrainState",
    "register",
    "step_together",
    "td_loss",
]
