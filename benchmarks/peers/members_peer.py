"""A bundle's members in the usual stack: eager PyTorch or ONNX Runtime, in a loop or in LitServe.

    python members_peer.py BUNDLE STACK serve PORT WORKERS
    python members_peer.py BUNDLE STACK loop FOLDER OUT

Reading, preprocessing and decoding are Tumorboard's, so only the stack differs. With `torch` or
`onnx`, every member with a real weight runs, in float32, as a network of its own. `single` is each
task's member with the least validation loss, in ONNX. `onnx-joint` and `single-joint` borrow
Tumorboard's joint networks, in which members that share weights run once.
"""

import base64
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from tumorboard.bundles.manifest import ONNX_FILE, WEIGHTS_FILE, member_folder
from tumorboard.bundles.store import open_bundle
from tumorboard.inference.inputs import only_scan
from tumorboard.inference.members import Member, Members, network_of
from tumorboard.inference.runtimes import OnnxRuntime, TorchRuntime
from tumorboard.scans import encode_mask, find_scans, read_scan, source_of
from tumorboard.workers import usable_cores

REAL_WEIGHT = 0.02


def eager(bundle, panel, record, threads):
    import torch
    from safetensors.torch import load_file

    from tumorboard.members.adapters import WithFeatures
    from tumorboard.members.build import assemble, build_member
    from tumorboard.members.spec import MemberSpec
    from tumorboard.training.config import io_for
    from tumorboard.training.validation import load_weights

    torch.set_num_threads(threads)
    (spec,) = (
        MemberSpec(**one) for one in bundle.manifest.job["members"] if one["name"] == record.name
    )
    weights = load_file(
        bundle.file(f"{member_folder(record.shares or record.name)}/{WEIGHTS_FILE}")
    )
    io = io_for(panel.task, panel.preprocessing)
    if not panel.task.dense and (
        auxiliary := [len(one) for key, one in weights.items() if key.endswith("mask.bias")]
    ):
        io = replace(io, auxiliary_outputs=auxiliary[0] // (16 if "vit" in spec.model else 1))
    network = assemble(spec, [build_member(spec, io, 0).network for _ in record.training], io)
    if any(record.name in other.inputs for other in panel.members):
        network = WithFeatures(network)
    if record.shares:  # whose weights are named without a wrapper for mirroring
        weights |= {f"network.{key}": one for key, one in weights.items() if spec.mirror}
    load_weights(spec, network, weights)
    return TorchRuntime(network)


def apart(bundle, record, threads):
    """The member as a network of its own."""
    import onnx

    network = record.shares or record.name
    model = onnx.load(bundle.file(f"{member_folder(network)}/{ONNX_FILE}"))
    if len(model.graph.output) > 1:
        output = f"{record.name}/logits" if record.shares else "logits"
        model = onnx.utils.Extractor(model).extract_model(["image"], [output])
    return OnnxRuntime(model.SerializeToString(), threads)


class Panels:
    def __init__(self, location, stack, threads):
        bundle = open_bundle(location)
        self.panels, self.weights = bundle.manifest.panels, {}
        self.members = Members(bundle, threads, exact=True)
        self.joint = stack.endswith("-joint") and network_of(bundle.manifest)
        for panel in self.panels:
            weights = np.array(panel.routing.weights)
            if stack.startswith("single"):
                alone = bundle.manifest.results[panel.task.name][: len(weights)]
                losses = [result.validation_loss for result in alone]
                weights = np.eye(len(weights))[np.where(weights > 0, losses, np.inf).argmin()]
            weights = weights * (weights >= REAL_WEIGHT)
            self.weights[panel.task.name] = own = {}
            for record, weight in zip(panel.members, weights / weights.sum(), strict=True):
                if not weight:
                    continue
                own[record.name] = float(weight)
                if stack == "torch":
                    runtime = eager(bundle, panel, record, threads)
                elif not self.joint:
                    runtime = apart(bundle, record, threads)
                else:
                    continue
                self.members.replace(
                    {record.name: Member(panel.task, panel.preprocessing.window, runtime)}
                )

    def prepare(self, *paths):
        if len(paths) == 1:
            source = source_of(paths[0])
        else:
            sequences = self.panels[0].preprocessing.channels.names
            source = only_scan(find_scans(paths, paths[0].parent, sequences), "the upload")
        scan, kinds = read_scan(source), {panel.preprocessing for panel in self.panels}
        return scan.grid, {kind: kind.prepare(scan) for kind in kinds}

    def answer(self, scans):
        replies, outputs = [{} for _ in scans], {}
        for panel in self.panels:
            images, placements = zip(*(one[panel.preprocessing] for _, one in scans), strict=True)
            weights = self.weights[panel.task.name]
            for name in weights.keys() - outputs.keys():
                if self.joint:
                    (results,) = self.members.run({self.joint[name]: images}).values()
                    outputs |= {key: [one[key] for one in results] for key in results[0]}
                else:
                    outputs[name] = self.members[name](images)
            fused = sum(
                weight * np.stack([output.probabilities for output in outputs[name]])
                for name, weight in weights.items()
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
            with tempfile.TemporaryDirectory() as folder:
                uploads = {Path(folder, one.filename): one for one in request.getlist("file")}
                for path, upload in uploads.items():
                    path.write_bytes(upload.file.read())
                return self.panels.prepare(*uploads)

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
