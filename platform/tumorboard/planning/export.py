"""From the weights that workers left to members that can run."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from tumorboard.bundles.manifest import ONNX_FILE, member_folder
from tumorboard.errors import StorageError
from tumorboard.inference.members import Member
from tumorboard.inference.predictor import share_cores
from tumorboard.inference.runtimes import OnnxRuntime, Runtime, TorchRuntime
from tumorboard.members.build import assemble
from tumorboard.planning.course import Course, Pupil
from tumorboard.training.export import export_member
from tumorboard.training.learner import Tensors, under
from tumorboard.training.lesson import Outcome, slot_for
from tumorboard.training.workspace import Workspace

Witnesses = list[dict[str, Member]]
"""For each fold, the members as they were without having seen the cases that it holds out."""


def export_pupil(
    course: Course, pupil: Pupil, workspace: Workspace, folder: Path, scratch: Path
) -> tuple[Pupil, list[Member]]:
    """Writes the member into the bundle's folder. Returns it, and its witness for each fold."""
    results = [workspace.result(key) for key in pupil.keys]
    if not all(results):
        raise StorageError(
            f"{workspace.store}: the trained weights of '{pupil.name}' are gone. Run the job again."
        )
    saved = [result for result in results if result]
    slot, examples = slot_for(course.task, course.preprocessing), pupil.lessons[0].examples()

    def exported(weights: list[Tensors], place: Path) -> tuple[nn.Module, float]:
        network = assemble(pupil.spec, [_with_weights(pupil, one) for one in weights], slot)
        return network, export_member(pupil.name, network, examples, place)

    final = [under("network", one.tensors) for one in saved]
    network, gap = exported(final, folder / member_folder(pupil.name))
    witnesses = []
    for fold, one in enumerate(saved):
        earlier, place, witness = under("witness", one.tensors), folder, network
        if earlier or len(saved) > 1:
            place = scratch / f"fold-{fold}"
            witness, _ = exported([earlier or final[fold]], place / member_folder(pupil.name))
        witnesses.append(as_member(course, pupil, place, witness))
    outcomes = tuple(Outcome(**one.notes) for one in saved)
    served = replace(pupil.built, network=network)
    return replace(pupil, built=served, outcomes=outcomes, gap=gap), witnesses


def as_member(course: Course, pupil: Pupil, folder: Path, network: nn.Module) -> Member:
    """As exported under `folder`, or on this machine's GPU if it has one."""
    runtime: Runtime
    if torch.cuda.is_available() and not pupil.spec.is_head:
        runtime = TorchRuntime(network, "cuda")
    else:
        threads = share_cores(course.preprocessing.dimensions)[1]
        runtime = OnnxRuntime(folder / member_folder(pupil.name) / ONNX_FILE, threads)
    return Member(course.task, course.preprocessing.window, runtime, pupil.spec.inputs)


def on_the_gpu(courses: Sequence[Course], folder: Path) -> dict[str, Member]:
    """The served networks, if this machine has a GPU to test them on."""
    return {
        pupil.name: as_member(course, pupil, folder, pupil.built.network)
        for course in courses
        for pupil in course.pupils
        if torch.cuda.is_available() and not pupil.spec.is_head
    }


def _with_weights(pupil: Pupil, weights: Mapping[str, torch.Tensor]) -> nn.Module:
    """A segmenter that shares a classifier's weights has no use for that one's last layers."""
    network = copy.deepcopy(pupil.built.network)
    if pupil.spec.shares:
        weights = {name: weights[name] for name in network.state_dict()}
    network.load_state_dict(weights)
    return network
