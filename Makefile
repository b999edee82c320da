# Everything here needs only Python 3.14+ and make. The first target that you run builds .venv, on
# the Python of .python-version. To use another interpreter, set PYTHON.

PYTHON ?=
TEST_WORKERS ?= 3

VENV := .venv
BIN := $(VENV)/bin
CREATED := $(VENV)/.created
INSTALLED := $(VENV)/.installed

.PHONY: help install dev demo test test-slow test-live lint format lock bench chaos

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

install: $(INSTALLED) ## Build .venv from the lock file

dev: $(INSTALLED) ## Run the whole service locally (PORT=8000, ARGS=--simulate)
	@exec $(BIN)/warmloop dev $(if $(PORT),--port $(PORT)) $(ARGS)

demo: $(INSTALLED) ## Send a minute of simulated traffic to a running make dev
	@exec $(BIN)/warmloop demo $(ARGS)

test: $(INSTALLED) ## Run the tests (ARGS go to pytest)
	@$(BIN)/python -m compileall -q app workers  # The tests start many processes.
	$(BIN)/pytest -n $(TEST_WORKERS) --dist loadfile -m "not slow" $(ARGS)

test-slow: $(INSTALLED) ## Run the checks that are too slow for CI
	$(BIN)/pytest -m slow $(ARGS)

test-live: $(INSTALLED) ## Test the assumptions about the provider on an account given in ARGS
	@$(BIN)/python -m tests.live $(ARGS)

lint: $(INSTALLED) ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED) ## Fix what can be fixed of the style
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

lock: $(CREATED) ## Update the lock files (ARGS=--upgrade)
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.14 \
		--generate-hashes --no-header --no-annotate --quiet -o requirements.lock $(ARGS)
	echo schemathesis | $(BIN)/uv pip compile - --universal --python-version 3.14 \
		--no-header --no-annotate --quiet -o tests/api/schemathesis.lock $(ARGS)

bench: $(INSTALLED) ## Run the benchmarks
	$(BIN)/python -m bench $(ARGS)

chaos: $(INSTALLED) ## Run many runs under random kills, failovers and bursts
	$(BIN)/python -m tests.chaos $(ARGS)

$(INSTALLED): requirements.lock pyproject.toml $(CREATED)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	@touch $@

$(CREATED): .python-version
	@sh app/cli/dev/create_venv.sh $(VENV) $(PYTHON)
	@touch $@
