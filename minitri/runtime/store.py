"""The disk cache.

An entry is one file: a line with the format and a checksum, and then the content. It appears by a rename, so a reader
sees all of it or none. The cache only saves time, so no failure in it is an error: what cannot be read is a miss, and
what cannot be written is dropped.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from minitri import knobs, settings

FORMAT = 1
KINDS = {"kernel": "compiled kernels", "cubin": "assembled kernels", "tuning": "autotuning choices"}
LOCK_SECONDS = 60.0
"""How long to wait for another process that is making the same entry. After that, it may be stopped or lost."""
_OURS = re.compile(rf"[0-9a-f]{{64}}\.({'|'.join(KINDS)})(\.lock|\.\w+\.part)?")
_ABANDONED_SECONDS = 3600
_unchecked_bytes: dict[Path, float] = {}


@functools.cache
def code_version() -> str:
    """A hash of minitri's own source."""
    root = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        with contextlib.suppress(OSError):
            digest.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def encode(value: Any) -> bytes:
    """JSON that keeps tuples, and dictionaries with any keys, as they are."""

    def tagged(item: Any) -> Any:
        if isinstance(item, dict):
            return {"dict": [[tagged(key), tagged(entry)] for key, entry in item.items()]}
        if isinstance(item, list | tuple):
            items = [entry if type(entry) in (int, str) else tagged(entry) for entry in item]
            return items if isinstance(item, list) else {"tuple": items}
        return item

    return json.dumps(tagged(value), default=repr).encode()


def decode(data: bytes) -> Any:
    return json.loads(data, object_hook=lambda tag: tuple(tag["tuple"]) if "tuple" in tag else dict(tag["dict"]))


def _header(name: str, content: bytes) -> bytes:
    return f"minitri {FORMAT} {hashlib.sha256(name.encode() + content).hexdigest()}".encode()


def read(kind: str, key: str) -> bytes | None:
    if settings.cache_megabytes() <= 0 or (knobs.compilation.always_compile and kind != "tuning"):
        return None
    path = settings.cache_dir() / f"{key}.{kind}"
    try:
        with path.open("rb") as file:
            # Entries are code, so another user's are not to be trusted.
            if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
                return None
            header, _, content = file.read().partition(b"\n")
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the entries that have gone unused for longest are removed first
    return content if header == _header(path.name, content) else None


def write(kind: str, key: str, content: bytes) -> None:
    folder = settings.cache_dir()
    name = f"{key}.{kind}"
    limit = settings.cache_megabytes() * 2**20
    if limit <= 0:
        return
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, part = tempfile.mkstemp(".part", f"{name}.", folder)  # which only its owner can read
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_header(name, content) + b"\n" + content)
            os.replace(part, folder / name)
        except OSError:
            os.unlink(part)
        # Listing the folder costs more than a compile, so do it on the first write and then for each 1/16 of the cap.
        _unchecked_bytes[folder] = _unchecked_bytes.get(folder, limit) + len(content)
        if _unchecked_bytes[folder] >= limit / 16:
            _unchecked_bytes[folder] = 0
            _trim(limit * 15 / 16)


def fetch(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """An entry's content. Of the processes and threads that miss it together, one makes it and the rest wait."""
    content = read(kind, key)
    if content is None:
        with _turn(f"{key}.{kind}.lock"):
            content = read(kind, key)
            if content is None:
                content = make()
                write(kind, key, content)
    return content


@contextlib.contextmanager
def _turn(name: str) -> Iterator[None]:
    """The system releases the lock of a process that dies. Going without the lock costs only repeated work."""
    import filelock

    path = settings.cache_dir() / name
    with contextlib.ExitStack() as held:
        if settings.cache_megabytes() > 0:
            with contextlib.suppress(OSError, NotImplementedError):  # a timeout is an OSError too
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                held.callback(_remove, path)
                held.enter_context(filelock.FileLock(path, mode=0o600).acquire(LOCK_SECONDS, poll_interval=0.01))
        yield


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def files() -> list[tuple[Path, os.stat_result]]:
    """The cache's files, least recently used first. Others in the same folder are never touched."""
    found = []
    with contextlib.suppress(OSError):
        for path in settings.cache_dir().iterdir():
            with contextlib.suppress(OSError):
                found += [(path, path.stat())] if _OURS.fullmatch(path.name) else []
    return sorted(found, key=lambda file: file[1].st_mtime_ns)


def _trim(limit: float) -> None:
    found = files()
    excess = sum(status.st_size for _, status in found) - limit
    for path, status in found:
        in_progress = path.suffix in (".part", ".lock")
        if time.time() - status.st_mtime > _ABANDONED_SECONDS if in_progress else excess > 0:
            _remove(path)
            excess -= status.st_size


def clear() -> None:
    for path, _ in files():
        _remove(path)
