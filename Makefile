PYTHON ?= python3
BIN := .venv/bin

.PHONY: help setup demo test lint

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

setup: .venv/ready ## Install everything into .venv/

.venv/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "trackpolicy needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

demo: setup ## Track, train and evaluate on the embedded scene
	$(BIN)/python train.py task=demo

test: setup ## Run the tests
	$(BIN)/python -m pytest

# mypy names a package after its folder, so it gets a link with the right name.
lint: setup ## Run ruff on all code and mypy on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	link=$$(mktemp -d) && trap 'rm -r "$$link"' EXIT && ln -s "$(CURDIR)" "$$link/trackpolicy" && cd "$$link" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file trackpolicy/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" --explicit-package-bases -p trackpolicy
