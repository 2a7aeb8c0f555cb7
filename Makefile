PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint peers

demo: .venv/installed-core
	$(BIN)/suffice demo

test: .venv/installed-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tools that the benchmarks compare with, apart, since their requirements differ from ours.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q pyxai==2.0.1 dtai-veritas==0.3.1

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[test,lint]"
	touch $@
