"""One model and a plain loop on every core, with its rate decayed by the clock.

It needs no validation part, so it trains on that too. The time limit is for training alone.
"""

import math
import sys
import time
from pathlib import Path

import nibabel
import numpy as np
import pandas
import torch
from PIL import Image
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def read(path):
    """(channels, *shape)"""
    if ".nii" in path:
        return torch.from_numpy(nibabel.load(path).get_fdata(dtype=np.float32))[None]
    return torch.from_numpy(np.atleast_3d(np.array(Image.open(path), np.float32))).permute(2, 0, 1)


def resized(array, shape):
    mode = {"mode": "bilinear", "antialias": True} if len(shape) == 2 else {"mode": "trilinear"}
    return functional.interpolate(array[None], shape, **mode)[0]


def network_for(task, channels, outputs, dimensions):
    if task == "classify":
        import timm

        return timm.create_model("efficientnet_b0", True, in_chans=channels, num_classes=outputs)
    if dimensions == 2:
        import segmentation_models_pytorch as smp

        widths = (96, 64, 32, 16, 16)
        return smp.Unet(
            "tu-mobilenetv2_100", in_channels=channels, classes=outputs, decoder_channels=widths
        )
    from monai.networks.nets import UNet

    return UNet(3, channels, outputs, (16, 32, 64, 96), (2, 2, 2), num_res_units=2, norm="batch")


def warped(batch):
    count, dimensions = len(batch), batch.ndim - 2
    spin = (torch.rand(count, dimensions, dimensions).triu(1) * 2 - 1).triu(1) * math.radians(15)
    matrix = torch.matrix_exp(spin - spin.mT) * (0.87 + 0.26 * torch.rand(count, 1, 1))
    if dimensions == 2:
        matrix[:, 0] *= torch.randint(2, (count, 1)) * 2 - 1
    affine = torch.cat([matrix, 0.24 * (torch.rand(count, dimensions, 1) - 0.5)], 2).to(DEVICE)
    grid = functional.affine_grid(affine, batch.shape, align_corners=False)
    return functional.grid_sample(batch, grid, align_corners=False)


def main(cases, task, seconds, out):
    table = pandas.read_csv(cases, dtype=str, keep_default_na=False)
    train, test = table[table.split != "test"], table[table.split == "test"]
    dimensions = read(train.image.iloc[0]).ndim - 1
    shape = (40, 56, 40) if dimensions == 3 else (160, 160) if task == "classify" else (128, 128)

    def prepared(path):
        image = resized(read(path), shape)
        return (image - image.min()) / (image.std() + 1e-6)

    images = torch.stack([prepared(path) for path in train.image]).to(DEVICE)
    if task == "classify":
        classes, numbers = np.unique(train.label, return_inverse=True)
        targets = torch.from_numpy(numbers).to(DEVICE)
    else:
        masks = [read(path)[:1] for path in train["mask"]]
        classes = sorted({int(value) for mask in masks for value in mask.unique()} - {0})
        regions = (torch.cat([mask == value for value in classes]).float() for mask in masks)
        targets = torch.stack([resized(one, shape) for one in regions]).to(DEVICE)
    layout = torch.channels_last if dimensions == 2 else torch.channels_last_3d
    network = network_for(task, images.shape[1], len(classes), dimensions)
    network = network.to(DEVICE, memory_format=layout)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    rate, size = (1e-3 if task == "classify" else 2e-3), (16 if dimensions == 2 else 2)

    started = time.monotonic()
    while (done := (time.monotonic() - started) / float(seconds)) < 1:
        optimiser.param_groups[0]["lr"] = rate * min(done / 0.03, (1 - done) / 0.97)
        chosen = torch.randint(len(images), (size,))
        if task == "classify":
            logits = network(warped(images[chosen]).contiguous(memory_format=layout))
            loss = functional.cross_entropy(logits, targets[chosen], label_smoothing=0.05)
        else:
            both = warped(torch.cat([images[chosen], targets[chosen]], 1))
            batch, truth = both.split([images.shape[1], len(classes)], 1)
            logits = network(batch.contiguous(memory_format=layout))
            chances = logits.sigmoid()
            dice = (2 * (chances * truth).sum() + 1) / ((chances + truth).sum() + 1)
            loss = functional.binary_cross_entropy_with_logits(logits, truth) + 1 - dice
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    with torch.no_grad():
        outputs = [network.eval()(prepared(path)[None].to(DEVICE))[0].cpu() for path in test.image]
    if task == "classify":
        Path(out, "labels.txt").write_text("\n".join(classes[one.argmax()] for one in outputs))
        return
    Path(out, "masks").mkdir(exist_ok=True)
    for place, (path, logits) in enumerate(zip(test.image, outputs, strict=True)):
        chances = resized(logits.sigmoid(), read(path).shape[1:])
        mask = ((chances.argmax(0) + 1) * (chances.sum(0) > 0.5)).numpy().astype(np.uint8)
        if dimensions == 2:
            Image.fromarray(mask).save(f"{out}/masks/{place}.png")
        else:
            nibabel.Nifti1Image(mask, nibabel.load(path).affine).to_filename(
                f"{out}/masks/{place}.nii"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
