"""nnU-Net v2 with its own plans, on all training cases, with its rate decayed by the clock.

The time limit is for training alone: not for planning, preprocessing or prediction.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas
from PIL import Image

DATASET = "Dataset001_Benchmark"


def convert(table, raw):
    """Into nnU-Net's layout. Returns whether the scans are volumes."""
    volumes = ".nii" in table.image.iloc[0]
    ending = "".join(Path(table.image.iloc[0]).suffixes[-2:]) if volumes else ".png"
    for folder in ("imagesTr", "labelsTr", "imagesTs"):
        (raw / folder).mkdir(parents=True, exist_ok=True)
    labels, channels = {0, 1}, 1
    for folder, rows in (
        ("Tr", table[table.split != "test"]),
        ("Ts", table[table.split == "test"]),
    ):
        for place, row in enumerate(rows.itertuples()):
            if volumes:
                import nibabel

                shutil.copy(row.image, raw / f"images{folder}/{place}_0000{ending}")
                if row.mask:
                    shutil.copy(row.mask, raw / f"labelsTr/{place}{ending}")
                    labels |= set(np.unique(nibabel.load(row.mask).dataobj).astype(int).tolist())
                continue
            channels = len(bands := Image.open(row.image).split())
            for number, band in enumerate(bands):
                band.save(raw / f"images{folder}/{place}_{number:04}.png")
            if row.mask:
                mask = np.array(Image.open(row.mask).convert("L"))
                marked = (mask > mask.max() / 2).astype(np.uint8)
                Image.fromarray(marked).save(raw / f"labelsTr/{place}.png")
    description = {
        "channel_names": {str(number): "MRI" for number in range(channels)},
        "labels": {f"label {value}" if value else "background": value for value in sorted(labels)},
        "numTraining": int((table.split != "test").sum()),
        "file_ending": ending,
    }
    (raw / "dataset.json").write_text(json.dumps(description))
    return volumes


def train(configuration, seconds, device):
    import torch
    from nnunetv2.run.run_training import get_trainer_from_args

    trainer = get_trainer_from_args(DATASET, configuration, "all", device=torch.device(device))
    trainer.on_train_start()
    trainer.network.train()
    started, steps = time.monotonic(), 0
    while (done := (time.monotonic() - started) / seconds) < 1:
        trainer.optimizer.param_groups[0]["lr"] = trainer.initial_lr * (1 - done) ** 0.9
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
    trainer.on_train_end()
    print(f"{steps} steps")


def main(cases, task, seconds, out):
    if task != "segment":
        sys.exit("This peer only segments.")
    for name in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{name}"] = f"{out}/{name}"
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    raw, commands = Path(out, "raw", DATASET), Path(sys.executable).parent
    volumes = convert(pandas.read_csv(cases, dtype=str, keep_default_na=False), raw)
    chosen = ["-d", "1", "-c", "3d_fullres" if volumes else "2d"]
    cores = str(len(os.sched_getaffinity(0)))
    os.environ.setdefault("nnUNet_n_proc_DA", cores)
    planning = [commands / "nnUNetv2_plan_and_preprocess", *chosen, "-np", cores, "-npfp", cores]
    subprocess.run(planning, check=True)
    train(chosen[-1], float(seconds), device)
    places = ["-i", raw / "imagesTs", "-o", f"{out}/masks", "-f", "all", "-device", device]
    subprocess.run([commands / "nnUNetv2_predict", *chosen, *places], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
