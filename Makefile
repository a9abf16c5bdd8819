PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# KvikIO and CuPy are only of use where there is an NVIDIA driver.
GPU_EXTRA := $(if $(shell command -v nvidia-smi),[gpu])
PIP_INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
DEMO := outputs/demo

.PHONY: help install demo test test-all test-slow lint format bench constraints

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' Makefile

install: $(VENV)/.installed ## Create .venv with posefeed in it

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
	$(BIN)/python -m pytest -m "not slow"

test-all: test test-slow ## All of `test`, then the slow tests

test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

format: $(VENV)/.installed-dev ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(VENV)/.installed-dev ## Measure the cache, label reading, the JAX iterator and, with POSEFEED_DATA set, the video loader
	$(BIN)/python benchmarks/cache.py speed
	$(BIN)/python benchmarks/cache.py memory
	$(BIN)/python benchmarks/labels.py
	$(BIN)/python benchmarks/jax_iterator.py
	$(BIN)/python benchmarks/video_loader.py

constraints: ## Pin what is installed now
	$(BIN)/python -m pip list --format=freeze --exclude posefeed --exclude pip --exclude setuptools > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing posefeed into $(VENV). The first time, this downloads several GB."
	$(PIP_INSTALL) --editable ".$(GPU_EXTRA)"
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(PIP_INSTALL) --editable ".[dev,jax,sleap]"
	touch $@
