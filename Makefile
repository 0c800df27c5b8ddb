# make run          the daemon, on a bundled node; ROOT=/ for this machine, ARGS=... for more flags
# make test         the tests
# make lint         ruff and mypy
# make test-lab     the end-to-end test on real Slurm and systemd, in a virtual machine (needs root);
#                   LAB="bookworm:v1 trixie:v2 forky:v2" for every Slurm
# make lock         pin the newest dependencies in requirements.lock (needs uv)

ROOT ?= fake_sysfs/gpu-node
VENV ?= .venv
SOCKET ?= $(VENV)/agent.sock
# Enterprise distributions keep an old python3, and a newer one under its own name.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python3.10; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && echo $$python && break; done)

INSTALL = $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -c requirements.lock

.PHONY: run test lint test-lab lock clean
.DELETE_ON_ERROR:

run: $(VENV)/.installed
	@echo "Reading $(ROOT). Stop with Ctrl-C. To query it, from this directory in another terminal:" >&2
	@echo "  $(VENV)/bin/node-agent steps --socket $(SOCKET)      (or status, node, topology)" >&2
	@echo "  curl --unix-socket $(SOCKET) http://localhost/v1/steps" >&2
	@exec $(VENV)/bin/node-agent run --root '$(ROOT)' --socket '$(SOCKET)' $(ARGS)

test: $(VENV)/.installed-test
	$(VENV)/bin/pytest --numprocesses 4 $(ARGS)

lint: $(VENV)/.installed-lint
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

test-lab: $(VENV)/.installed
	PYTHON=$(VENV)/bin/python tests/lab/run $(LAB)

lock:
	uv pip compile --quiet --upgrade --universal --python-version 3.10 --all-extras --no-header \
		--no-annotate pyproject.toml -o requirements.lock

clean:
	rm -rf $(VENV) dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(VENV)/.installed: pyproject.toml requirements.lock
	@test -n '$(PYTHON)' || { echo "node-agent needs Python 3.10 or later: make PYTHON=/path/to/it" >&2; exit 1; }
	@echo "Setting up $(VENV)..." >&2
	@$(PYTHON) -m venv $(VENV) >&2
	@$(INSTALL) --editable . >&2
	@touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	@$(INSTALL) --editable '.[$*]' >&2
	@touch $@
