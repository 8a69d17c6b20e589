"""The examples of ordinary models. Those with pretrained weights download them."""

import runpy
import sys
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from matplotlib import cbook

import proa
from tests.test_examples import EXAMPLES, python, reported

PORTRAIT = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)


def example(name, library=proa):
    """The example's names, with `library` standing for `proa`."""
    with mock.patch.dict(sys.modules, {"proa": library, "proa.nn": library.nn}):
        return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def pretrained_logits(name, library, make_input):
    names = example(name, library)
    with mock.patch.object(torch, "load", safetensors.torch.load_file):
        model = names["pretrained"]()
    with library.no_grad():
        models = [model, proa.compile(model, fullgraph=True)] if library is proa else [model]
        results = [run(make_input(names, library)) for run in models]
    return [(result[0] if isinstance(result, tuple) else result).numpy() for result in results]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "make_input"),
    [
        ("resnet", lambda names, library: names["read_image"](PORTRAIT)),
        ("distilgpt2", lambda names, library: library.arange(100, 2500, 100).view(2, 12)),
    ],
)
def test_pretrained_logits_match_pytorch(name, make_input):
    (expected,) = pretrained_logits(name, torch, make_input)
    for logits in pretrained_logits(name, proa, make_input):
        np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)


@pytest.mark.slow
def test_resnet_sees_the_uniform():
    assert "military uniform" in python(EXAMPLES / "resnet.py", PORTRAIT)


@pytest.mark.slow
def test_distilgpt2_goes_on_counting():
    options = ["--tokens", 6, "--choices", 1]
    assert "5, 6, 7, 8" in python(EXAMPLES / "distilgpt2.py", "1, 2, 3, 4, 5,", *options)


def test_distilgpt2_gives_the_same_from_its_cache():
    model, tokens = example("distilgpt2")["GPT2"](50, 128, 2).double(), proa.randint(50, (2, 7))
    last, _ = model(tokens[:, -1:], model(tokens[:, :-1])[1])
    assert last.allclose(model(tokens)[0][:, -1:])


@pytest.mark.slow
def test_the_character_model_learns():
    assert reported("held-out loss", python(EXAMPLES / "char_gpt.py", "--steps", 300)) < 2.4


@pytest.mark.slow
def test_the_gan_learns_where_the_ink_goes(tmp_path):
    output = python(EXAMPLES / "gan.py", "--steps", 100, "--output", tmp_path / "digits.png")
    assert reported("error of the mean image", output) < 0.1  # an untrained generator's is 0.38
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")


def test_batch_norms_are_folded_away():
    names = example("fold_batch_norm")
    model = example("resnet")["Block"](4, 8).double()
    images = proa.randn(3, 4, 6, 6, dtype=proa.float64) * 3 + 1
    model(images)
    folded = names["fold_batch_norms"](model.eval())
    assert not any(isinstance(part, proa.nn.BatchNorm2d) for part in folded.modules())
    assert folded(images).allclose(model(images), atol=1e-12)
