# Each target installs what it needs, at the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PEERS = .venv-peers
INSTALL = $(BIN)/pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt
# Bytecode is written on first import instead, for the few modules that are used.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-long bench

run: $(VENV)/.core
	$(BIN)/pgrun $(or $(ARGS),algo=ppo env=savings)

test: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy & types=$$!; $(BIN)/pytest -q -n 2 --dist worksteal && wait $$types

test-long: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m long

bench: $(VENV)/.core $(PEERS)/.ready
	$(INSTALL) -e '.[mujoco]'
	$(BIN)/python tests/benchmarks/speed.py $(PEERS)/bin/python $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[dev,optuna,slurm,ray,video,wandb]'
	touch $@

# Rejax needs an old gymnax, so the peers live apart. SBX is timed only if it installs.
$(PEERS)/.ready: tests/benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet -r $<
	-$(PEERS)/bin/pip install --quiet -c $< sbx-rl
	touch $@
