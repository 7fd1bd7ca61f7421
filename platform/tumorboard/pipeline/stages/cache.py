"""Preprocessing the training and validation cases, into a cache that lasts from run to run.

An entry of the cache is one shard. Its name starts with a key of how its cases were prepared, and
each case in it is filed under a key of its content, so a run prepares only what is new.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.cache import Cache, StoredArray, read_shard, write_shard
from tumorboard.errors import TumorboardError
from tumorboard.folders import EXAMPLES, cache_entry, cache_folder, trim_cache
from tumorboard.keys import key_of
from tumorboard.pipeline.run import Run
from tumorboard.planning.plan import Plan, TaskPlan
from tumorboard.storage.folder import replacing
from tumorboard.training.examples import ExampleMaker, for_task
from tumorboard.workers import batched

_SHARD = "cases.bin"
_CASES_IN_A_SHARD = {2: 10_000, 3: 50}
_MOST_THREADS = {2: 16, 3: 4}
_MOST_CROPPED_AWAY = 0.005


@dataclass(frozen=True)
class CachedTask:
    plan: TaskPlan
    """Without cropping, if the masks turned out to reach beyond the body."""
    cache: Cache
    """Its cases, in the plan's order."""


@dataclass(frozen=True)
class Cached:
    plan: Plan
    tasks: Sequence[CachedTask]


def cache_cases(run: Run, plan: Plan) -> Cached:
    tasks, prepared = [], set[str]()
    for task in plan.tasks:
        cache = _cache_of(run, plan, task, prepared)
        lost = cache.subset(task.training).stack("cropped_away").mean()
        if plan.job.preprocess.crop is None and lost > _MOST_CROPPED_AWAY:
            # Masks reach into what looks like air, where a cropped model could never find them.
            task = replace(
                task, preprocessing=task.preprocessing.model_copy(update={"crop": False})
            )
            cache = _cache_of(run, plan, task, prepared)
        if not cache.subset(task.training).stack("amounts").any():
            raise TumorboardError(
                f"{plan.job.data}: every training mask is empty. Check the mask files."
            )
        tasks.append(CachedTask(task, cache))
    if not (prepared or plan.job.cross_validate):
        run.screen.say("Every case is in the cache from an earlier run.")
    return Cached(plan, tasks)


def _cache_of(run: Run, plan: Plan, task: TaskPlan, prepared: set[str]) -> Cache:
    """`prepared` gains the keys of the cases that were not in the cache."""
    alike = [one for one in plan.tasks if one.preprocessing.window == task.preprocessing.window]
    targets = {one.name: one for plan in alike for one in (plan.task, plan.auxiliary) if one}
    preprocessing = task.preprocessing.model_copy(update={"texture": None})
    make = ExampleMaker(plan.audit.without_cases(), preprocessing, [*targets.values()])
    keys = [_key(audited) for audited in task.cases]
    cases, found = dict(zip(keys, task.cases, strict=True)), dict(_kept(run, make.key, set(keys)))
    missing = [key for key in cases if key not in found]
    executor = run.executor(_MOST_THREADS[preprocessing.dimensions])
    with run.stage("caching") as progress:
        examples = executor(make, (cases[key].case for key in missing))

        def made(shard_keys: list[str]) -> Iterator[tuple[str, dict]]:
            for done, key in enumerate(shard_keys, len(found) + 1):
                yield key, dict(next(examples))
                progress(done, len(cases))

        written = []
        # A shard goes to disk on another thread, or the workers would wait for the disk.
        with ThreadPoolExecutor(1) as flusher:
            for shard_keys in batched(missing, _CASES_IN_A_SHARD[preprocessing.dimensions]):
                name = f"{make.key}-{key_of(shard_keys)}"
                shard = run.held.enter_context(cache_entry(EXAMPLES, name)) / _SHARD
                with ExitStack() as writing:
                    write_shard(writing.enter_context(replacing(shard)), made(shard_keys))
                    written.append((shard, flusher.submit(writing.pop_all().close)))
                trim_cache()
        for shard, flushed in written:
            flushed.result()
            found |= read_shard(shard)
    prepared.update(missing)
    return Cache([for_task(found[key], task.task, task.auxiliary) for key in keys])


def _key(audited: AuditedCase) -> str:
    return key_of(audited.digest, audited.case.label, audited.case.lesion_free)


def _kept(run: Run, prefix: str, wanted: set[str]) -> Iterator[tuple[str, dict[str, StoredArray]]]:
    """The wanted cases that earlier runs left. Their shards are held until this run ends."""
    for folder in sorted((cache_folder() / EXAMPLES).glob(f"{prefix}-*")):
        # A shard that is unfinished, damaged or just evicted counts as none.
        with suppress(OSError, ValueError):
            if wanted & (index := read_shard(folder / _SHARD)).keys():
                run.held.enter_context(cache_entry(EXAMPLES, folder.name))
                (folder / _SHARD).stat()
                wanted -= index.keys()
                yield from index.items()
