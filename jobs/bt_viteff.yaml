#!/usr/bin/env -S tumorboard train
# BT-ViTEff: a vision transformer and a CNN, weighed by a genetic algorithm. See docs/methods.md.
#   tumorboard train jobs/bt_viteff.yaml --data DATA
task: classify
store: ~/tumorboard-stores/bt-viteff
time_limit: 1h

preprocess: {size: 224}
augment: {rotation: 15, shear: 10, shift: 0.1, zoom: 0.15, intensity: 0, flip: false}

members:
  - {name: vit, model: timm/vit_base_patch16_224, learning_rate: 5e-5}
  - {name: effnet, model: timm/tf_efficientnetv2_m, learning_rate: 5e-4}
  - {name: inception, model: timm/inception_resnet_v2, learning_rate: 5e-4}
  - {name: mobilenet, model: timm/mobilenetv2_100}
  - {name: joined-effnet, model: head/linear, inputs: [vit, effnet]}
  - {name: joined-inception, model: head/linear, inputs: [vit, inception]}
  - {name: joined-mobilenet, model: head/linear, inputs: [vit, mobilenet]}
head_cases: 600

# Accuracy is the fitness.
search: {loss: error}

# The first is served.
ensembles:
  - {rule: genetic, members: [vit, effnet]}
  - {rule: mean, members: [vit, effnet]}
  - {rule: fixed, members: [vit, effnet], weights: [0.8, 0.2]}
  - {rule: fixed, members: [vit, effnet], weights: [0.2, 0.8]}
  - {rule: genetic, members: [vit, inception]}
  - {rule: mean, members: [vit, inception]}
  - {rule: fixed, members: [vit, inception], weights: [0.8, 0.2]}
  - {rule: fixed, members: [vit, inception], weights: [0.2, 0.8]}
  - {rule: genetic, members: [vit, mobilenet]}
  - {rule: mean, members: [vit, mobilenet]}
  - {rule: fixed, members: [vit, mobilenet], weights: [0.8, 0.2]}
  - {rule: fixed, members: [vit, mobilenet], weights: [0.2, 0.8]}

scores: [top_3_accuracy, macro_f1]
