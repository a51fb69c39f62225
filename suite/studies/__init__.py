"""One folder for each question: its experiment.toml and, if it needs code, its study.py."""
