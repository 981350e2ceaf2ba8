# make setup   installs every example's environment
# make test    runs tiny bundles through all of them; needs Node.js 26 and Chromium

# Absolute, since Python warns when an environment is reached through "..".
ROOT := $(abspath ../..)
PYTHON ?= $(ROOT)/.venv/bin/python
ENVIRONMENTS := $(patsubst requirements/%.txt,$(ROOT)/.venv-deploy-%/installed,$(wildcard requirements/*.txt))

.PHONY: setup test

setup: $(ENVIRONMENTS) node_modules/.package-lock.json

test: setup
	HF_HUB_OFFLINE=1 ORT_DISABLE_TELEMETRY=1 $(PYTHON) -m pytest tests \
		-o pythonpath="tests examples/deploy/tests" $(PYTEST_ARGS)

$(ROOT)/.venv-deploy-%/installed: requirements/%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet $(PIP_ARGS) -r $<
	touch $@

# OpenVINO works without the telemetry package that it asks for.
$(ROOT)/.venv-deploy-openvino/installed: PIP_ARGS = --no-deps

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund
	touch $@
