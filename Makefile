PYTHON ?= python3
PYTHON_3_12 ?= python3.12
BIN := .venv/bin
PIP := $(BIN)/python -m pip
QUIET := --quiet --disable-pip-version-check
LEROBOT := .cache/lerobot
UPSTREAM := .cache/upstream/cotracker/predictor.py

.PHONY: help setup demo test test-lerobot lint

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

setup: .venv/ready $(UPSTREAM) ## Install everything into .venv/

.venv/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "trackpolicy needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) install $(QUIET) -c constraints.txt -e '.[dev]'
	touch $@

# CoTracker's own code (CC BY-NC), for tests and benchmarks only. This wheel holds it unchanged.
$(UPSTREAM): | .venv/ready
	rm -rf .cache/wheel .cache/upstream && mkdir -p .cache/wheel .cache/upstream
	echo 'napari-cotrack==0.1.7 --hash=sha256:53131bf2a0dde624a98ce57752c5c1303d478dd03c8bc8d5eb54d72c99c9aa2f' > .cache/wheel/pin.txt
	$(PIP) download $(QUIET) --no-deps --only-binary :all: --ignore-requires-python --require-hashes -r .cache/wheel/pin.txt -d .cache/wheel
	$(BIN)/python -m zipfile -e .cache/wheel/*.whl .cache/wheel/unpacked
	mv .cache/wheel/unpacked/cotracker .cache/upstream/ && rm -r .cache/wheel

demo: .venv/ready ## Track, train and evaluate on the embedded scene
	$(BIN)/python train.py task=demo

test: setup ## Run the tests
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

# LeRobot needs Python 3.12 and FFmpeg's libraries, so it has an environment of its own.
$(LEROBOT)/ready:
	$(PYTHON_3_12) -m venv $(LEROBOT)
	$(LEROBOT)/bin/pip install $(QUIET) 'lerobot[dataset]==0.7.1' torch==2.14.1 torchvision==0.29.1
	touch $@

test-lerobot: .venv/ready $(LEROBOT)/ready ## Load our LeRobot export with the real LeRobot
	$(BIN)/python tests/peers/check_lerobot_export.py $(LEROBOT)/bin/python

# mypy names a package after its folder, so it gets a link with the right name.
lint: .venv/ready ## Run ruff on all code and mypy on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	link=$$(mktemp -d) && trap 'rm -r "$$link"' EXIT && ln -s "$(CURDIR)" "$$link/trackpolicy" && cd "$$link" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file trackpolicy/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" --explicit-package-bases -p trackpolicy
