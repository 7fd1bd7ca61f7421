"""Latency and recall of a large knowledge base.

    python benchmarks/knowledge_base.py DATA [CASES]

The cases are synthetic: each lies between three of DATA's descriptors, with noise added.
"""

import sys
import time
from pathlib import Path

import numpy as np

from tumorboard.datasets.audit import audit_data
from tumorboard.ensemble.descriptor import describe
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.folders import scratch_folder
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.scans import read_scan

QUERIES, NEIGHBOURS = 200, 32


def main(data, count=1_000_000):
    count, random = int(count), np.random.default_rng(0)
    with scratch_folder() as scratch:
        audit = audit_data(Path(data), scratch)
        preprocessing = Preprocessing(channels=audit.channels, window=(64,) * audit.dimensions)
        scans = (read_scan(audited.case.source) for audited in audit.cases)
        real = np.stack([describe(preprocessing.prepare(scan)[0]) for scan in scans])
    shares = random.dirichlet([0.5] * 3, count + QUERIES).astype(np.float32)
    made = sum(share[:, None] * random.choice(real, len(share)) for share in shares.T)
    made += 0.1 * real.std(0) * random.standard_normal(made.shape, np.float32)
    cases, queries = made[:count], made[count:]

    started, facts = time.monotonic(), dict.fromkeys(["losses", "misses", "amounts"], cases[:, :2])
    knowledge = KnowledgeBase.build(cases, np.arange(count), **facts)
    print(
        f"{count:,} cases of {cases.shape[1]} numbers, built in {time.monotonic() - started:.0f} s"
    )
    times, found = [], []
    for query in queries:
        started = time.perf_counter()
        found.append(knowledge.neighbours(query, NEIGHBOURS)[0])
        times.append(1000 * (time.perf_counter() - started))
    scaled = (cases - knowledge.centre) / knowledge.scale
    squares, recalls = (scaled**2).sum(1), []
    for query, answer in zip((queries - knowledge.centre) / knowledge.scale, found, strict=True):
        exact = np.argpartition(squares - 2 * (scaled @ query), NEIGHBOURS)[:NEIGHBOURS]
        recalls.append(np.isin(exact, answer).mean())
    median, slowest = np.quantile(times, [0.5, 0.99])
    print(
        f"median {median:.2f} ms, 99th percentile {slowest:.2f} ms, recall {np.mean(recalls):.3f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
