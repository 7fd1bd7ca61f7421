"""Getting every network of a run trained: tuned ones on Ray Tune, the others on Ray Train."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tumorboard.bundles.manifest import SweepResult
from tumorboard.errors import TumorboardError
from tumorboard.job import Job
from tumorboard.pipeline.courier import Courier
from tumorboard.pipeline.fan_out import train_units
from tumorboard.pipeline.sweep import Candidate, Verdict, sweep
from tumorboard.pipeline.worker import Unit
from tumorboard.planning.course import Course, Pupil
from tumorboard.planning.hardware import Hardware
from tumorboard.planning.members import without
from tumorboard.reports.screen import Screen
from tumorboard.reports.tensorboard import tensorboard_log
from tumorboard.training.progress import Progress
from tumorboard.training.workspace import Workspace

_TUNE_START_SECONDS = 8


@dataclass(frozen=True)
class School:
    job: Job
    hardware: Hardware
    workspace: Workspace
    courier: Courier
    screen: Screen
    storage: Path
    left_out: dict[str, str] = field(default_factory=dict)
    """Filled in by `teach`: members that could not be trained, and why."""

    def teach(self, courses: Sequence[Course], deadline: float | None) -> list[Course]:
        """The courses with only the pupils whose weights are now in the workspace."""
        own = [(c, pupil) for c in courses for pupil in c.pupils if not pupil.spec.shares]
        if not self.job.resume:
            for key in (key for _, pupil in own for key in pupil.keys):
                self.workspace.forget(key)
        candidates = [
            Candidate(self.units(pupil)[0], c.patients[c.held_out].tolist(), c.search_loss)
            for c, pupil in own
            if pupil.settings
        ]
        plain = [unit for _, pupil in own if not pupil.settings for unit in self.units(pupil)]
        waiting = [unit for unit in plain if not self.workspace.result(unit.key)]
        if kept := [unit.lesson.name for unit in plain if all(unit is not w for w in waiting)]:
            self.screen.say(f"Kept from an earlier run: {', '.join(kept)}")

        verdicts = {}
        if candidates:
            share = len(candidates) / (len(candidates) + sum(unit.workers for unit in waiting))
            until = _part_of(deadline, share)
            with self.screen.waiting(f"trying {len(candidates)} settings"):
                until = until and until - _TUNE_START_SECONDS
                verdicts = sweep(candidates, self.hardware, until, self.storage)
        failed = self.train(waiting, deadline)
        for _, pupil in own:
            if causes := [failed[one.name] for one in pupil.lessons if one.name in failed]:
                self.left_out[pupil.name] = causes[0]
        keys = {pupil.name: pupil.keys for _, pupil in own}
        return [self._survivors(course, verdicts, keys) for course in courses]

    def units(self, pupil: Pupil) -> list[Unit]:
        shared = (self.workspace, self.courier, self.job.checkpoint_every, pupil.spec.workers)
        return [
            Unit(pupil.built.network, lesson, key, *shared)
            for lesson, key in zip(pupil.lessons, pupil.keys, strict=True)
        ]

    def train(self, units: Sequence[Unit], deadline: float | None) -> dict[str, str]:
        """Larger crews go first and alone, so that none waits behind lone workers for ever."""
        failed: dict[str, str] = {}
        sizes = sorted({unit.workers for unit in units}, reverse=True)
        with self._watching([unit.lesson.name for unit in units]) as show:
            for size in sizes:
                group = [unit for unit in units if unit.workers == size]
                ahead = sum(unit.workers for unit in units if unit.workers <= size)
                until = _part_of(deadline, size * len(group) / ahead)
                failed |= train_units(group, self.hardware, until, self.storage, show)
        return failed

    @contextmanager
    def _watching(self, names: Sequence[str]) -> Iterator[Callable[[Mapping[str, Progress]], None]]:
        with self.screen.bars(names) as bars, tensorboard_log(self.job.tensorboard) as log:

            def show(states: Mapping[str, Progress]) -> None:
                bars({name: (state.done, state.loss) for name, state in states.items()})
                log(states)

            yield show

    def _survivors(
        self, course: Course, verdicts: Mapping[str, Verdict], keys: Mapping[str, tuple[str, ...]]
    ) -> Course:
        pupils = []
        for name in dict.fromkeys(pupil.name for pupil in course.pupils):
            first, *others = (pupil for pupil in course.pupils if pupil.name == name)
            pupil = _winner([first, *others], verdicts) if first.settings else first
            if not pupil:
                self.left_out[name] = "diverged or ran out of memory with each of its settings."
            elif source := pupil.spec.shares:
                if source in self.left_out:
                    self.left_out[name] = f"shares the weights of '{source}'."
                pupil = replace(pupil, keys=keys[source])
            if pupil and name not in self.left_out:
                pupils.append(pupil)
        for head in course.heads:
            if lost := self.left_out.keys() & set(head.inputs):
                self.left_out[str(head.name)] = f"needs the features of '{min(lost)}'."
        heads = [head for head in course.heads if head.name not in self.left_out]
        if not pupils and not heads:
            causes = " ".join(f"Member '{name}' {why}" for name, why in self.left_out.items())
            raise TumorboardError(f"No member is left to {course.task.name}. {causes}")
        ensembles = without(course.ensembles, self.left_out) if self.left_out else course.ensembles
        return replace(course, pupils=pupils, heads=heads, ensembles=ensembles)


def _part_of(deadline: float | None, share: float) -> float | None:
    now = time.monotonic()
    return deadline and now + share * (deadline - now)


def _winner(candidates: Sequence[Pupil], verdicts: Mapping[str, Verdict]) -> Pupil | None:
    """The candidate with the least validation loss."""
    judged = [
        (one, verdicts[name]) for one in candidates if (name := one.lessons[0].name) in verdicts
    ]
    tried = tuple(
        SweepResult(settings=dict(p.settings), validation_loss=v.loss, validation_score=v.score)
        for p, v in judged
    )
    return replace(min(judged, key=lambda pair: pair[1].loss)[0], sweep=tried) if judged else None
