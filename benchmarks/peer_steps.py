"""JAX-CORL's side of speed.py and gpu_race.py, in an environment made from peer_requirements.txt.

Usage: python peer_steps.py FOLDER, for the folder that holds its iql.py and td3bc.py. It reads one
JSON request a line, and answers each with the milliseconds of one update.
"""

import json
import sys
import time
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np

ROWS, STATE_WIDTH, ACTION_WIDTH = 10_000, 11, 3
CALLS_IN_A_LOOP = 25


class Peer:
    """One of its agents, with its own jitted update, which takes several steps at a call.

    It has no stacks, and returns to Python after each call. `members` adds stacks by `vmap`, and
    `looped` joins calls by `fori_loop`, as a user would.
    """

    def __init__(self, agent, width, members=1, looped=False):
        import jax

        module, rng, prefix = import_module(agent), np.random.default_rng(0), agent.upper()
        plain = {"layer_norm": False} if agent == "iql" else {}  # its td3bc always has layer norm
        config = getattr(module, f"{prefix}Config")(hidden_dims=(width, width), **plain)
        shapes = {"actions": (ROWS, ACTION_WIDTH)}
        shapes |= dict.fromkeys(("observations", "next_observations"), (ROWS, STATE_WIDTH))
        columns = {
            name: rng.uniform(-1, 1, shapes.get(name, ROWS)) for name in [*shapes, "rewards"]
        }
        ends = np.arange(ROWS) % 100 == 99
        fields = (np.float32(columns.get(name, ends)) for name in module.Transition._fields)
        self.log, self.key = jax.device_put(module.Transition(*fields)), jax.random.PRNGKey(0)
        create = getattr(module, f"create_{agent}_train_state")
        self.state = create(self.key, self.log.observations[0], self.log.actions[0], config)

        def once(state, log, key):
            return getattr(module, prefix)().update_n_times(state, log, key, config)[0]

        def in_a_loop(state, log, key):
            def body(k, state):
                return once(state, log, jax.random.fold_in(key, k))

            return jax.lax.fori_loop(0, CALLS_IN_A_LOOP, body, state)

        update = in_a_loop if looped else once
        if members > 1:
            self.state = jax.tree.map(lambda leaf: jax.numpy.stack([leaf] * members), self.state)
            update, self.key = jax.vmap(update, (0, None, 0)), jax.random.split(self.key, members)
        self.update, self.wait = jax.jit(update), jax.block_until_ready
        self.steps_a_call = config.n_jitted_updates * (CALLS_IN_A_LOOP if looped else 1)
        self.clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
        self.milliseconds(3 * self.steps_a_call)  # compiles

    def milliseconds(self, steps):
        began, taken = self.clock(), 0
        while taken < steps:
            self.state = self.update(self.state, self.log, self.key)
            taken += self.steps_a_call
        self.wait(self.state)
        return 1000 * (self.clock() - began) / taken


if __name__ == "__main__":
    sys.path.insert(0, sys.argv.pop())  # its files take any other argument for a setting
    sys.dont_write_bytecode = True
    for unneeded in ("d4rl", "gym", "wandb"):  # its files import them, but its updates use none
        sys.modules[unneeded] = ModuleType(unneeded)
    sys.modules["gym"].Env = object
    peers = cache(Peer)
    for line in sys.stdin:
        *case, steps = json.loads(line)
        print(peers(*case).milliseconds(steps), flush=True)
