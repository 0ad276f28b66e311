PYTHON ?= python3
PIP_INSTALL = -m pip install --quiet --no-compile --constraint constraints.txt
BIN = .venv/bin
PYTEST = -m pytest --numprocesses auto --dist worksteal

export OMP_NUM_THREADS = 1
# Packages are installed without bytecode, so let the first import of each module keep its own.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-compat lint docs benchmark

demo: .venv/core  ## Install, and train a team.
	$(BIN)/tianshou-marl train wqmix predator-prey --steps 100000

test: .venv/test  ## Install, and run the everyday tests.
	$(BIN)/python $(PYTEST) -m "not slow"

test-slow: .venv/all  ## Learning on several seeds, killed runs, and every optional package.
	$(BIN)/python $(PYTEST) -m slow

test-compat: .venv-0.5.1/test .venv-1.2.0/test  ## The tests that touch Tianshou, on its older versions.
	.venv-0.5.1/bin/python $(PYTEST) -m "compat and not slow"
	.venv-1.2.0/bin/python $(PYTEST) -m "compat and not slow"

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/all
	$(BIN)/mkdocs build --strict

benchmark: .venv/all  ## Needs an otherwise idle machine.
	$(BIN)/python -m benchmarks

.venv/core: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) --editable .
	touch $@

.venv/test: .venv/core
	$(BIN)/python $(PIP_INSTALL) --editable ".[test,mpe,lbforaging,rware]"
	touch $@

.venv/all: .venv/test
	$(BIN)/python $(PIP_INSTALL) --editable ".[dev,pettingzoo,vmas,jaxmarl,onnx,ray,wandb]"
	touch $@

.venv-%/test: setup.cfg constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --editable ".[test,lbforaging,rware]" tianshou==$*
	touch $@
