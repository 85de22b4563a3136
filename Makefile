PYTHON ?= python3
BIN := .venv/bin
# A file's tests stay on one worker, where they share their proxies.
PYTEST := $(BIN)/pytest -n auto --dist loadfile

# Without cached bytecode, every worker would compile the vendors' SDKs on every run.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-all test-agents test-live test-deploy test-alerts lint bench pins

run: .venv/runtime
	$(BIN)/callgate serve $(ARGS)

# The tiers are described in tests/README.md.
test: .venv/dev
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/dev
	$(PYTEST) -m slow $(ARGS)

test-all: .venv/dev
	$(PYTEST) $(ARGS)

# Not part of CI. An agent is installed by its first test, which may take minutes.
test-agents: .venv/dev
	$(BIN)/pytest -n auto --timeout 1800 tests/more_agents $(ARGS)

# Not part of CI. The first run downloads a model.
test-live: .venv/dev
	sh tests/live/install.sh
	$(BIN)/pytest -s tests/live $(ARGS)

# Not part of CI. It builds the image and starts a Kubernetes API server, as root on Debian.
test-deploy: .venv/dev
	sh tests/real_cluster/install.sh
	$(BIN)/pytest tests/real_cluster $(ARGS)

# Not part of CI. promtool comes with Prometheus.
test-alerts:
	promtool check rules config/monitoring/alerts.yaml
	promtool test rules tests/reporting/alerts.test.yaml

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
