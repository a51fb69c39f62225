"""The benchmark's experiments, which compare agents on the same datasets.

- Mostly tabular and linear tasks: `core`, `fresh`, `sweeps`, `difficulties` and `tuning`.
- Neural networks: `deep`, `networks`, `control`, `hopper_hole`, `control_million`, `d4rl_small` and
  `d4rl`.
- `smoke` checks an installation, and `full` runs every agent.
"""
