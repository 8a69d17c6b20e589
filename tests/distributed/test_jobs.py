"""Whole jobs: how they start, share the machine, and end."""

import os
import re
import subprocess
import sys

import pytest

from benchmarks.race import race
from benchmarks.suites import SUITES
from proa.distributed._job import thread_share
from tests.distributed.launching import ROOT, mpiexec

START = """
import os, signal, sys, time
import proa, proa.distributed as dist
"""
ONE_FAILS = """
dist.init_process_group()
try:
    if dist.get_rank() == 1:
        {fault}
    else:
        {other}
finally:
    dist.destroy_process_group()
"""
ENDED = "rank 0: barrier\n.*rank 1: the end of the script"
IN_A_GROUP = "dist.barrier(dist.new_group())"
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("fault", "other", "message"),
    [
        ("raise KeyError('mine')", "time.sleep(600)", r"\[rank1\]: KeyError: 'mine'"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "dist.barrier()", ""),
        ("sys.exit('my reason')", "dist.barrier()", f"my reason(.|\n)*{ENDED}"),
        pytest.param("raise KeyError('mine')", "dist.barrier()", "KeyError: 'mine'", marks=slow),
        pytest.param("sys.exit(1)", "pass", "", marks=slow),
        pytest.param("os._exit(1)", "dist.barrier()", "", marks=slow),
        pytest.param("pass", "dist.barrier()", ENDED, marks=slow),
        pytest.param("dist.new_group()", IN_A_GROUP, ENDED, marks=slow),
    ],
)
def test_a_rank_that_fails_or_leaves_ends_the_job(fault, other, message):
    job = mpiexec(2, "-c", START + ONE_FAILS.format(fault=fault, other=other), seconds=60)
    assert job.returncode != 0
    assert re.search(message, job.stderr), job.stderr


@slow
def test_a_rank_that_fails_before_it_joins_ends_the_job():
    script = "assert os.environ['PMI_RANK'] == '0', 'mine'\ndist.init_process_group()"
    job = mpiexec(2, "-c", START + script, seconds=60)
    assert job.returncode != 0 and "AssertionError: mine" in job.stderr


@slow
def test_so_does_one_that_would_have_joined_in_another_file(tmp_path):
    (tmp_path / "helper.py").write_text(f"{START}def join(): dist.init_process_group()")
    (script := tmp_path / "train.py").write_text(
        "import os, helper\nassert os.environ['PMI_RANK'] == '0', 'mine'\nhelper.join()"
    )
    job = mpiexec(2, script, seconds=60)
    assert job.returncode != 0 and "AssertionError: mine" in job.stderr


@slow
def test_processes_that_never_mean_to_join_are_left_alone():
    script = """
import os, time, proa.nn
assert os.environ['PMI_RANK'] == '0'
time.sleep(1)
print('finished')
"""
    assert mpiexec(2, "-c", script, seconds=60).stdout == "finished\n"


def test_another_launcher_is_refused():
    script = "os.environ['OMPI_COMM_WORLD_SIZE'] = '2'\ndist.init_process_group()"
    job = subprocess.run(
        [sys.executable, "-c", START + script], capture_output=True, text=True, timeout=60
    )
    assert "Open MPI's mpiexec started 2 processes" in job.stderr


def test_a_pytorch_script_finds_its_variables_and_its_share_of_the_cores(tmp_path):
    (script := tmp_path / "train.py").write_text("""
import os, torch, torch.distributed as dist
from torch.nn.parallel.distributed import DistributedDataParallel
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if rank:
    torch.set_num_threads(5)
dist.init_process_group("nccl" if dist.is_nccl_available() else "gloo", rank=rank, world_size=size)
layer = torch.nn.Linear(1, 1)
model = DistributedDataParallel(layer, device_ids=[int(os.environ["LOCAL_RANK"])])
model(torch.tensor([2.0 * rank])).backward()
os.write(1, f"{rank} {layer.weight.grad.item()} {torch.get_num_threads()}\\n".encode())
""")
    job = mpiexec(2, "-m", "proa", "exec", script, PROA_NUM_THREADS=None)
    assert job.returncode == 0, job.stderr
    usable = int(re.search(r"with (\d+) thread", job.stderr)[1])
    assert sorted(job.stdout.splitlines()) == [f"0 1.0 {max(1, usable // 2)}", "1 1.0 5"]


@pytest.mark.parametrize(
    ("masks", "usable", "expected"),
    [
        ([range(8)] * 2, 8, 4),
        ([range(9)] * 3, 9, 3),
        ([range(2)] * 4, 2, 1),
        ([range(4), range(4, 8)], 4, 4),  # bound by the launcher
        ([range(4), range(4), range(4, 8)], 4, 2),
        ([range(64)] * 2, 6, 3),  # under a quota
    ],
)
def test_the_share_of_threads(masks, usable, expected):
    assert thread_share(masks[0], masks, usable) == expected


@slow
def test_workers_that_are_spawned(tmp_path):
    (script := tmp_path / "train.py").write_text(f"""{START}
from proa.utils.data import DataLoader, DistributedSampler
if __name__ == "__main__":
    dist.init_process_group()
    data = list(range(8))
    sampler = DistributedSampler(data)
    total = sum(DataLoader(data, sampler=sampler, num_workers=1, multiprocessing_context="spawn"))
    dist.all_reduce(total)
    assert total == 28
""")
    job = mpiexec(2, script)
    assert job.returncode == 0, job.stderr


@slow
def test_more_elements_than_an_int32_counts():
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 12 << 30:
        pytest.skip("it needs 12 GiB of memory")
    script = """
dist.init_process_group()
x = proa.full((2**31 + 3,), dist.get_rank() + 1, dtype=proa.uint8)
x[-1] = 10
dist.all_reduce(x)
assert (x.numpy()[:-1].min(), x.numpy()[:-1].max(), x[-1]) == (3, 3, 20)
x[-2] = x[2**30] = 7 + dist.get_rank()
dist.broadcast(x, 1)
assert (x[0], x[2**30], x[-2], x[-1]) == (3, 8, 8, 20)
"""
    job = mpiexec(2, "-c", START + script)
    assert job.returncode == 0, job.stderr


@slow
def test_the_example_takes_the_same_steps_on_one_rank_and_two():
    example = ROOT / "examples" / "data_parallel.py", "--adam-steps", "51", "--lbfgs-steps", "60"
    jobs = [mpiexec(count, *example) for count in (1, 2)]
    assert [job.returncode for job in jobs] == [0, 0], jobs
    one, two = (list(map(float, re.findall(r"\S+e[-+]\d+", job.stdout))) for job in jobs)
    assert two[:2] == pytest.approx(one[:2], rel=2e-3) and two[2] < 0.01


@slow
def test_the_benchmark_races_equal_work():
    suite = SUITES["distributed"]
    result = race("burgers", suite.systems, suite.system("one-rank"), rounds=1)
    assert not result.failures and result.ratio("one-rank", "two-ranks")
