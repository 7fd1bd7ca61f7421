"""Everything in a job that can be refused without looking at the data."""

from collections import Counter
from collections.abc import Collection, Iterable

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.job import Job
from tumorboard.members.registry import check_member
from tumorboard.planning.members import candidates, name_members, suits
from tumorboard.preprocess.texture import TEXTURE
from tumorboard.tasks import TASKS


def check_names(job: Job) -> None:
    tasks = TASKS.values()
    _require("task", [job.task, *(member.task for member in job.members)], TASKS)
    _require("search loss", [job.search.loss], {name for t in tasks for name in t.search_losses})
    _require("score", job.scores, {name for task in tasks for name in task.further_scores})
    for member in job.members:
        check_member(member)
        if member.task and not suits(member, member.task):
            raise TumorboardError(f"Model '{member.model}' cannot {member.task}.")

    by_task = name_members(job.members, list(TASKS))
    for members in by_task.values():
        backbones = {str(member.name) for member in members if not member.is_head}
        for member in members:
            _require("input for a head", member.inputs, {*backbones, TEXTURE})
            for _, candidate in candidates(member):
                check_member(candidate)
    names = [{str(member.name) for member in members} for members in by_task.values()]
    for ensemble in job.ensembles:
        _require("member", ensemble.members, set().union(*names))
        if not any(of_task >= set(ensemble.members) for of_task in names):
            raise TumorboardError(f"Ensemble '{ensemble.title}' mixes members of different tasks.")
    titles = [str(member.name) for members in by_task.values() for member in members]
    titles += [ensemble.title for ensemble in job.ensembles]
    titles += [TEXTURE, *([] if job.ensembles else ["routed"])]
    for title, count in Counter(map(str.casefold, titles)).items():
        if count > 1:
            raise TumorboardError(
                f"The name '{title}' is taken. Give one of the two another `name`."
            )


def _require(kind: str, given: Iterable[str | None], known: Collection[str]) -> None:
    for name in given:
        if name is not None and name not in known:
            advice = did_you_mean(name, known) if known else "List the job's `members`."
            raise TumorboardError(f"There is no {kind} '{name}'. {advice}")
