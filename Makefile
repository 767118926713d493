# Each target does its own set-up: it needs only Python and make.
PYTHON ?= python3
UV := $(CURDIR)/.tools/uv/bin/uv
BIN := .venv/bin
SYNC := $(UV) sync --quiet --frozen --inexact --python $(PYTHON)

.PHONY: demo test check lock setup

demo: $(UV)
	$(SYNC) --no-dev
	$(BIN)/canwarden demo

test: setup
	PATH="$(dir $(UV)):$$PATH" $(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/types
	$(BIN)/lint-imports

setup: $(UV)
	$(SYNC) --extra train --extra mf4

lock: $(UV)
	$(UV) lock

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv
