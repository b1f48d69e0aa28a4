PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo quick test lint bench chaos fleet live

demo: $(READY)  ## Run the example graph with a scripted model
	$(BIN)/retinue run examples/answer.yaml --script examples/answer.script.yaml

quick: $(READY)  ## Run the tests that need no sandbox, and one whole run
	$(BIN)/pytest -q -n 3 --dist worksteal -m 'not slow and not live' $(ARGS)

test: $(READY)  ## Run all tests
	$(BIN)/pytest -q -n 5 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(READY)  ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(READY)  ## Measure Retinue beside its peers
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(READY)  ## Run graphs while killing things at random
	$(BIN)/python -m benchmarks.chaos $(ARGS)

fleet: $(READY)  ## Build deploy/Dockerfile, and run a batch on two hosts from it (needs root, on Debian)
	$(BIN)/python -m tests.fleet $(ARGS)

live: $(READY)  ## Win a graph through each API with a small real model (downloads 3.4 GB)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -r tests/real_model/requirements.txt
	$(BIN)/python -m tests.real_model $(ARGS)

$(READY): pyproject.toml constraints.txt
	PYTHON=$(PYTHON) sh scripts/make-venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q retinue workflows activities
	touch $@
