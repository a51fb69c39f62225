"""JAX-CORL's side of speed.py, run in an environment made from peer_requirements.txt.

Usage: python peer_steps.py FOLDER, for the folder that holds its iql.py and td3bc.py. It reads one
JSON request a line, and answers each with the CPU milliseconds of one update.
"""

import json
import sys
import time
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np

ROWS, STATE_WIDTH, ACTION_WIDTH = 10_000, 11, 3


class Peer:
    """One of its agents, with its own jitted update, which takes several steps at a call."""

    def __init__(self, agent, width):
        import jax

        module, rng, prefix = import_module(agent), np.random.default_rng(0), agent.upper()
        plain = {"layer_norm": False} if agent == "iql" else {}  # its td3bc always has layer norm
        self.config = getattr(module, f"{prefix}Config")(hidden_dims=(width, width), **plain)
        shapes = {"actions": (ROWS, ACTION_WIDTH)}
        shapes |= dict.fromkeys(("observations", "next_observations"), (ROWS, STATE_WIDTH))
        columns = {
            name: rng.uniform(-1, 1, shapes.get(name, ROWS)) for name in [*shapes, "rewards"]
        }
        ends = np.arange(ROWS) % 100 == 99
        fields = (np.float32(columns.get(name, ends)) for name in module.Transition._fields)
        self.log, self.key = jax.device_put(module.Transition(*fields)), jax.random.PRNGKey(0)
        create = getattr(module, f"create_{agent}_train_state")
        self.state = create(self.key, self.log.observations[0], self.log.actions[0], self.config)
        self.update = jax.jit(getattr(module, prefix)().update_n_times, static_argnums=3)
        self.wait = jax.block_until_ready
        self.milliseconds(3 * self.config.n_jitted_updates)  # compiles

    def milliseconds(self, steps):
        began, taken = time.process_time(), 0
        while taken < steps:
            self.state, _ = self.update(self.state, self.log, self.key, self.config)
            taken += self.config.n_jitted_updates
        self.wait(self.state)
        return 1000 * (time.process_time() - began) / taken


if __name__ == "__main__":
    sys.path.insert(0, sys.argv.pop())  # its files take any other argument for a setting
    sys.dont_write_bytecode = True
    for unneeded in ("d4rl", "gym", "wandb"):  # its files import them, but its updates use none
        sys.modules[unneeded] = ModuleType(unneeded)
    sys.modules["gym"].Env = object
    peers = cache(Peer)
    for line in sys.stdin:
        agent, width, steps = json.loads(line)
        print(peers(agent, width).milliseconds(steps), flush=True)
