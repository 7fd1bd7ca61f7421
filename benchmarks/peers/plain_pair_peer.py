"""The plain recipe for tumour volumes: a 3D U-Net and a slice U-Net, each on a core of its own.

    python plain_pair_peer.py CASES.json SECONDS OUT

CASES.json has `train` and `test`, each a list of {"images": [four files], "mask": file}, with BraTS
2018's labels. A test case has no mask. SECONDS is for training alone.
"""

import json
import math
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import nibabel
import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

REGIONS = ((1, 2, 4), (1, 4), (4,))
MILLIMETRES = {"volume": 2.0, "slice": 1.5}
SIDES = {"volume": 64, "slice": 128}


def resized(array, shape):
    return functional.interpolate(array[None], tuple(shape), mode="trilinear")[0]


def read(case, kind):
    """The image, then any regions, as (channels, *shape); and the brain's box on the scan."""
    images = np.stack([nibabel.load(file).get_fdata(dtype=np.float32) for file in case["images"]])
    brain = images.any(0)
    box = ndimage.find_objects(brain.astype(np.int8))[0]
    planes = [(one - one[brain].mean()) / one[brain].std() * brain for one in images]
    if "mask" in case:
        labels = np.asarray(nibabel.load(case["mask"]).dataobj)
        planes += [np.isin(labels, values) for values in REGIONS]
    stacked = torch.from_numpy(np.stack([one[box] for one in planes], dtype=np.float32))
    shape = [round(side / MILLIMETRES[kind]) for side in stacked.shape[1:]]
    padded = [max(SIDES[kind], 32 * math.ceil(side / 32)) for side in shape]
    if kind == "slice":
        padded[2] = shape[2]
    ends = [(0, large - small) for small, large in zip(shape, padded, strict=True)]
    return functional.pad(resized(stacked, shape), sum(ends[::-1], ())), shape, box


def network_for(kind):
    if kind == "volume":
        from monai.networks.nets import UNet

        network = UNet(3, 4, 3, (16, 32, 64, 128), (2, 2, 2), num_res_units=2)
        return network.to(memory_format=torch.channels_last_3d)
    import segmentation_models_pytorch as smp

    widths = (96, 64, 32, 16, 16)
    network = smp.Unet("tu-mobilenetv2_100", in_channels=4, classes=3, decoder_channels=widths)
    return network.to(memory_format=torch.channels_last)


def draw(cases, tumours, kind, random):
    number = random.integers(len(cases))
    case, side = cases[number], SIDES[kind]
    shape = np.array(case.shape[1:])
    near = random.random() < 0.75
    centre = random.choice(tumours[number]) + random.integers(-6, 7, 3) if near else None
    centre = random.integers(shape) if centre is None else centre.clip(0, shape - 1)
    x, y, z = (centre - side // 2).clip(0, (shape - side).clip(0))
    last = slice(z, z + side) if kind == "volume" else centre[2]
    patch = case[:, x : x + side, y : y + side, last]
    return patch.flip([axis for axis in range(1, patch.ndim) if random.random() < 0.5])


def turned_and_zoomed(batch):
    angles, zooms = (torch.rand(len(batch)) - 0.5) * 0.7, 0.85 + 0.3 * torch.rand(len(batch))
    cos, sin, none = angles.cos() * zooms, angles.sin() * zooms, torch.zeros(len(batch))
    affine = torch.stack([cos, -sin, none, sin, cos, none], 1).reshape(-1, 2, 3)
    grid = functional.affine_grid(affine, batch.shape, align_corners=False)
    return functional.grid_sample(batch, grid, align_corners=False)


def train_and_predict(kind, table, seconds):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    cases = [read(case, kind)[0] for case in table["train"]]
    tumours = [np.argwhere(case[4].numpy() > 0.5) for case in cases]
    network, random = network_for(kind), np.random.default_rng(0)
    optimiser = torch.optim.AdamW(network.parameters())
    layout = torch.channels_last_3d if kind == "volume" else torch.channels_last
    started = time.monotonic()
    while (done := (time.monotonic() - started) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 3e-3 * (1 - done)
        size = 2 if kind == "volume" else 16
        batch = torch.stack([draw(cases, tumours, kind, random) for _ in range(size)])
        images, truth = (batch if kind == "volume" else turned_and_zoomed(batch)).split([4, 3], 1)
        gain, offset = 0.3 * (torch.rand(2, size, 4, *[1] * (images.ndim - 2)) - 0.5)
        with torch.autocast("cpu", torch.bfloat16):
            logits = network((images * (1 + gain) + offset).contiguous(memory_format=layout))
        logits, axes = logits.float(), (0, *range(2, images.ndim))
        chances = logits.sigmoid()
        dice = (2 * (chances * truth).sum(axes) + 1) / ((chances + truth).sum(axes) + 1)
        loss = functional.binary_cross_entropy_with_logits(logits, truth) + 1 - dice.mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    answers = []
    for case in table["test"]:
        image, shape, box = read(case, kind)
        with torch.no_grad():
            if kind == "volume":
                logits = network.eval()(image[None])[0]
            else:
                logits = network.eval()(image.movedim(3, 0)).movedim(0, 3)
        chances = logits[:, : shape[0], : shape[1], : shape[2]].sigmoid()
        answers.append(
            (resized(chances, [one.stop - one.start for one in box]).half().numpy(), box)
        )
    return answers


def cleaned(regions):
    mask = np.zeros(regions.shape[1:], np.uint8)
    inside = np.ones(mask.shape, bool)
    for region, least, label in zip(regions, (None, 250, 100), (2, 1, 4), strict=True):
        parts = ndimage.label(region & inside, np.ones((3, 3, 3)))[0]
        sizes = np.append(0, np.bincount(parts.ravel())[1:])
        inside = (sizes >= (least or max(1, sizes.max() / 10)))[parts]
        if label != 4 or inside.sum() >= 500:
            mask[inside] = label
    return mask


def main(cases, seconds, out):
    table = json.loads(Path(cases).read_text())
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        pair = list(pool.map(train_and_predict, SIDES, [table] * 2, [float(seconds)] * 2))
    for place, (case, (one, box), (other, _)) in enumerate(zip(table["test"], *pair, strict=True)):
        scan = nibabel.load(case["images"][0])
        mask = np.zeros(scan.shape, np.uint8)
        mask[box] = cleaned(one + other > 1)
        nibabel.Nifti1Image(mask, scan.affine).to_filename(f"{out}/{place}.nii.gz")


if __name__ == "__main__":
    main(*sys.argv[1:])
