"""All that a neural method is built from. docs/neural-methods.md shows how it fits together."""

from ..agent import Pessimism
from ..registry import register
from .agent import NeuralAgent
from .learners.in_model import ModelBasedAgent, SoftActorCriticInModel
from .model.dynamics import Dynamics, Prediction
from .model.fitting import learnt_dynamics
from .model.rollouts import Rollouts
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
    "Dynamics",
    "GreedyActor",
    "Learner",
    "ModelBasedAgent",
    "Network",
    "NeuralAgent",
    "Pessimism",
    "Prediction",
    "Rollouts",
    "Settings",
    "SoftActor",
    "SoftActorCriticInModel",
    "Stack",
    "TrainState",
    "learnt_dynamics",
    "register",
    "step_together",
    "td_loss",
]
