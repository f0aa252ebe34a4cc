PYTHON ?= python3
VENV ?= .venv
DATA ?= data
BIN := $(VENV)/bin
# Benchmarks let OpenBLAS choose its own kernels, for every side.
EXPERIMENT := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE DATA=$(DATA) $(BIN)/python -m

OLDEST := $(VENV)-oldest
CORE_TESTS := tests/data tests/models tests/learners/test_estimators.py tests/learners/test_logistic.py
SPARK_TESTS := tests/data/test_ways_in.py tests/engines/test_spark.py
WEB := mapfit/service/web/index.html

.PHONY: help demo web wheel test test-oldest lint docs check cluster-up cluster-down data bench answers harp alchemy \
	scale chart mobile clean

help: ## List these tasks
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile

demo: $(VENV)/.core ## Train, publish and evaluate a model in out/demo
	$(BIN)/python -m data_prep.demo out/demo
	$(BIN)/mapfit train logistic out/demo/train.csv --label diagnosis --scale standard --holdout 0.2 --model out/demo/models/cancer
	$(BIN)/mapfit evaluate out/demo/models/cancer out/demo/test.csv
	$(BIN)/mapfit models out/demo/models

web: $(WEB) ## Build the phone app, which needs Node.js 20.19 or later

wheel: $(VENV)/.core $(WEB) ## Build a wheel that holds the phone app, in dist
	rm -rf build
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

test: $(VENV)/.dev $(WEB) ## Run the tests; ARGS go to pytest
	$(BIN)/pytest $(ARGS)

test-oldest: $(OLDEST)/.ready ## Run the core tests, and some on Spark, with the lowest versions that setup.cfg allows
	$(OLDEST)/bin/pytest -m 'not cluster' --ignore tests/data/test_table_formats.py $(CORE_TESTS) $(ARGS)
	$(OLDEST)/bin/pytest $(SPARK_TESTS) -k 'spark_agrees or sparks_transform or cross_validator or pipeline' $(ARGS)

lint: $(VENV)/.dev web/node_modules ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm --prefix web run --silent lint

docs: $(VENV)/.core ## Write docs/api.md, and the stub's estimators, from the docstrings and the registry
	$(BIN)/python docs/generate.py

check: lint test test-oldest ## Do all that CI does

cluster-up: $(VENV)/$(if $(HOSTS),.dev,.core) ## Start HDFS on loopback; with HOSTS=3, HDFS and YARN on separate hosts
	$(BIN)/python -m $(if $(HOSTS),cluster.testbed up $(HOSTS),cluster.hadoop up)

cluster-down: $(VENV)/.core ## Stop either cluster, and remove its data
	$(BIN)/python -m cluster.hadoop down
	$(BIN)/python -m cluster.testbed down

data: $(VENV)/.core ## Download the experiments' public data into DATA
	$(BIN)/python -m data_prep.download $(DATA)

bench: $(VENV)/.bench ## Time mapfit beside its peers; ONLY=svm runs a part
	$(EXPERIMENT) experiments.bench $(ONLY)

answers: $(VENV)/.dev ## Compare answers on public data with certified values and peers
	$(EXPERIMENT) experiments.answers

harp: $(VENV)/.dev ## Run Harp's iterative SVM beside the cascade, on HDFS
	$(EXPERIMENT) experiments.harp

alchemy: $(VENV)/.dev ## Tabulate and plot Software Alchemy's time and error by chunks
	$(EXPERIMENT) experiments.alchemy

scale: $(VENV)/.dev ## Check the formulas for rounds, bytes and memory on 1,000 shards
	$(EXPERIMENT) experiments.scale

chart: $(VENV)/.core ## Draw the README's ratios as docs/speed.svg
	$(BIN)/python -m experiments.chart

mobile: $(VENV)/.dev $(WEB) ## Train in a browser: sub-models, ensembles, rounds and epoch times
	$(EXPERIMENT) experiments.mobile

clean: ## Remove the environment and all outputs
	rm -rf $(VENV) $(OLDEST) build dist out *.egg-info web/node_modules $(dir $(WEB))

web/node_modules: web/package-lock.json
	npm --prefix web ci --silent --ignore-scripts
	touch $@

$(WEB): web/node_modules $(shell find web/src web/public -type f) web/index.html web/vite.config.js
	npm --prefix web run --silent build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(OLDEST)/.ready: setup.cfg
	$(PYTHON) -m venv --clear $(OLDEST)
	sed -nE 's/^ +([a-z0-9_-]+)>=([0-9.]+)$$/\1==\2/p' setup.cfg > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/constraints.txt --editable '.[libsvm,mrjob,spark]' \
		hypothesis pytest pytest-timeout
	touch $@

$(VENV)/.core: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.core
