#!/usr/bin/env -S tumorboard train
# EFDL: five fuzzy segmenters, of which a knowledge base picks one a scan. See docs/methods.md.
#   tumorboard train jobs/efdl.yaml --data DATA
task: segment
store: ~/tumorboard-stores/efdl
time_limit: 1h

members:
  - {name: unet, model: smp/Unet, encoder: tu-mobilenetv2_100, fuzzy: true}
  - {name: unet++, model: smp/UnetPlusPlus, encoder: tu-mobilenetv2_100, fuzzy: true}
  - {name: unet3+, model: tumorboard/unet3plus, encoder: tu-mobilenetv2_100, fuzzy: true}
  - {name: transformer, model: tumorboard/transformer, encoder: tu-mobilenetv2_100, fuzzy: true}
  - {name: nas-unet, model: tumorboard/nas_unet, fuzzy: true}

# The first is served. Its settings are k and lambda of the paper's equation 11.
ensembles:
  - {rule: select, neighbours: 5, distance_weight: 0.1}
  - {rule: mean}

scores: [iou_over_half, iou_over_half_without_empty]
