data: volumes
store: store-volumes
seed: 3
members:
- model: lean/unet
  name: unet
  task: segment
  options:
    widths:
    - 6
    - 6
    - 6
    - 6
  context: 1
  steps: 200
  batch_size: 2
  learning_rate: 0.02
  precision: bfloat16
  workers: 1
  fuzzy: false
  mirror: false
  heads: []
  inputs: []
  tune: {}
- model: monai/UNet
  name: unet-2
  task: segment
  options:
    channels:
    - 6
    - 8
  context: 1
  steps: 200
  batch_size: 2
  learning_rate: 0.02
  precision: bfloat16
  workers: 1
  fuzzy: false
  mirror: false
  heads: []
  inputs: []
  tune: {}
reading: {}
split:
  validation: 0.15
  test: 0.15
  file: split.csv
preprocess:
  size:
  - 24
  - 32
  - 24
  spacing:
  - 4.0
  - 4.0
  - 5.0
  grey: false
  steps: []
  texture:
    region: fuzzy_c_means
    distances:
    - 1
    - 2
    - 4
    angles:
    - 0.0
    - 45.0
    - 90.0
    - 135.0
    levels: 32
augment:
  rotation: 15.0
  shear: 5.0
  shift: 0.06
  zoom: 0.15
  intensity: 0.25
  diffusion: 0.0
search:
  islands: 2
  rounds: 2
  generations: 4
  population: 16
ensembles: []
scores: []
head_cases: 3000
folds: 1
last_fit: true
resume: true
checkpoint_every: 60s
show_cases: false
