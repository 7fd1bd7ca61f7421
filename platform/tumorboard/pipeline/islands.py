"""The weight search on Ray Tune. A trial is one island evolving for one round."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray import tune
from ray.tune.search import Searcher

from tumorboard.ensemble.evidence import Evidence
from tumorboard.ensemble.genetic import (
    SearchOptions,
    champion,
    evolve,
    first_population,
    migrate,
)
from tumorboard.errors import TumorboardError
from tumorboard.pipeline.quiet_tune import run_tuner


class Island(tune.Trainable):
    """Holds one population for each problem, so that Tune's cost per trial is paid once."""

    def setup(self, config: dict[str, Any], problems: Sequence[Evidence] = ()) -> None:
        self.problems = problems

    def step(self) -> dict[str, Any]:
        generations, seed = self.config["generations"], self.config["seed"]
        populations = [
            evolve(problem, population, generations, seed)
            for problem, population in zip(self.problems, self.config["populations"], strict=True)
        ]
        loss = float(self.problems[0].mean_losses(populations[0][:1])[0])
        return {"done": True, "loss": loss, "populations": populations}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class Archipelago(Searcher):
    """Hands out islands a round at a time, and exchanges their best between rounds."""

    def __init__(
        self, members: Sequence[int], options: SearchOptions, seed: int, deadline: float | None
    ) -> None:
        super().__init__(metric="loss", mode="min")
        self._options, self._deadline = options, deadline
        self._random = np.random.default_rng(seed)
        self.islands = [
            [first_population(count, options.population, self._random) for count in members]
            for _ in range(options.islands)
        ]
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
            self.islands[island] = result["populations"]
        else:
            self.failed = True
        if self._waiting or self._running:
            return
        self.rounds_done += 1
        in_time = self._deadline is None or time.monotonic() < self._deadline
        if self.rounds_done < self._options.rounds and in_time:
            by_problem = [migrate(islands) for islands in zip(*self.islands, strict=True)]
            self.islands = [list(populations) for populations in zip(*by_problem, strict=True)]
            self._waiting = list(range(len(self.islands)))


def search_weights(
    problems: Sequence[Evidence],
    options: SearchOptions,
    seed: int,
    deadline: float | None,
    storage: Path,
) -> list[np.ndarray]:
    """The best weights found for each problem."""
    contested = [problem for problem in problems if problem.members > 1]
    archipelago = Archipelago([problem.members for problem in contested], options, seed, deadline)
    if contested:
        config = tune.TuneConfig(
            search_alg=archipelago,
            num_samples=options.islands * options.rounds,
            max_concurrent_trials=min(options.islands, int(ray.cluster_resources()["CPU"])),
            reuse_actors=True,
        )
        run_tuner(tune.with_parameters(Island, problems=contested), config, storage)
        if archipelago.failed or not archipelago.rounds_done:
            raise TumorboardError("A worker stopped during the weight search. Run the job again.")
    found = zip(*archipelago.islands, strict=True)
    return [champion(one, next(found)) if one.members > 1 else np.ones(1) for one in problems]
