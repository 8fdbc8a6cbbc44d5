PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
MAIN_PATH := $(addprefix tests/cluster/test_,$(addsuffix .py,in_place new_pods steps schema))

.DEFAULT_GOAL := help
.PHONY: help install check unit test argocd oldest demo soak bench generate
.NOTPARALLEL:

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-9s %s\n", $$1, $$2 }'

# pip compiles what it copies, but not an editable install. Where Python may write no bytecode, every command and
# every subprocess of a test would compile it again.
install: $(INSTALLED) ## Fill .venv, and compile the source
	@$(BIN)/python -m compileall -q operator sandbox

check: install ## Check style, types and the layering of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: install ## Run the tests that need no cluster, no Triton and no download
	$(BIN)/pytest -m "not cluster and not triton and not download and not slow" --numprocesses=2

test: install ## Run every test but those on Argo CD, on a real cluster where one is needed
	$(BIN)/pytest -m "not shape and not argocd"
	$(BIN)/pytest -m shape --numprocesses=0

argocd: install ## Run the tests on a real Argo CD
	$(BIN)/pytest -m argocd --numprocesses=0

oldest: install ## Run the main path on Kubernetes 1.30, the oldest that is supported
	TRITON_TEST_KUBERNETES=1.30 $(BIN)/pytest $(MAIN_PATH)

demo: install ## Change a model under live traffic, on a real cluster
	$(BIN)/triton-sandbox demo

soak: install ## Mix changes and faults under load for 20 minutes; SOAK="--seed=2 --minutes=60" for others
	$(BIN)/python -m tests.soak $(SOAK)

bench: install ## Measure rollouts, downloads, memory, scaling, sleep, shadowing, fail-over, 1,000 resources, lint and tuning
	$(BIN)/python -m benchmarks.capacity
	$(BIN)/python -m benchmarks.rollout
	$(BIN)/python -m benchmarks.slowest_change
	$(BIN)/python -m benchmarks.fetch
	$(BIN)/python -m benchmarks.sharing
	$(BIN)/python -m benchmarks.agent_memory
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.sleep
	$(BIN)/python -m benchmarks.shadow
	$(BIN)/python -m benchmarks.failover
	$(BIN)/python -m benchmarks.lint
	$(BIN)/python -m benchmarks.tuning

generate: install ## Write the CRDs from the types
	$(BIN)/python -m triton_operator.api.crd

$(INSTALLED): pyproject.toml requirements/dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements/dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --editable .
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "$(PYTHON) is missing or older than 3.11. Name a newer one: make PYTHON=python3.12 $(MAKECMDGOALS)" >&2; \
		exit 1; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
		echo "$(PYTHON) cannot make virtual environments. On Debian and Ubuntu, run: sudo apt-get install python3-venv" >&2; \
		exit 1; }
	$(PYTHON) -m venv .venv
