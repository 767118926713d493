# Each target does its own set-up: it needs only Python and make.
PYTHON ?= python3
UV := $(CURDIR)/.tools/uv/bin/uv
BIN := .venv/bin
INSTALL := $(UV) pip install --quiet --compile-bytecode --python .venv --constraints requirements.lock

.PHONY: demo test check setup lock

demo: $(UV) $(BIN)/python
	$(INSTALL) --editable .
	$(BIN)/canwarden demo

test: setup
	PATH="$$PATH:$(dir $(UV))" $(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/types
	$(BIN)/lint-imports

setup: $(UV) $(BIN)/python
	$(INSTALL) --editable '.[train,mf4]' --group dev

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.10 --no-annotate --custom-compile-command 'make lock' \
		--extra train --extra mf4 --group dev pyproject.toml --output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv
