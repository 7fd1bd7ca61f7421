"""How a run's stages and the driver's memory grow with the cases, and shrink with the workers.

    python benchmarks/cluster_scaling.py STUDIES OUT CASES:WORKERS...

STUDIES has a folder of NIfTI files for each case, as BraTS does. Further cases are made from those
by cropping each to the brain and bending it, so that they pass for other patients. Each run has a
head with no CPU, single-core workers with caches of their own, and the planner's first member
twice, for a few steps. So the scores mean nothing, and `training` is mostly the prediction of the
validation cases.
"""

import json
import os
import re
import secrets
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import nibabel
import numpy as np
import psutil

from tumorboard.scans.lesions import bounding_box

MEMBER = {"model": "triplanar/mobilenetv2_100", "patch": 96, "pretrained": False}
MEMBER |= {"steps": 60, "precision": "bfloat16"}
CORES = sorted(os.sched_getaffinity(0))


def write_case(study, number, out):
    random, folder = np.random.default_rng(number), out / f"Case_{number:04}"
    if folder.exists():
        return
    draft = Path(tempfile.mkdtemp(dir=out.parent))
    images = {file: nibabel.load(file) for file in study.glob("*.nii*")}
    arrays = {file: np.asarray(image.dataobj) for file, image in images.items()}
    bent = []
    for side in bounding_box(np.logical_or.reduce([*arrays.values()])):
        places = np.arange(side.start, side.stop)
        wave = 9 * np.sin(places / random.uniform(11, 20) + random.uniform(0, 7))
        bent.append((places + wave).round().clip(side.start, side.stop - 1).astype(int))
    for file, image in images.items():
        array = arrays[file].T[np.ix_(*bent[::-1])].T
        name = folder.name + re.search(r"[_-][^_-]+$", file.name)[0]
        nibabel.save(nibabel.Nifti1Image(array, image.affine), draft / name)
    draft.rename(folder)


def make_cases(studies, count, out):
    originals, made = sorted(studies.iterdir()), out / "made"
    made.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: write_case(originals[n % len(originals)], n, made), range(count)))
    shutil.rmtree(data := out / "data", ignore_errors=True)
    for case in sorted(made.iterdir())[:count]:
        shutil.copytree(case, data / case.name, copy_function=os.link)
    return data


def run(data, workers, folder):
    from ray.cluster_utils import Cluster

    small, cores = {"object_store_memory": 2**30}, CORES[:workers]
    # The head shares the workers' cores, so that a lone worker gets no help from an idle one.
    os.sched_setaffinity(0, cores)
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False} | small)
    try:
        for number in range(workers):
            os.environ["TUMORBOARD_HOME"] = str(folder / f"node-{number}")
            os.sched_setaffinity(0, [cores[number]])
            cluster.add_node(num_cpus=1, **small)
        os.sched_setaffinity(0, cores)
        variables = {"RAY_ADDRESS": cluster.address, "TUMORBOARD_HOME": str(folder / "driver")}
        command = [sys.executable, "-m", "tumorboard", "train", "--data", data]
        command += ["--store", folder / "store", "--set", f"members={json.dumps([MEMBER] * 2)}"]
        driver, peak = (
            psutil.Popen([*command, "--set", "split.test=0.005"], env=os.environ | variables),
            0,
        )
        while driver.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, driver.memory_info().rss)
            time.sleep(0.1)
    finally:
        cluster.shutdown()
    return json.loads(next(folder.glob("driver/runs/*/seconds.json")).read_text()), peak


def main(studies, out, *runs):
    (out := Path(out).absolute()).mkdir(parents=True, exist_ok=True)
    (out / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ |= {"HOME": str(out), "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    Path(tempfile.gettempdir(), "ray").mkdir(exist_ok=True)
    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    for cases, workers in (map(int, one.split(":")) for one in runs):
        data = make_cases(Path(studies), cases, out)
        with tempfile.TemporaryDirectory(dir=out) as folder:
            seconds, peak = run(data, workers, Path(folder))
        print(
            f"{cases} cases, {workers} workers: driver {peak / 1e9:.2f} GB, {seconds}", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
