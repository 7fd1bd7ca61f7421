"""`serve` and `predict` beside the same members in the usual stack, on a bundle's unseen scans.

    pip install litserve
    python benchmarks/serving.py MODEL DATA [--seconds 5] [--scans N] [--only PART ...] [--torch]

Each baseline runs as suits the load: one worker on all cores for one client, and a batching worker
for each core for sixteen. Every server gets the same requests in the same order, and each request
that starts within the time is waited for, so sixteen volumes take longer than `--seconds`.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from load import closed_loop, free_port, request_for, server
from safetensors.numpy import load_file

import tumorboard
from tumorboard.bundles.manifest import SIGNATURES_FILE
from tumorboard.datasets.audit import audit_data
from tumorboard.datasets.signatures import seen_groups
from tumorboard.folders import scratch_folder
from tumorboard.inference.router import PredictOptions
from tumorboard.scans import read_scan
from tumorboard.tasks.intervals import headline
from tumorboard.workers import ordered_map, usable_cores

OURS = [sys.executable, "-m", "tumorboard"]
PEER = [sys.executable, Path(__file__).parent / "peers/members_peer.py"]
CLIENTS = (1, 16)
DEFAULT, GRAPH = "tumorboard serve", "tumorboard serve --graph"
PROXIED = "tumorboard serve --replicas gateway=1"  # the graph behind Serve's proxy, as on a cluster
STACKS = {
    "onnx": "LitServe, the same members in ONNX Runtime",
    "single": "LitServe, the best single member",
    "onnx-joint": "LitServe, the same members as our joint networks",
    "single-joint": "LitServe, the best single member as our joint network",
    "torch": "LitServe, the same members in PyTorch",
}


def unseen_cases(model, audit):
    seen = seen_groups(audit, load_file(model.bundle.file(SIGNATURES_FILE))["signatures"])
    cases = [audited for audited in audit.cases if audited.group not in seen]
    return [cases[place] for place in np.random.default_rng(0).permutation(len(cases))]


def compare_scores(location, audit, cases):
    served, exact = tumorboard.load(location), tumorboard.load(location, exact=True)

    def counts(audited):
        scan = read_scan(audited.case.source)
        prepared = served.preprocess(scan)
        (routed,) = served.run_members([(prepared, PredictOptions())])
        (unrouted,) = served.run_members(
            [(prepared, PredictOptions(all_members=True))], routed.member_outputs
        )
        (full,) = exact.run_members([(prepared, PredictOptions(all_members=True))])
        row = {}
        for panel in served.panels:
            task, truth = panel.task, panel.task.truth(audited.case, scan, audit)
            answers = [served.fusion.probabilities(panel, one) for one in (routed, unrouted, full)]
            losses = {
                one.method: one.validation_loss for one in served.bundle.manifest.results[task.name]
            }
            best = full.member_outputs[min(full.decisions[task.name].weights, key=losses.get)]
            answers.append(served.fusion.on_scan(panel, full, best.probabilities))
            if task.dense:
                changed = task.difference(*answers[:2]) > 0.1
            else:
                changed = answers[0].argmax() != answers[1].argmax()
            spared = routed.decisions[task.name].weights != unrouted.decisions[task.name].weights
            row[task.name] = [task.count(one, truth) for one in answers], changed, spared
        return row

    rows = list(ordered_map(counts, cases, served.scans_at_once))
    patients = np.array([audited.group for audited in cases])
    for task in (panel.task for panel in served.panels):
        tallied, changed, spared = zip(*(row[task.name] for row in rows), strict=True)
        ours, _, full, single = (
            headline(task.shares(one, patients)) for one in np.array(tallied).swapaxes(0, 1)
        )
        print(
            f"{task.headline}: served {ours:.4f}, all members in float32 {full:.4f}, best single "
            f"{single:.4f}. Routing spared {np.mean(spared):.1%}, changed {np.mean(changed):.1%}. "
            f"Served is {ours - full:+.4f} from all members; the tolerance is {task.tolerance}."
        )
    print(
        {name: served.members[name].backend for panel in served.panels for name in panel.networks}
    )


def compare_servers(location, requests, seconds, stacks, pictures):
    rates = {}

    def measure(name, port, clients):
        if pictures:  # a volume's server was warmed by the request that showed it to be up
            closed_loop(port, requests, clients, 1)
        rate, median = closed_loop(port, requests, clients, seconds)
        rates.setdefault(name, []).append(rate)
        print(f"{name}, {clients} at once: {rate:.3g} a second, median {1000 * median:.0f} ms")

    for name in (DEFAULT, GRAPH, *[PROXIED] * pictures):
        command = [*OURS, *name.split()[1:], location, "--port", port := free_port()]
        with server(command, port, requests[0]):
            for clients in CLIENTS:
                measure(name, port, clients)
    for stack in stacks:
        for clients in CLIENTS:
            port, workers = free_port(), 1 if clients == 1 else usable_cores()
            with server([*PEER, location, stack, "serve", port, workers], port, requests[0]):
                measure(STACKS[stack], port, clients)

    def row(name, figures):
        print(f"| {name} | {' | '.join(f'{one:.3g}' for one in figures)} |")

    print("\n| Scans a second, and ratios | 1 client | 16 clients |\n| --- | --- | --- |")
    for name, figures in rates.items():
        row(name, figures)
    pairs = [(ours, STACKS[stack]) for ours in (DEFAULT, GRAPH) for stack in stacks]
    for ours, other in (
        *pairs,
        (GRAPH, DEFAULT),
        *[(PROXIED, DEFAULT), (PROXIED, STACKS["onnx"])] * pictures,
    ):
        row(f"{ours} ÷ {other}", np.divide(rates[ours], rates[other]))


def compare_commands(location, files, scratch):
    (folder := scratch / "scans").mkdir()
    for number, file in enumerate(files):
        shutil.copy(file, folder / f"{number}{file.suffix}")
    for name, command in {
        "predict, one scan": [*OURS, "predict", location, files[0], "--out", scratch / "one"],
        f"predict, {len(files)} scans": [
            *OURS,
            "predict",
            location,
            folder,
            "--out",
            scratch / "a",
        ],
        "a PyTorch loop, the same": [*PEER, location, "torch", "loop", folder, scratch / "b"],
    }.items():
        started = time.monotonic()
        subprocess.run(command, check=True, capture_output=True)
        print(f"{name}: {time.monotonic() - started:.1f} s")


def main():
    parts = ["scores", "servers", "commands"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=5, help="for each figure")
    parser.add_argument("--scans", type=int, help="use no more than this many")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts[:2])
    parser.add_argument("--torch", action="store_true", help="add LitServe on PyTorch")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    model = tumorboard.load(arguments.model)
    pictures = model.panels[0].preprocessing.dimensions == 2
    joint = any(member.shares for panel in model.panels for member in panel.members)
    stacks = [
        "onnx",
        "single",
        *["onnx-joint", "single-joint"] * joint,
        *["torch"] * arguments.torch,
    ]
    with scratch_folder() as scratch:
        audit = audit_data(arguments.data, scratch)
        cases = unseen_cases(model, audit)[: arguments.scans]
        files = [[part.files[0] for part in one.case.source.parts] for one in cases]
        print(f"{len(cases)} scans of {len({one.group for one in cases})} unseen patients")
        if "scores" in arguments.only:
            compare_scores(arguments.model, audit, cases)
        if "servers" in arguments.only:
            requests = [request_for(*own) for own in files]
            compare_servers(arguments.model, requests, arguments.seconds, stacks, pictures)
        if "commands" in arguments.only:
            compare_commands(arguments.model, [own[0] for own in files], scratch)


if __name__ == "__main__":
    main()
