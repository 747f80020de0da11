# Both commands set up all that they need in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Further extras for `make run`, such as EXTRAS=tensorrt. install.py chooses those for the GPU.
EXTRAS ?=
INSTALLED := $(VENV)/.run-$(EXTRAS)$(if $(shell command -v nvidia-smi),-gpu)

.PHONY: run test lint dev

run: $(INSTALLED)
	@$(BIN)/python run_server.py $(ARGS)

# Many tests wait for audio that plays in real time, so it takes five workers to keep two cores busy.
test: lint
	$(BIN)/pytest --numprocesses 5 --dist loadfile --no-loadscope-reorder $(ARGS)

dev: $(VENV)/.dev

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml install.py | $(BIN)/pip
	@$(BIN)/python install.py --editable $(EXTRAS)
	@touch $@

# uv installs these gigabytes several times as fast as pip. It also looks in the folders of wheels that pip is given.
$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --system-certs --python $(VENV) $(addprefix --find-links=,$(PIP_FIND_LINKS)) --editable '.[dev]'
	@touch $@
