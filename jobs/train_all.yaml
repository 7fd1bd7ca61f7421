#!/usr/bin/env -S tumorboard train
# Trains every task that the data has labels for. This file is also a command, so all of these work:
#   tumorboard train jobs/train_all.yaml --data DATA
#   ray job submit jobs/train_all.yaml
#   ray job submit -- jobs/train_all.yaml --data DATA
# docs/jobs.md lists the keys.

# A folder, a table or a zip. "phantoms" draws a small synthetic set.
data: phantoms

# Not a relative path: Ray deletes the working folder of a job sent with --working-dir.
store: ~/tumorboard-store

# The default is 15m, and 2m for phantoms.
# time_limit: 1h

# With no members, they are chosen for the data and the hardware.
# members:
#   - timm/efficientnet_b0
#   - {model: smp/Unet, encoder: tu-resnet18}
#   - monai/SegResNet
