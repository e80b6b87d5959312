PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -q -p no:cacheprovider $(if $(FULL),--full)
# The tests are written against this release. The demo and the benchmarks work from 2.10.
TORCH := torch==2.13.0
CUDA_MAJOR = $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Za-z ]* Version: *\(1[23]\).*/\1/p')

# Read from the command line only: some shells export a PROMPT of their own.
PROMPT :=
FULL :=
# Compiling every installed module takes longer than the install, so each is compiled on first use.
# Beside CUDA 12, the demo's packages and the tests' replace each other.
INSTALL = $(if $(filter 12,$(CUDA_MAJOR)),rm -f $(VENV)/*.stamp;) \
	$(BIN)/python -m pip install --quiet --no-compile $(TORCH) --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-full lint generate gpu-check
.PHONY: test-cpu test-cpu-ops test-cpu-rest test-sim test-sim-ops test-sim-rest

demo: $(VENV)/demo.stamp
	$(BIN)/python examples/generate.py $(if $(PROMPT),"$$PROMPT") $(if $(MODEL),--model "$$MODEL") \
		$(if $(DTYPE),--dtype $(DTYPE)) $(if $(DEVICE),--device $(DEVICE)) \
		$(if $(QUANTIZE),--quantize $(QUANTIZE))

# A process can load only one CUDA driver, so the CPU and the simulator run side by side.
test: $(VENV)/test.stamp
	$(MAKE) --jobs=5 --keep-going --output-sync=target --no-print-directory lint test-cpu test-sim

# With the wide sweeps and the large model.
test-full:
	$(MAKE) --no-print-directory test FULL=1

lint: $(VENV)/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python tools/generate_wrappers.py --check
	$(BIN)/python tools/generate_reference.py --check

# Each comes in two halves, so that no core idles while one long run ends.
test-cpu: test-cpu-ops test-cpu-rest
test-sim: test-sim-ops test-sim-rest

test-cpu-ops test-sim-ops: test-%-ops: $(VENV)/test.stamp
	$(PYTEST) --device=$* tests/ops

test-cpu-rest test-sim-rest: test-%-rest: $(VENV)/test.stamp
	$(PYTEST) --device=$* --ignore=tests/ops

generate: $(VENV)/test.stamp
	$(BIN)/python tools/generate_wrappers.py
	$(BIN)/python tools/generate_reference.py
	$(BIN)/python tools/exchange_table.py

# Uses the Python at hand and no network. See docs/hardware.md.
gpu-check:
	$(PYTHON) tools/gpu_check.py $(if $(WHEELS),--wheels "$(WHEELS)") $(if $(STAGE),--stage $(STAGE)) \
		$(if $(REHEARSE),--rehearse)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# PyPI's builds of later releases need CUDA 13.
$(VENV)/demo.stamp: TORCH := $(if $(filter 12,$(CUDA_MAJOR)),torch==2.10.0,$(TORCH))
$(VENV)/demo.stamp: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[demo$(CUDA_MAJOR:%=,cu%)]'
	touch $@

$(VENV)/test.stamp: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[test]'
	touch $@
