"""Averaged models follow PyTorch's."""

import numpy as np
import pytest
import torch

import proa


def averaged_state(library, kind, use_buffers, wrap=lambda function: function):
    swa, random = library.optim.swa_utils, np.random.default_rng(0)
    model = library.nn.Sequential(library.nn.Linear(3, 2), library.nn.BatchNorm1d(2)).double()
    options = {"avg_fn": swa.get_ema_avg_fn(0.7), "multi_avg_fn": swa.get_ema_multi_avg_fn(0.7)}
    chosen = {kind: options[kind]} if kind else {}
    averaged = swa.AveragedModel(model, use_buffers=use_buffers, **chosen)
    update = wrap(lambda: averaged.update_parameters(model))
    batches = [library.from_numpy(random.normal(size=(5, 3))) for _ in range(3)]
    states = []
    for _ in batches:
        for value in model.state_dict().values():
            if value.is_floating_point():
                value.copy_(library.from_numpy(random.random(tuple(value.shape))))
        update()
    states.append({key: x.tolist() for key, x in averaged.state_dict().items()})
    swa.update_bn(batches, averaged)
    return [*states, {key: x.tolist() for key, x in averaged.state_dict().items()}]


@pytest.mark.parametrize(
    "kind, use_buffers, compiled",
    [(None, False, False), ("avg_fn", True, False), ("multi_avg_fn", False, True)],
)
def test_averages_and_fresh_statistics(kind, use_buffers, compiled):
    wrap = [lambda function: proa.compile(function, fullgraph=True)] if compiled else []
    found = averaged_state(proa, kind, use_buffers, *wrap)
    for ours, theirs in zip(found, averaged_state(torch, kind, use_buffers), strict=True):
        assert ours.keys() == theirs.keys()
        for key, value in theirs.items():
            np.testing.assert_allclose(ours[key], value, 1e-6, err_msg=key)
