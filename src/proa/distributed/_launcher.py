"""What the program that started this process says in the environment."""

from __future__ import annotations

import os
import sys

# MPI finds the other ranks through one of these, so a process without any is alone.
_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_", "MV2_COMM_", "SLURM_STEP_", "PALS_", "ALPS_")

# What each launcher calls PyTorch's variables.
_NAMES = ("WORLD_SIZE", "RANK", "LOCAL_WORLD_SIZE", "LOCAL_RANK")
_LAUNCHERS = {
    "MPICH's mpiexec": ("PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"),
    "Open MPI's mpiexec": tuple(
        f"OMPI_COMM_WORLD_{name}" for name in ("SIZE", "RANK", "LOCAL_SIZE", "LOCAL_RANK")
    ),
    "srun": ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "", "SLURM_LOCALID"),
}

HOW_TO_START = "start the ranks with `mpiexec -n N python script.py`"


def may_have_peers() -> bool:
    return "mpi4py.MPI" in sys.modules or any(name.startswith(_PREFIXES) for name in os.environ)


def check_size(size: int) -> None:
    """Refuses to be one of several processes that each take themselves for the whole world."""
    for launcher, (variable, *_) in _LAUNCHERS.items():
        if size == 1 and (claimed := os.environ.get(variable, "1")) != "1":
            raise RuntimeError(
                f"init_process_group: {launcher} started {claimed} processes, but the MPI library"
                " that mpi4py loaded sees only this one; use that library's own launcher"
            )
    if (claimed := os.environ.get("WORLD_SIZE", str(size))) != str(size):
        raise RuntimeError(
            f"init_process_group: WORLD_SIZE is {claimed}, as torchrun would set it, but MPI has"
            f" {size} rank{'s' * (size != 1)}; {HOW_TO_START}"
        )


def set_variables(size: int, rank: int, local_size: int, local_rank: int) -> None:
    """For scripts that read what torchrun sets."""
    os.environ.update(zip(_NAMES, map(str, (size, rank, local_size, local_rank)), strict=True))


def translate_variables() -> None:
    """As `set_variables`, before MPI has started: scripts decide by them whether to start it."""
    for variables in _LAUNCHERS.values():
        if os.environ.get(variables[0], "1") != "1":
            for name, variable in zip(_NAMES, variables, strict=True):
                if variable in os.environ:
                    os.environ.setdefault(name, os.environ[variable])
            return
