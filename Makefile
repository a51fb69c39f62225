PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: help bench bench-d4rl test lint figures

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' Makefile

bench: $(INSTALLED) ## Run the core experiment into results/core (resumes; ARGS="--seeds 20" adds options)
	$(BIN)/pessibench run core --out results/core $(ARGS)

bench-d4rl: $(INSTALLED) ## Run D4RL's standard grid, for a GPU or a cluster (ARGS=--dry-run sizes it)
	$(BIN)/pessibench run d4rl --out results/d4rl --device auto $(ARGS)

test: $(INSTALLED) ## Run the tests
	$(BIN)/pytest $(ARGS)

lint: $(INSTALLED) ## Check all code with ruff, and the source's types with mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p build/typing/pessibench
	@touch build/typing/pessibench/__init__.py
	@for part in envs algorithms suite; do ln -sfn ../../../$$part build/typing/pessibench/$$part; done
	MYPYPATH=build/typing $(BIN)/mypy -p pessibench

figures: $(INSTALLED) ## Redraw every leaderboard and figure from the CSV files in results/
	@for runs in results/*/runs.csv; do $(BIN)/pessibench report "$$(dirname "$$runs")" || exit; done

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# The tests' oracle. Its requirements need a MuJoCo that is installed by hand.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps d4rl
	@touch $@
