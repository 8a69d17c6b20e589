"""Whole models run on `opencl` alone, and agree with `cpu`."""

from dataclasses import replace

import numpy as np
import pytest

import proa
from benchmarks.models.training import TASKS
from benchmarks.suites import inference
from proa import nn, runtime
from tests.test_examples import EXAMPLES, python, reported
from tests.test_training import losses

OPENCL = ("opencl",)


def test_the_example_runs_its_workloads_by_hand():
    output = python(EXAMPLES / "opencl_workloads.py")
    assert reported("largest difference from eager mode", output) < 1e-5


def test_a_small_generator_trains_as_in_eager_mode():
    def train(wrap):
        proa.manual_seed(0)
        model = nn.Sequential(
            *(nn.ConvTranspose2d(5, 6, 4, bias=False), nn.BatchNorm2d(6), nn.ReLU()),
            *(nn.ConvTranspose2d(6, 3, 4, 2, 1), nn.Tanh()),
        )
        optimizer = proa.optim.SGD(model.parameters(), lr=0.5)

        @wrap
        def step(noise, images):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(noise), images)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return [step(proa.randn(3, 5, 1, 1), proa.rand(3, 3, 8, 8)).item() for _ in range(4)]

    found = train(lambda step: proa.compile(step, backends=OPENCL, fullgraph=True))
    np.testing.assert_allclose(found, train(lambda step: step), rtol=1e-5)


@pytest.mark.slow
def test_the_generator_workload_follows_the_cpu():
    task = replace(TASKS["generator"], batch_size=8)
    found = losses(proa, task, 4, lambda step: proa.compile(step, backends=OPENCL, fullgraph=True))
    np.testing.assert_allclose(found, losses(proa, task, 4), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [("minilm-3x20", "minilm-1x13"), ("resnet-2",)], ids=str)
def test_pretrained_models(rows, tmp_path):
    path = inference.model_path(rows[0], tmp_path)
    nets = [runtime.load(path, backends) for backends in (OPENCL, ("cpu",))]
    for row in rows:
        found, expected = (next(iter(net.run(inference.feed_for(row)).values())) for net in nets)
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=0, atol=1e-4)
    assert {workload.backend for workload in nets[0].workloads} == {"opencl"}
