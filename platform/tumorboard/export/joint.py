"""Joining members that share weights into one network, with an output for each."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tumorboard.bundles.manifest import ONNX_FILE


def join_networks(folder: Path, sharers: Sequence[Path]) -> None:
    """The network in `folder` gains the sharers' outputs in order, and their folders are removed.

    What two graphs compute alike, from the same weights, is computed once. This needs no knowledge
    of the networks, or of the mirroring, resizing and folds around them.
    """
    import onnx

    model = onnx.load(folder / ONNX_FILE)
    graph, known = model.graph, dict[object, list[str]]()
    for number, place in enumerate([folder, *sharers]):
        other = onnx.load(place / ONNX_FILE).graph
        if not number:
            for field in ("node", "initializer", "output", "value_info"):
                graph.ClearField(field)
        _add(graph, other, f"{place.name}/" if number else "", known)
    onnx.save(model, folder / ONNX_FILE)
    for place in sharers:
        shutil.rmtree(place)


def _add(graph: Any, other: Any, prefix: str, known: dict[object, list[str]]) -> None:
    """`known` has the names in `graph` of every weight and result, by what it is made from."""
    renamed = {"": ""} | {one.name: one.name for one in other.input}

    def is_new(key: object, names: Sequence[str]) -> bool:
        new = key not in known
        own = known.setdefault(key, [name and prefix + name for name in names])
        renamed.update(zip(names, own, strict=True))
        return new

    for weight in other.initializer:
        name, weight.name = weight.name, ""
        if is_new(hashlib.sha256(weight.SerializeToString()).digest(), [name]):
            weight.name = renamed[name]
            graph.initializer.append(weight)
    for node in other.node:
        inputs = [renamed[name] for name in node.input]
        # The exporter stores equal weights once, and picks the one to keep anew for each graph.
        if node.op_type == "Identity":
            renamed[node.output[0]] = inputs[0]
            continue
        attributes = tuple(one.SerializeToString() for one in node.attribute)
        if is_new((node.op_type, *inputs, attributes, len(node.output)), node.output):
            node.name = prefix + node.name
            node.input[:], node.output[:] = inputs, [renamed[name] for name in node.output]
            graph.node.append(node)
    for output in other.output:
        source, output.name = renamed[output.name], prefix + output.name
        if source != output.name:
            graph.node.add(op_type="Identity", input=[source], output=[output.name])
        graph.output.append(output)
