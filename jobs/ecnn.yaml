#!/usr/bin/env -S tumorboard train
# ECNN: CNNs on the texture features that a bee colony selects. See docs/methods.md.
#   tumorboard train jobs/ecnn.yaml --data DATA
task: classify
store: ~/tumorboard-stores/ecnn

preprocess:
  size: 160
  grey: true
  steps: [median, skull_strip, clahe]
  texture: {region: fuzzy_c_means, distances: [1, 2, 4], angles: [0, 45, 90, 135]}

members:
  - {name: cnn-3, model: head/cnn, inputs: [texture], select: bee_colony, options: {kernel: 3}}
  - {name: cnn-5, model: head/cnn, inputs: [texture], select: bee_colony, options: {kernel: 5}}
  - {name: cnn-7, model: head/cnn, inputs: [texture], select: bee_colony, options: {kernel: 7}}
  - {name: knn, model: head/knn, inputs: [texture], select: bee_colony}
  - {name: svm, model: head/svm, inputs: [texture], select: bee_colony}

ensembles:
  - {name: sum rule, rule: mean, members: [cnn-3, cnn-5, cnn-7]}

scores: [sensitivity, specificity]
