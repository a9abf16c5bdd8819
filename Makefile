PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python tools/install.py $(if $(CUDA),--cuda $(CUDA)) $(EXTRAS)
PYTEST := $(BIN)/python -m pytest
DEMO := outputs/demo

.PHONY: help install install-dev demo test test-all test-slow test-gpu test-slurm lint format bench constraints

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' Makefile

install: $(BIN)/python ## Create .venv with posefeed in it. CUDA=12 or 13 overrules the driver; EXTRAS="jax sleap" adds those
	@$(INSTALL)

install-dev: $(BIN)/python
	@$(INSTALL) dev jax sleap

demo: install ## Generate the example project, train on it, and predict a video
	rm -rf $(DEMO)
	$(BIN)/python train.py experiment=demo run_dir=$(DEMO)
	$(BIN)/python predict.py checkpoint=$(DEMO) input=outputs/demo_project/videos/unseen.mp4 output_dir=$(DEMO)/videos overlay=true
	@echo
	@echo "The animal and its labels are generated. Look at:"
	@echo "  $(DEMO)/videos/unseen_overlay.mp4   a video that the model was not trained on, tracked"
	@echo "  $(DEMO)/videos/unseen.csv           its keypoints"
	@echo "  $(DEMO)/predictions_test.png        predictions against labels"
	@echo "  $(DEMO)/learning_curve.png          and metrics.json beside it"

test: lint ## Lint, check types and run the quick tests
	$(PYTEST) --numprocesses 2 --dist loadscope -m "not (slow or slurm)"

test-all: test test-slow ## All of `test`, then the slow tests

test-slow: install-dev
	$(PYTEST) --numprocesses 2 -m "slow and not slurm"

test-gpu: install-dev ## Run the loader, cache and training tests on the GPU. A skip is a failure
	$(BIN)/posefeed doctor device=cuda
	POSEFEED_TEST_ACCELERATOR=gpu POSEFEED_REQUIRE=all $(PYTEST) -m "gpu or not (slow or cpu_only)" \
		tests/cache tests/pipelines tests/data tests/inference tests/cli/test_train.py tests/cli/test_methods.py tests/cli/test_predict.py

test-slurm: install-dev ## Run sweeps, ranks and a requeued job through a one-node Slurm, started on this machine
	$(PYTEST) -m slurm tests/slurm

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

format: install-dev ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: install-dev ## Measure on this machine, and on its GPU if it has one. Needs POSEFEED_DATA; see docs/performance.md for PEERS
	$(BIN)/python benchmarks/speed.py $(PEERS)
	$(BIN)/python benchmarks/video_loader.py
	$(BIN)/python benchmarks/context.py
	$(BIN)/python benchmarks/cache.py speed
	$(BIN)/python benchmarks/cache.py memory
	$(BIN)/python benchmarks/labels.py
	$(BIN)/python benchmarks/jax_iterator.py

constraints: ## Pin what is installed now
	$(BIN)/python -m pip list --format=freeze --exclude posefeed --exclude pip --exclude setuptools > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
