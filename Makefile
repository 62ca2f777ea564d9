# Needs only Python 3.11 or later, and make. With an NVIDIA driver, the GPU packages are chosen.
PYTHON ?= python3
# CUDA 13 needs driver 580, and CUDA 12 driver 525.
DEVICE ?= $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | \
	awk -F. '$$1 + 0 >= 525 { extra = $$1 >= 580 ? "gpu" : "gpu-cuda12" } END { print extra ? extra : "cpu" }')
BIN := .venv/bin
READY := .venv/ready-$(DEVICE)
export ORT_DISABLE_TELEMETRY := 1

.PHONY: setup demo test test-integration test-notebooks test-slow test-windows test-gpu lint lab notebooks recordings benchmarks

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

# Many tests wait for other processes, so three at once suit even two cores.
test: setup
	$(BIN)/python -m pytest -q -n 3 --dist worksteal -m "not slow and not integration and not notebooks"

test-integration: setup
	$(BIN)/python -m pytest -q -n 3 --dist worksteal -m "integration and not slow"

# They measure for real, and their texts rely on the results, so each gets a core.
test-notebooks: setup
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m notebooks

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

# Runs the notebooks, and keeps their outputs. The exercises write files beside them, which are removed again.
NOTEBOOKS ?= notebooks/*.ipynb
notebooks: setup
	$(BIN)/jupyter nbconvert --execute --inplace --log-level=ERROR --ExecutePreprocessor.record_timing=False \
		--ExecutePreprocessor.store_widget_state=False $(NOTEBOOKS)
	$(BIN)/python tests/without_widgets.py $(NOTEBOOKS)
	rm -rf notebooks/report notebooks/decoder.cpp notebooks/server.py notebooks/on_the_gpu.py

recordings: setup
	$(BIN)/python data/record.py

# A missed target fails the whole, but only once the rest has been measured.
benchmarks: setup
	for script in speed.py log_speed.py real_models.py real_programs.py healthy_heaps.py forecast.py holders.py naming.py torch_step.py "accuracy.py --first-seed 42000 --cases 1000 --jobs 2"; do \
		$(BIN)/python benchmarks/$$script || missed=1; done; test -z "$$missed"
