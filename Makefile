PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test setup bench record notebooks lock

# Loopback only, and Jupyter's token stays on. Root is usual in containers.
lab: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter lab --ip=127.0.0.1 --allow-root --ServerApp.root_dir=. \
		--LabApp.default_url=/lab/tree/notebooks/01-start-here.ipynb $(ARGS)

test:
	@$(PYTHON) scripts/bootstrap.py --browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadscope --nbval notebooks tests

setup:
	@$(PYTHON) scripts/bootstrap.py

# Ratios against the speed targets. ONLY=word picks some.
bench: setup
	$(BIN)/python -m pip install --quiet --no-deps -r tests/benchmarks/requirements.lock
	$(BIN)/python -m tests.benchmarks $(ONLY)

# Remake data/, and the first notebook's table from it. ONLY=word picks some files.
record: setup
	$(BIN)/python scripts/record.py $(ONLY)
	$(BIN)/python scripts/answers.py

# Run the notebooks and save their outputs. ONLY=word picks some.
notebooks: setup
	$(BIN)/python scripts/run_notebooks.py $(ONLY)

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group build pyproject.toml --output-file requirements.lock
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group bench --constraint requirements.lock --output-file tests/benchmarks/requirements.lock
