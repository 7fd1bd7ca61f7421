#!/usr/bin/env -S tumorboard train
# Dilated PDCNN: two convolutional paths, and four classifiers on their features.
# See docs/methods.md.
#   tumorboard train jobs/dilated_pdcnn.yaml --data DATA
task: classify
store: ~/tumorboard-stores/dilated-pdcnn

preprocess: {size: 32, grey: true, crop: false}
augment: {diffusion: 0.5, rotation: 0, shear: 0, shift: 0, zoom: 0, intensity: 0, flip: false}

members:
  - name: pdcnn
    model: tumorboard/pdcnn
    epochs: 50
    batch_size: 32
    learning_rate: 1e-4
    heads: [svm, knn, naive_bayes, tree]
    # The paper's choice, the three that it compares it with, and no dilation.
    tune:
      options:
        - {local_dilations: [4, 2, 1], global_dilations: [2, 1, 1]}
        - {local_dilations: [8, 4, 2], global_dilations: [4, 2, 1]}
        - {local_dilations: [4, 2, 1], global_dilations: [4, 2, 1]}
        - {local_dilations: [2, 2, 2], global_dilations: [1, 1, 1]}
        - {local_dilations: [1, 1, 1], global_dilations: [1, 1, 1]}

ensembles:
  - {name: average ensemble, rule: mean}

scores: [kappa]
