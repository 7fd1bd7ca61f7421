"""Writing the members and what was fitted for them into a bundle's folder."""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import zip_longest
from pathlib import Path

from tumorboard.bundles.bundle import Bundle, checksums
from tumorboard.bundles.manifest import Manifest, MemberRecord, MethodResult, Panel, member_folder
from tumorboard.export import contents
from tumorboard.export.backends import choose_backends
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
        panels = tuple(_panel(run, one, gaps, folder, deadline) for one in ensembles.by_task)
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
            checksums=checksums(folder),
        )
    return Draft(Bundle(folder, draft=manifest), plan, job, members)


def _results(ensemble: Ensemble) -> tuple[MethodResult, ...]:
    return tuple(
        MethodResult(method=name, routing=method.routing, validation_loss=method.loss)
        for name, method in ensemble.methods.items()
    )


def _panel(
    run: Run, ensemble: Ensemble, gaps: Mapping[str, float], folder: Path, deadline: float
) -> Panel:
    trained, routing = ensemble.trained, [*ensemble.methods.values()][-1].routing
    shown = trained.cache.subset(trained.plan.held_out) if run.job.show_cases else None
    contents.save_knowledge(
        folder, ensemble.task.name, ensemble.familiarity, ensemble.knowledge, shown
    )
    served = [one for one, weight in zip(trained.members, routing.weights, strict=True) if weight]
    # A head was fitted to exact features, so a served head's backbones stay as they are.
    exact = {
        name
        for member in served
        if member.spec.inputs
        for name in (member.name, *member.spec.inputs)
    }
    records = []
    for member, contribution in zip_longest(trained.members, ensemble.contributions):
        place, network = folder / member_folder(member.name), member.built.network
        backends: tuple[str, ...] = (REFERENCE,)
        if member.name in {one.name for one in served} - exact:
            backends = choose_backends(
                place,
                member.config,
                TorchRuntime(member.out_of_fold_network),
                sum(weight.numel() for weight in network.parameters()),
                min(run.budget.for_a_backend, (deadline - time.monotonic()) / 2),
            )
        records.append(
            MemberRecord(
                name=member.name,
                inputs=member.spec.inputs,
                sweep=member.sweep,
                pretrained_weights=member.built.weights,
                licence=member.built.licence,
                training=tuple(map(asdict, member.outcomes)),
                export_gap=gaps[member.name],
                operations=member.operations,
                backends=backends,
                contribution=contribution,
            )
        )
    return Panel.model_validate(
        {
            "task": ensemble.task,
            "preprocessing": trained.plan.preprocessing,
            "members": records,
            "routing": routing,
            "known_cases": len(trained.plan.held_out),
            "validation_score": ensemble.validation_score,
            "cascade": ensemble.cascade,
            "calibration": ensemble.calibration,
            "search_progress": ensemble.search_progress,
        }
    )
