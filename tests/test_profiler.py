import json
import threading

import pytest

import proa
from proa import profiler


def counts(profile):
    return {(total.backend, total.key): total.count for total in profile.key_averages()}


def test_eager_ops_their_gradients_and_regions(tmp_path):
    x = proa.ones(3, requires_grad=True)
    with profiler.profile(activities=[profiler.ProfilerActivity.CPU]) as profile:
        for _ in range(2):
            with profiler.record_function('a "step"'):
                x.tanh().sum().backward()
    x.tanh()
    found = counts(profile)
    assert found["eager", "tanh"] == found["eager", "tanh_grad"] == found["region", 'a "step"'] == 2
    region, first, *_ = profile.events()
    assert (
        region.start <= first.start < first.start + first.duration < region.start + region.duration
    )
    assert len(profile.key_averages().table("cpu_time_total", row_limit=2).splitlines()) == 4
    profile.export_chrome_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"][0]["name"] == 'a "step"'


def test_each_workload_of_a_compiled_step_has_a_row():
    step = proa.compile(lambda x: (x.argsort().exp() + 1).argsort(), fullgraph=True)
    x = proa.ones(4)
    step(x)
    with profiler.profile() as profile:
        step(x)
        (thread := threading.Thread(target=step, args=(x,))).start()
        thread.join()
    totals = profile.key_averages()
    rows = [(total.backend, total.key, total.count) for total in totals]
    assert rows == [("cpu", "ranked", 2), ("jit", "exp, add", 2), ("cpu", "ranked", 2)]
    assert __file__ in totals[0].source and len({event.thread for event in profile.events()}) == 2


def test_misuse_is_named():
    with profiler.profile() as profile:
        with pytest.raises(RuntimeError, match="another profile"):
            profiler.profile().start()
        with pytest.raises(RuntimeError, match="until it has stopped"):
            profile.events()
    with pytest.raises(ValueError, match="sort_by"):
        profile.key_averages().table("cuda_time")
