"""Several processes on one study, through `jax.distributed` and a folder that they all see."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_PATIENCE_MS = 15 * 24 * 3600 * 1000  # at a barrier. A dead process is noticed sooner
_barriers = itertools.count()


def asked_for() -> bool:
    """Whether `srun`, `mpirun` or the user started this process as one of several."""
    counts = "JAXSKILLS_PROCESSES", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"
    return next(filter(None, map(os.environ.get, counts)), "1") != "1"


def join() -> None:
    """Start `jax.distributed`. JAX finds the others under SLURM and Open MPI."""
    import jax

    if jax.distributed.is_initialized():
        return
    count, number = (os.environ.get(f"JAXSKILLS_{x}") for x in ("PROCESSES", "PROCESS"))
    if count and not (number and os.environ.get("JAX_COORDINATOR_ADDRESS")):
        raise ValueError(
            "JAXSKILLS_PROCESSES also needs JAXSKILLS_PROCESS and JAX_COORDINATOR_ADDRESS"
        )
    jax.config.update("jax_enable_preemption_service", False)  # which would swallow SIGTERM
    jax.distributed.initialize(
        num_processes=int(count) if count else None,
        process_id=int(number) if count and number else None,
        heartbeat_timeout_seconds=int(os.environ.get("JAXSKILLS_HEARTBEAT", 100)),
    )


def count() -> int:
    import jax

    return int(jax.process_count())


def leads() -> bool:
    """Whether this is the process that holds the folder and writes the results."""
    import jax

    return bool(jax.process_index() == 0)


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's part of what all have listed alike."""
    import jax

    return items[jax.process_index() :: count()]


def meet() -> None:
    """Wait for every process. No collective is used, so it may take as long as the slowest."""
    if count() > 1:
        from orbax.checkpoint import multihost

        multihost.get_barrier_sync_fn()(key=f"jaxskills-{next(_barriers)}", timeout_ms=_PATIENCE_MS)


@contextmanager
def leader_first() -> Iterator[None]:
    """The other processes enter the block once the leader has come through it."""
    if not leads():
        meet()
    yield
    if leads():
        meet()
