"""Dividing a run's seeds among processes and threads, within a memory budget."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import jax
import psutil

from jaxskills import hardware, machines, parallel, stopping

BASE_BYTES = 1.2e9  # the libraries and the compiled programs
_SEEDS_ON_A_DEVICE = 10


def memory_budget(gigabytes: float | None) -> float:
    """In bytes: as given, or else four fifths of what the machine, container or job allows."""
    if gigabytes:
        return gigabytes * 1e9
    limits = [psutil.virtual_memory().total]
    if (path := Path("/sys/fs/cgroup/memory.max")).exists() and path.read_text().strip().isdigit():
        limits.append(int(path.read_text()))
    if job := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(job * 2**20)
    return 0.8 * min(limits)


def at_once(most: int, bytes_each: float, gigabytes: float | None) -> int:
    """How many jobs fit into the budget, and into any accelerator, side by side. At least one."""
    room = memory_budget(gigabytes) - BASE_BYTES
    if stats := jax.local_devices()[0].memory_stats():
        room = min(room, stats["bytes_limit"] * jax.local_device_count() / 2)
    return int(max(min(most, room // max(bytes_each, 1)), 1))


def over_seeds(
    seeds: Sequence[int],
    work: Callable[[Sequence[int]], None],
    bytes_each: float = 0,
    gigabytes: float | None = None,
) -> None:
    """Run `work` on this process's seeds: one for each core, or in groups on devices."""
    threads, mine = parallel.uses_threads(), machines.share(seeds)
    most = hardware.cores() if threads else _SEEDS_ON_A_DEVICE * jax.local_device_count()
    together = at_once(most, bytes_each, gigabytes)
    size, workers = (1, together) if threads else (together, 1)
    run_all([partial(work, mine[i : i + size]) for i in range(0, len(mine), size)], workers)


def run_all(jobs: Sequence[Callable[[], None]], workers: int) -> None:
    """Start the jobs in order, and wait for every process's. One that fails stops the others."""
    with ThreadPoolExecutor(workers) as pool:
        try:
            done, _ = wait([pool.submit(job) for job in jobs], return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()
        except BaseException:
            stopping.requested.set()
            pool.shutdown(cancel_futures=True)
            raise
        finally:
            stopping.requested.clear()
    machines.meet()
