"""The genetic search: populations of candidates, and migration between islands."""

from collections.abc import Sequence
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field

from tumorboard.schema import ANY_CASE, Record

_MIGRANTS = 2


class SearchOptions(Record):
    islands: Annotated[int, Field(ge=1, le=256)] = 3
    rounds: Annotated[int, Field(ge=1, le=1000)] = 3
    generations: Annotated[int, Field(ge=1, le=10_000)] = 8
    """In each round."""
    population: Annotated[int, Field(ge=8, le=1000)] = 16
    loss: Annotated[str | None, ANY_CASE] = None


class SearchProblem(Protocol):
    @property
    def genes(self) -> int: ...

    def first_population(self, size: int, random: np.random.Generator) -> np.ndarray: ...

    def feasible(self, genes: np.ndarray) -> np.ndarray:
        """The nearest candidates to these that are allowed."""

    def mean_losses(self, candidates: np.ndarray) -> np.ndarray: ...


def evolve(
    problem: SearchProblem, population: np.ndarray, generations: int, seed: int
) -> tuple[np.ndarray, list[float]]:
    """The population some generations on, best first, and each generation's least loss."""
    import pygad

    random = np.random.default_rng(seed)

    def mutate(offspring: np.ndarray, _: pygad.GA) -> np.ndarray:
        # pygad's own mutation can leave the bounds.
        spread = random.choice([0.01, 0.05, 0.2], (len(offspring), 1))
        return problem.feasible(offspring + spread * random.normal(size=offspring.shape))

    search = pygad.GA(
        initial_population=population,
        num_generations=generations,
        num_parents_mating=len(population) // 2,
        fitness_func=lambda _, candidates, __: (-problem.mean_losses(candidates)).tolist(),
        fitness_batch_size=len(population),
        parent_selection_type="tournament",
        crossover_type="uniform",
        mutation_type=mutate,
        keep_elitism=2,
        random_seed=seed,
        suppress_warnings=True,
    )
    search.run()
    order = np.argsort(-search.last_generation_fitness, kind="stable")
    return search.population[order], [-float(best) for best in search.best_solutions_fitness[1:]]


def migrate(islands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Round a ring, each island's best replace the next island's worst."""
    return [
        np.concatenate([population[:-_MIGRANTS], islands[number - 1][:_MIGRANTS]])
        for number, population in enumerate(islands)
    ]


def champion(problem: SearchProblem, islands: Sequence[np.ndarray]) -> np.ndarray:
    leaders = np.array([population[0] for population in islands])
    return leaders[problem.mean_losses(leaders).argmin()]
