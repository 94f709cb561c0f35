"""How this process was started, and the cores and threads it may use. Nothing here loads MPI."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
"""Threaded BLAS sums in another order, which would make chains depend on the machine's cores."""

# Inside an allocation mpiexec starts its daemons through srun, so srun's variables come last.
VARIABLES = (
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("a PMI launcher (MPICH's mpiexec, or srun --mpi=pmi2)", "PMI_RANK", "PMI_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
SLURM_SPECIAL_STEPS = 0xFFFFFFF0  # the batch script and salloc's shell have ids above this


class Launcher(NamedTuple):
    name: str
    rank: int
    size: int


def detect() -> Launcher | None:
    """The launcher that started several copies of this program, if one did."""
    for name, rank, size in VARIABLES:
        if size in os.environ:
            if name == "srun" and in_slurm_shell():
                return None
            found = Launcher(name, int(os.environ.get(rank, 0)), int(os.environ[size]))
            return found if found.size > 1 else None
    return None


def in_slurm_shell() -> bool:
    """Whether this is one command of a shell that SLURM started, whose variables it inherits."""
    # Some versions of SLURM print the id as a signed 32-bit number.
    if int(os.environ.get("SLURM_STEP_ID", 0)) % 2**32 > SLURM_SPECIAL_STEPS:
        return True
    # `srun --pty bash`: the task leads the session, and gives each command a group of its own.
    return os.environ.get("SLURM_TASK_PID") == str(os.getsid(0)) != str(os.getpgrp())


def usable_cores() -> int:
    """The cores that this process may run on, which under SLURM is fewer than the node has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold the libraries that are loaded, and those that load later, to one thread."""
    from threadpoolctl import threadpool_limits

    previous = {name: os.environ.get(name) for name in ONE_THREAD}
    os.environ.update(ONE_THREAD)
    try:
        with threadpool_limits(1):
            yield
    finally:
        for name, value in previous.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
