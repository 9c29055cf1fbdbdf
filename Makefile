# Not 3.15, until orjson has a build for it.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt
# On all cores, unlike pip. Commands take twice as long to start without it.
COMPILE := $(BIN)/python -m compileall -qq -j 0 server $(VENV)/lib

.PHONY: demo install test lint

demo: $(VENV)/.installed
	@$(BIN)/minga demo $(ARGS)

install: $(VENV)/.installed
	$(COMPILE)

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@type $(PYTHON) >/dev/null 2>&1 || { echo "Minga needs $(PYTHON): install it, or run make PYTHON=/path/to/it"; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -f $(BIN)/python; exit 1; }

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) --requirement constraints.txt
	$(COMPILE)
	@touch $@
