PYTHON ?= python3
BIN := .venv/bin
# A file's tests stay on one worker, where they share their proxies.
PYTEST := $(BIN)/pytest -n auto --dist loadfile

# Without cached bytecode, every worker would compile the vendors' SDKs on every run.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-all lint bench pins

run: .venv/runtime
	$(BIN)/callgate serve $(ARGS)

# The tiers are described in tests/README.md.
test: .venv/dev
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/dev
	$(PYTEST) -m slow $(ARGS)

test-all: .venv/dev
	$(PYTEST) $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/dev
	$(BIN)/python -m bench $(ARGS)

pins: $(BIN)/uv
	$(BIN)/uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

.venv/runtime: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install -q -p .venv -c constraints.txt -e .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install -q -p .venv -c constraints.txt -e '.[dev]'
	touch $@
