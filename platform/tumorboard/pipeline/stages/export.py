"""Writing the members and what was fitted for them into a bundle's folder."""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import zip_longest
from pathlib import Path

from tumorboard.bundles.bundle import Bundle, checksums
from tumorboard.bundles.manifest import Manifest, MemberRecord, MethodResult, Panel, member_folder
from tumorboard.ensemble.router import Routing
from tumorboard.export import contents
from tumorboard.export.backends import choose_backends
from tumorboard.export.brain_extraction import export_skulls
from tumorboard.export.joint import join_networks
from tumorboard.export.onnx_export import export_member
from tumorboard.inference.backends import REFERENCE, machine_kind
from tumorboard.inference.runtimes import TorchRuntime
from tumorboard.job import Job
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.ensemble import Ensemble, Ensembles
from tumorboard.planning.plan import Plan
from tumorboard.planning.saved_job import as_trained, settled_job, without_paths
from tumorboard.training.trained import TrainedMember


@dataclass(frozen=True)
class Draft:
    """A bundle that is whole but for its test scores, its report and its seal."""

    bundle: Bundle
    plan: Plan
    job: Job
    """As it ran."""
    members: Mapping[str, TrainedMember]


def export_bundle(run: Run, ensembles: Ensembles) -> Draft:
    trained, plan = ensembles.members, ensembles.members.plan
    folder = Path(tempfile.mkdtemp(prefix=f"{run.version}-", dir=run.scratch))
    members = {member.name: member for task in trained.tasks for member in task.members}
    job = settled_job(
        plan,
        (as_trained(member.spec, member.outcomes) for member in members.values()),
        (spec for task in trained.tasks for spec in task.plan.ensembles),
        run.records / "split.csv",
    )
    with run.stage("exporting"):
        deadline = run.budget.deadline(trained.reserve.after_export)
        # All are exported before any is sped up, which is skipped where time runs short.
        gaps = {
            name: export_member(name, one.built.network, one.examples, folder / member_folder(name))
            for name, one in members.items()
        }
        networks = _networks(members, folder)
        backends = _backends(run, ensembles, networks, folder, deadline)
        panels = tuple(_panel(run, one, gaps, backends, folder) for one in ensembles.by_task)
        contents.save_signatures(folder, plan.split, run.base.signatures if run.base else ())
        manifest = Manifest(
            version=run.version,
            panels=panels,
            results={one.task.name: _results(one) for one in ensembles.by_task},
            left_out=trained.left_out,
            timed_on=machine_kind(),
            data=contents.summary_of(plan.audit, plan.split),
            job=without_paths(job, run.base),
            libraries=contents.libraries(),
            skulls=export_skulls(folder, plan.split.train),
            checksums=checksums(folder),
        )
    return Draft(Bundle(folder, draft=manifest), plan, job, members)


def _results(ensemble: Ensemble) -> tuple[MethodResult, ...]:
    return tuple(
        MethodResult(
            method=name, routing=method.routing, validation_loss=method.loss, task=method.task
        )
        for name, method in ensemble.methods.items()
    )


def _networks(members: Mapping[str, TrainedMember], folder: Path) -> list[list[TrainedMember]]:
    """The members that each network answers for, once those that share weights are joined."""
    networks = {name: [one] for name, one in members.items() if not one.spec.shares}
    for member in members.values():
        if member.spec.shares:
            networks[member.spec.shares].append(member)
    for joined in networks.values():
        owner, *sharers = (folder / member_folder(one.name) for one in joined)
        if sharers:
            join_networks(owner, sharers)
    return list(networks.values())


def _backends(
    run: Run,
    ensembles: Ensembles,
    networks: list[list[TrainedMember]],
    folder: Path,
    deadline: float,
) -> dict[str, tuple[str, ...]]:
    """For the members that are served, and that may be sped up."""
    served = {
        member.name: member
        for one in ensembles.by_task
        for member, weight in zip(one.trained.members, _routing(one).weights, strict=True)
        if weight
    }
    # A head was fitted to exact features, so a served head's backbones stay as they are.
    heads = [member for member in served.values() if member.spec.inputs]
    wanted = served.keys() - {name for head in heads for name in (head.name, *head.spec.inputs)}
    backends: dict[str, tuple[str, ...]] = {}
    for joined in networks:
        if wanted & (names := {one.name for one in joined}):
            # Each member's score is checked, so each adds its time.
            allowed = len(joined) * run.budget.for_a_backend
            chosen = choose_backends(
                folder / member_folder(joined[0].name),
                [(one.config, TorchRuntime(one.out_of_fold_network)) for one in joined],
                sum(weight.numel() for weight in joined[0].built.network.parameters()),
                min(allowed, (deadline - time.monotonic()) / 2),
            )
            backends |= dict.fromkeys(names, chosen)
    return backends


def _routing(ensemble: Ensemble) -> Routing:
    return [*ensemble.methods.values()][-1].routing


def _panel(
    run: Run,
    ensemble: Ensemble,
    gaps: Mapping[str, float],
    backends: Mapping[str, tuple[str, ...]],
    folder: Path,
) -> Panel:
    trained = ensemble.trained
    shown = trained.cache.subset(trained.plan.held_out) if run.job.show_cases else None
    contents.save_knowledge(
        folder, ensemble.task.name, ensemble.familiarity, ensemble.knowledge, shown
    )
    records = []
    for member, contribution in zip_longest(trained.members, ensemble.contributions):
        records.append(
            MemberRecord(
                name=member.name,
                inputs=member.spec.inputs,
                shares=member.spec.shares,
                sweep=member.sweep,
                pretrained_weights=member.built.weights,
                licence=member.built.licence,
                training=tuple(map(asdict, member.outcomes)),
                export_gap=gaps[member.name],
                operations=member.operations,
                backends=backends.get(member.name, (REFERENCE,)),
                contribution=contribution,
            )
        )
    return Panel.model_validate(
        {
            "task": ensemble.task,
            "preprocessing": trained.plan.preprocessing,
            "members": records,
            "routing": _routing(ensemble),
            "known_cases": len(trained.plan.held_out),
            "validation_score": ensemble.validation_score,
            "cascade": ensemble.cascade,
            "calibration": ensemble.calibration,
            "quality": ensemble.quality,
            "described_by_answer": trained.plan.described_by_answer,
            "search_progress": ensemble.search_progress,
        }
    )
