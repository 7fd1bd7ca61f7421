"""A bundle's members in the usual stack: eager PyTorch or ONNX Runtime, in a loop or in LitServe.

    python members_peer.py BUNDLE torch|onnx|single serve PORT WORKERS
    python members_peer.py BUNDLE torch|onnx|single loop FOLDER OUT

Reading, preprocessing and decoding are Tumorboard's, so only the stack differs. Every member with
a real weight runs, in float32. `single` is the member with the least validation loss, in ONNX.
"""

import base64
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from tumorboard.bundles.manifest import ONNX_FILE, WEIGHTS_FILE, member_folder
from tumorboard.bundles.store import open_bundle
from tumorboard.inference.members import Member
from tumorboard.inference.runtimes import OnnxRuntime, TorchRuntime
from tumorboard.scans import encode_mask, read_scan, source_of
from tumorboard.workers import usable_cores

REAL_WEIGHT = 0.02


def eager(bundle, panel, record, threads):
    import torch
    from safetensors.torch import load_file

    from tumorboard.members.adapters import WithFeatures
    from tumorboard.members.build import assemble, build_member
    from tumorboard.members.spec import MemberSpec
    from tumorboard.training.config import io_for

    torch.set_num_threads(threads)
    (spec,) = (
        MemberSpec(**one) for one in bundle.manifest.job["members"] if one["name"] == record.name
    )
    weights = load_file(bundle.file(f"{member_folder(record.name)}/{WEIGHTS_FILE}"))
    io = io_for(panel.task, panel.preprocessing)
    if auxiliary := [len(one) for key, one in weights.items() if key.endswith("mask.bias")]:
        io = replace(io, auxiliary_outputs=auxiliary[0] // (16 if "vit" in spec.model else 1))
    network = assemble(spec, [build_member(spec, io, 0).network for _ in record.training], io)
    if any(record.name in other.inputs for other in panel.members):
        network = WithFeatures(network)
    network.load_state_dict(weights)
    return TorchRuntime(network)


class Panels:
    def __init__(self, location, stack, threads):
        bundle = open_bundle(location)
        self.panels, self.members = bundle.manifest.panels, {}
        for panel in self.panels:
            weights = np.array(panel.routing.weights)
            if stack == "single":
                alone = bundle.manifest.results[panel.task.name][: len(weights)]
                losses = [result.validation_loss for result in alone]
                weights = np.eye(len(weights))[np.where(weights > 0, losses, np.inf).argmin()]
            weights = weights * (weights >= REAL_WEIGHT)
            self.members[panel.task.name] = members = []
            for record, weight in zip(panel.members, weights / weights.sum(), strict=True):
                if weight and stack == "torch":
                    runtime = eager(bundle, panel, record, threads)
                elif weight:
                    file = bundle.file(f"{member_folder(record.name)}/{ONNX_FILE}")
                    runtime = OnnxRuntime(file, threads)
                else:
                    continue
                members.append(
                    (Member(panel.task, panel.preprocessing.window, runtime), float(weight))
                )

    def prepare(self, path):
        scan = read_scan(source_of(path))
        kinds = {panel.preprocessing for panel in self.panels}
        return scan.grid, {kind: kind.prepare(scan) for kind in kinds}

    def answer(self, scans):
        replies = [{} for _ in scans]
        for panel in self.panels:
            images, placements = zip(*(one[panel.preprocessing] for _, one in scans), strict=True)
            fused = sum(
                weight * np.stack([member_output.probabilities for member_output in member(images)])
                for member, weight in self.members[panel.task.name]
            )
            for reply, (grid, _), one, placement in zip(
                replies, scans, fused, placements, strict=True
            ):
                found = panel.task.findings(panel.task.to_scan(one, placement), grid)
                if (mask := found.pop("mask", None)) is not None:
                    content = next(iter(encode_mask(mask, grid, found["mask_labels"]).values()))
                    found = {
                        "mask": {"base64": base64.b64encode(content).decode()},
                        "lesions": found["lesions"],
                    }
                reply.update(found)
        return replies


if "serve" in sys.argv:
    import litserve

    class Api(litserve.LitAPI):
        def setup(self, device):
            bundle, stack, _, _, workers = sys.argv[1:]
            self.panels = Panels(bundle, stack, max(1, usable_cores() // int(workers)))

        def decode_request(self, request):
            upload = request["file"]
            with tempfile.NamedTemporaryFile(suffix=Path(upload.filename).suffix) as file:
                file.write(upload.file.read())
                file.flush()
                return self.panels.prepare(Path(file.name))

        def batch(self, inputs):
            return list(inputs)

        def predict(self, scans):
            return (
                self.panels.answer(scans)
                if self.max_batch_size > 1
                else self.panels.answer([scans])[0]
            )

        def unbatch(self, output):
            return output


def main(bundle, stack, mode, *rest):
    if mode == "serve":
        port, workers = map(int, rest)
        # One worker is for one client, who would only wait for a batch to fill.
        batching = {"max_batch_size": 8, "batch_timeout": 0.002} if workers > 1 else {}
        api = Api(api_path="/v1/predict", **batching)
        server = litserve.LitServer(
            api, accelerator="cpu", workers_per_device=workers, timeout=False
        )
        server.run(
            "127.0.0.1", port, num_api_servers=1, log_level="error", generate_client_file=False
        )
        return
    panels, out = Panels(bundle, stack, usable_cores()), Path(rest[1])
    out.mkdir(exist_ok=True)
    with (out / "labels.csv").open("w") as table:
        for path in sorted(Path(rest[0]).iterdir()):
            (reply,) = panels.answer([panels.prepare(path)])
            print(path, reply.get("label"), file=table)
            if "mask" in reply:
                (out / f"{path.stem}.png").write_bytes(base64.b64decode(reply["mask"]["base64"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
