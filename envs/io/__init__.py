"""Reading and writing logs: D4RL's layout, Minari, d3rlpy, CSV and Parquet."""
