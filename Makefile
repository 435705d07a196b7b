PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/demo.ready
	$(BIN)/python examples/refund_demo.py

test: .venv/dev.ready
	$(BIN)/pytest -q -n 2 $(ARGS)

lint: .venv/dev.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

bench: .venv/bench.ready
	$(BIN)/python -m benchmarks.speed $(ARGS)

.venv/%.ready: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check -e ".[$*]"
	touch $@
