import errno
import os
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import proa
from proa.compiler import _cache
from proa.compiler._target import SSE2
from proa.compiler.llvm import _link, _native
from proa.ir import ops
from tests.compiler.harness import check, run

PACKAGE = Path(proa.__file__).parent


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PROA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PROA_DEBUG", "1")
    return tmp_path / "cache"


def is_built(name, size=100):
    """Asks for an entry, checks its contents, and tells whether it had to be built."""
    code, builds = name.encode().ljust(size, b"."), []

    def build():
        builds.append(name)
        return code

    assert _cache.cached(name, build) == code
    return bool(builds)


def add(folder, name, size=100):
    """Makes an entry, and returns its file."""
    before = set(folder.glob("*"))
    assert is_built(name, size)
    (path,) = set(folder.iterdir()) - before
    return path


def test_an_entry_is_built_once_and_is_private(folder, capsys):
    entry = add(folder, "a")
    assert "cache miss" in capsys.readouterr().err
    assert not is_built("a")
    assert "cache hit" in capsys.readouterr().err
    assert is_built("b")
    assert (folder.stat().st_mode | entry.stat().st_mode) & 0o077 == 0


def test_nothing_is_printed_without_the_debug_variable(monkeypatch, capsys):
    monkeypatch.delenv("PROA_DEBUG")
    assert [is_built("a"), is_built("a")] == [True, False]
    assert capsys.readouterr() == ("", "")


def test_an_error_of_the_build_is_not_taken_for_one_of_the_cache(folder):
    def build():
        raise OSError("the compiler's own")

    with pytest.raises(OSError, match="the compiler's own"):
        _cache.cached("a", build)
    assert not any(folder.iterdir())


@pytest.mark.parametrize(
    ("platform", "variables", "expected"),
    [
        ("linux", {}, ".cache/proa"),
        ("darwin", {}, "Library/Caches/proa"),
        ("linux", {"XDG_CACHE_HOME": "{home}/xdg"}, "xdg/proa"),
        ("linux", {"XDG_CACHE_HOME": "relative", "PROA_CACHE_DIR": ""}, ".cache/proa"),
        ("linux", {"XDG_CACHE_HOME": "{home}/xdg", "PROA_CACHE_DIR": "~/a/b"}, "a/b"),
    ],
)
def test_location(platform, variables, expected, tmp_path, monkeypatch):
    for name in ("PROA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HOME": "{home}", **variables}.items():
        monkeypatch.setenv(name, value.format(home=tmp_path))
    monkeypatch.setattr(sys, "platform", platform)
    add(tmp_path / expected, "a")


