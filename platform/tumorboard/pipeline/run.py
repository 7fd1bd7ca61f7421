"""The stages of a run that need Ray, from split data to tested members."""

import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tumorboard.bundles.manifest import SweepResult, member_folder
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.splits import Split
from tumorboard.ensemble.evidence import Evidence
from tumorboard.ensemble.methods import Method, Weighing
from tumorboard.job import Job
from tumorboard.pipeline.fan_out import train_units
from tumorboard.pipeline.islands import search_weights
from tumorboard.pipeline.sweep import Candidate, Verdict, sweep
from tumorboard.pipeline.worker import Unit
from tumorboard.planning.budget import Budget
from tumorboard.planning.course import Course, Pupil
from tumorboard.planning.hardware import Hardware
from tumorboard.planning.heads import fit_heads
from tumorboard.planning.members import choose_members
from tumorboard.planning.packing import Graduates
from tumorboard.planning.preparation import prepare_course
from tumorboard.planning.rehearsal import rehearse
from tumorboard.reports.screen import Screen
from tumorboard.reports.training_text import print_plan
from tumorboard.tasks import Scores, Task
from tumorboard.training.assessment import Assessor


@dataclass(frozen=True)
class Run:
    job: Job
    audit: Audit
    split: Split
    hardware: Hardware
    budget: Budget
    screen: Screen
    scratch: Path

    @property
    def draft(self) -> Path:
        """The bundle in the making."""
        return self.scratch / "bundle"

    def graduate(self, tasks: Sequence[Task]) -> list[Graduates]:
        courses = self._prepare(tasks)
        rehearsals = [rehearse(course, self.audit, self.scratch) for course in courses]
        assessment = sum(rehearsal.assessment_seconds for rehearsal in rehearsals)
        deadline = self.budget.training_deadline(assessment)
        print_plan(self.screen, courses, self.hardware, deadline and deadline - time.monotonic())
        export_seconds = 1.5 * max(rehearsal.export_seconds for rehearsal in rehearsals)
        panels = self._train(courses, deadline, export_seconds)
        with self.screen.waiting("fitting heads"):
            for course, pupils in zip(courses, panels, strict=True):
                if course.heads:
                    backbones = course.assessor(pupils, self.draft)
                    pupils += fit_heads(course, backbones, self.draft, self.scratch)
        assessors = [
            c.assessor(pupils, self.draft) for c, pupils in zip(courses, panels, strict=True)
        ]
        weighed = self._weigh(courses, assessors, self.budget.search_deadline(assessment))
        return [
            Graduates(course, pupils, methods, self._test(course, assessor, methods))
            for course, pupils, assessor, methods in zip(
                courses, panels, assessors, weighed, strict=True
            )
        ]

    def _prepare(self, tasks: Sequence[Task]) -> list[Course]:
        specs = choose_members(self.job, tasks, self.audit.dimensions, self.hardware)
        core_seconds = self.budget.core_seconds_each(self.hardware, sum(map(len, specs.values())))
        return [
            prepare_course(
                self.job,
                self.audit,
                self.split,
                task,
                specs[task.name],
                self.hardware,
                core_seconds,
                self.scratch,
                self.screen.track,
            )
            for task in tasks
        ]

    def _train(
        self, courses: Sequence[Course], deadline: float | None, export_seconds: float
    ) -> list[list[Pupil]]:
        """Tuned members on Ray Tune, then the others on Ray Train, each with an equal share."""
        every = [(course, pupil) for course in courses for pupil in course.pupils]
        tuned = [(course, pupil) for course, pupil in every if pupil.settings]
        plain = [pupil for _, pupil in every if not pupil.settings]

        def unit(pupil: Pupil, among: int) -> Unit:
            folder = self.draft / member_folder(pupil.lesson.name)
            threads = self.hardware.threads_each(among)
            return Unit(pupil.built.network, pupil.lesson, folder, threads, export_seconds)

        finished: dict[str | None, Pupil] = {}
        if tuned:
            candidates = [
                Candidate(unit(pupil, len(tuned)), c.validation_cache, c.patients, c.search_loss)
                for c, pupil in tuned
            ]
            until = self.budget.sweep_deadline(deadline, len(tuned) / len(every))
            with self.screen.waiting(f"trying {len(tuned)} settings"):
                verdicts = sweep(candidates, self.hardware, until, self.scratch / "ray")
            for name in dict.fromkeys(pupil.spec.name for _, pupil in tuned):
                finished[name] = self._winner(
                    [p for _, p in tuned if p.spec.name == name], verdicts
                )
        if plain:
            units = [unit(pupil, len(plain)) for pupil in plain]
            with self.screen.bars([pupil.lesson.name for pupil in plain]) as show:
                outcomes = train_units(units, self.hardware, deadline, self.scratch / "ray", show)
            for pupil in plain:
                outcome, gap = outcomes[pupil.lesson.name]
                finished[pupil.spec.name] = replace(pupil, outcome=outcome, gap=gap)
        return [
            [finished[name] for name in dict.fromkeys(pupil.spec.name for pupil in course.pupils)]
            for course in courses
        ]

    def _winner(self, candidates: Sequence[Pupil], verdicts: Mapping[str, Verdict]) -> Pupil:
        """The candidate with the least validation loss takes the member's name and its place."""
        judged = [(pupil, verdicts[pupil.lesson.name]) for pupil in candidates]
        best, verdict = min(judged, key=lambda pair: pair[1].loss)
        name = str(best.spec.name)
        for pupil in candidates:
            folder = self.draft / member_folder(pupil.lesson.name)
            if pupil is best:
                folder.rename(self.draft / member_folder(name))
            else:
                shutil.rmtree(folder)
        tried = tuple(
            SweepResult(settings=dict(p.settings), validation_loss=v.loss, validation_score=v.score)
            for p, v in judged
        )
        lesson = replace(best.lesson, name=name)
        return replace(best, lesson=lesson, outcome=verdict.outcome, gap=verdict.gap, sweep=tried)

    def _weigh(
        self, courses: Sequence[Course], assessors: Sequence[Assessor], deadline: float | None
    ) -> list[dict[str, Method]]:
        weighings = [
            Weighing(list(assessor.members), course.ensembles, self._evidence(course, assessor))
            for course, assessor in zip(courses, assessors, strict=True)
        ]
        problems = [weighing.search_problems() for weighing in weighings]
        every = [problem for of_task in problems for problem in of_task]
        with self.screen.waiting("searching for weights"):
            storage = self.scratch / "ray"
            found = iter(search_weights(every, self.job.search, self.job.seed, deadline, storage))
        return [
            weighing.methods([next(found) for _ in of_task])
            for weighing, of_task in zip(weighings, problems, strict=True)
        ]

    def _evidence(self, course: Course, assessor: Assessor) -> Evidence | None:
        if not course.validation:
            return None
        samples = assessor.samples(course.validation_cache)
        tracked = list(self.screen.track(samples, "validating", len(course.validation)))
        return Evidence.gather(tracked, course.patients, course.search_loss)

    def _test(
        self, course: Course, assessor: Assessor, methods: Mapping[str, Method]
    ) -> dict[str, Scores]:
        """The only use of the test part, after all has been learned."""
        cases = [audited.case for audited in course.test]
        results = assessor.tallies(methods, self.audit, cases)
        tallies = list(self.screen.track(results, "testing", len(cases)))
        patients = np.array([audited.group for audited in course.test])
        return {
            method: course.task.scores(np.stack([case[method] for case in tallies]), patients)
            for method in (methods if tallies else ())
        }
