"""A module with all that its training needs: Adam's moments, and a target copy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor

from ..modules.module import Module, updated

_DECAY, _EPSILON = 0.999, 1e-8
_Module = TypeVar("_Module", bound=Module)


@dataclass(frozen=True, eq=False)
class TrainState(Generic[_Module]):
    """A module in training. It is immutable: `step` and `polyak_update` return a new one.

    Make one with `TrainState.of`. Use `module` in a loss that should train it, and `frozen` where
    gradients should only pass through it.
    """

    #: The module, whose weights require gradients.
    module: _Module
    #: Adam's running means of the gradient and of its square, each (M, P).
    moments: tuple[Tensor, Tensor]
    #: β₁ᵗ and β₂ᵗ after t steps, (M, 2), which correct the moments for their start at 0.
    powers: Tensor
    #: β₁ and β₂, (M, 2).
    betas: Tensor
    #: β₁ again, as a plain number.
    momentum: float
    #: The weights of the target, if it has one.
    target_weights: Tensor | None

    @classmethod
    def of(cls, module: _Module, *, target: bool = False, momentum: float = 0.9) -> Self:
        """Start training `module` with Adam. With `target`, keep a slowly following copy too."""
        weights = module.parameters.detach()
        moments = torch.zeros_like(weights), torch.zeros_like(weights)
        betas = weights.new_tensor([[momentum, _DECAY]] * len(weights))
        target_weights = weights.clone() if target else None
        return cls(module, moments, torch.ones_like(betas), betas, momentum, target_weights)

    def __post_init__(self) -> None:
        weights = self.module.parameters
        if not (weights.requires_grad and weights.is_leaf):
            fresh = self.module.with_parameters(weights.detach().requires_grad_())
            object.__setattr__(self, "module", fresh)

    @property
    def frozen(self) -> _Module:
        """The module with its weights detached."""
        return self.module.with_parameters(self.module.parameters.detach())

    @property
    def target(self) -> _Module:
        """The target copy, which takes no gradient."""
        if self.target_weights is None:
            raise ValueError("this has no target. Make it with TrainState.of(module, target=True)")
        return self.module.with_parameters(self.target_weights)

    def step(self, loss: Tensor, learning_rate: Tensor | float) -> Self:
        """One step of Adam down `loss`, which holds a number for each member. So may the rate."""
        return step_together([self], loss, learning_rate)[0]  # type: ignore[no-any-return]

    def apply_gradient(self, gradient: Tensor, learning_rate: Tensor | float) -> Self:
        """One step of Adam, given the gradient (M, P) of the module's `parameters`."""
        weights = self.module.parameters
        mean = self.moments[0].lerp(gradient, 1 - self.momentum)
        square = self.moments[1].lerp(gradient * gradient, 1 - _DECAY)
        powers = self.powers * self.betas
        of_mean, of_square = (1 - powers).chunk(2, dim=1)
        root = of_square.sqrt()
        slowness = of_mean / (_column(learning_rate) * root)
        divisor = square.sqrt().add_(root, alpha=_EPSILON).mul_(slowness)
        weights = weights.detach().addcdiv(mean, divisor, value=-1).requires_grad_()
        module = self.module.with_parameters(weights)
        return updated(self, module=module, moments=(mean, square), powers=powers)

    def polyak_update(self, rate: Tensor | float) -> Self:
        """Move the target toward the module, by the share `rate` of the way."""
        weights = self.target.parameters.lerp(self.module.parameters.detach(), _column(rate))
        return updated(self, target_weights=weights)

    def with_module(self, module: _Module) -> Self:
        """The same optimiser and target, for a module whose weights were changed by other means."""
        return replace(self, module=module)


def step_together(
    states: Sequence[TrainState[Any]], loss: Tensor, learning_rate: Tensor | float
) -> list[Any]:
    """What `step` gives for each of several modules, from one backward pass."""
    weights = [state.module.parameters for state in states]
    gradients = torch.autograd.grad(loss, weights, torch.ones_like(loss), retain_graph=True)
    return [s.apply_gradient(g, learning_rate) for s, g in zip(states, gradients, strict=True)]


def _column(setting: Tensor | float) -> Tensor | float:
    return setting.unsqueeze(1) if isinstance(setting, Tensor) else setting
