"""AutoGluon MultiModal's medium_quality preset. The time limit is for fitting alone."""

import sys
from pathlib import Path

import pandas
from autogluon.multimodal import MultiModalPredictor


def main(cases, task, seconds, out):
    if task != "classify":
        sys.exit("This peer only classifies.")
    table = pandas.read_csv(cases, dtype=str, keep_default_na=False)
    train, validation, test = (
        table[table.split == part][["image", "label"]] for part in ("train", "validation", "test")
    )
    predictor = MultiModalPredictor("label", path=f"{out}/model", presets="medium_quality")
    predictor.fit(train, tuning_data=validation, time_limit=int(float(seconds)))
    Path(out, "labels.txt").write_text("\n".join(predictor.predict(test[["image"]])))


if __name__ == "__main__":
    main(*sys.argv[1:])
