BIN := .venv/bin
# Four processes fill two cores, since many tests wait for leases and other processes.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist loadgroup --no-loadscope-reorder

# Spark starts its Python workers from PATH, and they must find rowq.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: help setup lint test quick demo bench chaos versions
.NOTPARALLEL:

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile

setup: ## Find or install Java, the database servers and the Python packages
	@scripts/setup-java
	@scripts/setup-servers
	@scripts/setup-venv dev

lint: setup ## Check style, types and imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint ## Run every check, and every test; ARGS="--databases all" for the whole matrix
	$(PYTEST) $(ARGS)

quick: setup ## Run the quick tests on SQLite and PostgreSQL
	$(PYTEST) -m "not slow and not spark" --databases sqlite,postgresql $(ARGS)

demo: ## Run the pipeline on SQLite and local Spark; FILE=path takes your own file
	@scripts/setup-java
	@scripts/setup-venv demo
	@$(BIN)/python examples/demo.py $(if $(FILE),"$(FILE)")

bench: setup ## Measure throughput; ARGS=--help lists the options
	$(BIN)/python -m bench $(ARGS)

chaos: setup ## Run under injected faults; ARGS=--help lists the options
	$(BIN)/python -m tests.chaos $(ARGS)

versions: ## Run the core tests on the oldest and the newest Python, libraries and servers
	scripts/versions oldest $(ARGS)
	scripts/versions newest $(ARGS)
