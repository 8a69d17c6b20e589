import contextlib
import errno
import gzip
import io
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch

import proa
from proa.serialization import (
    CheckpointError,
    DamagedFileError,
    ForeignFileError,
    NewerFormatError,
    PickledObjectError,
)
from tests.serialization.values import extras, loaded, saved, tensors

FORMATS = pytest.mark.parametrize("format", ["proa", "torch"])


def container(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(shape, start, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def checkpoint(nodes, version="1"):
    contents = json.dumps({"nodes": nodes, "root": [len(nodes) - 1]})
    metadata = {"proa.kind": "checkpoint", "proa.version": version, "proa.contents": contents}
    return container({"__metadata__": metadata, "w": entry([8], 0, 8)}, bytes(8))


def view(offset, shape, strides):
    layout = {"offset": offset, "shape": shape, "strides": strides}
    return checkpoint([{"type": "tensor", "entry": "w", "view": layout}])


def zipped(records, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, data in records.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def records(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name) for name in archive.namelist()}


def pickled(opcodes):
    return zipped({"a/data.pkl": b"\x80\x02" + opcodes + b"."})


@FORMATS
def test_every_truncation_is_called_one(format):
    data = saved({"w": proa.ones(3), "step": 1}, format=format)
    for size in range(len(data)):
        with pytest.raises(DamagedFileError, match="truncated"):
            loaded(data[:size])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"epoch,loss\n1,0.5\n", "neither a safetensors"),
        (pickle.dumps({"a": 1}), "plain pickle"),
        (saved(1, torch.save, _use_new_zipfile_serialization=False), "before 1.6"),
        (gzip.compress(saved(1)), "gzip.open"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (saved(np.ones(1), lambda value, file: np.savez(file, value)), "zip of something else"),
        (zipped({"a/data.pkl": b"", "a/constants.pkl": b""}), "TorchScript"),
        (zipped({"a/data.pkl": bytes(10**6)}, zipfile.ZIP_DEFLATED), "compressed"),
        (container({"__metadata__": {"proa.kind": "program"}}), "Proa 'program'"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_foreign_files_are_named(data, message, tmp_path):
    (tmp_path / "model.pt").write_bytes(data)
    with pytest.raises(ForeignFileError, match=f"model.pt: .*{message}"):
        proa.load(tmp_path / "model.pt")


def test_a_newer_version_asks_for_an_upgrade():
    with pytest.raises(NewerFormatError, match=r"version 2.*up to 1"):
        loaded(checkpoint([{"type": "unheard of"}], version="2"))


def test_dtypes_that_proa_lacks_are_named():
    with pytest.raises(CheckpointError, match="complex tensor"):
        loaded(saved(torch.ones(1, dtype=torch.complex64), torch.save))
    with pytest.raises(CheckpointError, match="'w' has the dtype 'F8_E4M3'"):
        loaded(container({"w": entry([1], 0, 1, "F8_E4M3")}, b"\0"))


def test_a_files_code_does_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    data = saved({"w": torch.ones(1), "x": Payload()}, torch.save)
    with pytest.raises(PickledObjectError, match="mkdir"):
        loaded(data)
    assert not (tmp_path / "ran").exists()
    loaded(data, weights_only=False)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "data",
    [
        pickled(b"ctorch\nTensor\nJ\xff\xff\xff\x7f\x85R"),
        pickled(b"ctorch.nn.parameter\nParameter\n}b"),
        saved(np.array([None]), torch.save),
    ],
    ids=["a known class is called", "a known class is changed", "an array of pointers"],
)
def test_known_names_cannot_be_misused(data):
    with pytest.raises(PickledObjectError):
        loaded(data)


DOUBLING = [{"type": "tuple", "items": [[n - 1], [n - 1]] if n else []} for n in range(80)]
LONG_TEXT = b"X\0\0\1\0" + b"a" * 65536 + b"\x85q\1"
INCONSISTENT = {
    "huge header": (2**31).to_bytes(8, "little") + b"{}",
    "huge tensor": container({"w": entry([2**40], 0, 2**40)}),
    "overflowing shape": container({"w": entry([0, 2**59, 2**59], 0, 0)}),
    "negative size": container({"w": entry([-1, -1], 0, 1)}, b"\0"),
    "overlapping entries": container({"a": entry([1], 0, 1), "b": entry([1], 0, 1)}, b"\0"),
    "repeated name": container(b'{"__metadata__":{},"__metadata__":{}}'),
    "bool of 2": container({"w": entry([1], 0, 1, "BOOL")}, b"\2"),
    "deep JSON": container(b'{"a":' + b"[" * 100_000),
    "view past the end": view(1, [8], [1]),
    "view before the start": view(0, [2], [-1]),
    "stride past the end": view(0, [2, 2], [7, 1]),
    "forward reference": checkpoint([{"type": "list", "items": [[0]]}]),
    "exponential key": checkpoint([*DOUBLING, {"type": "set", "items": [[79]]}]),
    "bytes copied twice": checkpoint([{"type": "bytes", "entry": "w"}] * 2),
    "pointers": checkpoint([{"type": "numpy_array", "entry": "w", "dtype": "O", "shape": [1]}]),
    "deep pickled key": pickled(b"})" + b"\x85" * 5000 + b"Ns"),
    "huge pickled bytes": pickled(b"\x8e" + (2**40).to_bytes(8, "little")),
    "huge bytearray": pickled(b"c__builtin__\nbytearray\nJ\xff\xff\xff\x7f\x85R"),
    "huge set": pickled(b"c__builtin__\nset\nc__builtin__\nxrange\nJ\xff\xff\xff\x7f\x85R\x85R"),
    "huge argument list": pickled(
        b"ctorch._tensor\n_rebuild_from_type_v2\n(ctorch._utils\n_rebuild_tensor_v2\n"
        b"ctorch\nTensor\nc__builtin__\nxrange\nJ\0\0\x10\0\x85RNtR"
    ),
    "endless copies": pickled(b"c_codecs\nencode\nq\0" + LONG_TEXT + b"h\0h\1R" * 5000),
    "short storage": zipped(records(saved(proa.ones(2), format="torch")) | {"archive/data/0": b""}),
}


@pytest.mark.parametrize("name", INCONSISTENT)
def test_inconsistent_files_are_refused_in_little_memory(name):
    tracemalloc.start()
    try:
        with pytest.raises(DamagedFileError):
            loaded(INCONSISTENT[name])
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


@FORMATS
@pytest.mark.parametrize("order", "<>")
def test_text_that_is_not_unicode(format, order):
    text = np.array([65, 0x10FFFF, 0x110000], f"{order}u4").view(f"{order}U1")
    assert loaded(saved(text[:2], format=format)).tolist() == ["A", "\U0010ffff"]
    with pytest.raises(DamagedFileError, match="no character"):
        loaded(saved(text, format=format))


def test_random_damage_raises_only_our_errors():
    rng = random.Random(0)

    def damaged(data):
        data = bytearray(data)
        data[rng.randrange(len(data))] = rng.choice([rng.randrange(256), rng.choice(data)])
        return bytes(data)

    value = tensors(proa) | extras()
    ours, theirs = saved(value), saved(value, format="torch")
    parts, refused = records(theirs), 0
    for _ in range(100):
        inside = zipped(parts | {"archive/data.pkl": damaged(parts["archive/data.pkl"])})
        for data in damaged(ours), damaged(theirs), inside:
            refused += 1
            with contextlib.suppress(CheckpointError):
                loaded(data)
                refused -= 1
    assert refused > 150


SAVE_UNDER_A_QUOTA = """import resource, signal, sys, proa
value, save = proa.ones(100_000), proa.save
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[3]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    save(value, sys.argv[1], format=sys.argv[2])
except OSError as error:
    sys.exit(error.errno)
"""


@FORMATS
@pytest.mark.parametrize(
    ("handler", "status"), [("SIG_IGN", errno.EFBIG), ("SIG_DFL", -signal.SIGXFSZ)]
)
def test_a_save_that_fails_or_is_killed_leaves_the_earlier_file(format, handler, status, tmp_path):
    proa.save("earlier", path := tmp_path / "a.pt")
    command = [sys.executable, "-c", SAVE_UNDER_A_QUOTA, path, format, handler]
    assert subprocess.run(command).returncode == status
    assert proa.load(path) == "earlier"
    assert len(os.listdir(tmp_path)) == (1 if status > 0 else 2)


def test_saving_keeps_links_and_permissions(tmp_path):
    proa.save(1, target := tmp_path / "a.pt")
    target.chmod(0o640)
    (link := tmp_path / "latest.pt").symlink_to(target)
    proa.save(2, link)
    assert link.is_symlink() and proa.load(target) == 2
    assert target.stat().st_mode & 0o777 == 0o640


def test_wrong_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing/a\.pt"):
        proa.save(1, tmp_path / "missing" / "a.pt")
    with pytest.raises(IsADirectoryError):
        proa.save(1, tmp_path)
    with pytest.raises(TypeError, match="f must be a path or a binary file object, not dict"):
        proa.save("a.pt", {})
    with pytest.raises(TypeError, match="not StringIO"):
        proa.load(io.StringIO())
    with pytest.raises(TypeError, match="no argument 'weight_only'"):
        loaded(saved(1), weight_only=True)
    with pytest.raises(NotImplementedError, match="mmap"):
        loaded(saved(1), mmap=True)
