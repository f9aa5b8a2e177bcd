PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format bench

demo: .venv/.base
	$(BIN)/jaxail reproduce reset-cliff --out results/reset-cliff

test: .venv/.test
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

format: .venv/.lint
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format .

bench: .venv/.bench
	$(BIN)/python -m bench

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q -e ".[gym]"
	touch $@

.venv/.test .venv/.lint .venv/.bench: .venv/.%: .venv/.base
	$(BIN)/python -m pip install -q --group $*
	touch $@
