PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test-quick test test-all lint docs gpu-check

demo: .venv/installed
	$(BIN)/raytrain demo

test-quick: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not slow and not heavy" --numprocesses logical --maxprocesses 8 --dist loadfile

test: test-quick
	$(BIN)/pytest -m "not slow and heavy"

test-all: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m raytrain.config.reference > docs/settings.md

# Runs on the machine's own Python, which needs only torch, torchvision, timm, pandas and pytest.
gpu-check:
	python3 -c "import sys, torch; print(torch.cuda.get_device_name()) if torch.cuda.is_available() else sys.exit('PyTorch sees no GPU.')"
	python3 -m pytest --quiet --noconftest tests/gpu
	python3 -m benchmarks.throughput
	python3 -m benchmarks.gpu_levers

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml cluster/pins.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint cluster/pins.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml cluster/pins.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint cluster/pins.txt --editable ".[dev]"
	touch $@ .venv/installed
