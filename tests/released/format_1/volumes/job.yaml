seed: 3
last_fit: true
preprocess: {size: [24, 32, 24]}
search: {islands: 2, rounds: 2, generations: 4}
members:
  - {model: lean/unet, options: {widths: [6, 6, 6, 6]}, steps: 200, learning_rate: 0.02}
  - {model: monai/UNet, options: {channels: [6, 8]}, steps: 200, learning_rate: 0.02}
