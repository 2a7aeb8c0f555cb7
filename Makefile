PYTHON ?= python3
BIN := .venv/bin
NEWEST_PYTHON ?= $$(.ci/newest-python)
PARALLEL := -q -n auto --maxprocesses 4 --dist loadfile
# Without bytecode, each process that a test starts would parse the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test test-slow test-newest lint peers

demo: .venv/installed-core
	$(BIN)/suffice demo

# A sample of every file of tests; see tests/tiers.py.
quick: .venv/installed-test
	$(BIN)/pytest $(PARALLEL) -m quick

test: .venv/installed-test
	$(BIN)/pytest $(PARALLEL) -m "not slow"

test-slow: .venv/installed-test
	$(BIN)/pytest $(PARALLEL) -m slow

# The readers look inside other libraries, whose newest releases need a newer Python than 3.11.
test-newest: | .venv-newest/bin/python
	.venv-newest/bin/pip install -q --upgrade --upgrade-strategy eager -e ".[test]"
	.venv-newest/bin/pytest $(PARALLEL) tests/readers tests/files/test_models.py

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tools that the benchmarks compare with, apart, since their requirements differ from ours.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q pyxai==2.0.1 dtai-veritas==0.3.1 anchor-exp==0.0.2.0 \
		treecf==0.3.2 shap==0.51.0 woodelf-explainer==0.4.8 maraboupy==2.0.0 \
		xgboost lightgbm catboost pyarrow scikit-learn

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv-newest/bin/python:
	"$(NEWEST_PYTHON)" -m venv .venv-newest

.venv/installed-core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[test,lint]"
	touch $@
