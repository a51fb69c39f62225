"""The losses that several methods share, and the check of a loss's shapes.

Shapes: K critics, M members of a stack, B transitions, A discrete actions, and D dimensions of a
continuous action. A loss has shape (M,).
"""

from torch import Tensor

from .critics import at_actions


def assert_shapes(axes: str, *tensors: Tensor) -> None:
    """Check that the tensors have these axes, written as in `einsum`: "MBA, MB, M".

    A letter must have one size throughout, and a leading "..." matches any other axes. Only shapes
    are read, so a compiled step contains nothing of this check.
    """
    sizes: dict[str, int] = {}
    for names, tensor in zip(axes.split(", "), tensors, strict=True):
        letters = names.removeprefix("...")
        shape = tensor.shape if letters == names else tensor.shape[-len(letters) :]
        if len(shape) != len(letters) or any(
            sizes.setdefault(letter, size) != size
            for letter, size in zip(letters, shape, strict=True)
        ):
            raise AssertionError(f"expected shapes {axes}, got {[tuple(t.shape) for t in tensors]}")


def td_loss(values: Tensor, targets: Tensor) -> Tensor:
    """The mean squared TD error of each critic, summed over the critics.

    Args:
        values: Q(s, a), shape (K, M, B).
        targets: The TD targets y, shape (M, B), or (K, M, B) if each critic has its own.

    Returns:
        Σₖ mean (Qₖ − y)², shape (M,).
    """
    assert_shapes("KMB, ...MB", values, targets)
    return (values - targets).square().mean(dim=-1).sum(dim=0)


def cloning_loss(logits: Tensor, a: Tensor) -> Tensor:
    """The behaviour cloning loss E[−log π(a | s)] of a softmax policy."""
    assert_shapes("MBA, MB", logits, a)
    return -at_actions(logits.log_softmax(dim=-1), a).mean(dim=-1)


def action_mse(a_pi: Tensor, a: Tensor) -> Tensor:
    """The squared difference of two actions, averaged over transitions and coordinates."""
    assert_shapes("MBD, MBD", a_pi, a)
    return (a_pi - a).square().mean(dim=(-2, -1))


def ensemble_std(values: Tensor, *, unbiased: bool = False) -> Tensor:
    """The standard deviation over the first axis, with a finite gradient even where it is 0."""
    variance = (values - values.mean(dim=0)).square().mean(dim=0)
    return (variance * (len(values) / (len(values) - unbiased)) + 1e-12).sqrt()
