"""Everything in a job that can be refused without looking at the data."""

from collections import Counter
from collections.abc import Collection, Iterable

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.job import Job
from tumorboard.members.registry import check_member
from tumorboard.members.spec import MemberSpec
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
    _check_combinations(job, [member for members in by_task.values() for member in members])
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


def _check_combinations(job: Job, members: list[MemberSpec]) -> None:
    """Heads and tuning need one network a member, and one validation part that it never saw."""
    plain = not any(member.is_head or member.tune for member in members)
    if not plain and ((job.folds or 1) > 1 or job.last_fit):
        raise TumorboardError("`folds` and `last_fit` do not go with heads or `tune`. Remove one.")
    if (job.folds or 1) > 1 and job.last_fit:
        raise TumorboardError("With `folds`, every case is trained on already. Remove `last_fit`.")
    if job.cross_validate and job.split.file:
        raise TumorboardError("`cross_validate` makes its own splits. Remove it, or `split.file`.")
    by_name = {member.name: member for member in members}
    fed = {name for member in members for name in member.inputs}
    for member in members:
        if member.tune and member.workers > 1:
            raise TumorboardError(f"Member '{member.name}': `tune` does not go with `workers`.")
        if member.mirror and member.name in fed:
            raise TumorboardError(f"Member '{member.name}' feeds a head, so it cannot `mirror`.")
        if member.shares:
            _require("member", [member.shares], set(map(str, by_name)))
            source, alike = by_name[member.shares], {"model", "options", "size", "pretrained"}
            if (
                source.model_dump(include=alike) != member.model_dump(include=alike)
                or TASKS[str(source.task)].auxiliary != member.task
                or source.tune
                or source.name in fed
            ):
                raise TumorboardError(
                    f"Member '{member.name}' must be a segmenter, and '{source.name}' a classifier "
                    "with the same model, options and size, and with no heads or `tune`."
                )


def _require(kind: str, given: Iterable[str | None], known: Collection[str]) -> None:
    for name in given:
        if name is not None and name not in known:
            advice = did_you_mean(name, known) if known else "List the job's `members`."
            raise TumorboardError(f"There is no {kind} '{name}'. {advice}")
