"""The losses that several methods share. Each gives one number for each member."""

from torch import Tensor

from .critics import at


def td_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Each critic's mean (Q − y)², summed. values (K, M, B); targets y (M, B); the result (M,)."""
    return (values - targets).square().mean(dim=-1).sum(dim=0)


def cloning_loss(logits: Tensor, actions: Tensor) -> Tensor:
    """mean −log p(a | s). logits (M, B, A); actions (M, B); the result (M,)."""
    return -at(logits.log_softmax(dim=-1), actions).mean(dim=-1)


def action_error(chosen: Tensor, actions: Tensor) -> Tensor:
    """The mean squared difference, over rows and coordinates. From (M, B, d) to (M,)."""
    return (chosen - actions).square().mean(dim=(-2, -1))


def deviation(values: Tensor, *, unbiased: bool = False) -> Tensor:
    """The standard deviation over an ensemble (N, …), with a gradient even where it is 0."""
    variance = (values - values.mean(dim=0)).square().mean(dim=0)
    return (variance * (len(values) / (len(values) - unbiased)) + 1e-12).sqrt()