DAMAGE = {
    "emptied": lambda own, other: b"",
    "truncated": lambda own, other: own[:-1],
    "extended": lambda own, other: own + b"\0",
    "zeroed": lambda own, other: bytes(len(own)),
    "bit of the checksum": lambda own, other: bytes([own[0] ^ 1]) + own[1:],
    "bit of the code": lambda own, other: own[:-1] + bytes([own[-1] ^ 1]),
    "swapped": lambda own, other: other,
    "foreign": lambda own, other: b"\x7fELF" + bytes(200),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_entry_is_rebuilt(kind, folder, capsys):
    entry, other = add(folder, "a"), add(folder, "b")
    entry.write_bytes(DAMAGE[kind](entry.read_bytes(), other.read_bytes()))
    assert [is_built("a"), is_built("a"), is_built("b")] == [True, False, False]
    assert "the entry is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_something_else_in_an_entrys_place(make, folder):
    entry = add(folder, "a")
    entry.unlink()
    make(entry)
    assert is_built("a")
    assert list(folder.iterdir()) == [entry]


def test_a_link_in_an_entrys_place_is_not_followed(folder, tmp_path):
    entry = add(folder, "a")
    outside = entry.rename(tmp_path / "outside")
    entry.symlink_to(outside)
    assert is_built("a")
    assert outside.exists() and not entry.is_symlink()


def test_an_entry_that_others_can_write_to_is_rebuilt(folder):
    add(folder, "a").chmod(0o666)
    assert [is_built("a"), is_built("a")] == [True, False]


@pytest.mark.parametrize(
    ("mode", "is_ours", "reason"),
    [(0o770, True, "writable"), (0o1707, True, "writable"), (0o700, False, "another user")],
)
def test_a_folder_open_to_others_is_left_alone(mode, is_ours, reason, folder, monkeypatch):
    entry = add(folder, "a")
    folder.chmod(mode)
    if not is_ours:
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert is_built("a") and is_built("b")
    (warning,) = caught
    assert reason in str(warning.message) and str(folder) in str(warning.message)
    assert list(folder.iterdir()) == [entry]


@pytest.mark.parametrize("below", ["", "below"])
def test_a_file_in_the_folders_place_only_costs_time(below, folder, monkeypatch, capsys):
    folder.write_text("mine")
    monkeypatch.setenv("PROA_CACHE_DIR", str(folder / below))
    assert is_built("a") and is_built("a")
    assert "cache off" in capsys.readouterr().err
    assert folder.read_text() == "mine"


def test_a_missing_home_is_not_made(tmp_path, monkeypatch, capsys):
    for name in ("PROA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "missing"))
    assert is_built("a") and is_built("a")
    assert "no home folder" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_a_read_only_folder_still_serves(folder, monkeypatch, capsys):
    def refuse(*args, **kwargs):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    entry = add(folder, "a")
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(os, "replace", refuse)
    assert [is_built("a"), is_built("b"), is_built("b")] == [False, True, True]
    assert "cache not written" in capsys.readouterr().err
    assert list(folder.iterdir()) == [entry]


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setattr(_cache, "MAX_BYTES", 4000)
    entries = [add(folder, name, 1000) for name in "abc"]
    for seconds, entry in enumerate(entries):
        os.utime(entry, (seconds, seconds))
    assert not is_built("a", 1000)
    newest = add(folder, "d", 1000)
    assert set(folder.iterdir()) == {entries[0], entries[2], newest}


def test_an_entry_beyond_the_limit_displaces_nothing(folder, monkeypatch):
    monkeypatch.setattr(_cache, "MAX_BYTES", 4000)
    entry = add(folder, "a")
    assert is_built("huge", 5000)
    assert list(folder.iterdir()) == [entry]


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 160), ("MAX_BYTES", 160 * 132)])
def test_the_limits_hold_with_few_trims(limit, value, folder, monkeypatch):
    trims, trim = [], _cache._Folder._trim
    monkeypatch.setattr(_cache._Folder, "_trim", lambda *args: trims.append(trim(*args)))
    monkeypatch.setattr(_cache, limit, value)
    for number in range(300):
        is_built(str(number))
        assert len(os.listdir(folder)) <= 160
    assert len(os.listdir(folder)) >= 150
    assert len(trims) <= 30


def test_a_trim_removes_leftovers_and_nothing_of_the_users(folder, monkeypatch):
    monkeypatch.setattr(_cache, "MAX_BYTES", 2000)
    entry = add(folder, "a", 1000)
    leftover = entry.rename(f"{entry}.0123456789abcdef")
    (folder / "inner").mkdir()
    names = ["notes", "a.proa-code", f"{entry.name}.bak", entry.stem, f"inner/{entry.name}"]
    kept = [folder / name for name in names]
    for path in kept:
        path.write_bytes(bytes(3000))
    for path in [leftover, *kept]:
        os.utime(path, (0, 0))
    add(folder, "b", 1000)
    assert not leftover.exists()
    assert all(path.exists() for path in kept)


def test_every_source_of_the_compiler_is_in_the_key(tmp_path, monkeypatch):
    for name in ("compiler", "rules"):
        shutil.copytree(PACKAGE / name, tmp_path / name)
    assert _cache.hash_sources(tmp_path) == _cache._SOURCE_HASH
    assert is_built("a")
    for name in [
        "compiler/llvm/_link.py",
        "compiler/_loops.py",
        "rules/scalar/maths/exponential.py",
        "rules/_generated/scalar_ops.py",
        "rules/dtypes.py",
    ]:
        (tmp_path / name).write_text((tmp_path / name).read_text() + "# edited\n")
        monkeypatch.setattr(_cache, "_SOURCE_HASH", _cache.hash_sources(tmp_path))
        assert is_built("a"), name


