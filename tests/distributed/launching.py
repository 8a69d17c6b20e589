"""Starts ranks on this machine. As a script, it is a rank that runs the tests which it is given."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def mpiexec(count, *arguments, options=(), seconds=240, **variables):
    """Runs Python on `count` ranks. A variable that is None is unset."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    given = {**os.environ, "PYTHONPATH": path, **variables}
    command = [MPIEXEC, *options, "-n", str(count), sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command,
        env={name: value for name, value in given.items() if value is not None},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as job:
        try:
            output, errors = job.communicate(timeout=seconds)
        except BaseException:
            job.terminate()  # which it passes on to the ranks
            raise
    return subprocess.CompletedProcess(command, job.returncode, output, errors)


def run_tests(tests):
    import proa
    import proa.distributed as dist

    dist.init_process_group(timeout=timedelta(seconds=120))
    for number, (module, name, arguments) in enumerate(tests):
        proa.manual_seed(0)
        getattr(importlib.import_module(f"tests.distributed.{module}"), name)(**arguments)
        dist.barrier()
        if dist.get_rank() == 0:
            print(f"passed {number}", flush=True)


if __name__ == "__main__":
    run_tests(json.loads(sys.argv[1]))
