"""Write maze.npz: a slippery 5×5 maze and a baseline policy, after Laroche et al. (2019)."""

from pathlib import Path

import numpy as np
from scipy.special import softmax

SIDE, GAMMA, TEMPERATURE = 5, 0.95, 0.04
STATES, GOAL = SIDE * SIDE, SIDE * SIDE - 1
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]
VEERS = [0.75, 0.1, 0.05, 0.1]  # straight on, right, back and left
WALLS = [{2, 3}, {7, 8}, {10, 15}, {11, 16}, {13, 18}, {17, 22}]  # each lies between two cells

transitions = np.zeros((STATES, len(MOVES), STATES))
for state, action, veer in np.ndindex(STATES, len(MOVES), len(VEERS)):
    place = np.add(divmod(state, SIDE), MOVES[(action + veer) % len(MOVES)]).clip(0, SIDE - 1)
    reached = SIDE * place[0] + place[1]
    transitions[state, action, state if {state, reached} in WALLS else reached] += VEERS[veer]
terminal = np.arange(STATES) == GOAL
rewards = np.broadcast_to(terminal, transitions.shape).astype(float)  # 1 for a step to the goal

q = np.zeros((STATES, len(MOVES)))
for _ in range(1000):
    q = transitions @ np.where(terminal, 1, GAMMA * q.max(axis=1))
np.savez_compressed(
    Path(__file__).with_suffix(".npz"),
    transitions=transitions,
    rewards=rewards,
    terminal=terminal,
    behavior_baseline=softmax(q / TEMPERATURE, axis=1),
)
