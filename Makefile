PYTHON ?= python3
VENV ?= .venv
DATA ?= data
BIN := $(VENV)/bin
# Benchmarks let OpenBLAS choose its own kernels, for every side.
EXPERIMENT := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE DATA=$(DATA) $(BIN)/python -m

.PHONY: help demo test lint check cluster-up cluster-down bench answers harp alchemy clean

help: ## List these tasks
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile

demo: $(VENV)/.core ## Train, publish and evaluate a model in out/demo
	$(BIN)/python -m data_prep.demo out/demo
	$(BIN)/mapfit train logistic out/demo/train.csv --label diagnosis --scale standard --holdout 0.2 --model out/demo/models/cancer
	$(BIN)/mapfit evaluate out/demo/models/cancer out/demo/test.csv
	$(BIN)/mapfit models out/demo/models

test: $(VENV)/.dev ## Run the tests; ARGS go to pytest
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test ## Do all that CI does

cluster-up: $(VENV)/.core ## Start HDFS on loopback
	$(BIN)/python -m cluster.hadoop up

cluster-down: $(VENV)/.core ## Stop HDFS, and remove its data
	$(BIN)/python -m cluster.hadoop down

bench: $(VENV)/.bench ## Time mapfit beside its peers; ONLY=svm runs a part
	$(EXPERIMENT) experiments.bench $(ONLY)

answers: $(VENV)/.dev ## Compare answers on public data with certified values and peers
	$(EXPERIMENT) experiments.answers

harp: $(VENV)/.dev ## Run Harp's iterative SVM beside the cascade, on HDFS
	$(EXPERIMENT) experiments.harp

alchemy: $(VENV)/.dev ## Tabulate and plot Software Alchemy's time and error by chunks
	$(EXPERIMENT) experiments.alchemy

clean: ## Remove the environment and all outputs
	rm -rf $(VENV) build dist out *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.core
