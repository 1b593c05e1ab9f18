"""The names in Triton's `runtime.cache` that libraries use. minitri's own cache is in `runtime/store.py`."""

from __future__ import annotations

import base64
import os
import tempfile
from pathlib import Path

from minitri import knobs
from minitri.runtime.store import code_version as triton_key

__all__ = ["CacheManager", "FileCacheManager", "get_cache_manager", "triton_key"]


class FileCacheManager:
    """A folder of files under a key, for a library's own use."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        self.key = key
        self.cache_dir = os.path.join(knobs.cache.dir, key)

    def _make_path(self, filename: str) -> str:
        return os.path.join(self.cache_dir, filename)

    def has_file(self, filename: str) -> bool:
        return os.path.exists(self._make_path(filename))

    def get_file(self, filename: str) -> str | None:
        return self._make_path(filename) if self.has_file(filename) else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        Path(self.cache_dir).mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.cache_dir, delete=False) as file:
            file.write(data if isinstance(data, bytes) else str(data).encode())
        os.replace(file.name, self._make_path(filename))
        return self._make_path(filename)


def _base32(key: str) -> str:
    """A hash in hex as Triton spells it in a folder's name."""
    return base64.b32encode(bytes.fromhex(key)).decode().rstrip("=")


CacheManager = get_cache_manager = FileCacheManager
