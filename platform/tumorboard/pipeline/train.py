"""A training run from start to published bundle."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from tumorboard.bundles.manifest import Manifest, member_folder
from tumorboard.bundles.store import local_path, new_version, open_store
from tumorboard.datasets.audit import Audit, audit_data
from tumorboard.datasets.phantoms import write_phantoms
from tumorboard.datasets.splits import Split, split_cases
from tumorboard.ensemble.evidence import Evidence
from tumorboard.ensemble.selection import Ensemble, fit_ensemble, search_problems
from tumorboard.errors import TumorboardError
from tumorboard.folders import run_folder, scratch_folder
from tumorboard.inference.stages import Member
from tumorboard.job import PHANTOMS, Job
from tumorboard.pipeline.cluster import cluster_hardware, ray_session
from tumorboard.pipeline.fan_out import train_units
from tumorboard.pipeline.islands import search_weights
from tumorboard.pipeline.worker import Unit
from tumorboard.planning.budget import Budget
from tumorboard.planning.course import Course, prepare_course
from tumorboard.planning.hardware import Hardware
from tumorboard.planning.members import check_names, choose_members, choose_tasks
from tumorboard.planning.packing import Graduates, job_as_run, pack_bundle
from tumorboard.planning.rehearsal import load_members, rehearse
from tumorboard.reports.screen import Screen
from tumorboard.reports.training_text import print_data, print_plan, print_results
from tumorboard.tasks import Scores, Task
from tumorboard.training.assessment import sample_cases, tally_cases


@dataclass(frozen=True)
class Trained:
    path: Path
    """The published version."""
    run: Path
    """The private folder with the split, the audit and the job as it was run."""
    manifest: Manifest

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def scores(self) -> dict[str, Scores | None]:
        """By task, the served ensemble's scores on the test part."""
        return {task: methods[-1].test for task, methods in self.manifest.results.items()}


def run_job(job: Job, screen: Screen, started: float) -> Trained:
    """`started` is the `time.monotonic()` from which the time limit counts."""
    if job.data is None:
        raise TumorboardError(
            "There is no data to train on. Give --data DATA, or `data:` in a job."
        )
    check_names(job)
    store = open_store(job.store)
    with scratch_folder() as scratch:
        audit = _audit(job, job.data, scratch, screen)
        split = split_cases(audit, job.split, job.seed)
        print_data(screen, audit, split)
        tasks = choose_tasks(job, audit, [audited.case for audited in split.train])
        store.check_writable()
        version, draft = new_version(), scratch / "bundle"
        records = run_folder(version)
        split.save(records / "split.csv")
        (records / "audit.json").write_text(json.dumps(audit.to_json(), indent=1))
        with ray_session():
            run = _Run(job, audit, split, screen, scratch, draft, Budget.of(job, started))
            graduates = run.train(tasks, cluster_hardware())
        repeat = job_as_run(job, graduates, records / "split.csv")
        (records / "job.yaml").write_text(yaml.safe_dump(repeat.as_mapping(), sort_keys=False))
        bundle = store.publish(pack_bundle(draft, version, repeat, audit, split, graduates))
    print_results(screen, bundle, records, str(store), time.monotonic() - started)
    return Trained(bundle.folder, records, bundle.manifest)


def _audit(job: Job, data: str, scratch: Path, screen: Screen) -> Audit:
    path = local_path(data)
    if data == PHANTOMS and not path.exists():
        screen.say("Training on synthetic phantoms. Name your own scans with --data DATA.")
        path = write_phantoms(scratch / PHANTOMS)
    with screen.counter("auditing") as progress:
        return audit_data(path, scratch, job.reading, progress)


@dataclass(frozen=True)
class _Run:
    job: Job
    audit: Audit
    split: Split
    screen: Screen
    scratch: Path
    draft: Path
    budget: Budget

    def train(self, tasks: Sequence[Task], hardware: Hardware) -> list[Graduates]:
        specs = choose_members(self.job, tasks, self.audit.dimensions, hardware)
        count = sum(map(len, specs.values()))
        core_seconds = self.budget.core_seconds_each(hardware, count)
        courses = [
            prepare_course(
                self.job,
                self.audit,
                self.split,
                task,
                specs[task.name],
                hardware,
                core_seconds,
                self.scratch,
                self.screen.track,
            )
            for task in tasks
        ]
        rehearsals = [rehearse(course, self.audit, self.draft) for course in courses]
        assessment = sum(rehearsal.assessment_seconds for rehearsal in rehearsals)
        deadline = self.budget.training_deadline(assessment)
        print_plan(self.screen, courses, hardware, deadline and deadline - time.monotonic())
        units = [
            Unit(
                pupil.built.network,
                pupil.lesson,
                self.draft / member_folder(pupil.lesson.name),
                hardware.threads_each(count),
                1.5 * rehearsal.export_seconds,
            )
            for course, rehearsal in zip(courses, rehearsals, strict=True)
            for pupil in course.pupils
        ]
        with self.screen.bars([unit.lesson.name for unit in units]) as show:
            outcomes = train_units(units, hardware, deadline, self.scratch / "ray", show)
        panels = [load_members(course, self.draft) for course in courses]
        ensembles = self._weigh(courses, panels, self.budget.search_deadline(assessment))
        return [
            Graduates(course, outcomes, ensemble, self._test(course, members, ensemble))
            for course, members, ensemble in zip(courses, panels, ensembles, strict=True)
        ]

    def _weigh(
        self, courses: Sequence[Course], panels: Sequence[list[Member]], deadline: float | None
    ) -> list[Ensemble]:
        gathered = {
            course.task.name: self._evidence(course, members)
            for course, members in zip(courses, panels, strict=True)
            if course.validation
        }
        problems = {task: search_problems(evidence) for task, (evidence, _) in gathered.items()}
        every = [problem for of_task in problems.values() for problem in of_task]
        with self.screen.waiting("searching for weights"):
            found = iter(
                search_weights(
                    every, self.job.search, self.job.seed, deadline, self.scratch / "ray"
                )
            )
        ensembles = []
        for course in courses:
            task, names = course.task.name, [pupil.lesson.name for pupil in course.pupils]
            if task in gathered:
                searched = [next(found) for _ in problems[task]]
                ensembles.append(fit_ensemble(names, *gathered[task], searched))
            else:
                ensembles.append(Ensemble.plain(names))
        return ensembles

    def _evidence(self, course: Course, members: list[Member]) -> tuple[Evidence, np.ndarray]:
        cases = sample_cases(members, course.validation_cache)
        samples, descriptors = zip(
            *self.screen.track(cases, "validating", len(course.validation)), strict=True
        )
        patients = [audited.group for audited in course.validation]
        return Evidence.gather(samples, patients, course.search_loss), np.stack(descriptors)

    def _test(self, course: Course, members: list[Member], ensemble: Ensemble) -> dict[str, Scores]:
        """The only use of the test part, after all has been learned."""
        cases = [audited.case for audited in course.test]
        results = tally_cases(members, course.preprocessing, ensemble, self.audit, cases)
        tallies = list(self.screen.track(results, "testing", len(cases)))
        patients = np.array([audited.group for audited in course.test])
        return {
            method: course.task.scores(np.stack([case[method] for case in tallies]), patients)
            for method in (tallies[0] if tallies else ())
        }
