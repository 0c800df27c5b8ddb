# make run          the daemon on a bundled node, and a hub with recorded jobs; ROOT=/ reads this
#                   machine, and ARGS=... has more flags for the daemon
# make test         the tests
# make lint         ruff and mypy
# make docs         the manual's tables of fields and metrics, from the source
# make bench        speed and memory, as ratios; ARGS=lsf for one part
# make soak         100,000 jobs, with history, GPUs and restarts; ARGS=5000 for fewer
# make kills        200 times kill -9 at a random moment, while jobs come and go
# make fuzz         each parser for three minutes; ARGS="10 config" for one, for ten seconds
# make test-packages  the deb and the RPM in scratch roots, and their linters (needs root)
# make test-lab     every check on real Slurm and systemd, in a virtual machine (needs root);
#                   LAB="bookworm:v1 trixie:v2 forky:v2" for every Slurm
# make test-lab-short  only the main path there: install the deb, run a job, read its report
# make test-advice  run jobs there, follow their advice, and run them again
# make demo-jobs    record there, anew, the jobs that `make run` shows
# make install      the command, unit, config and logrotate rule; takes PREFIX, DESTDIR and PYTHON
# make uninstall    the reverse, but for files that were edited
# make dist         a bundle that installs with no network, for DIST_PYTHONS on DIST_ARCH
# make packages     a deb and an RPM of that bundle, and of the hub (needs dpkg-deb and rpmbuild)
# make lock         pin the newest dependencies in requirements.lock (needs uv)

ROOT ?= fake_sysfs/gpu-node
VENV ?= .venv
SOCKET ?= $(VENV)/agent.sock
LOG ?= $(VENV)/lines.jsonl
# Enterprise distributions keep an old python3, and a newer one under its own name.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python3.10; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && echo $$python && break; done)

PIP = $(VENV)/bin/python -m pip --quiet --disable-pip-version-check
INSTALL = $(PIP) install -c requirements.lock

DIST_ARCH ?= $(shell uname -m)
DIST_DIR ?= dist
VERSION = $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' agent/__init__.py)
BUNDLE = node-agent-$(VERSION)-$(DIST_ARCH)

LABS = test-lab test-lab-short test-advice demo-jobs

.PHONY: run test lint docs bench soak kills fuzz test-packages $(LABS) install uninstall dist packages lock clean
.DELETE_ON_ERROR:

run: $(VENV)/.installed-hub
	@exec $(VENV)/bin/python -m fake_sysfs.demo '$(ROOT)' '$(SOCKET)' '$(LOG)' $(ARGS)

test: $(VENV)/.installed-test
	$(VENV)/bin/pytest --numprocesses 4 $(ARGS)

lint: $(VENV)/.installed-lint
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

docs: $(VENV)/.installed-test
	@$(VENV)/bin/python -m tests.reference

bench soak kills: $(VENV)/.installed-test
	@$(VENV)/bin/python -m tests.$@ $(ARGS)

fuzz: $(VENV)/.installed-fuzz
	@$(VENV)/bin/python -m tests.fuzz $(ARGS)

test-packages: packages $(VENV)/.installed-test
	$(VENV)/bin/pytest --numprocesses 2 tests/packages/test_packages.py

test-lab: PART = whole
test-lab-short: PART = short
test-advice: PART = advice
demo-jobs: PART = record
$(LABS): DIST_ARCH = x86_64
$(LABS): packages $(VENV)/.installed-test
	PYTHON=$(VENV)/bin/python tests/lab/run $(PART) $(DIST_DIR)/node-agent_$(VERSION)-1_amd64.deb $(LAB)

install uninstall:
	@systemd/install.sh $@

dist:
	@rm -rf $(DIST_DIR)/$(BUNDLE)
	@PYTHON=$(PYTHON) DIST_ARCH=$(DIST_ARCH) packaging/environment.sh $(DIST_DIR)/$(BUNDLE)/environment
	@cp -R CHANGELOG.md README.md config docs packaging systemd $(DIST_DIR)/$(BUNDLE)
	@mv $(DIST_DIR)/$(BUNDLE)/systemd/install.sh $(DIST_DIR)/$(BUNDLE)
	@tar -czf $(DIST_DIR)/$(BUNDLE).tar.gz --owner 0 --group 0 -C $(DIST_DIR) $(BUNDLE)
	@rm -r $(DIST_DIR)/$(BUNDLE)
	@echo $(DIST_DIR)/$(BUNDLE).tar.gz

packages: dist
	@PYTHON=$(PYTHON) packaging/build.sh $(DIST_DIR)/$(BUNDLE).tar.gz $(DIST_DIR)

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
