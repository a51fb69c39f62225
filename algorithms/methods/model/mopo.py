"""MOPO, which plans in a model whose rewards are lowered by its uncertainty."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from torch import Tensor

from ....envs.data.counts import pair_counts
from ....envs.data.dataset import Dataset
from ....envs.policy import Policy, greedy
from ....envs.types import NonNegative
from ...agent import Pessimism
from ...hyperparameters import Default
from ...method import Method, implemented_by
from ...neural.learners.in_model import InModelState, ModelBasedAgent, SoftActorCriticInModel
from ...neural.model.dynamics import Prediction
from ...neural.training.config import Settings
from ...neural.training.learner import Learner
from ...neural.training.replay import Batch
from ...registry import register
from ...run import Run
from ...scales import horizon
from ...solvers.empirical_mdp import empirical_mdp
from ...solvers.linear.function_class import tabular_statistics
from ...solvers.linear.iteration import td_target_std
from ...solvers.tabular_agent import TabularAgent, table_policy

_UNSEEN_COUNT = 0.25


class TabularMOPO(TabularAgent):
    """MOPO on a tabular task: exact planning in the empirical MDP with penalised rewards.

    With n(s, a) transitions from a state-action pair, its mean reward r̂ is lowered to

        r̃(s, a) = r̂(s, a) − λ / √n(s, a)

    Departures from the paper:
        - The uncertainty comes from counts, and not from an ensemble.
        - An unseen pair is terminal. Its value is the dataset's mean TD target minus 2λH, as if
          n(s, a) were ¼ and the penalty were paid for the effective horizon H.
    """

    penalty_scale: NonNegative = 1.0
    """The factor c in λ = c σ, where σ is the standard deviation of the TD targets about their
    means, and is at least a tenth of the reward range. A larger c is more pessimistic."""

    def train(self, run: Run) -> Policy:
        stats = tabular_statistics(run)
        mdp = empirical_mdp(run)
        lam = self.penalty_scale * td_target_std(stats)
        counts = pair_counts(run.data)
        # An unseen pair terminates. If it paid only once, it would be an escape from penalties.
        steps = np.where(counts > 0, 1.0, horizon(run.data, run.gamma))
        penalty = lam * steps / np.sqrt(np.maximum(counts, _UNSEEN_COUNT))
        _, q = replace(mdp, mean_rewards=mdp.mean_rewards - penalty).plan()
        return table_policy(run, mdp, greedy(q - mdp.mask_penalty, mdp.tolerance), q, sampled=False)


class NeuralMOPO(ModelBasedAgent):
    """MOPO with neural networks: a soft actor-critic on penalised rollouts of a learnt model.

    Each of five models predicts a Gaussian over the change of state and the reward, with a mean μᵢ
    and a vector of standard deviations σᵢ. The uncertainty u is one of

        max_i ‖σᵢ(s, a)‖                      ("aleatoric")
        max over i, j of ‖μᵢ(s, a) − μⱼ(s, a)‖  ("disagreement")

    `MOPOLearner.penalise` subtracts λ u from the reward.

    Departures from the paper:
        - With continuous actions u is by default the disagreement, where the paper's main results
          use the first form. If transitions are noisy, that form measures the noise, which is no
          larger away from the data. The penalty is then constant, and prevents nothing.
        - u is measured on the standardised change of state and reward, and the maximum is over the
          best five of seven models.
        - λ is set from `penalty_scale` and the mean of u, so that one default suits many tasks.
    """

    sampled_on = ("vectors",)

    penalty_scale: Annotated[NonNegative | None, Default(vectors=0.001, control=0.4)] = None
    """λ is set so that the mean penalty λ u, on transitions that the models were not fitted to, is
    this fraction of the reward range. A larger fraction is more pessimistic."""
    uncertainty: Annotated[
        Literal["aleatoric", "disagreement"] | None,
        Default(vectors="aleatoric", control="disagreement"),
    ] = None
    """Whether u is the largest standard deviation that a model predicts ("aleatoric"), or the
    largest distance between two models' means ("disagreement")."""

    def learner(self, data: Dataset) -> Learner[Any]:
        return MOPOLearner()

    def settings_for(self, run: Run) -> dict[str, Any]:
        settings = super().settings_for(run)
        return settings | {"mean_penalty": settings["penalty_scale"] * settings["reward_span"]}


def _uncertainty(prediction: Prediction, settings: Settings) -> Tensor:
    """u, shape (M, B)."""
    is_aleatoric = settings.uncertainty == "aleatoric"
    return prediction.largest_deviation if is_aleatoric else prediction.disagreement


class MOPOLearner(SoftActorCriticInModel):
    """The training step of `NeuralMOPO`."""

    def calibrate(self, held_out: Prediction, settings: Settings) -> Tensor:
        """The λ at which the mean penalty on held-out data is `mean_penalty`."""
        mean_u = _uncertainty(held_out, settings).mean(dim=1, keepdim=True)
        lam: Tensor = settings.mean_penalty[:, None] / mean_u
        return lam

    def penalise(
        self, state: InModelState, imagined: Batch, prediction: Prediction, settings: Settings
    ) -> Batch:
        penalty = state.calibration * _uncertainty(prediction, settings)
        return imagined._replace(rewards=imagined.rewards - penalty)


@register("mopo")
@implemented_by(TabularMOPO, NeuralMOPO)
class MOPO(Method):
    """Model-based offline policy optimisation (Yu et al. 2020).

    MOPO finds the best policy in a learnt model whose rewards are penalised:

        r̃(s, a) = r̂(s, a) − λ u(s, a)

    Here r̂ is the model's reward, u estimates the model's error, and λ is the weight of the
    penalty.

    References:
        Yu et al. (2020). MOPO: Model-based Offline Policy Optimization.
        https://arxiv.org/abs/2005.13239
    """

    paper = "Yu et al. 2020"
    pessimism_kind = "model"
    pessimism = Pessimism(
        "penalty_scale",
        (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0),
        vectors=Pessimism("penalty_scale", (0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 1.0)),
        control=Pessimism("penalty_scale", (0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 1.0)),
    )
