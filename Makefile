PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
NODE_INSTALLED := node_modules/.package-lock.json
TIMED := tests/end_to_end/test_shipped_jobs.py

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

# The end-to-end tests often leave a core idle, and the others run in those gaps. Those that train
# against the clock run last, alone. Ray's workers would lower their own priority, and starve.
test: export RAY_worker_niceness = 0
test: $(INSTALLED)
	OMP_NUM_THREADS=1 nice -n 10 $(BIN)/pytest -q --ignore=tests/end_to_end & others=$$!; \
	$(BIN)/pytest -q --durations=10 tests/end_to_end --ignore=$(TIMED); status=$$?; \
	wait $$others && exit $$status
	$(BIN)/pytest -q $(TIMED)

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

lint: $(INSTALLED) $(NODE_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint
