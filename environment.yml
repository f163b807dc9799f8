# For Binder, and for conda users: conda env create -f environment.yml
name: rlnb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - cloudpickle
  - cryptography
  - distributed
  - gymnasium
  - ipywidgets
  - joblib
  - jupyterlab
  - matplotlib-base
  - msgspec
  - numpy
  - optuna
  - pandas
  - pillow
  - psutil
  - pygame
  - safetensors
  - scipy
  - threadpoolctl
  - tqdm
  - pip
  - pip:
      - -e .
