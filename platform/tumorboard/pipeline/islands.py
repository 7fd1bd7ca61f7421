"""The weight search on Ray Tune. A trial is one island evolving for one round."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ray
from ray import tune
from ray.tune.search import Searcher

from tumorboard.ensemble.genetic import (
    SearchOptions,
    SearchProblem,
    champion,
    evolve,
    migrate,
)
from tumorboard.errors import TumorboardError
from tumorboard.pipeline.cluster import environment, is_private, this_node
from tumorboard.pipeline.executor import SECONDS_TO_WAIT_FOR_WORKERS
from tumorboard.workers import usable_cores

# Nothing on the user's screen, and Ctrl-C left to the command.
_QUIET = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "100000",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class Island(tune.Trainable):
    """Holds one population for each problem, so that Tune's cost per trial is paid once."""

    def setup(self, config: dict[str, Any], problems: Sequence[SearchProblem] = ()) -> None:
        self.problems = problems

    def step(self) -> dict[str, Any]:
        generations, seed = self.config["generations"], self.config["seed"]
        evolved = [
            evolve(problem, population, generations, seed)
            for problem, population in zip(self.problems, self.config["populations"], strict=True)
        ]
        return {"done": True, "loss": evolved[0][1][-1], "evolved": evolved}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class IslandSearcher(Searcher):
    """Hands out islands a round at a time, and exchanges their best between rounds."""

    def __init__(
        self, problems: Sequence[SearchProblem], options: SearchOptions, seed: int, deadline: float
    ) -> None:
        super().__init__(metric="loss", mode="min")
        self._options, self._deadline = options, deadline
        self._random = np.random.default_rng(seed)
        self.islands = [
            [problem.first_population(options.population, self._random) for problem in problems]
            for _ in range(options.islands)
        ]
        self.progress: list[list[list[float]]] = [[[] for _ in self.islands] for _ in problems]
        self.rounds_done = 0
        self.failed = False
        self._waiting = list(range(options.islands))
        self._running: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        if not self._waiting:
            return None if self._running else Searcher.FINISHED
        self._running[trial_id] = island = self._waiting.pop(0)
        return {
            "populations": self.islands[island],
            "generations": self._options.generations,
            "seed": int(self._random.integers(2**31)),
        }

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        island = self._running.pop(trial_id)
        if result and not error:
            for problem, (population, losses) in enumerate(result["evolved"]):
                self.islands[island][problem] = population
                self.progress[problem][island] += losses
        else:
            self.failed = True
        if self._waiting or self._running:
            return
        self.rounds_done += 1
        in_time = time.monotonic() < self._deadline
        if self.rounds_done < self._options.rounds and in_time:
            by_problem = [migrate(islands) for islands in zip(*self.islands, strict=True)]
            self.islands = [list(populations) for populations in zip(*by_problem, strict=True)]
            self._waiting = list(range(len(self.islands)))


class Searched(NamedTuple):
    weights: np.ndarray
    progress: list[list[float]]
    """For each island, the least loss in each generation."""


def search_weights(
    problems: Sequence[SearchProblem],
    options: SearchOptions,
    seed: int,
    deadline: float,
    storage: Path,
) -> list[Searched]:
    contested = [problem for problem in problems if problem.genes > 1]
    searcher = IslandSearcher(contested, options, seed, deadline)
    if contested:
        # Only cores that are up and free count, so that the search never waits for a node.
        cluster_cores = 0 if is_private() else int(ray.available_resources().get("CPU", 0))
        # On one machine, a few problems evolve in less time than a second worker takes to start.
        alone = min(usable_cores(), 1 + len(contested) // 12)
        config = tune.TuneConfig(
            search_alg=searcher,
            num_samples=options.islands * options.rounds,
            max_concurrent_trials=min(options.islands, cluster_cores or alone),
            time_budget_s=SECONDS_TO_WAIT_FOR_WORKERS,
            reuse_actors=True,
        )
        place = tune.PlacementGroupFactory([{"CPU": 1} if cluster_cores else {this_node(): 0.001}])
        island = tune.with_resources(tune.with_parameters(Island, problems=contested), place)
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        no_checkpoints = tune.CheckpointConfig(checkpoint_at_end=False)
        run = tune.RunConfig(storage_path=str(storage), verbose=0, checkpoint_config=no_checkpoints)
        with environment(_QUIET):
            tune.Tuner(island, tune_config=config, run_config=run).fit()
        if searcher.failed or not searcher.rounds_done:
            raise TumorboardError("A worker stopped during the weight search. Run the job again.")
    found = iter(zip(zip(*searcher.islands, strict=True), searcher.progress, strict=True))
    answers = []
    for problem in problems:
        islands, progress = next(found) if problem.genes > 1 else ([np.ones((1, 1))], [])
        answers.append(Searched(champion(problem, islands), progress))
    return answers
