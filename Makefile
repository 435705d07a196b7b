PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest test-windows lint bench

demo: .venv/demo.ready
	$(BIN)/python examples/refund_demo.py

# `make test COVERAGE=1` also reports line and branch coverage.
test: .venv/dev.ready
	$(BIN)/pytest -q -n 2 $(if $(filter 1,$(COVERAGE)),--cov --cov-report=term) $(ARGS)

# The core tests, on files, with the oldest LangGraph that pyproject.toml allows.
test-oldest: .venv-oldest/ready
	.venv-oldest/bin/pytest -q -n 2 -k "not sqlite and not postgres" $(ARGS) \
		tests/codec tests/saver tests/ledger tests/test_conformance.py

# The core, ledger and command tests in Python for Windows, under Wine. `TESTS=` names others.
TESTS ?= tests/codec tests/saver tests/ledger tests/cli tests/test_conformance.py \
	$(addprefix tests/backends/,test_contract.py test_locks.py test_open_files.py)
test-windows:
	PYTHON=$(PYTHON) .ci/windows -m pytest -q -n 2 -k "not postgres" --ignore tests/cli/test_notebooks.py $(ARGS) $(TESTS)

lint: .venv/dev.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: .venv/bench.ready
	$(BIN)/python -m benchmarks.speed $(ARGS)

.venv/%.ready: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check -e ".[$*]"
	touch $@

.venv-oldest/ready: pyproject.toml .ci/oldest.py
	$(PYTHON) -m venv --clear .venv-oldest
	$(PYTHON) .ci/oldest.py > .venv-oldest/pins.txt
	.venv-oldest/bin/python -m pip install -q --disable-pip-version-check --no-compile -r .venv-oldest/pins.txt -e ".[sqlite,test]"
	touch $@
