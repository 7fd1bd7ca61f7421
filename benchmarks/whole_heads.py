"""Whole-tumour Dice of a model trained on extracted brains, on the LGG patients' whole heads.

python benchmarks/whole_heads.py MODEL LGG [--half report] [--cases N] [--keep-skull] [--only flair]

Of the sorted patients, those at places 0, 2, 4, ... are for tuning, and the rest for reporting.
The model must take a study without its T2. The heads' spacing was not kept, and is estimated.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from raw_studies import dice, load_lgg, save_study

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.skulls import Skulls
from tumorboard.bundles.store import open_bundle
from tumorboard.errors import TumorboardError
from tumorboard.inference.predictor import Predictor


def main(arguments, scratch):
    bundle = open_bundle(arguments.model)
    if arguments.keep_skull:
        without = bundle.manifest.model_copy(update={"skulls": Skulls(in_training="unknown")})
        bundle = Bundle(bundle.folder, draft=without)
    elif bundle.manifest.skulls.extractor is None:
        raise SystemExit("This bundle cannot remove a skull. Train it with deepbet installed.")
    model = Predictor(bundle)
    patients = sorted(folder for folder in arguments.lgg.rglob("TCGA_*") if folder.is_dir())
    scores, reviewed = [], 0
    for folder in patients[arguments.half == "report" :: 2][: arguments.cases]:
        images, affine = load_lgg(folder)
        truth = images.pop("seg") > 0
        study = {n: (one, affine) for n, one in images.items() if n in (arguments.only or images)}
        saved, started = save_study(scratch / folder.name, study), time.monotonic()
        try:
            answer = model.predict(saved)
        except TumorboardError as error:
            print(error)
            scores.append(0)
            continue
        scores.append(dice(answer.mask > 0, truth))
        reviewed += answer.needs_review
        seconds = time.monotonic() - started
        print(
            f"{folder.name}: {scores[-1]:.3f} in {seconds:.1f} s",
            *answer.review_reasons,
            flush=True,
        )
    print(
        f"{len(scores)} patients: mean Dice {np.mean(scores):.3f}, median {np.median(scores):.3f}, "
        f"{reviewed} for review"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("lgg", type=Path)
    parser.add_argument("--half", choices=("tune", "report"), default="tune")
    parser.add_argument("--cases", type=int)
    parser.add_argument("--keep-skull", action="store_true")
    parser.add_argument("--only", nargs="+", metavar="SEQUENCE")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
