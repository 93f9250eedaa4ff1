# Every target sets up what it needs: .venv for Python packages, .tools for test servers.

PYTHON ?= python3
BIN := .venv/bin
AZURITE := .tools/node_modules/.bin/azurite-blob

# The tests start the command hundreds of times, and compiling it takes longer than running it.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/.tools/conda/bin:$(CURDIR)/.tools/node_modules/.bin:$(PATH)

.PHONY: test lint demo bench clean

test: lint $(AZURITE)
	$(BIN)/pytest -n auto --dist worksteal -rs $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# STORE=s3://bucket/prefix runs it on a bucket.
demo: .venv/installed
	$(BIN)/python examples/demo.py $(if $(STORE),--store '$(STORE)')

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv .tools

# By uv, since pip takes minutes to resolve these packages. It reads a mirror from UV_DEFAULT_INDEX.
.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed: run make PYTHON=/path/to/it"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch $@

$(AZURITE):
ifneq ($(shell command -v npm),)
	npm install --prefix .tools --no-audit --no-fund --loglevel=error azurite@3.35.0
else
	@echo "Node.js is not installed, so the Azure tests, which need Azurite, will be skipped."
endif
