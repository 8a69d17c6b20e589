"""The coverage page is true of PyTorch and of Proa."""

import pkgutil

import torch

import proa
from proa.compat import _coverage, _namespaces


def test_every_listed_name_is_pytorchs():
    unknown = [
        f"{section}.{name}"
        for section, names in _coverage.pytorch_names().items()
        for name in names
        if not hasattr(pkgutil.resolve_name(section), name)
    ]
    assert unknown == []
    for package, files in _namespaces._FILES.items():
        assert set(files.split()) <= {
            found.name for found in pkgutil.iter_modules(pkgutil.resolve_name(package).__path__)
        }


def test_the_version_is_that_of_the_oracle():
    assert torch.__version__.startswith(_namespaces.namespace("torch").value("__version__"))


def test_the_page_follows_the_live_package(monkeypatch):
    assert _coverage.status("torch.nn", "Linear") == _coverage.OWN
    assert _coverage.status("torch.cuda", "is_available") == _coverage.STAND_IN
    assert _coverage.status("torch.Tensor", "is_xpu") == _coverage.STAND_IN
    assert _coverage.status("torch.multiprocessing", "spawn") == _coverage.ABSENT
    monkeypatch.delattr(proa.nn.init, "zeros_")
    section = _coverage.page().partition("## torch.nn.init\n")[2].partition("##")[0]
    present, missing = section.split("**Missing:**")
    assert "`ones_`" in present and "`zeros_`" in missing