def test_without_the_source_there_is_no_cache(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(_cache, "_SOURCE_HASH", _cache.hash_sources(tmp_path))
    assert is_built("a") and is_built("a")
    assert "source cannot be read" in capsys.readouterr().err


@pytest.fixture
def compiles(monkeypatch, capsys):
    """Checks a function against eager with no kernel loaded, and tells whether LLVM had to run."""

    def checked(function, dtype=np.float32):
        monkeypatch.setattr(_link, "_addresses", {})
        check(function, np.linspace(-2, 2, 100, dtype=dtype), tolerance=1e-6)
        log = capsys.readouterr().err
        assert ("cache miss" in log) != ("cache hit" in log)
        return "cache miss" in log

    return checked


def test_kernels_are_told_apart(compiles):
    def scaled(factor):
        return lambda x: ops.mul(ops.tanh(x), ops.full((), factor, x.dtype))

    cases = [(ops.tanh,), (ops.tanh, np.float64), (ops.sin,), (scaled(2.0),)]
    assert all(compiles(*case) for case in cases)
    assert not any(compiles(*case) for case in cases)
    assert not compiles(scaled(3.0))  # the factor is an argument of the kernel


def test_targets_and_toolchains_are_told_apart(compiles, monkeypatch):
    assert compiles(ops.tanh)
    monkeypatch.setattr(_native, "toolchain", lambda: ("another",))
    assert compiles(ops.tanh)
    if _native.host_target().vector_bytes > SSE2.vector_bytes:
        monkeypatch.setattr(_native, "host_target", lambda: SSE2)
        assert compiles(ops.tanh)


def test_a_hit_prints_no_ir_unless_it_is_asked_for(monkeypatch, capsys):
    def load():
        monkeypatch.setattr(_link, "_addresses", {})
        run(ops.exp, np.zeros(100, np.float32))
        return capsys.readouterr().err

    load()
    monkeypatch.setenv("PROA_DEBUG", "5")
    log = load()
    assert "cache hit" in log and "define" in log
    monkeypatch.setenv("PROA_DEBUG", "1")
    monkeypatch.delattr(_link, "print_module")
    assert "cache hit" in load()


def python(script, **variables):
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE.parent), **variables}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


STEP = """
import proa
from proa import nn
from proa.autograd import grad

proa.manual_seed(0)
net = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))

def step(x):
    (slope,) = grad(net(x).sum(), x, create_graph=True)
    (bend,) = grad(slope[:, 0].sum(), x, create_graph=True)
    return grad(((bend - slope) ** 2).mean(), net[0].weight)[0]

x = proa.rand(2000, 2).requires_grad_()
found = proa.compile(step)(x)
assert (found - step(x)).norm() < 1e-4 * found.norm()
print(found.tolist())
"""


def test_another_process_finds_a_training_step():
    cold, warm = (python(STEP, PYTHONHASHSEED=seed) for seed in "12")
    assert "cache miss" in cold.stderr
    assert "cache hit" in warm.stderr and "cache miss" not in warm.stderr
    assert warm.stdout == cold.stdout


CROWD = """
import random
from proa.compiler import _cache

_cache.MAX_ENTRIES = 4
for _ in range(400):
    number = random.randrange(8)
    code = bytes([number]) * 50_000
    assert _cache.cached(str(number), lambda: code) == code
"""


def test_processes_that_read_write_and_trim_together_see_only_whole_entries(folder):
    with ThreadPoolExecutor(3) as pool:
        log = "".join(done.stderr for done in pool.map(python, [CROWD] * 3))
    assert "cache hit" in log and "damaged" not in log
    assert all(path.suffix == ".proa-code" for path in folder.iterdir())


FULL_DISK = """
import resource
from proa.compiler import _cache

resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
assert _cache.cached("a", lambda: bytes(5000)) == bytes(5000)
"""


def test_a_write_that_runs_out_of_room_leaves_nothing(folder):
    assert "cache not written" in python(FULL_DISK, PYTHONDONTWRITEBYTECODE="1").stderr
    assert not any(folder.iterdir())
