PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
NODE_INSTALLED := node_modules/.package-lock.json
WITH_RAY := tests/end_to_end tests/released

.PHONY: install demo test test-slow lint

install: $(INSTALLED)

# HNSWLIB_NO_NATIVE: pip's cache may carry the build to a machine with another processor.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	HNSWLIB_NO_NATIVE=1 $(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Only to check the page's script. Installing, serving and testing need no Node.
$(NODE_INSTALLED): package-lock.json
	npm ci --silent --ignore-scripts --no-audit

demo: $(INSTALLED)
	$(BIN)/tumorboard demo

# The tests that start Ray often leave a core idle, and the others run in those gaps.
# Ray's workers would lower their own priority, and lose the cores to the others.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 nice -n 19 $(BIN)/pytest -q $(addprefix --ignore=,$(WITH_RAY)) & others=$$!; \
	RAY_worker_niceness=0 $(BIN)/pytest -q --durations=10 $(WITH_RAY); status=$$?; \
	wait $$others && exit $$status

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

lint: $(INSTALLED) $(NODE_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint
