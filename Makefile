# The first of these that is 3.14 or newer makes VENV. Each is also tried from outside this folder, because
# pyenv's shims fail inside it when the version in .python-version is not installed.
PYTHON ?= python3 python3.14 python3.15
VENV ?= .venv
BIN := $(VENV)/bin
INTERPRETER = $(shell for folder in . /; do for name in $(PYTHON); do \
	(cd $$folder && $$name -c 'import sys; sys.version_info >= (3, 14) or sys.exit(1); print(sys.executable)') \
	2>/dev/null && exit; done; done)

.PHONY: demo test lint
.NOTPARALLEL:

demo: $(VENV)/installed
	$(BIN)/efa demo --out demo-output
	$(BIN)/headfair demo --out demo-output/headfair

test: $(VENV)/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	"$(or $(INTERPRETER),$(error Python 3.14 or newer is needed. Name it with PYTHON=/path/to/python))" -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/installed
