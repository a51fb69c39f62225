"""Checks of pessibench itself against an outside reference.

- `against_d3rlpy` compares our neural baselines with d3rlpy's, on public datasets.
- `calibration` counts how often the confidence bounds of `compare` hold where the truth is known.
- `continuous_selectors` measures the regret of offline selection with continuous actions.
- `precision` measures how far bfloat16 moves the scores of wide networks.
"""
