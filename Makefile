PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PACKAGE := build/package/pessibench/__init__.py
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal
# In a clone of https://github.com/nissymori/JAX-CORL.
JAX_CORL ?= ../JAX-CORL/algos
DEVICE ?= cpu
BENCHMARKS := core deep
SITE_PAGES := networks control d4rl-small tuning paper
ON_GPU := $(filter cuda,$(DEVICE))
PEER := build/jax-corl$(if $(ON_GPU),-cuda)

.PHONY: help bench bench-deep bench-full bench-d4rl gpu-check paper speed test test-all lint figures site docs manual

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' Makefile

bench: $(INSTALLED) ## Run the core experiment into results/core (resumes; ARGS="--seeds 3" adds options)
	$(BIN)/pessibench run core --out results/core $(ARGS)

bench-deep: $(INSTALLED) ## Run the benchmark for networks and continuous actions into results/deep
	$(BIN)/pessibench run deep --out results/deep $(ARGS)

bench-full: $(INSTALLED) ## Run every agent on every task, with grids, into results/full
	$(BIN)/pessibench run full --out results/full $(ARGS)

bench-d4rl: $(INSTALLED) ## Run D4RL's standard grid on a GPU (ARGS=--dry-run sizes it)
	$(BIN)/pessibench run d4rl --out results/d4rl --device cuda $(ARGS)

gpu-check: $(INSTALLED) ## Run the CUDA tests, and time each neural agent, into results/gpu-check.json
	$(BIN)/python benchmarks/gpu_check.py results/gpu-check.json $(ARGS)

paper: $(INSTALLED) ## Test the paper's claims, into results/paper
	$(BIN)/pessibench run paper --out results/paper $(ARGS)

speed: $(INSTALLED) $(PEER)/.installed ## Time a training step against JAX-CORL's (JAX_CORL=its algos folder; DEVICE=cuda for stacks on a GPU), into results/speed
	$(BIN)/python benchmarks/$(if $(ON_GPU),gpu_race,speed).py $(PEER)/bin/python $(JAX_CORL) results/speed

test: $(INSTALLED) ## Run the quick tests, which touch every agent, command and format
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(INSTALLED) test ## Run the slow tests too: compiling, browsers, old releases, faults on Ray, and reruns of results
	$(PYTEST) -m slow $(ARGS)

lint: $(INSTALLED) $(PACKAGE) ## Check all code with ruff, and the source's types with mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=build/package $(BIN)/mypy -p pessibench

figures: $(INSTALLED) ## Rebuild every table, figure and page in results/ from the runs
	$(BIN)/pessibench report $(dir $(wildcard results/*/manifest.json))

site: manual ## Build the findings, the leaderboards and the manual as one static site, into build/site
	for name in $(BENCHMARKS); do \
		$(BIN)/pessibench leaderboard $(wildcard submissions/*/) --benchmark $$name --out build/leaderboards/$$name --no-report || exit; \
	done
	$(BIN)/pessibench report $(addprefix build/leaderboards/,$(BENCHMARKS)) $(addprefix results/,$(SITE_PAGES)) --site build/site --manual manual

docs: $(INSTALLED) ## Rewrite the manual's tables, from results/ and the agents' classes
	$(BIN)/python -m scripts.doc_tables

manual: $(INSTALLED) $(PACKAGE) ## Build only the manual and its generated reference, into build/site/manual. A broken link is an error
	rm -rf build/manual-source
	$(BIN)/python scripts/manual.py build/manual-source
	$(BIN)/python -m zensical build --strict --clean

# The three source folders as one ordinary package, for the tools that read the code without importing it.
$(PACKAGE):
	@mkdir -p $(@D)
	@for part in envs algorithms suite; do ln -sfn ../../../$$part $(@D)/$$part; done
	@touch $@

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# The tests' oracle. Its requirements need a MuJoCo that is installed by hand.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps d4rl
	@# An editable install compiles no bytecode, which every process would then have to.
	@$(BIN)/python -m compileall -q envs algorithms suite
	@touch $@

$(PEER)/.installed: benchmarks/peer_requirements.txt
	$(PYTHON) -m venv $(PEER)
	$(PEER)/bin/pip install --quiet --requirement $< $(if $(ON_GPU),'jax[cuda13]')
	@touch $@
