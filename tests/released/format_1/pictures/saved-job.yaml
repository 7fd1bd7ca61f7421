data: pictures
store: store-pictures
seed: 3
members:
- model: monai/ResNet
  name: narrow
  task: classify
  options:
    block_inplanes:
    - 4
    - 8
    - 8
    - 8
  context: 1
  steps: 400
  batch_size: 16
  learning_rate: 0.01
  precision: bfloat16
  workers: 1
  fuzzy: false
  mirror: false
  heads: []
  inputs: []
  tune: {}
- model: monai/ResNet
  name: wide
  task: classify
  options:
    block_inplanes:
    - 6
    - 8
    - 12
    - 12
  context: 1
  steps: 400
  batch_size: 16
  learning_rate: 0.01
  precision: bfloat16
  workers: 1
  fuzzy: false
  mirror: false
  heads: []
  inputs: []
  tune: {}
- model: head/svm
  name: narrow.svm
  task: classify
  options: {}
  context: 1
  steps: 1
  batch_size: 2
  learning_rate: 1.0
  precision: float32
  workers: 1
  fuzzy: false
  mirror: false
  heads: []
  inputs:
  - narrow
  tune: {}
- model: lean/unet
  name: unet
  task: segment
  options:
    widths:
    - 6
    - 8
    - 8
    - 8
  context: 1
  steps: 200
  batch_size: 16
  learning_rate: 0.02
  precision: bfloat16
  workers: 1
  fuzzy: false
  mirror: true
  heads: []
  inputs: []
  tune: {}
- model: monai/UNet
  name: unet-2
  task: segment
  options:
    channels:
    - 6
    - 12
  context: 1
  steps: 200
  batch_size: 16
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
  - 48
  - 48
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
last_fit: false
resume: true
checkpoint_every: 60s
show_cases: false
