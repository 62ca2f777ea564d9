# For a machine with an NVIDIA GPU: conda env create -f environment-gpu.yml. It has not yet been built on one.
# This brings CUDA 13, which needs driver 580. For an older driver, take the three packages of `gpu-cuda12` in pyproject.toml.
name: leak-or-cache-gpu
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - c-compiler # builds the ledger
  - jupyterlab
  - ipywidgets
  - matplotlib-base
  - numpy
  - pandas
  - psutil>=7.2
  - pip
  # The runtimes come from their makers' own wheels, which are what bug reports are about.
  - pip:
      - openvino
      - onnxruntime-gpu[cuda,cudnn] # never beside onnxruntime: they overwrite each other
      - tensorrt<12
      - cuda-bindings
      - opencv-python-headless
      - MNN
      - nvidia-ml-py # the pynvml module
      - .
