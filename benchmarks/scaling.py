"""Time and memory of auditing and caching synthetic pictures, at two sizes ten times apart.

python benchmarks/scaling.py [SMALL]
"""

import sys
import tempfile
from pathlib import Path

from measure import measure

from tumorboard.datasets.audit import audit_data
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.phantoms import write_phantoms
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.tasks import Segmentation
from tumorboard.training.examples import ExampleMaker
from tumorboard.workers import on_threads, usable_cores


def audit_and_cache(data):
    audit = audit_data(data, data)
    preprocessing = Preprocessing(channels=audit.channels, window=(128, 128))
    make = ExampleMaker(audit, preprocessing, [Segmentation(scheme=audit.mask_scheme)])
    cases = (audited.case for audited in audit.cases)
    Cache.write(data / "cache", on_threads(usable_cores())(make, cases))


def main(small=3000):
    for images in (int(small), 10 * int(small)):
        with tempfile.TemporaryDirectory() as folder:
            write_phantoms(Path(folder), patients=images // 10, slices=10)
            status, seconds, peak = measure([sys.executable, __file__, "--once", folder])
            print(f"{images} images: exit {status}, {seconds:.1f} s, peak {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        audit_and_cache(Path(sys.argv[2]))
    else:
        main(*sys.argv[1:])
