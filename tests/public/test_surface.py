"""What is public keeps working, and nothing becomes public by accident."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from proa import _extras
from tests.public import surface


@pytest.fixture(scope="module")
def current():
    return surface.current()


def test_all_that_is_listed_still_works(current):
    assert surface.broken(surface.listed(), current) == []


def test_all_that_is_public_is_listed(current):
    unlisted = sorted("".join(line) for line in current.items() - surface.listed().items())
    assert unlisted == [], "make these private, or run `python -m tests.public.surface`"


def test_public_modules_hold_only_what_they_export():
    assert [name for module in surface.public_modules() for name in surface.leaks(module)] == []


@pytest.mark.parametrize(
    "old, new, is_compatible",
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3, **rest)", True),
        ("(a, b)", "(a, b=1)", True),
        ("(a, /)", "(b)", True),
        ("(a, *, b)", "(a, b)", True),
        ("(a, b=1)", "(a, b=2)", False),
        ("(a, b=1)", "(a, b)", False),
        ("(a, b=1)", "(a, c=1)", False),
        ("(a, b=1)", "(a, *, b=1)", False),
        ("(a, b=1)", "(a, c=2, b=1)", False),
        ("(a)", "(a, /)", False),
        ("(a)", "(a, b)", False),
        ("(a, /)", "(a, b, /)", False),
        ("(a)", "(a, *, b)", False),
        ("(a, *rest)", "(a)", False),
        ("(a, *rest)", "(a, b=1, *rest)", False),
        ("(a)", "", False),
    ],
)
def test_which_changes_break_callers(old, new, is_compatible):
    assert (not surface.broken({"f": old}, {"f": new})) == is_compatible


def test_install_commands_name_the_packages_of_the_extras():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for extra, requirements in project["optional-dependencies"].items():
        if extra not in ("bench", "fuzz", "test"):
            named = set(_extras.install_command(extra).split()[2:])
            assert named == {Requirement(text).name for text in requirements}
