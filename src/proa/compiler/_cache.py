"""The disk cache of compiled code. docs/cache.md describes it for users.

An entry is one file, named by its key: a checksum of the key and the code, then the code. It
appears whole, by a rename, and never changes, so processes share the folder without locks. Its
time of modification is that of its latest use.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from proa import _debug
from proa._debug import Level

MAX_BYTES = 256 << 20
MAX_ENTRIES = 4096

# All that decides what a kernel's description means, relative to the package.
_SOURCES = ("compiler", "rules/scalar", "rules/dtypes.py", "rules/_generated/scalar_ops.py")
# An entry, or one in the writing, which a killed process may have left behind.
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.proa-code(\.[0-9a-f]{16})?")
_CHECKSUM_BYTES = 32
_TRIMS_PER_FILL = 16

_distrusted: set[Path] = set()
_room: dict[Path, float] = {}  # the share of the limits to write before the folder's next trim


def cached(description: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, now or in an earlier process.

    `description` must tell apart any two builds that one version of the compiler can differ in.
    """
    with _opened_folder() as folder:
        if folder is None:
            return build()
        key = hashlib.sha256(_SOURCE_HASH + description.encode()).hexdigest()
        try:
            code = folder.read(key)
        except OSError as error:
            reason = "" if isinstance(error, FileNotFoundError) else f" ({error})"
            _say(f"miss: {key[:12]}{reason}")
        else:
            _say(f"hit: {key[:12]}")
            return code
        code = build()
        try:
            folder.write(key, code)
        except OSError as error:
            _say(f"not written to {folder.path}: {error}")
        return code


def location() -> Path:
    if chosen := os.environ.get("PROA_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    if os.path.isabs(base := os.environ.get("XDG_CACHE_HOME", "")):
        return Path(base, "proa")
    home = os.path.expanduser("~")
    if not (os.path.isabs(home) and os.path.isdir(home)):
        raise OSError(f"there is no home folder {home}")
    return Path(home, "Library/Caches" if sys.platform == "darwin" else ".cache", "proa")


def hash_sources(package: Path) -> bytes:
    """Empty if some source cannot be read, as in a zipped or frozen application."""
    digest = hashlib.sha256()
    for source in _SOURCES:
        root = package / source
        try:
            for path in sorted(root.rglob("[!.]*.py")) or [root]:
                digest.update(hashlib.sha256(path.read_bytes()).digest())
        except OSError:
            return b""
    return digest.digest()


# Taken on import: after an upgrade or an edit, the files no longer show what this process runs.
_SOURCE_HASH = hash_sources(Path(__file__).parents[1])


class _Folder:
    """Reached through one descriptor, so that the folder used is the one that was checked."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self._descriptor = descriptor

    def read(self, key: str) -> bytes:
        with open(_name(key), "rb", opener=self._open) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
                raise OSError("something else has the entry's name")
            if reason := _why_distrusted(status):
                raise OSError(f"the entry {reason}")
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
            if checksum != _checksum(key, code):
                raise OSError("the entry is damaged")
            with suppress(OSError):  # a read-only cache still serves
                os.utime(file.fileno())
        return code

    def write(self, key: str, code: bytes) -> None:
        # No fsync: the checksum finds an entry that a power cut has torn.
        temporary = f"{_name(key)}.{os.urandom(8).hex()}"
        entry = _checksum(key, code) + code
        try:
            with open(temporary, "xb", opener=self._open) as file:
                file.write(entry)
            here = self._descriptor
            os.replace(temporary, _name(key), src_dir_fd=here, dst_dir_fd=here)
        except BaseException:
            self._remove(temporary)
            raise
        # A trim looks at every entry, so each one makes room for many more.
        room = _room.get(self.path, 0) - max(len(entry) / MAX_BYTES, 1 / MAX_ENTRIES)
        if room < 0:
            room = 1 / _TRIMS_PER_FILL
            self._trim(1 - room)
        _room[self.path] = room

    def _trim(self, share: float) -> None:
        """Keeps the most recently used entries that fit in this share of the limits."""
        entries = []
        for name in filter(_OWN_NAME.fullmatch, os.listdir(self._descriptor)):
            with suppress(FileNotFoundError):  # another process is trimming too
                status = os.lstat(name, dir_fd=self._descriptor)
                entries.append((status.st_mtime_ns, status.st_size, name))
        count = total = 0
        for _, size, name in sorted(entries, reverse=True):
            fits = size <= share * MAX_BYTES  # one that never could must not displace the others
            count, total = count + fits, total + size * fits
            if not fits or count > share * MAX_ENTRIES or total > share * MAX_BYTES:
                self._remove(name)

    def _open(self, name: str, flags: int) -> int:
        # Without O_NONBLOCK, a pipe of that name would wait for ever.
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self._descriptor)

    def _remove(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(name, dir_fd=self._descriptor)


@contextmanager
def _opened_folder() -> Iterator[_Folder | None]:
    try:
        if not _SOURCE_HASH:
            raise OSError("the compiler's source cannot be read")
        path = location()
        os.makedirs(path, 0o700, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        _say(f"off: {error}")
        descriptor = None
    if descriptor is None:
        yield None
        return
    try:
        yield _Folder(path, descriptor) if _is_trusted(path, os.fstat(descriptor)) else None
    finally:
        os.close(descriptor)


def _is_trusted(path: Path, status: os.stat_result) -> bool:
    reason = _why_distrusted(status)
    if reason and path not in _distrusted:
        _distrusted.add(path)
        warnings.warn(
            f"proa is not using its cache of machine code, since {path} {reason}. "
            "Set PROA_CACHE_DIR to a folder that is yours and that only you can write to.",
            RuntimeWarning,
            stacklevel=1,
        )
    return not reason


def _why_distrusted(status: os.stat_result) -> str | None:
    if status.st_uid != os.geteuid():
        return f"belongs to another user (uid {status.st_uid})"
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return f"is writable by other users (mode {stat.S_IMODE(status.st_mode):o})"
    return None


def _name(key: str) -> str:
    return f"{key}.proa-code"


def _checksum(key: str, code: bytes) -> bytes:
    """Covers the key, so that an entry under another's name is damaged too."""
    return hashlib.sha256(key.encode() + code).digest()


def _say(message: str) -> None:
    _debug.show(Level.TIMINGS, f"cache {message}")
