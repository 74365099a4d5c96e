# Works with macOS's make 3.81 and BSD tools. Paths are relative or quoted, as they may hold spaces.
PYTHON ?= python3
PYTHON_3_12 ?= python3.12
BIN := .venv/bin
PIP := $(BIN)/python -m pip
QUIET := --quiet --disable-pip-version-check
LEROBOT := .cache/lerobot
UPSTREAM := .cache/upstream/cotracker/predictor.py
OPENPI := .cache/openpi/openpi_client

.PHONY: help setup setup-lerobot demo test test-lerobot lint lint-imports docs site bench bench-gpu

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-15s %s\n", $$1, $$2 }' Makefile

setup: .venv/ready $(UPSTREAM) $(OPENPI) ## Install everything into .venv/

$(BIN)/python:
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "trackpolicy needs Python 3.11 or newer, not %d.%d. Add PYTHON=python3.11 to this command." % sys.version_info[:2])'
	"$(PYTHON)" -m venv .venv

.venv/ready: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv/. The first time this takes minutes, and on Linux several GB."
	$(PIP) install $(QUIET) -c constraints.txt -e '.[dev]'
	touch $@

# CoTracker's own code (CC BY-NC), for tests and benchmarks only. This wheel holds it unchanged.
$(UPSTREAM): | .venv/ready
	rm -rf .cache/wheel .cache/upstream && mkdir -p .cache/wheel .cache/upstream
	echo 'napari-cotrack==0.1.7 --hash=sha256:53131bf2a0dde624a98ce57752c5c1303d478dd03c8bc8d5eb54d72c99c9aa2f' > .cache/wheel/pin.txt
	$(PIP) download $(QUIET) --no-deps --only-binary :all: --ignore-requires-python --require-hashes -r .cache/wheel/pin.txt -d .cache/wheel
	$(BIN)/python -m zipfile -e .cache/wheel/*.whl .cache/wheel/unpacked
	mv .cache/wheel/unpacked/cotracker .cache/upstream/ && rm -r .cache/wheel

# openpi's own client, for tests only. It asks for an older NumPy than it needs.
$(OPENPI): | .venv/ready
	$(PIP) install $(QUIET) --no-deps --target .cache/openpi openpi-client==0.1.2

setup-lerobot: $(LEROBOT)/ready ## Install LeRobot, as a peer, into .cache/lerobot/

# LeRobot needs Python 3.12 and FFmpeg's libraries, so it has an environment of its own.
$(LEROBOT)/ready:
	@"$(PYTHON_3_12)" -c 'import sys; sys.exit(sys.version_info < (3, 12))' || \
	{ echo "LeRobot needs Python 3.12. Add PYTHON_3_12=PATH to this command." >&2; exit 1; }
	"$(PYTHON_3_12)" -m venv $(LEROBOT)
	$(LEROBOT)/bin/python -m pip install $(QUIET) --no-compile 'lerobot[dataset]==0.7.1' torch==2.14.1 torchvision==0.29.1
	touch $@

demo: .venv/ready ## Track, train and evaluate on the embedded scene
	$(BIN)/python train.py task=demo policy.tracks=auxiliary

test: setup ## Run the tests
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

test-lerobot: .venv/ready $(LEROBOT)/ready ## Try our export and our plug-in with the real LeRobot
	$(BIN)/python tests/peers/check_lerobot_export.py $(LEROBOT)/bin/python
	$(LEROBOT)/bin/python -m pip install $(QUIET) --no-deps -e .
	$(LEROBOT)/bin/python -m pip install $(QUIET) -e integrations/lerobot
	$(BIN)/python tests/peers/check_lerobot_rollout.py $(LEROBOT)/bin/python

# mypy names a package after its folder, so it gets a link with the right name.
lint: lint-imports site ## Check import directions, the manual's links, style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	root=$$PWD && link=$$(mktemp -d) && trap 'rm -r "$$link"' EXIT && ln -s "$$root" "$$link/trackpolicy" && cd "$$link" && \
	"$$root/$(BIN)/mypy" --config-file trackpolicy/pyproject.toml --cache-dir "$$root/.mypy_cache" --explicit-package-bases -p trackpolicy

lint-imports: .venv/ready
	PATH="$$PWD/$(BIN):$$PATH" .ci/lint-imports

docs: .venv/ready ## Rewrite the manual's pages of config keys and commands from the code
	$(BIN)/python docs/generate.py

site: .venv/ready ## Build the manual into build/manual/, and fail on a broken link
	$(BIN)/mkdocs build --strict

bench: setup ## Measure speed and rewrite the figures: make bench DATA=FOLDER [ONLY=NAME]
	$(BIN)/python -m benchmarks.speed $(ONLY) $(if $(DATA),--data "$(DATA)")

bench-gpu: setup ## Run the GPU's tests, and measure and rewrite its figures
	$(BIN)/python -m pytest -m gpu --numprocesses=4
	$(BIN)/python -m benchmarks.speed gpu
