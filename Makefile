PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
METAWORLD ?= .venv-metaworld
BIN := $(VENV)/bin

.PHONY: system-packages install demo test test-slow test-slurm test-metaworld test-gpu lint docs parity bench bench-gpu

# Mesa draws without a display or a GPU, and ffmpeg writes MP4. Tests of pixels need both of Mesa's back ends.
SYSTEM_PACKAGES := libegl1 libegl-mesa0 libgl1-mesa-dri libosmesa6 ffmpeg

system-packages:
	@if ! dpkg --status $(SYSTEM_PACKAGES) > /dev/null 2>&1; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(SYSTEM_PACKAGES); \
	fi

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 13) else "mbbench needs Python 3.11 or 3.12: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,docs,wandb]'
	touch $@

demo: install
	$(BIN)/python sweeps/launch.py mbpo --preset quick --seeds 4

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

test-slow: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m slow

test-slurm: install
	tests/slurm-cluster.sh $(BIN)/python -m pytest -m slurm

# Meta-World pins an older MuJoCo, so it gets an environment of its own, which borrows all other packages from the first.
SITE_PACKAGES := -c 'import site; print(site.getsitepackages()[0])'

$(METAWORLD)/.installed: $(VENV)/.installed
	$(PYTHON) -m venv $(METAWORLD)
	$(BIN)/python $(SITE_PACKAGES) > "$$($(METAWORLD)/bin/python $(SITE_PACKAGES))/borrowed.pth"
	$(METAWORLD)/bin/python -m pip install --quiet --editable '.[metaworld]' metaworld==3.1.2
	touch $@

test-metaworld: $(METAWORLD)/.installed
	$(METAWORLD)/bin/python -m pytest --numprocesses 2 -m 'not slow' tests/envs/test_metaworld.py tests/envs/test_physics.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

$(PEERS)/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --requirement $<
	$(PEERS)/bin/python -m pip install --quiet --no-deps mbrl==0.2.0
	touch $@

parity: $(PEERS)/.installed
	$(PEERS)/bin/python -m pytest benchmarks/peers -o pythonpath='. benchmarks benchmarks/peers'

bench: install $(PEERS)/.installed
	$(BIN)/python benchmarks/speed.py --peers $(PEERS)/bin/python
	$(BIN)/python benchmarks/status.py

# On a machine without a network, name a Python that has the packages: make bench-gpu GPU_PYTHON=python3
GPU_PYTHON ?= $(BIN)/python
GPU_NEEDS := $(if $(filter $(BIN)/python,$(GPU_PYTHON)),install)

bench-gpu: $(GPU_NEEDS)
	PYTHONPATH=.:$$PYTHONPATH $(GPU_PYTHON) benchmarks/gpu.py --only rows

test-gpu: $(GPU_NEEDS)
	PYTHONPATH=.:$$PYTHONPATH $(GPU_PYTHON) -m pytest --numprocesses 4 -m gpu
	PYTHONPATH=.:$$PYTHONPATH $(GPU_PYTHON) benchmarks/gpu.py --only steps
