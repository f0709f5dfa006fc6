"""Seeded replications, in parallel."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed

from selbias.progress import track

Outcome = TypeVar("Outcome")


def seeds_from(seed: int | None, replications: int) -> list[int]:
    """Replication i gets the same seed however many there are, and however many workers run them."""
    if replications < 2:
        raise ValueError(f"replications must be at least 2, not {replications!r}.")
    return np.random.SeedSequence(seed).generate_state(replications).tolist()


def run_all(
    work: Callable[..., Outcome], jobs: Sequence[tuple[Any, ...]], n_jobs: int, task: str
) -> list[Outcome]:
    try:
        parallel = Parallel(n_jobs, return_as="generator")
    except ValueError:
        # The multiprocessing backend gives all its results at the end.
        parallel = Parallel(n_jobs)
    return list(track(parallel(delayed(work)(*job) for job in jobs), task, len(jobs)))
