import gc
import os
import tempfile

import pytest

# Every pass verifies the program that it returns.
os.environ["PROA_VERIFY"] = "1"
# The oracles' idle pools would spin against the other test processes.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Timing several OpenCL kernels for each problem would take long, and vary what is tested.
os.environ.setdefault("PROA_OPENCL_TUNING_SECONDS", "0")


def pytest_addoption(parser):
    parser.addoption(
        "--full", action="store_true", help="also run the slow tests and whole matrices"
    )
    parser.addoption(
        "--every-case",
        action="store_true",
        help="take all of the op table's cases even on devices, whose compilers then need hours",
    )


def pytest_configure(config):
    # Child processes inherit it, so no test touches the user's cache.
    cache = tempfile.TemporaryDirectory(prefix="proa-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ["PROA_CACHE_DIR"] = cache.name


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_collection_finish():
    # Else the collector walks all of PyTorch again and again while programs are being built.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")
