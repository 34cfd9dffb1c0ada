PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# PyTorch has an environment of its own, so that `make test` shows that nothing else needs it.
GPU_VENV := $(VENV)/gpu
# aeon would hold scikit-learn back by a release.
MEDIA_VENV := $(VENV)/media

.PHONY: demo test test-compat test-gpu test-pretrained clean bench bench-accuracy bench-audit bench-cli bench-cluster \
	bench-application bench-family bench-gpu bench-media bench-reasons bench-scale bench-startup bench-updates

demo: $(VENV)/has-base
	$(BIN)/nearkin demo

test: $(VENV)/has-dev $(VENV)/has-smote
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q --numprocesses auto --dist loadfile

test-compat: $(VENV)/has-dev
	SKLEARN_RUN_FLOAT32_TESTS=1 $(BIN)/pytest -q -c tests/compat/pytest.ini $(ARGS)

test-gpu: $(GPU_VENV)/has-gpu
	$(GPU_VENV)/bin/pytest -q --numprocesses auto --maxprocesses 4 tests/gpu

test-pretrained: $(GPU_VENV)/has-pretrained
	$(GPU_VENV)/bin/pytest -q tests/pretrained

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-accuracy: $(VENV)/has-bench $(VENV)/has-islp-data
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

bench-cli: $(VENV)/has-bench
	$(BIN)/python -m benchmarks.cli $(ARGS)

bench-cluster: $(VENV)/has-dask
	$(BIN)/python -m benchmarks.cluster $(ARGS)

bench-application bench-audit bench-family bench-reasons bench-scale bench-startup \
bench-updates: bench-%: $(VENV)/has-bench
	$(BIN)/python -m benchmarks.$* $(ARGS)

bench-gpu: $(GPU_VENV)/has-gpu
	$(GPU_VENV)/bin/python -m benchmarks.gpu $(ARGS)

bench-media: $(MEDIA_VENV)/has-peers
	$(MEDIA_VENV)/bin/python -m benchmarks.media $(ARGS)

clean:
	rm -rf $(VENV) .mypy_cache .pytest_cache .ruff_cache .import_linter_cache .hypothesis

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# Only one of its tables is read, and its dependencies include PyTorch.
$(VENV)/has-islp-data: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps ISLP
	touch $@

# Its dependencies would hold scikit-learn back by a release.
$(VENV)/has-smote: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps imbalanced-learn sklearn-compat
	touch $@

$(GPU_VENV)/has-gpu: pyproject.toml
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/pip install --quiet --no-compile --editable ".[gpu]" pytest pytest-xdist
	touch $@

$(GPU_VENV)/has-pretrained: $(GPU_VENV)/has-gpu
	$(GPU_VENV)/bin/pip install --quiet --no-compile --editable ".[media,pretrained]"
	touch $@

$(MEDIA_VENV)/has-peers: pyproject.toml
	$(PYTHON) -m venv $(MEDIA_VENV)
	$(MEDIA_VENV)/bin/pip install --quiet --no-compile --editable ".[media,pretrained]" aeon librosa scikit-image
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
