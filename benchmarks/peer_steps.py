"""d3rlpy's side of speed.py, run in an environment of its own.

It reads one JSON request a line, and answers each with the CPU milliseconds of one update.
"""

import json
import sys
import time
from contextlib import redirect_stdout
from functools import cache

import numpy as np
import torch

ROWS, STATE_WIDTH, ACTION_WIDTH, CHOICES, BATCH = 10_000, 11, 3, 4, 256


@cache
def trainer(agent, actions, width):
    import d3rlpy
    from d3rlpy import algos

    rng, discrete = np.random.default_rng(0), actions == "discrete"
    taken = (
        rng.integers(CHOICES, size=ROWS) if discrete else rng.uniform(-1, 1, (ROWS, ACTION_WIDTH))
    )
    data = d3rlpy.dataset.MDPDataset(
        rng.standard_normal((ROWS, STATE_WIDTH)).astype(np.float32),
        taken if discrete else taken.astype(np.float32),
        rng.random(ROWS).astype(np.float32),
        np.arange(ROWS) % 100 == 99,
    )
    encoder = d3rlpy.models.VectorEncoderFactory([width, width])
    both = {"actor_encoder_factory": encoder, "critic_encoder_factory": encoder}
    make, settings = {
        ("cql", "discrete"): (algos.DiscreteCQLConfig, {"encoder_factory": encoder}),
        ("bcq", "discrete"): (algos.DiscreteBCQConfig, {"encoder_factory": encoder}),
        ("iql", "continuous"): (algos.IQLConfig, both | {"value_encoder_factory": encoder}),
        ("td3bc", "continuous"): (algos.TD3PlusBCConfig, both),
        ("bcq", "continuous"): (
            algos.BCQConfig,
            both | {"imitator_encoder_factory": encoder, "n_action_samples": 10},
        ),
        ("cql", "continuous"): (
            algos.CQLConfig,
            both | {"n_action_samples": 10, "alpha_learning_rate": 0.0},
        ),
    }[agent, actions]
    algorithm = make(batch_size=BATCH, **settings).create(device="cpu:0")
    algorithm.build_with_dataset(data)
    return lambda: algorithm.update(data.sample_transition_batch(BATCH))


def milliseconds(agent, actions, width, steps):
    update = trainer(agent, actions, width)
    update(), update()
    began = time.process_time()
    for _ in range(steps):
        update()
    return 1000 * (time.process_time() - began) / steps


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in sys.stdin:
        with redirect_stdout(sys.stderr):  # d3rlpy logs to it
            answer = milliseconds(*json.loads(line))
        print(answer, flush=True)
