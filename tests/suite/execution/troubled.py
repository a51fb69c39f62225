"""Agents that misbehave, for runs in real processes. They leave notes in the folder `notes`."""

import os
import re
import signal
import time
from pathlib import Path

import numpy as np

from pessibench.algorithms import Agent, make_agent, register


@register("troubled")
class Troubled(Agent):
    notes: str
    fault: str = ""
    on_seed: int = 1

    def train(self, run):
        notes = Path(self.notes)
        with (notes / "trained").open("a") as log:
            print(self.fault or "sound", run.seed, file=log)
        if run.seed == self.on_seed and self.fault:
            getattr(self, f"_{self.fault}")(notes)
        return make_agent("pevi").train(run)

    def _raises(self, _):
        raise RuntimeError("out of luck")

    def _exits(self, _):
        raise SystemExit(3)

    def _dies(self, _):
        os.kill(os.getpid(), signal.SIGKILL)

    def _dies_once(self, notes):
        if not (notes / "died").exists():
            (notes / "died").touch()
            self._dies(notes)

    def _wants_too_much(self, _):
        np.ones(2**57)

    def _sleeps(self, _):
        time.sleep(1000)

    def _ignores_signals(self, _):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        re.match("(a+)+b", "a" * 100)

    def _waits(self, notes):
        """Until the test says go."""
        (notes / f"waiting-{os.getpid()}").touch()
        while not (notes / "go").exists():
            time.sleep(0.05)
