"""`proa devices`, with backends that another package has registered."""

import re
import tomllib
from pathlib import Path

import pytest

from proa import _extras, runtime
from proa.cli import main
from tests.runtime.programs import NumpyBackend


class Twins(NumpyBackend):
    def __init__(self, index=None):
        self.name = "twins" if index is None else f"twins:{index}"
        self.index = index or 0

    @classmethod
    def device_names(cls):
        return ["left", "right\x1b[2J"]

    @property
    def device_name(self):
        return self.device_names()[self.index]


def unplugged():
    raise runtime.UnavailableError("it is not plugged in", "plug --in")


@pytest.fixture(autouse=True)
def registered(tmp_path, monkeypatch):
    (info := tmp_path / "extra-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1.0\n")
    lines = [
        f"twins = {__name__}:Twins",
        f"unplugged = {__name__}:unplugged",
        "broken = gone:Class",
    ]
    (info / "entry_points.txt").write_text("\n".join(["[proa.backends]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)


def test_it_lists_what_is_usable_and_says_how_to_get_the_rest(capsys):
    assert main(["devices"]) == 0
    usable, missing = capsys.readouterr().out.split("not usable")
    assert re.search(r"cpu +\w", usable) and re.search(r"twins:1 +right", usable)
    assert "\x1b" not in usable
    assert "unplugged: it is not plugged in\n    to install it: plug --in" in missing
    assert "broken: ModuleNotFoundError: No module named 'gone'" in missing


def test_a_number_chooses_the_device():
    assert runtime.get_backend("twins:1").device_name.startswith("right")
    for name in ("twins:2", "twins:-1", "twins:"):
        with pytest.raises(ValueError, match=r"choose from .*'twins:0': 'left'"):
            runtime.get_backend(name)
    with pytest.raises(ValueError, match=r"no backend 'cpu:1'; choose from \['cpu'\]"):
        runtime.get_backend("cpu:1")


@pytest.mark.parametrize("extra", _extras._PACKAGES)
def test_an_install_command_names_the_packages_of_its_extra(extra):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    needed = {re.match(r"[\w-]+", line)[0] for line in project["optional-dependencies"][extra]}
    assert set(_extras.install_command(extra).split()[2:]) == needed
