PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PIP := -m pip install --quiet --disable-pip-version-check
EXAMPLE := train/manyviews_train/example/annotations.csv
# A worker per core leaves no core for a library's own threads.
PYTEST_ON_ALL_CORES := OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses logical --maxprocesses 8 --dist worksteal
NEED_CORPORA = $(or $(CORPORA),$(error Name the folder that holds epic/, as in: make $@ CORPORA=path))

.NOTPARALLEL:
.PHONY: setup demo train export test lint test-slow test-cluster test-deploy test-package bench bench-gpu reproduce

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP) --constraint constraints.txt --editable '.[train,ray,dev]'
	touch $@

demo: $(READY)
	$(BIN)/manyviews demo

# Without DATA or CONFIG this trains on the example, which never replaces a model of your own.
train: $(READY)
ifeq ($(DATA)$(CONFIG),)
	$(BIN)/manyviews train --data $(EXAMPLE) $(addprefix --by ,$(or $(BY),generation region))
else
	$(BIN)/manyviews train $(if $(DATA),--data "$(DATA)") $(if $(CONFIG),--config "$(CONFIG)") \
		$(addprefix --by ,$(BY)) $(if $(OVERWRITE),--overwrite)
endif

export: $(READY)
	$(BIN)/manyviews export $(if $(DATA)$(CONFIG),$(if $(OVERWRITE),--overwrite))

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST_ON_ALL_CORES)

test-slow: $(READY)
	$(PYTEST_ON_ALL_CORES) -m slow

test-cluster: $(READY)
	$(BIN)/pytest -q -m cluster

test-deploy: $(READY)
	$(MAKE) -C examples/deploy test PYTHON=$(abspath $(BIN))/python

test-package: $(READY)
	$(BIN)/pytest -q -m package

.venv-peers-%/.ready: benchmarks/peers-%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) --requirement $<
	touch $@

# What a machine that only scores would install.
.venv-scoring/.ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) --editable .
	touch $@

PEERS ?= torch optimum cheap
bench: $(READY) .venv-scoring/.ready $(PEERS:%=.venv-peers-%/.ready)
	$(BIN)/python -m benchmarks.cpu --corpora "$(NEED_CORPORA)" --python .venv-scoring/bin/python $(OPTIONS)

# Installs nothing, so that it runs offline: see docs/gpu.md for what it needs.
bench-gpu:
	$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu --corpora "$(NEED_CORPORA)" $(OPTIONS)

reproduce: $(READY)
	$(BIN)/python -m benchmarks.reproduce --corpora "$(NEED_CORPORA)" $(OPTIONS)
