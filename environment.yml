# In this folder: micromamba create -f environment.yml (or conda env create)
name: densekit
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .
