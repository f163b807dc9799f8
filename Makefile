PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers/bin
# pip would compile on one core. Like pip, this passes over files meant for another Python.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 -x /tests/ .venv/lib rlnb || true

.PHONY: lab test test-release test-windows lint notebooks bench bench-learning soak

lab: $(BIN)/.installed
	$(BIN)/jupyter lab notebooks/01-quickstart.ipynb

test: $(BIN)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

test-release: $(BIN)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m release

# For other tests than the core: make test-windows TESTS=tests/store
TESTS ?= -m windows $(shell grep -rl --include='test_*.py' mark.windows tests)
test-windows: .venv-windows/.installed
	tests/support/wine-python -m pytest -n 2 $(TESTS)

lint: $(BIN)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32
	$(BIN)/lint-imports

notebooks: $(BIN)/.installed
	$(BIN)/python .ci/refresh_notebooks.py notebooks/*.ipynb

bench: $(BIN)/.installed $(PEERS)/.installed
	$(BIN)/python benchmarks/speed.py $(PEERS)/python
	$(BIN)/pip install -q -c constraints.txt mujoco imageio
	$(BIN)/python benchmarks/solving.py $(PEERS)/python
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/frames.py
	$(BIN)/python benchmarks/frames.py --training

bench-learning: $(BIN)/.installed
	$(BIN)/pip install -q -c constraints.txt box2d mujoco imageio gymnasium-robotics sb3-contrib
	$(BIN)/python benchmarks/learning.py
	$(BIN)/python benchmarks/few_steps.py curves
	$(BIN)/python benchmarks/starting.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/health.py results/health 3 4
	$(BIN)/python benchmarks/tuning.py

soak: $(BIN)/.installed
	$(BIN)/python benchmarks/soak.py

$(BIN)/python $(PEERS)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rlnb needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(@:/bin/python=)

$(BIN)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q --no-compile -c constraints.txt -e ".[cluster,fmu,render,tune]"
	$(COMPILE)
	touch $@

$(BIN)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q --no-compile -c constraints.txt -e ".[dev]"
	$(COMPILE)
	touch $@ $(BIN)/.installed

.venv-windows/.installed: pyproject.toml constraints.txt tests/support/wine-python
	PYTHON=$(PYTHON) tests/support/wine-python --install
	touch $@

$(PEERS)/.installed: benchmarks/peers.txt | $(PEERS)/python
	$(PEERS)/pip install -q -r benchmarks/peers.txt
	touch $@
