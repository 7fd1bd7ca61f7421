"""Tumorboard beside the plain pair, on three folds that cover every case of a BraTS folder.

    python benchmarks/tumour_volumes.py DATA OUT tumorboard:15m plain_pair:15m [--folds 0 1 2]

Finished runs are kept in OUT, so a comparison can be made in parts. As in BraTS, a region that is
rightly empty scores 1. Tumorboard's time covers its whole command, and the pair's only training.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import tumorboard
from tumorboard.datasets.audit import audit_data
from tumorboard.datasets.folds import outer_splits
from tumorboard.folders import scratch_folder
from tumorboard.job import load_job
from tumorboard.scans import read_mask, read_scan
from tumorboard.tasks.lesion_wise import score_lesions
from tumorboard.tasks.segmentation import Segmentation

HERE = Path(__file__).parent


def train(peer, limit, data, split, folder):
    if peer == "tumorboard":
        split.save(folder / "split.csv")
        command = [HERE / "measure.py", sys.executable, "-m", "tumorboard", "train", "--data", data]
        command += ["--time-limit", limit, "--store", folder / "store"]
        command += ["--set", f"split.file={folder / 'split.csv'}"]
    else:

        def files(one):
            return {"images": [str(part.files[0]) for part in one.case.source.parts]}

        learned = [
            files(one) | {"mask": str(one.case.mask)} for one in split.train + split.validation
        ]
        table = {"train": learned, "test": [*map(files, split.test)]}
        (folder / "cases.json").write_text(json.dumps(table))
        seconds = load_job(None, [("time_limit", limit)]).time_limit
        command = [HERE / f"peers/{peer}_peer.py", folder / "cases.json", str(seconds), folder]
    started = time.monotonic()
    with (folder / "log.txt").open("w") as log:
        subprocess.run([sys.executable, *command], check=True, stdout=log, stderr=log)
    (folder / "seconds").write_text(f"{time.monotonic() - started:.0f}")


def dice(found, real):
    total = found.sum() + real.sum()
    return 2 * (found & real).sum() / total if total else 1.0


def without(scan, sequence):
    kept = [place for place, name in enumerate(scan.channels) if name != sequence]
    return replace(scan, array=scan.array[kept], channels=tuple(scan.channels[n] for n in kept))


def scores_of(folder, audit, cases):
    task = Segmentation(scheme=audit.mask_scheme)
    model = tumorboard.load(folder / "store") if (folder / "store").exists() else None
    for place, case in enumerate(one.case for one in cases):
        scan, row = read_scan(case.source), {}
        truth = task.truth(case, scan, audit)
        if model:
            mask, row["expected"] = (answer := model.predict(scan)).mask, answer.expected_dice
            for name in scan.channels:
                row[f"without {name}"] = dice(model.predict(without(scan, name)).mask > 0, truth[0])
        else:
            mask = read_mask(folder / f"{place}.nii.gz", scan)
        found = [np.isin(mask, values) for values in task.scheme.regions.values()]
        row["dice"] = [*map(dice, found, truth)]
        row["lesion-wise"] = [
            score_lesions(*pair, scan.grid.spacing, distances=False).dice
            for pair in zip(found, truth, strict=True)
        ]
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("out", type=lambda text: Path(text).absolute())
    parser.add_argument("runs", nargs="+", metavar="PEER:LIMIT")
    parser.add_argument("--folds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    rows = {run: [] for run in arguments.runs}
    with scratch_folder() as scratch:
        audit = audit_data(arguments.data, scratch)
        splits = outer_splits(audit.cases, 3, 0.18, 0, ())
        for fold in arguments.folds:
            for run in arguments.runs:
                folder = arguments.out / f"fold-{fold}" / run.replace(":", "-")
                folder.mkdir(parents=True, exist_ok=True)
                if not (folder / "seconds").exists():
                    train(*run.split(":"), arguments.data, splits[fold], folder)
                if not (kept := folder / "scores.json").exists():
                    kept.write_text(json.dumps(list(scores_of(folder, audit, splits[fold].test))))
                rows[run] += json.loads(kept.read_text())
    for run, own in rows.items():
        table = {name: np.array([row[name] for row in own]) for name in own[0]}
        print(f"{run}, on {len(own)} cases")
        for name in ("dice", "lesion-wise"):
            leads = (table[name] - [row[name] for row in rows[arguments.runs[-1]]]).mean(1)
            print(
                f"  {name} {table[name].mean(0).round(3)}, mean {table[name].mean():.3f}; "
                f"lead over the last {leads.mean():+.3f} ± {leads.std() / len(own) ** 0.5:.3f}"
            )
        for name in (name for name in table if name.startswith("without")):
            print(f"  whole tumour {name}: {(table[name] - table['dice'][:, 0]).mean():+.3f}")
        if "expected" in table:
            correlation = np.corrcoef(table["expected"], table["dice"].mean(1))[0, 1]
            print(f"  expected Dice {table['expected'].mean():.3f}, correlation {correlation:.2f}")


if __name__ == "__main__":
    main()
