# From the checkout: conda env create -f environment.yml && conda activate keylab
name: keylab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - redis-server>=7.0
  - fakeredis>=2.34
  - greenlet>=3.1
  - hiredis>=3.2
  - ijson>=3.3
  - ipywidgets>=8.1
  - lupa>=2.1
  - matplotlib-base>=3.9
  - msgpack-python>=1.1
  - msgspec>=0.19
  - numpy>=1.26
  - pandas>=2.2
  - psutil>=6.0
  - pyarrow>=17
  - pygments>=2.18
  - python-dateutil>=2.9
  - redis-py>=7.4
  - tqdm>=4.66
  - zstandard>=0.23
  - jupyterlab>=4.3
  - hatchling>=1.27
  - hypothesis>=6.120
  - mypy>=1.14
  - nbclient>=0.10
  - nbval>=0.11
  - pytest>=8.3
  - pytest-xdist>=3.6
  - pyyaml>=6.0
  - ruff>=0.9
  - pip
  - pip:
      - rdb-py>=0.4
      - --editable .
