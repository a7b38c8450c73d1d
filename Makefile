PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# The libraries are installed without bytecode, which would otherwise be compiled anew for every process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test install format

demo: $(INSTALLED)
	$(BIN)/eddyrec demo

test: $(INSTALLED)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadgroup

install: $(INSTALLED)

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "eddyrec needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@echo "Installing eddyrec and its libraries into .venv. With torch that is about 6 GB, and takes a few minutes."
	$(BIN)/pip install --no-compile --editable '.[dev]'
	@touch $@
