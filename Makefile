PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python tools/install.py --venv $(VENV) $(if $(CUDA),--cuda $(CUDA)) $(EXTRAS)
PYTEST := $(BIN)/python -m pytest
QUICK := --numprocesses 2 --dist loadscope -m "not (slow or slurm)"
UV := build/uv/bin/uv
FLOORS := build/floors
USERS_EXTRAS := $(addprefix --extra=,gpu h5 jax nwb onnx sleap sweeps tensorboard wandb)
ACCELERATOR := gpu
GPU_TESTS := tests/cache tests/pipelines tests/data tests/inference tests/cli tests/api
PYTHONS := 3.12 3.13 3.14

.PHONY: help install install-dev demo test test-all test-slow test-gpu test-floors test-platforms test-pythons test-slurm test-windows lint format docs bench constraints

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' Makefile

install: $(BIN)/python ## Create .venv with posefeed in it. CUDA=12, 13 or none overrules the driver; EXTRAS="jax sleap" adds those
	@$(INSTALL)

install-dev: $(BIN)/python
	@$(INSTALL) dev jax nwb sleap

demo: install ## Generate the example project, train on it, and predict a video
	@$(BIN)/python tools/demo.py --venv $(VENV)

test: lint ## Lint, check types and run the quick tests
	$(PYTEST) $(QUICK)

test-all: test test-slow ## All of `test`, then the slow tests

test-slow: install-dev
	$(PYTEST) --numprocesses 2 -m "slow and not slurm"

# This needs no network if .venv, or else the python3 on the PATH, already has posefeed and pytest.
test-gpu: export PATH := $(abspath $(BIN)):$(PATH)
test-gpu: ## Run doctor and the tests of loaders, cache and commands on the GPU, and list those that could not run
	@python3 -c "import posefeed, pytest" 2> /dev/null || $(MAKE) install-dev
	posefeed doctor device=$(ACCELERATOR); doctor=$$?; \
	POSEFEED_TEST_ACCELERATOR=$(ACCELERATOR) python3 -m pytest -ra --skip-absent -m "gpu or not (slow or cpu_only)" $(GPU_TESTS) \
		&& exit $$doctor

# The second installation adds the tools for testing, and changes no version that the first one chose.
test-floors: $(UV) ## Run the quick tests with the oldest version of each dependency that pyproject.toml allows
	$(PYTHON) -m venv --clear $(FLOORS)
	$(UV) pip install --quiet --python $(FLOORS) --resolution lowest-direct --requirements pyproject.toml $(USERS_EXTRAS)
	$(UV) pip install --quiet --python $(FLOORS) --compile-bytecode --editable ".[dev]"
	$(FLOORS)/bin/python -m pytest $(QUICK)

# Hydra's parser, antlr4, has no wheel, but is pure Python.
test-platforms: $(UV) ## Check that the dependencies have wheels that fit together on Windows and on Apple silicon
	for platform in x86_64-pc-windows-msvc aarch64-apple-darwin; do for versions in highest lowest-direct; do \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(UV) pip compile --quiet pyproject.toml $(USERS_EXTRAS) --python-platform $$platform \
			--resolution $$versions --only-binary :all: --no-binary antlr4-python3-runtime > /dev/null || exit 1; \
	done; done

test-pythons: $(addprefix test-python-,$(PYTHONS)) ## Run the quick tests on each newer Python, with the newest PyAV. Needs micromamba

test-python-%: $(UV)
	[ -d build/python$* ] || micromamba create --quiet --yes --prefix build/python$* --channel conda-forge python=$*
	grep -v '^av==' constraints.txt > build/python$*/constraints.txt
	$(UV) pip install --quiet --python build/python$* --constraint build/python$*/constraints.txt --upgrade-package av \
		--editable ".[dev,h5,jax,nwb,onnx,sleap,sweeps,tensorboard,wandb]"
	build/python$*/bin/python -m pytest $(QUICK)

test-slurm: install-dev ## Run sweeps, ranks and a requeued job through a one-node Slurm, started on this machine
	$(PYTEST) -m slurm tests/slurm

test-windows: ## Install, run the quick tests and run the demo with Python for Windows, under Wine
	tools/wine.sh tools/install.py --venv build/windows/venv dev nwb sleap
	tools/wine.sh -m pytest $(QUICK)
	cd build/windows && ../../tools/wine.sh ../../tools/demo.py --venv venv

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

format: install-dev ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: install-dev ## Build the manual into build/site, and fail on a broken link
	$(BIN)/mkdocs build --strict

bench: install-dev ## Measure on this machine, and on its GPU if it has one. Needs POSEFEED_DATA; see docs/performance.md for PEERS
	$(BIN)/python benchmarks/speed.py $(PEERS)
	$(BIN)/python benchmarks/latency.py outputs/bench/default/0 outputs/bench/fast/0 outputs/bench/student/0
	$(BIN)/python benchmarks/video_loader.py
	$(BIN)/python benchmarks/video_to_csv.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/context.py
	$(BIN)/python benchmarks/cache.py speed
	$(BIN)/python benchmarks/cache.py memory
	$(BIN)/python benchmarks/jax_iterator.py

constraints: ## Pin what is installed now
	$(BIN)/python -m pip list --format=freeze --exclude posefeed --exclude pip --exclude setuptools > constraints.txt

$(UV):
	$(PYTHON) -m venv build/uv
	build/uv/bin/python -m pip install --quiet uv

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
