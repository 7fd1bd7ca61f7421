seed: 3
preprocess: {size: 48}
search: {islands: 2, rounds: 2, generations: 4}
members:
  - {model: monai/ResNet, name: narrow, options: {block_inplanes: [4, 8, 8, 8]}, steps: 400, learning_rate: 0.01, heads: [svm]}
  - {model: monai/ResNet, name: wide, options: {block_inplanes: [6, 8, 12, 12]}, steps: 400, learning_rate: 0.01}
  - {model: lean/unet, options: {widths: [6, 8, 8, 8]}, steps: 200, learning_rate: 0.02, mirror: true}
  - {model: monai/UNet, options: {channels: [6, 12]}, steps: 200, learning_rate: 0.02}
