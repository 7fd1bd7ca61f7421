"""A training run from start to published bundle."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import REPORT_FILE, Manifest
from tumorboard.bundles.store import Store, new_version, open_bundle, open_store
from tumorboard.bundles.writer import seal
from tumorboard.datasets.audit import Audit, audit_data
from tumorboard.datasets.phantoms import write_phantoms
from tumorboard.datasets.splits import Split, split_cases
from tumorboard.errors import TumorboardError
from tumorboard.folders import run_folder, scratch_folder, trim_cache
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.scoring import score_cases
from tumorboard.inference.variants import machine_kind
from tumorboard.job import PHANTOMS, Job
from tumorboard.pipeline.cluster import ray_session
from tumorboard.pipeline.courier import courier_for
from tumorboard.pipeline.nodes import cluster_hardware, on_every_node
from tumorboard.pipeline.plan import Plan, make_plan, with_step_counts
from tumorboard.pipeline.school import School
from tumorboard.pipeline.weighing import examine_course, weigh
from tumorboard.planning import packing
from tumorboard.planning.budget import Budget
from tumorboard.planning.checks import check_names
from tumorboard.planning.course import Course
from tumorboard.planning.export import on_the_gpu
from tumorboard.planning.fine_tuning import Earlier
from tumorboard.planning.members import choose_tasks
from tumorboard.planning.rehearsal import rehearse
from tumorboard.reports.html import Report
from tumorboard.reports.screen import Screen
from tumorboard.reports.training_text import print_data, print_next_steps, print_plan, print_results
from tumorboard.storage.mirror import local_data
from tumorboard.tasks import Scores
from tumorboard.training.workspace import Workspace


@dataclass(frozen=True)
class Trained:
    path: Path
    """The published version; from S3, its copy in this machine's cache."""
    run: Path
    """The private folder with the split, the audit, the full report and the job as it was run."""
    manifest: Manifest

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def scores(self) -> dict[str, Scores | None]:
        """By task, the served ensemble's scores on the test part."""
        return {task: methods[-1].test for task, methods in self.manifest.results.items()}


