# Each target sets up the environment that it needs.

PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := .venv/ready
# A directory with manifest.csv, for `benchmark` and `built-in`. docs/training.md describes the manifest.
CORPUS ?= ../shared/corpus
# Further training models for `built-in`, in the same layout.
EXTRA_CORPUS ?= ../shared/corpus-extra
# The bpy releases that `test-slow` runs the add-on in, each in an environment without Canon.
BLENDERS ?= 4.2 4.5 5.0 5.3
# Runs outside the checkout, because there pyenv's python3 fails unless the version in .python-version is installed.
SETUP_ENVIRONMENT := cd / && $(PYTHON) "$(CURDIR)/tools/setup_environment.py"

.PHONY: demo setup lint test test-slow addon benchmark built-in lock

demo: $(READY)
	$(BIN)/canon demo --out demo

setup: $(READY)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: $(READY) $(BLENDERS:%=.blenders/%/ready)
	FUZZ_ROUNDS=1000 CANON_TEST_WHEELS="$(BLENDERS:%=.blenders/%/$(notdir $(BIN))/python)" \
		$(BIN)/pytest tests/slow tests/addon/test_wheels.py tests/formats/test_malformed_files.py $(ARGS)

# One zip for each platform, and the wheel, in dist. ARGS="--platform linux-x64 --python 3.13" builds less.
addon:
	cd / && $(PYTHON) "$(CURDIR)/tools/build_addon.py" "$(CURDIR)/dist" $(ARGS)

# The speed and memory benchmarks. `python -m benchmarks --help` lists all of them.
benchmark: $(READY)
	$(BIN)/python -m benchmarks interfaces
	$(BIN)/python -m benchmarks batch-run
	$(BIN)/python -m benchmarks addon-latency $(CORPUS)

built-in: $(READY)
	$(BIN)/python -m canon_core.training.encoder tune $(CORPUS) $(EXTRA_CORPUS) build/checkpoint.safetensors $(ARGS)
	$(BIN)/python -m canon_core.training.encoder finish $(CORPUS) $(EXTRA_CORPUS) build/checkpoint.safetensors

# Updates requirements.lock after a change to pyproject.toml. ARGS=--upgrade takes the latest release of each library.
lock: $(READY)
	$(BIN)/uv pip compile --quiet --universal --all-extras --python-version $$(cat .python-version) \
		--custom-compile-command "make lock" --output-file requirements.lock $(ARGS) pyproject.toml

$(READY): pyproject.toml requirements.lock .python-version
	$(SETUP_ENVIRONMENT) .venv
	touch $@

.blenders/%/ready: | $(READY)
	$(SETUP_ENVIRONMENT) $(@D) --bpy $*
	touch $@
