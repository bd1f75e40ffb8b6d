PYTHON ?= python3
BIN := .venv/bin
# The folders are listed because adding a file touches its folder, and needs a new install.
PACKAGES := $(shell find models estimators src/statlin -type d -not -name __pycache__)

.PHONY: demo test lint benchmark

demo: .venv/installed
	$(BIN)/statlin demo

test: .venv/installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python benchmarks/peers

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Type checkers follow setup.cfg's package_dir only under a strict editable install.
.venv/installed: setup.cfg $(PACKAGES) | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -e ".[dev]" --config-settings editable_mode=strict
	touch $@
