PYTHON ?= python3
PIP_INSTALL = -m pip install --quiet --no-compile --constraint constraints.txt
BIN = .venv/bin
PYTEST = -m pytest --numprocesses auto --dist worksteal
OLDER = .venv-0.5.1/test .venv-1.2.0/test

export OMP_NUM_THREADS = 1
# Packages are installed without bytecode, so let the first import of each module keep its own.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-thorough test-compat test-lowest lint docs benchmark

demo: .venv/core  ## Install, and train a team.
	$(BIN)/tianshou-marl train wqmix predator-prey --steps 100000

test: .venv/test  ## Install, and run the everyday tests.
	$(BIN)/python $(PYTEST) -m "not slow and not thorough"

test-slow: .venv/all  ## Learning, killed runs, and every optional package.
	$(BIN)/python $(PYTEST) -m "slow and not thorough"

test-thorough: .venv/all $(OLDER)  ## What CI leaves out: further seeds, long runs, and the rest of each wide test.
	$(BIN)/python $(PYTEST) -m thorough
	.venv-0.5.1/bin/python $(PYTEST) -m "compat and thorough and not slow"
	.venv-1.2.0/bin/python $(PYTEST) -m "compat and thorough and not slow"

test-compat: $(OLDER)  ## The tests that touch Tianshou, on its older versions.
	.venv-0.5.1/bin/python $(PYTEST) -m "compat and not slow and not thorough"
	.venv-1.2.0/bin/python $(PYTEST) -m "compat and not slow and not thorough"

# Another numba would overwrite the kernels that the other environments share.
test-lowest: export NUMBA_CACHE_DIR = $(CURDIR)/.venv-lowest/numba
test-lowest: .venv-lowest/test  ## A few tests, with each dependency but PyTorch at the lowest version that we admit.
	.venv-lowest/bin/python -m pytest test/test_tutorial.py test/run/test_typed.py test/run/test_fixture.py \
		test/report/test_page.py test/net/test_fused.py -m "not slow and not thorough" -k "not test_fused.py or 32_bit"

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
	$(BIN)/python $(PIP_INSTALL) --editable ".[dev,pettingzoo,vmas,jaxmarl,mamujoco,onnx,optuna,ray,wandb]"
	touch $@

# Each `name>=version` that setup.cfg requires becomes `name==version`.
.venv-lowest/test: setup.cfg constraints.txt
	$(PYTHON) -m venv $(@D)
	sed -nE '/^install_requires/,/^$$/{/torch/d;s/^ +([A-Za-z.]+)[^>]*>=([0-9.]+).*/\1==\2/p;}' setup.cfg > $(@D)/lowest.txt
	$(@D)/bin/python $(PIP_INSTALL) --constraint $(@D)/lowest.txt --editable ".[test]"
	touch $@

.venv-%/test: setup.cfg constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --editable ".[test,lbforaging,rware]" tianshou==$*
	touch $@
