PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test setup bench record notebooks lock

# Loopback only, and Jupyter's token stays on. Root is usual in containers.
lab: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter lab --ip=127.0.0.1 --allow-root --ServerApp.root_dir=. \
		--LabApp.default_url=/lab/tree/notebooks/01-start-here.ipynb $(ARGS)

# Three workers keep two cores busy, since tests also wait for timers and servers.
test:
	@$(PYTHON) scripts/bootstrap.py --browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 3 --dist loadscope --no-loadscope-reorder --nbval notebooks tests

setup:
	@$(PYTHON) scripts/bootstrap.py

# Measure the speed targets. ONLY=word runs those whose name contains that word.
bench: setup
	$(BIN)/python -m pip install --quiet --no-deps -r tests/benchmarks/requirements.lock
	$(BIN)/python -m tests.benchmarks $(ONLY)

# Make data/ again, and the first notebook's table from it. ONLY=word picks files by name.
record: setup
	$(BIN)/python scripts/record.py $(ONLY)
	$(BIN)/python scripts/answers.py

# Run the notebooks and save their outputs. ONLY=word picks notebooks by name.
notebooks: setup
	$(BIN)/python scripts/run_notebooks.py $(ONLY)

# Update the lock files. This needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group build pyproject.toml --output-file requirements.lock
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group bench --constraint requirements.lock --output-file tests/benchmarks/requirements.lock