@dataclass(frozen=True)
class Run:
    job: Job
    audit: Audit
    split: Split
    store: Store
    workspace: Workspace
    scratch: Path
    screen: Screen
    started: float
    """The `time.monotonic()` from which the time limit counts."""
    earlier: Earlier | None = None

    def save_plan(self, file: Path) -> None:
        """Writes a job with every choice made, and beside it the split. Trains nothing for good."""
        split_file = file.absolute().with_suffix(".split.csv")
        self.split.save(split_file)
        with self._planned() as (plan, school, deadline, _):
            courses = with_step_counts(school, plan.courses, deadline)
        _save_job(packing.settled_job(plan.job, courses, split_file), file)
        self.screen.say(f"Saved the plan. Next: tumorboard train {file}")

    def train(self) -> Trained:
        version, draft, screen = new_version(), self.scratch / "bundle", self.screen
        records = run_folder(version)
        self.split.save(records / "split.csv")
        (records / "audit.json").write_text(json.dumps(self.audit.to_json(), indent=1))
        budget = Budget.of(self.job, self.started)
        with self._planned() as (plan, school, deadline, assessment):
            courses = school.teach(plan.courses, deadline)
            graduations = [
                examine_course(course, self.workspace, draft, self.scratch, screen)
                for course in courses
            ]
            until = budget.search_deadline(assessment)
            panels, results = weigh(
                graduations, self.job, budget.seconds, until, draft, self.scratch, screen
            )
        courses = [graduation.course for graduation in graduations]
        repeat = packing.settled_job(plan.job, courses, records / "split.csv")
        _save_job(repeat, records / "job.yaml")
        packing.save_signatures(draft, self.split, self.earlier)
        manifest = Manifest(
            version=version,
            panels=tuple(panels),
            results=results,
            left_out=school.left_out,
            timed_on=machine_kind(),
            data=packing.summary_of(self.audit, self.split),
            job=packing.without_paths(repeat, self.earlier),
            libraries=packing.libraries(),
        )
        bundle = self.store.publish(self._tested(seal(draft, manifest), courses, records))
        self.workspace.prune(_keys(plan.courses))
        print_results(screen, bundle.manifest, self.job.scores)
        seconds = time.monotonic() - self.started
        print_next_steps(screen, bundle.location, records, str(self.store), seconds)
        return Trained(bundle.folder, records, bundle.manifest)

    @contextmanager
    def _planned(self) -> Iterator[tuple[Plan, School, float | None, float]]:
        """With Ray up: the plan, who trains it, by when, and the seconds kept for what follows."""
        job, audit, split, screen = self.job, self.audit, self.split, self.screen
        print_data(screen, audit, split)
        tasks = choose_tasks(job, audit, [audited.case for audited in split.train])
        budget = Budget.of(job, self.started)
        with ray_session():
            hardware = cluster_hardware()
            on_every_node(self.workspace.check_reachable)
            limited = job.model_copy(update={"time_limit": budget.seconds})
            plan = make_plan(
                limited,
                audit,
                split,
                tasks,
                hardware,
                self.workspace,
                self.earlier,
                self.scratch,
                screen,
            )
            assessment = sum(
                rehearse(course, audit, self.scratch, not job.members, budget.seconds)
                for course in plan.courses
            )
            deadline = budget.training_deadline(assessment)
            seconds = deadline and deadline - time.monotonic()
            print_plan(screen, plan.courses, hardware, plan.speed, seconds)
            with courier_for(course.cache.path for course in plan.courses) as courier:
                storage = self.scratch / "ray"
                school = School(plan.job, hardware, self.workspace, courier, screen, storage)
                yield plan, school, deadline, assessment

    def _tested(self, draft: Bundle, courses: Sequence[Course], records: Path) -> Bundle:
        """The only use of the test part, after all has been learned."""
        predictor = Predictor(draft)
        predictor.members.replace(on_the_gpu(courses, draft.folder))
        with self.screen.counter("testing") as progress:
            cards, failures = score_cases(predictor, self.audit, self.split.test, progress)
        if failures:
            raise TumorboardError(failures[0].cause)
        results = dict(draft.manifest.results)
        for card in (card for card in cards if card.cases):
            results[card.task.name] = tuple(
                result.model_copy(update={"test": card.scores(result.method)})
                for result in results[card.task.name]
            )
        manifest = draft.manifest.model_copy(update={"results": results})
        report = Report(
            manifest, self.audit, [card for card in cards if card.cases], "the test part"
        )
        (draft.folder / REPORT_FILE).write_text(report.shareable(), encoding="utf-8")
        (records / REPORT_FILE).write_text(report.private(predictor), "utf-8", "replace")
        return seal(draft.folder, manifest)


@contextmanager
def open_run(job: Job, screen: Screen, started: float) -> Iterator[Run]:
    """Checks the job and the store, and audits and splits the data."""
    if job.data is None:
        raise TumorboardError(
            "There is no data to train on. Give --data DATA, or `data:` in a job."
        )
    earlier = Earlier(open_bundle(job.start_from)) if job.start_from else None
    job = earlier.with_its_members(job) if earlier else job
    check_names(job)
    trim_cache()
    store = open_store(job.store)
    with ExitStack() as stack:
        workspace = Workspace.open(store.place)
        stack.callback(workspace.close)
        scratch = stack.enter_context(scratch_folder())
        path = stack.enter_context(local_data(str(job.data)))
        if job.data == PHANTOMS and not path.exists():
            screen.say("Training on synthetic phantoms. Name your own scans with --data DATA.")
            path = write_phantoms(scratch / PHANTOMS)
        with screen.counter("auditing") as progress:
            audit = audit_data(path, scratch, job.reading, progress)
        split = split_cases(audit, job.split, job.seed)
        split = earlier.keeping_seen_in_training(job, audit, split) if earlier else split
        yield Run(job, audit, split, store, workspace, scratch, screen, started, earlier)


def _keys(courses: Sequence[Course]) -> list[str]:
    return [key for course in courses for pupil in course.pupils for key in pupil.keys]


def _save_job(job: Job, file: Path) -> None:
    file.write_text(yaml.safe_dump(job.as_mapping(), sort_keys=False), encoding="utf-8")
