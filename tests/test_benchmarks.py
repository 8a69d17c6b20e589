"""The benchmarks race equal work, and do their sums right. Nothing here is judged by its time."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import proa
from benchmarks import chart
from benchmarks.__main__ import main
from benchmarks.machine import SGEMM
from benchmarks.models.pinn import PROBLEMS, Problem
from benchmarks.models.pinn_autograd import Model
from benchmarks.programs import program_facts
from benchmarks.race import Runner, race
from benchmarks.report import Table, Target, duration
from benchmarks.results import MismatchError, Result, Results, check
from benchmarks.suite import System
from benchmarks.suites import SUITES, inference
from benchmarks.worker import Worker, WorkerError


def small(row):
    problem = PROBLEMS[row]
    return replace(problem, widths=(problem.widths[0], 6, 5, problem.widths[-1]), points=37)


def results_of(case):
    return Runner(lambda _: case, "").start()[1]


def run_model(framework, problem, wrap=lambda step: step):
    model = Model(framework, problem)
    return results_of(model.case(wrap(model.step)))


@pytest.mark.parametrize("row", ["burgers-f64", "plate", "navier-stokes", "burgers-weighted"])
def test_derivative_steps_agree_with_pytorch(row):
    expected = run_model(torch, small(row))
    assert np.any(expected["gradient 0 of step 2"])
    check(run_model(proa, small(row)), expected)
    check(run_model(proa, small(row), proa.compile), expected)


def test_copies_of_the_points_leave_the_results_as_they_are():
    tenfold = replace(small("burgers"), copies=10)
    assert len(tenfold.batches()[0]) == 370
    check(run_model(torch, tenfold), run_model(torch, small("burgers")))


@pytest.mark.parametrize("row", SUITES["dispatch"].rows)
def test_dispatch_rows_agree_with_pytorch(row):
    check(*(results_of(SUITES["dispatch"].system(s).build(row)) for s in ("proa", "pytorch")))


@pytest.mark.slow
@pytest.mark.parametrize("row", ["minilm-3x20", "resnet-2"])
def test_inference_agrees_with_onnx_runtime(row, tmp_path):
    path, feed = inference.model_path(row, tmp_path), inference.feed_for(row)
    found, expected = (
        loader()(path)(feed) for loader in (inference.proa_loader, inference.peer_loader)
    )
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def test_flops_are_those_of_the_matrix_products():
    net = Model(proa, Problem("burgers", (4, 6, 5), points=7)).net
    forward = proa.compile(lambda x: net(x))
    with proa.no_grad():
        forward(proa.ones(7, 4))
    assert program_facts(forward)["flops"] == 2 * 7 * (4 * 6 + 6 * 5)


@pytest.mark.parametrize(
    "wrong",
    [
        {"x": np.float32([1, 2.001])},
        {"x": np.float32([1, np.nan])},
        {"x": np.float32([[1, 2]])},
        {"x": np.float64([1, 2])},
        {"y": np.float32([1, 2])},
    ],
)
def test_check_refuses_other_results(wrong):
    check({"x": np.float32([1, 2.000001])}, {"x": np.float32([1, 2])})
    with pytest.raises(MismatchError):
        check(wrong, {"x": np.float32([1, 2])})


def test_ratios_are_taken_within_a_round():
    result = Result(turns={"a": [1, 2, 10], "b": [3, 8, 5], "c": [2, 5, 40]})
    assert result.ratio("b", "a") == 3  # the medians' ratio is 2.5
    assert result.speedup("a", ["b", "c"]) == 2.5  # each round's fastest peer would give 2
    assert result.speedup("a", ["b", "absent"]) is None


def test_a_target_says_what_was_not_measured():
    assert Target("", [2, 3], min, at_least=2).verdict == "met"
    assert Target("", [1.9, 3], min, at_least=2).verdict == "NOT MET"
    assert Target("", [1, 2.1], max, at_most=2).verdict == "NOT MET"
    assert Target("", [None, 3], min, at_least=2).verdict == "met on the 1 of 2 rows measured"
    assert Target("", [None], min, at_least=2).verdict == "not measured"


def test_tables_leave_out_what_did_not_run():
    lines = [["one", duration(0.01234), duration(None)], ["other", duration(None), duration(None)]]
    assert str(Table("Title", ["", "a", "b"], lines)) == "Title\n              a\n  one   12.3 ms"


def test_a_race_drops_systems_that_fail_or_disagree(capsys):
    reference = SUITES["dispatch"].system("proa")
    rivals = [replace(reference, name="twin"), replace(SGEMM, checked=True), System("broken", int)]
    result = race("add", rivals, reference, rounds=2)
    assert {name: len(turns) for name, turns in result.turns.items()} == {"twin": 2}
    assert "ValueError" in result.failures["broken"]
    assert "FAILED: sgemm on add: WRONG RESULT" in capsys.readouterr().err


def test_a_worker_is_stopped_between_calls_and_gone_after_an_interrupt():
    with pytest.raises(KeyboardInterrupt), Worker() as worker:
        worker.host(list, "aba")
        assert worker.call("count", "a") == 2
        assert os.WIFSTOPPED(os.waitpid(worker.pid, os.WUNTRACED)[1])
        raise KeyboardInterrupt
    with pytest.raises(ChildProcessError):
        os.waitpid(worker.pid, os.WNOHANG)


def test_a_worker_that_dies_is_reported():
    with Worker() as worker, pytest.raises(WorkerError, match="ended with status 3"):
        worker.host(os._exit, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nothing", "no suite 'nothing'"),
        ("dispatch --rows plate", "no row 'plate'"),
        ("--rows add --systems sgemm", "no system 'sgemm'"),
        ("--rounds 0", "at least 1"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments.split())
    assert message in capsys.readouterr().err


def test_the_chart_shows_losses_and_names_the_fastest_peer(tmp_path):
    turns = {"proa": [1.0], "proa-eager": [4.0], "pytorch": [8.0], "jax": [2.0]}
    chart.record(SUITES["training"], Results(mlp=Result(turns)), tmp_path)
    (panel,) = chart.recorded(list(SUITES), tmp_path)
    assert panel.bars == [("mlp", 2, "jax"), ("mlp, eager", 0.5, "jax")]
    chart.draw([panel], tmp_path / "chart.svg")
    assert "0.50  jax" in (tmp_path / "chart.svg").read_text()


def test_a_peer_that_is_not_installed_is_left_out(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyclblast", None)
    assert main(["opencl", "--systems", "clblast"]) == 0
    assert "pip install pyclblast" in capsys.readouterr().out
