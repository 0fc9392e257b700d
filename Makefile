PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
IAM_SIMULATOR := testing/iam_simulator/node_modules/.package-lock.json

# Without bytecode, each process that imports the CDK or moto compiles them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: drill test test-slow test-all verify lint bench soak install docs pins

drill: $(INSTALLED)  ## Rehearse an outage, with no AWS account
	@$(BIN)/gpu-backstop drill

test: install $(IAM_SIMULATOR)  ## Run the tests, but for the slowest
	$(BIN)/pytest -n auto --dist loadgroup -m "not slow"

test-slow: install $(IAM_SIMULATOR)  ## Run the slowest
	$(BIN)/pytest -n auto --dist loadgroup -m slow

test-all: install $(IAM_SIMULATOR)  ## Run them all
	$(BIN)/pytest -n auto --dist loadgroup

verify: $(INSTALLED)  ## Run the arm64 zip under qemu, and a removal beside Kubernetes' own controllers
	$(BIN)/pytest -v tests/verify

lint: $(INSTALLED)  ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install  ## Measure docs/performance.md; with TRACE=fault_trace.json, docs/replay.md too
	$(BIN)/python -m benchmarks $(if $(TRACE),--trace "$(TRACE)")

soak: $(INSTALLED)  ## Hunt for a wrong removal in 20,000 random histories
	$(BIN)/python -m benchmarks.soak

install: $(INSTALLED) node_modules/.package-lock.json  ## Set up .venv and the pinned CDK CLI

node_modules/.package-lock.json $(IAM_SIMULATOR): %node_modules/.package-lock.json: %package-lock.json
	npm ci --silent --prefix $(<D)

$(INSTALLED): requirements-dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpu-backstop needs Python 3.11 or newer")'
	@command -v node >/dev/null || { echo "gpu-backstop needs Node 22 or newer, for the CDK"; exit 1; }
	@echo "Setting up .venv (once)" >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@test -x $(BIN)/uv || $(BIN)/pip install --quiet uv
	@$(BIN)/uv pip install --quiet --python .venv --require-hashes -r requirements-dev.txt
	@$(BIN)/uv pip install --quiet --python .venv --no-deps --no-build-isolation --editable .
	@touch $@

docs: $(INSTALLED)  ## Rewrite the manual's generated tables, and the schema
	$(BIN)/python docs/generate.py

pins:  ## Pin the dependencies again, after a change to pyproject.toml
	$(BIN)/uv pip compile --quiet pyproject.toml --extra drill --group dev --universal --python-version 3.11 \
		--generate-hashes --no-header --no-annotate -o requirements-dev.txt
	$(BIN)/uv pip compile --quiet lambdas/gpu_backstop/requirements.in -c requirements-dev.txt --universal \
		--python-version 3.11 --generate-hashes --no-header --no-annotate -o lambdas/gpu_backstop/requirements.txt
	$(BIN)/uv pip compile --quiet tests/verify/arm64/requirements.in -c requirements-dev.txt --universal \
		--python-version 3.11 --generate-hashes --no-header --no-annotate -o tests/verify/arm64/requirements.txt
