# Every target sets up its own environment in .venv first.
# h5py has no build for a later Python than this.
VERSION := $(file < .python-version)
PYTHON ?= python$(VERSION)
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
INSTALL = $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-slow test-site test-install lint image pins clean

# A mock of the size of the paper's Cluster-2, fitted and shown beside its truth.
demo: $(VENV)/.installed
	test -f demo/model.toml || $(BIN)/hpc-lens example cluster-2 demo
	$(BIN)/hpc-lens run demo/model.toml -o demo/run.h5 --seed 1
	$(BIN)/hpc-lens report demo/run.h5 -o demo/report.html --force
	@echo "Open $(abspath demo/report.html) in a browser."

test: $(VENV)/.developing
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile $(ARGS)

# Whole runs, many processes, and the manual's commands.
test-slow: $(VENV)/.developing
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile -m slow $(ARGS)

# Needs root, SLURM, iproute2 and Apptainer: .ci/run shows how to install them.
test-site: $(VENV)/.developing
	$(BIN)/pytest -m site $(ARGS)

# Installs a wheel and a git URL into clean environments, with pip and with uv.
test-install: $(VENV)/.developing
	$(BIN)/pytest -m install $(ARGS)

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

image:
	apptainer build hpc-lens.sif containers/hpc-lens.def

pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --no-annotate --extra mpi --python-version $(VERSION) \
		--custom-compile-command 'make pins' setup.cfg -o containers/constraints.txt

clean:
	rm -rf $(VENV) build dist demo

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < tuple(map(int, "$(VERSION)".split("."))))' \
		|| { echo 'Python $(VERSION) is needed: make PYTHON=/path/to/it'; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.installed: setup.cfg pyproject.toml | $(BIN)/uv
	$(INSTALL) '.[mpi]'
	$(BIN)/python -m compileall -q hpc_lens
	touch $@

$(VENV)/.developing: $(VENV)/.installed
	$(INSTALL) '.[mpi,cosmology,dev]'
	touch $@
