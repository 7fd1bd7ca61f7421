"""The runs behind docs/methods.md: each published method's job, shortened to fit two cores.

    python benchmarks/papers.py DATA_ROOT OUT [RUN...]

DATA_ROOT holds figshare, lgg, navoneel and sartaj. Each run publishes to a store under OUT.
Runs named `leaking` follow the papers' own protocol, which the product refuses to: a split by
image and, for PDCNN, diffused copies made before the split. Their scores mean nothing about new
patients.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

import tumorboard
from tumorboard.datasets.audit import audit_data
from tumorboard.datasets.splits import Split
from tumorboard.job import load_job
from tumorboard.pipeline import train
from tumorboard.pipeline.run import open_run
from tumorboard.pipeline.stages.audit import AuditedData
from tumorboard.preprocess.intensity import normalise_mr
from tumorboard.preprocess.resample import resize
from tumorboard.reports.screen import Screen
from tumorboard.scans import read_scan
from tumorboard.training.augment import diffuse

JOBS = Path(__file__).parent.parent / "jobs"


def each_member(count, **settings):
    return {f"members.{n}.{key}": value for n in range(count) for key, value in settings.items()}


BT_VITEFF = each_member(4, steps=150, batch_size=8) | {"head_cases": 300}
EFDL = each_member(5, steps=400) | {"preprocess.size": 96}
PDCNN = {"navoneel": {}, "figshare": {"members.0.epochs": 15}, "sartaj": {"members.0.epochs": 15}}
RUNS = {
    "bt-viteff": ("bt_viteff", "figshare", BT_VITEFF),
    "efdl": ("efdl", "lgg", EFDL),
    "efdl-not-fuzzy": ("efdl", "lgg", EFDL | each_member(5, fuzzy=False)),
    "efdl-leaking": ("efdl", "lgg", EFDL),
}
for seed in range(5):
    RUNS[f"ecnn-{seed}"] = ("ecnn", "navoneel", {"seed": seed})
    RUNS[f"ecnn-no-bees-{seed}"] = (
        "ecnn",
        "navoneel",
        {"seed": seed} | each_member(5, select=None),
    )
for data, shorter in PDCNN.items():
    RUNS[f"pdcnn-{data}"] = ("dilated_pdcnn", data, shorter)
    # The copies are files here, so an epoch is twice as long and nothing more is diffused.
    doubled = {"members.0.tune": {}, "augment.diffusion": 0}
    RUNS[f"pdcnn-{data}-leaking"] = ("dilated_pdcnn", data, shorter | doubled)


def with_diffused_copies(data, scratch):
    for number, audited in enumerate(audit_data(data, scratch).cases):
        if audited.case.part == "test":
            continue  # the paper takes only the Training folder of the four-class set
        folder = scratch / "doubled" / audited.case.label
        folder.mkdir(parents=True, exist_ok=True)
        grey = read_scan(audited.case.source).array.mean(0, keepdims=True)
        plain = normalise_mr(resize(grey, (32, 32)))
        smooth = diffuse(torch.from_numpy(plain)[None])[0].numpy()
        for kind, image in (("plain", plain), ("diffused", smooth)):
            Image.fromarray((image[0] * 8000).astype(np.uint16)).save(
                folder / f"{number}{kind}.png"
            )
    return scratch / "doubled"


def train_leaking(job):
    def split_by_image(run):
        data = Path(job.data)
        data = with_diffused_copies(data, run.scratch) if job.task == "classify" else data
        audit = audit_data(data, run.scratch)
        order = np.random.default_rng(job.seed).permutation(len(audit.cases)).tolist()
        cases = [replace(audit.cases[number], group=number) for number in order]
        held = round(0.15 * len(cases))
        note = "LEAKING: split by image. The 'patients' and 'unseen' below are neither."
        split = Split(cases[2 * held :], cases[held : 2 * held], cases[:held], [], [note])
        return AuditedData(audit, split)

    with (
        mock.patch.object(train, "audit_and_split", split_by_image),
        open_run(job, Screen(), time.monotonic()) as run,
    ):
        train.train(run)


def main(data_root, out, *names):
    for name in names or RUNS:
        file, data, settings = RUNS[name]
        print(f"\n=== {name}", flush=True)
        settings = settings | {"data": Path(data_root, data), "store": Path(out, name)}
        if name.endswith("leaking"):
            train_leaking(load_job(JOBS / f"{file}.yaml", settings.items()))
        else:
            tumorboard.train(JOBS / f"{file}.yaml", **settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
