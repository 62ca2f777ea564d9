# conda env create -f environment.yml, from this folder. With an NVIDIA GPU, use environment-gpu.yml instead.
name: leak-or-cache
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
      - onnxruntime
      - opencv-python-headless
      - MNN
      - nvidia-ml-py # the pynvml module
      - .
