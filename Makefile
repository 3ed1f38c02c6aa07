PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

# Without cached bytecode, each process that the tests and benchmarks start would compile torch again.
unexport PYTHONDONTWRITEBYTECODE
# A mirror of the model hub may ask for an endless timeout, which overflows in its HTTP client. A day does not.
export HF_HUB_ETAG_TIMEOUT := $(if $(HF_HUB_ETAG_TIMEOUT),86400,10)

.PHONY: demo test test-all lint kernels bench

demo: $(VENV)/.base
	$(BIN)/assay demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not gpu and not slow"
	$(BIN)/pytest -n 2 --dist worksteal -m "gpu and not slow" -p tests.simulated_gpu tests/engine tests/simulated_gpu

test-all: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not gpu"
	$(BIN)/pytest -n 2 --dist worksteal -m gpu -p tests.simulated_gpu tests/engine tests/simulated_gpu

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kernels: $(VENV)/.dev
	$(BIN)/cmake -B build -DPython3_EXECUTABLE=$(abspath $(BIN))/python
	$(BIN)/cmake --build build --parallel 2

bench: $(VENV)/.bench
	$(BIN)/python -m bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

# Three references for the tests come without their dependencies: an OpenCV that needs a display, and an old requests.
# MediaPipe's wheel is only downloaded, for the landmark network in it: the package would pin an old NumPy.
$(VENV)/.dev: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/pip install --no-compile -e ".[dev]"
	$(BIN)/pip install --no-deps clean-fid imagecorruptions-imaug torchattacks
	$(BIN)/pip download --no-deps --python-version 3.11 --platform manylinux_2_28_x86_64 -d $(VENV)/share/assay mediapipe==0.10.21
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/pip install -e ".[bench]"
	$(BIN)/pip install --no-deps tidecv
	touch $@
