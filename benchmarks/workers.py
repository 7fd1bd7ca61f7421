"""Eight members of equal step counts on one single-core worker and on two.

python benchmarks/workers.py [STEPS]
"""

import json
import os
import subprocess
import sys
import tempfile
import time


def main(steps=2000):
    members = [{"model": "monai/UNet", "steps": int(steps), "precision": "float32"}] * 8
    cores, seconds = sorted(os.sched_getaffinity(0)), []
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as store:
            command = ["taskset", "-c", ",".join(map(str, cores[:count])), sys.executable, "-m"]
            command += ["tumorboard", "train", "--data", "phantoms", "--store", store]
            started = time.monotonic()
            subprocess.run([*command, "--set", f"members={json.dumps(members)}"], check=True)
            seconds.append(time.monotonic() - started)
    print(f"one worker {seconds[0]:.0f} s, two {seconds[1]:.0f} s: {seconds[0] / seconds[1]:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
