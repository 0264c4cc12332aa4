PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-slow test-slurm lint bench bench-gpu

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 13) else "mbbench needs Python 3.11 or 3.12: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,wandb]'
	touch $@

demo: install
	$(BIN)/python sweeps/launch.py mbpo --preset quick --seeds 4 --steps 4000

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

test-slow: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m slow

test-slurm: install
	tests/slurm-cluster.sh $(BIN)/python -m pytest -m slurm

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt stable-baselines3
	$(BIN)/python benchmarks/sac_update.py
	$(BIN)/python benchmarks/status.py

bench-gpu: install
	$(BIN)/python -m pytest --numprocesses 4 -m gpu
	$(BIN)/python benchmarks/gpu.py
