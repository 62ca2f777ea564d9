# Needs only Python 3.11 or later, and make. With an NVIDIA driver, the GPU packages are chosen.
PYTHON ?= python3
# CUDA 13 needs driver 580, and CUDA 12 driver 525.
DEVICE ?= $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | \
	awk -F. '$$1 + 0 >= 525 { extra = $$1 >= 580 ? "gpu" : "gpu-cuda12" } END { print extra ? extra : "cpu" }')
BIN := .venv/bin
READY := .venv/ready-$(DEVICE)
export ORT_DISABLE_TELEMETRY := 1

.PHONY: setup demo test test-integration test-slow test-windows test-gpu lint lab notebooks benchmarks

setup: $(READY)

# Built anew for the other device, because the two ONNX Runtime packages overwrite each other.
$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	test -e $@ || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[$(DEVICE),opencv,mnn,lab,dask,dev]"
	$(BIN)/python -m compileall -q kit
	touch $@

demo: setup
	$(BIN)/python -m kit run demo:convnet --out out/demo.recording --plot out/demo.png --force

# Most tests wait for a time budget to pass, so three at once suit even two cores.
test: setup
	$(BIN)/python -m pytest -q -n 3 --dist worksteal -m "not slow and not integration"

test-integration: setup
	$(BIN)/python -m pytest -q -n 3 --dist worksteal -m "integration and not slow"

test-slow: setup
	$(BIN)/python -m pytest -q -n 3 --dist worksteal -m slow

test-windows: setup
	tests/windows/run

# In the environment of PYTHON as it is, with no index. It runs the runtimes that are there.
test-gpu:
	TEST_GPU=out/gpu $(PYTHON) -m pytest -p no:cacheprovider --noconftest tests/test_gpu_hardware.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# In a notebook that it does not trust, Jupyter draws no widget after a reload of the page.
lab: setup
	$(BIN)/jupyter trust notebooks/01_investigate.ipynb
	$(BIN)/jupyter lab --ip=127.0.0.1 --ServerApp.root_dir=. --LabApp.news_url=None \
		--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate \
		$(if $(filter 0,$(shell id -u)),--allow-root) notebooks/01_investigate.ipynb

# Measures what data/recordings lacks, then runs again from there, as a reader's copy will. To measure a notebook
# afresh, delete its folder there first.
NOTEBOOKS ?= notebooks/*.ipynb
EXECUTE = $(BIN)/jupyter nbconvert --execute --inplace --log-level=ERROR \
	--ExecutePreprocessor.record_timing=False --ExecutePreprocessor.store_widget_state=False
notebooks: setup
	LEAK_OR_CACHE_RESTOCK=1 $(EXECUTE) $(NOTEBOOKS)
	$(EXECUTE) $(NOTEBOOKS)
	$(BIN)/python notebooks/without_widgets.py $(NOTEBOOKS)

# A missed target fails the whole, but only once the rest has been measured.
benchmarks: setup
	for script in speed.py log_speed.py real_models.py real_programs.py healthy_heaps.py forecast.py holders.py naming.py torch_step.py "accuracy.py --first-seed 41000 --cases 1000 --jobs 2"; do \
		$(BIN)/python benchmarks/$$script || missed=1; done; test -z "$$missed"
