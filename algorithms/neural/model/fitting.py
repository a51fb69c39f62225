"""The fitting of the dynamics models, which is cached for each dataset and seed."""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from ....envs.data.subsets import subset
from ....envs.files import cache_folder, cached_file
from ....envs.streams import stream
from ....envs.types import Array
from ...provenance.fingerprint import UntrackedCodeError, data_digest, package_digest
from ...run import Run
from ...timing import charge, training_clock
from ..execution.compiler import compile_conditions
from ..trainer import take_steps
from ..training.checkpoint import Checkpoint
from ..training.config import Settings
from ..training.learner import Learner, Metrics
from ..training.replay import Batch, Replay
from ..training.stack import Stack
from ..training.train_state import TrainState
from ..training.tree import tree_map
from .dynamics import MODELS, Dynamics, Prediction
from .targets import linear_trend, target_moments
from .termination import termination_bounds

_RATE, _RATE_WIDTH = 1e-2, 64  # wider layers get a rate that is lower in proportion
_BETA = 0.5  # for β-NLL. The plain likelihood explains hard transitions away as noise
_HELD_OUT_FRACTION, _MAX_HELD_OUT = 0.1, 2000
_CACHE_KEYS = "model_hidden", "model_steps", "batch_size", "precision", "reward_unit"


def learnt_dynamics(stack: Stack) -> tuple[Dynamics, Prediction]:
    """Fit seven models of the dynamics for each member, and keep the best five.

    The models are cached under PESSIBENCH_CACHE_DIR, and shared by all agents that have the same
    dataset, seed and model hyperparameters.

    Args:
        stack: The stack of a `ModelBasedAgent`.

    Returns:
        The models, and their prediction for held-out transitions.
    """
    began, paths = training_clock(), _paths(stack)
    fitted: dict[Path, dict[str, Tensor]] = {}

    def write(path: Path, draft: Path) -> None:
        if path not in fitted:  # with all that are still missing, in one stack
            missing = [
                other for other in dict.fromkeys(paths) if other == path or not other.exists()
            ]
            part = stack.part([*map(paths.index, missing)])
            fitted.update(zip(missing, _fitted(part), strict=True))
        draft.write_bytes(save(fitted[path]))

    with ExitStack() as locks:  # taken in one order, so that two workers can't block each other
        stored = {
            path: load_file(locks.enter_context(cached_file(path, partial(write, path))))
            for path in sorted(set(paths))
        }
    cost = sum(float(file["seconds"]) for file in stored.values())
    charge(cost - (training_clock() - began))  # or a run's time would depend on who came first
    weights = torch.stack([stored[path]["weights"] for path in paths]).to(stack.device)
    dynamics, batch = _DynamicsLearner().init(stack).frozen.with_elites(weights), _held_out(stack)
    return dynamics, dynamics(batch.observations, batch.actions)


def _paths(stack: Stack) -> list[Path]:
    """Each member's cache file, named by a digest of everything that affects its models."""
    folder = cache_folder("dynamics", 0o700)  # a model can leak a private dataset
    try:
        code = package_digest()
    except UntrackedCodeError:
        code = secrets.token_hex()
    digests = {data: data_digest(data) for data in {run.data for run in stack.runs}}
    keys = [
        [digests[run.data], run.seed, run.device, code, compile_conditions()]
        + [settings[name] for name in _CACHE_KEYS]
        for run, settings in zip(stack.runs, stack.member_settings, strict=True)
    ]
    return [
        folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.safetensors"
        for key in keys
    ]


class _DynamicsLearner(Learner[TrainState[Dynamics]]):
    def init(self, stack: Stack) -> TrainState[Dynamics]:
        width, hidden = stack.state_width, stack.settings.model_hidden
        network = stack.mlp(
            "model", width + stack.action_width, 2 * (width + 1) + 1, hidden=hidden, ensemble=MODELS
        )
        units = (settings["reward_unit"] for settings in stack.member_settings)
        moments = stack.tensor([*map(target_moments, (run.data for run in stack.runs), units)])
        mean, std = moments[:, None, :1].contiguous(), moments[:, None, 1:].contiguous()
        bounds_by_dataset = {
            data: termination_bounds(data) for data in {run.data for run in stack.runs}
        }
        bounds = stack.scaling.states(
            stack.tensor([bounds_by_dataset[run.data] for run in stack.runs])
        )
        n_actions = stack.action_width * stack.discrete
        trend = stack.tensor([linear_trend(r.data, _split(r)[0], n_actions) for r in stack.runs])
        return TrainState.of(Dynamics(network, mean, std, trend, bounds, n_actions))

    def step(
        self, state: TrainState[Dynamics], batch: Batch, settings: Settings
    ) -> tuple[TrainState[Dynamics], Metrics]:
        rate = _RATE * _RATE_WIDTH / max((_RATE_WIDTH, *settings.model_hidden))
        return state.step(state.module.loss(batch, _BETA), rate * settings.anneal_factor), {}


def _fitted(stack: Stack) -> Sequence[dict[str, Tensor]]:
    """Fit the models, and return the contents of each member's cache file."""
    began, training = training_clock(), [subset(run.data, _split(run)[0]) for run in stack.runs]
    overrides = {"steps": stack.settings.model_steps, "warm_steps": 0, "anneal": True}
    settings = Settings(**vars(stack.settings) | overrides)
    saved = Checkpoint((), stack.runs, [path.name for path in _paths(stack)])
    models = take_steps(_DynamicsLearner(), stack, settings, datasets=training, checkpoint=saved)
    weights = models.frozen.elites(_held_out(stack)).parameters.cpu()
    seconds = torch.tensor((training_clock() - began) / len(stack))
    return [{"weights": member.clone(), "seconds": seconds} for member in weights]


def _held_out(stack: Stack) -> Batch:
    held_out = [subset(run.data, _split(run)[1]) for run in stack.runs]
    replay = Replay(stack, _MAX_HELD_OUT, datasets=held_out)
    return tree_map(lambda leaf: leaf[0], replay.batches(*replay.draw(1)))


def _split(run: Run) -> tuple[Array, Array]:
    """The indices of the training and held-out transitions. A tiny dataset uses all for both."""
    order = stream(run.seed, "held out").permutation(len(run.data))
    held_out_size = min(int(_HELD_OUT_FRACTION * len(order)), _MAX_HELD_OUT)
    return np.sort(order[held_out_size:]), np.sort(order[: held_out_size or None])
