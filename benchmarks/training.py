"""Tumorboard beside its peers, on the same saved splits, scored by the same code.

    python benchmarks/training.py DATA TASK OUT tumorboard:15m plain:15m autogluon:10m nnunet:30m

Each peer is installed in its own environment under OUT/environments. A finished run is kept in OUT
and not made again, so a long comparison can be done in parts. Every run is compared with the first.
"""

import argparse
import csv
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import tumorboard
from tumorboard.datasets.audit import audit_data
from tumorboard.datasets.splits import split_cases
from tumorboard.folders import scratch_folder
from tumorboard.job import load_job
from tumorboard.scans import read_mask, read_scan
from tumorboard.tasks import TASKS
from tumorboard.tasks.intervals import interval

PEERS = Path(__file__).parent / "peers"
PACKAGES = {
    "plain": ["timm", "segmentation-models-pytorch", "monai", "nibabel", "pandas"],
    "autogluon": ["autogluon.multimodal"],
    "nnunet": ["nnunetv2"],
}


def python_for(peer, out):
    environment = out / "environments" / peer
    if not environment.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-q", *PACKAGES[peer]], check=True)
    return environment / "bin/python"


def write_cases(split, file):
    """A peer gets the test cases without their answers."""
    with file.open("w", newline="") as text:
        table = csv.writer(text)
        table.writerow(["image", "mask", "label", "split"])
        for part in ("train", "validation", "test"):
            for case in (audited.case for audited in getattr(split, part)):
                answers = ["", ""] if part == "test" else [case.mask or "", case.label or ""]
                table.writerow([case.source.parts[0].files[0], *answers, part])


def train(peer, limit, arguments, seed, folder):
    if peer == "tumorboard":
        settings = ["--set", f"seed={seed}", "--set", f"split.file={folder.parent / 'split.csv'}"]
        settings += ["--task", arguments.task] * (not arguments.every_task)
        command = [sys.executable, "-m", "tumorboard", "train", "--data", arguments.data]
        command += ["--time-limit", limit, "--store", folder / "store", *settings]
    else:
        seconds = load_job(None, [("time_limit", limit)]).time_limit
        command = [python_for(peer, arguments.out), PEERS / f"{peer}_peer.py"]
        command += [folder.parent / "cases.csv", arguments.task, str(seconds), folder]
    started = time.monotonic()
    with (folder / "log.txt").open("w") as log:
        subprocess.run(command, check=True, stdout=log, stderr=subprocess.STDOUT)
    (folder / "seconds").write_text(f"{time.monotonic() - started:.0f}")


def tallies_of(folder, task, audit, cases):
    """A peer leaves `labels.txt`, or a mask for each test case named by its place."""
    model = tumorboard.load(folder / "store") if (folder / "store").exists() else None
    for place, case in enumerate(audited.case for audited in cases):
        scan = read_scan(case.source)
        if task.dense:
            if model:
                mask = model.predict(scan).mask
            else:
                mask = read_mask(next(folder.glob(f"masks/{place}.*")), scan)
            answer = np.stack([np.isin(mask, values) for values in task.scheme.regions.values()])
        elif model:
            answer = np.array([*model.predict(scan).probabilities.values()])
        else:
            answer = (
                np.array(task.classes) == (folder / "labels.txt").read_text().split("\n")[place]
            )
        yield task.count(answer.astype(np.float32), task.truth(case, scan, audit))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("task", choices=list(TASKS))
    parser.add_argument("out", type=lambda text: Path(text).absolute())
    parser.add_argument("runs", nargs="+", metavar="PEER:LIMIT")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--every-task", action="store_true", help="give Tumorboard no --task")
    arguments = parser.parse_args()
    shares, by_case, seconds = ({run: [] for run in arguments.runs} for _ in range(3))
    with scratch_folder() as scratch:
        audit = audit_data(arguments.data.absolute(), scratch)
        for seed in arguments.seeds:
            split = split_cases(audit, load_job().split, seed)
            task = TASKS[arguments.task].learnable(audit, [one.case for one in split.train])
            patients = np.array([audited.group for audited in split.test])
            split.save(arguments.out / f"seed-{seed}/split.csv")
            write_cases(split, arguments.out / f"seed-{seed}/cases.csv")
            for run in arguments.runs:
                peer, limit = run.split(":")
                both = peer == "tumorboard" and arguments.every_task
                name = f"{peer}-{limit}" + f"-{task.name}" * (not both)
                (folder := arguments.out / f"seed-{seed}" / name).mkdir(exist_ok=True)
                if not (folder / "seconds").exists():
                    train(peer, limit, arguments, seed, folder)
                if not (kept := folder / f"{task.name}.npy").exists():
                    np.save(kept, np.stack(list(tallies_of(folder, task, audit, split.test))))
                counts = np.load(kept)
                by_case[run].append(task.scores(counts, patients).get("dice_per_case"))
                shares[run].append(task.shares(counts, patients))
                seconds[run].append(float((folder / "seconds").read_text()))
    first = np.concatenate(shares[arguments.runs[0]], 1)
    for run in arguments.runs:
        scores = [interval(one).value for one in shares[run]]
        lead = interval(np.concatenate(shares[run], 1), first)
        print(
            f"{run}: {task.headline} {np.mean(scores):.4f} {np.round(scores, 4)}"
            f" in {np.mean(seconds[run]):.0f} s; lead over the first {lead.value:+.4f}"
            f" ({lead.low:+.4f} to {lead.high:+.4f})"
        )
        if task.dense:
            print(f"  dice_per_case {np.mean(by_case[run]):.4f} {np.round(by_case[run], 4)}")


if __name__ == "__main__":
    main()
