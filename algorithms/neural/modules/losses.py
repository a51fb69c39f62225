"""The imitation losses that several methods share."""

from torch import Tensor

from .q_learning import at


def cloning_loss(logits: Tensor, actions: Tensor) -> Tensor:
    """mean −log p(a | s). logits (M, B, A); actions (M, B); the result (M,)."""
    return -at(logits.log_softmax(dim=-1), actions).mean(dim=-1)


def action_error(chosen: Tensor, actions: Tensor) -> Tensor:
    """The mean squared difference, over rows and coordinates. From (M, B, d) to (M,)."""
    return (chosen - actions).square().mean(dim=(-2, -1))
