"""Run a command, and report its wall time and the peak memory of all its processes together.

python benchmarks/measure.py tumorboard train --data DATA --time-limit 10m

Memory is proportional set size (Linux), which counts pages that processes share only once.
"""

import subprocess
import sys
import time
from contextlib import suppress

import psutil


def tree_memory(root):
    total = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(command, **options):
    """The exit status, the seconds and the peak bytes."""
    started, peak = time.monotonic(), 0
    process = psutil.Popen(command, **options)
    while process.poll() is None:
        sampling = time.monotonic()
        peak = max(peak, tree_memory(process))
        with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            # Sampling takes at most a fiftieth of one core.
            process.wait(max(0.1, 50 * (time.monotonic() - sampling)))
    return process.returncode, time.monotonic() - started, peak


if __name__ == "__main__":
    status, seconds, peak = measure(sys.argv[1:])
    print(f"exit {status}, {seconds:.1f} s, peak {peak / 1e9:.2f} GB", file=sys.stderr)
    sys.exit(status)
